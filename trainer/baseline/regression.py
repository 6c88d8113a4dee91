"""Learns what the healthy modes are under given weather and amplitude, and how far they wander from that."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from edge_agent.pipeline.detection.expectation import UNKNOWN, Expectation, amplitude_terms
from edge_agent.pipeline.detection.weather import LAGS_H, Climate, Weather
from edge_agent.pipeline.features.modes import ModeSet, Observation
from firmware_bridge.samples import Bools, Floats

# Wander smaller than this is not believed, and a change within it would not matter.
_LEAST_WANDER = 2e-4
_MOST_SCATTER = 0.006
_AVERAGED = 12  # segments
_LEAST_WEATHER_DAYS, _LEAST_RANGE_C = 1.0, 2.0
_FROST_C, _FROST_WIDTHS_C = np.arange(-5, 3.1, 0.5), (0.6, 1.2, 2.4)
_OUTLIER = 3.0


@dataclass(frozen=True)
class Example:
    t_ns: int
    seen: Observation
    weather: Weather | None


def fit_climate(examples: Sequence[Example], modes: ModeSet) -> Climate | None:
    """The lags and the freezing point that best explain the frequencies."""
    examples = [example for example in examples if example.weather]
    smoothed_c = np.array([example.weather.smoothed_c for example in examples if example.weather])
    if len(examples) < 20 or examples[-1].t_ns - examples[0].t_ns < _LEAST_WEATHER_DAYS * 86400e9:
        return None
    if np.ptp(smoothed_c[:, 0]) < _LEAST_RANGE_C:
        return None
    shifts = np.log([example.seen.frequency_hz / modes.frequency_hz for example in examples])
    weights = np.nan_to_num(1 / (np.array([example.seen.error for example in examples]) ** 2 + 0.003**2))
    weights *= (np.abs(np.nan_to_num(shifts)) < 0.3) & (~modes.foldable | modes.foldable.all())
    known = weights.sum(axis=1) > 0
    total, smoothed_c = weights.sum(axis=1)[known], smoothed_c[known]
    common = np.sum(weights * np.nan_to_num(shifts), axis=1)[known] / total

    def candidate(lags: tuple[int, int], frost_c: float | None, width_c: float) -> tuple[float, Climate]:
        seen_c = smoothed_c[:, lags]
        climate = Climate(lags, frost_c, width_c, seen_c.min(axis=0), seen_c.max(axis=0), np.zeros(1), np.zeros(1))
        terms = climate.terms(seen_c)
        design = np.column_stack([np.ones(len(terms)), terms]) * np.sqrt(total)[:, None]
        misfit = common * np.sqrt(total) - design @ np.linalg.lstsq(design, common * np.sqrt(total))[0]
        # Frost must earn its terms.
        cost = float(np.abs(misfit).sum()) * (1 if frost_c is None else 1.05)
        return cost, replace(climate, mean=terms.mean(axis=0), covariance=np.cov(terms.T))

    mild = [candidate((deck, len(LAGS_H) - 2), None, 1.0) for deck in range(3)]
    deck = min(mild, key=lambda pair: pair[0])[1].lags[0]
    frosty = [
        candidate((deck, slow), float(frost_c), width_c)
        for slow, frost_c, width_c in product(range(2, len(LAGS_H)), _FROST_C, _FROST_WIDTHS_C)
        if smoothed_c[:, slow].min() < frost_c + width_c
    ]
    best = min(mild + frosty, key=lambda pair: pair[0])[1]
    refined = [candidate((deck, best.lags[1]), best.frost_c, best.frost_width_c) for deck in range(best.lags[1])]
    return min(refined, key=lambda pair: pair[0])[1]


def fit_expectation(examples: Sequence[Example], modes: ModeSet, climate: Climate | None) -> Expectation:
    count, width = len(modes.shapes), 1 + modes.shapes.shape[1]
    amplitudes = np.array([example.seen.amplitude_m_s2 for example in examples])
    amplitudes = np.where(np.isnan(amplitudes).all(axis=0), 1.0, amplitudes)
    ranges = np.nanquantile(amplitudes, [0.01, 0.5, 0.99], axis=0)
    terms = np.array([climate.estimate(example.weather)[0] if climate else () for example in examples])
    ones, least = np.ones((count, 2)), np.full((count, 2), _LEAST_WANDER**2)
    expectation = Expectation(
        modes=modes,
        climate=climate,
        mean=np.column_stack([np.log(modes.frequency_hz), modes.shapes]),
        weather_slopes=np.zeros((terms.shape[1], count * width)),
        amplitudes_m_s2=ranges,
        amplitude_slopes=np.zeros((count, 2)),
        error_scales=ones,
        error_floors=least,
        wander=np.zeros((count * width, count * width)),
    )
    # Twice, as the scatter between neighbours holds weather and amplitude until their trends are known.
    for _ in range(2):
        scales, floors = _errors(*_residuals(replace(expectation, error_scales=ones, error_floors=least), examples))
        expectation = replace(expectation, error_scales=scales, error_floors=floors)
        expectation = _with_trends(
            expectation, *_residuals(expectation, examples), terms, amplitude_terms(amplitudes, ranges)
        )
    return replace(expectation, wander=_wander(*_residuals(expectation, examples)))


def repeatable(expectation: Expectation) -> Bools:
    """By mode. One that scatters far beyond its own standard errors, and beyond the others, is no witness."""
    scatter = np.sqrt(expectation.error_floors.max(axis=1) * expectation.error_scales[:, 0].clip(1))
    kept: Bools = scatter <= max(_MOST_SCATTER, 3 * scatter.min())
    return kept


def _residuals(expectation: Expectation, examples: Sequence[Example]) -> tuple[Floats, Floats]:
    trusted = np.ones(expectation.modes.shapes.shape[1], bool)
    residuals = [expectation.residual(example.seen, example.weather, trusted) for example in examples]
    return np.array([r.values for r in residuals]), np.array([r.covariances for r in residuals])


def _errors(values: Floats, covariances: Floats) -> tuple[Floats, Floats]:
    """Scales each segment's own standard errors to the scatter between neighbouring segments."""
    scales, floors = np.ones((values.shape[1], 2)), np.full((values.shape[1], 2), _LEAST_WANDER**2)
    steps, sums = np.diff(values, axis=0), covariances[1:] + covariances[:-1]
    for mode, (part, at) in product(range(values.shape[1]), enumerate([slice(0, 1), slice(1, None)])):
        both = np.trace(sums[:, mode, at, at], axis1=1, axis2=2) < (1 + 2 * part) * UNKNOWN
        if both.sum() < 8:
            scales[mode, part] = 2.0
            continue
        variances, directions = np.linalg.eigh(sums[both, mode, at, at])
        squares = np.einsum("ni,nij->nj", steps[both, mode, at], directions) ** 2
        scales[mode, part], floor = _likeliest(squares[variances < UNKNOWN / 4], variances[variances < UNKNOWN / 4])
        floors[mode, part] += floor / 2
    return scales, floors


