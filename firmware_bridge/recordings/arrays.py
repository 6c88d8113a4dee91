"""Files of named arrays: NPZ and Parquet, and the way from any such arrays to tables."""

import json
import math
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from firmware_bridge.errors import InputError
from firmware_bridge.recordings.containers import Allowance
from firmware_bridge.recordings.file import RecordingFile
from firmware_bridge.recordings.stamps import (
    BadStamp,
    Cells,
    DateStamps,
    NumberStamps,
    counted,
    is_stamp,
    moment_ns,
    rises_like_time,
    time_column,
)
from firmware_bridge.recordings.table import CHUNK_ROWS, MAX_COLUMNS, Chunk, Column, NotARecording, ReadOptions, Table
from firmware_bridge.recordings.units import column_of, is_thermometer
from firmware_bridge.samples import NS_PER_S, YEAR_2000_NS, Ints

PLAIN_FORMAT = 1
_RATE_NAMES = {"fs", "rate", "rate_hz", "sample_rate", "samplerate", "sampling_rate", "samplingrate", "sr"}
_RATE_NAMES |= {"sample_rate_hz", "sampling_rate_hz", "sampling_frequency", "sample_frequency", "fs_hz"}
_START_NAMES = ("start_time", "starttime", "start", "t0")
TIMING_NAMES = {*_RATE_NAMES, *_START_NAMES, "dt"}


@dataclass(frozen=True)
class Array:
    """One variable of a file: a column, or a matrix of them."""

    name: str
    rows: int
    width: int
    numeric: bool
    chunks: Callable[[], Iterator[Cells]]  # CHUNK_ROWS at a time
    unit: str | None = None

    @classmethod
    def of(cls, name: str, values: Cells, unit: str | None = None) -> "Array":
        """A matrix is taken to have more samples than channels."""
        matrix = values.reshape(len(values), -1)
        matrix = matrix.T if matrix.shape[0] < matrix.shape[1] else matrix
        starts = range(0, len(matrix), CHUNK_ROWS)
        numeric = matrix.dtype.kind in "fiu"
        return cls(name, *matrix.shape, numeric, lambda: (matrix[at : at + CHUNK_ROWS] for at in starts), unit)

    @property
    def columns(self) -> list[Column]:
        column = Column(self.name, self.unit) if self.unit else column_of(self.name)
        if self.width == 1:
            return [column]
        return [Column(f"{column.name}.{number + 1}", column.unit) for number in range(self.width)]


def open_npz(file: RecordingFile) -> list[Table]:
    arrays, facts = [], {}
    with zipfile.ZipFile(file.on_disk) as archive:
        Allowance.of(file.on_disk, file.path).spend(sum(member.file_size for member in archive.infolist()))
        facts.update(_plain_facts(file.path, archive.comment))
        for member in archive.namelist():
            if not member.endswith(".npy"):
                continue
            name = member.removesuffix(".npy")
            with archive.open(member) as stream:
                shape, fortran, dtype = _npy_header(stream)
            if dtype.hasobject or len(shape) > 2 or 0 in shape:
                continue
            width = math.prod(shape[1:])
            if dtype.names and len(shape) == 1:
                fields = [field for field in dtype.names if not dtype[field].shape]
                read = partial(_npy_field, file, member)
                arrays += [Array(f, shape[0], 1, dtype[f].kind in "fiu", partial(read, f)) for f in fields]
                continue
            if shape and shape[0] > width and not fortran:
                arrays.append(Array(name, shape[0], width, dtype.kind in "fiu", partial(_npy_chunks, file, member)))
                continue
            with archive.open(member) as stream:
                values = np.lib.format.read_array(stream)
            if values.size == 1:
                facts[name] = values.item()
            else:
                arrays.append(Array.of(name, values))
    return [table_of(file.path, "NPZ", arrays, facts, file.options)]


