"""One index on healthy segments and on each changed recording."""

from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from firmware_bridge.samples import Floats
from trainer.evaluation.roc import auc, auc_interval


class Separation(TypedDict):
    segments: int
    median: float
    auc: float
    auc_95: tuple[float, float]
    missed: int


class IndexSummary(TypedDict):
    threshold: float
    healthy_segments: int
    healthy_median: float
    false_detections: int
    changed: dict[str, Separation]


@dataclass(frozen=True)
class IndexComparison:
    healthy: Floats
    changed: dict[str, Floats]
    threshold: float  # from the baseline, never from these segments

    @property
    def mean_auc(self) -> float:
        return float(np.mean([auc(self.healthy, scores) for scores in self.changed.values()]))

    @property
    def mean_lower_limit(self) -> float:
        return float(np.mean([auc_interval(self.healthy, scores)[0] for scores in self.changed.values()]))

    def summary(self) -> IndexSummary:
        return IndexSummary(
            threshold=round(self.threshold, 4),
            healthy_segments=len(self.healthy),
            healthy_median=round(float(np.median(self.healthy)), 4),
            false_detections=int(np.sum(self.healthy > self.threshold)),
            changed={name: self._separation(scores) for name, scores in self.changed.items()},
        )

    def _separation(self, scores: Floats) -> Separation:
        low, high = auc_interval(self.healthy, scores)
        return Separation(
            segments=len(scores),
            median=round(float(np.median(scores)), 4),
            auc=round(auc(self.healthy, scores), 4),
            auc_95=(round(low, 4), round(high, 4)),
            missed=int(np.sum(scores <= self.threshold)),
        )


def table(comparisons: dict[str, IndexComparison]) -> str:
    """For a terminal."""
    rows = [("index", "changed", "AUC", "95 % interval", "false", "missed")]
    for index, comparison in comparisons.items():
        summary = comparison.summary()
        false = f"{summary['false_detections']}/{summary['healthy_segments']}"
        for name, case in summary["changed"].items():
            interval = "{:.3f} to {:.3f}".format(*case["auc_95"])
            rows.append((index, name, f"{case['auc']:.3f}", interval, false, f"{case['missed']}/{case['segments']}"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
