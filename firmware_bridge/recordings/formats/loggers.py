"""Text exports of loggers and apps, whose headers say in a fixed way what the table below them holds."""

import re
from collections import defaultdict
from dataclasses import replace

from firmware_bridge.errors import InputError
from firmware_bridge.recordings.file import RecordingFile
from firmware_bridge.recordings.headings import guess_headings, headings_of
from firmware_bridge.recordings.preamble import Preamble, read_preamble, stated_rate_hz
from firmware_bridge.recordings.sheet import Row, Sheet, find_sheet
from firmware_bridge.recordings.stamps import is_stamp
from firmware_bridge.recordings.table import Table, plain_name
from firmware_bridge.recordings.text import text_tables
from firmware_bridge.recordings.units import NS_PER_TIME_UNIT, spelling

_HEADER_CHARS = 1 << 18
# From the app's unit reference. On iOS the uncalibrated file is in g or m/s2, by a setting that it does not record.
_SENSOR_LOGGER_UNITS = {
    "accelerometeruncalibrated": "",
    "gravity": "m/s2 of gravity alone",
    "gyroscope": "rad/s",
    "magnetometer": "uT",
}
_MICROSTRAIN_UNITS = {"estLinearAccel": "m/s2", "estCompensatedAccel": "m/s2", "scaledAccel": "g"}


def open_plain_export(kind: str, file: RecordingFile) -> list[Table]:
    """An export that is an ordinary table."""
    sheet = find_sheet(file)
    return text_tables(kind, sheet, guess_headings(sheet))


def open_dated_export(kind: str, key: str, file: RecordingFile) -> list[Table]:
    """An ordinary table, whose header gives the time of its first sample under this key."""
    sheet = find_sheet(file)
    headings = guess_headings(sheet)
    if start := re.search(rf"^\W*{key} *: *([^,\n]+)", file.head(2048), re.MULTILINE):
        headings.preamble.start = start[1].strip()
    headings.columns[:] = [replace(column, name=column.name.removeprefix("Measure ")) for column in headings.columns]
    return text_tables(kind, sheet, headings)


def open_sensor_logger(file: RecordingFile) -> list[Table]:
    sheet = find_sheet(file)
    names = ["" if name == "seconds_elapsed" else name for name in _filled(sheet)[-1]]
    unit = next((unit for sensor, unit in _SENSOR_LOGGER_UNITS.items() if sensor in file.path.stem.lower()), "m/s2")
    units = [unit * (name in ("x", "y", "z")) for name in names]
    return text_tables("Sensor Logger", sheet, headings_of(sheet, names, units, Preamble()))


def open_quickdaq(file: RecordingFile) -> list[Table]:
    sheet = find_sheet(file)
    rows = _filled(sheet)

    def labelled(label: str, instead: str) -> Row:
        """Each row has its label in the column of the times."""
        row = next((row for row in rows if label in row), [])
        return [instead if cell == label else cell for cell in row]

    if any(cell not in ("", "Time Waveform") for cell in labelled("Measurement Type", "")):
        raise InputError(f"{file.path}: holds other measurements than a Time Waveform; export the time waveforms alone")
    preamble = read_preamble(rows)
    if is_stamp(start := rows[1][0]) and "0001" not in start:
        preamble.start, preamble.date_order = start, "month-first" if start.endswith("M") else None
    headings = headings_of(sheet, labelled("Channel Name", "Seconds"), labelled("Y Axis Units", ""), preamble)
    return text_tables("QuickDAQ", sheet, headings)


def open_sensorconnect(file: RecordingFile) -> list[Table]:
    sheet = find_sheet(file)
    rows = _filled(sheet)
    facts = defaultdict(str, {row[0]: row[1] for row in rows if len(row) > 1})
    if facts["TimeZoneOffset"] in ("0", ""):
        sheet = replace(sheet, file=replace(file, options=replace(file.options, timezone="UTC")))
    elif facts["TimeFormat"] != "Unix" and not file.options.timezone:
        remedy = "give --timezone, such as America/New_York"
        raise InputError(f"{file.path}: its times are in the zone {facts['TimeZone']!r}; {remedy}")
    order = {"D": "day-first", "Y": "year-first"}.get(facts["DateTimeFormat"][:1], "month-first")
    preamble = Preamble(start=facts["StartTime"] if facts["TimeFormat"] == "Relative" else None, date_order=order)
    names = rows[-1]
    stated = {row[0]: row[6] or row[5] for row in rows if len(row) > 6 and row[1] == "Timeseries"}
    units = [stated.get(name) or _MICROSTRAIN_UNITS.get(name.rpartition(":")[2][:-1], "") for name in names]
    flags = {at: names.index(f"{name}:valid") for at, name in enumerate(names) if f"{name}:valid" in names}
    headings = headings_of(sheet, names, units, preamble)
    signals = [at for at in headings.signals if at not in flags.values()]
    return text_tables("SensorConnect", sheet, replace(headings, signals=signals, flags=flags))


def open_catman(file: RecordingFile) -> list[Table]:
    """HBK catman: a block of names, units and notes on each channel, between empty lines.

    Channels of one sample rate have the same `dt`, and may have a channel of times among them.
    """
    block = re.search(r"MAXLINES:.*\n\s*\n((?:.*\S.*\n)+)", head := file.head(_HEADER_CHARS))
    if block is None:
        raise InputError(f"{file.path}: has no channel names below MAXLINES; export it again with its header")
    sheet = find_sheet(file, head.count("\n", 0, block.end()))
    first = head.count("\n", 0, block.start(1))
    names, units, *notes = sheet.above[first : first + block[1].count("\n")]
    steps, starts = (next((row for row in notes if row[0].startswith(key)), []) for key in ("dt", "T0"))
    by_step: dict[str, list[int]] = defaultdict(list)
    for at in (at for at, name in enumerate(names) if name):
        by_step["".join(steps[at : at + 1])].append(at)
    sheet, tables = replace(sheet, fewest_cells=1 if len(by_step) > 1 else sheet.fewest_cells), []
    for step, columns in by_step.items():
        times = [at for at in columns if spelling("".join(units[at : at + 1])) in NS_PER_TIME_UNIT]
        preamble = replace(read_preamble([starts[columns[0] :][:1]]), rate_hz=stated_rate_hz(step))
        headings = headings_of(sheet, names, units, preamble)
        time = () if file.options.time_column == "none" else tuple(times[:1])
        headings = replace(headings, time=time, signals=[at for at in columns if at not in times], ends_early=True)
        tables += text_tables("catman", sheet, headings) if headings.signals else []
    return tables


def open_gcdc(file: RecordingFile) -> list[Table]:
    """Gulf Coast Data Concepts: every line of the header starts with a semicolon, and slower sensors lengthen a row."""
    lines = re.match(r"(?:;.*\n)*", file.head(_HEADER_CHARS))[0]  # type: ignore[index]
    sheet = replace(find_sheet(file, lines.count("\n")), ragged=True)
    rows = [[row[0].removeprefix(";"), *row[1:]] for row in _filled(sheet)]
    names = next((row[row[0] == "Headers" :] for row in reversed(rows) if "time" in map(plain_name, row)), [])
    # Some models state their unit, and some their counts per g.
    unit = "mg" if re.search(r"Units, *mG\b|;Accel, *\d+, *1000,", lines) else "counts"
    units = [unit * (plain_name(name) in ("ax", "ay", "az")) for name in names]
    return text_tables("GCDC", sheet, headings_of(sheet, names, units, replace(read_preamble(rows), unit=None)))


def _filled(sheet: Sheet) -> list[Row]:
    return [row for row in sheet.above if any(row)]
