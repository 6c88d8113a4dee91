"""LabVIEW measurement files (.lvm): segments of rows, each below a header that dates its channels.

As in NI's "Specification for the LabVIEW Measurement File". A channel's facts stand in the column of its values.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, islice

import numpy as np

from firmware_bridge.errors import InputError
from firmware_bridge.recordings.file import RecordingFile
from firmware_bridge.recordings.formats.traces import axis_ns, record_times
from firmware_bridge.recordings.rows import PIECE_CHARS, RowParser
from firmware_bridge.recordings.sheet import Row, Sheet
from firmware_bridge.recordings.stamps import DateStamps, is_stamp
from firmware_bridge.recordings.table import MAX_COLUMNS, Chunk, Column, NotARecording, Table
from firmware_bridge.recordings.units import column_of
from firmware_bridge.samples import NS_PER_S, YEAR_2000_NS

_TAGGED = re.compile(r"(\n(?:[A-Za-z*].*|[\t, ]*(?=\n|$)))")  # a line that holds no values
_SAME_CLOCK_NS = NS_PER_S // 20  # dates that agree this well with X only confirm it
_ROUNDED_STEP_NS = 500  # Delta_X has six decimals


@dataclass(frozen=True)
class _Axis:
    """What a table is timed by."""

    x_column: int | None
    ns_per_unit: int
    step_ns: float
    slower: bool  # than another channel, so that it fills only the first rows of each write


@dataclass(frozen=True)
class _Segment:
    columns: tuple[int, ...]
    start: str
    rows: int


def open_labview(file: RecordingFile) -> list[Table]:
    separator = "," if re.search(r"^Separator,", file.head(1024), re.MULTILINE) else "\t"
    sheet = Sheet(file, separator, "." if separator == "," else ",", False, [], [], [], 1, True)
    tables: dict[tuple[_Axis, tuple[Column, ...]], dict[int, _Segment]] = defaultdict(dict)
    for number, pieces in groupby(_pieces(sheet), lambda piece: piece.segment):
        sizes = [(piece.facts, piece.text.count("\n") + 1) for piece in pieces]
        facts, rows = sizes[0][0], sum(rows for _, rows in sizes)
        for axis, columns in _axes(file, facts).items():
            fact = partial(_fact, facts, column=columns[0])
            count = min(int(fact("Samples") or rows), rows) if axis.slower else rows
            segment = _Segment(tuple(columns), f"{fact('Date')} {fact('Time')}", max(count, 1))
            tables[axis, tuple(_column(facts, at) for at in columns)][number] = segment
    if not tables:
        raise NotARecording(f"{file.path}: holds no time record; export the time series")
    return [_table(sheet, axis, columns, segments) for (axis, columns), segments in tables.items()]


@dataclass(frozen=True)
class _DataLines:
    segment: int
    facts: dict[str, Row]  # by tag; a tag that a segment leaves out keeps its value
    lines_before: int
    text: str


def _pieces(sheet: Sheet) -> Iterator[_DataLines]:
    facts: dict[str, Row] = {}
    segment, done, special = 0, 0, False
    with sheet.file.open_text() as stream:
        while text := sheet.file.read_lines(stream, PIECE_CHARS):
            for at, part in enumerate(_TAGGED.split("\n" + text.removesuffix("\n"))):
                row = part[1:].split(sheet.separator) if at % 2 else []
                if row and row[0].startswith("***"):
                    special = "Start_Special" in row[0] or (special and "End_Special" not in row[0])
                elif row and row[0].strip() and not special:
                    facts, segment = facts | {row[0]: row}, segment + (row[0] == "Channels")
                elif part and not row and not special:
                    yield _DataLines(segment, facts, done, part[1:])
                done += part.count("\n")


def _fact(facts: dict[str, Row], tag: str, column: int) -> str:
    return next(islice(facts.get(tag, []), column, None), "").strip()


def _column(facts: dict[str, Row], at: int) -> Column:
    # The separator and line breaks are written as a backslash and two hex digits.
    name = re.sub(r"\\([0-9A-F]{2})", lambda match: chr(int(match[1], 16)), _fact(facts, "X_Value", at))
    column = column_of(name or f"ch{at}")
    return replace(column, unit=column.unit or _fact(facts, "Y_Unit_Label", at) or None)


def _axes(file: RecordingFile, facts: dict[str, Row]) -> dict[_Axis, list[int]]:
    """The columns of one segment's channels, by what times them."""
    names = facts.get("X_Value") or facts.get("Samples", [])
    if len(names) > 2 * MAX_COLUMNS:
        raise InputError(f"{file.path}: has {len(names)} columns; save up to {MAX_COLUMNS} channels")
    mode = "No" if file.options.time_column == "none" else _fact(facts, "X_Columns", 1)
    found: dict[int, tuple[int, float]] = {}
    for at, name in enumerate(names):
        fact = partial(_fact, facts, column=at)
        ns = axis_ns(fact("X_Unit_Label")) if fact("X_Dimension") in ("", "Time") else None
        if at and ns and name not in ("", "X_Value", "Comment") and fact("Samples") != "0":
            found[at] = ns, ns * float(fact("Delta_X").replace(",", ".") or 0)
    steps_ns = [step_ns for _, step_ns in found.values()]
    axes: dict[_Axis, list[int]] = defaultdict(list)
    x_columns: dict[tuple[float, str], int] = {}
    for at, (ns, step_ns) in found.items():
        slower = step_ns > min(steps_ns)
        x_column = x_columns.setdefault((step_ns, _fact(facts, "Time", at)), at - 1) if mode == "Multi" else 0
        # A single X column is that of the first channel. It also dates a lone value written beside it.
        if mode == "No" or (mode != "Multi" and step_ns != steps_ns[0] and _fact(facts, "Samples", at) != "1"):
            step_ns = NS_PER_S / file.options.rate_hz if file.options.rate_hz and not slower else step_ns
            axes[_Axis(None, ns, step_ns, slower)].append(at)
        else:
            axes[_Axis(x_column, ns, step_ns, slower)].append(at)
    return axes


