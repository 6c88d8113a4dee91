"""Mode shapes of one segment, by predicting each sensor from the others in a band around the mode.

The ratio of two sensors' spectra depends on the load, except at a pole, where it is the mode's shape. So each channel
is regressed on the mode's own coordinate with a coefficient that may slope across the band, and read off at the pole.
This uses the loaded part of a passage too, whose strong signal a ring-down lacks.
"""

import numpy as np
from numpy import fft

from edge_agent.pipeline.features.ring_down import Complexes
from edge_agent.pipeline.features.vibration import Vibration
from firmware_bridge.samples import Bools, Floats

_HALF_BAND = 0.08  # as a share of the frequency
_LEAST_HALF_BAND_BINS = 8
_TAPER_S = 0.25
_LOADING = 0.1
_NOISE_BINS = 300


def fast_length(count: int) -> int:
    """The next length with only small factors."""
    step = 1 << max(count.bit_length() - 4, 0)
    return -(-count // step) * step


class Spectrum:
    def __init__(self, vibration: Vibration) -> None:
        count = vibration.values.shape[1]
        tapered = np.zeros((len(vibration.values), fast_length(count)), np.float32)
        tapered[:, :count] = vibration.values
        # A sample that any channel lacks is blanked in all, which keeps their ratios.
        tapered[:, np.flatnonzero(vibration.lost.any(axis=0))] = 0
        edge = min(round(_TAPER_S * vibration.rate_hz), count // 4)
        ramp = np.arange(1, edge + 1) / (edge + 1)
        tapered[:, :edge] *= ramp
        tapered[:, count - edge : count] *= ramp[::-1]
        # Channels by bins. Without a norm, numpy would transform in double precision, which takes twice as long.
        self.bins: Complexes = fft.rfft(tapered, norm="ortho")
        self.power: Floats = np.abs(self.bins) ** 2
        self.bin_hz = vibration.rate_hz / tapered.shape[1]

    def shapes(self, frequency_hz: Floats, damping_ratio: Floats, expected: Floats) -> tuple[Complexes, Floats]:
        """By mode: the shape near `expected`, and the covariance of its real part."""
        (count, width), centre = expected.shape, frequency_hz / self.bin_hz
        half = np.maximum(_HALF_BAND * centre, _LEAST_HALF_BAND_BINS)
        first = np.maximum(np.rint(centre - half), 1).astype(int)
        last = np.minimum(np.rint(centre + half) + 1, self.bins.shape[1]).astype(int)
        bands = [self.bins[:, a:b].astype(complex) for a, b in zip(first.tolist(), last.tolist(), strict=True)]
        parts = [band.view(float) for band in bands]
        spread, unit = np.array([part @ part.T for part in parts]), np.eye(width)
        # Listen to the expected shape and away from the band's other motion.
        loading = _LOADING * spread.trace(axis1=1, axis2=2)[:, None, None] * unit
        listeners = np.linalg.solve(spread + loading, expected[:, :, None])[:, :, 0]
        listeners /= np.vecdot(listeners, expected)[:, None]
        # Modes by regressors by bins: the coordinate's conjugate, and that times the distance from the pole.
        steps = np.arange((last - first).max())
        regressors = np.zeros((count, 2, len(steps)), complex)
        for regressor, listener, part in zip(regressors[:, 0].view(float), listeners, parts, strict=True):
            np.matmul(listener, part, out=regressor[: part.shape[1]])
        np.conjugate(regressors[:, 0], out=regressors[:, 0])
        offsets = (damping_ratio * centre + 1j * (centre - first))[:, None] - 1j * steps
        np.multiply(regressors[:, 0], offsets, out=regressors[:, 1])
        crossed = np.array([own[:, : band.shape[1]] @ band.T for own, band in zip(regressors, bands, strict=True)])
        inverse = np.linalg.inv(np.vecdot(regressors[:, None], regressors[:, :, None]))
        coefficients = inverse @ crossed
        scatter = (spread - (crossed.conj().mT @ coefficients).real) / (last - first - 2)[:, None, None]
        # So few bins would make some direction look exact by chance; none is better than the sensors' noise.
        noise = np.minimum(self._noise(), np.abs(scatter)) * unit
        return coefficients[:, 0], (scatter + noise) * (inverse[:, :1, :1].real / 2)

    def likeness(self, members: Bools) -> float:
        """The least correlation of a node's small peaks and troughs with the others'. Takes channels by nodes."""
        levels = np.log(members.T.astype(np.float32) @ self.power[:, self.power.shape[1] // 8 :] + 1e-30)
        own = levels[:, 3:] - levels[:, :-3]
        others = own.sum(axis=0) - own
        return float((np.vecdot(own, others) / np.sqrt(np.vecdot(own, own) * np.vecdot(others, others))).min())

    def _noise(self) -> Floats:
        """Each channel's mean power between the peaks."""
        power = self.power[:, :: max(self.bins.shape[1] // _NOISE_BINS, 1)]
        rank = power.shape[1] // 10
        noise: Floats = np.partition(power, rank)[:, rank] / -np.log(0.9)
        return noise
