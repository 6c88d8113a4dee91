"""Sharpens poles by fitting decaying sinusoids to a ring-down.

Sensor noise blurs an autoregression's weak and low modes. A fit to the samples themselves does not suffer from that,
but it needs a stretch without load and a start near the answer.
"""

import numpy as np
from numpy import fft
from numpy.typing import NDArray

from firmware_bridge.samples import Floats, Ints

Complexes = NDArray[np.complexfloating]

_MOST_FIRST_ERROR, _BLURRED_ERROR = 0.07, 0.005
_OPTIMISM = 3  # of the fit's standard errors, which take what is left for white noise
_FASTEST_RAD = 1.2  # per sample; faster modes die away too soon, and the autoregression sees them well
_FADE_SAMPLES, _BINS = 128, 1024
_STEPS = 3
_TABLE = 16
_LEAST_DECAY = 1e-4  # per sample


def sharpen(
    samples: Floats, ticks: Ints, exponents: Complexes, error: Floats, shapes: Complexes
) -> tuple[Complexes, Floats]:
    """The exponents per sample and their relative standard errors, replaced where the ring-down shows them better."""
    at = np.flatnonzero(error < _MOST_FIRST_ERROR)
    at = at[error[at].argsort()]
    units = shapes[at] / np.linalg.norm(shapes[at], axis=1, keepdims=True)
    start = _nearest_peaks(samples, ticks, exponents[at], error[at], units)
    # Two poles that were drawn to one peak would share it.
    twins = (np.abs(start.imag / start.imag[:, None] - 1) < 0.02) & (np.abs(units.conj() @ units.T) > 0.6)
    twins |= start.imag == start.imag[:, None]
    single = ~np.tril(twins, -1).any(axis=1)
    at, start = at[single], start[single]
    if not len(at):
        return exponents, error
    sharp, sharp_error = _fit(samples, ticks, start, start.imag * np.minimum(3 * error[at] + 0.002, 0.02))
    better = (_OPTIMISM * sharp_error < error[at]) & (np.abs(np.abs(sharp / exponents[at]) - 1) < 4 * error[at])
    better &= start.imag < _FASTEST_RAD
    exponents, error = exponents.copy(), error.copy()
    exponents[at[better]], error[at[better]] = sharp[better], _OPTIMISM * sharp_error[better]
    return exponents, error


def _nearest_peaks(samples: Floats, ticks: Ints, exponents: Complexes, error: Floats, units: Complexes) -> Complexes:
    """Starts for the fit. A blurred pole moves to the peak of its own shape's spectrum."""
    faded = np.zeros((ticks[-1] + 1, samples.shape[1]))
    faded[ticks] = samples * np.exp(-ticks / _FADE_SAMPLES)[:, None]
    spectra = np.abs(fft.rfft(faded, _BINS, axis=0) @ units.conj().T)
    bins = 2 * np.pi * fft.rfftfreq(_BINS)
    likely = np.abs(bins[:, None] / exponents.imag - 1) < 2.5 * error
    blurred = (error > _BLURRED_ERROR) & likely.any(axis=0)
    turn = np.where(blurred, bins[np.argmax(spectra * likely, axis=0)], exponents.imag)
    start: Complexes = exponents.real.clip(-np.where(blurred, 0.025, 0.05) * turn, -0.002 * turn) + 1j * turn
    return start


def _fit(samples: Floats, ticks: Ints, exponents: Complexes, leeway: Floats) -> tuple[Complexes, Floats]:
    """Gauss-Newton on the exponents alone, each held to within about `leeway` of its start."""
    count, start = len(exponents), exponents
    waves, rest = slice(2 * count + 1), slice(2 * count + 1, None)
    columns = np.ones((len(ticks), 4 * count + 1 + samples.shape[1]))
    columns[:, 4 * count + 1 :] = samples
    hold = np.diag(np.repeat(leeway, 2) ** -2.0)
    coarse, fine, times = np.arange(0, ticks[-1] + 1, _TABLE), np.arange(_TABLE), ticks[:, None].astype(float)
    for _ in range(_STEPS):
        # Two short tables of powers give all the others with one product.
        powers = np.exp(np.outer(coarse, exponents))[:, None] * np.exp(np.outer(fine, exponents))
        powers = powers.reshape(-1, count)[ticks].view(float)
        columns[:, : 2 * count], columns[:, 2 * count + 1 : 4 * count + 1] = powers, powers * times
        gram = columns.T @ columns
        fitted = np.linalg.solve(gram[waves, waves] + 1e-3 * np.eye(2 * count + 1), gram[waves, rest])
        left = gram[rest, rest] - gram[rest, waves] @ fitted
        noise = np.trace(left[2 * count :, 2 * count :]) / samples.size + 1e-18
        cosines, sines = fitted[:-1:2, 2 * count :], fitted[1:-1:2, 2 * count :]
        # How each pole's two waves, times the tick, mix into its slopes by decay and by frequency.
        mixing = np.concatenate([cosines, sines, sines, -cosines], axis=1).reshape(4 * count, -1)
        overlap = left[: 2 * count, : 2 * count].reshape(count, 1, 2, count, 1, 2)
        products = (mixing @ mixing.T).reshape(count, 2, 2, count, 2, 2) * overlap
        products = products[:, :, 0] + products[:, :, 1]
        curvature = (products[..., 0] + products[..., 1]).reshape(2 * count, 2 * count)
        pull = (mixing.reshape(count, 2, -1) @ left[: 2 * count, 2 * count :].reshape(count, -1, 1)).ravel()
        covariance = np.linalg.inv(curvature / noise + hold)
        exponents = exponents + (covariance @ (pull / noise - hold @ (exponents - start).view(float))).view(complex)
        exponents = np.minimum(exponents.real, -_LEAST_DECAY) + 1j * exponents.imag
    error = np.sqrt(np.abs(np.diag(covariance)[1::2])) / np.abs(exponents)
    return exponents, error
