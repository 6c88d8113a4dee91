"""Puts one node's samples, in order, onto the site's grid."""

import math
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edge_agent.pipeline.acquisition.grid import SNAP_NS, Grid, Rows
from firmware_bridge.samples import NS_PER_S, Block, Floats, Ints

_LOBES = 12
_KAISER_BETA = 7.0
_PHASES = 1024  # per sample of the slower rate
_VALUES_AT_ONCE = 1 << 20


@dataclass
class Resampler:
    """An unbroken run of one node. Samples on the grid pass unchanged; others go through a windowed sinc."""

    next_tick: int
    boot: str | None
    rate_hz: float
    # The samples that later ticks still need; empty while the run is on the grid.
    times_ns: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    samples: Floats = field(default_factory=lambda: np.empty((0, 0), np.float32))

    def push(self, grid: Grid, block: Block) -> Rows:
        if not len(self.times_ns) and _on_grid(grid, block):
            rows = Rows(grid.first_tick(block.t_ns), block.samples[:, None], block.boot)  # one layer stands for both
            self.next_tick = rows.end
            return rows
        reach = self._reach(grid)
        if len(self.times_ns):
            self._append(block.t_ns, block.rate_hz, block.samples)
        else:
            self.times_ns = block.t_ns - _offsets_ns(reach + 1, block.rate_hz)[:0:-1]
            self.samples = block.samples[:1].repeat(reach, axis=0)
            self._append(block.t_ns, block.rate_hz, block.samples)
        return self._interpolate(grid, grid.first_tick(int(self.times_ns[-reach - 1])))

    def finish(self, grid: Grid) -> Rows | None:
        """The last ticks, which were waiting for samples that will not come."""
        if not len(self.times_ns):
            return None
        last_ns = int(self.times_ns[-1])
        padding = self.samples[-1:].repeat(self._reach(grid) + 1, axis=0)
        self._append(last_ns + round(NS_PER_S / self.rate_hz), self.rate_hz, padding)
        return self._interpolate(grid, grid.first_tick(last_ns + 2 * SNAP_NS))

    def _reach(self, grid: Grid) -> int:
        return math.ceil(_LOBES / _bandwidth(grid.rate_hz, self.rate_hz))

    def _append(self, t_ns: int, rate_hz: float, samples: Floats) -> None:
        self.times_ns = np.concatenate([self.times_ns, t_ns + _offsets_ns(len(samples), rate_hz)])
        self.samples = np.concatenate([self.samples, samples])

    def _interpolate(self, grid: Grid, end: int) -> Rows:
        start, reach = self.next_tick, self._reach(grid)
        values = np.empty((max(end - start, 0), 2, self.samples.shape[1]), np.float32)
        if not len(values):
            return Rows(start, values, self.boot)
        origin_ns = grid.time_ns(start)
        wanted_ns = np.arange(len(values)) * (NS_PER_S / grid.rate_hz)
        position = np.interp(wanted_ns, self.times_ns - origin_ns, np.arange(len(self.times_ns)))
        position = position.clip(reach - 1, None)
        before = position.astype(np.intp)
        kernels = _kernels(_bandwidth(grid.rate_hz, self.rate_hz))
        windows = sliding_window_view(self.samples, 2 * reach, axis=0)
        step = max(1, _VALUES_AT_ONCE // windows[0].size)
        for at in range(0, len(values), step):
            part = slice(at, at + step)
            phase = np.rint((position[part] - before[part]) * (len(kernels) - 1)).astype(np.intp)
            values[part, 0] = np.einsum("nck,nk->nc", windows[before[part] - reach + 1], kernels[phase])
        values[:, 1] = self.samples[np.rint(position).astype(np.intp)]
        keep = max(before[-1] - reach, 0)
        self.times_ns, self.samples = self.times_ns[keep:].copy(), self.samples[keep:].copy()
        self.next_tick = end
        return Rows(start, values, self.boot)


def _on_grid(grid: Grid, block: Block) -> bool:
    slip_ns = abs(1 / block.rate_hz - 1 / grid.rate_hz) * len(block.samples) * NS_PER_S
    return slip_ns <= SNAP_NS and grid.holds(block.t_ns)


def _offsets_ns(count: int, rate_hz: float) -> Ints:
    offsets_ns: Ints = np.rint(np.arange(count) * (NS_PER_S / rate_hz)).astype(np.int64)
    return offsets_ns


def _bandwidth(grid_hz: float, node_hz: float) -> float:
    """The share of the node's band that is kept. Two figures suffice, and let nodes share their kernels."""
    return float(f"{min(1.0, grid_hz / node_hz):.2g}")


@cache
def _kernels(bandwidth: float) -> Floats:
    reach = math.ceil(_LOBES / bandwidth)
    distance = np.arange(1 - reach, reach + 1) - np.linspace(0, 1, math.ceil(_PHASES * bandwidth) + 1)[:, None]
    kernels = np.sinc(bandwidth * distance) * np.i0(_KAISER_BETA * np.sqrt(1 - (distance / reach) ** 2))
    # Each sums to one, so that gravity comes through without a ripple.
    normalised: Floats = kernels / kernels.sum(axis=1, keepdims=True)
    return normalised
