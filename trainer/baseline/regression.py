"""Learns what one sense reads on the healthy bridge, and how it scatters. Arrays are segments by features."""

from dataclasses import replace

import numpy as np

from edge_agent.pipeline.detection.expectation import DRIFT_DAYS, USUAL_PARTS, Expectation, Scatter
from edge_agent.pipeline.features.reading import Reading
from firmware_bridge.samples import Floats, Ints

_OUTLIER = 3.0  # standard deviations
_RIDGE = 1.0  # as many segments as say that a slope is zero
_AVERAGED = 12  # segments, for the drift
_NEAR_DAYS, _FAR_DAYS = (0, 0.4), (0.6, 2.0)  # the lags at which the fast and the slow drift are measured
_LEAST_DAYS = 14  # that have segments at the far lags
_LEAST_DRIFT, _LEAST_FAST = 0.015, 0.02  # shares of a segment's usual variance, and of the slow drift's
_SEGMENTS_PER_DIRECTION = 4  # that a covariance needs before one more of its directions is believed
_LEAST_INDEPENDENT = 0.01  # of a feature's variance, that the others do not explain
_FLOOR_SHARES = np.array([0.01, 0.1, 0.3, 1, 3, 10, 100])  # of the usual variance of a segment's own estimate


def fit_expectation(
    readings: Reading, terms: Floats, error_model: Floats | None = None, units: Floats | float = 1.0
) -> Expectation:
    """`terms` are segments by the terms of the conditions. The error model is learnt, unless it is given.

    A slope is the less expected to be large, the larger the `units` of its term.
    """
    levels = np.where(readings.levels > 0, readings.levels, np.nan)
    ranges = np.nan_to_num(_quantiles(levels, [0.01, 0.5, 0.99]), nan=1.0)
    centre, spread = _quantiles(readings.values, [0.5])[0], _deviation(np.diff(readings.values, axis=0))
    slopes = np.zeros((3 + terms.shape[1], len(centre)))
    slopes[0] = np.nan_to_num(centre)
    flat = np.array([0 * spread, spread**2])
    expectation = Expectation(slopes, ranges, flat if error_model is None else error_model)
    design = _design(expectation, readings, terms)
    ridge = _RIDGE * np.diag(np.r_[1e-9, 1, 1, np.ones(terms.shape[1]) * units**2])
    for _ in range(2 if error_model is None else 1):
        expectation = replace(expectation, slopes=slopes + _robust_fit(design, readings, expectation, slopes[0], ridge))
        if error_model is None:
            learnt = _error_model(expectation.misfit(readings, terms), readings.errors)
            expectation = replace(expectation, error_model=learnt)
    return expectation


