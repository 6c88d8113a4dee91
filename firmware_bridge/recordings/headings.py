"""Names the columns of a text table, and picks out those that hold its times and its devices."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise

from firmware_bridge.errors import InputError
from firmware_bridge.recordings.preamble import Preamble, read_preamble
from firmware_bridge.recordings.series import device_column, label_columns
from firmware_bridge.recordings.sheet import Kind, Row, Sheet, kind_of
from firmware_bridge.recordings.stamps import rises_like_time, time_column
from firmware_bridge.recordings.table import Column, ReadOptions, plain_name
from firmware_bridge.recordings.units import column_of, is_thermometer, is_unit, m_s2_per

_COUNTER = re.compile(r"(packet|sample)? ?(count(er)?|seq(uence)?|number|index)|sample")
_LEDGER_NEGATIVE = re.compile(r"\(\d*[.,]\d+\)|\d*[.,]\d+-")
_QUANTITY = re.compile(r"[-+]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)? ?([^\d\s:/.,-]\S*)")


@dataclass(frozen=True)
class Headings:
    columns: list[Column]  # one for each cell of a row
    signals: list[int]
    time: tuple[int, ...]  # none, one, or a date and a time of day
    device: int | None
    preamble: Preamble
    notes: tuple[str, ...]
    flags: dict[int, int] = field(default_factory=dict)  # the columns that say whether a signal's value is valid
    labels: tuple[int, ...] = ()  # the columns that say whose row it is, the device among them
    counter_hz: float | None = None  # set where `time` is the samples' numbers
    ends_early: bool = False  # its rows end where its times do, while faster channels go on


def guess_headings(sheet: Sheet) -> Headings:
    return headings_of(sheet, *_header(sheet), read_preamble([row for row in sheet.above if any(row)]))


def headings_of(sheet: Sheet, names: Row, units: Row, preamble: Preamble) -> Headings:
    path = sheet.file.path
    if heading := next((cell for cell in (*names, *units) if "\ufffd" in cell), None):
        raise InputError(f"{path}: the heading {heading!r} cannot be decoded; give --encoding, such as shift_jis")
    if names and not sheet.ragged and Kind.NUMBER in sheet.kinds[len(names) :]:
        counts = f"has {len(sheet.kinds)} values under {len(names)} headings"
        remedy = "name every column, and separate them with semicolons if the numbers have decimal commas"
        raise InputError(f"{path}, line {len(sheet.above) + 1}: {counts}; {remedy}")
    width = max(len(names), len(sheet.kinds))
    columns = [_column(name, unit, preamble) for name, unit in zip(_pad(names, width), _pad(units, width), strict=True)]
    time = _time(sheet, columns)
    if not names:
        numbered = (column for column in range(width) if column not in time and sheet.kinds[column] is Kind.NUMBER)
        for number, column in enumerate(numbered, 1):
            columns[column] = Column(f"ch{number}", preamble.unit)
    device, options = device_column(sheet, columns, time), sheet.file.options
    labels, counter_hz = label_columns(sheet, columns, device), options.rate_hz or preamble.rate_hz
    counter = None if labels or options.time_column or options.time_unit else _counter(sheet, columns, time)
    time, counter_hz = ((counter,), counter_hz) if counter is not None and counter_hz else (time, None)
    bookkeeping = ("result", "table") if any(column.name == "_time" for column in columns) else ()
    signals = [
        at
        for at, column in enumerate(columns)
        if column.name not in ("", *bookkeeping)
        and at not in (*time, device)
        and not {Kind.TEXT, Kind.STAMP} & {*sheet.kinds[at : at + 1]}
        if not (time and column.name in ("ms", "us", "ns"))  # the fraction of the second, which the rate gives too
    ]
    return Headings(
        columns, signals, time, device, preamble, tuple(_unread(sheet, columns, labels)), {}, labels, counter_hz
    )


def _unread(sheet: Sheet, columns: list[Column], labels: tuple[int, ...]) -> Iterator[str]:
    """Columns of text that were probably meant as numbers."""
    for at, (column, kind) in enumerate(zip(columns, sheet.kinds, strict=False)):
        cells = sheet.cells(at) if kind is Kind.TEXT and at not in labels else []
        cell = next((cell for cell in cells if kind_of(cell) is Kind.TEXT), "")
        quantity = _QUANTITY.fullmatch(cell)
        place = f"{sheet.file.path}: {column.name or 'a column'} holds {cell[:40]!r}"
        if quantity and m_s2_per(quantity[1]) and len(set(cells)) > 1:
            raise InputError(f"{place}; put the unit in the heading, and only the number in each cell")
        if _LEDGER_NEGATIVE.fullmatch(cell) or (cell == "+" and sheet.separator == " "):
            raise InputError(f"{place}; write a negative number with a minus sign in front")
        if quantity or Kind.NUMBER in map(kind_of, cells):
            yield f"{column.name or 'a column'} is left out: it holds text, such as {cell[:40]!r}"


def _pad(row: Row, width: int) -> Row:
    return (row + [""] * width)[:width]


def _header(sheet: Sheet) -> tuple[Row, Row]:
    """The row of names and the row of units, either of which may be empty."""
    rows = [_uncommented(row, sheet) for row in sheet.above if any(row)]
    named = [at for at, row in enumerate(rows) if _could_name(row, sheet)]
    if not named:
        # Too few names for the values, as when commas are both separator and decimal mark.
        last = list(filter(None, rows[-1])) if rows else []
        return last if 1 < len(last) < len(sheet.kinds) and _is_timed(last) and _is_words(last) else [], []
    worded = [at for at in named if not _is_units(rows[at])] or named
    timed = [at for at in worded if _is_timed(rows[at]) and _is_words(rows[at]) and len(rows[at]) > 2]
    # Rows of notes may follow the names, so the last row is the last resort.
    at = (timed or [at for at in worded if at + 1 in named and at + 1 not in worded] or worded)[-1]
    names, units = rows[at], next((row for row in rows[at + 1 :] if any(map(is_unit, row))), [])
    above = (row for back, row in enumerate(rows[:at][::-1]) if not back or plain_name(row[0]) in ("unit", "units"))
    units = units or next((row for row in above if _could_name(row, sheet) and _is_units(row)), [])
    filled = [name for name in names if name]
    if len(set(filled)) < len(filled) and at and sum(map(bool, rows[at - 1])) > 1:
        # Repeated names under a row of groups, each written once above its first column.
        groups = accumulate(_pad(rows[at - 1], len(names)), _carried)
        names = [
            f"{group}.{name}" if filled.count(name) > 1 else name for group, name in zip(groups, names, strict=True)
        ]
    return names, units


def _could_name(row: Row, sheet: Sheet) -> bool:
    """Whether a row has a word over most columns. A title has too few cells or too many, and a note is `key: value`."""
    typed = [column for column, kind in enumerate(sheet.kinds) if kind in (Kind.NUMBER, Kind.STAMP)]
    filled = sum(bool(_pad(row, len(sheet.kinds))[column]) for column in typed)
    if sheet.separator == " " and len(row) > len(sheet.kinds) + 1 and not _is_timed(row[:1]):
        return False
    worded = re.search(r"[^\W\d]", "".join(row)) and not re.search(r"=|:( |$)", row[0])
    return bool(worded) and filled >= max(len(typed) - 1, min(len(typed), 2))


def _is_words(row: Row) -> bool:
    return all(kind_of(cell) in (Kind.TEXT, Kind.EMPTY) or cell.isdigit() for cell in row)


def _carried(last: str, cell: str) -> str:
    return cell or last


def _is_timed(row: Row) -> bool:
    return time_column("", list(map(column_of, row)), ReadOptions()) is not None


def _uncommented(row: Row, sheet: Sheet) -> Row:
    row = [unicodedata.normalize("NFKC", cell) for cell in row]
    row[0] = re.sub(r"^(#|%|;|//|\ufeff)+ *", "", row[0])
    if sheet.separator == " ":
        row = re.findall(r"[^\0]+(?:(?<![)\]])\0[(\[][^\0]*)?", "\0".join(row)) or [""]
        row = [cell.replace("\0", " ") for cell in row]
    labelled = len(row) > len(sheet.kinds) and plain_name(row[0]) in ("headers", "header", "columns", "fields")
    return row[labelled:]


def _is_units(row: Row) -> bool:
    cells = [cell for cell in row if kind_of(cell) is not Kind.EMPTY]
    return 2 * sum(map(is_unit, cells)) >= len(cells)


def _column(heading: str, unit: str, preamble: Preamble) -> Column:
    column = column_of(heading)
    unit = unit.strip("()[] ")
    unit = unit if kind_of(unit) is Kind.TEXT and plain_name(unit) not in ("unit", "units") else ""
    shared = None if is_thermometer(column) else preamble.unit
    return replace(column, unit=column.unit or unit or shared)


def _time(sheet: Sheet, columns: list[Column]) -> tuple[int, ...]:
    path, options, kinds = sheet.file.path, sheet.file.options, sheet.kinds
    # A unit for the whole file is not the unit of its times.
    typed = [
        column_of(column.heading or column.name) if kind in (Kind.NUMBER, Kind.STAMP) else Column("")
        for column, kind in zip(columns, kinds, strict=False)
    ]
    found = time_column(str(path), typed, options)
    if options.time_column == "none":
        return ()
    stamped = [column for column, kind in enumerate(kinds) if kind is Kind.STAMP and sheet.cells(column)]
    dates = [column for column in stamped if not any(":" in cell for cell in sheet.cells(column))]
    if found is None or found in dates:
        found = next((column for column in stamped if column not in dates), found)
    if found is None and not options.rate_hz:
        texts = [at for at, kind in enumerate(kinds) if kind is Kind.TEXT and sheet.cells(at)]
        if (at := next((at for at in texts if _is_timed([columns[at].name])), None)) is not None:
            problem = f"line {len(sheet.above) + 1}: {sheet.cells(at)[0][:40]!r} is not a time"
            raise InputError(f"{path}, {problem}; write it as 2024-03-01T12:00:00.000Z, or give --rate HZ")
    if found is None:
        return (0,) if kinds[0] is Kind.NUMBER and _counts_seconds(sheet) else ()
    if dates and found in stamped and found not in dates and re.match(r"\d+:", sheet.cells(found)[0]):
        return dates[0], found
    return (found,)


def _counts_seconds(sheet: Sheet) -> bool:
    try:
        values = [float(cell.replace(",", ".")) for cell in sheet.cells(0)]
    except ValueError:
        return False
    return len(sheet.kinds) > 1 and rises_like_time(values)


def _counter(sheet: Sheet, columns: list[Column], time: tuple[int, ...]) -> int | None:
    """The column that numbers the samples, where the file has no times."""
    for at, column in enumerate(columns[: len(sheet.kinds)]):
        cells, name = sheet.cells(at), plain_name(column.name)
        is_named = at in time and name == "timestamp" and not column.unit if time else _COUNTER.fullmatch(name)
        numbers = [int(cell) for cell in cells if is_named and cell.isdecimal() and len(cell) < 9]
        # Milliseconds step by 1 too, but not nearly always.
        if sum(b - a == 1 for a, b in pairwise(numbers)) >= (0.98 if time else 0.75) * max(len(cells) - 1, 3):
            return at
    return None
