"""From the evidence to a level, which lasts, and what has been told of a standing alarm."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edge_agent.pipeline.detection.windows import Means
from firmware_bridge.samples import Floats

_ENDS = 0.7  # of its threshold: a level is left well below where it was entered, so that it does not flicker
_DIP = 2  # segments for which an alarm outlasts its evidence
_EVERYDAY = 2.25  # evidence that a sound bridge keeps up for days, which must not hold a low watch


@dataclass
class Verdict:
    level: Literal["normal", "watch", "alarm"] = "normal"
    since_ns: int | None = None  # the first changed segment
    witnesses: tuple[int, ...] = ()  # the channels that were in use when the alarm rose
    unproven: int = 0  # segments in which an alarm may not end: the evidence may only dip, or was an earlier release's

    def update(self, t_ns: int, evidence: float, watch: float, alarm: float, may_clear: bool) -> None:
        """Neither weather nor a dead sensor undoes a change, so an alarm ends only when it `may_clear`."""
        if math.isnan(evidence):  # which would pass no threshold, and read as normal
            raise FloatingPointError("the evidence is not a number")
        shown = evidence > (_ENDS * alarm if self.level == "alarm" else alarm)
        held, self.unproven = self.unproven or not may_clear, max(self.unproven - 1, _DIP * shown)
        if shown or (self.level == "alarm" and held):
            self.level = "alarm"
        else:
            least = watch if self.level == "normal" else min(max(_ENDS * watch, _EVERYDAY), watch)
            self.level = "watch" if evidence > least else "normal"
        self.since_ns = None if self.level == "normal" else t_ns if self.since_ns is None else self.since_ns


@dataclass
class Told:
    """The change that an alarm's calls were about. Arrays are by stacked feature."""

    least: Floats
    most: Floats
    variances: Floats  # 0 for a feature that has not been measured since
    silent: bool  # no mode shows any more
    segments: int = 0  # since the last call
    worse: bool = False  # that call was not the first
    counts: Floats | None = None  # of the segments behind each figure of that call

    @classmethod
    def nothing(cls, features: int, silent: bool) -> "Told":
        return cls(np.zeros(features), np.zeros(features), np.zeros(features), silent)

    @property
    def change(self) -> Floats:
        return np.where(self.most > -self.least, self.most, self.least)

    def take(self, means: Means, window: int, refining: bool = False) -> None:
        """Only more segments refine a figure. Fewer would take up, bit by bit, what has come since."""
        known = refining * np.maximum(1, 0 if self.counts is None else self.counts)
        values, variances = np.array([means.values[window], means.variances[window]]) * (means.counts[window] > known)
        self.counts = np.maximum(means.counts[window], known)
        self.least, self.most = np.minimum(self.least, values), np.maximum(self.most, values)
        both = variances * self.variances > 0
        self.variances = np.where(both, np.minimum(self.variances, variances), self.variances + variances)
