"""Files that hold other files: ZIP and gzip archives, and workbooks, whose sheets are read as text tables."""

import csv
import gzip
import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, time, timedelta
from functools import lru_cache, partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from firmware_bridge.errors import InputError
from firmware_bridge.recordings.file import RecordingFile, ScratchText

# Measurements shrink by less than twenty times.
FREE_BYTES, MAX_RATIO = 100_000_000, 100
MAX_SHEET_BYTES = 500_000_000  # unpacked: calamine holds a whole sheet in memory
MAX_MEMBERS, MAX_EMPTY_CELLS = 20_000, 5_000_000
_CELL = re.compile(rb'(?:\br|\bref)="(?:[A-Z]+\d+:)?([A-Z]{1,3})(\d{1,7})"')


@dataclass
class Allowance:
    """What one file on the disk may still unpack to, with all that it holds."""

    path: Path
    left_bytes: int

    @classmethod
    def of(cls, path: Path, named: Path | None = None) -> "Allowance":
        return cls(named or path, FREE_BYTES + MAX_RATIO * path.stat().st_size)

    def spend(self, size: int) -> None:
        self.left_bytes -= size
        if self.left_bytes < 0:
            limit = f"{FREE_BYTES // 10**6} MB plus {MAX_RATIO} times its size"
            raise InputError(
                f"{self.path}: unpacks to more than {limit}; if that is right, unpack it or save it uncompressed"
            )


def zip_members(file: RecordingFile, allowance: Allowance) -> Iterator[RecordingFile]:
    # zipfile stops a member at the size that the directory states.
    members = [member for member in _archive(file).infolist() if not member.is_dir()]
    if len(members) > MAX_MEMBERS:
        raise InputError(f"{file.path}: holds {len(members):,} files, over the limit of {MAX_MEMBERS:,}; divide it")
    allowance.spend(sum(member.file_size for member in members))
    for member in members:
        if member.flag_bits & 1:
            raise InputError(f"{file.path}: is locked with a password; unpack it first")
        parts = [part for part in PurePosixPath(member.filename.replace("\\", "/")).parts if part not in ("/", "..")]
        yield RecordingFile(file.path.joinpath(*parts), file.options, partial(_open_member, file, member), True)


@lru_cache(maxsize=8)
def _archive(file: RecordingFile) -> zipfile.ZipFile:
    return zipfile.ZipFile(file.on_disk)


def _open_member(file: RecordingFile, member: zipfile.ZipInfo) -> IO[bytes]:
    return _archive(file).open(member)


def gzip_member(file: RecordingFile, allowance: Allowance) -> RecordingFile:
    limit = replace(allowance)
    with file.on_disk.open("rb") as stream:
        stream.seek(-4, io.SEEK_END)
        stated_bytes = int.from_bytes(stream.read(), "little")
    if stated_bytes > allowance.left_bytes:
        # The last bytes of a file that was cut short state no size, so see how far it really goes.
        with gzip.open(file.on_disk) as stream:
            stated_bytes = stream.seek(allowance.left_bytes + 1)
    allowance.spend(stated_bytes)
    path = file.path / (file.path.stem if file.path.suffix.lower() == ".gz" else file.path.name)
    return RecordingFile(path, file.options, lambda: io.BufferedReader(_Gunzipped(file, replace(limit))), True)


class _Gunzipped(io.RawIOBase):
    """Counts what it unpacks, since gzip states its size only up to 4 GB."""

    def __init__(self, file: RecordingFile, allowance: Allowance) -> None:
        self._stream, self._allowance = gzip.open(file.on_disk), allowance  # noqa: SIM115

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._stream.readinto(buffer)
        self._allowance.spend(size)
        return size

    def close(self) -> None:
        self._stream.close()
        super().close()


def workbook_sheets(file: RecordingFile, allowance: Allowance) -> Iterator[RecordingFile]:
    """The visible sheets, each written to a temporary text file whose lines are the sheet's rows."""
    import python_calamine as calamine

    if zipfile.is_zipfile(file.on_disk):
        sizes = [member.file_size for member in _archive(file).infolist()]
        allowance.spend(sum(sizes))
        if max(sizes) > MAX_SHEET_BYTES:
            problem = f"has a sheet of {max(sizes) // 10**6} MB unpacked, over the limit of {MAX_SHEET_BYTES // 10**6}"
            raise InputError(f"{file.path}: {problem}; divide it among several sheets, or save it as CSV")
        for member in _archive(file).infolist():
            if "worksheets/" in member.filename:
                _check_extent(file, member)
    with file.on_disk.open("rb") as stream, calamine.load_workbook(stream) as book:
        for sheet in book.sheets_metadata:
            if sheet.typ == calamine.SheetTypeEnum.WorkSheet and sheet.visible == calamine.SheetVisibleEnum.Visible:
                text, cells = ScratchText(), book.get_sheet_by_name(sheet.name, load_merged_cells=False)
                rows: Any = cells.iter_rows(preserve_errors=True) if cells.height else []
                with text.writing() as out:
                    writer = csv.writer(out, delimiter="\t", lineterminator="\n")
                    writer.writerows([cell if type(cell) is float else _spelt(cell) for cell in row] for row in rows)
                yield text.as_file(file.path / sheet.name, file.options)


def _check_extent(file: RecordingFile, sheet: zipfile.ZipInfo) -> None:
    """calamine fills in every cell up to the furthest. A large sheet states its extent at its start."""
    with _open_member(file, sheet) as stream:
        places = _CELL.findall(stream.read(sheet.file_size if sheet.file_size < MAX_EMPTY_CELLS else 4096))
    letters = max((column for column, _ in places), key=lambda column: (len(column), column), default=b"")
    rows, width = (
        max((int(row) for _, row in places), default=0),
        sum((c - 64) * 26**n for n, c in enumerate(letters[::-1])),
    )
    if rows * width > MAX_EMPTY_CELLS + sheet.file_size // 10:
        problem = f"has a sheet that is nearly empty, but reaches to cell {letters.decode()}{rows}"
        raise InputError(f"{file.path}: {problem}; delete the rows and columns beyond the table")


def _spelt(cell: Any) -> str:
    if isinstance(cell, timedelta):
        cell = (datetime.min + cell % timedelta(days=1)).time()  # the reader counts the midnights
    if isinstance(cell, datetime) and cell.year <= 1904:  # a time of day that has run past 24:00
        cell = cell.time()
    if isinstance(cell, datetime | time):
        return cell.isoformat(timespec="microseconds")
    return " ".join(str(getattr(cell, "value", cell)).split())
