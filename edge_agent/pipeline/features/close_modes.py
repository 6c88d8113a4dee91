"""Parts low modes of like shape, which a short memory and a spectrum's peaks both take for one.

Windows of many cycles span one plane for each mode that rings, and each plane turns at its mode's own rate (ESPRIT;
Roy and Kailath 1989).
"""

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.samples import Floats, Ints

_HIGHEST_RAD, _CLEAN_RAD = 2.0, 2.5  # per decimated sample: of the highest close mode, and of what is given
_DIRECTIONS, _LAGS = 2, 18
_FILTER_SPAN = 3  # decimated samples
_ABOVE_NOISE = 6  # times the median power of all the windows' directions
_MOST_STATES = 10
_MOST_DAMPING = 0.1


def close_exponents(samples: Floats, ticks: Ints, highest_rad: float) -> tuple[NDArray[np.complexfloating], float]:
    """The exponents of a ring-down's low poles, and the frequency up to which they are all there; both per sample.

    `samples` are channels by ticks, and `highest_rad` is the frequency of the highest mode to be parted.
    """
    step = max(int(_HIGHEST_RAD / highest_rad), 1)
    taps = np.hanning(_FILTER_SPAN * step + 2)[1:-1]
    if (count := (ticks[-1] + 1 - len(taps)) // step + 1) < 3 * _LAGS:
        return np.empty(0, complex), 0.0
    filled = np.full((ticks[-1] + 1, len(samples)), np.nan)
    filled[ticks] = samples.T - samples.sum(axis=1) / len(ticks)
    slow = taps @ filled[step * np.arange(count)[:, None] + np.arange(len(taps))]
    heard = slow[np.isfinite(slow[:, 0])]
    slow = slow @ np.linalg.eigh(heard.T @ heard).eigenvectors[:, -_DIRECTIONS:]
    width = slow.shape[1]
    windows = slow[np.arange(count - _LAGS + 1)[:, None] + np.arange(_LAGS)].reshape(-1, _LAGS * width)
    if len(windows := windows[np.isfinite(windows.sum(axis=1))]) < windows.shape[1]:
        return np.empty(0, complex), 0.0
    powers, directions = np.linalg.eigh(windows.T @ windows)
    planes = (int(np.count_nonzero(powers > _ABOVE_NOISE * powers[len(powers) // 2])) + 1) // 2
    span = directions[:, len(powers) - min(2 * planes, _MOST_STATES) :]
    roots = np.linalg.eigvals(np.linalg.solve(span[:-width].T @ span[:-width], span[:-width].T @ span[width:]))
    exponents = np.log(roots[roots.imag > 0].astype(complex))
    return exponents[
        (exponents.imag < _CLEAN_RAD) & (-exponents.real < _MOST_DAMPING * exponents.imag)
    ] / step, _CLEAN_RAD / step
