"""The causal Butterworth band that the predictor sees.

scipy.signal designs it, but importing that package adds tens of megabytes to the agent. So the sections of the
default filter are kept here as scipy gave them, and the recursion is unrolled into matrix products.
"""

from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import pairwise

import numpy as np

from edge_agent.pipeline.acquisition.grid import zeroed
from edge_agent.pipeline.settings import Filter
from firmware_bridge.samples import Bools, Floats

_STRIDE = 32  # samples to a matrix product
_FORGOTTEN = 1e-18  # a share of the delays that is below rounding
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

    @property
    def memory(self) -> int:
        """After so many samples, how the filter started shows no more."""
        return _STRIDE << len(self._stride[2])

    def restart(self) -> None:
        self.state.running[:] = False

    def apply(self, samples: Floats, out: Floats | None = None) -> Floats:
        """Filters the next samples by channels; a NaN stays NaN and is a gap of its channel."""
        state, present = self.state, np.isfinite(samples)
        out = np.empty(samples.shape) if out is None else out
        if present.all():
            if not state.running.all():
                np.copyto(state.values, self._settled * samples[0], where=~state.running)
                state.running[:] = True
            self._filter(samples, out)
            return out
        starts = present.copy("K")
        starts[0] &= ~state.running
        starts[1:] &= ~present[:-1]
        edges = sorted({0, *np.flatnonzero(starts.any(axis=1)).tolist(), len(samples)})
        # What a channel is given during its gap is forgotten when it starts again.
        filled = zeroed(samples)
        for start, end in pairwise(edges):
            np.copyto(state.values, self._settled * filled[start], where=starts[start])
            self._filter(filled[start:end], out[start:end])
        state.running[:] = present[-1]
        np.copyto(out, np.nan, where=~present)
        return out

    def _filter(self, samples: Floats, out: Floats) -> None:
        count, channels = samples.shape
        delays, whole = self.state.values.reshape(-1, channels), count - count % _STRIDE
        if count > 2 * _STRIDE:
            delays = self._by_strides(delays, samples[:whole], out[:whole])
            samples, out = samples[whole:], out[whole:]
        if len(samples):
            stepped = self._unrolled(len(samples)) @ np.concatenate([delays, samples])
            delays, out[:] = stepped[: len(delays)], stepped[len(delays) :]
        self.state.values[:] = delays.reshape(self.state.values.shape)

    def _by_strides(self, delays: Floats, samples: Floats, out: Floats) -> Floats:
        """Filters many whole strides at once, and returns the delays after them."""
        (held, channels), (to_delays, to_out, carries) = delays.shape, self._stride
        given = np.empty((len(samples) // _STRIDE, channels, held + _STRIDE))  # each stride's delays, then its samples
        given[:, :, held:] = samples.reshape(-1, _STRIDE, channels).swapaxes(1, 2)
        rows = given.reshape(-1, held + _STRIDE)
        # The delays before each stride are a linear recurrence, which is summed by doubling its reach (a prefix scan).
        before = np.concatenate([delays.T, rows[:, held:] @ to_delays])
        for doubling, carry in enumerate(carries[: len(given).bit_length()]):
            before[channels << doubling :] += before[: -(channels << doubling)] @ carry
        rows[:, :held] = before[:-channels]
        out.reshape(-1, _STRIDE, channels).swapaxes(1, 2)[:] = (rows @ to_out).reshape(-1, channels, _STRIDE)
        return before[-channels:].T

    @cached_property
    def _stride(self) -> tuple[Floats, Floats, list[Floats]]:
        """For rows: from a stride's samples to the delays, to its output, and the delays over 1, 2, 4, ... strides."""
        step, held = self._unrolled(_STRIDE).T, 2 * len(self._settled)
        carries: list[Floats] = []
        carry = step[:held, :held].copy()
        while np.abs(carry).max() > _FORGOTTEN and len(carries) < 32:
            carries.append(carry)
            carry = carry @ carry
        return step[held:, :held].copy(), step[:, held:].copy(), carries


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
