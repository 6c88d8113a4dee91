import json
import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from firmware_bridge.errors import InputError
from spanward.archive import schema
from spanward.archive.arrival import read_message
from spanward.archive.filing import file_messages
from spanward.archive.ledger import Ledger
from spanward.archive.times import EVER
from tests.spanward.made import alarm, encode, file, result, status


def spelled_out(ranges):
    return [seq for first, last in ranges for seq in range(first, last + 1)]


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 60)), max_size=80))
def test_the_ledger_agrees_with_a_set(steps):
    ledger, received, last = Ledger(), set(), 0
    for arrives, seq in steps:
        last = max(last, seq)
        if arrives:
            ledger.receive(seq)
            received.add(seq)
        else:
            ledger.expect(seq)
        assert spelled_out(ledger.holes) == sorted(set(range(1, last + 1)) - received)


@given(st.sets(st.integers(1, 200)), st.integers(1, 30), st.integers(1, 5))
def test_asking_in_rounds_keeps_to_the_limits_and_fills_every_hole(received, messages, ranges):
    ledger = Ledger()
    ledger.expect(200)
    for seq in received:
        ledger.receive(seq)
    while missing := ledger.missing:
        wanted = ledger.wanted(messages, ranges)
        assert len(wanted) <= ranges
        assert len(spelled_out(wanted)) <= messages
        for seq in spelled_out(wanted):
            ledger.receive(seq)
        assert ledger.missing < missing


def test_what_the_gateway_no_longer_has_counts_as_lost(archive):
    file(archive, result(3), status(first_seq=6, last_seq=8))
    record = archive.records()["ash"]
    assert (record.lost, record.ledgers["s"].holes) == (4, [(6, 8)])


def test_a_repeat_is_dropped_but_its_place_in_a_new_stream_counts(either):
    assert len(file(either, result(1), result(2), result(1), alarm(3))) == 3
    assert file(either, result(2), alarm(3), result(1, stream="restored"), status(stream="restored", last_seq=1)) == []
    assert [each.id for _, each in either.results("ash", EVER)] == ["r1", "r2"]
    assert [day.segments for _, _, day in either.days(EVER)] == [2]
    assert either.records()["ash"].missing == 0


def test_writers_at_once_in_any_order_give_what_one_would(either):
    messages = [result(seq, site, di=float(seq)) for site in ("ash", "elm", "oak") for seq in range(1, 49)]

    def write(seed):
        shuffled = random.Random(seed).sample(messages, len(messages))
        return sum(len(file(either, *shuffled[at : at + 16])) for at in range(0, len(shuffled), 16))

    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(write, range(3))) == len(messages)
    days = [(day.di.count, day.di.mean, day.di.most, day.scored_hours) for _, _, day in either.days(EVER, "elm")]
    assert days == [(24, 12.5, 24, 2**24 - 1), (24, 36.5, 48, 2**24 - 1)]
    assert {(record.missing, record.latest["all"].id) for record in either.records().values()} == {(0, "r48")}


def test_unknown_fields_and_odd_text_are_kept_as_they_came(either):
    body = json.dumps(json.loads(encode(result(1, reason="a\0b", di=None))) | {"novel": [1]})
    with either.engine.begin() as database:
        file_messages(database, [read_message(body.encode(), 0)])
        assert database.execute(schema.results.select()).one().body == body


def test_huge_numbers_leave_the_day_readable(either):
    for seq in 1, 2, 3:
        file(either, result(seq, di=1.7e308, evidence=1.7e308), status(interval_s=1e308))
    assert [day.di.count for _, _, day in either.days(EVER)] == [3]


def test_one_result_dated_years_ahead_does_not_stay_the_newest(archive):
    file(archive, result(1, start="2099-01-01T00:00:00Z"), at_ms=1_800_000_000_000)
    file(archive, result(2, time_ms=1_800_000_050_000), at_ms=1_800_000_060_000)
    assert archive.records()["ash"].latest["all"].id == "r2"


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (b"{", "truncated"),
        (b"[]", "Expected `object`"),
        (b'{"type":"result","x":' + b"[" * 100_000, "recursion"),
        (b" " * 2_000_000, "over the limit"),
        (encode(result(1))[:-1] + b',"x":"\0"}', "malformed"),
        (encode(result(1))[:-1] + b',"x":"\xff"}', "utf-8"),
        (encode(result(1, schema=2)), "upgrade"),
        (encode(result(1, site="a/b")), "cannot be its site"),
        (encode(result(1, id="a\0")), "cannot be its id"),
        (encode(status(open_alarms=("a\0",))), "cannot be its alarm_id"),
        (encode(result(2**70, time_ms=0)), "out of range"),
        (encode(result(1, start="2024-03-01T00:00:00")), "no zone"),
        (encode(result(1, start="9999-12-31T23:59:59Z")), "no time"),
        (encode(status(last_scored="yesterday")), "no time"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_is_refused_with_its_cause(payload, cause):
    with pytest.raises(ValueError, match=cause):
        read_message(payload, 0)


def test_a_newer_database_is_refused_untouched(either, place):
    with either.engine.begin() as database:
        database.execute(schema.about.update().values(format=schema.FORMAT + 1))
        schema.notices.drop(database)
    with pytest.raises(InputError, match=f"has format {schema.FORMAT + 1}"):
        schema.open_archive(place, create=True)
    with either.engine.connect() as database:
        assert not database.dialect.has_table(database, "notices")


def test_someone_elses_database_is_refused_untouched(tmp_path):
    path = tmp_path / "other.db"
    with closing(sqlite3.connect(path)) as other:
        other.execute("CREATE TABLE results (x)")
    before = path.read_bytes()
    with pytest.raises(InputError, match="not a hub's database"):
        schema.open_archive(path, create=True)
    assert path.read_bytes() == before


def test_hubs_that_start_together_make_one_schema(place):
    with ThreadPoolExecutor(3) as pool:
        engines = list(pool.map(lambda _: schema.open_archive(place, create=True), range(3)))
    assert len(set(map(schema.archive_name, engines))) == 1
    for engine in engines:
        engine.dispose()
