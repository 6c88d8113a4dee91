"""Text exports in each vendor's layout, with other settings than the measured ones have."""

import numpy as np
import pytest

from firmware_bridge.nodes import Node
from firmware_bridge.recordings.folder import open_file
from firmware_bridge.recordings.table import ReadOptions
from tests.firmware_bridge.recordings.signals import MOMENTS, SECONDS, START_S, VALUES, G, read, refused, rows, save

NANOSECONDS = START_S * 10**9 + 20_000_000 * np.arange(200)


def sensorconnect(path, lines, channels=("1234:ch1", "1234:ch2"), style="Standard", zone="UTC,0", marks=",."):
    text = [
        "SESSION_INFO",
        f"TimeZone,{zone.split(',')[0]}",
        f"TimeZoneOffset,{zone.split(',')[1]}",
        "DateTimeFormat,MM/DD/YY h:mm:ss.nnnnnnnnn",
        "StartTime,03/15/24 14:30:00.000000000",
        f"TimeFormat,{style}",
        "",
        "CHANNEL_INFO",
        "Channel,Type,SampleRate,Equation,Coefficients,Unit,UnitSymbol,WhereApplied,WhenApplied",
        *(f"{name},Timeseries,50Hz,,,G-force,G,," for name in channels),
        "",
        "DATA_START",
        ",".join(["Time", *channels]),
    ]
    data = [line.translate(str.maketrans(",.", marks)) for line in lines]
    head = ["FILE_INFO", f"ListSeparator={marks[0]}", f"DecimalSeparator={marks[1]}", ""]
    return save(path, *head, *(line.replace(",", marks[0]) for line in text), *data)


@pytest.mark.parametrize("marks", [",.", ";,"])
@pytest.mark.parametrize(
    ("style", "times"),
    [("Standard", [f"{m:%m/%d/%y %H:%M:%S.%f}000" for m in MOMENTS]), ("Unix", NANOSECONDS), ("Relative", SECONDS)],
    ids=["standard", "unix", "relative"],
)
def test_sensorconnect(tmp_path, style, times, marks):
    path = sensorconnect(tmp_path / "r.csv", rows(times), style=style, marks=marks)
    read(path, ["1234:ch1", "1234:ch2"], timezone="Asia/Tokyo").assert_is_signal(gain=G)


def test_sensorconnect_in_local_time_needs_its_zone(tmp_path):
    times = [f"03/15/24 10:{moment:%M:%S.%f}" for moment in MOMENTS]
    path = sensorconnect(tmp_path / "r.csv", rows(times), zone="Eastern Daylight Time,-240")
    assert "'Eastern Daylight Time'; give --timezone" in refused(path)
    read(path, ["1234:ch1", "1234:ch2"], timezone="America/New_York").assert_is_signal(gain=G)


def test_sensorconnect_nodes_on_rows_of_their_own(tmp_path):
    pairs = zip(NANOSECONDS, VALUES, strict=True)
    lines = [line for t, (a, b) in pairs for line in (f"{t},{a},", f"{t + 7_000_000},,{b}")]
    path = sensorconnect(tmp_path / "r.csv", lines, ("1:ch1", "2:ch1"), "Unix")
    heard = read(path, {"one": Node(("1:ch1",)), "two": Node(("2:ch1",))})
    heard.of("one").assert_is_signal(gain=G, values=VALUES[:, :1])
    heard.of("two").assert_is_signal(START_S + 0.007, G, VALUES[:, 1:])


def labview_segment(x_columns, part):
    each = 2 if x_columns == "Multi" else 1
    facts = {"Samples": 100, "Date": "2024/03/15", "Time": "14:30:00", "Y_Unit_Label": "g", "X0": 0, "Delta_X": 0.02}
    yield from ["", "Channels\t2\t\t"]
    yield from (key + f"\t{value}".ljust(len(str(value)) + each, "\t") * 2 for key, value in facts.items())
    yield from ["***End_of_Header***\t\t\t", "X_Value\ta\t" + "X_Value\t" * (each - 1) + "b\tComment"]
    for t, (a, b) in zip(SECONDS[part], VALUES[part], strict=True):
        yield {"No": f"\t{a}\t{b}", "One": f"{t:f}\t{a}\t{b}", "Multi": f"{t:f}\t{a}\t{t:f}\t{b}"}[x_columns]


@pytest.mark.parametrize("decimal", ".,")
@pytest.mark.parametrize("parts", [[slice(200)], [slice(100), slice(100, 200)]], ids=["one header", "two headers"])
@pytest.mark.parametrize("x_columns", ["No", "One", "Multi"])
def test_labview(tmp_path, x_columns, parts, decimal):
    head = ["LabVIEW Measurement\t", "Writer_Version\t2", "Separator\tTab", "Decimal_Separator\t."]
    head += [f"X_Columns\t{x_columns}", "Date\t2024/03/15", "Time\t14:29:58.5", "***End_of_Header***\t"]
    lines = [*head, *(line for part in parts for line in labview_segment(x_columns, part))]
    read(save(tmp_path / "r.lvm", *(line.replace(".", decimal) for line in lines))).assert_is_signal(gain=G)


@pytest.mark.parametrize(("separator", "order"), [("\t", 1), (",", 1), ("\t", -1)])
def test_quickdaq(tmp_path, separator, order):
    head = ["QuickDAQ Data", "3/15/2024 2:30:00 PM", "Notes:,,", "Sample Rate:,50, Hz,"]
    table = ["Measurement Type,Time Waveform,Time Waveform", "Channel Name,a,b", "X Axis Units,Sec,Sec"]
    table += ["Y Axis Units,g,g", "Seconds,Real,Real", *rows(SECONDS)]
    lines = [*head, *(",".join(line.split(",")[::order]) for line in table)]
    read(save(tmp_path / "r.txt", *(line.replace(",", separator) for line in lines))).assert_is_signal(gain=G)


@pytest.mark.parametrize("marks", [",.", ";.", "\t.", ";,", "\t,"])
def test_phyphox_in_each_of_its_export_formats(tmp_path, marks):
    lines = ['"Time (s)","Acceleration x (m/s^2)","Acceleration y (m/s^2)","Absolute acceleration (m/s^2)"']
    lines += [f"{t:.9E},{a:.9E},{b:.9E},1.0E0" for t, (a, b) in zip(SECONDS, VALUES, strict=True)]
    path = save(tmp_path / "Raw Data.csv", *(line.translate(str.maketrans(",.", marks)) for line in lines))
    read(path, ["Acceleration x", "Acceleration y"], unit="g").assert_is_signal(0)


def test_sensor_logger_states_its_units_by_file_name(tmp_path):
    lines = ["time,seconds_elapsed,y,x", *rows([f"{t},{s}" for t, s in zip(NANOSECONDS, SECONDS, strict=True)])]
    read(save(tmp_path / "Accelerometer.csv", *lines), "yx", unit="g").assert_is_signal()
    assert "y is in rad/s" in refused(save(tmp_path / "Gyroscope.csv", *lines), "yx")


def test_witmotion_with_tabs_and_a_start_line(tmp_path):
    head = ["StartTime: 2024-03-15 14:30:00.000", "address\tTime(s)\tChipTime\tax(g)\tay(g)"]
    times = [f"0x50\t {moment:%H:%M:%S.%f}\t2015-01-01 00:00:00.000" for moment in MOMENTS]
    path = save(tmp_path / "r.txt", *head, *rows(times, "\t"))
    assert open_file(path, ReadOptions())[0].names == ("0x50.ax", "0x50.ay")
    read(path, ["0x50.ax", "0x50.ay"]).assert_is_signal(gain=G)