def _likeliest(squares: Floats, variances: Floats) -> tuple[float, float]:
    """The scale and floor of variance under which the squared errors are likeliest, allowing for outliers."""
    step = 1 + len(squares) // 1000
    scales, floors = np.geomspace(0.125, 16, 15)[:, None, None], np.geomspace(1e-8, 4e-4, 21)[:, None]
    total = scales * variances[::step] + floors
    cost = np.sum(np.log(total) + 11 * np.log1p(squares[::step] / total / 8), axis=2)  # Student's t, 10 degrees
    scale, floor = np.unravel_index(cost.argmin(), cost.shape)
    return float(scales.flat[scale]), float(floors.flat[floor])


def _with_trends(
    expectation: Expectation, values: Floats, covariances: Floats, terms: Floats, amplitudes: Floats
) -> Expectation:
    count, width = expectation.mean.shape
    mean, amplitude_slopes = expectation.mean.copy(), expectation.amplitude_slopes.copy()
    slopes = expectation.weather_slopes.reshape(-1, count, width).copy()
    design = np.column_stack([np.ones(len(terms)), terms])
    for mode in range(count):
        with_amplitude = np.column_stack([design, amplitudes[:, mode]])
        fitted = _robust_fit(with_amplitude, values[:, mode, :1], covariances[:, mode, :1, :1], 0.001)[:, 0]
        mean[mode, 0] += fitted[0]
        slopes[:, mode, 0] += fitted[1:-2]
        amplitude_slopes[mode] += fitted[-2:]
        fitted = _robust_fit(design, values[:, mode, 1:], covariances[:, mode, 1:, 1:], 0.0005)
        mean[mode, 1:] += fitted[0]
        slopes[:, mode, 1:] += fitted[1:]
    flat_slopes = slopes.reshape(terms.shape[1], count * width)
    return replace(expectation, mean=mean, weather_slopes=flat_slopes, amplitude_slopes=amplitude_slopes)


