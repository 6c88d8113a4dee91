"""Writes to the archive. Any number of hubs may do so at once: each takes its locks in sorted order."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
import sqlalchemy as sql

from edge_agent.pipeline.messages import Alarm, Result
from edge_agent.remote.messages import Audit
from spanward.archive import schema
from spanward.archive.arrival import Arrival
from spanward.archive.record import Record
from spanward.archive.summary import Summary
from spanward.archive.times import DAY_MS

BATCH = 2000  # the most messages for one call of file_messages
_TABLES = {Result: schema.results, Alarm: schema.alarms, Audit: schema.audit}
decode_record = msgspec.json.Decoder(Record).decode
decode_day = msgspec.json.Decoder(dict[str, Summary]).decode


def file_messages(database: sql.Connection, arrivals: Sequence[Arrival]) -> list[Arrival]:
    """Stores them in the caller's transaction, and returns the numbered messages that were not repeats."""
    if not arrivals:
        return []
    results = _insert_new(database, Result, arrivals)
    others = _insert_new(database, Alarm, arrivals) + _insert_new(database, Audit, arrivals)
    with editing(database, (arrival.site for arrival in arrivals), arrivals[0].arrived_ms) as records:
        for arrival in arrivals:
            records[arrival.site].note(arrival)
        _add_to_days(database, results)
    return results + others


@contextmanager
def editing(database: sql.Connection, sites: Iterable[str], now_ms: int) -> Iterator[dict[str, Record]]:
    """The sites' records, made if need be, locked until the commit and saved on leaving."""
    blank = _json(Record(seeing_ms=now_ms))
    rows = [{"site": site, "record": blank} for site in sorted(set(sites))]
    locked = _upsert(database, schema.sites, rows, changing=["site"], returning=["site", "record"])
    records = {site: decode_record(text) for site, text in locked}
    yield records
    saved = [
        {"site": site, "record": _json(record), "ask_ms": record.ask_ms, "due_ms": record.due_ms}
        for site, record in records.items()
    ]
    _upsert(database, schema.sites, saved, changing=["record", "ask_ms", "due_ms"], returning=["site"])


def _insert_new(
    database: sql.Connection, kind: type[Result | Alarm | Audit], arrivals: Sequence[Arrival]
) -> list[Arrival]:
    unique = {(each.site, each.message.id): each for each in reversed(arrivals) if isinstance(each.message, kind)}
    if not unique:
        return []
    table = _TABLES[kind]
    statement = schema.insert(database, table).on_conflict_do_nothing().returning(table.c.site, table.c.id)
    added = database.execute(statement, [_row(id_, unique[site, id_]) for site, id_ in sorted(unique)])
    return [unique[site, id_] for site, id_ in added]


def _row(id_: str, arrival: Arrival) -> dict[str, object]:
    row = {"site": arrival.site, "id": id_, "time_ms": arrival.time_ms, "body": arrival.body}
    if isinstance(alarm := arrival.message, Alarm):
        row |= {"alarm_id": alarm.alarm_id, "event": alarm.event, "stream": alarm.stream, "seq": alarm.seq}
    elif isinstance(arrival.message, Audit):
        row["seq"] = arrival.message.seq
    return row


def _add_to_days(database: sql.Connection, results: list[Arrival]) -> None:
    """The caller holds the lock of each site."""
    by_day: dict[tuple[str, int], list[Arrival]] = {}
    for arrival in results:
        by_day.setdefault((arrival.site, arrival.time_ms // DAY_MS), []).append(arrival)
    if not by_day:
        return
    days, keys = schema.days, [f"{site}/{day}" for site, day in by_day]
    query = sql.select(days.c.key, days.c.groups).where(days.c.key.in_(keys))
    stored = {row.key: row.groups for row in database.execute(query)}
    rows = []
    for key, ((site, day), arrivals) in zip(keys, by_day.items(), strict=True):
        groups = decode_day(stored.get(key, "{}"))
        for _, result, _, time_ms, _ in arrivals:
            assert isinstance(result, Result)
            groups.setdefault(result.group, Summary(time_ms, result.state)).add(result, time_ms)
        rows.append({"key": key, "site": site, "day": day, "groups": _json(groups)})
    _upsert(database, days, rows, changing=["groups"], returning=["day"])


def _upsert(
    database: sql.Connection, table: sql.Table, rows: Sequence[Any], changing: list[str], returning: list[str]
) -> Sequence[Any]:
    """With RETURNING, SQLAlchemy sends a thousand rows in one statement."""
    if not rows:
        return []
    insert = schema.insert(database, table)
    changes = {name: insert.excluded[name] for name in changing}
    statement = insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes)
    return database.execute(statement.returning(*(table.c[name] for name in returning)), rows).all()


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
