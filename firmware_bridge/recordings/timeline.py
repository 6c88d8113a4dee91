"""Merges the tables of a recording into batches that hold every node for the same stretch of time."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, starmap
from pathlib import Path

import numpy as np

from firmware_bridge.errors import InputError
from firmware_bridge.recordings.cadence import Cadence, spell
from firmware_bridge.recordings.table import Chunk, Table
from firmware_bridge.recordings.units import celsius
from firmware_bridge.samples import MAX_M_S2, NS_PER_S, YEAR_2000_NS, Block, Floats, SlowReading, Temperature

_BATCH_ROWS = 1 << 15
_MINUTE_NS = 60 * NS_PER_S
_END_NS = 2**63 - 1


@dataclass(frozen=True)
class Tap:
    """Where a table holds one node's channels, and what turns them into m/s2."""

    node: str
    columns: tuple[int | None, ...]  # None for a channel that this table lacks
    gains: Floats
    offsets: Floats


@dataclass(frozen=True)
class Feed:
    table: Table
    taps: tuple[Tap, ...]
    thermometer: int | None = None
    slow: tuple[tuple[str, int], ...] = ()  # the slow channels' names and columns


@dataclass
class _Progress:
    """What has been read, and the time before which nothing more will come from its source."""

    reached_ns: int
    blocks: list[tuple[Block, Path]] = field(default_factory=list)
    readings: list[Temperature | SlowReading] = field(default_factory=list)


def batches(
    feeds: Sequence[Feed], expected_hz: float | None = None, start_ns: int | None = None
) -> Iterator[list[Block | Temperature | SlowReading]]:
    """`start_ns` dates the first sample of the files that count time from their own start."""
    relative = [feed for feed in feeds if feed.table.start_ns < YEAR_2000_NS]
    sources = [(f.table.start_ns, _read_feed(f, 0, expected_hz)) for f in feeds if f.table.start_ns >= YEAR_2000_NS]
    if relative:
        sources.append((-_END_NS, _in_turn(relative, start_ns, expected_hz)))
    pending, rows = _Progress(0), 0
    for progress in _merged(sources):
        pending.blocks += progress.blocks
        pending.readings += progress.readings
        rows += sum(len(block.samples) for block, _ in progress.blocks)
        if rows >= _BATCH_ROWS and (batch := _take(pending, progress.reached_ns)):
            rows = 0
            yield batch
    if batch := _take(pending, _END_NS):
        yield batch


def _merged(sources: Sequence[tuple[int, Iterator[_Progress]]]) -> Iterator[_Progress]:
    """Always reads the source that is furthest behind, so a file is open only while its time lasts."""
    heap = [(start_ns, number, source) for number, (start_ns, source) in enumerate(sources)]
    heapq.heapify(heap)
    while heap:
        _, number, source = heapq.heappop(heap)
        if progress := next(source, None):
            heapq.heappush(heap, (progress.reached_ns, number, source))
            yield replace(progress, reached_ns=heap[0][0])


def _in_turn(feeds: Sequence[Feed], start_ns: int | None, expected_hz: float | None) -> Iterator[_Progress]:
    """Files that count from their own start: those of the same channels follow one another, the rest run together."""
    turns: dict[int, list[Feed]] = defaultdict(list)
    taken: dict[tuple[str, int], Iterator[int]] = defaultdict(count)
    for feed in feeds:
        channels = [(tap.node, i) for tap in feed.taps for i, column in enumerate(tap.columns) if column is not None]
        turns[max(next(taken[channel]) for channel in channels or [("", 0)])].append(feed)
    shift_ns, end_ns = 0, None
    for _, turn in sorted(turns.items()):
        first_ns = min(feed.table.start_ns for feed in turn)
        if end_ns is None:
            shift_ns = 0 if start_ns is None else start_ns - first_ns
        elif first_ns + shift_ns < end_ns - _MINUTE_NS // 6000:
            shift_ns += math.ceil((end_ns - first_ns - shift_ns) / _MINUTE_NS + 1) * _MINUTE_NS
        for progress in _merged([(f.table.start_ns + shift_ns, _read_feed(f, shift_ns, expected_hz)) for f in turn]):
            end_ns = max([end_ns or first_ns + shift_ns, *(block.end_ns for block, _ in progress.blocks)])
            yield progress


