"""What is left of a segment's features once the baseline's expectation is taken away, and how sure that is."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edge_agent.pipeline.detection.baseline import Baseline
from edge_agent.pipeline.detection.conditions import Covariates, Unseen
from edge_agent.pipeline.detection.expectation import Expectation
from edge_agent.pipeline.detection.stack import Stack
from edge_agent.pipeline.detection.tilt import Tilt
from edge_agent.pipeline.features.reading import Reading, Sense
from edge_agent.pipeline.features.score_test import LAGS
from edge_agent.pipeline.layout import Layout
from firmware_bridge.samples import Bools, Floats

_LEAST_VARIANCE = 1 / 16  # of the drift's, so that no segment outweighs all the others of a window
# Unseen weather that moves all frequencies by 1 % may move each by this much more or less, and any other feature of the
# vibration by its usual standard error.
_UNEVEN = 0.003
# Beyond the temperatures of the baseline: the uncertainty of a slope, as a share of it; the excess that doubles the
# drift's variance; and where each stops growing.
_UNSEEN_SLOPE, _UNSEEN_C, _MOST_UNSEEN_C, _MOST_MORE_DRIFT = 0.7, 3.0, 15.0, 2.0
_PER_UNSEEN_C = 0.0005  # of each frequency, either way: bearings and members have their own answers to heat
_UNEVEN_FROST = 0.08  # of the uncertainty of its effect, the share that each feature has on its own
_MIXING_BIAS, _MIXING_GAP = 0.021, 0.12  # both of the log frequency
_UNTRUSTED_BIAS = 3.0  # times a frequency's usual variance, if no channel were sound: a faint mode is led astray most
_PASSING = 0.5  # half as much with no thermometer, since most of the weather is then the season's
_PARTIAL_BIAS = 0.1  # of the part of a shape that is not heard: how far the rest may be off without it


@dataclass(frozen=True)
class Residual:
    """Of one segment's stacked features."""

    values: Floats  # NaN where not measured
    variances: Floats  # of this segment alone
    context: Floats  # one array, so that it can be averaged along with them
    unseen: float = 0.0  # the common shift that was put down to unseen weather, and taken off the frequencies
    frozen: Floats | float = 0.0  # by mode, that shift if it was a rise
    passing: float = _PASSING  # the share of the conditions' error that is gone in days


class Context(NamedTuple):
    """Views of that array."""

    lasting: Floats  # variances, by feature, that averaging does not reduce
    terms: Floats  # of the conditions, and last the shift that was put down to unseen weather
    uncertainty: Floats  # their covariance
    more_drift: Floats  # as a share of its variance
    untrusted: Floats  # how unsound the sensors are


