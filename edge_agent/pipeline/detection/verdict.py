"""Turns the run of evidence into `normal`, `watch` or `alarm`."""

from dataclasses import dataclass
from typing import Literal

# A state is left well below where it was entered, so that it does not flicker.
_WATCH_RELEASE, _ALARM_RELEASE = 0.85, 0.75
_CONFIRMATIONS = 2


@dataclass
class Verdict:
    level: Literal["normal", "watch", "alarm"] = "normal"
    since_ns: int | None = None  # when the evidence rose
    confirmations: int = 0

    def update(self, t_ns: int, evidence: float, agrees: bool, watch: float, alarm: float) -> None:
        """High evidence is not enough, as one odd segment gives that: later segments must agree with it."""
        if evidence < watch * (1 if self.level == "normal" else _WATCH_RELEASE):
            self.level, self.since_ns, self.confirmations = "normal", None, 0
            return
        if self.since_ns is None:
            self.since_ns = t_ns
        else:
            self.confirmations = min(max(self.confirmations + (1 if agrees else -1), 0), 2 * _CONFIRMATIONS)
        if self.level == "alarm" and evidence > alarm * _ALARM_RELEASE:
            return
        if evidence > alarm and self.confirmations >= _CONFIRMATIONS:
            self.level = "alarm"
        elif self.confirmations or self.level == "alarm":
            self.level = "watch"
