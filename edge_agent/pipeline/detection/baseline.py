"""What training learnt of one group's healthy response."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from edge_agent.pipeline.detection.conditions import Conditions
from edge_agent.pipeline.detection.expectation import Expectation, Scatter
from edge_agent.pipeline.detection.location.decks import Beams
from edge_agent.pipeline.detection.tilt import Gravity
from edge_agent.pipeline.features.reading import Sense
from edge_agent.pipeline.features.senses import Senses
from firmware_bridge.samples import Floats, Ints

# A year's drift of all frequencies together (half as much again with no thermometer), of each, and of a ratio.
_TOGETHER, _EACH, _RATIO = 0.005, 0.0012, 0.002
_SLOWEST = 0.0015  # of all frequencies together, over months. Even a year's fit takes that for the seasons
_UNFITTED = 1.25  # times the variance that was left, as the regression has taken some of the drift for weather
_DRIFT_DRAWS = 100  # in a year, at the most
_UNSEEN_PARTS = np.array([0.02, 0.33, 0.65])[:, None, None]  # for each of `DRIFT_DAYS`


@dataclass(frozen=True)
class Calibration:
    """From held-out time. The largest squared evidence of a stretch of segments follows a Gumbel law."""

    scales: dict[Sense, Floats] = field(default_factory=dict)  # by window, to fit the chi-square law
    di: float = 2.6  # that 99 % of healthy segments stay below
    # Without a baseline: the law of a chi-square with a few degrees of freedom, at a hundred segments a day.
    location: float = 4.0
    scale: float = 3.2
    stretches_per_year: float = 2000.0
    spreads: Floats | None = None  # windows by `Baseline.placed`: how much wider than by that law the healthy bridge is
    shown_scale: float | None = None  # by the baseline itself. `scale` has a floor, as a year shows little of the drift

    def alarm(self, false_per_year: float) -> float:
        """The floor counts only for as many stretches as the drift has draws."""
        rarity = max(math.log1p(self.stretches_per_year / false_per_year) - self._busier, 0)
        return math.sqrt(self.location + self.scale * rarity + (self.shown_scale or self.scale) * self._busier)

    def watch(self, false_per_year: float) -> float:
        """Where one stretch in thirteen reaches by the floor. On a busy line, whose stretches are short, it is one in
        ten by the baseline's own law."""
        quiet, busy = 2.6 * self.scale, 2.2 * (self.shown_scale or self.scale)
        above = busy + (quiet - busy) * math.exp(-self._busier) + self._busier / 4
        return min(math.sqrt(self.location + above), 0.9 * self.alarm(false_per_year))

    @property
    def _busier(self) -> float:
        return math.log(max(self.stretches_per_year / _DRIFT_DRAWS, 1))


@dataclass(frozen=True)
class Step:
    """Within the baseline. The model is of the bridge as it was afterwards."""

    t_ns: int
    works: str | None
    shift: float  # of the log frequencies


@dataclass(frozen=True)
class Baseline:
    """The default is that of a gateway with no model, which has tilt alone."""

    senses: Senses = field(default_factory=Senses)
    conditions: Conditions | None = None
    expectations: dict[Sense, Expectation] = field(default_factory=dict)
    scatters: dict[Sense, Scatter] = field(default_factory=dict)
    # By tracked mode, the most segments in a row that a healthy bridge may go without showing it.
    longest_misses: Floats = field(default_factory=lambda: np.zeros(0))
    calibration: Calibration = field(default_factory=Calibration)
    gravity: Gravity | None = None  # at the end of the baseline
    # What a change at each place of the beam does, by sense: places by features. Empty without the bridge's geometry.
    placed: dict[Sense, Floats] = field(default_factory=dict)
    steps: tuple[Step, ...] = ()
    beams: Beams = field(default_factory=Beams)

    def ratios(self) -> dict[Sense, tuple[Floats, Ints]]:
        """As `Senses.ratios`, with the shapes that the baseline's segments gave."""
        found = {}
        for sense, (shapes, columns) in self.senses.ratios().items():
            if expected := self.expectations.get(sense):
                usual = expected.slopes[0].reshape(shapes.shape)
                found[sense] = np.where(usual == 0, shapes, usual), columns
        return found


def unseen_drift(sense: Sense, scatter: Scatter, senses: Senses, conditions: Conditions) -> Scatter:
    """Adds the slow drift that a short baseline cannot show: more of what it showed, and some in every feature."""
    shortness = conditions.coverage.shortness
    if sense == "modes" and senses.modes:
        together = _TOGETHER * (1 if conditions.climate else 1.5)
        unseen = together**2 + np.diag(np.where(senses.modes.may_alias[senses.modes.tracked], together, _EACH) ** 2)
    else:
        unseen = scatter.usual_noise + (_RATIO * (sense in senses.ratios())) ** 2 * np.eye(len(scatter.drift))
    slowest = _SLOWEST**2 * (sense == "modes")
    drift, parts = (_UNFITTED + 2 * shortness) * scatter.drift + shortness**2 * unseen + slowest, scatter.drift_parts
    if parts is not None:
        parts = (_UNFITTED + 2 * shortness) * parts + shortness**2 * unseen * _UNSEEN_PARTS
        parts[-1] += slowest
    return replace(scatter, drift=drift, drift_parts=parts)
