"""Reads a table of text against its times, a piece at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from firmware_bridge.errors import InputError
from firmware_bridge.recordings.cell_units import has_units_in_cells, units_by_column, without_units
from firmware_bridge.recordings.file import RecordingFile
from firmware_bridge.recordings.headings import Headings, guess_headings
from firmware_bridge.recordings.rows import PIECE_CHARS, ParsedRows, RowParser
from firmware_bridge.recordings.series import is_value, series_names, taking_turns
from firmware_bridge.recordings.sheet import Kind, Sheet, find_sheet, kind_of, rows_of
from firmware_bridge.recordings.stamps import (
    DAY_NS,
    BadStamp,
    Cells,
    CounterStamps,
    DateStamps,
    NumberStamps,
    counted,
    moment_ns,
)
from firmware_bridge.recordings.table import LONG_FORM, Chunk, Column, NotARecording, Table
from firmware_bridge.recordings.units import column_of
from firmware_bridge.samples import YEAR_2000_NS, Floats, Ints

MAX_DEVICES = 64
_WRAPPED_WIDTHS = range(3, 21)
_TAIL = 1 << 13

_Stamps = NumberStamps | CounterStamps | DateStamps | Callable[[int, int], Ints]


def open_csv(file: RecordingFile) -> list[Table]:
    file, row = without_units(file) if has_units_in_cells(file) else (file, "")
    sheet = find_sheet(file)
    headings = guess_headings(sheet)
    for at, unit in units_by_column(row, sheet.separator).items() if row else ():
        headings.columns[at] = replace(headings.columns[at], unit=unit)
    bare = not headings.time and (sheet.separator == " " or headings.columns[0].name == "ch1")
    if bare and len(headings.signals) in _WRAPPED_WIDTHS and _is_wrapped(next(_pieces(sheet, headings)).numbers):
        problem = f"seems to be one channel written {len(headings.signals)} values to a line"
        raise InputError(f"{file.path}: {problem}; save it with one value to a line, or add a column of times")
    return text_tables("text", sheet, headings)


def text_tables(kind: str, sheet: Sheet, headings: Headings) -> list[Table]:
    if not headings.signals:
        problem = "has no column of numbers beside its times"
        raise NotARecording(f"{sheet.file.path}: {problem}; a recording has one for each channel")
    stamps = _stamps(sheet, headings)
    if not headings.labels:
        sensors = taking_turns(sheet, headings.signals) if headings.time else [headings.signals]
        return [_table(kind, _TimedRows(sheet, replace(headings, signals=own), (), stamps)) for own in sensors]
    labels, device = _labels(sheet, headings), headings.device
    columns = [headings.columns[at] for at in headings.labels]
    names = series_names(labels, columns, None if device is None else headings.labels.index(device))
    # A device's one column keeps its name, and a quantity's name takes the place of `value`.
    is_long = len(headings.signals) == 1 and is_value(headings.columns[headings.signals[0]])
    is_long = is_long and headings.labels[-1] != device and all(names)
    units = _units(sheet, headings) if is_long else {}
    own = zip(labels, names, strict=True)
    return [
        _table(LONG_FORM if is_long else kind, _TimedRows(sheet, headings, each, stamps), name, units.get(each))
        for each, name in own
    ]


def _is_wrapped(values: Floats) -> bool:
    """Whether the values, rows by columns, are one series in reading order.

    The covariance of two values then depends only on how far apart they are in that order, so each column seems to
    lead the one before it. Noise adds to neither that lead nor, in a long file, to the misfit.
    """
    rows, width = values.shape
    if rows <= 20:
        return False
    values, lags = values - values.mean(), np.arange(min(8, rows // 10) + 1)
    # Lags in rows, by columns, by columns.
    covariance = np.array([values[: rows - lag].T @ values[lag:] / (rows - lag) for lag in lags])
    apart = np.abs(width * lags[:, None, None] + np.arange(width) - np.arange(width)[:, None])
    fitted = (np.bincount(apart.ravel(), covariance.ravel()) / np.bincount(apart.ravel()))[apart]
    lead = (fitted - fitted.transpose(0, 2, 1))[1:] / 2
    return bool(np.mean(lead**2) > 3 * np.mean((covariance - fitted) ** 2))


def _pieces(
    sheet: Sheet, headings: Headings, numbers: Sequence[int] = (), texts: Sequence[int] = (), size: int = PIECE_CHARS
) -> Iterator[ParsedRows]:
    """The cells of these columns, or else of all signals."""
    names = [column.name for column in headings.columns]
    parser = RowParser(sheet, names, headings.time, numbers or headings.signals, texts)
    with sheet.file.open_text() as stream:
        for _ in sheet.above:
            stream.readline()
        done, ahead = len(sheet.above), sheet.file.read_lines(stream, size)
        while text := ahead:
            ahead = sheet.file.read_lines(stream, size)
            if len(ahead) < _TAIL:
                text, ahead = _without_footer(sheet, headings, text + ahead), ""
            if len((rows := parser.parse(text, done)).numbers):
                yield rows
            done += text.count("\n")


def _without_footer(sheet: Sheet, headings: Headings, text: str) -> str:
    """Drops totals and remarks below the table, and a last line that was cut short."""
    lines = text.rsplit("\n", 40)
    rows = rows_of(lines[1:], sheet.separator)
    if len(rows) > 1 and len(rows[-1]) < min(len(rows[-2]), sheet.fewest_cells):
        rows.pop()
    key = headings.time[0] if headings.time else sheet.kinds.index(Kind.NUMBER)
    while rows and (len(rows[-1]) <= key or kind_of(rows[-1][key]) is not sheet.kinds[key]):
        rows.pop()
    return "\n".join(lines[: len(rows) + 1]) + "\n"


def _labels(sheet: Sheet, headings: Headings) -> list[tuple[str, ...]]:
    found: set[tuple[str, ...]] = set()
    for rows in _pieces(sheet, headings, headings.signals[:1], headings.labels):
        found.update(zip(*(_stripped(cells).tolist() for cells in rows.texts), strict=True))
        if len(found) > MAX_DEVICES:
            names = ", ".join(repr(headings.columns[at].name) for at in headings.labels)
            raise InputError(f"{sheet.file.path}: column {names} names over {MAX_DEVICES} devices; split the file")
    return sorted(found)


def _units(sheet: Sheet, headings: Headings) -> dict[tuple[str, ...], str]:
    """Of each series, where a column states them."""
    stating = [at for at, column in enumerate(headings.columns) if column.name.lower() in ("unit", "units")][:1]
    units: dict[tuple[str, ...], str] = {}
    for *labels, unit in _labels(sheet, replace(headings, labels=(*headings.labels, *stating))) if stating else ():
        if unit not in ("", "nan") and units.setdefault(tuple(labels), unit) != unit:
            problem = f"{'.'.join(labels)} is in both {units[tuple(labels)]} and {unit}"
            raise InputError(f"{sheet.file.path}: {problem}; export it in one unit")
    return units


def _stripped(cells: Cells) -> Cells:
    return np.strings.strip(cells.astype(str))


def _stamps(sheet: Sheet, headings: Headings) -> _Stamps:
    time, place, options = headings.time, str(sheet.file.path), sheet.file.options
    if not time:
        return counted(place, headings.preamble.rate_hz, options)
    if headings.counter_hz:
        return CounterStamps(headings.counter_hz)
    if sheet.kinds[time[0]] is Kind.NUMBER:
        head = next(_pieces(sheet, headings, time, size=_TAIL)).numbers[:, 0]
        return NumberStamps.of(place, headings.columns[time[0]], head, options)
    of = partial(DateStamps.of, place, options=options, order=headings.preamble.date_order)
    with suppress(InputError):
        stamps = of([" ".join(cells) for cells in zip(*map(sheet.cells, time), strict=False)])
        if stamps.order != "either":
            return stamps
    # A later row may show which of day and month comes first.
    pieces = _pieces(sheet, headings, headings.signals[:1], time, 16 * _TAIL)
    return of([cell for rows in pieces for cell in rows.texts[0][[0, len(rows.numbers) // 2, -1]].astype(str).tolist()])


@dataclass(frozen=True)
class _TimedRows:
    sheet: Sheet
    headings: Headings
    labels: tuple[str, ...]
    stamps: _Stamps
    origin_ns: int = 0

    def chunks(self, indices: Sequence[int], size: int = PIECE_CHARS) -> Iterator[Chunk]:
        headings = self.headings
        stamps = self.stamps if callable(self.stamps) else replace(self.stamps)
        wanted = [headings.signals[index] for index in indices]
        numbers = [*(wanted or headings.signals[:1]), *(headings.flags[c] for c in wanted if c in headings.flags)]
        texts = list(headings.labels)
        (texts if isinstance(stamps, DateStamps) else numbers).extend(headings.time)
        done = 0
        for rows in _pieces(self.sheet, headings, numbers, texts, size):
            for at, column in enumerate(wanted):
                if column in headings.flags:
                    rows.numbers[rows.numbers[:, numbers.index(headings.flags[column])] == 0, at] = np.nan
            own: Ints | slice = slice(None)
            if self.labels:
                own = np.flatnonzero(
                    np.all([_stripped(a) == b for a, b in zip(rows.texts, self.labels, strict=False)], 0)
                )
            elif headings.ends_early:
                own = np.flatnonzero(~np.isnan(rows.numbers[:, -1]))
            if len(values := rows.numbers[own, : len(wanted)]):
                t_ns = stamps(done, len(values)) if callable(stamps) else self._times(stamps, rows, own)
                yield Chunk(t_ns + self.origin_ns, values)
                done += len(values)

    def _times(self, stamps: NumberStamps | CounterStamps | DateStamps, rows: ParsedRows, own: Ints | slice) -> Ints:
        cells: Cells = rows.texts[-1][own] if isinstance(stamps, DateStamps) else rows.numbers[own, -1]
        if len(self.headings.time) == 2:
            cells = np.strings.strip(rows.texts[-2][own]) + np.array(" ", cells.dtype.kind) + np.strings.strip(cells)
        try:
            return stamps.parse(cells)
        except BadStamp as bad:
            place = f"{self.sheet.file.path}, line {rows.line(int(np.arange(len(rows.numbers))[own][bad.row]))}"
            value = str(cells[bad.row].astype(str))
            if kind_of(value) is Kind.EMPTY:
                raise InputError(f"{place}: has no time; mend or remove the line") from None
            remedy = "mend it, or give --time-column none and --rate HZ"
            raise InputError(f"{place}: {value!r} is not a whole time like the others; {remedy}") from None


def _table(kind: str, reader: _TimedRows, name: str = "", unit: str | None = None) -> Table:
    file, headings, stamps = reader.sheet.file, reader.headings, reader.stamps
    place, start, order = str(file.path), headings.preamble.start, headings.preamble.date_order
    first_ns, notes = int(next(reader.chunks([], _TAIL)).t_ns[0]), headings.notes
    if start and first_ns < YEAR_2000_NS and not (isinstance(stamps, DateStamps) and stamps.dated):
        origin_ns = moment_ns(place, start, file.options, order)
        if isinstance(stamps, DateStamps):
            # Times of day: the first is the one nearest to the start.
            clock_ns = moment_ns(place, start, replace(file.options, timezone=None), order)
            origin_ns += (first_ns - clock_ns + DAY_NS // 2) % DAY_NS - DAY_NS // 2 - first_ns
        reader = replace(reader, origin_ns=origin_ns)
        notes += DateStamps.of(place, [start], file.options, order).notes
    elif isinstance(stamps, DateStamps):
        notes += stamps.notes
    if (headings.counter_hz or not headings.time) and not file.options.rate_hz:
        notes += ("the file has no times, so the rate is its header's; --rate gives a more exact one",)
    columns = [headings.columns[at] for at in headings.signals]
    if kind == LONG_FORM:
        columns = [replace(own := column_of(name), unit=unit or own.unit or columns[0].unit)]
    elif name:
        columns = [Column(f"{name}.{column.name}", column.unit, column.name) for column in columns]
    return Table(file.path, kind, tuple(columns), first_ns + reader.origin_ns, reader.chunks, notes)
