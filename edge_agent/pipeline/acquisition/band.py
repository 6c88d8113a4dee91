"""The causal Butterworth band that the predictor sees.

It gives what scipy.signal's `butter` and `sosfilt` give. Importing that package would add 26 MB to the agent.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from edge_agent.pipeline.settings import Filter
from firmware_bridge.samples import Bools, Floats


@dataclass
class Delays:
    values: Floats  # the last two samples that entered each section, and that left the last: stages by 2 by channels
    running: Bools  # by channel


def butterworth(settings: Filter, rate_hz: float) -> Floats:
    """Second-order sections by the bilinear transform, as rows of b0, b1, b2, 1, a1, a2."""
    if settings.band == "raw":
        return np.empty((0, 6))
    order, warped = settings.order, np.tan(np.pi * settings.cutoff_hz / rate_hz)
    # The analogue s and the cut-off, each times (1 + 1/z), as polynomials in 1/z.
    s, cut = np.array([1.0, -1.0]), np.array([warped, warped])
    passed = s if settings.band == "high" else cut
    sections = [np.r_[passed, 0, s + cut, 0]] * (order % 2)
    for pair in reversed(range(order // 2)):
        damping = 2 * np.sin(np.pi * (2 * pair + 1) / (2 * order))
        poles = np.convolve(s, s + damping * cut) + np.convolve(cut, cut)
        sections.append(np.r_[np.convolve(passed, passed), poles])
    return np.array([section / section[3] for section in sections])


class Band:
    """Carries its state from call to call. After a gap a channel starts settled, so gravity does not ring."""

    def __init__(self, settings: Filter, rate_hz: float, channels: int) -> None:
        self._sections = butterworth(settings, rate_hz)
        self._settled = np.full((len(self._sections) + 1, 2, 1), float(settings.band != "high"))
        self._settled[0] = 1
        self.state = Delays(np.zeros((len(self._settled), 2, channels)), np.zeros(channels, bool))

    def restart(self) -> None:
        self.state.running[:] = False

    def apply(self, samples: Floats) -> Floats:
        """Filters the next samples by channels; a NaN stays NaN and is a gap of its channel."""
        state, present = self.state, np.isfinite(samples)
        if not present.all():
            return np.hstack([self._apply_with_gaps(c, samples[:, [c]]) for c in range(samples.shape[1])])
        if not state.running.all():
            state.values = np.where(state.running, state.values, self._settled * samples[0])
            state.running[:] = True
        return self._filter(samples, state.values)

    def _apply_with_gaps(self, channel: int, samples: Floats) -> Floats:
        state, present = self.state, np.isfinite(samples[:, 0])
        filtered, delays = np.full(samples.shape, np.nan), state.values[:, :, channel : channel + 1]
        for start, end in np.flatnonzero(np.diff(present, prepend=False, append=False)).reshape(-1, 2):
            if start or not state.running[channel]:
                delays[:] = self._settled * samples[start]
            filtered[start:end] = self._filter(samples[start:end], delays)
        state.running[channel] = present[-1]
        return filtered

    def _filter(self, samples: Floats, delays: Floats) -> Floats:
        """Updates `delays`. Each section's recursion is a banded triangular system, which LAPACK solves."""
        values = np.empty((len(samples) + 2, samples.shape[1]), order="F")
        values[:2], values[2:] = delays[0], samples
        delays[0] = values[-2:]
        for stage, (b0, b1, b2, _, a1, a2) in enumerate(self._sections.tolist(), 1):
            values[2:] = b0 * values[2:] + b1 * values[1:-1] + b2 * values[:-2]
            values[:2] = delays[stage]
            bands = np.empty((3, len(values)), order="F")
            bands[1], bands[2] = a1, a2
            bands[1, 0] = 0  # the second row is given, not solved for
            values = lapack.dtbtrs(bands, values, uplo="L", diag="U", overwrite_b=True)[0]
            delays[stage] = values[-2:]
        return values[2:]