def fit_scatter(values: Floats, errors: Floats, least_drift: Floats | float) -> Scatter:
    """From residuals and their standard errors."""
    present, count = np.isfinite(values), len(values)
    values, usual_errors = np.nan_to_num(values), _quantiles(np.where(present, errors, np.nan), [0.5])[0]
    usual_errors = np.where(np.isnan(usual_errors), errors.max(axis=0), usual_errors)

    steps = np.diff(values, axis=0) / np.hypot(errors[1:], errors[:-1]) * (present[1:] & present[:-1])
    steps = steps.clip(-_OUTLIER, _OUTLIER)
    correlation: Floats = steps.T @ steps + _LEAST_INDEPENDENT * count * np.eye(steps.shape[1])
    correlation = _steadied(correlation, np.diag(np.sqrt(np.diag(correlation))), count)
    correlation /= np.sqrt(np.outer(np.diag(correlation), np.diag(correlation)))
    noise = np.linalg.cholesky(correlation) * usual_errors[:, None]

    def means_of(firsts: Ints, length: int) -> Floats:
        at = firsts[:, None] + np.arange(length)
        return _robust_mean(values[at], present[at], errors[at], usual_errors)

    def drift_of(means: Floats, independent: float) -> Floats:
        return _steadied(means.T @ means / len(means), noise, independent) + least_drift**2 * np.eye(len(noise))

    length = min(_AVERAGED, max(count // 8, 1))
    stride = max(length // 3, 1)
    means = means_of(np.arange(0, count - length + 1, stride), length)
    drift = drift_of(means, count / length)
    sizes = np.abs(values) / np.sqrt(errors**2 + np.diag(drift))
    return Scatter(correlation, drift, usual_errors, np.sort(sizes, axis=0)[-2])


def fit_drift_parts(values: Floats, errors: Floats, days: Floats, scatter: Scatter) -> Floats:
    """From the products of residuals hours and days apart, which their errors do not share."""
    variances = errors**2 + np.diag(scatter.drift)
    weights = np.nan_to_num(1 / np.maximum(variances, (values / _OUTLIER) ** 2))
    both = np.array([weights * np.nan_to_num(values), weights])
    sums = np.pad(both.cumsum(axis=1), [(0, 0), (1, 0), (0, 0)])

    def covariance(lags_days: tuple[float, float]) -> Floats:
        first, last = (days.searchsorted(days + lag_days, "right") for lag_days in lags_days)
        products = both.mT @ (sums[:, last] - sums[:, first])
        products += products.mT
        found: Floats = products[0] / (products[1] + 1e-30)
        return found

    def positive(matrix: Floats, least: float) -> Floats:
        scale = np.outer(scatter.usual_errors, scatter.usual_errors)
        sizes, axes = np.linalg.eigh(matrix / scale)
        found: Floats = axes * np.maximum(sizes, least) @ axes.T * scale
        return found

    followed = days.searchsorted(days + _FAR_DAYS[1]) > days.searchsorted(days + _FAR_DAYS[0])
    if len(np.unique(days[followed].round())) < _LEAST_DAYS:
        return np.multiply(scatter.drift, USUAL_PARTS)
    near, far = covariance(_NEAR_DAYS), covariance(_FAR_DAYS)
    slow = positive(far * np.exp(np.mean(_FAR_DAYS) / DRIFT_DAYS[1]), _LEAST_DRIFT)
    fast = positive((near - slow * np.exp(-np.mean(_NEAR_DAYS) / DRIFT_DAYS[1])) * 2, 0) + _LEAST_FAST * slow
    return np.array([fast, slow, USUAL_PARTS[-1] * slow])


def least_digit(values: Floats) -> Floats:
    """By column, the smallest step between two readings. If they are all alike, their last decimal place."""
    steps = np.diff(ranked := np.sort(values, axis=0), axis=0)
    decimals = [len(np.format_float_positional(np.float32(value)).partition(".")[2]) for value in ranked[0]]
    least: Floats = np.min(steps, axis=0, where=steps > 0, initial=np.inf)
    return np.where(np.isfinite(least), least, 0.1 ** np.array(decimals))


def _design(expectation: Expectation, readings: Reading, terms: Floats) -> Floats:
    """Features by segments by terms."""
    design = np.ones((readings.values.shape[1], len(terms), 3 + terms.shape[1]))
    design[:, :, 1], design[:, :, 2] = (part.T for part in expectation.level_terms(readings.levels))
    design[:, :, 3:] = terms
    return design


def _robust_fit(design: Floats, readings: Reading, expectation: Expectation, centre: Floats, ridge: Floats) -> Floats:
    """Iteratively reweighted least squares for each feature. Returns terms by features."""
    present, values = np.isfinite(readings.values), np.nan_to_num(readings.values - centre)
    errors, misfit = expectation.errors(readings), values
    for _ in range(4):
        variances = errors**2 + _deviation(np.where(present, misfit, np.nan)) ** 2 / 2
        weights = present / np.maximum(variances, (misfit / _OUTLIER) ** 2)
        weighted = design.swapaxes(1, 2) * (weights / weights.mean(axis=0).clip(1e-30)).T[:, None]
        slopes: Floats = np.linalg.solve(weighted @ design + ridge, weighted @ values.T[:, :, None])
        misfit = values - (design @ slopes)[:, :, 0].T
    return slopes[:, :, 0].T


def _error_model(values: Floats, errors: Floats) -> Floats:
    """Scales each segment's own standard errors, and adds a floor, to fit the steps between neighbouring segments."""
    steps, own = np.diff(values, axis=0), (errors[1:] ** 2 + errors[:-1] ** 2)
    floors = np.outer(_FLOOR_SHARES, np.nan_to_num(_quantiles(own, [0.5])[0]) + 1e-20)
    scales, costs = np.zeros((2, *floors.shape))
    for at, floor in enumerate(floors):
        scales[at] = _deviation(steps / np.sqrt(own + floor)) ** 2
        variances = scales[at] * (own + floor)
        costs[at] = np.nansum(np.log(variances) + 7 * np.log1p(steps**2 / variances / 6), axis=0)  # Student's t
    best = costs.argmin(axis=0), np.arange(floors.shape[1])
    return np.array([scales[best], scales[best] * floors[best] / 2])


def _robust_mean(values: Floats, present: Floats, errors: Floats, usual_errors: Floats) -> Floats:
    """Arrays are runs by segments by features."""
    middle = np.sort(values, axis=1)[:, [(values.shape[1] - 1) // 2, values.shape[1] // 2]].mean(axis=1, keepdims=True)
    weights = present / np.maximum(errors**2 + usual_errors**2 / 4, ((values - middle) / _OUTLIER) ** 2)
    mean: Floats = np.sum(weights * values, axis=1) / (weights.sum(axis=1) + 0.1 / usual_errors**2)
    return mean


def _steadied(covariance: Floats, scale: Floats, independent: float) -> Floats:
    """Few independent draws leave some directions looking still by chance: they are raised to the last one believed.

    Directions are compared in the units of `scale`, a square root of a like covariance.
    """
    variances, directions = np.linalg.eigh(np.linalg.solve(scale, np.linalg.solve(scale, covariance).T))
    floor = variances[::-1][: max(round(independent / _SEGMENTS_PER_DIRECTION), 1)][-1]
    scaled = scale @ directions
    steadied: Floats = (scaled * np.maximum(variances, floor)) @ scaled.T
    return steadied


def _deviation(values: Floats) -> Floats:
    """By column, a standard deviation about zero that outliers do not move. 1 where nothing was measured."""
    deviation: Floats = np.nan_to_num(_quantiles(np.abs(values), [0.8])[0] / 1.28, nan=1.0) + 1e-9
    return deviation


def _quantiles(values: Floats, shares: list[float]) -> Floats:
    """As numpy's nanquantile along the first axis, without its loop over columns."""
    ranks = np.outer(shares, (np.isfinite(values).sum(axis=0) - 1).clip(0)).round().astype(int)
    return np.take_along_axis(np.sort(values, axis=0), ranks, axis=0)
