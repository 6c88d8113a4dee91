"""The causal Butterworth band that the predictor sees.

scipy.signal designs it, but importing that package adds tens of megabytes to the agent. So the sections of the
default filter are kept here as scipy gave them, and the recursion is left to LAPACK.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from edge_agent.pipeline.settings import Filter
from firmware_bridge.samples import Bools, Floats

USUAL_DESIGN = "high", 4, 0.1
USUAL_SECTIONS = [
    [0.5861849834810703, -1.1723699669621406, 0.5861849834810703, 1.0, -1.0485995763626117, 0.2961403575616696],
    [0.7384130559261755, -1.476826111852351, 0.7384130559261755, 1.0, -1.320913430819426, 0.6327387928852761],
]


@dataclass
class Delays:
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
