"""Cuts the rows of a group into what gets scored: passages, windows or captures."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from edge_agent.pipeline.acquisition.grid import SAMPLES, Grid, Rows
from edge_agent.pipeline.acquisition.peaks import Peaks
from edge_agent.pipeline.acquisition.trigger import FRAME_S, Trigger
from edge_agent.pipeline.messages import Strain
from edge_agent.pipeline.settings import Segments
from firmware_bridge.samples import Floats

# A lost packet should not split a passage or a window.
_BRIDGED_GAP_S = 2.0
_LEAD_FRAMES = 8
# A passage starts at twice the quiet's amplitude for two seconds, or at much more for one.
_LOUD, _LOUD_FRAMES = 3.7, 4
_VERY_LOUD, _VERY_LOUD_FRAMES = 20.0, 2
_QUIET, _QUIET_FRAMES = 3.0, 6
# It must also stand out from the last seconds, or an idling engine would start one passage after another.
_OVER_BACKGROUND, _BACKGROUND_FRAMES = 2.2, 6


@dataclass(frozen=True)
class Segment:
    """Arrays are samples by channels in m/s2, NaN where missing."""

    t_ns: int
    end_ns: int
    rate_hz: float
    channels: tuple[str, ...]
    samples: Floats
    nearest: Floats  # the sensors' own values, without interpolation
    filtered: Floats
    temperature: float | None
    boot: str | None
    lap: int = 0  # the number of clock steps, where one of them has made this time come round again
    peaks: Peaks | None = None
    slow: dict[str, float] = field(default_factory=dict)  # the fresh values of the slow channels
    number: int | None = None  # as in `Kept`
    strain: dict[str, Strain] = field(default_factory=dict)

    @property
    def era(self) -> str | None:
        """What tells it from another segment of the same time."""
        return f"{self.boot} {self.lap}" if self.lap else self.boot


@dataclass
class Run:
    """Rows since the last gap that are not yet in a segment."""

    held: list[Rows] = field(default_factory=list)
    end: int = 0
    start: int | None = None  # of the open segment
    judged: int = 0  # the trigger has seen the ticks before this
    loud: int = 0  # counts of consecutive frames
    very_loud: int = 0
    quiet: int = 0
    background: float = 1.0  # the recent loudness between passages


class Segmenter:
    def __init__(self, settings: Segments, grid: Grid, channels: int) -> None:
        self.trigger = Trigger(channels) if settings.mode == "passage" else None
        self._frame = max(grid.ticks(FRAME_S), 2)
        self._longest = grid.ticks(settings.window_s if settings.mode == "window" else settings.max_s)
        self._bridged = 0 if settings.mode == "capture" else grid.ticks(_BRIDGED_GAP_S)
        self.state: Run | None = None

    def push(self, rows: Rows) -> Iterator[Rows]:
        yield from self.reach(rows.tick)
        run = self.state = self.state or Run(end=rows.tick, judged=rows.tick)
        if rows.tick > run.end:
            run.held.append(Rows.missing(run.end, rows.tick, rows.values.shape[2]))
        run.held.append(rows)
        run.end = rows.end
        yield from self._passages(run, self.trigger) if self.trigger else self._stretches(run)

    def reach(self, tick: int) -> Iterator[Rows]:
        """No more rows will come before this tick."""
        if self.state and tick > self.state.end + self._bridged:
            yield from self.close()

    @property
    def least_ticks_left(self) -> float:
        """How many more rows it takes, at the least, to end the open segment."""
        if (run := self.state) is None or run.start is None:
            return math.inf
        ring_down = run.judged + (_QUIET_FRAMES - run.quiet) * self._frame if self.trigger else math.inf
        return min(run.start + self._longest, ring_down) - run.end

    def close(self) -> Iterator[Rows]:
        run, self.state = self.state, None
        if run and run.start is not None and run.start < run.end:
            yield _join(run.held, run.start, run.end)

    def _stretches(self, run: Run) -> Iterator[Rows]:
        if run.start is None:
            run.start = run.held[0].tick
        while run.end >= run.start + self._longest:
            yield _cut(run, run.start, run.start + self._longest)
            run.start += self._longest

    def _passages(self, run: Run, trigger: Trigger) -> Iterator[Rows]:
        count = (run.end - run.judged) // self._frame
        if not count:
            return
        samples = _join(run.held, run.judged, run.judged + count * self._frame).values[:, SAMPLES]
        for loudness in trigger.loudness(samples.T.reshape(-1, count, self._frame)).tolist():
            run.judged += self._frame
            run.loud = run.loud + 1 if loudness > max(_LOUD, _OVER_BACKGROUND * run.background) else 0
            if loudness < _LOUD:
                run.background += (loudness - run.background) / _BACKGROUND_FRAMES
            run.very_loud = run.very_loud + 1 if loudness > _VERY_LOUD else 0
            run.quiet = run.quiet + 1 if loudness < _QUIET else 0
            if run.start is None:
                if run.loud >= _LOUD_FRAMES or run.very_loud >= _VERY_LOUD_FRAMES:
                    run.start = max(run.judged - (run.loud + _LEAD_FRAMES) * self._frame, run.held[0].tick)
            elif run.quiet >= _QUIET_FRAMES or run.judged - run.start >= self._longest:
                yield _cut(run, run.start, run.judged)
                run.start = None
        if run.start is None:
            _forget(run, run.judged - (_LOUD_FRAMES + _LEAD_FRAMES) * self._frame)


def _join(held: list[Rows], start: int, end: int) -> Rows:
    first = len(held) - 1
    while held[first].tick > start:
        first -= 1
    parts = [rows.between(start, end) for rows in held[first:] if rows.tick < end]
    if len(parts) == 1:
        return parts[0]
    boot = next((rows.boot for rows in parts if rows.boot), None)
    return Rows(start, np.concatenate([rows.values for rows in parts]), boot)


def _cut(run: Run, start: int, end: int) -> Rows:
    rows = _join(run.held, start, end)
    _forget(run, end)
    return rows


def _forget(run: Run, before: int) -> None:
    run.held = [
        rows if rows.tick >= before else rows.between(before, rows.end) for rows in run.held if rows.end > before
    ]
