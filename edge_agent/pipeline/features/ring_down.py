"""Sharpens poles by fitting decaying sinusoids to a ring-down.

Sensor noise blurs an autoregression's weak and low modes. A fit to the samples themselves does not suffer from that,
but it needs a stretch without load and a start near the answer.
"""

from typing import NamedTuple

import numpy as np
from numpy import fft
from numpy.typing import NDArray

from edge_agent.pipeline.features.close_modes import close_exponents
from firmware_bridge.samples import Floats, Ints

Complexes = NDArray[np.complexfloating]

_MOST_FIRST_ERROR, _BLURRED_ERROR = 0.07, 0.005
_OPTIMISM = 3  # of the fit's standard errors, which take what is left for white noise
_FASTEST_RAD = 1.2  # per sample; faster modes die away too soon, and the autoregression sees them well
_FADE_SAMPLES, _BINS = 128, 1024
_PEAK_BINS, _LEAST_PROMINENCE = 8, 3  # on each side, and times the least power among them
_BINS_RAD = np.arange(0, _FASTEST_RAD + 0.1, 2 * np.pi / _BINS)
_MOST_STEPS = 3
_SETTLED = 2.0  # standard errors, in the last step
_LEAST_DECAY = 1e-4  # per sample
_FADED = -20.0  # the exponent below which a wave is as good as gone, and float32 would soon turn slow
_ROUNDING = 1e-6  # of the samples' power, in float32


class Roots(NamedTuple):
    """Poles, in the units of the samples."""

    exponents: Complexes  # per sample
    error: Floats  # standard error of the frequency, as a share of it
    amplitude: Floats
    shapes: Complexes  # poles by channels, of unit length


def sharpen(samples: Floats, ticks: Ints, roots: Roots, close_rad: float = 0.0) -> Roots:
    """Replaces those that the ring-down shows better, and adds its other peaks. `samples` are channels by ticks.

    Modes of like shape may lie close together up to `close_rad` per sample.
    """
    spectra = _spectra(samples, ticks)
    peaks = _peaks(spectra)
    if close_rad:
        roots, peaks = _parted(roots, peaks, *close_exponents(samples, ticks, close_rad))
    clear, slow = roots.error < _MOST_FIRST_ERROR, roots.exponents.imag < _FASTEST_RAD
    at, known = (clear & slow).nonzero()[0], len(roots.error)
    at = np.concatenate([at[roots.error[at].argsort()], np.arange(known, known + len(peaks.error))])
    exponents, error, amplitude, shapes = Roots._make(map(np.concatenate, zip(roots, peaks, strict=True)))
    if not len(at):
        return roots
    start, blurred = exponents[at], error[at] > _BLURRED_ERROR
    if (vague := blurred & (at < known)).any():
        # Each moves to the peak of its own shape's spectrum.
        turn = start.imag[vague, None]
        likely = np.abs(_BINS_RAD - turn) < 2.5 * error[at[vague], None] * turn + _BINS_RAD[1]
        start.imag[vague] = _BINS_RAD[(np.abs(shapes[at[vague]].conj() @ spectra) * likely).argmax(axis=1)]
    start.real = np.minimum(np.maximum(start.real, np.where(blurred, -0.025, -0.05) * start.imag), -0.002 * start.imag)
    # Two starts on one peak would share it.
    apart, units = np.abs(start.imag - start.imag[:, None]), shapes[at]
    twins = (apart < 0.02 * start.imag + _BINS_RAD[1]) & (np.abs(units.conj() @ units.T) > 0.6) | (apart == 0)
    single = twins.argmax(axis=1) == np.arange(len(at))
    at, start, blurred = at[single], start[single], blurred[single]
    leeway = start.imag * np.minimum(3 * error[at] + 0.002, 0.02)
    sharp = _fit(samples, ticks.astype(np.float32), start, leeway, roots.exponents[clear & ~slow])
    better = (sharp.error < error[at]) & (np.abs(np.abs(sharp.exponents / exponents[at]) - 1) < 4 * error[at])
    exponents[at[better]], error[at[better]] = sharp.exponents[better], sharp.error[better]
    shapes[at[better & blurred]] = sharp.shapes[better & blurred]
    new = better & (at >= known)
    amplitude[at[new]] = sharp.amplitude[new]
    kept = amplitude > 0
    return Roots(exponents[kept], error[kept], amplitude[kept], shapes[kept])


def _parted(roots: Roots, peaks: Roots, close: Complexes, below_rad: float) -> tuple[Roots, Roots]:
    """The `close` exponents take the place of all below that frequency, as starts with no amplitude or shape yet."""
    roots, peaks = (Roots._make(part[each.exponents.imag > below_rad] for part in each) for each in (roots, peaks))
    none = np.zeros(len(close))
    starts = close, none + 4 * _BLURRED_ERROR, none, np.zeros((len(close), roots.shapes.shape[1]))
    return roots, Roots._make(map(np.concatenate, zip(starts, peaks, strict=True)))


