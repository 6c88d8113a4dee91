"""Finds the table in a text file: its separator, its decimal mark, where its rows start and what each column holds."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path

from firmware_bridge.errors import InputError
from firmware_bridge.recordings.file import RecordingFile
from firmware_bridge.recordings.stamps import is_stamp
from firmware_bridge.recordings.table import MAX_COLUMNS, NotARecording, ReadOptions

MAX_HEADER_LINES = 2000
MISSING = ["", "-", "--", "na", "n/a", "#n/a", "nan", "null", "none"]
_HEAD = 1 << 18
_SAMPLE_ROWS = 60
_THOUSANDS = r"([ .,'\xa0\u202f])\d{3}(?:\1\d{3})*"
_NUMBER = re.compile(
    rf"(?:[-+\u2212] ?)?(?:\d{{1,3}}{_THOUSANDS}([.,]\d+)?|(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|inf(inity)?)"
)
_GROUPED = re.compile(rf"[-+\u2212]?[1-9]\d{{0,2}}{_THOUSANDS}([.,]\d+)?")
_EITHER_MARK = re.compile(r"[-+\u2212]?[1-9]\d{0,2}([.,])\d{3}")
# Not what a spreadsheet writes for an error, such as #DIV/0!
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A)")
_BROKEN_CELL = re.compile(r'"(?<![^\n,;\t]")[^"\n]{0,200}\n[^"]{0,200}"(?![^\n,;\t])')
_DIGITS_TO_ZERO = str.maketrans("123456789", "000000000")

Row = list[str]


class Kind(Enum):
    EMPTY = auto()
    NUMBER = auto()
    STAMP = auto()
    TEXT = auto()


@dataclass(frozen=True)
class Sheet:
    file: RecordingFile
    separator: str  # a space stands for any run of white space
    decimal: str
    grouped: bool  # numbers have thousands separators
    above: list[Row]  # all the lines before the first row of data
    sample: list[Row]  # the first rows of data
    kinds: list[Kind]
    fewest_cells: int
    ragged: bool  # longer rows are usual, as where slower sensors add their cells

    def cells(self, column: int) -> list[str]:
        return [row[column] for row in self.sample if column < len(row) and kind_of(row[column]) is not Kind.EMPTY]


def split(lines: Iterable[str], separator: str) -> Iterator[Row]:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def is_comment(text: str) -> bool:
    return _COMMENT.match(text) is not None


def kind_of(cell: str) -> Kind:
    return _kind_of_shape(cell.translate(_DIGITS_TO_ZERO))


def find_sheet(file: RecordingFile, header_lines: int = 0) -> Sheet:
    """`header_lines` are known to hold no data."""
    path, text = file.path, file.head(_HEAD)
    if text.count("\0", 0, 200) > 5:
        raise NotARecording(f"{path}: is not text; if it is UTF-16 with no byte-order mark, give --encoding utf-16-le")
    lines = _lines(text)
    filled = [line for line in lines[header_lines:] if re.search(r"\d", line) and not is_comment(line)]
    later = filled[len(filled) // 2 :]
    later = later[:: len(later) // _SAMPLE_ROWS + 1]
    separator = _separator(later)
    typical = rows_of(later, separator)
    kinds = _kinds(typical)
    if len(kinds) > MAX_COLUMNS:
        raise InputError(f"{path}: has {len(kinds)} columns; save one row per sample and up to {MAX_COLUMNS} channels")
    first = _first_row(lines, header_lines, separator, kinds) if Kind.NUMBER in kinds else None
    if first is None:
        raise NotARecording(f"{path}: holds no rows of numbers; a recording has a row for each sample")
    sample = [row for row in rows_of(lines[first : first + _SAMPLE_ROWS], separator) if _is_data(row, kinds)]
    kinds = _kinds([*sample, *typical])
    numbers = [cell for row in (*sample, *typical) for cell in row if kind_of(cell) is Kind.NUMBER]
    marks = _marks(path, numbers, file.options)
    widths = sorted(len(row) for row in (*sample, *typical) if _is_data(row, kinds))
    fewest_cells = widths[len(widths) // 10]
    longer = sum(len(row) > fewest_cells for row in split(lines[first : first + 500], separator))
    ragged = longer > 2 and "." in "".join(numbers)  # or else the extra commas could be decimal marks
    return Sheet(file, separator, *marks, rows_of(lines[:first], separator), sample, kinds, fewest_cells, ragged)


def _lines(text: str) -> list[str]:
    """A row with a line break inside a quoted cell becomes one line, and an empty one after it keeps the count."""
    rows = _BROKEN_CELL.sub(lambda cell: cell[0].replace("\n", "\r"), text).split("\n")[: 2 * MAX_HEADER_LINES]
    return [line for row in rows for line in (row.replace("\r", " "), *[""] * row.count("\r"))]


@lru_cache(maxsize=4096)
def _kind_of_shape(shape: str) -> Kind:
    shape = shape.strip().lower()
    if shape in MISSING:
        return Kind.EMPTY
    if _NUMBER.fullmatch(shape):
        return Kind.NUMBER
    return Kind.STAMP if is_stamp(shape) else Kind.TEXT


def rows_of(lines: Iterable[str], separator: str) -> list[Row]:
    """Line by line, so that a stray quote in a title swallows nothing."""
    return [[cell.strip() for cell in next(split([line], separator), [])] for line in lines]


def _separator(lines: list[str]) -> str:
    def splits(separator: str, holds_data: Callable[[Iterable[bool]], bool]) -> bool:
        rows = [row for row in rows_of(lines, separator) if len(row) > 1]
        good = sum(holds_data(kind_of(cell) in (Kind.NUMBER, Kind.STAMP) for cell in row) for row in rows)
        return 2 * good >= len(lines)

    # Commas come late, since they may be decimal marks.
    for separator, holds_data in ("\t", any), (";", any), ("|", any), (" ", all), (",", any), (" ", any):
        if splits(separator, holds_data) and not (holds_data is all and splits(",", all)):
            return separator
    return ","


def _kinds(rows: list[Row]) -> list[Kind]:
    """Of the columns that most rows reach: a stray long row is refused later, by its line."""
    kinds = []
    for column in range(sorted(map(len, rows))[len(rows) * 9 // 10] if rows else 0):
        votes = Counter(kind_of(row[column]) for row in rows if column < len(row))
        del votes[Kind.EMPTY]
        kinds.append(max(Kind, key=votes.__getitem__))
    return kinds


def _is_data(row: Row, kinds: list[Kind]) -> bool:
    typed = [(kind_of(cell), kind) for cell, kind in zip(row, kinds, strict=False) if kind in (Kind.NUMBER, Kind.STAMP)]
    fits = [found is kind for found, kind in typed if found is not Kind.EMPTY]
    if not fits or len(typed) < min(2, kinds.count(Kind.NUMBER)):
        return False
    # `time,1,2,3` is a heading, but a row of measurements with one bad cell is data, to be refused by its line.
    measured = sum(kind_of(cell) is Kind.NUMBER and not cell.isdigit() for cell in row) > 1
    return 2 * sum(fits) >= len(fits) and (fits[0] or measured)


def _first_row(lines: list[str], header_lines: int, separator: str, kinds: list[Kind]) -> int | None:
    """The line that starts the first series of rows."""
    first, count = None, 0
    for number, line in enumerate(lines[header_lines:], header_lines):
        row = rows_of([line], separator)[0]
        if is_comment(line):
            continue
        if _is_data(row, kinds):
            first, count = number if first is None else first, count + 1
            if count == 3:
                break
        elif any(row):
            first, count = None, 0
    return first


def _marks(path: Path, numbers: list[str], options: ReadOptions) -> tuple[str, bool]:
    """The decimal mark, and whether thousands are separated."""
    doubtful = {match[1]: cell for cell in numbers if (match := _EITHER_MARK.fullmatch(cell))}
    decimals, thousands = set[str](), set[str]()
    for cell in (cell for cell in numbers if not _EITHER_MARK.fullmatch(cell)):
        if match := _GROUPED.fullmatch(cell):
            thousands.add(match[1])
        decimals.update((match[2] or "")[:1] if match else re.findall("[.,]", cell))
    if options.decimal:
        decimal = "," if options.decimal == "comma" else "."
        return decimal, bool((thousands | set(doubtful)) - decimals - {decimal})
    if "," in decimals or "." in thousands:
        if "." in doubtful and "." not in decimals | thousands:
            remedy = "give --decimal comma if it does, or else write all numbers with one decimal mark"
            raise InputError(f"{path}: the point in {doubtful['.']!r} could separate thousands; {remedy}")
        return ",", bool(thousands)
    if "," in doubtful and not decimals and "," not in thousands:
        remedy = "give --decimal comma, or --decimal point if it separates thousands"
        raise InputError(f"{path}: the comma in {doubtful[',']!r} could be a decimal mark; {remedy}")
    return ".", bool(thousands) or "," in doubtful
