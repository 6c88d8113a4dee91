"""Frequencies and damping of one segment, from a vector autoregression fitted where the bridge rings freely.

A vehicle on the deck adds its mass and its own rhythm, and shows as a large prediction error. The fit is repeated with
such samples weighted down until it rests on the ring-down. Steady ambient vibration keeps even weights.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edge_agent.pipeline.features.ring_down import Complexes, sharpen
from edge_agent.pipeline.prediction.predictor import whole_windows
from firmware_bridge.samples import Floats, Ints

_STATES = 72
MOST_LAGS = 32
_MOST_DIRECTIONS = 6
_ROWS_PER_STATE = 4
_REFITS = 5
_SMOOTHING_ROWS = 7
# Noise makes a weak mode look more damped than it is, until the ring-down is fitted.
_MOST_DAMPING, _MOST_FIRST_DAMPING = 0.15, 0.2
_SHORTEST_RING_DOWN, _LONGEST_RING_DOWN = 96, 640  # samples
_SHORTEST_FORCED, _FORCED_POWER = 64, 30  # samples, and times the quiet
_DITHER = 1e-5
_CHUNK_ROWS = 512  # that stay in the processor's cache
_LONG_ROWS, _ENOUGH_ROWS = 5000, 1000  # for weights and standard errors; the last fit uses every row


@dataclass(frozen=True)
class Poles:
    frequency_hz: Floats
    damping_ratio: Floats
    error: Floats  # standard error of the frequency, as a share of it
    amplitude_m_s2: Floats  # at which the frequency was measured
    shapes: Complexes  # poles by channels, of unit length


@dataclass(frozen=True)
class _Fit:
    normal: Floats  # the matrix of the normal equations
    coefficients: Floats
    weights: Floats


def find_poles(vibration: Floats, rate_hz: float, ringing_samples: int = MOST_LAGS) -> Poles:
    """Takes samples by channels about their mean. Rows with a NaN are left out.

    A fit that remembers for longer than the bridge rings still hears the load when the ring-down is over.
    """
    directions = _directions(vibration)
    width = directions.shape[1]
    lags = min(max(ringing_samples, math.ceil(_STATES / 2 / width)), math.ceil(_STATES / width), MOST_LAGS)
    lags = min(lags, len(vibration) // (_ROWS_PER_STATE * width + 1))
    series, states = vibration @ directions, lags * width
    rows, starts = _lagged(series, lags)
    energies = np.einsum("ij,ij->i", rows[:, states:], rows[:, states:])
    if lags < 2 or len(rows) < 2 * states or not energies.any():
        none = np.empty(0)
        return Poles(none, none, none, none, np.empty((0, vibration.shape[1]), complex))
    fit = _reweighted_fit(rows, states, energies)

    companion = np.eye(states, k=width)
    companion[-width:] = fit.coefficients.T
    roots, right = (part.astype(complex) for part in np.linalg.eig(companion))
    left, upper = np.linalg.inv(right).T, roots.imag > 0
    roots, left, right = roots[upper], left[:, upper], right[:, upper]
    exponents = np.log(roots)
    damping = -exponents.real / np.abs(exponents)
    kept = (damping < _MOST_FIRST_DAMPING) & (damping > -0.01)
    roots, exponents, left, right = roots[kept], exponents[kept], left[:, kept], right[:, kept]
    shapes = right[-width:].T @ directions.T
    lengths = np.linalg.norm(shapes, axis=1)

    # How far each row pulls on each frequency; the squares add up to its variance.
    counted = np.flatnonzero(fit.weights > 1e-3)
    step = _step(len(counted))
    some, weights = rows[counted[::step]], fit.weights[counted[::step]]
    past, errors = some[:, :states], _errors(some, fit.coefficients)
    slopes = np.linalg.solve(fit.normal, np.ascontiguousarray(right / roots / np.abs(exponents)).view(float))
    pulls = _times(past, np.ascontiguousarray(slopes).view(complex)) * _times(errors, left[-width:])
    error = np.sqrt(step * weights**2 @ pulls.imag**2)
    powers = np.abs(_times(past, left * lengths)) ** 2
    amplitude_m_s2 = 2 * np.sqrt((weights @ powers**2) / (weights @ powers))

    if len(ticks := lags + starts[_ring_down(fit.weights, energies)]):
        exponents, error = sharpen(series[ticks], ticks - ticks[0], exponents, error, right[-width:].T)
    damping = -exponents.real / np.abs(exponents)
    frequency_hz, light = np.abs(exponents) * rate_hz / (2 * np.pi), damping < _MOST_DAMPING
    shapes /= lengths[:, None]
    return Poles(frequency_hz[light], damping[light], error[light], amplitude_m_s2[light], shapes[light])


def _ring_down(weights: Floats, energies: Floats) -> slice:
    """The longest stretch of rows that follows a load, if most of the free vibration is in it."""
    loaded = np.flatnonzero(weights < 0.1)
    lengths = np.diff(loaded, append=len(weights)) - 1
    if lengths.max(initial=0) < _SHORTEST_RING_DOWN:
        return slice(0)
    first = loaded[lengths.argmax()] + 1
    rows = slice(first, first + min(lengths.max(), _LONGEST_RING_DOWN))
    return rows if weights[rows] @ energies[rows] > weights @ energies / 2 else slice(0)


def _directions(vibration: Floats) -> Floats:
    """Many channels say little more than their strongest few combinations."""
    if vibration.shape[1] <= _MOST_DIRECTIONS:
        moving = np.fmax.reduce(vibration) > np.fmin.reduce(vibration)
        return np.eye(vibration.shape[1])[:, moving | ~moving.any()]
    present = np.where(np.isnan(vibration), 0, vibration)
    return np.linalg.eigh(present.T @ present).eigenvectors[:, -_MOST_DIRECTIONS:]


def _lagged(series: Floats, lags: int) -> tuple[Floats, Ints]:
    """Each row is `lags` samples and the one that follows them. Also where each row starts."""
    width = series.shape[1]
    rows = sliding_window_view(series.ravel(), (lags + 1) * width)[::width]
    starts = np.flatnonzero(whole_windows(np.isnan(series.sum(axis=1)), lags))
    return rows[starts], starts


def _reweighted_fit(rows: Floats, states: int, energies: Floats) -> _Fit:
    # A long segment has much quiet to go by, and its weights settle sooner.
    long = len(rows) > _LONG_ROWS
    loud = _FORCED_POWER * np.sort(_running_mean(energies, _SHORTEST_FORCED + 1))[len(energies) // 10]
    fit = _fit(rows, states, np.ones(len(rows)), thinned=long)
    for remaining in reversed(range(2 if long else _REFITS)):
        weights = _without_forced(_weights(_errors(rows, fit.coefficients)), energies, loud)
        if not long and np.abs(weights - fit.weights) @ energies < 0.05 * weights @ energies:
            break
        fit = _fit(rows, states, weights, thinned=long and remaining > 0)
    return fit


def _fit(rows: Floats, states: int, weights: Floats, thinned: bool) -> _Fit:
    counted = np.flatnonzero(weights > 1e-6)
    counted = counted[:: _step(len(counted)) if thinned else 1]
    gram, roots = np.zeros((rows.shape[1], rows.shape[1])), np.sqrt(weights)
    for first in range(0, len(counted), _CHUNK_ROWS):
        at = counted[first : first + _CHUNK_ROWS]
        weighted = rows[at]
        weighted *= roots[at, None]
        gram += weighted.T @ weighted
    # As faint noise would, this stops a very clean signal from splitting a mode into several poles.
    normal = gram[:states, :states] + (_DITHER * np.trace(gram) / len(gram) + 1e-30) * np.eye(states)
    return _Fit(normal, np.linalg.solve(normal, gram[:states, states:]), weights)


def _step(rows: int) -> int:
    return max(rows // _ENOUGH_ROWS, 1)


def _errors(rows: Floats, coefficients: Floats) -> Floats:
    return rows @ _error_filter(coefficients)


def _error_filter(coefficients: Floats) -> Floats:
    return np.concatenate([-coefficients, np.eye(coefficients.shape[1])])


def _weights(errors: Floats) -> Floats:
    # Few channels need more rows for a steady estimate of the error's power.
    span = max(_SMOOTHING_ROWS, 24 // errors.shape[1] | 1)
    power = _running_mean(np.einsum("ij,ij->i", errors, errors), span)
    floor = 3 * np.partition(power, len(power) // 7)[len(power) // 7] + 1e-9 * power.max() + 1e-30
    ratio: Floats = floor / np.maximum(_running_maximum(power, span), floor)
    return ratio * ratio * ratio


def _without_forced(weights: Floats, energies: Floats, loud: float) -> Floats:
    """A train of like coaches is predictable between its arrival and its leaving, but its vibration does not decay."""
    free = np.concatenate([[False], weights > 0.5, [False]])
    starts, ends = np.flatnonzero(free[1:] != free[:-1]).reshape(-1, 2).T
    between_loads = (ends - starts >= _SHORTEST_FORCED) & (ends < len(weights))
    for start, end in zip(starts[between_loads].tolist(), ends[between_loads].tolist(), strict=True):
        middle = (start + end + 1) // 2
        if energies[middle:end].mean() > max(0.6 * energies[start:middle].mean(), loud):
            weights[start:end] = 0
    return weights


def _mirrored(values: Floats, span: int) -> Floats:
    """Lengthened at both ends, for a centred window of an odd span."""
    half = min(span // 2, len(values))
    return np.concatenate([values[:half][::-1], values, values[::-1][:half]])


def _running_mean(values: Floats, span: int) -> Floats:
    padded = _mirrored(values, span)
    span = len(padded) - len(values) + 1
    return np.convolve(padded, np.full(span, 1 / span), "valid")


def _running_maximum(values: Floats, span: int) -> Floats:
    padded, most = _mirrored(values, span), values.copy()
    for first in range(len(padded) - len(values) + 1):
        np.maximum(most, padded[first : first + len(values)], out=most)
    return most


def _times(real: Floats, other: Complexes) -> Complexes:
    """A real matrix times a complex one, without making the large real one complex first."""
    product: Complexes = (real @ np.ascontiguousarray(other, complex).view(float)).view(complex)
    return product
