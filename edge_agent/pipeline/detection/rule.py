"""The one decision rule. Training calibrates this very object on held-out time, and the agent runs it."""

import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from edge_agent.pipeline.detection.averaging import WINDOWS, Mean, remember, window_means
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
from firmware_bridge.samples import Bools, Floats, Ints

# How many times its healthy 99th percentile a sense must reach before it adds to the evidence of the leading one.
_MARGINS: dict[Sense, float] = {"modes": 0, "shapes": 1.2, "rotation": 1.5, "predictor": 1.5, "slow": 1, "tilt": 0.5}
# Shares of the lesser and the greater squared distance of two segments in a row. The evidence never passes the lesser.
_PAIR, _PAIR_GROSS = 0.4, 0.05
# As a chi-square, what modes that no longer show are worth: one is a watch, and all are an alarm.
_ONE_LOST, _ALL_LOST = 12.0, 60.0
# The predictor also hears a new kind of train, up to ten times its healthy limit. So while the modes show, it adds no
# more than the first number, and a share of whatever one segment has beyond that many times the limit.
_PREDICTOR_ALONE, _PREDICTOR_GROSS, _PREDICTOR_SHARE = 1.0, 10.0, 0.05
# As a chi-square: how much less likely it is that a sensor fails just now than that it does not. A fault that has been
# named is no coincidence any more, and is free.
_SENSOR_PRICE = 7.0
_FILLED = 0.75
_RELEASE = 0.7  # a state is left well below where it was entered, so that it does not flicker

Distances = list[dict[Sense, Distance]]  # by window


@dataclass
class History:
    recent: dict[Sense, Floats] = field(default_factory=dict)
    misses: Floats | None = None  # by mode, the segments in a row that have not shown it
    last_squared: float = 0.0  # the previous segment's own
    excused: bool = False  # a sensor's fault has been named
    misread: bool = False  # and it is one that changes the shapes
    mistimed: tuple[str, ...] = ()  # the nodes that the previous segment found out of phase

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
    witnesses: tuple[int, ...] = ()  # the channels that were in use when the alarm rose

    def update(self, t_ns: int, evidence: float, watch: float, alarm: float, clear_sighted: bool) -> None:
        """An alarm ends only while the rule is `clear_sighted`: neither weather nor a dead sensor undoes a change."""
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
        self._scatters: dict[Sense, Scatter] = baseline.scatters | {
            "tilt": Scatter(np.diag(2 * half), np.diag(half), half, 0 * half)
        }
        shortness = baseline.conditions.coverage.shortness if baseline.conditions else 1.0
        self._steady = allowances(self._scatters, baseline.senses, layout, shortness)
        self._node_of: dict[Sense, Ints] = {
            sense: np.tile(layout.node_numbers[columns], len(shapes))
            for sense, (shapes, columns) in baseline.senses.ratios().items()
        }
        self._node_of["tilt"] = layout.node_numbers
        modes = baseline.senses.modes
        self._directions = damage_directions(modes.foldable[modes.tracked]) if modes else np.zeros(0)

    def step(self, history: History, residuals: dict[Sense, Residual], audible: Bools | bool = True) -> Judgement:
        return self.judge(history, *self.distances(history, residuals, audible), self.baseline.calibration.scales)

    def mean(self, history: History, sense: Sense, window: int) -> Mean:
        return self._means(history, sense, (window,))[0]

    def _means(self, history: History, sense: Sense, windows: tuple[int, ...]) -> list[Mean]:
        # One pole that was taken for a lost mode gives one odd frequency, but a whole odd shape.
        quorum = 0.5 * (sense == "shapes")
        return window_means(history.recent[sense], windows, self._scatters[sense], self._steady[sense], quorum)

    def features_of(self, node: str) -> dict[Sense, Bools]:
        """Those that its mounting can move."""
        return {sense: node_of == self._nodes.index(node) for sense, node_of in self._node_of.items()}

    def distances(
        self, history: History, residuals: dict[Sense, Residual], audible: Bools | bool = True
    ) -> tuple[Distances, float]:
        """Adds a segment to the history. Also gives how far the modes have gone missing, from 0 to 1.

        A mode is missed only while it is `audible`: its sensors work, and the load is one that the baseline knew.
        """
        found: Distances = [{} for _ in WINDOWS]
        for sense in self._scatters:
            history.recent[sense] = remember(history.recent.get(sense), residuals[sense])
            means = self._means(history, sense, WINDOWS)
            for by_sense, window, mean in zip(found, WINDOWS, means, strict=True):
                # The scales are those of a full window, so one that is still filling has no say.
                if len(mean.values) and len(history.recent[sense]) >= _FILLED * window:
                    by_sense[sense] = self.distance(sense, mean)
        if self.leading != "modes":
            return found, 0.0
        missed, longest = np.isnan(residuals["modes"].values), self.baseline.longest_misses
        history.misses = missed * (audible + (np.zeros(len(missed)) if history.misses is None else history.misses))
        lost = np.clip((history.misses - 2 * longest - 1) / (longest + 1), 0, 1)
        return found, float(max(lost.mean(), lost.max() * _ONE_LOST / _ALL_LOST))

    def distance(self, sense: Sense, mean: Mean) -> Distance:
        if sense == "modes":
            return along_damage(mean, self._directions, len(self._nodes))
        return plain(mean, self._node_of.get(sense), len(self._nodes))

    def judge(self, history: History, distances: Distances, lost: float, scales: dict[Sense, Floats]) -> Judgement:
        """`scales` bring each sense's healthy distances, by window, to the 99th percentile of the chi-square law."""
        totals = []
        for at, by_sense in enumerate(distances):
            excess: dict[Sense, tuple[float, Floats]] = {}
            for sense, distance in by_sense.items():
                limit = chi_square_limit(distance.freedom)
                margin = (sense != self.leading) * _MARGINS[sense] * limit
                scale = scales[sense][at] if sense in scales else 1.0
                both = np.maximum(scale * np.append(distance.without, distance.whole) - margin, 0)
                if sense == "predictor" != self.leading:
                    gross = (WINDOWS[at] == 1) * _PREDICTOR_SHARE * (both[-1] - _PREDICTOR_GROSS * limit)
                    both[:] = max(lost * both[-1], min(both[-1], _PREDICTOR_ALONE), gross)
                if sense == "shapes" and history.misread:
                    both[:] = both.min()  # a known fault does not use up the one that may be supposed
                excess[sense] = float(both[-1]), both[:-1]
            if lost:
                squared = excess.get("modes", (0.0,))[0] + lost * _ALL_LOST
                excess["modes"] = squared, np.full(len(self._nodes), squared)
            totals.append(add_up(excess, 0.0 if history.excused else _SENSOR_PRICE))
        lesser, greater = sorted([totals[0].squared, history.last_squared])
        pair = min(max(_PAIR * lesser, _PAIR_GROSS * greater), lesser)
        squares = [pair, *(total.squared for total in totals[1:])]
        history.last_squared = totals[0].squared
        at = int(np.argmax(squares))
        return Judgement(
            math.sqrt(totals[0].squared), math.sqrt(squares[at]), totals[at].by_sense, WINDOWS[at], totals[1]
        )
