"""The spellings of time, and the even grid behind rounded or jittered stamps."""

from datetime import datetime, timedelta, timezone

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from firmware_bridge.recordings.cadence import Cadence
from firmware_bridge.recordings.stamps import DateStamps
from firmware_bridge.recordings.table import Chunk, ReadOptions
from tests.firmware_bridge.recordings.signals import MOMENTS, SECONDS, START_S, Heard, read, refused, rows, save


def spelt(form, moments=MOMENTS):
    return [moment.strftime(form) for moment in moments]


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y-%m-%d %H:%M:%S.%f",
        "%Y-%m-%d %H:%M:%S,%f",
        "%Y-%m-%d %H:%M:%S:%f",
        "%Y-%m-%d_%H-%M-%S.%f",
        "%Y-%m-%d %H:%M:%S.%f UTC",
        "%Y%m%dT%H%M%S.%f",
        "%Y/%m/%d %H:%M:%S.%f",
        "%d.%m.%Y %H:%M:%S,%f",
        "%d/%m/%y %H:%M:%S.%f",
        "%m/%d/%Y %I:%M:%S.%f %p",
        "%d-%b-%Y %H:%M:%S.%f",
        "%B %d, %Y %H:%M:%S.%f",
        "%a, %d %b %Y %H:%M:%S.%f GMT",
        "%Y-%m-%d %H:%M:%S",
    ],
)
def test_dates_in_their_usual_spellings(tmp_path, form, either_parser):
    read(save(tmp_path / "r.csv", "Timestamp;a;b", *rows(spelt(form), ";"))).assert_is_signal()


@pytest.mark.parametrize("hours", [1, -7, 5.5])
def test_an_offset_outranks_the_timezone_option(tmp_path, hours):
    times = [moment.astimezone(timezone(timedelta(hours=hours))).isoformat() for moment in MOMENTS]
    read(save(tmp_path / "r.csv", "time,a,b", *rows(times)), timezone="Asia/Tokyo").assert_is_signal()


def test_a_date_and_a_time_in_two_columns(tmp_path):
    read(save(tmp_path / "r.csv", "Date,Time,a,b", *rows(spelt("%d/%m/%Y,%H:%M:%S.%f")))).assert_is_signal()