def open_parquet(file: RecordingFile) -> list[Table]:
    import pyarrow.parquet

    def chunks(name: str) -> Iterator[Cells]:
        with pyarrow.parquet.ParquetFile(file.on_disk) as opened:
            for batch in opened.iter_batches(CHUNK_ROWS, columns=[name], use_threads=False):
                yield batch[0].to_numpy(zero_copy_only=False)[:, None]

    with pyarrow.parquet.ParquetFile(file.on_disk) as opened:
        schema, rows = opened.schema_arrow, opened.metadata.num_rows
    arrays = []
    for field in schema if rows else ():
        stated = (field.metadata or {}).get(b"unit", b"").decode() or None
        zoned = "UTC" if getattr(field.type, "tz", None) else None
        if field.name != "__index_level_0__" or pyarrow.types.is_temporal(field.type):
            numeric = pyarrow.types.is_floating(field.type) or pyarrow.types.is_integer(field.type)
            arrays.append(Array(field.name, rows, 1, numeric, partial(chunks, field.name), stated or zoned))
    return [table_of(file.path, "Parquet", arrays, {}, file.options)]


def table_of(path: Path, kind: str, arrays: list[Array], facts: Mapping[str, Any], options: ReadOptions) -> Table:
    """The longest arrays are the recording. `facts` are the file's single values, which may state a rate or a unit."""
    if not arrays:
        raise NotARecording(f"{path}: holds no arrays of samples; save `time` and one array per channel")
    clock = _time_array(path, [array for array in arrays if array.width == 1], options)
    if clock is None and not options.time_column:
        clock, arrays = _time_in_matrix(arrays)
    numeric = [array for array in arrays if array is not clock and array.numeric]
    rows = clock.rows if clock else max(array.rows for array in arrays)
    signals = [array for array in numeric if array.rows == rows]
    if not signals or sum(array.width for array in signals) > MAX_COLUMNS:
        sizes = ", ".join(f"{array.name} has {array.rows} by {array.width}" for array in arrays[:8])
        raise InputError(f"{path}: {sizes}; save up to {MAX_COLUMNS} channels, each as long as the times")
    facts = {name.lower(): value for name, value in facts.items()}
    unit = facts.get("unit", facts.get("units"))
    columns = [column for array in signals for column in array.columns]
    if isinstance(unit, str):
        columns = [replace(c, unit="C") if c.name == facts.get("thermometer") else c for c in columns]
        columns = [c if c.unit or is_thermometer(c) else replace(c, unit=unit) for c in columns]
    places = [(array, offset) for array in signals for offset in range(array.width)]
    times = (
        partial(_times, path, clock, _stamps(path, clock, options)) if clock else _counter(path, rows, facts, options)
    )

    def read(indices: Sequence[int]) -> Iterator[Chunk]:
        wanted = {places[index][0].name: places[index][0].chunks() for index in indices}
        for t_ns, *parts in zip(times(), *wanted.values(), strict=True):
            by_name = dict(zip(wanted, parts, strict=True))
            picked = [by_name[places[index][0].name][:, places[index][1]] for index in indices]
            yield Chunk(t_ns, np.array(picked, np.result_type(np.float32, *picked)).reshape(-1, len(t_ns)).T)

    notes = [f"{a.name} is left out: it has {a.rows} values, not {rows}" for a in numeric if a.rows != rows]
    return Table(path, kind, tuple(columns), int(next(times())[0]), read, tuple(notes))


def _time_array(path: Path, arrays: list[Array], options: ReadOptions) -> Array | None:
    kinds = {array: next(array.chunks()).dtype.kind for array in arrays if not array.numeric}
    dated = [array for array, kind in kinds.items() if kind == "M" or (kind, array.name) == ("m", "__index_level_0__")]
    if dated and not options.time_column:
        return dated[0]
    index = time_column(str(path), [array.columns[0] for array in arrays], options)
    return None if index is None else arrays[index]