def _spectra(samples: Floats, ticks: Ints) -> Complexes:
    """Channels by bins. Fading the end away leaves the peaks without side lobes."""
    faded = np.zeros((len(samples), max(_BINS, ticks[-1] + 1)))
    faded[:, ticks] = (samples - samples.sum(axis=1, keepdims=True) / len(ticks)) * np.exp(ticks / -_FADE_SAMPLES)
    return fft.rfft(faded, _BINS)[:, : len(_BINS_RAD)]


def _peaks(spectra: Complexes) -> Roots:
    """Starts for the fit, with no amplitude yet. A short memory blurs a low mode away, or two of them into one."""
    power = np.vecdot(spectra.T, spectra.T).real
    # Noise alone reaches this many times its median in about one spectrum in a hundred.
    floor = np.partition(power, len(power) // 2)[len(power) // 2] * (1 + 2.6 / len(spectra) ** 0.5) ** 2
    at = ((power[1:-1] > floor) & (power[1:-1] > np.maximum(power[:-2], power[2:]))).nonzero()[0] + 1
    at = at[(at >= _PEAK_BINS) & (at < len(power) - _PEAK_BINS)]
    around = power[at[:, None] + np.arange(-_PEAK_BINS, _PEAK_BINS + 1)]
    feet = np.maximum(around[:, :_PEAK_BINS].min(axis=1), around[:, -_PEAK_BINS:].min(axis=1))
    at = at[(around.argmax(axis=1) == _PEAK_BINS) & (power[at] > _LEAST_PROMINENCE * feet)]
    shapes = (spectra[:, at] / np.sqrt(power[at])).T
    return Roots((1j - 0.015) * _BINS_RAD[at], np.full(len(at), 2 * _BLURRED_ERROR), np.zeros(len(at)), shapes)


def _fit(samples: Floats, times: Floats, start: Complexes, leeway: Floats, others: Complexes) -> Roots:
    """Gauss-Newton on the exponents alone (Kaufman's variable projection), each held to about `leeway` of its start.

    The `others` ring too, and are taken as they are.
    """
    count, linear = 2 * len(start), 2 * len(start) + 2 * len(others) + 1
    # The cosines and sines of the poles, those of the others, a constant, the first ones times the tick, the samples.
    rows = np.ones((linear + count + len(samples), len(times)), np.float32)
    rows[-len(samples) :] = samples
    _waves(np.minimum(others.real, -_LEAST_DECAY) + 1j * others.imag, times, rows[count : linear - 1])
    hold, ridge = np.concatenate([leeway, leeway]) ** -2.0, 1e-3 * np.eye(linear)
    rounding, moved, exponents = _ROUNDING * np.vdot(samples, samples) + 1e-18, np.zeros(count), start
    for _ in range(_MOST_STEPS):
        _waves(exponents, times, rows[:count])
        np.multiply(rows[:count], times, out=rows[linear : linear + count])
        gram = (rows @ rows.T).astype(float)
        fitted = np.linalg.solve(gram[:linear, :linear] + ridge, gram[:linear, linear:])
        left = gram[linear:, linear:] - gram[linear:, :linear] @ fitted
        noise = max(left[count:, count:].trace(), rounding) / samples.size
        # How each pole's two waves, times the tick, mix into its slopes: by decay and frequency, wave, pole, channel.
        cosines, sines = fitted[: count // 2, count:], fitted[count // 2 : count, count:]
        mixing = np.array([[cosines, sines], [sines, -cosines]])
        flat, half = mixing.reshape(2 * count, -1), count // 2
        products = (flat @ flat.T).reshape(2, 2, half, 2, 2, half)
        overlap = left[:count, :count].reshape(2, half, 2, half)
        curvature = np.einsum("awibvj,wivj->aibj", products, overlap).reshape(count, count) / noise
        curvature.flat[:: count + 1] += hold
        slope = np.einsum("awic,wic->ai", mixing, left[:count, count:].reshape(2, half, -1)).ravel()
        covariance = np.linalg.inv(curvature)
        step = covariance @ (slope / noise - hold * moved)
        moved += step
        moved[:half] = np.minimum(moved[:half], -_LEAST_DECAY - start.real)
        exponents, variances = start + moved[:half] + 1j * moved[half:], np.abs(covariance.diagonal()[half:])
        if (step[half:] ** 2 < _SETTLED**2 * variances).all():
            break
    shapes = cosines - 1j * sines
    sizes = np.sqrt(np.vecdot(shapes, shapes).real) + 1e-30
    amplitude = sizes * np.sqrt((1 + np.exp(2 * exponents.real * times[-1])) / 2)
    return Roots(exponents, _OPTIMISM * np.sqrt(variances) / np.abs(exponents), amplitude, shapes / sizes[:, None])


def _waves(exponents: Complexes, times: Floats, out: Floats) -> None:
    """Writes each pole's decaying cosine, and then each one's sine."""
    single = exponents.astype(np.complex64)[:, None]
    sizes, phases = np.exp(np.maximum(single.real * times, _FADED)), single.imag * times
    np.multiply(np.cos(phases), sizes, out=out[: len(single)])
    np.multiply(np.sin(phases), sizes, out=out[len(single) :])
