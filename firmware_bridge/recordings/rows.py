"""Parses lines of a text table into arrays: whole pieces at the speed of C, and row by row where that fails."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import zip_longest
from typing import Any

import numpy as np

from firmware_bridge.errors import InputError
from firmware_bridge.recordings.sheet import MISSING, Kind, Row, Sheet, is_comment, kind_of, split
from firmware_bridge.recordings.stamps import Cells
from firmware_bridge.samples import Floats

PIECE_CHARS = 1 << 21
_WORTH_ARROW_CHARS = 1 << 18  # less is parsed before pyarrow is imported


@dataclass(frozen=True)
class ParsedRows:
    numbers: Floats  # rows by the wanted columns
    texts: list[Cells]
    line: Callable[[int], int]  # of a row, for a message


@dataclass(frozen=True)
class RowParser:
    sheet: Sheet
    names: Sequence[str]
    time: Sequence[int]
    numbers: Sequence[int]  # the columns wanted as numbers: at least one, which keeps rows of headings out
    texts: Sequence[int] = ()

    def parse(self, text: str, lines_before: int) -> ParsedRows:
        return self._quickly(text, lines_before) or self._slowly(text.split("\n"), lines_before)

    def _quickly(self, text: str, lines_before: int) -> ParsedRows | None:
        """For lines that are all complete rows of plain numbers."""
        sheet = self.sheet
        width = len(next(split([text.lstrip("\n").partition("\n")[0]], sheet.separator), []))
        if sheet.grouped or sheet.separator == sheet.decimal or "#" in text or text.isspace():
            return None
        if max(*self.numbers, *self.texts, 0) >= width or width > max(len(self.names), len(sheet.kinds)):
            return None
        large = len(text) > _WORTH_ARROW_CHARS and sheet.separator != " " and find_spec("pyarrow")
        try:
            columns = (self._by_arrow if large else self._by_numpy)(text.replace(sheet.decimal, "."), width)
        except ValueError:
            return None
        numbers = np.array([columns[column] for column in self.numbers]).T
        if any(_has_empty(columns[column]) for column in self.time or self.numbers if column in columns):
            return None
        return ParsedRows(numbers, [columns[column] for column in self.texts], partial(_line_of, text, lines_before))

    def _by_numpy(self, text: str, width: int) -> dict[int, Cells]:
        separator = self.sheet.separator
        empty, filled = separator * 2, f"{separator}nan{separator}"
        if separator != " ":
            text = text.replace(empty, filled).replace(empty, filled).replace(f"{separator}\n", f"{separator}nan\n")
        # Naming every column makes loadtxt refuse a row of another length.
        types = [(str(c), "f8" if c in self.numbers else "U64" if c in self.texts else "U1") for c in range(width)]
        rows = np.loadtxt(text.split("\n"), types, None, separator.strip(" ") or None, quotechar='"', ndmin=1)
        return {column: rows[str(column)] for column in (*self.numbers, *self.texts)}

    def _by_arrow(self, text: str, width: int) -> dict[int, Cells]:
        import pyarrow
        from pyarrow import csv

        types = {str(c): pyarrow.float64() for c in self.numbers} | {str(c): pyarrow.binary() for c in self.texts}
        data = text.encode()
        table = csv.read_csv(
            pyarrow.py_buffer(data),
            csv.ReadOptions(column_names=list(map(str, range(width))), use_threads=False, block_size=len(data) + 1),
            csv.ParseOptions(delimiter=self.sheet.separator),
            csv.ConvertOptions(column_types=types, include_columns=list(types), null_values=["", "NaN", "NAN"]),
        )
        columns = {int(name): table[name].chunk(0) for name in types}
        return {c: _arrow_numbers(cells) if c in self.numbers else _arrow_bytes(cells) for c, cells in columns.items()}

    def _slowly(self, lines: list[str], lines_before: int) -> ParsedRows:
        """Allows for empty cells and rows, comments and repeated headers, and names the cell that is wrong."""
        rows, places = self._rows(lines, lines_before)
        columns = list(zip_longest(*rows, fillvalue=""))
        columns += [("",) * len(rows)] * (len(self.names) - len(columns))
        values = np.empty((len(rows), len(self.numbers)))
        for at, column in enumerate(self.numbers if rows else ()):
            values[:, at] = self._numbers(columns[column], column, places)
        return ParsedRows(values, [np.array(columns[column], "U64") for column in self.texts], places.__getitem__)

    def _rows(self, lines: list[str], lines_before: int) -> tuple[list[Row], list[int]]:
        sheet, width = self.sheet, len(self.names)
        tags = {row[0] for row in sheet.above if row and kind_of(row[0]) is Kind.TEXT}
        rows, places, headings = [], [], sheet.above[-3:]
        reader = split(lines, sheet.separator)
        for row in reader:
            if (
                not "".join(row).strip()
                or row in headings
                or row[0] in tags
                or row[0].startswith(("***", ";"))
                or is_comment(row[0])
            ):
                continue
            line = reader.line_num  # type: ignore[attr-defined]
            # A number just past the last column is the sign of a row that is shifted, or run into the next.
            if len(row) < sheet.fewest_cells or (not sheet.ragged and Kind.NUMBER in map(kind_of, row[width:][:1])):
                problem = f"{lines[line - 1][:60]!r} has {len(row)} cells, not {width}"
                raise InputError(f"{sheet.file.path}, line {lines_before + line}: {problem}; mend or remove the line")
            rows.append(row)
            places.append(lines_before + line)
        return rows, places

    def _numbers(self, cells: Sequence[str], column: int, places: list[int]) -> Floats:
        sheet = self.sheet
        text = "\0".join(cells).lower().replace("\N{MINUS SIGN}", "-").replace("- ", "-").replace("+ ", "+")
        if sheet.grouped:
            text = re.sub(rf"(?<=\d)[^\de\0{sheet.decimal}-](?=\d{{3}})", "", text)
        cleaned = np.strings.strip(np.array(text.replace(sheet.decimal, ".").split("\0"), np.dtypes.StringDType()))
        for word in MISSING:
            cleaned[cleaned == word] = "nan"
        try:
            return cleaned.astype(float)
        except ValueError:
            row = next(row for row, cell in enumerate(cleaned) if not _is_float(cell))
        place = f"{sheet.file.path}, line {places[row]}: {self.names[column]}"
        remedy = "mend or remove the line" if column in self.time else "mend it or leave the cell empty"
        raise InputError(f"{place} is {cells[row][:40]!r}, which is not a number; {remedy}")


def _arrow_numbers(cells: Any) -> Floats:
    """Straight from Arrow's buffers, because `to_numpy` imports pandas."""
    valid, values = cells.buffers()
    numbers = np.frombuffer(values, float, len(cells))
    if cells.null_count:
        return np.where(np.unpackbits(np.frombuffer(valid, np.uint8), None, len(cells), "little"), numbers, np.nan)
    return numbers


def _arrow_bytes(cells: Any) -> Cells:
    _, offsets, data = cells.buffers()
    lengths = np.diff(np.frombuffer(offsets, np.int32, len(cells) + 1))
    width, codes = max(int(lengths.max()), 1), np.frombuffer(data, np.uint8, lengths.sum())
    if width > 64 or codes.max(initial=0) > 127:
        raise ValueError("not short ASCII")
    if lengths.min() < width:
        padded = np.zeros((len(cells), width), np.uint8)
        padded[np.arange(width) < lengths[:, None]] = codes
        codes = padded.ravel()
    return codes.view(f"S{width}")


def _has_empty(cells: Cells) -> bool:
    return bool((np.isnan(cells) if cells.dtype.kind == "f" else np.strings.str_len(cells) < 4).any())


def _line_of(text: str, lines_before: int, row: int) -> int:
    return lines_before + [at for at, line in enumerate(text.split("\n"), 1) if line][row]


def _is_float(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True
