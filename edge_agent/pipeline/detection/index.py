"""`di`, the Mahalanobis distance of one segment's modes, and `evidence`, the same for their running average."""

import math
from dataclasses import dataclass

import numpy as np

from edge_agent.pipeline.detection.allowance import Coverage, plausible_fall, short_baseline, spread, unseen_weather
from edge_agent.pipeline.detection.evidence import Evidence
from edge_agent.pipeline.detection.expectation import UNKNOWN, Expectation, Residual, mounting_covariance, with_blocks
from edge_agent.pipeline.detection.weather import Weather
from edge_agent.pipeline.layout import Layout
from firmware_bridge.samples import Bools, Floats

# What damage is like, as relative standard deviations: it moves frequencies several times as far as shapes.
_DAMAGE_TOGETHER, _DAMAGE_EACH, _DAMAGE_SHAPE = 0.02, 0.007, 0.002
_MOST_BIAS = 0.003


@dataclass(frozen=True)
class Calibration:
    """From held-out blocks of time. The largest squared evidence of a stretch follows a Gumbel law."""

    di: float
    watch: float
    location: float
    scale: float
    stretches: int
    stretches_per_year: float

    def alarm(self, false_per_year: float) -> float:
        rarity = math.log(max(self.stretches_per_year / false_per_year, 1))
        return max(math.sqrt(self.location + self.scale * rarity), 1.3 * self.watch)


@dataclass(frozen=True)
class ModalBaseline:
    expectation: Expectation
    coverage: Coverage
    calibration: Calibration
    sensitivity: Floats  # by mode, the fall of its frequency that adds one to the evidence


@dataclass(frozen=True)
class Reading:
    di: float
    evidence: float
    strict_evidence: float  # without the allowance for unseen weather
    agrees: bool  # the segment is nearer to the average before it than to the baseline
    shares: Floats  # of the squared evidence, by feature
    average: Evidence
    mean: Floats  # of the residuals, and its covariance
    covariance: Floats


class Index:
    def __init__(self, expectation: Expectation, layout: Layout, coverage: Coverage) -> None:
        self._expectation, self._layout, self._coverage = expectation, layout, coverage
        self._shapes = expectation.modes.shapes
        mounting = mounting_covariance(self._shapes, layout)
        unseen = short_baseline(expectation, coverage)
        self._learnt = expectation.wander + mounting
        self._widened = self._learnt + unseen
        self._unmoved = expectation.wander + unseen + mounting / 25
        # With sensors out, neighbouring modes are harder to tell apart and pull on each other's estimates.
        self._one_sided = spread(self._shapes, together=0, each=_MOST_BIAS, shape=0)
        self._damage = spread(self._shapes, together=_DAMAGE_TOGETHER, each=_DAMAGE_EACH, shape=_DAMAGE_SHAPE)

    def di(self, residual: Residual) -> float:
        return self._distance(residual.values, self._with_doubt(self._learnt, residual.doubt, residual.covariances))

    def shape_misfit(self, residual: Residual) -> float:
        """The shapes' chi-square, with next to no allowance for re-seated sensors."""
        blocks, values = residual.covariances.copy(), residual.values.ravel()
        blocks[:, 0, 0] = UNKNOWN
        return float(values @ np.linalg.solve(self._with_doubt(self._unmoved, residual.doubt, blocks), values))

    def read(
        self,
        residual: Residual,
        before: Evidence | None,
        trusted: Bools,
        weather: Weather | None,
        t_ns: int,
    ) -> Reading:
        most_fall = plausible_fall(self._coverage, self._expectation.climate, weather, t_ns)
        widened = self._widened + (1 - trusted.mean()) * self._one_sided
        before = before or Evidence.none(residual)
        own = self._with_doubt(widened, residual.doubt, residual.covariances)
        own = self._with_weather(own, residual.values, residual.covariances, most_fall)
        earlier = before.mean()[0].ravel()
        agrees = bool((2 * residual.values.ravel() - earlier) @ self._weigh(earlier, own) > 0)

        average = before.add(residual)
        mean, blocks = average.mean()
        # What a sensor added before its fault was named no longer counts.
        distrusted = 1 + np.flatnonzero(~trusted)
        blocks[:, distrusted, distrusted] += UNKNOWN
        strict = self._with_doubt(widened, average.doubt, blocks)
        covariance = self._with_weather(strict, mean, blocks, most_fall)
        shares = mean * self._weigh(mean.ravel(), covariance).reshape(mean.shape)
        evidence = math.sqrt(max(shares.sum(), 0))
        strict_evidence = evidence if covariance is strict else self._distance(mean, strict)
        return Reading(self.di(residual), evidence, strict_evidence, agrees, shares, average, mean, covariance)

    def frequencies_alone(self, values: Floats, covariances: Floats, doubt: Floats) -> float:
        blocks = np.zeros_like(covariances) + np.eye(values.shape[1]) * UNKNOWN
        blocks[:, 0, 0] = covariances[:, 0, 0]
        return self._distance(values, self._with_doubt(self._widened, doubt, blocks))

    def without_any_node(self, reading: Reading) -> float:
        """The least evidence that is left when one node's part of the shapes is not believed."""
        distances = []
        for columns in self._layout.nodes.values():
            doubt = np.zeros_like(reading.mean)
            doubt[:, 1 + np.array(columns)] = UNKNOWN
            distances.append(self._distance(reading.mean, reading.covariance + np.diag(doubt.ravel())))
        return min(distances)

    def resolution(self, reading: Reading) -> tuple[Floats, float]:
        """By mode, the fall of its frequency that adds one to the evidence; and the squared evidence of pure chance."""
        metric = self._weigh(np.eye(len(reading.covariance)), reading.covariance)
        return np.diag(metric).reshape(reading.mean.shape)[:, 0] ** -0.5, float(np.sum(metric * reading.covariance))

    def _weigh(self, values: Floats, covariance: Floats) -> Floats:
        """The metric times the values. Directions in which damage would drown in the scatter count for little."""
        return np.linalg.solve(covariance, values) - np.linalg.solve(covariance + self._damage, values)

    def _distance(self, values: Floats, covariance: Floats) -> float:
        return math.sqrt(max(float(values.ravel() @ self._weigh(values.ravel(), covariance)), 0))

    def _with_doubt(self, covariance: Floats, doubt: Floats, blocks: Floats) -> Floats:
        slopes = self._expectation.weather_slopes
        return with_blocks(covariance + slopes.T @ doubt @ slopes, blocks)

    def _with_weather(self, covariance: Floats, values: Floats, blocks: Floats, most_fall: float) -> Floats:
        allowance = unseen_weather(self._expectation.modes, values[:, 0], blocks[:, 0, 0], most_fall)
        return covariance if allowance is None else covariance + allowance
