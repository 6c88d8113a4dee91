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

# A year's wander of all frequencies together (half as much again with no thermometer), of each, and of a ratio.
_TOGETHER, _EACH, _RATIO = 0.005, 0.0012, 0.002
_SLOWEST = 0.0015  # of all frequencies together, over months. Even a year's fit takes that for the seasons


@dataclass(frozen=True)
class Calibration:
    """From held-out time. The largest squared evidence of a stretch of segments follows a Gumbel law."""

    scales: dict[Sense, Floats] = field(
        default_factory=dict
    )  # by window: bring healthy distances to the chi-square law
    di: float = 2.6  # that 99 % of healthy segments stay below
    # Without a baseline: the law of a chi-square with a few degrees of freedom, at a hundred segments a day.
    location: float = 4.0
    scale: float = 3.2
    stretches_per_year: float = 2000.0
    spreads: Floats | None = None  # windows by `Baseline.placed`: how much wider than by that law the healthy bridge is
    floored: bool = True  # the baseline showed a thinner tail than is believed

    def alarm(self, false_per_year: float) -> float:
        return math.sqrt(self.location + self.scale * math.log1p(self.stretches_per_year / false_per_year))

    def watch(self, false_per_year: float) -> float:
        """Where about one stretch in ten reaches."""
        return min(math.sqrt(self.location + 2.25 * self.scale), 0.9 * self.alarm(false_per_year))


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


def unseen_wander(sense: Sense, scatter: Scatter, senses: Senses, conditions: Conditions) -> Scatter:
    """Adds the slow wander that a short baseline cannot show: more of what it showed, and some in every feature."""
    shortness = conditions.coverage.shortness
    if sense == "modes" and senses.modes:
        together = _TOGETHER * (1 if conditions.climate else 1.5)
        unseen = together**2 + np.diag(np.where(senses.modes.foldable[senses.modes.tracked], together, _EACH) ** 2)
    else:
        unseen = scatter.usual_noise + (_RATIO * (sense in senses.ratios())) ** 2 * np.eye(len(scatter.wander))
    slowest = _SLOWEST**2 * (sense == "modes")
    wander, daily = (
        shown if shown is None else (1 + 2 * shortness) * shown + shortness**2 * unseen + slowest
        for shown in (scatter.wander, scatter.daily_wander)
    )
    assert wander is not None
    step = (1 + 2 * shortness) * (scatter.wander if scatter.step_wander is None else scatter.step_wander)
    return replace(scatter, wander=wander, daily_wander=daily, step_wander=step)
