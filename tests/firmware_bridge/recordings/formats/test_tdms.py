"""TDMS files, written by npTDMS."""

import numpy as np
import pytest
from nptdms import ChannelObject, TdmsWriter

from tests.firmware_bridge.recordings.signals import (
    DATES,
    HALVES,
    SECONDS,
    START_S,
    TIME,
    A,
    B,
    G,
    assert_damage_gets_one_line,
    assert_is_two_captures,
    read,
    refused,
)

START = DATES[0].astype("M8[us]")
WAVEFORM = {"wf_increment": 0.02, "wf_start_time": START, "unit_string": "g"}


def tdms(path, *segments):
    with TdmsWriter(path / "r.tdms") as writer:
        for segment in segments:
            writer.write_segment(segment)
    return path / "r.tdms"


def deck(part=slice(200), **facts):
    return [ChannelObject("deck", name, values[part], WAVEFORM | facts) for name, values in (("a", A), ("b", B))]


def later(seconds):
    return START + np.timedelta64(round(seconds * 1e6), "us")


@pytest.mark.parametrize("second", [{}, {"wf_start_time": later(2.4)}, {"wf_start_offset": 2.4}], ids=str)
def test_segments_that_follow_on(tmp_path, second):
    path = tdms(tmp_path, deck(HALVES[0]), deck(HALVES[1], **second))
    read(path, timezone="Asia/Tokyo").assert_is_signal(gain=G)


@pytest.mark.parametrize(("first_s", "start_s"), [(0, START_S), (-START_S - 2_082_844_800, 0)], ids=["dated", "1904"])
def test_each_capture_has_its_own_date(tmp_path, first_s, start_s):
    captures = (deck(part, wf_start_time=later(first_s + s)) for part, s in zip(HALVES, (0, 3600), strict=True))
    assert_is_two_captures(read(tdms(tmp_path, *captures)), 3600, start_s)


def test_segments_dated_loosely_by_a_host_keep_the_stated_rate(tmp_path):
    late_s = [0, 0.03, -0.02, 0.04]
    parts = (deck(slice(50 * at, 50 * at + 50), wf_start_time=later(at + late_s[at])) for at in range(4))
    read(tdms(tmp_path, *parts)).assert_is_signal(gain=G)


def test_properties_written_after_the_values(tmp_path):
    bare = [ChannelObject("deck", "a", A), ChannelObject("deck", "b", B)]
    read(tdms(tmp_path, bare, deck(slice(0)))).assert_is_signal(gain=G)


def test_a_step_that_changes(tmp_path):
    heard = read(tdms(tmp_path, deck(HALVES[0]), deck(HALVES[1], wf_increment=0.01)))
    np.testing.assert_allclose(heard.seconds - START_S, np.r_[SECONDS[:120], 2.4 + SECONDS[:80] / 2], atol=1e-5)


def test_the_unit_of_the_time_axis(tmp_path):
    read(tdms(tmp_path, deck(wf_increment=20.0, wf_xunit_string="ms"))).assert_is_signal(gain=G)
    for step in 0.5, 1.0:
        spectrum = tdms(tmp_path, deck(wf_xunit_string="Hz", wf_increment=step))
        assert "holds no time record" in refused(spectrum, rate_hz=50)


def test_a_step_of_one_is_a_second_only_where_something_else_shows_it(tmp_path):
    air = ChannelObject("air", "temp", np.arange(90.0), WAVEFORM | {"wf_increment": 1.0, "unit_string": "degC"})
    heard = read(tdms(tmp_path, deck(), [air]), temperature="temp")
    heard.assert_is_signal(gain=G)
    assert [reading.celsius for reading in heard.temperatures] == [0, 60]
    undated = tdms(tmp_path, deck(wf_increment=1.0, wf_start_time=np.datetime64("1904-01-01", "us")))
    assert "--rate HZ" in refused(undated)
    read(undated, rate_hz=50).assert_is_signal(0, G)


@pytest.mark.parametrize("times", [DATES.astype("M8[us]"), TIME], ids=["dates", "seconds"])
def test_a_channel_of_times(tmp_path, times):
    path = tdms(tmp_path, [ChannelObject("deck", "Time", times), *deck(wf_increment=1.0)])
    read(path).assert_is_signal(gain=G)


def test_a_damaged_file_gets_one_line(tmp_path):
    assert_damage_gets_one_line(tdms(tmp_path, deck()))
