"""Air temperature, and what it does to a bridge's stiffness. The figures are plausible choices, not measurements."""

import numpy as np

from firmware_bridge.samples import Floats

DAY_S = 86_400
_YEAR_S = 365.25 * DAY_S
_MEAN_C, _SEASON_C, _DAILY_C, _SPELLS_C = 8.0, 10.0, 4.0, 3.0
_COLDEST_DAY_S, _COLDEST_HOUR_S = 20 * DAY_S, 4 * 3600
_DECK_LAG_S, _BALLAST_LAG_S = 6 * 3600, 2 * DAY_S
_STIFFNESS_PER_C = -0.001
_FROST_STIFFENING = 0.10
_FROZEN_THROUGH_C = -4.0
_WANDER = 0.002  # of the stiffness, which no measurement explains
_WAVES = 40


class SimulatedWeather:
    """Sums of sinusoids in Unix time, so any stretch of time has the same weather however it is cut up."""

    def __init__(self, seed: int) -> None:
        rng = np.random.default_rng(seed)
        periods_s = np.array([_YEAR_S, DAY_S, *np.exp(rng.uniform(np.log(2), np.log(40), _WAVES)) * DAY_S])
        self._omega = 2 * np.pi / periods_s
        cycles = -np.array([_SEASON_C, _DAILY_C]) * np.exp(-1j * self._omega[:2] * [_COLDEST_DAY_S, _COLDEST_HOUR_S])
        spells, wander = np.exp(2j * np.pi * rng.random((2, _WAVES))) * np.sqrt(2 / _WAVES)
        self._celsius = np.concatenate([cycles, _SPELLS_C * spells])
        self._wander = np.concatenate([[0, 0], _WANDER * wander])

    def celsius(self, time_s: Floats, lag_s: float = 0.0) -> Floats:
        """Of the air, or of a body that follows it with this time constant."""
        celsius: Floats = _MEAN_C + (self._waves(time_s) @ (self._celsius / (1 + 1j * self._omega * lag_s))).real
        return celsius

    def stiffness(self, time_s: Floats) -> Floats:
        """As a ratio to the nominal stiffness. Frozen ballast stiffens a deck far more than cold steel does."""
        warmth = _STIFFNESS_PER_C * (self.celsius(time_s, _DECK_LAG_S) - _MEAN_C)
        frost = _FROST_STIFFENING * np.clip(self.celsius(time_s, _BALLAST_LAG_S) / _FROZEN_THROUGH_C, 0, 1)
        stiffness: Floats = 1 + warmth + frost + (self._waves(time_s) @ self._wander).real
        return stiffness

    def _waves(self, time_s: Floats) -> Floats:
        waves: Floats = np.exp(1j * np.multiply.outer(time_s, self._omega))
        return waves
