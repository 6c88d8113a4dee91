"""The conditions that a healthy bridge answers to, as terms of a regression, and those that the baseline never saw."""

import math
import statistics
from dataclasses import dataclass

import numpy as np

from edge_agent.pipeline.detection.weather import Climate, Weather
from firmware_bridge.samples import NS_PER_S, YEAR_2000_NS, Floats

DAY_NS = 86400 * NS_PER_S
_SEASON_MARGIN_DAYS = 10
OUTSIDE_C = 2.0
# Bounds on what weather does to a frequency, from the largest effects in the literature.
_MOST_PER_C, _MOST_FROST_PER_C, _MOST_FROST, _MOST_SEASON = 0.003, 0.04, 0.2, 0.1
_FROST_POSSIBLE_C = 4.0


@dataclass(frozen=True)
class Circumstances:
    """Of one segment."""

    t_ns: int
    weather: Weather | None
    slow: dict[str, float]

    def covariates(self, explaining: tuple[str, ...]) -> Floats:
        """The air, its curvature, the hour of the day (for the sun) and the slow channels. NaN where unknown."""
        air_c, recent_c = (self.weather.air_c, self.weather.smoothed_c[0]) if self.weather else (np.nan, np.nan)
        turn = 2 * np.pi * (self.t_ns % DAY_NS) / DAY_NS if self.t_ns >= YEAR_2000_NS else np.nan
        slow = (self.slow.get(name, np.nan) for name in explaining)
        return np.array([air_c, recent_c**2, recent_c**3, np.cos(turn), np.sin(turn), *slow])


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


@dataclass(frozen=True)
class Conditions:
    coverage: Coverage
    climate: Climate | None
    explaining: tuple[str, ...]  # slow channels
    ranges: Floats  # least, mean, greatest and standard deviation, by covariate; all 0 for one that is not used

    def terms(self, now: Circumstances) -> tuple[Floats, Floats]:
        """The terms, never extrapolated; and a factor F of their doubt, whose covariance is F'F."""
        least, mean, greatest, deviation = self.ranges
        standard = (np.clip(now.covariates(self.explaining), least, greatest) - mean) / np.where(
            deviation, deviation, 1
        )
        terms, doubt = self.climate.estimate(now.weather) if self.climate else (np.zeros(0), np.zeros((0, 0)))
        factor = np.zeros((len(doubt) + len(standard), len(terms) + len(standard)))
        factor[: len(doubt), : len(terms)] = doubt
        factor[len(doubt) :, len(terms) :] = np.diag(np.isnan(standard))
        return np.concatenate([terms, np.nan_to_num(standard)]), factor

    def unseen_weather(self, now: Circumstances, shifts: Floats, errors: Floats) -> float:
        """The common shift of these log frequencies that weather unlike the baseline's could have caused.

        Weather moves every mode the same way, though not equally, while damage leaves some in place.
        """
        if not len(shifts):
            return 0.0
        most_fall, most_rise = self._bounds(now)
        middle = statistics.median(shifts.tolist())
        sign, bound = (1, most_rise) if middle > 0 else (-1, most_fall)
        common = min(abs(middle), 2 * float(np.min(sign * shifts + errors)))
        # The further a shift is past the bound, the less of it is weather.
        return sign * max(min(common, 2 * bound - common), 0)

    def outside(self, now: Circumstances) -> str | None:
        if self.climate and not now.weather:
            return "no temperature is known, where the baseline had one"
        if self.climate and abs(excess_c := self.climate.excess_c(now.weather)) > OUTSIDE_C:
            return f"it is {abs(excess_c):.1f} C {'warmer' if excess_c > 0 else 'colder'} than in any of the baseline"
        for name, (least, _, greatest, deviation) in zip(self.explaining[::-1], self.ranges.T[::-1], strict=False):
            if deviation and not least - deviation <= now.slow.get(name, least) <= greatest + deviation:
                return f"{name} reads {now.slow[name]:.4g}, and the baseline saw {least:.4g} to {greatest:.4g}"
        return None

    def _bounds(self, now: Circumstances) -> tuple[float, float]:
        """How far all frequencies may fall, and rise."""
        if not (self.climate and now.weather):
            return 0.0 if self.coverage.saw_season(now.t_ns) else _MOST_SEASON, _MOST_FROST
        excess_c = self.climate.excess_c(now.weather)
        # A baseline that was never properly warm may have been frozen throughout, without showing it.
        coldest_c = self.climate.warmest_c[1] if excess_c > 0 else now.weather.smoothed_c[self.climate.lags[1]]
        frost = min(_MOST_FROST_PER_C * abs(excess_c), _MOST_FROST) if coldest_c < _FROST_POSSIBLE_C else 0.0
        bound = _MOST_PER_C * abs(excess_c) + frost
        return (bound, 0.0) if excess_c > 0 else (0.0, bound)