def _time_in_matrix(arrays: list[Array]) -> tuple[Array | None, list[Array]]:
    """Splits off the first column of the largest matrix, if it holds the times."""
    matrix = max(arrays, key=lambda array: array.rows * array.width)
    if matrix.width == 1 or not matrix.numeric or not rises_like_time(next(matrix.chunks())[:60, 0].tolist()):
        return None, arrays
    clock = replace(matrix, name="time", width=1, unit=None, chunks=lambda: (part[:, :1] for part in matrix.chunks()))
    rest = replace(matrix, width=matrix.width - 1, chunks=lambda: (part[:, 1:] for part in matrix.chunks()))
    return clock, [rest if array is matrix else array for array in arrays]


def _stamps(path: Path, array: Array, options: ReadOptions) -> NumberStamps | DateStamps:
    head = next(array.chunks())[:4096, 0]
    if array.numeric:
        return NumberStamps.of(str(path), array.columns[0], head, options)
    if head.dtype.kind == "m" or (head.dtype.kind == "M" and (array.unit == "UTC" or not options.timezone)):
        return NumberStamps(1)
    return DateStamps.of(str(path), head.astype(str).tolist(), options)


def _times(path: Path, array: Array, stamps: NumberStamps | DateStamps) -> Iterator[Ints]:
    stamps, done = replace(stamps), 0
    for part in array.chunks():
        cells = part[:, 0]
        if isinstance(stamps, NumberStamps) and cells.dtype.kind in "mM":
            cells = cells.astype(f"{cells.dtype.kind}8[ns]").view(np.int64)
        try:
            yield stamps.parse(cells)
        except BadStamp as bad:
            place = f"{path}: {array.name}[{done + bad.row}]"
            raise InputError(f"{place} is {part[bad.row, 0]}, which is not a time; mend or remove that row") from None
        done += len(cells)


def _counter(path: Path, rows: int, facts: Mapping[str, Any], options: ReadOptions) -> Callable[[], Iterator[Ints]]:
    numbers = {name: value for name, value in facts.items() if isinstance(value, int | float) and value > 0}
    stated_hz = next((numbers[name] for name in numbers if name in _RATE_NAMES), None)
    times = counted(str(path), stated_hz or (1 / numbers["dt"] if "dt" in numbers else None), options)
    start, start_ns = next((facts[name] for name in _START_NAMES if name in facts), None), 0
    if isinstance(start, str) and is_stamp(start):
        start_ns = moment_ns(str(path), start, options)
    elif isinstance(start, int | float) and YEAR_2000_NS < start * NS_PER_S < 5 * YEAR_2000_NS:
        start_ns = int(NumberStamps(NS_PER_S).parse(np.array([start]))[0])
    return lambda: (start_ns + times(at, min(CHUNK_ROWS, rows - at)) for at in range(0, rows, CHUNK_ROWS))


def _plain_facts(path: Path, comment: bytes) -> dict[str, Any]:
    if not comment.startswith(b'{"spanward":'):
        return {}
    facts: dict[str, Any] = json.loads(comment)
    if facts["spanward"] > PLAIN_FORMAT:
        raise InputError(f"{path}: has format {facts['spanward']}, and this release reads {PLAIN_FORMAT}; upgrade")
    return facts


def _npy_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    if np.lib.format.read_magic(stream) == (1, 0):
        return np.lib.format.read_array_header_1_0(stream)
    return np.lib.format.read_array_header_2_0(stream)


def _npy_chunks(file: RecordingFile, member: str) -> Iterator[Cells]:
    with zipfile.ZipFile(file.on_disk) as archive, archive.open(member) as stream:
        shape, _, dtype = _npy_header(stream)
        width = math.prod(shape[1:])
        if width * dtype.itemsize > 8 * MAX_COLUMNS:
            problem = f"{member} has rows of {width * dtype.itemsize} bytes"
            raise InputError(f"{file.path}: {problem}; save one array per channel")
        for at in range(0, shape[0], CHUNK_ROWS):
            rows = min(CHUNK_ROWS, shape[0] - at)
            yield np.frombuffer(stream.read(rows * width * dtype.itemsize), dtype).reshape(rows, width)


def _npy_field(file: RecordingFile, member: str, field: str) -> Iterator[Cells]:
    return (records[field] for records in _npy_chunks(file, member))
