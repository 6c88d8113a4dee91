"""Universal files: the time records of dataset 58, in the units of their labels or else of dataset 164."""

import re
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from firmware_bridge.recordings.arrays import Array, table_of
from firmware_bridge.recordings.file import RecordingFile
from firmware_bridge.recordings.formats.traces import Trace, axis_ns, trace_tables
from firmware_bridge.recordings.stamps import Cells, is_stamp, moment_ns
from firmware_bridge.recordings.table import Column, Table
from firmware_bridge.samples import NS_PER_S

Dataset = dict[str, Any]

_BINARY_HEADER = re.compile(rb" {4}58[bB](?:.*\n){12}")
_TIME_RESPONSE = (0, 1)  # "general or unknown" too, where the abscissa is time
_TIME, _ACCELERATION = 17, 12  # specific data types
_QUANTITIES = {2: "stress", 3: "strain", 5: "temperature", 8: "displacement", 9: "force", 11: "velocity"}
_QUANTITIES |= {13: "force", 15: "pressure", 19: "speed of rotation"}
_DIRECTIONS = {1: "x", 2: "y", 3: "z", 4: "rx", 5: "ry", 6: "rz"}


def open_uff(file: RecordingFile) -> list[Table]:
    records = _time_records(file)
    titles = Counter(title for title, _, _ in {_channel(number, found) for number, found in enumerate(records)})
    repeats: Counter[tuple[str, int, int]] = Counter()
    dates: dict[int, str] = {}
    traces, tables = [], []
    for number, found in enumerate(records):
        column, values, notes = _values(found, _name(found, titles, number + 1))
        # Each dataset is dated when it was written, so the first of a capture dates all its channels.
        repeats[_channel(number, found)] += 1
        date = dates.setdefault(repeats[_channel(number, found)], found["id3"].strip())
        start_ns = moment_ns(str(file.path), date, file.options) if is_stamp(date) else 0
        ns = found["abscissa_ns"]
        if found["abscissa_spacing"]:
            start_ns += round(found["abscissa_min"] * ns)
            traces.append(Trace.of(column, start_ns, _rate_hz(found["abscissa_inc"] * ns), values, notes))
        else:
            times = Array.of("time", (start_ns + found["x"] * ns) / NS_PER_S, "s")
            arrays = [times, Array.of(column.name, values, column.unit)]
            tables.append(table_of(file.path, "UFF58", arrays, {}, file.options))
    return trace_tables(file.path, "UFF58", traces, tables)


def _time_records(file: RecordingFile) -> list[Dataset]:
    """Each with the unit of its abscissa, and the lengths in a metre by the dataset 164 before it."""
    import pyuff

    with file.open() as stream:
        data = stream.read()
    # pyuff reads UTF-8 alone.
    if _BINARY_HEADER.search(data):
        data = _BINARY_HEADER.sub(lambda header: file.decoded(header[0]).encode(), data)
    else:
        data = file.decoded(data).encode()
    if re.match(rb"\s*-1", data) and not data.rstrip(b"\0\x1a\r\n ").endswith(b"-1"):
        raise ValueError("its last dataset has no end")
    records, per_metre = [], None
    with TemporaryDirectory() as folder:
        (copy := Path(folder) / "copy.uff").write_bytes(data)
        opened = pyuff.UFF(str(copy))
        for number, kind in enumerate(opened.get_set_types()):
            found = opened.read_sets(number) if kind in (58, 164) else {}
            per_metre = found.get("length", per_metre)
            if kind != 58 or found["func_type"] not in _TIME_RESPONSE or found["data"].dtype.kind == "c":
                continue
            if len(found["data"]) < found["num_pts"]:
                raise ValueError(f"dataset {number + 1} has {len(found['data'])} of its {found['num_pts']} values")
            abscissa, ns = found["abscissa_spec_data_type"], axis_ns(found["abscissa_axis_units_lab"])
            if abscissa in (0, 1, _TIME) and ns and found["num_pts"]:
                records.append(found | {"abscissa_ns": ns, "per_metre": per_metre})
    return records


def _channel(number: int, found: Dataset) -> tuple[str, int, int]:
    """What a later capture of the same sensor has in common with this one. Without a node there is no telling."""
    return found["id1"], found["rsp_node"] or -number, found["rsp_dir"]


def _name(found: Dataset, titles: Counter[str], number: int) -> str:
    title = found["id1"].partition(" : ")[0].strip()
    if titles[found["id1"]] == 1 and title.upper() not in ("", "NONE"):
        return str(title)
    direction = _DIRECTIONS.get(abs(found["rsp_dir"]))
    return f"{found['rsp_node']}.{direction}" if found["rsp_node"] and direction else f"ch{number}"


def _values(found: Dataset, name: str) -> tuple[Column, Cells, tuple[str, ...]]:
    label, values = found["ordinate_axis_units_lab"].strip(), found["data"][: found["num_pts"]]
    unit = None if label.upper() in ("", "NONE") else label
    kind, direction = found["ordinate_spec_data_type"], found["rsp_dir"]
    quantity = "rotation" if abs(direction) > 3 else _QUANTITIES.get(kind)
    if unit is None and kind == _ACCELERATION and not quantity and found["per_metre"]:
        unit, values = "m/s2", values / found["per_metre"]
    column = Column(name, unit, quantity=quantity)
    if direction >= 0 or re.search(r"-[xyz]\b|\b[xyz]-$", name, re.IGNORECASE):
        return column, values, ()
    return column, -values, (f"{name} was measured in -{_DIRECTIONS[-direction]}, so its sign is turned",)


def _rate_hz(step_ns: float) -> float:
    """The step has six figures, so 1/2048 s reads as 2048.001 Hz."""
    rate_hz = NS_PER_S / step_ns
    return float(round(rate_hz)) if abs(rate_hz - round(rate_hz)) < 5e-6 * rate_hz else rate_hz
