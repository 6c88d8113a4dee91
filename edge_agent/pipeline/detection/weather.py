"""The deck's temperature and frost, inferred from the air's: the deck lags by hours, and frost by days."""

from dataclasses import dataclass

import numpy as np

from firmware_bridge.samples import NS_PER_S, Floats

LAGS_H = np.array([2.0, 6.0, 18.0, 36.0, 72.0])
_FRESH_H = 6
_HOUR_NS = 3600 * NS_PER_S
# How far the deck may be from the smoothed air, and how much further while the past is unknown.
_DOUBT_C, _BLIND_DOUBT_C = 0.7, 4.0
_SIGMA_POINTS = np.sqrt(3) * np.array([[1, 0], [-1, 0], [0, 1], [0, -1], [0, 0.5], [0, -0.5]])


@dataclass(frozen=True)
class Weather:
    t_ns: int
    air_c: float
    smoothed_c: Floats  # by lag
    unseen: Floats  # the share of each that stands on hours without a reading


def follow(weather: Weather | None, t_ns: int, air_c: float) -> Weather:
    if weather is None or t_ns < weather.t_ns:
        return Weather(t_ns, air_c, np.full(len(LAGS_H), air_c), np.ones(len(LAGS_H)))
    hours = max((t_ns - weather.t_ns) / _HOUR_NS, 1e-6)
    kept = np.exp(-hours / LAGS_H)
    # The exact response to air that moved in a straight line between the two readings.
    ramp = (1 - kept) * LAGS_H / hours
    smoothed_c = kept * weather.smoothed_c + (ramp - kept) * weather.air_c + (1 - ramp) * air_c
    unseen = kept * weather.unseen + (1 - kept) * min(max((hours - 12) / 48, 0), 1)
    return Weather(t_ns, air_c, smoothed_c, unseen)


def fresh(weather: Weather | None, t_ns: int) -> Weather | None:
    """A thermometer that has fallen silent says nothing of today."""
    return weather if weather and abs(t_ns - weather.t_ns) <= _FRESH_H * _HOUR_NS else None


@dataclass(frozen=True)
class Climate:
    """How one bridge follows the weather, and what weather its baseline saw."""

    lags: tuple[int, int]  # indices into LAGS_H of the deck and of frost
    frost_c: float | None  # None if the baseline never froze
    frost_width_c: float
    coldest_c: Floats  # for the two lags
    warmest_c: Floats
    mean: Floats  # of the terms, over the baseline
    covariance: Floats

    def terms(self, smoothed_c: Floats) -> Floats:
        """What features are regressed on, for temperatures whose last axis is the two lags. Never extrapolated."""
        held_c = np.clip(smoothed_c, self.coldest_c, self.warmest_c)
        if self.frost_c is None:
            return held_c / 10 - self.mean
        cold = (self.frost_c - held_c[..., 1:]) / self.frost_width_c
        # Ice may stiffen a bridge by a step or by ever more as it gets colder.
        step, slope = (1 + np.tanh(cold / 2)) / 2, np.logaddexp(0, cold) * self.frost_width_c / 10
        return np.concatenate([held_c / 10, step, slope], axis=-1) - self.mean

    def estimate(self, weather: Weather | None) -> tuple[Floats, Floats]:
        """The terms now, and a factor F of their doubt, whose covariance is F'F."""
        if weather is None:
            variances, directions = np.linalg.eigh(self.covariance)
            return np.zeros(len(self.mean)), (directions * np.sqrt(variances.clip(0))).T
        lags = list(self.lags)
        smoothed_c, doubt_c = weather.smoothed_c[lags], _DOUBT_C + _BLIND_DOUBT_C * weather.unseen[lags]
        terms = self.terms(np.vstack([smoothed_c, smoothed_c + doubt_c * _SIGMA_POINTS]))
        moves = terms[1:] - terms[0]
        return terms[0], moves / np.sqrt(len(moves))

    def excess_c(self, weather: Weather | None) -> float:
        """How much warmer (positive) or colder (negative) it is than the baseline ever was."""
        if weather is None:
            return 0.0
        smoothed_c = weather.smoothed_c[list(self.lags)]
        excess_c = smoothed_c - np.clip(smoothed_c, self.coldest_c, self.warmest_c)
        return float(excess_c[np.argmax(np.abs(excess_c))])
