"""While an alarm stands, puts what has come on top of it to the same rule."""

import math
from bisect import bisect
from dataclasses import dataclass, field

import numpy as np

from edge_agent.pipeline.detection.conditions import DAY_NS
from edge_agent.pipeline.detection.expectation import DRIFT_DAYS
from edge_agent.pipeline.detection.rule import Judgement, Rule, Setting, as_distance
from edge_agent.pipeline.detection.windows import STEP, WINDOWS, Means, Recent, nearest_window
from firmware_bridge.samples import Floats

_WORSE = 0.75  # times the alarm's threshold: damage that is known is far likelier to grow than new damage is to come
_AS_MUCH_AGAIN = 0.7  # of a change that was told, in any direction
_OUTGROWN = 1.2  # times a step


@dataclass
class Told:
    """The change that an alarm's calls were about. Arrays are by stacked feature."""

    least: Floats
    most: Floats
    variances: Floats  # 0 for a feature that has not been measured since
    silent: bool  # no mode shows any more
    segments: int = 0  # since the last call
    worse: bool = False  # that call was not the first
    counts: Floats = field(default_factory=lambda: np.ones(1))  # of the segments behind each figure of that call

    @classmethod
    def first(cls, judgement: Judgement) -> "Told":
        """If the bridge was losing its modes by now, to lose the rest is nothing new."""
        least, most, variances = np.zeros((3, judgement.weighed.scores.shape[1]))
        told = cls(least, most, variances, bool(judgement.lost_odds))
        means = judgement.weighed.means
        if judgement.window == STEP and means.step:  # a step leaves out where the drift stood
            told.take(means, nearest_window(means.step))
        told.take(means, judgement.window)
        return told

    @property
    def change(self) -> Floats:
        return np.where(self.most > -self.least, self.most, self.least)

    def take(self, means: Means, window: int, refining: bool = False) -> None:
        """Only more segments refine a figure. Fewer would take up, bit by bit, what has come since."""
        known = refining * np.maximum(1, self.counts)
        values, variances = np.array([means.values[window], means.variances[window]]) * (means.counts[window] > known)
        self.counts = np.maximum(means.counts[window], known)
        self.least, self.most = np.minimum(self.least, values), np.maximum(self.most, values)
        both = variances * self.variances > 0
        self.variances = np.where(both, np.minimum(self.variances, variances), self.variances + variances)


class Worsening:
    def __init__(self, rule: Rule, watch: float, alarm: float) -> None:
        self._rule, self._watch, self._alarm, at = rule, watch, alarm, rule.stack.at
        # A sensor may misread the shapes, a damaged bridge's rotation differs with each track and direction, and any
        # pole may be taken for an alias.
        self._unreliable = [*at.get("shapes", ()), *at.get("rotation", ())]
        self._unreliable += [*np.setdiff1d(at["modes"], steady)] if len(steady := rule.residuals.steady_modes) else []

    def since_ns(self, told: Told, judgement: Judgement, setting: Setting, recent: Recent, began_ns: int) -> int | None:
        """Moves `told` on by a segment. If the change that `began` then has outgrown it, gives since when."""
        assert setting.now
        means, since_ns = judgement.weighed.means, None
        told.segments += 1
        further = self._rule.judge(self._beyond(judgement, told, (setting.now.t_ns - began_ns) / DAY_NS), setting)
        if further.evidence > _WORSE * self._alarm:
            since_ns, told.segments = self._rule.onset_ns(further, recent, told.change) or setting.now.t_ns, 0
            told.take(means, further.window)
        elif told.segments in WINDOWS[1:] and further.evidence < self._watch:  # the call's figures were rough
            told.take(means, WINDOWS.index(told.segments), refining=True)
        if as_distance(judgement.lost_odds) > self._alarm and not told.silent:
            told.silent, since_ns = True, since_ns or setting.now.t_ns
        told.worse |= since_ns is not None
        return since_ns

    def _beyond(self, judgement: Judgement, told: Told, days: float) -> Means:
        """What the means add to a change that was told, in the senses where that is about as much again."""
        means, stack = judgement.weighed.means, self._rule.stack
        members = np.repeat(stack.members, stack.shape[1], axis=0)
        # The modes of a damaged bridge are often mispaired, so one segment is not enough.
        since = np.array([1 < window <= max(told.segments, 2) for window in WINDOWS])[:, None]
        known = (means.counts[:STEP] > 0) & (told.variances > 0) & since
        known[:, self._unreliable] = False
        if len(modes := stack.at["modes"]):  # a mode that has fallen lends its pole to a lower one, which "rises"
            rises = ((means.values[:STEP] - told.most) * known)[:, modes]
            known[:, modes] &= (rises <= 0) | (rises < rises.max(axis=1, keepdims=True))
        values, change = means.values[:STEP] * known, told.change * known
        weights = 1 / judgement.weighed.covariance[:STEP].diagonal(axis1=2, axis2=3).reshape(values.shape)
        excess = values - values.clip(told.least, told.most)
        size, shown, more = (weights * np.array([change**2, change * values, excess**2])) @ members
        added = values - (shown / (size + 1e-30)).clip(0, 1) @ members.T * change
        new, variances = (more >= _AS_MUCH_AGAIN**2 * size) @ members.T, means.variances[:STEP] + told.variances
        # The drift was in what was told too, so only its movement in these days counts.
        context = means.context[:STEP].copy()
        self._rule.residuals.parts(context).more_drift[:] += min(1 - 2 * math.exp(-abs(days) / DRIFT_DAYS[1]), 0)
        return Means(added * new, variances * known, means.counts[:STEP] * known, context)


def sizing_windows(judgement: Judgement, told: Told | None) -> tuple[int, ...]:
    """Those that show the change as it is now, the best first.

    Once it has grown, a longer window holds its old size, and a step only what was added.
    """
    if told and told.worse:
        return (int(judgement.own.total[: bisect(WINDOWS, told.segments + 2)].argmax()),)
    if judgement.window != STEP:
        return (judgement.window,)
    means, windows = judgement.weighed.means.values, (STEP, int(judgement.own.total[:STEP].argmax()))
    scores = judgement.weighed.scores[STEP, : judgement.weighed.precision.shape[2]]  # of the frequencies
    # A change that came in stages has left its step behind.
    step, level = means[list(windows), : len(scores)] @ scores
    return windows[::-1] if level > _OUTGROWN * step else windows
