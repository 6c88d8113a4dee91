"""What training learnt of one group's healthy response, and how a segment's readings differ from it."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from edge_agent.pipeline.detection.conditions import Circumstances, Conditions
from edge_agent.pipeline.detection.expectation import Expectation, Residual, Scatter
from edge_agent.pipeline.detection.tilt import Gravity, Tilt
from edge_agent.pipeline.features.reading import Reading, Sense
from edge_agent.pipeline.features.score_test import LAGS
from edge_agent.pipeline.features.senses import Senses
from firmware_bridge.samples import Floats

# Unseen weather that moves all frequencies by 1 % may move each by this much more or less, and any other feature of the
# vibration by its usual standard error.
_UNEVEN = 0.003
_PARTIAL_BIAS = 0.1  # of the part of a shape that is not heard: how far the rest may be off without it
_DEPENDABLE = 2  # misses in a row, at most
_PER_UNSEEN_C = 0.0003  # of each frequency, either way: bearings and members have their own answers to heat


@dataclass(frozen=True)
class Calibration:
    """From held-out time. The largest squared evidence of a stretch of segments follows a Gumbel law."""

    scales: dict[Sense, Floats] = field(default_factory=dict)
    di: float = 2.6  # that 99 % of healthy segments stay below
    # Without a baseline: the law of a chi-square with a few degrees of freedom, at a hundred segments a day.
    location: float = 4.0
    scale: float = 3.2
    stretches_per_year: float = 2000.0

    def alarm(self, false_per_year: float) -> float:
        return math.sqrt(self.location + self.scale * math.log1p(self.stretches_per_year / false_per_year))

    def watch(self, false_per_year: float) -> float:
        """Where about one stretch in six reaches."""
        return min(math.sqrt(self.location + 1.85 * self.scale), 0.9 * self.alarm(false_per_year))


@dataclass(frozen=True)
class Baseline:
    """The default is that of a gateway with no model, which has tilt alone."""

    senses: Senses = field(default_factory=Senses)
    conditions: Conditions | None = None
    expectations: dict[Sense, Expectation] = field(default_factory=dict)
    scatters: dict[Sense, Scatter] = field(default_factory=dict)
    # By tracked mode, the most segments in a row that a healthy bridge may go without showing it.
    longest_misses: Floats = field(default_factory=lambda: np.zeros(0))
    calibration: Calibration = field(default_factory=Calibration)
    gravity: Gravity | None = None  # at the end of the baseline

    def residuals(
        self, readings: dict[Sense, Reading], now: Circumstances, tilt: Tilt
    ) -> tuple[dict[Sense, Residual], float]:
        """Also gives the common shift of the frequencies that was put down to unseen weather, and taken off them."""
        sizes, none = np.where(tilt.replaced, np.nan, tilt.mrad / tilt.error_mrad), np.zeros(len(tilt.mrad))
        found: dict[Sense, Residual] = {"tilt": Residual(sizes, none + math.sqrt(0.5), none, none)}
        if not self.conditions:
            return found, 0.0
        terms = self.conditions.terms(now)
        found |= {sense: expected.residual(readings[sense], *terms) for sense, expected in self.expectations.items()}
        for sense, (shapes, columns) in self.senses.ratios().items():
            if sense in found:
                unheard = np.linalg.norm(shapes * np.isnan(found[sense].values).reshape(shapes.shape), axis=1)
                doubt = np.hypot(tilt.moved[columns], _PARTIAL_BIAS * unheard[:, None]).ravel()
                found[sense] = replace(found[sense], lasting=np.hypot(found[sense].lasting, doubt))
        if self.senses.predictor:
            # An axis that has turned hears other modes.
            doubt = np.repeat(tilt.moved[self.senses.predictor.channels], LAGS)
            found["predictor"] = replace(found["predictor"], lasting=np.hypot(found["predictor"].lasting, doubt))
        if not (modes := self.senses.modes):
            return found, 0.0
        shifts, foldable = found["modes"], modes.foldable[modes.tracked]
        known = np.isfinite(shifts.values) & ~foldable
        unknown = _PER_UNSEEN_C * self.conditions.climate.excess_c(now.weather) if self.conditions.climate else 0.0
        shifts = found["modes"] = replace(shifts, lasting=np.hypot(shifts.lasting, unknown))
        # Weather hides no modes. Where most of those that always show have gone, what is left may be any pole.
        if 2 * np.isnan(shifts.values[dependable := self.longest_misses <= _DEPENDABLE]).sum() > dependable.sum():
            return found, 0.0
        if common := self.conditions.unseen_weather(now, shifts.values[known], shifts.errors[known]):
            for sense, scatter in self.scatters.items():
                per_percent = np.where(foldable, 0.01, _UNEVEN) if sense == "modes" else scatter.usual_errors
                found[sense] = replace(found[sense], lasting=np.hypot(found[sense].lasting, 100 * common * per_percent))
            found["modes"] = replace(found["modes"], values=shifts.values - common * ~foldable)
        return found, common
