"""The healthy bridge as a law of the stacked features: their expectation, and the covariance of each window's mean."""

from dataclasses import dataclass

import numpy as np

from edge_agent.pipeline.detection.baseline import Baseline
from edge_agent.pipeline.detection.conditions import Circumstances
from edge_agent.pipeline.detection.expectation import Expectation
from edge_agent.pipeline.detection.stack import DIRECTED, Stack
from edge_agent.pipeline.detection.tilt import Tilt
from edge_agent.pipeline.detection.windows import WINDOWS, Means, Recent, Residual
from edge_agent.pipeline.features.reading import Reading, Sense
from edge_agent.pipeline.features.score_test import LAGS
from edge_agent.pipeline.layout import Layout
from firmware_bridge.samples import Bools, Floats

# New traffic moves a feature as traffic does from segment to segment, but for good. This share of that variance stays.
_TRAFFIC: dict[Sense, float] = {"modes": 0.03, "shapes": 0.15, "rotation": 0.5, "predictor": 0.5}
_AGEING_GAIN = 0.005  # of each channel in a year; four times that after a short baseline
# Unseen weather that moves all frequencies by 1 % may move each by this much more or less, and any other feature of the
# vibration by its usual standard error.
_UNEVEN = 0.003
# Beyond the temperatures of the baseline: the doubt in a slope, as a share of it; the excess that doubles the wander's
# variance; and where each stops growing.
_UNSEEN_SLOPE, _UNSEEN_C, _MOST_UNSEEN_C, _MOST_MORE_WANDER = 0.7, 3.0, 15.0, 2.0
_PER_UNSEEN_C = 0.0005  # of each frequency, either way: bearings and members have their own answers to heat
_SAME_WEATHER = 0.95  # the correlation of its errors from one day to the next
_UNEVEN_FROST = 0.12  # of the doubt in its effect, the share that each feature has on its own
_MIXING_BIAS, _MIXING_GAP = 0.021, 0.12  # both of the log frequency
_PARTIAL_BIAS = 0.1  # of the part of a shape that is not heard: how far the rest may be off without it
_TAILS, _GRAVITY_TAIL = (1.75, 6.0), 2.0  # of one segment's errors: one more than Student's degrees of freedom
_DRAWS_A_YEAR = 1500  # of segments; a busy line's baseline is thinned to about this
_STEP_SCALE = 1.4  # the limits allow for few draws of the wander, but a busy line's baseline shows hundreds of steps
_NORMAL = 1e12  # the tail of a normal law
_OWN_TAILS = len(DIRECTED) + 1  # the blocks up to that of gravity's length
_WANDER_DRAWS = 40.0  # a year shows about this many, so the mean of any window has Student's tails too


@dataclass(frozen=True)
class Weighed:
    """Arrays begin with windows."""

    means: Means
    covariance: Floats  # blocks by width by width
    precision: Floats  # the same with Student's tails, and with zeros for what was not measured
    pulls: Floats  # the precision times the mean, stacked
    squares: Floats  # the squared Mahalanobis distance, by sense
    freedom: Floats


