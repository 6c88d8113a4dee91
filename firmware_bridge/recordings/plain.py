"""Writes the plain form of a recording: a CSV or NPZ file with `time` and one column per channel, in m/s2."""

import csv
import json
import shutil
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from firmware_bridge.atomic import drafting
from firmware_bridge.errors import InputError
from firmware_bridge.recordings.arrays import PLAIN_FORMAT
from firmware_bridge.recordings.table import CHUNK_ROWS
from firmware_bridge.samples import NS_PER_S, Floats


class PlainWriter:
    """Keeps the rows on disk, column by column, until the recording is complete."""

    def __init__(self, spool: Path, channels: Sequence[str], temperature: str | None) -> None:
        self._channels, self._temperature = list(channels), temperature
        self._names = ["time", *channels, *([temperature] if temperature else [])]
        self._types: list[np.dtype[Any]] = [np.dtype("<f8"), *[np.dtype("<f4")] * (len(self._names) - 1)]
        self._spools: list[IO[bytes]] = [(spool / str(number)).open("w+b") for number in range(len(self._names))]
        self.rows = 0
        self.facts: dict[str, object] = {}  # more for the comment of an NPZ file

    def write(self, t_ns: int, rate_hz: float, samples: Floats, celsius: Floats | float | None = None) -> None:
        """Appends evenly spaced samples by channels, which must be later than those before."""
        whole_s, part_ns = divmod(t_ns, NS_PER_S)
        columns = [whole_s + (part_ns / NS_PER_S + np.arange(len(samples)) / rate_hz), *samples.T]
        if self._temperature:
            columns.append(np.broadcast_to(np.nan if celsius is None else celsius, len(samples)))
        for spool, dtype, column in zip(self._spools, self._types, columns, strict=True):
            spool.write(column.astype(dtype).tobytes())
        self.rows += len(samples)

    def _save_npz(self, path: Path) -> None:
        with zipfile.ZipFile(path, "w") as archive:
            # In the comment, so that the arrays are the time and the channels alone.
            facts = {"spanward": PLAIN_FORMAT, "unit": "m/s2", "thermometer": self._temperature} | self.facts
            archive.comment = json.dumps(facts).encode()
            for name, dtype, spool in zip(self._names, self._types, self._spools, strict=True):
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    header = {"descr": dtype.str, "fortran_order": False, "shape": (self.rows,)}
                    np.lib.format.write_array_header_1_0(member, header)
                    spool.seek(0)
                    shutil.copyfileobj(spool, member)

    def _save_csv(self, path: Path) -> None:
        headings = [f"{name} (m/s2)" if name in self._channels else name for name in self._names]
        with path.open("w", encoding="utf-8", newline="") as file:
            # A spreadsheet would run a heading that starts like a formula.
            csv.writer(file, lineterminator="\n").writerow("'" * (text[0] in "=+-@") + text for text in headings)
            for spool in self._spools:
                spool.seek(0)
            for _ in range(0, self.rows, CHUNK_ROWS):
                parts = zip(self._spools, self._types, strict=True)
                rows = np.column_stack([np.frombuffer(s.read(CHUNK_ROWS * t.itemsize), t) for s, t in parts])
                np.savetxt(file, rows, ["%.7f", *["%.9g"] * (len(headings) - 1)], ",")


@contextmanager
def write_plain(path: Path, channels: Sequence[str], temperature: str | None = None) -> Iterator[PlainWriter]:
    """The file appears whole when the block ends without an error, and never replaces another."""
    if path.suffix.lower() not in (".csv", ".npz"):
        raise InputError(f"{path}: a recording is written as .npz or .csv; end the name with one of them")
    if path.exists():
        raise InputError(f"{path}: already exists; remove it or choose another name")
    with drafting(path) as draft:
        writer = PlainWriter(draft.parent, channels, temperature)
        try:
            yield writer
            (writer._save_csv if path.suffix.lower() == ".csv" else writer._save_npz)(draft)
        finally:
            for file in writer._spools:
                file.close()
