"""The recent residuals, and their Student-t means over the last few segments."""

from bisect import bisect
from dataclasses import dataclass

import numpy as np

from edge_agent.pipeline.detection.onsets import Onset, Onsets
from edge_agent.pipeline.detection.residuals import Residual
from firmware_bridge.samples import Bools, Floats, Ints

WINDOWS = 1, 2, 4, 8, 16  # segments
LONGEST, STEP = len(WINDOWS) - 1, len(WINDOWS)  # the numbers of two windows; the second is since a step's onset
_USUAL_SQUARE = 3.0  # of a feature about the median, in variances: beyond it the whole segment is odd
_FREEDOM = 6.0  # of the t law by which a segment that is far from its window's median loses weight
_UNSTEADY = 0.25  # of a window's interquartile range, where that is beyond its segments' errors
# The windows' segments one after another, and the matrix that adds up each window's.
_ROWS, _OWNERS = np.concatenate([np.arange(window) for window in WINDOWS]), np.repeat(range(len(WINDOWS)), WINDOWS)
_SUM = np.eye(len(WINDOWS))[_OWNERS].T
_MEAN = np.array([(np.arange(WINDOWS[-1]) < window) / window for window in WINDOWS])


def nearest_window(step: Onset) -> int:
    """The number of the longest one that holds nothing from before the step."""
    return max(bisect(WINDOWS, step.counts.max()) - 1, 0)


@dataclass(frozen=True)
class Means:
    """Arrays begin with windows. A feature that no segment of a window measured is 0 in all."""

    values: Floats
    variances: Floats
    counts: Floats
    context: Floats
    step: Onset | None = None
    vagueness: Floats | None = None  # the harmonic mean of the segments' own variances, or 0 if they are few

    @property
    def shared(self) -> Bools:
        """Whether the shapes changed just when the frequencies fell, which only a step can show."""
        shared: Bools = (np.arange(len(self.values)) == STEP) & bool(self.step and self.step.shared)
        return shared

    @property
    def measuring(self) -> Floats:
        """The variances that measurement alone gives. A step's own have the drift in them too."""
        return self.variances[[*range(STEP), nearest_window(self.step)]] if self.step else self.variances

    def with_step(self, step: Onset) -> "Means":
        """In one more window. It has the step's frequencies, and the rest of the window that is nearest in length."""
        rows, modes = [*range(STEP), nearest_window(step)], np.s_[STEP, : len(step.values)]
        vagueness = None if self.vagueness is None else self.vagueness[rows]
        means = Means(self.values[rows], self.variances[rows], self.counts[rows], self.context[rows], step, vagueness)
        means.values[modes], means.counts[modes] = step.values, step.counts
        means.variances[modes] = step.covariance.diagonal() * (step.counts > 0)
        return means


@dataclass
class Recent:
    """Arrays begin with segments, newest first."""

    times_ns: Ints
    values: Floats  # 0 where not measured
    variances: Floats  # infinite there
    context: Floats
    onsets: Onsets
    count: int = 0

    @classmethod
    def empty(cls, features: int, context: int, onsets: Onsets) -> "Recent":
        values, times_ns = np.zeros((WINDOWS[-1], features)), np.zeros(WINDOWS[-1], np.int64)
        return cls(times_ns, values, values + np.inf, np.zeros((WINDOWS[-1], context)), onsets)

    def add(self, t_ns: int, residual: Residual) -> Means:
        measured = np.isfinite(residual.values)
        newest = np.array(t_ns), np.where(measured, residual.values, 0), np.where(measured, residual.variances, np.inf)
        for array, first in zip((self.times_ns, self.values, self.variances), newest, strict=True):
            array[1:], array[0] = array[:-1], first
        self.context[1:], self.context[0] = self.context[:-1] if self.count else residual.context, residual.context
        self.count += 1

        # A change must show on most of a window. An odd segment, or a new kind of train among the old, does not.
        medians, ranges = np.zeros((2, len(WINDOWS), len(measured)))
        for at, window in enumerate(WINDOWS):
            ranked = np.sort(self.values[:window], axis=0)
            np.minimum(np.maximum(ranked[(window - 1) // 2], 0), ranked[window // 2], out=medians[at])
            if window > 4:
                np.subtract(ranked[-1 - window // 4], ranked[window // 4], out=ranges[at])
        values, weights = self.values[_ROWS], (1 / self.variances)[_ROWS]
        squares, known = (values - medians[_OWNERS]) ** 2 * weights, weights > 0
        counts = _SUM @ known
        vagueness = (counts > 4) * counts / np.maximum(_SUM @ weights, 1e-300)
        # A segment from before a change, or an odd one, also loses weight as a whole, so the mean keeps its pattern.
        whole = np.maximum(squares.sum(axis=1) / (_USUAL_SQUARE * known.sum(axis=1) + 1), 1)
        weights /= whole[:, None] + squares / _FREEDOM
        variances = (counts > 0) / np.maximum(_SUM @ weights, 1e-300)
        means = _SUM @ (weights * values) * variances
        # While a thaw passes through a long window, each feature's mean is that of other days, which fakes a pattern.
        variances += _UNSTEADY**2 * np.maximum(ranges**2 - 4 * counts * variances, 0) * (counts > 0)
        return Means(means, variances, counts, _MEAN @ self.context, None, vagueness)

    def forget(self, features: Ints) -> None:
        self.values[:, features], self.variances[:, features] = 0, np.inf

    def began_with(self, step: Onset, means: Means, weights: Floats) -> bool:
        """Whether the change in the features that have these weights began within a segment of the step."""
        change = means.values[nearest_window(step)]
        began_ns = self.onset_ns(0.0, change, change * weights) if step.counts.max() < WINDOWS[-1] else None
        return began_ns is not None and sum((self.times_ns < began_ns) ^ (self.times_ns < step.t_ns)) <= 1

    def onset_ns(self, before: Floats | float, change: Floats, score: Floats) -> int | None:
        """The first segment that shows this change, whose matched filter is `score`. None if all that are kept do."""
        kept = min(self.count, WINDOWS[-1])
        measured = np.isfinite(self.variances[:kept])
        heard = measured @ (change * score)
        shares = np.where(
            heard > 0, (self.values[:kept] - before) * measured @ score / np.where(heard > 0, heard, 1), 0.5
        )
        first = int(np.cumsum(shares.clip(0, 1) - 0.5).argmax())
        return None if first == WINDOWS[-1] - 1 else int(self.times_ns[first]) or None
