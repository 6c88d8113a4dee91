"""The conditions that a healthy bridge answers to, as terms of a regression, and those that the baseline never saw."""

import math
import statistics
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from edge_agent.pipeline.detection.weather import DECK_ERROR_C, LAGS_H, Climate, Weather
from firmware_bridge.samples import NS_PER_S, YEAR_2000_NS, Floats

DAY_NS = 86400 * NS_PER_S
_SEASON_MARGIN_DAYS = 10
OUTSIDE_C = 2.0
# Bounds on what weather does to a frequency, from the largest effects in the literature.
_MOST_PER_C, _MOST_FROST_PER_C, _MOST_FROST, _MOST_SEASON = 0.003, 0.04, 0.2, 0.1
_MOST_AT_ONCE, _MOST_PER_DAY = 0.015, 0.08  # a deck takes hours to warm, and days to thaw
_FROST_POSSIBLE_C = 4.0
_THERMAL_COVARIATES, _WEATHERS = 3, 14
Unseen = tuple[int, float]  # when, and by how much, weather unlike the baseline's last moved the log frequencies


@dataclass(frozen=True)
class Covariates:
    """Of one segment."""

    t_ns: int
    weather: Weather | None
    slow: dict[str, float]

    def values(self, explaining: tuple[str, ...]) -> Floats:
        """The air, its curvature, the hour of the day (for the sun) and the slow channels. NaN where unknown."""
        air_c, recent_c = (self.weather.air_c, float(self.weather.smoothed_c[0])) if self.weather else (np.nan, np.nan)
        turn = 2 * np.pi * (self.t_ns % DAY_NS) / DAY_NS if self.t_ns >= YEAR_2000_NS else np.nan
        slow = (self.slow.get(name, np.nan) for name in explaining)
        return np.array([air_c, recent_c**2, recent_c**3, math.cos(turn), math.sin(turn), *slow])


@dataclass(frozen=True)
class Coverage:
    """When the baseline was recorded."""

    days: float
    days_of_year: tuple[int, ...]  # empty where its times were relative
    end_ns: int | None = None

    @property
    def shortness(self) -> float:
        """From 1 for a fortnight or less to 0 for a year."""
        return min(max(math.log(330 / max(self.days, 1)) / math.log(330 / 14), 0), 1)

    def saw_season(self, t_ns: int) -> bool:
        if not self.days_of_year or t_ns < YEAR_2000_NS:
            return True
        today = day_of_year(t_ns)
        return any(
            (today + days) % 365 in self.days_of_year for days in range(-_SEASON_MARGIN_DAYS, _SEASON_MARGIN_DAYS + 1)
        )


def fastest_weather(span_ns: Any) -> Any:
    """How far it can move a log frequency in this time."""
    return _MOST_AT_ONCE + _MOST_PER_DAY * abs(span_ns) / DAY_NS


def day_of_year(t_ns: int) -> int:
    return int(t_ns / DAY_NS % 365.2425)


