"""MAT and HDF5 files: arrays in nested structures, each of which may have times, a rate or a unit of its own.

Names are joined by dots. `facts` are the single values and the attributes, by their full names.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from firmware_bridge.recordings.arrays import TIMING_NAMES, Array, table_of
from firmware_bridge.recordings.containers import Allowance
from firmware_bridge.recordings.file import RecordingFile
from firmware_bridge.recordings.stamps import Cells, time_column
from firmware_bridge.recordings.table import CHUNK_ROWS, NotARecording, ReadOptions, Table, plain_name
from firmware_bridge.recordings.units import column_of, is_thermometer

_ATTRIBUTES = {*TIMING_NAMES, "unit", "units", "matlab_class"}
_CF_PACKING = {"scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned"}


def open_mat(file: RecordingFile) -> list[Table]:
    from scipy.io import loadmat

    arrays, facts = [], {}
    for name, value in _leaves(loadmat(file.on_disk, simplify_cells=True)):
        values = np.asarray(value)
        if values.size == 1:
            facts[name] = values.item()
        elif values.size and values.ndim <= 2 and values.dtype.kind in "fiu":
            arrays.append(Array.of(name, values))
    return _tables(file, "MAT", arrays, facts)


def _leaves(variables: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in variables.items():
        if isinstance(value, dict):
            yield from ((f"{name}.{leaf}", inner) for leaf, inner in _leaves(value))
        elif isinstance(value, list):  # an array of structures, each of which may have a name
            for number, each in enumerate((each for each in value if isinstance(each, dict)), 1):
                own = next((each[key] for key in each if key.lower() == "name" and isinstance(each[key], str)), number)
                yield from _leaves({f"{name}.{own}": each})
        elif not name.startswith("__"):
            yield name, value


def open_hdf5(file: RecordingFile) -> list[Table]:
    """MAT files of version 7.3 are HDF5 too."""
    import h5py

    arrays: list[Array] = []
    facts: dict[str, Any] = {}
    frames: list[str] = []
    allowance = Allowance.of(file.on_disk, file.path)

    def visit(key: str, item: Any) -> None:
        name = key.replace("/", ".")
        if key.startswith("#") or "MATLAB_empty" in item.attrs or "MATLAB_object_decode" in item.attrs:
            return
        if isinstance(item, h5py.Dataset) and not (item.external or item.is_virtual):
            allowance.spend(item.nbytes if item.shape else 0)
        if "pandas_type" in item.attrs:
            frames.append(f"{key}/")
            arrays.extend(_pandas_columns(file, item))
        if key.startswith(tuple(frames)):
            return
        wanted = (fact for fact in item.attrs if fact.lower() in _ATTRIBUTES)
        facts.update({f"{name}.{fact}".lstrip("."): _fact(item.attrs[fact]) for fact in wanted})
        # A dataset may name other files as its storage, and nobody asked for those to be read.
        if not isinstance(item, h5py.Dataset) or item.external or item.is_virtual or not item.size or item.ndim > 2:
            return
        if facts.get(f"{name}.MATLAB_class") == "char":
            facts[name] = "".join(map(chr, item[:100].ravel()[:100]))
        elif item.size == 1:
            facts[name] = _fact(item[()])
        else:
            rows = max(item.shape)
            for field in item.dtype.names or [None]:
                dtype, read = item.dtype[field] if field else item.dtype, partial(_chunks, file, key, field)
                if dtype.kind in "fiu" or h5py.check_string_dtype(dtype):
                    full = f"{name}.{field}" if field else name
                    dated = _counts_from_a_date(item)
                    numeric, unit = dtype.kind in "fiu" and not dated, "UTC" if dated else None
                    arrays.append(Array(full, rows, item.size // rows, numeric, read, unit))

    with h5py.File(file.on_disk, "r") as opened:
        visit("", opened)
        opened.visititems(visit)
    return _tables(file, "MAT" if file.start(6) == b"MATLAB" else "HDF5", arrays, facts)


def _pandas_columns(file: RecordingFile, frame: Any) -> Iterator[Array]:
    """A DataFrame as `to_hdf` saves it by default: an index, and a matrix for the columns of each type."""
    if "axis1" not in frame:
        raise NotARecording(f"{file.path}: names its columns in a pickle, which is not opened; save it with to_parquet")

    def column(dataset: Any, name: str, at: int, kind: str) -> Array:
        key, dated = dataset.name, kind.startswith(("datetime64", "timedelta64"))
        dtype = (kind if "[" in kind else f"{kind}[ns]") if dated else dataset.dtype

        def chunks() -> Iterator[Cells]:
            return (part[:, at : at + 1].astype(dtype) for part in _chunks(file, key, None, by_rows=True))

        name = f"{frame.name[1:].replace('/', '.')}.{name}"
        return Array(name, len(dataset), 1, not dated, chunks, "UTC" if "tz" in dataset.attrs else None)

    kind, name = (str(_fact(frame["axis1"].attrs.get(key, ""))) for key in ("kind", "name"))
    if kind == "integer" and time_column("", [column_of(name)], ReadOptions()) is not None:
        yield column(frame["axis1"], name, 0, kind)
    elif kind.startswith(("float", "datetime64", "timedelta64")):
        yield column(frame["axis1"], "time", 0, kind)
    for number in range(frame.attrs["nblocks"]):
        block = frame[f"block{number}_values"]
        for at, name in enumerate(frame[f"block{number}_items"] if block.dtype.kind in "fiu" else ()):
            yield column(block, str(_fact(name)), at, _fact(block.attrs.get("value_type", "")))


def _fact(value: Any) -> Any:
    value = np.asarray(value).item() if np.size(value) == 1 else None
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _chunks(file: RecordingFile, key: str, field: str | None, by_rows: bool = False) -> Iterator[Cells]:
    import h5py

    with h5py.File(file.on_disk, "r") as opened:
        dataset = opened[key]
        view = dataset.fields(field) if field else dataset
        encoded = {*dataset.attrs} & _CF_PACKING | ({"units", "calendar"} if _counts_from_a_date(dataset) else set())
        conventions = {name: _fact(dataset.attrs[name]) for name in encoded if name in dataset.attrs}
        across = not by_rows and dataset.shape[-1] > dataset.shape[0]
        for at in range(0, dataset.shape[across], CHUNK_ROWS):
            rows = slice(at, at + CHUNK_ROWS)
            part = view[:, rows].T if across else view[rows]
            part = part.astype("S64") if part.dtype.hasobject else part
            yield (_by_cf_conventions(part, conventions) if conventions else part).reshape(len(part), -1)


def _counts_from_a_date(dataset: Any) -> bool:
    return re.search(r" since +\d", str(_fact(dataset.attrs.get("units", "")))) is not None


def _by_cf_conventions(values: Cells, attributes: dict[str, Any]) -> Cells:
    import xarray

    packed = xarray.Dataset({"values": (("row", "column")[: values.ndim], values, attributes)})
    return xarray.decode_cf(packed, decode_timedelta=False)["values"].to_numpy()


def _tables(file: RecordingFile, kind: str, arrays: list[Array], facts: Mapping[str, Any]) -> list[Table]:
    """A table for each branch that has times or a rate. What is stated nearest to an array holds for it."""
    holding = {"", *(branch for array in arrays for branch in _branches(array.name))}
    stated: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, value in facts.items():
        # A branch with no samples, such as `info`, describes the one that it hangs from.
        owner = next(branch for branch in _branches(name)[1:] if branch in holding)
        stated[owner][name.rpartition(".")[2].lower()] = value
    clocks = {_branches(array.name)[1]: array for array in reversed(arrays) if _is_time(array, file.options)}
    top = max((b for b in holding if all(b in _branches(array.name)[1:] for array in arrays)), key=len)
    groups: dict[tuple[str, tuple[tuple[str, Any], ...]], list[Array]] = defaultdict(list)
    for array in arrays:
        branches = _branches(array.name)
        own = {name: value for branch in reversed(branches) for name, value in stated[branch].items()}
        timing = {name: value for name, value in own.items() if name in TIMING_NAMES}
        clock = next((clocks[b] for b in branches if b in clocks), None)
        if clock is None and len(clocks) == 1 and not timing:
            [clock] = clocks.values()
        if array is clock:
            # A unit for the whole branch is not the unit of its times.
            own, array = stated[array.name], replace(array, name=array.name.rpartition(".")[2])
        unit = own.get("unit", own.get("units"))
        shared = not {"unit", "units"} & {*stated[branches[0]]}
        if isinstance(unit, str) and not array.columns[0].unit and not (shared and is_thermometer(array.columns[0])):
            array = replace(array, unit=unit)
        key = (clock.name, ()) if clock else ("", tuple(sorted(timing.items())))
        groups[key].append(replace(array, name=array.name.removeprefix(f"{top}.")))
    options = replace(file.options, time_column=(file.options.time_column or "").rpartition(".")[2] or None)
    timed = {key: group for key, group in groups.items() if key[1] or (key[0] and len(group) > 1)}
    return [
        table_of(file.path, kind, group, dict(timing), options)
        for (_, timing), group in (timed or groups or {("", ()): []}).items()
    ]


def _branches(name: str) -> list[str]:
    """The name itself, and then each branch above it, down to the nameless root."""
    parts = name.split(".")
    return [".".join(parts[:depth]) for depth in range(len(parts), -1, -1)]


def _is_time(array: Array, options: ReadOptions) -> bool:
    leaf = column_of(array.name.rpartition(".")[2])
    if options.time_column:
        return plain_name(options.time_column.rpartition(".")[2]) == plain_name(leaf.name)
    return array.width == 1 and time_column("", [leaf], options) is not None
