"""The one decision rule. Training calibrates this very object on held-out time, and the agent runs it."""

import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from edge_agent.pipeline.detection.averaging import WINDOWS, Mean, remember, window_mean
from edge_agent.pipeline.detection.baseline import Baseline
from edge_agent.pipeline.detection.evidence import (
    Distance,
    Total,
    add_up,
    along_damage,
    chi_square_limit,
    damage_directions,
    plain,
)
from edge_agent.pipeline.detection.expectation import Residual, Scatter
from edge_agent.pipeline.detection.nuisances import allowances
from edge_agent.pipeline.features.reading import Sense
from edge_agent.pipeline.layout import Layout
from firmware_bridge.samples import Bools, Floats

# How many times its healthy 99th percentile a sense must reach before it adds to the evidence of the leading one.
_MARGINS: dict[Sense, float] = {"modes": 0, "shapes": 1.5, "rotation": 1.5, "predictor": 1.5, "slow": 1, "tilt": 0.5}
_PAIR = 0.4  # of the lesser squared distance of two segments in a row: what counts as evidence
# The predictor also hears a new kind of train. While the modes show, they know better, and it adds no more than this.
_PREDICTOR_BESIDE_MODES = 4.0
# As a chi-square: how much less likely it is that a sensor fails just now than that it does not. Once a fault has
# stood for some segments it is no coincidence any more.
_SENSOR_PRICE, _PRICED_SEGMENTS = 10.0, 8
_RELEASE = 0.7  # a state is left well below where it was entered, so that it does not flicker

Distances = list[dict[Sense, Distance]]  # by window


@dataclass
class History:
    recent: dict[Sense, Floats] = field(default_factory=dict)
    last_squared: float = 0.0  # the previous segment's own
    suspected: int = 0  # segments in a row in which one sensor has explained much

    def forget(self, features: dict[Sense, Bools]) -> None:
        for sense in features.keys() & self.recent.keys():
            self.recent[sense][:, 0, features[sense]] = np.nan


@dataclass(frozen=True)
class Judgement:
    di: float
    evidence: float
    by_sense: dict[Sense, float]  # of the squared evidence
    window: int  # that gave it
    short: Total  # over the shorter of the two averages


@dataclass
class Verdict:
    level: Literal["normal", "watch", "alarm"] = "normal"
    since_ns: int | None = None  # when the evidence rose

    def update(self, t_ns: int, evidence: float, watch: float, alarm: float, clear_sighted: bool) -> None:
        """An alarm ends only while the rule is `clear_sighted`: unseen weather may excuse a change, but not undo it."""
        if evidence > alarm or (self.level == "alarm" and (evidence > _RELEASE * alarm or not clear_sighted)):
            self.level = "alarm"
        else:
            self.level = "watch" if evidence > watch * (1 if self.level == "normal" else _RELEASE) else "normal"
        self.since_ns = None if self.level == "normal" else t_ns if self.since_ns is None else self.since_ns


class Rule:
    def __init__(self, baseline: Baseline, layout: Layout) -> None:
        self.baseline, self._nodes = baseline, list(layout.nodes)
        self.leading: Sense = "modes" if "modes" in baseline.scatters else "predictor"
        # Tilt comes in standard deviations, of which the drift of its reference is half the variance.
        half = np.full(len(layout.channels), 0.5)
        self._scatters = baseline.scatters | {"tilt": Scatter(np.diag(2 * half), np.diag(half), half, 0 * half)}
        self._steady = allowances(self._scatters, baseline.senses, layout)
        self._node_of = {"tilt": layout.node_numbers} | {
            sense: np.tile(layout.node_numbers[columns], len(shapes))
            for sense, (shapes, columns) in baseline.senses.ratios().items()
        }
        modes = baseline.senses.modes
        self._directions = damage_directions(modes.foldable[modes.tracked]) if modes else np.zeros(0)

    def step(self, history: History, residuals: dict[Sense, Residual]) -> Judgement:
        return self.judge(history, *self.distances(history, residuals), self.baseline.calibration.scales)

    def mean(self, history: History, sense: Sense, window: int) -> Mean:
        return window_mean(history.recent[sense], window, self._scatters[sense], self._steady[sense])

    def features_of(self, node: str) -> dict[Sense, Bools]:
        """Those that its mounting can move."""
        return {sense: node_of == self._nodes.index(node) for sense, node_of in self._node_of.items()}

    def surprising(self, residuals: dict[Sense, Residual]) -> bool:
        """Whether this segment's frequencies or shapes, feature by feature, are far from the baseline's."""
        for sense in {"modes", "shapes"} & residuals.keys():
            residual, steady = residuals[sense], np.diag(self._steady[sense])
            if np.any(
                residual.values**2 > 16 * (residual.errors**2 + residual.lasting**2 + residual.common**2 + steady)
            ):
                return True
        return False

    def distances(self, history: History, residuals: dict[Sense, Residual]) -> tuple[Distances, Floats]:
        """Adds a segment to the history. Also gives, by window, the share of the modes that have gone missing."""
        found: Distances = [{} for _ in WINDOWS]
        for sense in self._scatters:
            history.recent[sense] = remember(history.recent.get(sense), residuals[sense])
            for by_sense, window in zip(found, WINDOWS, strict=True):
                if (mean := self.mean(history, sense, window)).measured.any():
                    by_sense[sense] = self.distance(sense, mean)
        if self.leading != "modes":
            return found, np.ones(len(WINDOWS))
        # Only a mode that nearly always shows is missed.
        weights = self.baseline.presence**10
        lost = np.isnan(history.recent["modes"][:, 0]) @ weights / weights.sum()
        return found, np.array([np.sort(lost[:window])[::-1][window // 2 :].max(initial=0) for window in WINDOWS])

    def distance(self, sense: Sense, mean: Mean) -> Distance:
        if sense == "modes":
            return along_damage(mean, self._directions, len(self._nodes))
        return plain(mean, self._node_of.get(sense), len(self._nodes))

    def judge(self, history: History, distances: Distances, lost: Floats, scales: dict[Sense, Floats]) -> Judgement:
        """`scales` bring each sense's healthy distances, by window, to the 99th percentile of the chi-square law."""
        totals = []
        for at, by_sense in enumerate(distances):
            excess: dict[Sense, tuple[float, Floats]] = {}
            for sense, distance in by_sense.items():
                margin = (sense != self.leading) * _MARGINS[sense] * chi_square_limit(distance.freedom)
                scale = scales[sense][at] if sense in scales else 1.0
                both = np.maximum(scale * np.append(distance.without, distance.whole) - margin, 0)
                if sense == "predictor":
                    both = np.maximum(lost[at] * both, np.minimum(both, _PREDICTOR_BESIDE_MODES))
                excess[sense] = float(both[-1]), both[:-1]
            totals.append(add_up(excess, _SENSOR_PRICE * max(1 - history.suspected / _PRICED_SEGMENTS, 0)))
        history.suspected = history.suspected + 1 if totals[1].explained > _SENSOR_PRICE else 0
        squares = [_PAIR * min(totals[0].squared, history.last_squared), *(total.squared for total in totals[1:])]
        history.last_squared = totals[0].squared
        at = int(np.argmax(squares))
        return Judgement(
            math.sqrt(totals[0].squared), math.sqrt(squares[at]), totals[at].by_sense, WINDOWS[at], totals[1]
        )
