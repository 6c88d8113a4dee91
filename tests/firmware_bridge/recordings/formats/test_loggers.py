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


def catman(path, names, units, steps, lines):
    head = ["HBM_CATMAN_DATAFILE_40", "", "16.03.2024", "08:10", f"CHANNELS: {len(names)}", "SEPARATOR: 9"]
    notes = [["T0 =15.03.2024 14:30:00"] * len(names), [f"dt ={step}" for step in steps], *[["1,5"] * len(names)] * 4]
    block = ["\t".join(row) for row in (names, units, *notes)]
    data = [line.replace(".", ",") + "\t" for line in lines]
    return save(path, *head, "MAXLINES: 200", "", *block, "", *data, encoding="cp1252")


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1), slice(1, None)], ids=["first", "last", "none"])
def test_catman_with_its_times_anywhere(tmp_path, order):
    names, units = ["Time  1 - default sample rate", "a", "b"][order], ["s", "cm/s²", "cm/s²"][order]
    lines = ["\t".join(line.split(",")[order]) for line in rows(SECONDS)]
    read(catman(tmp_path / "r.asc", names, units, ["20 ms"] * len(names), lines)).assert_is_signal(gain=0.01)


def test_catman_with_a_slow_channel_beside_the_fast_ones(tmp_path):
    lines = [line + (f"\t{60.0 * at}\t{at}.5" if at < 3 else "\t\t") for at, line in enumerate(rows(SECONDS, "\t"))]
    names = ["Time  1 - default sample rate", "a", "b", "Time  2 - slow sample rate", "air"]
    path = catman(tmp_path / "r.asc", names, ["s", "g", "g", "s", "°C"], ["20 ms"] * 3 + ["60000 ms"] * 2, lines)
    heard = read(path, temperature="air")
    heard.assert_is_signal(gain=G)
    assert [(t.t_ns / 1e9 - START_S, t.celsius) for t in heard.temperatures] == [(0, 0.5), (60, 1.5), (120, 2.5)]


GCDC = [";Title, http://www.gcdataconcepts.com, X16-1D, ADXL345", ";Start_time, 2024-03-15, 14:30:00.000"]


def test_gcdc_in_counts(tmp_path):
    path = save(tmp_path / "r.csv", *GCDC, ";SampleRate, 50,Hz", ";Headers, time,Ax,Ay", *rows(SECONDS), ";shutdown")
    assert "Ax is in counts" in refused(path, ["Ax", "Ay"])
    read(path, {"deck": Node(("Ax", "Ay"), scale=1)}).assert_is_signal()


def test_gcdc_with_slower_sensors_and_a_position_on_some_rows(tmp_path):
    lines = [line + ",1013" * (at % 10 == 0) + ",3,52.1,4.3" * (at == 40) for at, line in enumerate(rows())]
    path = save(tmp_path / "r.csv", *GCDC, ";LSM6DSM, SR,50,Hz, Units, mG, mdps", ";Time, Ax, Ay, P", *lines)
    read(path, ["Ax", "Ay"]).assert_is_signal(gain=G / 1000)


def test_a_quickdaq_spectrum_is_not_taken_for_samples(tmp_path):
    head = ["QuickDAQ Data", "3/15/2024 2:30:00 PM", "Measurement Type,Spectrum,Spectrum", "Channel Name,a,b"]
    assert "other measurements than a Time Waveform" in refused(save(tmp_path / "r.txt", *head, *rows(SECONDS)))