def _table(sheet: Sheet, axis: _Axis, columns: tuple[Column, ...], segments: dict[int, _Segment]) -> Table:
    file, place = sheet.file, str(sheet.file.path)
    if axis.x_column is None and not axis.step_ns:
        raise InputError(f"{place}: has neither X values nor a Delta_X; give the rate with --rate HZ")
    dates = [segment.start for segment in segments.values()]
    starts_ns, notes = [0] * len(dates), tuple[str, ...]()
    if all(map(is_stamp, dates)):
        stamps = DateStamps.of(place, dates, file.options)
        starts_ns = stamps.parse(np.array(dates)).tolist()
        # Without a clock LabVIEW counts from its own epoch, 1904.
        epoch_ns = starts_ns[0] if starts_ns[0] < YEAR_2000_NS else 0
        starts_ns, notes = [t_ns - epoch_ns for t_ns in starts_ns], () if epoch_ns else stamps.notes
    read = partial(_read, sheet, axis, segments, dict(zip(segments, starts_ns, strict=True)))
    return Table(file.path, "LabVIEW", columns, starts_ns[0], read, notes)


def _read(
    sheet: Sheet, axis: _Axis, segments: dict[int, _Segment], starts_ns: dict[int, int], indices: Sequence[int]
) -> Iterator[Chunk]:
    # A header that repeats the date of the one before says nothing new.
    records = [(t, sum(segments[n].rows for n in same)) for t, same in groupby(starts_ns, starts_ns.__getitem__)]
    times = record_times([t for t, _ in records], [rows for _, rows in records], axis.step_ns, _ROUNDED_STEP_NS)
    x_columns = [] if axis.x_column is None else [axis.x_column]
    done, start_ns, origin_ns = 0, None, None
    for piece in (piece for piece in _pieces(sheet) if piece.segment in segments):
        columns, names = segments[piece.segment].columns, piece.facts.get("X_Value") or piece.facts["Samples"]
        parser = RowParser(sheet, names, (), [*columns, *x_columns])
        numbers = parser.parse(piece.text, piece.lines_before).numbers
        if x_columns or axis.slower:
            timing = numbers[:, : len(columns)] if axis.slower else numbers[:, -1:]
            numbers = numbers[~np.isnan(timing).all(axis=1) & ~np.isnan(numbers[:, len(columns) :]).any(axis=1)]
        if not len(numbers):
            continue
        t_ns = np.rint(numbers[:, -1] * axis.ns_per_unit).astype(np.int64) if x_columns else times(done, len(numbers))
        if x_columns and start_ns != starts_ns[piece.segment]:
            start_ns = starts_ns[piece.segment]
            if origin_ns is None or abs(start_ns - t_ns[0] - origin_ns) > _SAME_CLOCK_NS:
                origin_ns = start_ns - int(t_ns[0])
        yield Chunk(t_ns + (origin_ns or 0), numbers[:, list(indices)])
        done += len(numbers)
