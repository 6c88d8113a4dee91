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

    def shape(self, frequency_hz: float, damping_ratio: float, expected: Floats) -> tuple[Complexes, Floats]:
        """The shape near `expected`, and the covariance of its real part."""
        centre = frequency_hz / self._bin_hz
        half = max(_HALF_BAND * centre, _LEAST_HALF_BAND_BINS)
        first, last = max(round(centre - half), 1), min(round(centre + half) + 1, len(self._bins))
        band = self._bins[first:last]
        spread = (band.conj().T @ band).real
        # Listen to the expected shape and away from the band's other motion.
        listener = np.linalg.solve(spread + _LOADING * np.trace(spread) * np.eye(len(expected)), expected)
        coordinate = band @ (listener / (listener @ expected))
        from_pole = (1j * (np.arange(first, last) - centre) + damping_ratio * centre) / half
        regressors = np.column_stack([coordinate, coordinate * from_pole])
        inverse = np.linalg.inv(regressors.conj().T @ regressors)
        coefficients = inverse @ (regressors.conj().T @ band)
        misfit = band - regressors @ coefficients
        scatter = (misfit.conj().T @ misfit).real / (len(band) - 2)
        # So few bins would make some direction look exact by chance; none is better than the sensors' noise.
        noise = np.minimum(self._noise, np.diag(scatter))
        return coefficients[0], (scatter + np.diag(noise)) * inverse[0, 0].real / 2
