"""What every kind of recording file is opened as: named columns against time, read a chunk at a time."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from firmware_bridge.errors import InputError
from firmware_bridge.samples import Floats, Ints

CHUNK_ROWS = 1 << 16
MAX_COLUMNS = 1024
LONG_FORM = "text in long form"  # a format whose tables hold one channel each


@dataclass(frozen=True)
class ReadOptions:
    """What settles a file that could be read in more than one way. Each is the command-line option of its name."""

    rate_hz: float | None = None
    unit: str | None = None
    dates: Literal["day-first", "month-first", "year-first"] | None = None
    timezone: str | None = None
    start: str | None = None
    time_column: str | None = None
    time_unit: str | None = None
    decimal: Literal["point", "comma"] | None = None
    encoding: str | None = None


class NotARecording(InputError):
    """A file that holds no samples at all, such as the notes in a folder of recordings."""


class Untimed(InputError):
    """Numbers with neither times nor a rate, such as a workbook's summary."""


@dataclass(frozen=True)
class Column:
    name: str
    unit: str | None = None  # as the file states it
    heading: str = ""  # the name with its unit, where the file writes them together
    quantity: str | None = None  # what it measures, where the format says that this is not an acceleration


@dataclass(frozen=True)
class Chunk:
    t_ns: Ints  # as the file has them: rounded, jittered or repeated
    values: Floats  # rows by columns, in the file's units; NaN where empty


@dataclass(frozen=True)
class Table:
    """Columns that share one time axis. A file with several devices or rates holds several tables."""

    path: Path
    format: str
    columns: tuple[Column, ...]
    start_ns: int
    read: Callable[[Sequence[int]], Iterator[Chunk]]  # the columns at these indices
    notes: tuple[str, ...] = ()  # what was assumed

    def __str__(self) -> str:
        return str(self.path)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    def find(self, name: str) -> int | None:
        """The column of this name: as spelt, or else whatever its letter case and punctuation."""
        for spell in str, plain_name:
            found = [
                i for i, c in enumerate(self.columns) if spell(name) in (spell(c.name), spell(c.heading or c.name))
            ]
            if len(found) > 1:
                raise InputError(f"{self.path}: {len(found)} columns are named {name!r}; give each its own name")
            if found:
                return found[0]
        return None

    @cached_property
    def titles(self) -> list[str]:
        """The names of the file and of its folder, with those of any archive or workbook in between."""
        packed = sum(not parent.is_dir() for parent in self.path.parents)
        return [self.path.stem, *(parent.name for parent in self.path.parents[: packed + 1])]

    def is_of(self, node: str) -> bool:
        return any(f" {plain_name(node)} " in f" {plain_name(title)} " for title in self.titles)

    def load(self, indices: Sequence[int]) -> Chunk:
        """Whole columns, for a table that is known to fit in memory."""
        return join(list(self.read(indices)))


Recording = Path | Table  # a file or folder, or what is in memory already


def join(chunks: Sequence[Chunk]) -> Chunk:
    return Chunk(np.concatenate([c.t_ns for c in chunks]), np.concatenate([c.values for c in chunks]))


def plain_name(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", name).casefold())) or name


def listing(names: Sequence[str], most: int = 12) -> str:
    """Names for a one-line message."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(name[:60] for name in names[:most]) + more