def _read_feed(feed: Feed, shift_ns: int, expected_hz: float | None) -> Iterator[_Progress]:
    table = feed.table
    columns = {feed.thermometer, *dict(feed.slow).values(), *(column for tap in feed.taps for column in tap.columns)}
    wanted = sorted(column for column in columns if column is not None) or [0]
    cadences = [Cadence(str(table.path), tap.node, expected_hz) for tap in feed.taps]
    readings = _Readings(runs=bool(feed.taps))
    slow = [(name, wanted.index(column), _Readings(runs=bool(feed.taps))) for name, column in feed.slow]
    last_ns = table.start_ns + shift_ns
    for chunk in table.read(wanted):
        if shift_ns and chunk.t_ns[-1] >= YEAR_2000_NS:
            set_ns = chunk.t_ns[chunk.t_ns >= YEAR_2000_NS][0]
            raise InputError(f"{table.path}: has no date until {spell(set_ns)}; remove the rows before that")
        t_ns = chunk.t_ns + shift_ns
        progress = _Progress(last_ns := int(t_ns[-1]))
        for tap, cadence in zip(feed.taps, cadences, strict=True):
            progress.blocks += [
                (block, table.path) for block in cadence.push(Chunk(t_ns, _samples(tap, wanted, chunk)))
            ]
            if cadence.held_from_ns is not None:
                progress.reached_ns = min(progress.reached_ns, cadence.held_from_ns)
        if feed.thermometer is not None:
            values = celsius(chunk.values[:, wanted.index(feed.thermometer)], table.columns[feed.thermometer].unit)
            progress.readings += starmap(Temperature, readings.pick(Chunk(t_ns, values)))
        for name, at, picker in slow:
            progress.readings += [
                SlowReading(name, *picked) for picked in picker.pick(Chunk(t_ns, chunk.values[:, at]))
            ]
        yield progress
    yield _Progress(last_ns, [(block, table.path) for cadence in cadences for block in cadence.finish()])


def _samples(tap: Tap, wanted: list[int], chunk: Chunk) -> Floats:
    samples = np.full((len(chunk.t_ns), len(tap.columns)), np.nan, np.float32, order="F")
    with np.errstate(over="ignore"):
        for channel, column in enumerate(tap.columns):
            if column is not None:
                values, gain, offset = chunk.values[:, wanted.index(column)], tap.gains[channel], tap.offsets[channel]
                samples[:, channel] = values if (gain, offset) == (1, 0) else values * gain + offset
    if not -MAX_M_S2 <= samples.min() <= samples.max() <= MAX_M_S2:
        samples[np.abs(samples) > MAX_M_S2] = np.nan
    return samples


@dataclass
class _Readings:
    """Picks a thermometer's or slow channel's first reading in each minute, and in each run of samples."""

    runs: bool
    last_row_ns: int = 0
    due: bool = True  # none has been picked yet in this minute and run

    def pick(self, chunk: Chunk) -> list[tuple[int, float]]:
        t_ns = np.append(self.last_row_ns, chunk.t_ns)
        minutes = t_ns // _MINUTE_NS
        fresh = minutes[1:] != minutes[:-1]
        if self.runs:
            fresh |= t_ns[1:] - t_ns[:-1] > NS_PER_S
        fresh[0] |= self.due
        known = np.flatnonzero(np.isfinite(chunk.values))
        firsts = np.searchsorted(known, np.flatnonzero(fresh))
        firsts = firsts[np.diff(firsts, prepend=-1) > 0]
        self.last_row_ns, self.due = int(t_ns[-1]), bool((firsts == len(known)).any())
        rows = known[firsts[firsts < len(known)]]
        return list(zip(chunk.t_ns[rows].tolist(), chunk.values[rows].tolist(), strict=True))


def _take(pending: _Progress, until_ns: int) -> list[Block | Temperature | SlowReading]:
    """Removes and returns all that lies before a time."""
    by_node: dict[str, list[tuple[Block, Path]]] = defaultdict(list)
    later = []
    for block, path in sorted(pending.blocks, key=lambda found: found[0].t_ns):
        rows = min(max(round((until_ns - block.t_ns) * block.rate_hz / NS_PER_S), 0), len(block.samples))
        head = block if rows == len(block.samples) else replace(block, samples=block.samples[:rows])
        if rows:
            by_node[block.node].append((head, path))
        if head is not block:
            later.append((replace(block, t_ns=head.end_ns, samples=block.samples[rows:]), path))
    events: list[Block | Temperature | SlowReading] = [
        reading for reading in pending.readings if reading.t_ns < until_ns
    ]
    pending.blocks, pending.readings = later, [reading for reading in pending.readings if reading.t_ns >= until_ns]
    for found in by_node.values():
        events += _overlaid(found)
    return sorted(events, key=lambda event: event.t_ns)


def _overlaid(found: list[tuple[Block, Path]]) -> list[Block]:
    """Joins a node's blocks where files cover the same time, with a channel each or with the same samples twice."""
    blocks: list[Block] = []
    last_path = found[0][1]
    for block, path in found:
        if not blocks or (blocks[-1].end_ns - block.t_ns) * block.rate_hz < NS_PER_S / 2:
            blocks.append(block)
            last_path = path
            continue
        under = blocks[-1]
        at = round((block.t_ns - under.t_ns) * under.rate_hz / NS_PER_S)
        samples = np.full((max(len(under.samples), at + len(block.samples)), under.samples.shape[1]), np.nan, "f4")
        samples[: len(under.samples)] = under.samples
        shared = samples[at : at + len(block.samples)]
        differing = (np.abs(shared - block.samples) > 1e-4).any(axis=1).sum()
        slip = abs(block.rate_hz / under.rate_hz - 1) * len(block.samples)
        # A start that a header gives to the second may overlap the file before by that much.
        if differing > block.rate_hz or slip > 0.5:
            clash = f"{last_path} and {path} hold different samples of {block.node} at {spell(block.t_ns)}"
            raise InputError(f"{clash}; leave one out, or if they are two nodes, put each node's name in its file's")
        np.copyto(shared, block.samples, where=np.isnan(shared))
        blocks[-1] = replace(under, samples=samples)
    return blocks
