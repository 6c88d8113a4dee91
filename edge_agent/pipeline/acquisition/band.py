"""The causal Butterworth band that the predictor sees.

scipy.signal designs it, but importing that package adds tens of megabytes to the agent. So the sections of the
default filter are kept here as scipy gave them, and the recursion is unrolled into matrix products.
"""

from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise

import numpy as np

from edge_agent.pipeline.settings import Filter
from firmware_bridge.samples import Bools, Floats

_STRIDE = 64  # samples to a matrix product
USUAL_DESIGN = "high", 4, 0.1
USUAL_SECTIONS = [
    [0.5861849834810703, -1.1723699669621406, 0.5861849834810703, 1.0, -1.0485995763626117, 0.2961403575616696],
    [0.7384130559261755, -1.476826111852351, 0.7384130559261755, 1.0, -1.320913430819426, 0.6327387928852761],
]


@dataclass
class FilterState:
    values: Floats  # the last two samples that entered each section, and that left the last: stages by 2 by channels
    running: Bools  # by channel


def butterworth(settings: Filter, rate_hz: float) -> Floats:
    """Second-order sections, as rows of b0, b1, b2, 1, a1, a2."""
    if settings.band == "raw":
        return np.empty((0, 6))
    design = settings.band, settings.order, settings.cutoff_hz / rate_hz
    return np.array(USUAL_SECTIONS) if design == USUAL_DESIGN else designed(*design)


def designed(band: str, order: int, cycles_per_sample: float) -> Floats:
    from scipy import signal

    roots = signal.butter(order, cycles_per_sample, band, fs=1, output="zpk")
    sections: Floats = signal.zpk2sos(*roots, pairing="keep_odd")
    # Each passes its band unchanged, so that a settled filter holds the same value in every section.
    passed = np.array([1, -1 if band == "high" else 1, 1])
    sections[:, :3] *= (sections[:, 3:] @ passed / (sections[:, :3] @ passed))[:, None]
    return sections


class Band:
    """Carries its state from call to call. After a gap a channel starts settled, so gravity does not ring."""

    def __init__(self, settings: Filter, rate_hz: float, channels: int) -> None:
        self._unrolled = partial(_unrolled, settings, rate_hz)
        self._settled = np.full((len(butterworth(settings, rate_hz)) + 1, 2, 1), float(settings.band != "high"))
        self._settled[0] = 1
        self.state = FilterState(np.zeros((len(self._settled), 2, channels)), np.zeros(channels, bool))

    def restart(self) -> None:
        self.state.running[:] = False

    def apply(self, samples: Floats) -> Floats:
        """Filters the next samples by channels; a NaN stays NaN and is a gap of its channel."""
        state, present = self.state, np.isfinite(samples)
        if present.all() and state.running.all():
            return self._filter(samples, state.values)
        starts = present & ~np.vstack([state.running, present[:-1]])
        edges = sorted({0, *(np.flatnonzero(starts) // samples.shape[1]).tolist(), len(samples)})
        # What a channel is given during its gap is forgotten when it starts again.
        filtered = np.where(present, samples, 0).astype(float)
        for start, end in pairwise(edges):
            np.copyto(state.values, self._settled * filtered[start], where=starts[start])
            filtered[start:end] = self._filter(filtered[start:end], state.values)
        state.running[:] = present[-1]
        filtered[~present] = np.nan
        return filtered

    def _filter(self, samples: Floats, delays: Floats) -> Floats:
        """Updates `delays`."""
        count, channels = samples.shape
        state, whole = delays.reshape(-1, channels), count - count % _STRIDE
        filtered = np.empty((count, channels))
        for start, end, stride in (0, whole, _STRIDE), (whole, count, count - whole):
            if start < end:
                step, held = self._unrolled(stride), len(state)
                # Strides by (delays, then samples) by channels. Only the delays need a loop.
                given = np.empty(((end - start) // stride, held + stride, channels))
                given[:, held:] = samples[start:end].reshape(-1, stride, channels)
                for inputs in given:
                    inputs[:held] = state
                    state = step[:held] @ inputs
                np.matmul(step[held:], given, out=filtered[start:end].reshape(-1, stride, channels))
        delays[:] = state.reshape(delays.shape)
        return filtered


@cache
def _unrolled(settings: Filter, rate_hz: float, count: int) -> Floats:
    """The matrix that takes the delays and `count` samples to the new delays and the filtered samples."""
    sections = butterworth(settings, rate_hz)
    held = 2 * len(sections) + 2
    unit = np.eye(held + count)
    values = np.vstack([unit[:2], unit[held:]])
    delays = [values[-2:]]
    for stage, (b0, b1, b2, _, a1, a2) in enumerate(sections, 1):
        values = np.vstack([unit[2 * stage : 2 * stage + 2], b0 * values[2:] + b1 * values[1:-1] + b2 * values[:-2]])
        for row in range(2, len(values)):
            values[row] -= a1 * values[row - 1] + a2 * values[row - 2]
        delays.append(values[-2:])
    return np.vstack([*delays, values[2:]])
