"""The healthy bridge as a law of the residuals: the covariance of each window's mean, with Student's tails."""

from dataclasses import dataclass, replace

import numpy as np

from edge_agent.pipeline.detection.baseline import Baseline
from edge_agent.pipeline.detection.conditions import Coverage, fastest_weather
from edge_agent.pipeline.detection.expectation import USUAL_PARTS
from edge_agent.pipeline.detection.onsets import Onsets, OnsetSearch
from edge_agent.pipeline.detection.residuals import Residual, Residuals
from edge_agent.pipeline.detection.stack import DIRECTED
from edge_agent.pipeline.detection.windows import STEP, Means, Recent
from edge_agent.pipeline.features.reading import Sense
from firmware_bridge.samples import Floats

# New traffic moves a feature as traffic does from segment to segment, but for good. This share of that variance stays.
_TRAFFIC: dict[Sense, float] = {"modes": 0.03, "shapes": 0.15, "rotation": 0.5, "predictor": 0.5}
_BEYOND_BIAS = 3.0  # of a frequency's usual errors: a sensor's fault may bias it by less
# What blurs a mode also biases it: from so many times its usual error, and by so many times the further variance.
_BLURRED, _BLUR_BIAS = 1.1, 2.0
_SUDDEN = 0.03  # the share of the drift's variance that may come at once
_AGEING_GAIN = 0.005  # of each channel in a year; four times that after a short baseline
_TAILS, _GRAVITY_TAIL = (1.75, 9.0), 2.0  # of one segment's errors: one more than Student's degrees of freedom
_DRIFT_TAIL = 20.0  # a year shows few draws of the drift, so the mean of any window has Student's tails too
_NORMAL = 1e12  # the tail of a normal law
_DRAWS_A_YEAR = 1500  # of segments; a busy line's baseline is thinned to about this
_OWN_TAILS = len(DIRECTED) + 1  # the blocks up to that of gravity's length, where each feature has a tail of its own
# A tail thins with this power of the number of segments: 2 if they never err together, and 1 if each errs by itself.
# A frequency's may, since like traffic misleads a fit alike.
_THINNING = np.array([1.1] + [2.0] * (_OWN_TAILS - 1))[:, None]
_WILD_DRIFT = 0.55  # the share of a frequency's other variance that has the tails of its measurement


@dataclass(frozen=True)
class Weighed:
    """Arrays begin with windows."""

    means: Means
    covariance: Floats  # blocks by width by width
    precision: Floats  # the same with Student's tails, and with zeros for what was not measured
    scores: Floats  # the precision times the mean, stacked
    squares: Floats  # the squared Mahalanobis distance, by sense
    freedom: Floats