class Healthy:
    def __init__(self, baseline: Baseline, layout: Layout) -> None:
        self._baseline, scatters = baseline, baseline.scatters
        self.stack = stack = Stack(baseline.senses, list(scatters), layout)
        self._modes, self._eye = stack.at["modes"], np.eye(stack.shape[1])
        modes = baseline.senses.modes
        self.steady_modes = self._modes[~modes.foldable[modes.tracked]] if modes else self._modes

        def stacked(name: str, rows: int, fill: float) -> Floats:
            parts = {sense: getattr(expected, name) for sense, expected in baseline.expectations.items()}
            return stack.vector(parts, fill) if parts else np.full((rows, stack.size), fill, float)

        self._expectation = Expectation(
            stacked("slopes", 3, 0), stacked("levels_m_s2", 3, 1), stacked("error_model", 2, 0)
        )
        self._learned = np.concatenate([self._modes[:0], *(stack.at[sense] for sense in scatters)])
        self._gravity = np.concatenate([stack.at[sense] for sense in ("tilt", "lean", "gravity")])
        # The last term is all frequencies together, which is how added mass moves them.
        self.slopes = np.vstack([self._expectation.slopes[3:], np.isin(np.arange(stack.size), self._modes)])
        self._block_slopes = np.ascontiguousarray(self.slopes.reshape(-1, *stack.shape).transpose(1, 2, 0))
        self.context_size = stack.size + len(self.slopes) * (len(self.slopes) + 1) + 1
        self.learned = np.isin(np.arange(stack.size), self._learned)

        self._frosty = bool(
            baseline.conditions and baseline.conditions.climate and baseline.conditions.climate.frost_c is not None
        )
        # Beyond the temperatures that were seen, a feature may go on as it did within them, or not.
        self._per_unseen_c = np.hypot(self.slopes[:2].sum(axis=0) / 10 * _UNSEEN_SLOPE, _PER_UNSEEN_C * self.slopes[-1])
        self.usual_errors = stack.vector({sense: scatter.usual_errors for sense, scatter in scatters.items()})
        self._per_unseen = 100 * self.usual_errors
        self._per_unseen[self._modes], self._per_unseen[self.steady_modes] = (
            1,
            100 * _UNEVEN * (len(self.steady_modes) > 1),
        )
        self._ratios = stack.vector({sense: shapes.ravel() for sense, (shapes, _) in baseline.ratios().items()})
        ratios = self._ratios.reshape(stack.shape)
        self._is_ratio = ratios.any(axis=1)
        shortness = baseline.conditions.coverage.shortness if baseline.conditions else 1.0
        gain = _AGEING_GAIN * (1 + 3 * shortness)
        # By feature, the channel whose mounting moves it, or -1.
        columns = {sense: np.tile(at, len(shapes)) for sense, (shapes, at) in baseline.ratios().items()}
        if predictor := baseline.senses.predictor:
            columns["predictor"] = np.flatnonzero(predictor.channels).repeat(LAGS)
        self.column_of = stack.vector(columns, -1).astype(int)
        # A ratio has no size of its own.
        allowed = ratios[:, :, None] * ratios[:, None] * (1 + gain**2 * self._eye)
        allowed += stack.blocks({sense: _TRAFFIC.get(sense, 0) * one.usual_noise for sense, one in scatters.items()})
        wander = stack.blocks({sense: one.wander for sense, one in scatters.items()})
        daily = {sense: one.wander if one.daily_wander is None else one.daily_wander for sense, one in scatters.items()}
        self._wanders, self._allowed = np.array([wander] * len(WINDOWS) + [stack.blocks(daily)]), allowed
        steps = {sense: one.wander if one.step_wander is None else one.step_wander for sense, one in scatters.items()}
        self._step_wander = stack.blocks(steps)
        self.wander = wander.diagonal(axis1=1, axis2=2).ravel()
        self.steady_wander = wander[0][np.ix_(self.steady_modes, self.steady_modes)]
        self._correlation = np.where(self._eye, 1, stack.blocks({s: one.correlation for s, one in scatters.items()}))

        self._busy = any(one.daily_wander is not None for one in scatters.values())
        draws = _DRAWS_A_YEAR * (1 - 0.9 * shortness)
        tails = stack.vector({sense: _tails(one.reach, draws) for sense, one in scatters.items()}, _TAILS[1])
        tails[self._gravity] = _GRAVITY_TAIL
        self._own_tails, self._block_tails = tails.reshape(stack.shape)[:_OWN_TAILS], tails.reshape(stack.shape).min(1)
        self._block_tails[:_OWN_TAILS] = _NORMAL  # each of their features has a tail of its own
        self._most_tails = np.where(
            self.learned.reshape(stack.shape).any(axis=1), _WANDER_DRAWS * (1 + 2 * shortness), _NORMAL
        )
        scales, ones = baseline.calibration.scales, np.ones(len(WINDOWS) + 1)
        self.scales = np.column_stack([scales.get(sense, ones) for sense in self.stack.senses])  # windows by senses

    def start(self) -> Recent:
        conditions = self._baseline.conditions
        return Recent.empty(self.stack.size, self.context_size, (conditions and conditions.coverage.end_ns) or 0)

    def residual(
        self,
        readings: dict[Sense, Reading],
        now: Circumstances,
        usable: Bools,
        tilt: Tilt,
        earlier: tuple[int, float] | None,
    ) -> tuple[Residual, float]:
        """Also gives the common shift of the frequencies that was put down to unseen weather, and taken off them.

        `earlier` is the time and that shift of the segment before.
        """
        size, terms, conditions = self.stack.size, len(self.slopes), self._baseline.conditions
        context, unseen = np.zeros(self.context_size), 0.0
        lasting, known, doubt, more_wander = self.parts(context)
        values, variances = np.full((2, size), np.nan)
        if conditions:
            reading = np.full((3, size), np.nan)
            own = [readings[sense] for sense in self._baseline.scatters]
            reading[:, self._learned] = np.hstack([(one.values, one.errors, one.levels) for one in own])
            known[:-1], doubt[: terms - 1, : terms - 1] = conditions.terms(now)
            values = self._expectation.misfit(Reading(*reading), known[:-1])
            # No segment counts as so precise that it outweighs the wander within a window.
            variances = self._expectation.variances(Reading(*reading)) + self.wander / WINDOWS[-1]
            unheard = (np.isnan(values) * self._ratios**2).reshape(self.stack.shape).sum(axis=1)
            lasting += _PARTIAL_BIAS**2 * unheard.repeat(self.stack.shape[1])
            if not usable.all():
                bias = self.bias_without(usable)
                lasting[self._modes] += bias**2
                variances[self._modes] += bias**2
            # Frost does not reach all parts of a bridge at once.
            if self._frosty:
                lasting += _UNEVEN_FROST**2 * np.sum(doubt[2:4, 2:4] @ self.slopes[2:4] * self.slopes[2:4], axis=0)
            if excess_c := conditions.excess_c(now):
                lasting += (self._per_unseen_c * min(abs(excess_c), _MOST_UNSEEN_C)) ** 2
                more_wander += min((excess_c / _UNSEEN_C) ** 2, _MOST_MORE_WANDER)
            at = self.steady_modes
            if unseen := conditions.unseen_weather(now, values[at], variances[at], earlier):
                values[at] -= unseen
                lasting += (unseen * self._per_unseen) ** 2
        if tilt.far.any():
            lasting += np.append(tilt.turned_rad, 0)[self.column_of] ** 2
        values[self._gravity], variances[self._gravity], lasting[self._gravity] = tilt.residuals
        return Residual(values, variances, context), unseen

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

    def parts(self, context: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Views of a residual's context: lasting variances, the terms, their covariance, and a share more wander."""
        size, terms = self.stack.size, len(self.slopes)
        doubt = context[..., size + terms : -1].reshape(*context.shape[:-1], terms, terms)
        return context[..., :size], context[..., size : size + terms], doubt, context[..., -1:]

    def weigh_step(self, means: Means, drifted: float) -> Weighed:
        """From the level before, since when this share of the wander may have come in."""
        assert means.before
        before, known, context = means.before, (means.counts > 0) * self.learned, means.context.copy()
        (lasting, _, doubt, _), (lasted, _, doubted, _) = self.parts(context), self.parts(before.context)
        lasting += lasted * self.learned
        # The weather is misjudged much as it was then, so only the change of that doubt is new.
        now, then = np.trace(doubt, axis1=1, axis2=2) + 1e-30, np.trace(doubted)
        kept = (now + then - 2 * _SAME_WEATHER * np.sqrt(now * then)) / (now + then)
        doubt[:] = (doubt + doubted) * kept[:, None, None]
        values, variances = means.values - known * before.values, means.variances + known * before.variances
        return self.weigh(Means(values, variances, means.counts, context), drifted)

    def weigh(self, means: Means, drifted: float | None = None) -> Weighed:
        stack, windows = self.stack, len(means.values)
        shape = windows, *stack.shape
        values, counts, errors = (
            part.reshape(shape) for part in (means.values, means.counts, np.sqrt(means.variances))
        )
        lasting, _, doubt, more_wander = self.parts(means.context)
        covariance = self._wanders[:windows] * (1 + more_wander[..., None, None])
        covariance = self._allowed + (covariance if drifted is None else self._step_wander + drifted * covariance)
        covariance += self._correlation * (errors[..., None] * errors[..., None, :])
        covariance += self._block_slopes @ doubt[:, None] @ self._block_slopes.mT
        measured, diagonal = counts > 0, np.einsum("wbii->wbi", covariance)
        diagonal += lasting.reshape(shape) + ~measured
        # Several segments seldom err together, so the tails thin with the square of their number.
        own = np.s_[:, :_OWN_TAILS]
        normal = covariance / self.scales[:windows, stack.sense_of, None, None].clip(max=1)
        tails = self._own_tails * counts[own] ** 2
        kept = _tail_weights(values[own] ** 2 / diagonal[own], 1, tails)
        diagonal[own] /= kept
        both = measured[..., None] & measured[..., None, :]
        # Frequencies wander together, so one may also be an outlier only beside the others.
        inverse = np.linalg.inv(np.where(both[:, 0], covariance[:, 0], self._eye))
        given = 1 / inverse.diagonal(axis1=1, axis2=2)
        beside = _tail_weights((inverse @ values[:, 0, :, None])[..., 0] ** 2 * given, 1, tails[:, 0])
        diagonal[:, 0] += given * (1 / beside - 1) * kept[:, 0] ** 4
        precision = np.linalg.inv(np.where(both, covariance, self._eye)) * both
        pulls = (precision @ values[..., None])[..., 0]
        squares, freedom = np.vecdot(pulls, values), np.maximum(measured.sum(axis=2) - self._is_ratio, 0)
        sharp = self._busy and drifted is not None
        weights = (_STEP_SCALE * self.scales.clip(1) if sharp else self.scales)[:windows, stack.sense_of]
        tails = np.minimum(self._block_tails * counts.max(axis=2) ** 2, _NORMAL if sharp else self._most_tails)
        weights *= _tail_weights(weights * squares, freedom, tails)
        precision *= weights[..., None, None]
        pulls *= weights[..., None]
        return Weighed(
            means,
            normal,
            precision,
            pulls.reshape(windows, -1),
            (weights * squares) @ stack.members,
            freedom @ stack.members,
        )


def _tails(reach: Floats, segments: float) -> Floats:
    """Those for which an outlier at this `reach` is as rare as it was: two in the baseline's `segments`."""
    tails = np.full(len(reach), _TAILS[1])
    for _ in range(4):
        tails = np.clip(2 * np.log(segments / 2) / np.log1p(reach.clip(1) ** 2 / tails), *_TAILS)
    return tails


def _tail_weights(squares: Floats, freedom: Floats | int, tail: Floats) -> Floats:
    """By which a normal law's precision must shrink for a squared distance to be as surprising as under Student's."""
    excess, tail = np.maximum(squares - freedom, 0), np.maximum(tail, 1)
    weights: Floats = 1 - (excess - tail * np.log1p(excess / tail)) / np.maximum(squares, 1e-30)
    return weights