def _robust_fit(design: Floats, values: Floats, covariances: Floats, wander: float) -> Floats:
    """Generalised least squares with outliers weighted down. Returns terms by features."""
    terms, width = design.shape[1], values.shape[1]
    information = np.linalg.inv(covariances + wander**2 * np.eye(width))
    pairs = (design[:, :, None] * design[:, None, :]).reshape(len(design), -1)
    # Segments within days of each other are not independent, so a slope needs more than a few of them.
    ridge = np.kron(np.diag([1.0] + [0.002 * len(design) / wander] * (terms - 1)), np.eye(width))
    weights: Floats = np.ones(len(design))
    for _ in range(4):
        weighted = information * weights[:, None, None]
        normal = (pairs.T @ weighted.reshape(len(design), -1)).reshape(terms, terms, width, width).swapaxes(1, 2)
        pull = design.T @ (weighted @ values[:, :, None])[:, :, 0]
        fitted: Floats = np.linalg.solve(normal.reshape(terms * width, -1) + ridge, pull.ravel()).reshape(terms, width)
        weights = _outlier_weights(values - design @ fitted, information)
    return fitted


def _outlier_weights(values: Floats, information: Floats) -> Floats:
    distances = np.sqrt(np.einsum("...i,...ij,...j->...", values, information, values))
    weights: Floats = 1 / np.maximum(distances / (_OUTLIER * np.quantile(distances, 0.75, axis=0) + 1e-12), 1) ** 2
    return weights


def _wander(values: Floats, covariances: Floats) -> Floats:
    """The covariance of the residual's averages over neighbouring segments."""
    length = min(_AVERAGED, max(len(values) // 8, 1))
    information = np.linalg.inv(covariances)
    # A lone wild segment is told from a change of weather by its distance from its neighbours.
    around = np.median(
        np.lib.stride_tricks.sliding_window_view(np.pad(values, ((2, 2), (0, 0), (0, 0)), "reflect"), 5, 0), -1
    )
    information *= _outlier_weights(values - around, information)[:, :, None, None]
    totals = (information @ values[..., None])[..., 0]
    starts = np.arange(0, len(values) - length + 1, max(length // 3, 1))
    information, totals = (
        np.array([sums[at : at + length].sum(axis=0) for at in starts]) for sums in (information, totals)
    )
    means = np.linalg.solve(information, totals[..., None]).reshape(len(starts), -1)
    covariance = means.T @ means / len(means) + _LEAST_WANDER**2 * np.eye(means.shape[1])
    return _shrunk(covariance, values.shape[2], independent=len(values) / length)


def _shrunk(covariance: Floats, width: int, independent: float) -> Floats:
    """Few independent averages leave some directions looking still by chance.

    Each frequency and shape gets back a share of the variance that the largest common movements do not explain.
    Shrinking towards the diagonal would instead blur weather's direction, and the precise directions within a shape.
    """
    mode, feature = np.divmod(np.arange(len(covariance)), width)
    part = 2 * mode + (feature > 0)
    same_part = part[:, None] == part
    root = np.linalg.cholesky(covariance * same_part)
    strengths, directions = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, covariance).T))
    strongest = slice(len(covariance) - min(4, int(independent // 10), len(covariance) // 2), None)
    common = root @ directions[:, strongest] * np.sqrt(strengths[strongest])
    own = (covariance - common @ common.T) * same_part
    by_chance = np.diag(np.diag(own)) * (width / independent) ** 4
    shrunk: Floats = covariance + min(0.1 + len(covariance) / independent / 2, 1) * own + by_chance
    return shrunk
