"""What one sense should read on the healthy bridge under given conditions, and how far it strays from that."""

from dataclasses import dataclass

import numpy as np

from edge_agent.pipeline.features.reading import Reading
from firmware_bridge.samples import Floats


@dataclass(frozen=True)
class Residual:
    """Arrays end in features. All but the values are standard deviations."""

    values: Floats  # NaN where not measured
    errors: Floats  # of this segment alone
    lasting: Floats  # what the next segments share with it, for each feature by itself
    common: Floats  # the same, as one direction in which all features move together


@dataclass(frozen=True)
class Scatter:
    """Of the healthy residuals."""

    correlation: Floats  # of one segment's errors
    wander: Floats  # the covariance that averaging over segments does not reduce
    usual_errors: Floats
    reach: Floats  # by feature, how many standard deviations out its healthy outliers go

    @property
    def usual_noise(self) -> Floats:
        """The covariance of an ordinary segment's errors."""
        return self.correlation * np.outer(self.usual_errors, self.usual_errors)


@dataclass(frozen=True)
class Expectation:
    slopes: Floats  # a constant, the two terms of the level, then those of the conditions; by features
    levels_m_s2: Floats  # least, median and greatest, by features. Ballast and bearings soften as the level grows
    error_model: Floats  # 2 by features: a segment's variance is its own estimate times the first, plus the second

    def residual(self, reading: Reading, terms: Floats, doubt: Floats) -> Residual:
        """Takes `Conditions.terms`."""
        linear, logarithm = self.level_terms(reading.levels)
        expected = self.slopes[0] + linear * self.slopes[1] + logarithm * self.slopes[2] + terms @ self.slopes[3:]
        moves = doubt @ self.slopes[3:]
        common = np.linalg.eigh(moves @ moves.T).eigenvectors[:, -1] @ moves
        rest = np.sqrt(np.maximum(np.sum(moves**2, axis=0) - common**2, 0))
        return Residual(reading.values - expected, self.errors(reading), rest, common)

    def level_terms(self, levels_m_s2: Floats) -> tuple[Floats, Floats]:
        least, median, greatest = self.levels_m_s2
        ratio = np.fmax(np.fmin(levels_m_s2, greatest), least) / median
        return ratio - 1, np.log(ratio)

    def errors(self, reading: Reading) -> Floats:
        errors: Floats = np.sqrt(self.error_model[0] * np.fmax(reading.errors, 0) ** 2 + self.error_model[1])
        return errors
