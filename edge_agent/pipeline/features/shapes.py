"""Mode shapes of one segment, by predicting each sensor from the others in a band around the mode.

The ratio of two sensors' spectra depends on the load, except at a pole, where it is the mode's shape. So each channel
is regressed on the mode's own coordinate with a coefficient that may slope across the band, and read off at the pole.
This uses the loaded part of a passage too, whose strong signal a ring-down lacks.
"""

import numpy as np
from numpy import fft

from edge_agent.pipeline.features.ring_down import Complexes
from firmware_bridge.samples import Floats

_HALF_BAND = 0.08  # as a share of the frequency
_LEAST_HALF_BAND_BINS = 8
_TAPER_S = 0.25
_LOADING = 0.1


class Spectrum:
    def __init__(self, vibration: Floats, rate_hz: float) -> None:
        # A row that any channel lacks is blanked in all, which keeps their ratios.
        tapered = np.where(np.isnan(vibration).any(axis=1, keepdims=True), 0, vibration)
        ramp = np.linspace(0, 1, min(round(_TAPER_S * rate_hz), len(tapered) // 4) + 2)[1:-1, None]
        tapered[: len(ramp)] *= ramp
        tapered[len(tapered) - len(ramp) :] *= ramp[::-1]
        step = 1 << max(len(tapered).bit_length() - 4, 0)  # a length with only small factors
        length = -(-len(tapered) // step) * step
        self._bins = fft.rfft(tapered, length, axis=0)
        self._bin_hz = rate_hz / length
        power = self._bins.real**2 + self._bins.imag**2
        self._noise = np.partition(power, len(power) // 10, axis=0)[len(power) // 10] / -np.log(0.9)

    def shapes(self, frequency_hz: Floats, damping_ratio: Floats, expected: Floats) -> tuple[Complexes, Floats]:
        """By mode: the shape near `expected`, and the covariance of its real part."""
        centre, unit = frequency_hz[:, None] / self._bin_hz, np.eye(expected.shape[1])
        half = np.maximum(_HALF_BAND * centre, _LEAST_HALF_BAND_BINS)
        first, last = np.maximum(np.rint(centre - half), 1), np.minimum(np.rint(centre + half) + 1, len(self._bins))
        at = (first + np.arange((last - first).max())).astype(int)
        # Modes by bins by channels. Zeros fill up the narrower bands.
        band = self._bins.take(at, axis=0, mode="clip") * (at < last)[:, :, None]
        spread = (band.conj().mT @ band).real
        # Listen to the expected shape and away from the band's other motion.
        loading = _LOADING * np.trace(spread, axis1=1, axis2=2)[:, None, None] * unit
        listener = np.linalg.solve(spread + loading, expected[:, :, None])
        coordinate = band @ (listener / (expected[:, None] @ listener))
        from_pole = (1j * (at - centre) + damping_ratio[:, None] * centre) / half
        regressors = np.concatenate([coordinate, coordinate * from_pole[:, :, None]], axis=2)
        inverse = np.linalg.inv(regressors.conj().mT @ regressors)
        coefficients = inverse @ (regressors.conj().mT @ band)
        misfit = band - regressors @ coefficients
        scatter = (misfit.conj().mT @ misfit).real / (last - first - 2)[:, :, None]
        # So few bins would make some direction look exact by chance; none is better than the sensors' noise.
        noise = np.minimum(self._noise, scatter) * unit
        return coefficients[:, 0], (scatter + noise) * inverse[:, :1, :1].real / 2
