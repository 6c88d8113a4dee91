"""Reads a vehicle's logs: acceleration, and whatever says where the vehicle was."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np

from firmware_bridge.errors import InputError
from firmware_bridge.recordings import stamps, units
from firmware_bridge.recordings.folder import open_file, open_recording, recording_files
from firmware_bridge.recordings.table import ReadOptions, Table, listing
from firmware_bridge.samples import NS_PER_S, YEAR_2000_NS, Bools, Floats
from trainer.driveby.route import M_S_PER_UNIT, Route

_METRES_PER_UNIT = {"m": 1.0, "km": 1000.0, "mm": 0.001, "ft": 0.3048, "mi": 1609.344}


@dataclass(frozen=True)
class LogSeries:
    """Rows with no value missing, at rising times."""

    t_s: Floats  # since the start of the log
    values: Floats  # rows by columns, in SI or degrees

    def where(self, kept: Bools | slice) -> "LogSeries":
        return LogSeries(self.t_s[kept], self.values[kept])

    def around(self, start_s: float, end_s: float) -> "LogSeries":
        """With one row more on each side."""
        first, last = np.searchsorted(self.t_s, [start_s, end_s])
        return self.where(slice(max(first - 1, 0), last + 1))


@dataclass(frozen=True)
class Log:
    name: str
    start_ns: int
    acceleration: LogSeries  # a column for each axle
    speed: LogSeries | None = None
    distance: LogSeries | None = None
    gps: LogSeries | None = None  # latitude and longitude


def read_logs(route: Route, paths: Sequence[Path], options: ReadOptions) -> Iterator[Log]:
    layout, opened = route.log, open_recording(_chosen_files(route, paths), options)
    files = [list(tables) for _, tables in groupby(opened, lambda table: table.path)]
    start_ns = stamps.start_ns(options)
    if start_ns and (undated := sum(tables[0].start_ns < YEAR_2000_NS for tables in files)) > 1:
        raise InputError(f"--start dates one log, and {undated} have no date; give them one at a time")
    for tables in files:
        positions = open_file(tables[0].path.parent / layout.position_file, options) if layout.position_file else tables
        log = _read_log(route, tables, positions, options)
        yield replace(log, start_ns=start_ns) if start_ns and log.start_ns < YEAR_2000_NS else log


def _chosen_files(route: Route, paths: Sequence[Path]) -> list[Path]:
    if route.log.file is None:
        return list(paths)
    files = []
    for path in paths:
        found = [file for file in recording_files(path) if file.name == route.log.file] if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path}: holds no file named {route.log.file}; check log.file in the route file")
        files += found
    return files


def _read_log(route: Route, tables: list[Table], positions: list[Table], options: ReadOptions) -> Log:
    """A file holds a table for each rate, so each quantity is looked for in all of them."""
    layout = route.log
    table, front = _column(tables, layout.acceleration, "acceleration")
    axles = [front, _column([table], layout.rear, "rear")[1]] if layout.rear else [front]
    gains = [_m_s2_per(table, axle, options.unit or layout.unit) for axle in axles]
    start_ns = table.start_ns

    speed = distance = gps = None
    if found := _optional_column(positions, layout.speed, "speed"):
        speed = _in_si(*found, start_ns, M_S_PER_UNIT, layout.speed_unit)
        speed = speed.where(speed.values[:, 0] >= 0)  # phones write -1 for no speed
        speed = speed if len(speed.t_s) > 1 else None
    if route.bridge.start:
        fixes, latitude = _column(positions, layout.latitude, "latitude")
        gps = _series(fixes, [latitude, _column([fixes], layout.longitude, "longitude")[1]], start_ns)
        gps = _fresh(gps.where(np.asarray(gps.values.any(axis=1))))  # receivers write 0, 0 for no fix
    elif found := _optional_column(positions, layout.distance, "distance"):
        distance = _fresh(_in_si(*found, start_ns, _METRES_PER_UNIT, "m"))
    elif speed is None:
        remedy = "log speed, distance or GPS too, and name the column as log.speed or log.distance in the route file"
        raise InputError(f"{positions[0].path}: has no speed or distance among {_names(positions)}; {remedy}")
    return Log(str(table.path), start_ns, _series(table, axles, start_ns, gains), speed, distance, gps)


def _find(tables: list[Table], name: str) -> tuple[Table, int] | None:
    found = [(table, index) for table in tables if (index := table.find(name)) is not None]
    if len(found) > 1:
        raise InputError(f"{tables[0].path}: {len(found)} devices have a column {name!r}; save each in its own file")
    return found[0] if found else None


def _column(tables: list[Table], name: str, key: str) -> tuple[Table, int]:
    if (found := _find(tables, name)) is None:
        remedy = f"set log.{key} in the route file to one of {_names(tables)}"
        raise InputError(f"{tables[0].path}: has no column {name!r}; {remedy}")
    return found


def _optional_column(tables: list[Table], name: str | None, key: str) -> tuple[Table, int] | None:
    return _column(tables, name, key) if name else _find(tables, key)


def _names(tables: list[Table]) -> str:
    return listing([name for table in tables for name in table.names])


def _m_s2_per(table: Table, index: int, fallback: str | None) -> float:
    column = table.columns[index]
    if column.unit is None and fallback is None:
        raise InputError(f"{table.path}: {column.name} states no unit; set log.unit in the route file, such as g")
    if (gain := units.m_s2_per(column.unit or fallback)) is None:
        raise InputError(f"{table.path}: {column.name} is in {column.unit}; name a column of acceleration")
    return gain


def _in_si(table: Table, index: int, start_ns: int, known: dict[str, float], fallback: str) -> LogSeries:
    column = table.columns[index]
    if (unit := units.spelling(column.unit or fallback)) not in known:
        raise InputError(f"{table.path}: {column.name} is in {column.unit}; convert it to one of {', '.join(known)}")
    return _series(table, [index], start_ns, known[unit])


def _series(table: Table, indices: list[int], start_ns: int, gains: float | list[float] = 1.0) -> LogSeries:
    chunk = table.load(indices)
    known = np.isfinite(chunk.values).all(axis=1)
    t_ns, values = chunk.t_ns[known], chunk.values[known].astype(float) * gains
    if len(t_ns) and (back_s := np.max(np.maximum.accumulate(t_ns) - t_ns) / NS_PER_S) > 1:
        raise InputError(f"{table.path}: its time goes back by {back_s:.4g} s; save each trip in a file of its own")
    t_ns, rows = np.unique(t_ns, return_index=True)
    return LogSeries((t_ns - start_ns) / NS_PER_S, values[rows])


def _fresh(series: LogSeries) -> LogSeries:
    """Loggers repeat a slow reading in every row until the next."""
    return series.where(np.asarray(np.diff(series.values, axis=0, prepend=np.nan).any(axis=1)))
