"""One file of a recording, on disk or inside an archive or a workbook, as bytes or as text."""

import io
import shutil
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO, TextIO

from firmware_bridge.decoding import encoding_of
from firmware_bridge.errors import InputError
from firmware_bridge.recordings.table import ReadOptions

MAX_LINE = 1 << 16
_HEAD_BYTES = 1 << 16


@dataclass(frozen=True, eq=False)
class RecordingFile:
    path: Path  # as messages name it, such as export.zip/Raw Data.csv
    options: ReadOptions
    open: Callable[[], IO[bytes]]
    packed: bool = False  # so that `path` is not on the disk

    @classmethod
    def at(cls, path: Path, options: ReadOptions) -> "RecordingFile":
        return cls(path, options, lambda: path.open("rb"))

    @cached_property
    def on_disk(self) -> Path:
        """For a library that seeks: the file itself, or an unpacked copy that lasts as long as this object."""
        if not self.packed:
            return self.path
        copy = scratch_file(self, self.path.suffix)
        with self.open() as source, copy.open("wb") as target:
            shutil.copyfileobj(source, target)
        return copy

    def start(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def decoded(self, data: bytes) -> str:
        return data.decode(self._encoding_of(data), "replace")

    def open_text(self) -> TextIO:
        # A stray byte in a note does no harm, and one in a heading or a number is refused there.
        return io.TextIOWrapper(self.open(), self._encoding, "replace")

    def read_lines(self, stream: TextIO, size: int) -> str:
        """About this many characters, in whole lines."""
        text, rest = stream.read(size), stream.readline(MAX_LINE)
        if len(rest) == MAX_LINE:
            raise InputError(f"{self.path}: has a line of over {MAX_LINE} characters; save one row per sample")
        return text + rest

    def head(self, size: int) -> str:
        with self.open_text() as stream:
            return self.read_lines(stream, size)

    def text(self) -> str:
        with self.open_text() as stream:
            return stream.read()

    @cached_property
    def _encoding(self) -> str:
        with self.open() as stream:
            data = stream.read(_HEAD_BYTES) + stream.readline(MAX_LINE)
        # A line of UTF-16 ends one byte after its line feed.
        return self._encoding_of(data + b" " * (len(data) % 2))

    def _encoding_of(self, data: bytes) -> str:
        encoding = self.options.encoding or encoding_of(data) or "utf-8-sig"
        try:
            "".encode(encoding)
        except LookupError:
            raise InputError(f"--encoding is {encoding!r}; give a name such as cp1250 or shift_jis") from None
        return encoding


class ScratchText:
    """A temporary text file that stands in for a recording's own."""

    def __init__(self) -> None:
        self._path = scratch_file(self)

    def writing(self) -> TextIO:
        return self._path.open("w", encoding="utf-8", newline="")

    def as_file(self, path: Path, options: ReadOptions) -> RecordingFile:
        return RecordingFile(path, replace(options, encoding="utf-8"), lambda: self._path.open("rb"), packed=True)


def scratch_file(owner: object, suffix: str = "") -> Path:
    """A path in the system's temporary folder, which is removed when its owner is."""
    folder = tempfile.mkdtemp(prefix="spanward-")
    weakref.finalize(owner, shutil.rmtree, folder, ignore_errors=True)
    return Path(folder) / f"unpacked{suffix}"
