"""LabVIEW measurement files, laid out as NI's specification has them."""

import numpy as np
import pytest

from firmware_bridge.nodes import Node
from tests.firmware_bridge.recordings.signals import (
    HALVES,
    SECONDS,
    START_S,
    VALUES,
    A,
    B,
    G,
    assert_is_two_captures,
    read,
    refused,
    save,
)


def segment(x_columns, times, values, time="14:30:00", **more):
    each = 2 if x_columns == "Multi" else 1
    facts = {"Samples": len(times), "Date": "2024/03/15", "Time": time, "Y_Unit_Label": "g", "Delta_X": 0.02, **more}
    yield from ["\t", "Channels\t2\t\t"]
    for key, value in facts.items():
        yield key + "".join(
            f"\t{cell}" + "\t" * (each - 1) for cell in (value if type(value) is tuple else [value] * 2)
        )
    yield from ["***End_of_Header***\t\t\t", "X_Value\ta\t" + "X_Value\t" * (each - 1) + "b\tComment"]
    for t, (a, b) in zip(times, values, strict=True):
        yield {"No": f"\t{a}\t{b}", "One": f"{t:f}\t{a}\t{b}", "Multi": f"{t:f}\t{a}\t{t:f}\t{b}"}[x_columns]


def lvm(path, x_columns, *lines, marks="\t."):
    head = ["LabVIEW Measurement\t", "Writer_Version\t2", f"Separator\t{'Comma' if marks[0] == ',' else 'Tab'}"]
    head += [f"X_Columns\t{x_columns}", "Date\t2024/03/15", "Time\t14:29:58.5", "***End_of_Header***\t"]
    return save(path / "r.lvm", *(line.translate(str.maketrans("\t.", marks)) + "\r" for line in (*head, *lines)))


X_COLUMNS = pytest.mark.parametrize("x_columns", ["No", "One", "Multi"])


@X_COLUMNS
@pytest.mark.parametrize("marks", ["\t.", "\t,", ",."])
@pytest.mark.parametrize("second", [None, "14:30:00", "14:30:02.4"], ids=["one header", "same date", "next date"])
def test_segments_that_follow_on(tmp_path, x_columns, marks, second):
    parts = zip(HALVES, ["14:30:00", second], strict=True) if second else [(slice(200), "14:30:00")]
    lines = [line for part, time in parts for line in segment(x_columns, SECONDS[part], VALUES[part], time)]
    read(lvm(tmp_path, x_columns, *lines, marks=marks)).assert_is_signal(gain=G)


@X_COLUMNS
@pytest.mark.parametrize("x0", [0, 2.4, 600], ids=["X restarts", "X counts on", "X has the gap"])
@pytest.mark.parametrize(("date", "start_s"), [("2024/03/15", START_S), ("1904/01/01", 0)])
def test_each_segment_has_its_own_date(tmp_path, x_columns, x0, date, start_s):
    first = segment(x_columns, SECONDS[:120], VALUES[:120], Date=date)
    second = segment(x_columns, x0 + SECONDS[:80], VALUES[120:], "14:40:00", Date=date)
    assert_is_two_captures(read(lvm(tmp_path, x_columns, *first, *second)), 600, start_s)


def test_the_dates_of_segments_correct_a_rounded_step(tmp_path):
    step_s, values = 31 / 51_200, np.resize(VALUES, (2000, 2))
    starts = [f"14:30:{at * 2000 * step_s:012.9f}" for at in range(4)]
    lines = [line for time in starts for line in segment("No", range(2000), values, time, Delta_X=f"{step_s:f}")]
    np.testing.assert_allclose(read(lvm(tmp_path, "No", *lines)).seconds - START_S, np.arange(8000) * step_s, atol=1e-5)


@X_COLUMNS
def test_the_unit_of_x(tmp_path, x_columns):
    lines = segment(x_columns, SECONDS * 1000, VALUES, X_Unit_Label="ms", Delta_X=20)
    read(lvm(tmp_path, x_columns, *lines)).assert_is_signal(gain=G)
    spectrum = segment(x_columns, SECONDS, VALUES, X_Dimension="Frequency")
    assert "holds no time record" in refused(lvm(tmp_path, x_columns, *spectrum))


@pytest.mark.parametrize("x_columns", ["No", "One"])
def test_a_slower_channel_fills_only_the_first_rows(tmp_path, x_columns):
    values = [(a, B[at] if at < 100 else "") for at, a in enumerate(A)]
    lines = segment(x_columns, SECONDS, values, Delta_X=(0.02, 0.04), Samples=(200, 100))
    heard = read(lvm(tmp_path, x_columns, *lines), {"fast": Node(("a",)), "slow": Node(("b",))})
    heard.of("fast").assert_is_signal(gain=G, values=VALUES[:, :1])
    np.testing.assert_allclose(heard.of("slow").seconds - START_S, SECONDS[::2], atol=1e-5)


def test_comments_and_special_blocks_are_passed_over_and_a_bad_value_is_named(tmp_path):
    lines = list(segment("One", SECONDS, VALUES))
    lines[50] += "\tlorry *** 40 t"
    lines[90:90] = ["***Start_Special***", "Packet_Notes", "1\t2\t3", "Time\t9", "***End_Special***"]
    read(lvm(tmp_path, "One", *lines)).assert_is_signal(gain=G)
    lines[150] = "2.72\t0.1x\t1"
    assert "line 158: a is '0.1x'" in refused(lvm(tmp_path, "One", *lines))
