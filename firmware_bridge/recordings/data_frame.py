"""A pandas DataFrame as a recording. Only its own methods are called, so pandas is never imported here."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from firmware_bridge.errors import InputError
from firmware_bridge.recordings.arrays import Array, table_of
from firmware_bridge.recordings.table import ReadOptions, Table

if TYPE_CHECKING:
    from pandas import DataFrame


def frame_table(frame: "DataFrame", options: ReadOptions, place: str = "the DataFrame") -> Table:
    """Times are the index, or a column as in a file. `attrs` may state `units` by column, or one `unit` for all."""
    if frame.empty:
        raise InputError(f"{place}: is empty; give it a row for each sample and a column for each channel")
    names = [".".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{place}: several columns are named {repeated[0]!r}; give each its own name")
    units, index = frame.attrs.get("units", {}), frame.index
    arrays = [_array(name, frame.iloc[:, at], units.get(name)) for at, name in enumerate(names)]
    # An index of plain integers only numbers the rows.
    if index.nlevels == 1 and (index.name is not None or index.dtype.kind in "fmM") and index.name not in names:
        arrays.insert(0, _array(str(index.name) if index.name and index.dtype.kind in "fiu" else "time", index, None))
    return table_of(Path(place), "DataFrame", arrays, {"unit": frame.attrs.get("unit")}, options)


def _array(name: str, values: Any, unit: str | None) -> Array:
    if getattr(values.dtype, "tz", None):
        return Array.of(name, values.to_numpy("datetime64[ns]"), "UTC")
    # pandas' own numeric types mark a missing value with an object.
    nullable = values.dtype.kind in "fiu" and not isinstance(values.dtype, np.dtype) and values.isna().any()
    return Array.of(name, values.to_numpy(float, na_value=np.nan) if nullable else values.to_numpy(), unit)
