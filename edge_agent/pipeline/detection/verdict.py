"""From the evidence to a level, which lasts."""

import math
from dataclasses import dataclass
from typing import Literal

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