class Residuals:
    def __init__(self, baseline: Baseline, layout: Layout) -> None:
        self._baseline, scatters, modes = baseline, baseline.scatters, baseline.senses.modes
        self.stack = stack = Stack(baseline.senses, list(scatters), layout)
        self._modes = stack.at["modes"]
        self.steady_modes = self._modes[~modes.may_alias[modes.tracked]] if modes else self._modes
        self._learned = np.concatenate([self._modes[:0], *(stack.at[sense] for sense in scatters)])
        self.learned = np.isin(np.arange(stack.size), self._learned)
        self.of_gravity = np.concatenate([stack.at[sense] for sense in ("tilt", "lean", "gravity")])

        def stacked(name: str, rows: int, fill: float) -> Floats:
            parts = {sense: getattr(expected, name) for sense, expected in baseline.expectations.items()}
            return stack.vector(parts, fill) if parts else np.full((rows, stack.size), fill, float)

        self._expectation = Expectation(
            stacked("slopes", 3, 0), stacked("levels_m_s2", 3, 1), stacked("error_model", 2, 0)
        )
        # Terms by features. The last term is all frequencies together, which is how added mass moves them.
        self.slopes = np.vstack([self._expectation.slopes[3:], np.isin(np.arange(stack.size), self._modes)])
        self.context_size = stack.size + len(self.slopes) * (len(self.slopes) + 1) + 2
        self.usual_errors = stack.vector({sense: one.usual_errors for sense, one in scatters.items()})
        self.drift = stack.blocks({sense: one.drift for sense, one in scatters.items()})
        self.least_variances = _LEAST_VARIANCE * self.drift.diagonal(axis1=1, axis2=2).ravel()
        self.ratios = stack.vector({sense: shapes.ravel() for sense, (shapes, _) in baseline.ratios().items()})

        # Beyond the temperatures that were seen, a feature may go on as it did within them, or not.
        self._per_unseen_c = np.hypot(self.slopes[:2].sum(axis=0) / 10 * _UNSEEN_SLOPE, _PER_UNSEEN_C * self.slopes[-1])
        self._per_unseen = 100 * self.usual_errors
        self._per_unseen[self._modes] = 1
        self._per_unseen[self.steady_modes] = 100 * _UNEVEN * (len(self.steady_modes) > 1)
        columns = {sense: np.tile(at, len(shapes)) for sense, (shapes, at) in baseline.ratios().items()}
        if predictor := baseline.senses.predictor:
            columns["predictor"] = np.flatnonzero(predictor.channels).repeat(LAGS)
        self.column_of = stack.vector(columns, -1).astype(int)  # by feature, the channel whose mounting moves it

    def of(
        self,
        readings: dict[Sense, Reading],
        now: Covariates,
        usable: Bools,
        unsound: float,
        tilt: Tilt,
        earlier: Unseen | None,
    ) -> tuple[Residual, Unseen | None]:
        """Takes how `unsound` the sensors are, from 0 to 1. Also gives what is `earlier` for the next segment."""
        size, conditions = self.stack.size, self._baseline.conditions
        context, unseen, frozen = np.zeros(self.context_size), 0.0, np.zeros(len(self._modes))
        lasting, terms, uncertainty, more_drift, untrusted = self.parts(context)
        untrusted += unsound
        values, variances = np.full((2, size), np.nan)
        if conditions:
            stacked = np.full((3, size), np.nan)
            own = [readings[sense] for sense in self._baseline.scatters]
            stacked[:, self._learned] = np.concatenate([(one.values, one.errors, one.levels) for one in own], axis=1)
            terms[:-1], uncertainty[:-1, :-1] = conditions.terms(now)
            values = self._expectation.misfit(reading := Reading(*stacked), terms[:-1])
            variances = self._expectation.variances(reading) + self.least_variances
            # A shape that is not heard at all adds nothing to a mean, so it adds no bias either.
            missing, squares = np.isnan(values).reshape(self.stack.shape), self.ratios.reshape(self.stack.shape) ** 2
            unheard = np.vecdot(missing, squares) * ~missing.all(axis=1)
            lasting += _PARTIAL_BIAS**2 * unheard.repeat(self.stack.shape[1])
            mixed = 0.0 if usable.all() else self.bias_without(usable) ** 2
            lasting[self._modes] += np.maximum(mixed, _UNTRUSTED_BIAS * unsound * self.usual_errors[self._modes] ** 2)
            variances[self._modes] += mixed
            if conditions.climate and conditions.climate.frost_c is not None:  # it does not reach all parts at once
                frost = self.slopes[2:4]
                lasting += _UNEVEN_FROST**2 * (uncertainty[2:4, 2:4] @ frost * frost).sum(axis=0)
            if excess_c := conditions.excess_c(now):
                lasting += (self._per_unseen_c * min(abs(excess_c), _MOST_UNSEEN_C)) ** 2
                more_drift += min((excess_c / _UNSEEN_C) ** 2, _MOST_MORE_DRIFT)
            at = self.steady_modes
            unseen, earlier = conditions.unseen_weather(now, values[at], variances[at], earlier)
            if unseen:
                values[at], terms[-1] = values[at] - unseen, unseen
                lasting += (unseen * self._per_unseen) ** 2
                frozen[at] = max(unseen, 0)
        values[self.of_gravity], variances[self.of_gravity], lasting[self.of_gravity] = tilt.residuals
        passing = _PASSING / 2 if conditions and conditions.climate and not now.weather else _PASSING
        return Residual(values, variances, context, unseen, frozen, passing), earlier

    def bias_without(self, usable: Bools) -> Floats:
        """By tracked mode. With fewer channels, a fit mixes it up with neighbours whose shapes now look alike."""
        if not (modes := self._baseline.senses.modes):
            return np.zeros(0)
        heard = modes.shapes * usable
        shares = np.sum(heard**2, axis=1) + 1e-9
        gaps = np.abs(np.log(modes.frequency_hz[:, None] / modes.frequency_hz))
        mixed = (heard @ heard.T) ** 2 / np.outer(shares, shares) * np.exp(-gaps / _MIXING_GAP) * (gaps > 0)
        bias: Floats = _MIXING_BIAS * np.sqrt(np.maximum(1 / shares - 1, 0)) * mixed.max(axis=1, initial=0.11)
        return bias[modes.tracked]

    def parts(self, context: Floats) -> Context:
        """It may begin with windows."""
        size, terms = self.stack.size, len(self.slopes)
        uncertainty = context[..., size + terms : -2].reshape(*context.shape[:-1], terms, terms)
        shares = context[..., -2:-1], context[..., -1:]
        return Context(context[..., :size], context[..., size : size + terms], uncertainty, *shares)
