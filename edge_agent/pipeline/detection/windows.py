"""The recent residuals, and their Student-t means over the last few segments and over the last day."""

from dataclasses import dataclass, replace

import numpy as np

from firmware_bridge.samples import NS_PER_S, Floats, Ints

WINDOWS = 1, 2, 4, 8, 16  # segments. On a line that gives more than these in a day, the day is one more window
_DAY_PARTS, _PART_NS = 8, 3 * 3600 * NS_PER_S
_USUAL_SQUARE = 3.0  # of a feature about the median, in variances: beyond it the whole segment is odd
_FREEDOM = 6.0  # of the t law by which a segment that is far from its window's median loses weight
# The windows' segments one after another, and the matrix that adds up each window's.
_ROWS, _OWNERS = np.concatenate([np.arange(window) for window in WINDOWS]), np.repeat(range(len(WINDOWS)), WINDOWS)
_SUM = np.eye(len(WINDOWS))[_OWNERS].T


@dataclass(frozen=True)
class Residual:
    """What is left of one segment's stacked features once the baseline's expectation is taken away."""

    values: Floats  # NaN where not measured
    variances: Floats  # of this segment alone
    context: Floats  # whatever is only averaged along with them


@dataclass(frozen=True)
class Level:
    """The mean of an earlier stretch of calm segments. A step from it cannot be slow wander."""

    values: Floats
    variances: Floats  # 0 where it measured nothing
    context: Floats
    t_ns: int


@dataclass(frozen=True)
class Means:
    """Arrays begin with windows. A feature that no segment of a window measured is 0 in all."""

    values: Floats
    variances: Floats
    counts: Floats
    context: Floats
    before: Level | None = None


@dataclass
class Recent:
    """Arrays begin with segments, newest first."""

    times_ns: Ints
    values: Floats  # 0 where not measured
    variances: Floats  # infinite there
    context: Floats
    # By part of the day: its number since 1970, and its sums of weights, weighted values, counts, segments and context.
    parts: Ints
    sums: Floats
    levels: tuple[Level, Level]  # the one before the longest window, and the next, which may overlap it
    count: int = 0

    @classmethod
    def empty(cls, features: int, context: int, baseline_end_ns: int) -> "Recent":
        before = Level(np.zeros(features), np.zeros(features), np.zeros(context), baseline_end_ns)
        values, sums = np.zeros((WINDOWS[-1], features)), np.zeros((_DAY_PARTS, 3 * features + 1 + context))
        times_ns, parts = np.zeros(WINDOWS[-1], np.int64), np.zeros(_DAY_PARTS, np.int64)
        return cls(times_ns, values, values + np.inf, np.zeros((WINDOWS[-1], context)), parts, sums, (before, before))

    def add(self, t_ns: int, residual: Residual, verdict: str) -> Means:
        """Only a normal bridge gives a new level, and in an alarm the old one does not age: a step must not fade."""
        if verdict == "alarm" and self.count:
            self.levels = (
                replace(self.levels[0], t_ns=self.levels[0].t_ns + t_ns - int(self.times_ns[0])),
                self.levels[1],
            )
        measured, features = np.isfinite(residual.values), len(residual.values)
        newest = np.array(t_ns), np.where(measured, residual.values, 0), np.where(measured, residual.variances, np.inf)
        for array, first in zip((self.times_ns, self.values, self.variances), newest, strict=True):
            array[1:], array[0] = array[:-1], first
        self.context[1:], self.context[0] = self.context[:-1] if self.count else residual.context, residual.context
        self.count += 1

        # A change must show on most of a window. An odd segment, or a new kind of train among the old, does not.
        medians = np.empty((len(WINDOWS), features))
        for at, window in enumerate(WINDOWS):
            ranked = np.sort(self.values[:window], axis=0)
            np.minimum(np.maximum(ranked[(window - 1) // 2], 0), ranked[window // 2], out=medians[at])
        values = self.values[_ROWS]
        weights = 1 / self.variances[_ROWS]
        squares = (values - medians[_OWNERS]) ** 2 * weights
        # A segment from before a change, or an odd one, also loses weight as a whole, so the mean keeps its pattern.
        whole = np.maximum(squares.sum(axis=1) / (_USUAL_SQUARE * np.count_nonzero(weights, axis=1) + 1), 1)
        weights /= whole[:, None] + squares / _FREEDOM
        rows = np.hstack([weights, weights * values, weights > 0, np.ones((len(_ROWS), 1)), self.context[_ROWS]])
        sums = _SUM @ rows

        part = t_ns // _PART_NS
        if self.parts[part % _DAY_PARTS] != part:
            self.parts[part % _DAY_PARTS] = part
            self.sums[(self.parts <= part - _DAY_PARTS) | (self.parts >= part)] = 0
        self.sums[part % _DAY_PARTS] += rows[-WINDOWS[-1]]
        if self.sums[:, 3 * features].sum() > WINDOWS[-1]:
            sums = np.vstack([sums, self.sums.sum(axis=0)])
        totals, weighted, counts = (sums[:, at * features : (at + 1) * features] for at in range(3))
        variances = (counts > 0) / np.maximum(totals, 1e-300)
        means, longest = weighted * variances, len(WINDOWS) - 1
        context = sums[:, 3 * features + 1 :] / sums[:, 3 * features, None]
        if verdict == "normal" and self.count % WINDOWS[-1] == 0:
            self.levels = (
                self.levels[1],
                Level(means[longest], variances[longest], context[longest], int(self.times_ns[WINDOWS[-1] // 2])),
            )
        return Means(means, variances, counts, context, self.levels[0])

    def forget(self, features: Ints) -> None:
        self.values[:, features], self.variances[:, features] = 0, np.inf
        for level in self.levels:
            level.values[features] = 0
        self.sums[:, features + self.values.shape[1] * np.arange(3)[:, None]] = 0

    def onset_ns(self, before: Floats | float, change: Floats, pull: Floats) -> int | None:
        """The first segment that shows this change, whose matched filter is `pull`. None if all that are kept do."""
        kept = min(self.count, WINDOWS[-1])
        measured = np.isfinite(self.variances[:kept])
        heard = measured @ (change * pull)
        shares = np.where(
            heard > 0, (self.values[:kept] - before) * measured @ pull / np.where(heard > 0, heard, 1), 0.5
        )
        first = int(np.cumsum(shares.clip(0, 1) - 0.5).argmax())
        return None if first == WINDOWS[-1] - 1 else int(self.times_ns[first]) or None
