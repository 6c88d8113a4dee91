"""Channels that each have a start and a rate of their own, as instruments' formats hold them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from firmware_bridge.recordings.arrays import Array
from firmware_bridge.recordings.stamps import Cells
from firmware_bridge.recordings.table import CHUNK_ROWS, Chunk, Column, NotARecording, Table
from firmware_bridge.recordings.units import NS_PER_TIME_UNIT, column_of, spelling
from firmware_bridge.samples import NS_PER_S, Ints

Times = Callable[[int, int], Ints]  # from the first row and a count


@dataclass(frozen=True)
class Trace:
    column: Column
    start_ns: int
    rate_hz: float
    rows: int
    chunks: Callable[[], Iterator[Cells]]  # CHUNK_ROWS by 1 at a time
    times: Callable[[], Times] | None = None  # where the rows do not simply follow the start at the rate
    span_ms: int = 0  # with `times`: from the first record to the last, which differs between two clocks
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, column: Column, start_ns: int, rate_hz: float, values: Cells, notes: tuple[str, ...] = ()) -> "Trace":
        return cls(column, start_ns, rate_hz, len(values), Array.of("", values).chunks, notes=notes)


def trace_tables(path: Path, kind: str, traces: Sequence[Trace], others: Sequence[Table] = ()) -> list[Table]:
    """Traces that start together, to a hundredth of a sample, share a table."""
    together: dict[tuple[float, int, int], list[list[Trace]]] = defaultdict(list)
    for trace in sorted(traces, key=lambda trace: trace.start_ns // 1000_000):
        sets = together[trace.rate_hz, trace.rows, trace.span_ms]
        near = sets and abs(trace.start_ns - sets[-1][0].start_ns) * trace.rate_hz < NS_PER_S / 100
        if near and trace.column not in (other.column for other in sets[-1]):
            sets[-1].append(trace)
        else:
            sets.append([trace])
    if not together and not others:
        raise NotARecording(f"{path}: holds no time record; export the time series")
    return [*others, *(_table(path, kind, group) for sets in together.values() for group in sets)]


def record_times(starts_ns: Sequence[int], counts: Sequence[int], step_ns: float, doubt_ns: float = 0.0) -> Times:
    """The times of samples in dated records. `doubt_ns` is how far the stated step may be rounded.

    A record that starts when it is due, within half a step, is joined evenly to the one before, so a clock that
    drifts is followed. One that starts later follows a gap.
    """
    starts, rows = np.array(starts_ns, np.int64), np.array(counts, np.int64)
    firsts, spans = np.cumsum(rows) - rows, np.diff(starts)
    late_ns, slack_ns = spans - rows[:-1] * step_ns, step_ns / 2 + doubt_ns * rows[:-1]
    # Samples cannot overlap, so a record that is slightly early shows how loosely a host's clock dates them all.
    jitter_ns = -late_ns[(-0.2 * spans < late_ns) & (late_ns < -slack_ns)].min(initial=0)
    joined = np.abs(late_ns) <= slack_ns + 2 * jitter_ns
    if jitter_ns:
        kept = np.append(True, ~joined)
        starts, firsts, steps_ns = starts[kept], firsts[kept], np.full(kept.sum(), step_ns)
    else:
        usual_ns = spans[joined].sum() / rows[:-1][joined].sum() if joined.any() else step_ns
        steps_ns = np.append(np.where(joined, spans / rows[:-1], usual_ns), usual_ns)

    def times(first: int, count: int) -> Ints:
        index = np.arange(first, first + count)
        record = np.searchsorted(firsts, index, "right") - 1
        t_ns: Ints = starts[record] + np.rint((index - firsts[record]) * steps_ns[record]).astype(np.int64)
        return t_ns

    return times


def axis_ns(label: str) -> int | None:
    """Nanoseconds in the unit of an axis, such as `ms` or `Time (s)`; None if it is no time. No unit means seconds."""
    unit = spelling(column_of(label).unit or label)
    return NS_PER_S if unit in ("", "none", "time") else NS_PER_TIME_UNIT.get(unit)


def _table(path: Path, kind: str, traces: list[Trace]) -> Table:
    notes = tuple(dict.fromkeys(note for trace in traces for note in trace.notes))
    return Table(path, kind, tuple(t.column for t in traces), traces[0].start_ns, partial(_read, traces), notes)


def _read(traces: list[Trace], indices: Sequence[int]) -> Iterator[Chunk]:
    first = traces[0]
    times = first.times() if first.times else record_times([first.start_ns], [first.rows], NS_PER_S / first.rate_hz)
    for at, *parts in zip(range(0, first.rows, CHUNK_ROWS), *(traces[i].chunks() for i in indices), strict=True):
        count = min(CHUNK_ROWS, first.rows - at)
        yield Chunk(times(at, count), np.hstack([np.empty((count, 0)), *parts]))