class Healthy:
    def __init__(self, baseline: Baseline, residuals: Residuals, directions: Floats) -> None:
        """Takes the `directions` in which damage moves the frequencies."""
        self._residuals, stack, scatters = residuals, residuals.stack, baseline.scatters
        self._coverage = baseline.conditions.coverage if baseline.conditions else Coverage(0, ())
        self._eye, self._modes, shortness = np.eye(stack.shape[1]), len(stack.at["modes"]), self._coverage.shortness
        self._slopes = np.ascontiguousarray(residuals.slopes.reshape(-1, *stack.shape).transpose(1, 2, 0))
        self._correlation = np.where(self._eye, 1, stack.blocks({s: one.correlation for s, one in scatters.items()}))
        # A ratio has no size of its own.
        ratios, gain = residuals.ratios.reshape(stack.shape), _AGEING_GAIN * (1 + 3 * shortness)
        traffic = {sense: _TRAFFIC.get(sense, 0) * one.usual_noise for sense, one in scatters.items()}
        self._allowed = ratios[:, :, None] * ratios[:, None] * (1 + gain**2 * self._eye) + stack.blocks(traffic)
        self._is_ratio = ratios.any(axis=1)
        usual = residuals.usual_errors**2 + residuals.drift.diagonal(axis1=1, axis2=2).ravel()
        self._blurred_from = _BLURRED**2 * (residuals.usual_errors**2 + residuals.least_variances)[: stack.shape[1]]
        self._ratio_weights = self._is_ratio.repeat(stack.shape[1]) * residuals.learned / (usual + 1e-30)

        draws = _DRAWS_A_YEAR * (1 - 0.9 * shortness)
        tails = stack.vector({sense: _tails(one.reach, draws) for sense, one in scatters.items()}, _TAILS[1])
        tails[residuals.of_gravity] = _GRAVITY_TAIL
        self._own_tails, self._block_tails = tails.reshape(stack.shape)[:_OWN_TAILS], tails.reshape(stack.shape).min(1)
        self._block_tails[:_OWN_TAILS] = _NORMAL
        drifting = residuals.learned.reshape(stack.shape).any(axis=1)
        self._most_tails = np.where(drifting, _DRIFT_TAIL * (1 + 2 * shortness), _NORMAL)
        scales = [baseline.calibration.scales.get(sense, np.ones(STEP + 1)) for sense in stack.senses]
        self._scales = np.column_stack(scales)[:, stack.sense_of]  # windows by blocks
        self._widening = 1 / np.minimum(self._scales, 1)[..., None, None]

        self._search = None
        if (modes := scatters.get("modes")) and (conditions := baseline.conditions):
            parts = modes.drift * USUAL_PARTS if modes.drift_parts is None else modes.drift_parts
            harmless, falls = traffic["modes"] + _SUDDEN * parts[1], directions[directions.sum(axis=1) < 0]
            self._search = OnsetSearch(
                modes, parts, harmless, falls, conditions.weather_range(self._slopes[0]), shortness
            )

    def start(self) -> Recent:
        onsets = Onsets.none(self._modes, self._coverage.end_ns or 0, 1 - self._coverage.shortness)
        return Recent.empty(self._residuals.stack.size, self._residuals.context_size, onsets)

    def add(self, recent: Recent, t_ns: int, residual: Residual, standing: bool = False) -> Means:
        """Moves the windows and the search for a step on by one segment, while an alarm is `standing` or not."""
        means, modes = recent.add(t_ns, residual), self._modes
        if not self._search:
            return means
        context, slopes = self._residuals.parts(residual.context), self._slopes[0, :modes]
        weather = slopes @ context.uncertainty @ slopes.T
        lasting = np.diag(context.lasting[:modes]) + context.more_drift * self._residuals.drift[0, :modes, :modes]
        unsure = np.array([residual.passing * weather, (1 - residual.passing) * weather + lasting])
        # To take frost off the frequencies would itself make a step.
        own = np.array([residual.values[:modes] + residual.frozen, residual.variances[:modes]])
        step = self._search.add(recent.onsets, t_ns, own, unsure, standing)
        if (step.values < -_BEYOND_BIAS * self._residuals.usual_errors[:modes])[:2].any():  # the first bending mode
            step = replace(step, shared=recent.began_with(step, means, self._ratio_weights))
        return means.with_step(step)

    def rise_pace(self, recent: Recent) -> float:
        """How fast the lowest frequency itself rose to where it stays, as a multiple of the fastest weather."""
        shifts = recent.values[:, 0] + self._residuals.parts(recent.context).terms @ self._slopes[0, 0]
        heard = np.isfinite(recent.variances[:, 0]) & (recent.times_ns > 0)
        least, most = shifts[heard] + np.sqrt(recent.variances[heard, 0]) * [[-2], [2]]
        # Two segments on either side, as one may be a stray pole.
        rises = np.minimum.accumulate(least)[1:-2] - np.maximum(most[2:-1], most[3:])
        return float(np.max(rises / fastest_weather(np.diff(recent.times_ns[heard])[1:-1]), initial=0))

    def weigh(self, means: Means) -> Weighed:
        stack, windows = self._residuals.stack, len(means.values)
        shape, context = (windows, *stack.shape), self._residuals.parts(means.context)
        values, counts = means.values.reshape(shape), means.counts.reshape(shape)
        errors, measured = np.sqrt(means.variances).reshape(shape), counts > 0
        drift = self._residuals.drift * (1 + context.more_drift[..., None, None])
        covariance = self._allowed + drift
        covariance += self._correlation * (errors[..., None] * errors[..., None, :])
        covariance += (weather := self._slopes @ context.uncertainty[:, None] @ self._slopes.mT)
        diagonal = np.einsum("wbii->wbi", covariance)
        diagonal += context.lasting.reshape(shape) + ~measured
        if means.step:
            covariance[STEP, 0, : self._modes, : self._modes] = means.step.covariance
        if means.vagueness is not None:
            blur = (means.vagueness - context.lasting)[:, : shape[2]] - self._blurred_from
            diagonal[:, 0] += _BLUR_BIAS * np.maximum(blur, 0)
        # The drift's size is known from few draws, and counts by its share of the variance (Satterthwaite).
        shares = np.vecdot(drift.diagonal(axis1=2, axis2=3), measured / diagonal)
        most_tails = self._most_tails * ((measured.sum(axis=2) + 1e-9) / (shares + 1e-9)) ** 2
        normal = covariance * self._widening[:windows]

        own = np.s_[:, :_OWN_TAILS]
        tails = self._own_tails * counts[own] ** _THINNING
        # With less of each shape to go by, more stray poles are taken for modes.
        tails[:, 0] *= 1 - (1 - _TAILS[0] / _TAILS[1]) * context.untrusted
        measuring = diagonal[own].copy()
        measuring[:, 0] = means.measuring[:, : shape[2]] + weather[:, 0].diagonal(axis1=1, axis2=2)
        kept = _outlier_weights(values[own], diagonal[own], measuring, tails)
        diagonal[own] /= kept
        # Frequencies drift together, so one may also be an outlier only beside the others.
        both = measured[..., None] & measured[..., None, :]
        inverse = np.linalg.inv(np.where(both[:, 0], covariance[:, 0], self._eye))
        given = 1 / inverse.diagonal(axis1=1, axis2=2)
        beside = _outlier_weights(np.vecdot(inverse, values[:, :1]) * given, given, measuring[:, 0], tails[:, 0])
        diagonal[:, 0] += given * (1 / beside - 1) * kept[:, 0] ** 4
        precision = np.linalg.inv(np.where(both, covariance, self._eye)) * both
        scores = (precision @ values[..., None])[..., 0]
        squares, freedom = np.vecdot(scores, values), np.maximum(measured.sum(axis=2) - self._is_ratio, 0)
        together = counts.max(axis=2) ** 2
        tails = np.minimum(self._block_tails * together, most_tails)
        tails[STEP:, 0] = _TAILS[1] * together[STEP:, 0]  # a year shows many steps of the drift
        weights = self._scales[:windows] * _tail_weights(self._scales[:windows] * squares, freedom, tails)
        precision *= weights[..., None, None]
        scores = (scores * weights[..., None]).reshape(windows, -1)
        return Weighed(means, normal, precision, scores, (weights * squares) @ stack.members, freedom @ stack.members)


def _tails(reach: Floats, segments: float) -> Floats:
    """Those for which an outlier at this `reach` is as rare as it was: two in the baseline's `segments`."""
    tails = np.full(len(reach), _TAILS[1])
    for _ in range(4):
        tails = np.clip(2 * np.log(segments / 2) / np.log1p(reach.clip(1) ** 2 / tails), *_TAILS)
    return tails


def _outlier_weights(values: Floats, variances: Floats, measuring: Floats, tails: Floats) -> Floats:
    """It is the measurement that makes outliers, far more than the drift. Takes that part of each variance."""
    wild = _WILD_DRIFT + (1 - _WILD_DRIFT) * np.minimum(measuring / variances, 1)
    weights: Floats = np.minimum(_tail_weights(values**2 / (wild * variances), 1, tails) / wild, 1)
    return weights


def _tail_weights(squares: Floats, freedom: Floats | int, tail: Floats) -> Floats:
    """By which a normal law's precision must shrink for a squared distance to be as surprising as under Student's."""
    excess, tail = np.maximum(squares - freedom, 0), np.maximum(tail, 1)
    weights: Floats = 1 - (excess - tail * np.log1p(excess / tail)) / np.maximum(squares, 1e-30)
    return weights