@dataclass(frozen=True)
class Conditions:
    coverage: Coverage
    climate: Climate | None
    explaining: tuple[str, ...]  # slow channels
    ranges: Floats  # least, mean, greatest and standard deviation, by covariate; all 0 for one that is not used

    def terms(self, now: Covariates) -> tuple[Floats, Floats]:
        """The terms, never extrapolated, and the covariance of their errors."""
        least, mean, greatest, deviation = self.ranges
        standard = (np.minimum(np.maximum(now.values(self.explaining), least), greatest) - mean) / (deviation + 1e-300)
        terms, covariance = self.climate.estimate(now.weather) if self.climate else (np.zeros(0), np.zeros((0, 0)))
        terms = np.concatenate([terms, standard])
        uncertainty = np.diag(unknown := np.isnan(terms)).astype(float)
        terms[unknown], uncertainty[: len(covariance), : len(covariance)] = 0, covariance
        return terms, uncertainty

    @cached_property
    def every_weather(self) -> tuple[Floats, Floats]:
        """Temperatures across the baseline's range. For each, the thermal terms as they are, with the deck
        a little off, and with the frost a little off."""
        assert self.climate
        (deck, slow), count = self.climate.lags, len(self.climate.mean) + _THERMAL_COVARIATES
        true_c, step_c = np.linspace(self.climate.coldest_c[1], self.climate.warmest_c[1], _WEATHERS, retstep=True)
        smoothed_c = np.zeros((_WEATHERS, 3, len(LAGS_H))) + true_c[:, None, None]
        inwards = np.where(true_c > true_c.mean(), -1, 1)
        smoothed_c[:, 1, : deck + 1] += 2 * inwards[:, None]
        smoothed_c[:, 2, slow] += step_c / 2 * inwards
        weathers = [Weather(0, each[0], each, 0 * each) for each in smoothed_c.reshape(-1, len(LAGS_H))]
        terms = [self.terms(Covariates(0, weather, {}))[0][:count] for weather in weathers]
        return true_c, np.reshape(terms, (_WEATHERS, 3, count))

    def weather_range(self, slopes: Floats) -> float:
        """How far the year's weather moves a log frequency. Takes modes by terms."""
        if not self.climate:
            return _MOST_SEASON
        terms = self.every_weather[1][:, 0]
        seen = np.ptp(slopes[:, : terms.shape[1]] @ terms.T, axis=1).max()
        return max(float(seen), _MOST_SEASON * self.coverage.shortness)

    def blind(self, now: Covariates) -> bool:
        """There is no thermometer to go by."""
        return not (self.climate and now.weather)

    def excess_c(self, now: Covariates) -> float:
        return self.climate.excess_c(now.weather) if self.climate else 0.0

    def unseen_weather(
        self, now: Covariates, shifts: Floats, variances: Floats, earlier: Unseen | None
    ) -> tuple[float, Unseen]:
        """The common shift of these log frequencies that weather unlike the baseline's could have caused, and what
        is `earlier` for the next segment.

        Weather moves every mode the same way, though not equally, while damage leaves some in place.
        """
        (least, most), known, before = self._bounds(now), np.isfinite(shifts), earlier[1] if earlier else 0.0
        if least == most or not known.any():
            return (weather := min(max(before, least), most)), (now.t_ns, weather)
        middle = statistics.median(shifts[known].tolist())
        sign = math.copysign(1, middle)
        common = sign * max(min(abs(middle), 2 * float(np.min((sign * shifts + np.sqrt(variances))[known]))), 0)
        # The further a shift is past a bound, the less of it is weather. No deck softens or freezes within the hour.
        bound = most if common > 0 else least
        weather = math.copysign(max(min(abs(common), 2 * abs(bound) - abs(common)), 0), common)
        if earlier and most and not self.blind(now):
            reach = fastest_weather(now.t_ns - earlier[0])
            return (0.0, earlier) if weather > before + reach else (weather, (now.t_ns, max(weather, before - reach)))
        weather = weather if weather >= self.lowest_now(now, earlier) else min(before, 0.0)
        return weather, (now.t_ns, weather)

    def lowest_now(self, now: Covariates, earlier: Unseen | None) -> float:
        """The greatest fall that weather could explain."""
        least = self._bounds(now)[0]
        if not (earlier and self.blind(now)):
            return least
        return max(min(earlier[1], 0) - fastest_weather(now.t_ns - earlier[0]), least)

    def _bounds(self, now: Covariates) -> tuple[float, float]:
        """The least and the greatest common shift."""
        if not (self.climate and now.weather):
            return 0.0 if self.coverage.saw_season(now.t_ns) else -_MOST_SEASON, _MOST_FROST
        excess_c, slow_c = self.excess_c(now), float(now.weather.smoothed_c[self.climate.lags[1]])
        if excess_c <= 0:  # the deck may be past the baseline's coldest before the smoothed air is
            excess_c = min(excess_c, slow_c - DECK_ERROR_C - self.climate.coldest_c[1])
        # A baseline that was never properly warm may have been frozen throughout, without showing it.
        coldest_c = self.climate.warmest_c[1] if excess_c > 0 else slow_c
        frost = min(_MOST_FROST_PER_C * abs(excess_c), _MOST_FROST) if coldest_c < _FROST_POSSIBLE_C else 0.0
        bound = _MOST_PER_C * abs(excess_c) + frost
        return (-bound, 0.0) if excess_c > 0 else (0.0, bound)

    def outside(self, now: Covariates) -> str | None:
        if self.climate and not now.weather:
            return "the thermometer is silent or stuck, where the baseline had one"
        if abs(excess_c := self.excess_c(now)) > OUTSIDE_C:
            return f"it is {abs(excess_c):.1f} C {'warmer' if excess_c > 0 else 'colder'} than in any of the baseline"
        for name, (least, _, greatest, deviation) in zip(self.explaining[::-1], self.ranges.T[::-1], strict=False):
            if deviation and not least - deviation <= now.slow.get(name, least) <= greatest + deviation:
                return f"{name} reads {now.slow[name]:.4g}, and the baseline saw {least:.4g} to {greatest:.4g}"
        return None
