"""Dates phyphox's samples, whose own clock stands still while the experiment is paused, by its log of events."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from firmware_bridge.recordings.file import RecordingFile
from firmware_bridge.recordings.table import Chunk, Table
from firmware_bridge.samples import NS_PER_S, YEAR_2000_NS

_START = re.compile(r'^"?START"?([,;\t])"?(.+?)"?\1"?(.+?)"?\1', re.MULTILINE)


def export_of(path: Path) -> Path | None:
    """The folder, archive or workbook, if this is one of the files or sheets in which phyphox describes an export."""
    if path.parent.name == "meta" and path.name in ("time.csv", "device.csv"):
        return path.parent.parent
    return path.parent if path.name in ("Metadata Time", "Metadata Device") else None


def dated(tables: Sequence[Table], files: Sequence[RecordingFile]) -> list[Table]:
    """The tables, with those of each export among the files dated by that export's log."""
    logs = {export_of(file.path): file for file in files if file.path.name in ("time.csv", "Metadata Time")}
    return [_dated(table, log) if (log := logs.get(table.path.parent)) else table for table in tables]


def _dated(table: Table, log: RecordingFile) -> Table:
    """`log` gives the experiment's time and the Unix time of each START."""
    starts = np.array([[float(cell.replace(",", ".")) for cell in row[1:]] for row in _START.findall(log.text())])
    if not len(starts) or table.start_ns >= YEAR_2000_NS:
        return table
    own_ns, unix_ns = (np.rint(starts * 1e6).astype(np.int64) * (NS_PER_S // 10**6)).T

    def read(indices: Sequence[int]) -> Iterator[Chunk]:
        for chunk in table.read(indices):
            run = np.searchsorted(own_ns[1:], chunk.t_ns, "right")
            yield Chunk(chunk.t_ns + (unix_ns - own_ns)[run], chunk.values)

    return replace(table, start_ns=table.start_ns + int(unix_ns[0] - own_ns[0]), read=read)