@pytest.mark.parametrize(
    ("heading", "times", "start_s"),
    [
        ("epoch", START_S * 1000 + 20 * np.arange(200), START_S),
        ("time", START_S * 10**6 + 20_000 * np.arange(200), START_S),
        ("timestamp", START_S * 10**9 + 20_000_000 * np.arange(200), START_S),
        ("time", 25_569 + (START_S + SECONDS) / 86_400, START_S),
        ("time", 719_529 + (START_S + SECONDS) / 86_400, START_S),
        ("time (UTC)", START_S + SECONDS, START_S),
        ("Zeit [s]", SECONDS, 0),
        ("t_ms", 5000 + 20 * np.arange(200), 5),
        ("millis", 20 * np.arange(200), 0),
        ("Time (µs)", 20_000 * np.arange(200), 0),
        ("time (min)", SECONDS / 60, 0),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_times_as_numbers(tmp_path, heading, times, start_s):
    read(save(tmp_path / "r.csv", f"{heading},a,b", *rows(times))).assert_is_signal(start_s)


def test_a_count_of_no_unit_needs_an_option(tmp_path):
    path = save(tmp_path / "r.csv", "time,a,b", *rows(range(0, 4000, 20)))
    assert "(0, 20, 40, ...) states no unit of time; give --time-unit" in refused(path)
    read(path, time_unit="ms").assert_is_signal(0)
    read(path, time_column="none", rate_hz=50).assert_is_signal(0)


def test_day_or_month_first_is_never_guessed(tmp_path):
    path = save(tmp_path / "r.csv", "time,a,b", *rows(spelt("03/04/2024 %H:%M:%S.%f")))
    assert "either the day or the month could come first; give --dates day-first" in refused(path)
    read(path, dates="day-first").assert_is_signal(START_S + 19 * 86_400)
    read(path, dates="month-first").assert_is_signal(START_S - 11 * 86_400)


@pytest.mark.parametrize("form", ["%d/%m/%Y %H:%M:%S.%f", "%m/%d/%Y %H:%M:%S.%f"])
@pytest.mark.parametrize(("month", "day", "settled"), [(3, 12, True), (12, 12, True), (5, 5, False)])
def test_only_a_later_date_shows_which_comes_first(tmp_path, form, month, day, settled):
    start = datetime.fromisoformat(f"2024-{month:02}-{day:02}T23:59:57Z")
    path = save(tmp_path / "r.csv", "time,a,b", *rows(spelt(form, [start + timedelta(seconds=s) for s in SECONDS])))
    if settled:
        read(path).assert_is_signal(start.timestamp())
    else:
        assert "give --dates" in refused(path)


def test_times_of_day_pass_midnight(tmp_path):
    moments = [datetime(2024, 1, 1, 23, 59, 58) + timedelta(seconds=s) for s in SECONDS]
    path = save(tmp_path / "r.csv", "time,a,b", *rows(spelt("%H:%M:%S.%f", moments)))
    read(path).assert_is_signal(86_398)
    read(path, start="2024-03-15 15:30:00", timezone="Europe/Stockholm").assert_is_signal()


def test_local_times_pass_the_end_of_summer_time(tmp_path):
    times = [f"2024-10-27 02:59:{58 + s:05.2f}" if s < 2 else f"2024-10-27 02:00:{s - 2:05.2f}" for s in SECONDS]
    path = save(tmp_path / "r.csv", "time,a,b", *rows(times))
    read(path, timezone="Europe/Berlin").assert_is_signal(datetime.fromisoformat("2024-10-27T00:59:58Z").timestamp())
    assert "--timezone is 'Berlin'" in refused(path, timezone="Berlin")


@pytest.mark.parametrize("pieces", [1, 8])
def test_each_row_of_the_hour_that_comes_twice_is_in_its_own_pass(pieces):
    clocks = ["02:10:01", "02:10:00", "02:30:00", "02:20:00", "02:30:00", "02:50:00", "03:00:00"]
    cells = np.array([*(f"2024-10-27 {clock}" for clock in clocks), "2025-10-26 02:00:00"])
    stamps = DateStamps.of("r.csv", cells, ReadOptions(timezone="Europe/Berlin"))
    t_ns = np.concatenate([stamps.parse(part) for part in np.split(cells, pieces)])
    assert (t_ns // 10**9 % 86400).tolist() == [601, 600, 1800, 4800, 5400, 6600, 7200, 0]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([text[:-5] for text in spelt("%M:%S.%f")], "line 2: '30:00.0' is not a whole time"),
        (spelt("%Y-%m-%d %H:%M"), "too coarse to tell the rate"),
        (["2024-03-15 14:30"] * 150 + ["2024-03-15 14:31"] * 50, "too coarse to tell the rate"),
        (["1.71051E+12"] * 200, "too coarse to tell the rate"),
        (spelt("2024-02-30 %H:%M:%S.%f"), "line 2: '2024-02-30 14:30:00.000000' is not a whole time"),
        ([*SECONDS[:100], *SECONDS[:100]], "the time goes back from 1.980 s to 0.000 s; split the file there"),
    ],
    ids=["minutes and seconds", "one minute", "two minutes", "six figures", "no such day", "restarted"],
)
def test_times_that_are_spoilt_are_refused(tmp_path, times, message):
    assert message in refused(save(tmp_path / "r.csv", "time,a,b", *rows(times)))


def recovered(seconds, chunk_rows=1 << 16):
    t_ns = START_S * 10**9 + np.rint(seconds * 1e9).astype(np.int64)
    values, cadence = np.arange(len(t_ns), dtype=np.float32)[:, None], Cadence("file", "node", 64)
    chunks = (Chunk(t_ns[at : at + chunk_rows], values[at : at + chunk_rows]) for at in range(0, len(t_ns), chunk_rows))
    heard = Heard([block for chunk in chunks for block in cadence.push(chunk)] + cadence.finish(), [])
    assert (heard.samples == values).all()
    return heard.seconds - START_S


@given(
    st.floats(20, 2000),
    st.sampled_from([1e-6, 1e-3, 1e-2, 1.0]),
    st.floats(0, 1),
    st.sampled_from([5, 30, 200]),
    st.sampled_from([999, 1 << 16]),
)
@example(64.5, 1.0, 0.3, 8, 999)
@example(64.0, 60.0, 20.0, 200, 999)
@example(63.9, 60.0, 50.0, 2000, 1 << 16)
def test_stamps_cut_to_any_resolution_give_the_true_times(rate_hz, resolution_s, phase_s, length_s, chunk_rows):
    true = phase_s + np.arange(min(int(rate_hz * length_s), 130_000)) / rate_hz
    error = recovered(np.floor(true / resolution_s) * resolution_s, chunk_rows) - true
    assert np.abs(error).max() < 2.5 / rate_hz


@given(st.sampled_from([64, 100, 99.7, 256]), st.floats(0, 0.1), st.integers(1, 5000), st.integers(20, 1900))
def test_lost_samples_are_a_gap_and_jitter_is_not(rate_hz, jitter, lost, at):
    true = np.delete(np.arange(2000 + lost), slice(at, at + lost)) / rate_hz
    stamps = true + np.random.default_rng(at).uniform(-jitter, jitter, len(true)) / rate_hz
    assert np.abs(recovered(stamps) - true).max() < 0.2 / rate_hz


@pytest.mark.parametrize(("length_s", "lost"), [(60, slice(1300, 1700)), (9, slice(200, 370))])
def test_a_gap_between_whole_second_stamps(length_s, lost):
    true = np.delete(np.arange(64 * length_s), lost) / 64
    assert np.abs(recovered(np.floor(true)) - true).max() < 1.5 / 64


def test_samples_stamped_when_their_packet_arrives_are_evenly_spaced():
    true = np.arange(4000) / 100
    arrival = np.repeat(true[9::10] + np.random.default_rng(0).uniform(0, 0.02, 400), 10) + np.arange(4000) % 10 * 1e-4
    assert np.ptp(recovered(arrival) - true) < 0.005


def test_a_clock_that_drifts_is_followed():
    ticks = np.arange(200_000) / 64
    true = ticks + 0.1 * np.sin(ticks / 1000)
    assert np.abs(recovered(true) - true).max() < 0.5 / 64
