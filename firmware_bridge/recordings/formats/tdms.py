"""NI's TDMS files: waveforms, which any segment of the file may date anew, or channels beside a channel of times."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from firmware_bridge.recordings.arrays import Array, table_of
from firmware_bridge.recordings.file import RecordingFile
from firmware_bridge.recordings.formats.traces import Trace, axis_ns, record_times, trace_tables
from firmware_bridge.recordings.stamps import Cells, time_column
from firmware_bridge.recordings.table import CHUNK_ROWS, Column, Table, Untimed
from firmware_bridge.samples import NS_PER_S, YEAR_2000_NS

Facts = dict[str, Any]

_TIMING = ("wf_start_time", "wf_start_offset", "wf_increment")


def open_tdms(file: RecordingFile) -> list[Table]:
    from nptdms import TdmsFile

    groups, changes = TdmsFile.read_metadata(file.on_disk).groups(), _timing_changes(file.on_disk)
    channels = [channel for group in groups for channel in group.channels() if len(channel)]
    counts = Counter(channel.name for channel in channels)
    # LabVIEW gives a step of 1 to values that have none, so it counts only with a date or beside other steps.
    stepped = any(channel.properties.get("wf_increment", 1) != 1 for channel in channels)
    traces: list[Trace] = []
    tables, untimed = [], None
    for group in groups:
        own = [channel for channel in group.channels() if len(channel) and _axis_ns(channel)]
        timed, arrays = _has_times(file, own), []
        for channel in own:
            facts, numeric = channel.properties, channel.dtype.kind in "fiu"
            name = channel.name if counts[channel.name] == 1 else f"{group.name}.{channel.name}"
            # TDMS keeps its times in UTC.
            unit = "UTC" if channel.dtype.kind == "M" else facts.get("unit_string") or None
            step = facts.get("wf_increment", 0)
            dated = _start_ns(facts, NS_PER_S) >= YEAR_2000_NS and not file.options.rate_hz
            if numeric and step > 0 and (step != 1 or (not timed and (stepped or dated))):
                traces += _traces(file, channel, Column(name, unit, channel.name), changes[channel.path])
            else:
                read = partial(_chunks, file, group.name, channel.name, 0, len(channel))
                arrays.append(Array(channel.name, len(channel), 1, numeric, read, unit))
        try:
            if any(array.numeric for array in arrays):
                tables.append(table_of(file.path, "TDMS", arrays, {**group.properties}, file.options))
        except Untimed as error:
            untimed = error
    if untimed and not tables and not traces:
        raise untimed
    return trace_tables(file.path, "TDMS", traces, tables)


def _axis_ns(channel: Any) -> int:
    """Nanoseconds in the unit of the channel's axis, or 0 for a spectrum."""
    name, unit = (str(channel.properties.get(key, "")) for key in ("wf_xname", "wf_xunit_string"))
    return 0 if "freq" in name.lower() else axis_ns(unit) or 0


def _has_times(file: RecordingFile, channels: list[Any]) -> bool:
    names = [channel.name for channel in channels]
    if file.options.time_column:
        return file.options.time_column in (*names, "none")
    dates = any(channel.dtype.kind == "M" for channel in channels)
    return dates or time_column("", list(map(Column, names)), file.options) is not None


def _chunks(file: RecordingFile, group: str, name: str, first: int, end: int) -> Iterator[Cells]:
    from nptdms import TdmsFile

    with TdmsFile.open(file.on_disk) as opened:
        channel = opened[group][name]
        for at in range(first, end, CHUNK_ROWS):
            yield channel.read_data(at, min(CHUNK_ROWS, end - at))[:, None]


def _timing_changes(path: Path) -> dict[str, list[tuple[int, Facts]]]:
    """By channel, the row at which each segment sets `wf_` properties. npTDMS itself keeps only the last values."""
    from nptdms.reader import TdmsReader

    changes: dict[str, list[tuple[int, Facts]]] = defaultdict(list)

    class Reader(TdmsReader):  # type: ignore[misc]
        def _read_segment_metadata(self, *arguments: Any) -> Any:
            segment, properties = super()._read_segment_metadata(*arguments)
            for channel, pairs in (properties or {}).items():
                if facts := {key: value for key, value in pairs if key in _TIMING}:
                    known = self.object_metadata.get(channel)
                    changes[channel].append((known.num_values if known else 0, facts))
            return segment, properties

    reader = Reader(path)
    try:
        reader.read_metadata()
    finally:
        reader.close()
    return changes


def _traces(file: RecordingFile, channel: Any, column: Column, changes: list[tuple[int, Facts]]) -> Iterator[Trace]:
    """One for each stretch of the channel that keeps its step."""
    ns = _axis_ns(channel)
    facts: Facts = {}
    stated: dict[int, tuple[int, float]] = {}  # start and step, by the first row that they hold for
    for row, changed in changes:
        facts |= changed
        if facts.get("wf_increment", 0) > 0:
            # What is written after the last value describes the values before it.
            row = row if stated and row < len(channel) else max(stated, default=0)
            stated[row] = _start_ns(facts, ns), facts["wf_increment"] * ns
    records: list[tuple[int, int, float]] = []  # first row, start and step
    for (start_ns, step_ns), same in groupby(stated, stated.__getitem__):
        row = next(same)
        if records and start_ns == stated[records[-1][0]][0]:
            start_ns = records[-1][1] + round((row - records[-1][0]) * records[-1][2])  # only the step is new
        records.append((row, start_ns, step_ns))
    bounds = [*(row for row, _, _ in records), len(channel)]
    for step_ns, stretch in groupby(range(len(records)), lambda at: records[at][2]):
        own = list(stretch)
        first, end, starts_ns = bounds[own[0]], bounds[own[-1] + 1], [records[at][1] for at in own]
        times = partial(record_times, starts_ns, np.diff(bounds[own[0] : own[-1] + 2]).tolist(), step_ns)
        read = partial(_chunks, file, channel.group_name, channel.name, first, end)
        span_ms = (starts_ns[-1] - starts_ns[0]) // 1000_000
        yield Trace(column, starts_ns[0], NS_PER_S / step_ns, end - first, read, times, span_ms)


def _start_ns(facts: Facts, ns_per_unit: int) -> int:
    start: Any = facts.get("wf_start_time")
    start = start.as_datetime64("ns") if hasattr(start, "as_datetime64") else start
    start_ns = int(start.astype("M8[ns]").astype(np.int64)) if isinstance(start, np.datetime64) else 0
    if start_ns < 0:
        start_ns -= int(np.datetime64("1904-01-01", "ns").astype(np.int64))  # LabVIEW's epoch, where it has no clock
    return start_ns + round(float(facts.get("wf_start_offset", 0)) * ns_per_unit)
