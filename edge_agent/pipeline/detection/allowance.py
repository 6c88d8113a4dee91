"""Wider limits for what the baseline never saw: a short baseline, or weather outside it."""

import math
import statistics
from dataclasses import dataclass

import numpy as np

from edge_agent.pipeline.detection.expectation import Expectation
from edge_agent.pipeline.detection.weather import Climate, Weather
from edge_agent.pipeline.features.modes import ModeSet
from firmware_bridge.samples import NS_PER_S, YEAR_2000_NS, Floats

DAY_NS = 86400 * NS_PER_S
_SEASON_MARGIN_DAYS = 10
OUTSIDE_C = 2.0
# Bounds on what weather does to a frequency, from the literature's largest effects.
_MOST_PER_C, _MOST_FROST, _MOST_SEASON = 0.003, 0.2, 0.1
_FROST_POSSIBLE_C = 4.0


@dataclass(frozen=True)
class Coverage:
    """When the baseline was recorded."""

    days: float
    days_of_year: tuple[int, ...]  # empty where its times were relative

    @property
    def shortness(self) -> float:
        """From 1 for a fortnight or less to 0 for a year."""
        return min(max(math.log(330 / max(self.days, 1)) / math.log(330 / 14), 0), 1)

    def saw_season(self, t_ns: int) -> bool:
        if not self.days_of_year or t_ns < YEAR_2000_NS:
            return True
        apart = np.abs(np.array(self.days_of_year) - day_of_year(t_ns))
        return bool(np.minimum(apart, 365 - apart).min() <= _SEASON_MARGIN_DAYS)


def day_of_year(t_ns: int) -> int:
    return int(t_ns / DAY_NS % 365.2425)


def short_baseline(expectation: Expectation, coverage: Coverage) -> Floats:
    """The slow wander that a bridge has and a short baseline cannot show: more of what it showed, and some in all."""
    modes, shortness = expectation.modes, coverage.shortness
    together = (0.005 if expectation.climate else 0.01) * shortness
    each = np.where(modes.foldable, together, 0.0012 * shortness)
    return 2 * shortness * expectation.wander + spread(
        modes.shapes, together=together, each=each, shape=0.002 * shortness
    )


def plausible_fall(coverage: Coverage, climate: Climate | None, weather: Weather | None, t_ns: int) -> float:
    """How far all frequencies may be below the expected ones through weather that the baseline did not see."""
    if climate is None or weather is None:
        return 0.0 if coverage.saw_season(t_ns) else _MOST_SEASON
    excess_c = climate.excess_c(weather)
    # A baseline that was never properly warm may have been frozen throughout, without showing it.
    thaw = _MOST_FROST if excess_c > 0 and climate.warmest_c[1] < _FROST_POSSIBLE_C else 0.0
    return _MOST_PER_C * max(excess_c, 0) + thaw


def unseen_weather(modes: ModeSet, shifts: Floats, variances: Floats, most_fall: float) -> Floats | None:
    """Weather moves every mode the same way, though not equally; damage leaves some in place, and stiffens none."""
    known = (variances < 0.01**2) & ~modes.foldable
    if not known.any():
        return None
    known_shifts, errors = shifts[known], np.sqrt(variances[known])
    rise, fall = float(np.min(known_shifts + errors)), -float(np.max(known_shifts - errors))
    middle = statistics.median(known_shifts.tolist())
    common = min(middle, 2 * rise) if middle > 0 else min(-middle, 2 * fall, most_fall)
    each = common * np.where(modes.foldable, 1.0, 0.25)
    return spread(modes.shapes, together=common, each=each, shape=0.15 * common) if common > 0 else None


def spread(shapes: Floats, *, together: float, each: float | Floats, shape: float) -> Floats:
    """A covariance of the flattened features, from standard deviations of all frequencies, each, and the shapes."""
    frequencies = np.zeros((len(shapes), 1 + shapes.shape[1]))
    frequencies[:, 0] = 1
    variances = np.column_stack([np.full(len(shapes), each**2), shape**2 * (shapes**2 + 0.1)])
    covariance: Floats = together**2 * np.outer(frequencies, frequencies) + np.diag(variances.ravel())
    return covariance
