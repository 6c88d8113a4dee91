"""Learns which conditions a baseline saw, and how its frequencies follow the air's temperature."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from edge_agent.pipeline.detection.conditions import DAY_NS, Conditions, Covariates, Coverage, day_of_year
from edge_agent.pipeline.detection.weather import LAGS_H, Climate, season_terms
from firmware_bridge.samples import YEAR_2000_NS, Floats, Ints

_LEAST_SEGMENTS, _LEAST_DAYS, _LEAST_RANGE_C = 20, 1.0, 2.0
_FROST_C, _FROST_WIDTHS_C = np.arange(-5, 3.1, 0.5), (0.6, 1.2, 2.4)
_LONGEST_UNSEEN_DAYS, _LEAST_SEASON_SCATTER_C = 120, 3.0  # one year shows little of how years differ
_SEGMENTS_FOR_WEATHER_DETAIL = 200
LONGEST_PAUSE_NS = 7 * DAY_NS


def covered_days(times_ns: Ints) -> float:
    """A pause of more than a week is time that the baseline did not see, so a misdated file adds nothing."""
    steps_ns = np.diff(np.sort(times_ns))
    return float(steps_ns[steps_ns <= LONGEST_PAUSE_NS].sum() / DAY_NS)


def fit_conditions(
    seen: Sequence[Covariates], explaining: tuple[str, ...], shifts: Floats, errors: Floats, times_ns: Ints
) -> Conditions:
    """`shifts` are log frequencies about their usual values, segments by modes, and `errors` theirs.

    `times_ns` are of all the baseline's segments, of which only those `seen` were learned.
    """
    days = {day_of_year(now.t_ns) for now in seen if now.t_ns >= YEAR_2000_NS}
    coverage = Coverage(covered_days(np.array([now.t_ns for now in seen])), tuple(sorted(days)), int(times_ns.max()))
    climate = _fit_climate(seen, shifts, errors) if coverage.days >= _LEAST_DAYS else None
    if climate and days and np.diff(coverage.days_of_year, append=min(days) + 365).max() <= _LONGEST_UNSEEN_DAYS:
        known_ns, slow_c = np.array(
            [(now.t_ns, now.weather.smoothed_c[climate.lags[1]]) for now in seen if now.weather]
        ).T
        fitted = np.linalg.lstsq(season_terms(known_ns).T, slow_c)[0]
        scatter_c = max(float(np.std(slow_c - fitted @ season_terms(known_ns))), _LEAST_SEASON_SCATTER_C)
        climate = replace(climate, season_c=np.append(fitted, scatter_c))

    covariates = np.ma.masked_invalid([now.values(explaining) for now in seen])
    used = covariates.count(axis=0) >= max(len(seen) / 2, _LEAST_SEGMENTS)
    # A few weeks cannot tell the finer effects of weather from chance.
    used[: len(used) - len(explaining)] &= len(seen) >= _SEGMENTS_FOR_WEATHER_DETAIL and coverage.shortness < 0.5
    ranges = np.array([getattr(covariates, name)(axis=0).filled(0) for name in ("min", "mean", "max", "std")])
    return Conditions(coverage, climate, explaining, ranges * used)


def term_units(climate: Climate | None, terms: Floats) -> Floats:
    """A mild winter reaches only the foot of frost's curve, so what it shows takes steep slopes."""
    units = np.ones(terms.shape[1])
    if climate and climate.frost_c is not None:
        units[2:4] = np.ptp(terms[:, 2]) ** 2
    return units


def _fit_climate(seen: Sequence[Covariates], shifts: Floats, errors: Floats) -> Climate | None:
    """The lags and the freezing point that best explain the common shift of the frequencies."""
    known = np.array([now.weather is not None for now in seen])
    smoothed_c = np.array([now.weather.smoothed_c for now in seen if now.weather])
    if known.sum() < _LEAST_SEGMENTS or np.ptp(smoothed_c[:, 0]) < _LEAST_RANGE_C:
        return None
    weights = np.nan_to_num(1 / (errors[known] ** 2 + 0.003**2))
    total = weights.sum(axis=1) + 1e-9
    common = np.sum(weights * np.nan_to_num(shifts[known]), axis=1) / total

    def candidate(lags: tuple[int, int], frost_c: float | None, width_c: float) -> tuple[float, Climate]:
        seen_c = smoothed_c[:, lags]
        climate = Climate(lags, frost_c, width_c, seen_c.min(axis=0), seen_c.max(axis=0), np.zeros(1), np.zeros(1))
        terms = climate.terms(seen_c)
        design = np.column_stack([np.ones(len(terms)), terms]) * np.sqrt(total)[:, None]
        # Slopes are held back as in the fit that follows, which could otherwise not follow the curve chosen here.
        ridge = total.mean() * np.diag(np.r_[0, term_units(climate, terms) ** 2 + 1e-9])
        weighted = common * np.sqrt(total)
        misfit = weighted - design @ np.linalg.solve(design.T @ design + ridge, design.T @ weighted)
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
