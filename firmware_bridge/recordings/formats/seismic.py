"""Seismic recorders' formats: miniSEED through libmseed, and the others through ObsPy."""

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

from firmware_bridge.recordings.arrays import Array
from firmware_bridge.recordings.file import RecordingFile
from firmware_bridge.recordings.formats.traces import Times, Trace, record_times, trace_tables
from firmware_bridge.recordings.stamps import Cells
from firmware_bridge.recordings.table import Column, Table
from firmware_bridge.samples import NS_PER_S

# By the instrument code, the second letter of a SEED channel. L, "low gain", and G are used for accelerometers too.
_QUANTITIES: dict[str, str | None] = {"N": None, "L": None, "G": None, "H": "velocity", "P": "velocity"}
_QUANTITIES |= {"A": "tilt", "D": "pressure", "K": "temperature", "J": "rotation", "S": "strain", "M": "mass position"}
_QUANTITIES |= {"C": "the clock or a calibration", "E": "a voltage", "I": "humidity", "W": "wind", "F": "magnetism"}
_SAC_QUANTITIES = {6: "displacement", 7: "velocity"}  # by `idep`
_OBSPY_NAMES = {"K-NET": "KNET", "Kinemetrics EVT": "KINEMETRICS_EVT"}


def seed_column(codes: tuple[str, ...], unit: str | None) -> Column:
    """From the codes of network, station, location and channel."""
    quantity = _QUANTITIES.get(codes[-1][1]) if len(codes[-1]) == 3 else None
    return Column(".".join(filter(None, codes)) or "ch1", unit, quantity=quantity)


def open_miniseed(file: RecordingFile) -> list[Table]:
    from pymseed import sourceid2nslc

    traces = []
    for at, (source, run) in enumerate(_runs(file, record_list=False)):
        if run.samprate > 0 and run.samplecnt:
            column, span_ms = seed_column(sourceid2nslc(source), "counts"), (run.endtime - run.starttime) // 1000_000
            chunks, times = partial(_chunks, file, at), partial(_times, file, at)
            traces.append(Trace(column, run.starttime, run.samprate, run.samplecnt, chunks, times, span_ms))
    return trace_tables(file.path, "miniSEED", traces)


@lru_cache(maxsize=24)
def _runs(file: RecordingFile, record_list: bool) -> list[tuple[str, Any]]:
    """The unbroken runs of each channel. Blank and damaged records leave a gap."""
    from pymseed import MS3TraceList

    sources = MS3TraceList(file.on_disk, record_list=record_list, skip_not_data=True)
    return [(source.sourceid, run) for source in sources for run in source]


def _chunks(file: RecordingFile, at: int) -> Iterator[Cells]:
    _, run = _runs(file, record_list=True)[at]
    return Array.of("", run.create_numpy_array_from_recordlist()).chunks()


def _times(file: RecordingFile, at: int) -> Times:
    """Each record has a date of its own, which shows how the recorder's rate strays from the stated one."""
    _, run = _runs(file, record_list=True)[at]
    records = [(entry.record.starttime, entry.record.samplecnt) for entry in run.recordlist if entry.record.samplecnt]
    return record_times([t_ns for t_ns, _ in records], [count for _, count in records], NS_PER_S / run.samprate)


def open_with_obspy(kind: str, file: RecordingFile) -> list[Table]:
    import obspy

    # Given a name, ObsPy would expand wildcards in it; given no format, it would try every one.
    with file.on_disk.open("rb") as stream:
        found = obspy.read(stream, _OBSPY_NAMES.get(kind, kind), check_compression=False)
    return trace_tables(file.path, kind, [_obspy_trace(kind, trace) for trace in found if len(trace.data)])


def _obspy_trace(kind: str, trace: Any) -> Trace:
    stats, values = trace.stats, trace.data
    if len(values) != stats.npts:
        raise ValueError(f"{trace.id} has {len(values)} of its {stats.npts} values")
    column = seed_column((stats.network, stats.station, stats.location, stats.channel), "counts")
    if kind in _OBSPY_NAMES:
        # These state their sensitivity, and their channels are not named as in SEED.
        column, values = Column(column.name, "m/s2"), values * stats.calib
    elif kind == "SAC":
        # `idep` would mean nm/s2, but converters set it for any unit.
        column = Column(column.name, quantity=_SAC_QUANTITIES.get(stats.sac.get("idep"), column.quantity))
    elif kind in ("SLIST", "TSPAIR") and not stats.ascii.unit.upper().startswith(("FLOAT", "INT")):
        column = Column(column.name, stats.ascii.unit, quantity=column.quantity)
    elif values.dtype.kind == "f":
        column = Column(column.name, quantity=column.quantity)
    return Trace.of(column, stats.starttime.ns, stats.sampling_rate, values)
