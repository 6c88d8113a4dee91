"""The text files of strong-motion databases, whose values are wrapped over a line or listed below a header."""

import pytest

from firmware_bridge.nodes import Node
from tests.firmware_bridge.recordings.signals import (
    HALVES,
    VALUES,
    A,
    B,
    G,
    assert_is_two_captures,
    read,
    refused,
    save,
)


def wrapped(values, across, form):
    return ["".join(format(v, form) for v in values[at : at + across]) for at in range(0, len(values), across)]


@pytest.mark.parametrize("sizes", ["NPTS=    200, DT=   .0200 SEC,", "  200    0.0200    NPTS, DT"])
@pytest.mark.parametrize("form", ["15.7E", "12.6E"], ids=["spaced", "touching"])
def test_peer(tmp_path, sizes, form):
    for name, values in ("a", A), ("b", -B):
        head = ["PEER NGA STRONG MOTION DATABASE RECORD", f"Loma Prieta, 10/18/1989, Old Bridge, {name}"]
        head += ["ACCELERATION TIME SERIES IN UNITS OF G", sizes]
        path = save(tmp_path / f"{name}.AT2", *head, *wrapped(values, 5, form if name == "b" else "15.7E"))
    read(tmp_path, rate_hz=100).assert_is_signal(0, G, VALUES * [1, -1])
    assert "has 5 of the 200 values" in refused(save(path, *head, *wrapped(A, 5, "15.7E")[:1]))
    head[2] = "VELOCITY TIME SERIES IN UNITS OF CM/S"
    assert "holds velocity; give the file of the acceleration" in refused(save(path, *head))


@pytest.mark.parametrize("old", [False, True])
def test_cesmd_volume_2_with_values_that_touch(tmp_path, old):
    lines = []
    for number, values in (4, A * 100), (5, B * -100):
        lines += [f"Corrected accelerogram   58000-S1-24075.01       Chan {number:2}: Up"]
        lines += [f"{'Trigger' if old else 'Start'} time:  3/15/24, 14:30: 0.0 UTC (GPS)", "    1  100    1    3"]
        lines += [" 200 points of instrument- and baseline-corrected accel, veloc and displ data"]
        for quantity, unit, scale in ("accel", "cm/sec2", 1), ("veloc", "cm/sec", 0.1):
            tail = ".  (units: cm/sec/sec)" if old else f", in {unit}. (8f10.5)"
            lines += [f"   200 points of {quantity} data equally spaced at  .020 sec{tail}"]
            lines += wrapped(values * scale, 8, "10.5f")
        lines += [f"/&  ----------  End of data for channel {number:2}  ----------"]
    path = save(tmp_path / "r.v2", *(line.upper() if old else line for line in lines))
    read(path, ["ch4", "ch5"], dates="day-first").assert_is_signal(values=VALUES * [1, -1])


def test_esm(tmp_path):
    head = ["EVENT_NAME: TEST", "NETWORK: XX", "STATION_CODE: BR", "LOCATION: ", "VS30_M/S: 400", "NDATA: 200"]
    head += ["DATE_TIME_FIRST_SAMPLE_YYYYMMDD_HHMMSS: 20240315_143000.000", "SAMPLING_INTERVAL_S: 0.020000"]
    for name, kind, values in ("E", "", A), ("Z", "", B), ("Z", " RESPONSE SPECTRUM", A):
        facts = [f"STREAM: HN{name}", "UNITS: cm/s^2", f"DATA_TYPE: ACCELERATION{kind}", "USER5: "]
        save(tmp_path / f"{name}{kind}.ASC", *head, *facts, *values)
    read(tmp_path, ["XX.BR.HNE", "XX.BR.HNZ"], timezone="Europe/Rome").assert_is_signal(gain=0.01)


@pytest.mark.parametrize("pairs", [False, True], ids=["sample list", "times and samples"])
@pytest.mark.parametrize("scale", [["# scale_factor: 1.0E+5", "# scale_units: M/S**2"], []], ids=["scaled", "counts"])
def test_geocsv_with_a_dataset_for_each_run(tmp_path, pairs, scale):
    lines = []
    for source, values in ("XX_BR__HNE_D", A), ("FDSN:XX_BR__H_N_Z", B):
        for part, start in zip(HALVES, ["14:30", "14:40"], strict=True):
            lines += ["# dataset: GeoCSV 2.0", "# delimiter: ,", f"# SID: {source}", "# sample_rate_hz: 50"]
            lines += [f"# sample_count: {len(values[part])}", f"# start_time: 2024-03-15T{start}:00.000000Z", *scale]
            lines += [f"# field_unit: {'UTC, ' * pairs}Counts", "Time, " * pairs + "Sample"]
            lines += [
                f"2024-03-15T{start}:{at / 50:09.6f}Z, " * pairs + f"{v * 1e5:.0f}" for at, v in enumerate(values[part])
            ]
    heard = read(
        save(tmp_path / "r.csv", *lines), {"deck": Node(("XX.BR.HNE", "XX.BR.HNZ"), scale=7 if scale else 1e-5)}
    )
    assert_is_two_captures(heard, 600, gain=1)
