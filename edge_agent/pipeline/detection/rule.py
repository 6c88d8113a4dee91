"""The one decision rule: the odds for a change of the bridge, against health and every other row of the table."""

import math
from dataclasses import dataclass, replace

import numpy as np

from edge_agent.pipeline.detection.baseline import Baseline
from edge_agent.pipeline.detection.conditions import DAY_NS, Circumstances
from edge_agent.pipeline.detection.explanations import Rows, damage_directions, sensor_rows, thermometer_rows
from edge_agent.pipeline.detection.healthy import Healthy, Weighed
from edge_agent.pipeline.detection.likelihood import Explained, Likelihood, Odds, Rival
from edge_agent.pipeline.detection.windows import WINDOWS, Means
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.messages import Fault
from firmware_bridge.samples import Floats

_WORTH_EXPLAINING = 2.5  # nats. Rivals can only lower the odds, and these are below any threshold already
_WORTH_NAMING = 16.0  # as a chi-square
_SETTLED = 4.0  # odds below which a rival has explained a window
_WORTH_A_STEP = 1.0  # a step counts only where it leads away from the baseline
_STEP_DAYS, _WANDER_DAYS = 4.0, 40.0  # for which a level can show a step, and in which slow wander forgets itself
_NAMING_WINDOW = WINDOWS.index(4)
# A change is a new one if it adds this share of the told one in the same direction, or this share in another.
_FURTHER, _OTHER = 0.8, 0.6


@dataclass(frozen=True)
class Judgement:
    weighed: Weighed
    own: Odds  # with no rival
    di: float
    evidence: float
    window: int  # the number of the one that gave it
    by_sense: Floats  # its odds, as the stack lists the senses
    rivals: tuple[Rival, ...]  # what else the last few segments show


@dataclass(frozen=True)
class Setting:
    """What the rivals depend on besides the baseline. Arrays are by channel."""

    now: Circumstances | None
    up: Floats  # each one's share of gravity
    mrad_per_c: Floats


class Rule:
    def __init__(self, baseline: Baseline, layout: Layout) -> None:
        self.baseline, self._layout, self.healthy = baseline, layout, Healthy(baseline, layout)
        self.stack = self.healthy.stack
        self.directions = damage_directions(baseline.senses, layout)
        placed = self.stack.vector(baseline.placed).reshape(-1, self.stack.size)[: None if baseline.placed else 0]
        self.likelihood = Likelihood(self.stack, self.directions, placed, baseline.calibration.spreads)
        rows = sensor_rows(baseline, layout, self.stack, np.zeros(len(layout.channels)))
        gains = np.unique([row.directions[0] / row.units[0] for row in rows if row.name == "gain"], axis=0)
        self._gains = gains.T.reshape(*self.stack.shape, -1).copy()
        self._sensor_rows: dict[bytes, Rows] = {}

    def judge(self, means: Means, setting: Setting, lost_odds: float = 0.0) -> Judgement:
        """`lost_odds` are those of the modes that no longer show."""
        weighed = self.healthy.weigh(means)
        own = self.likelihood.own_odds(weighed)
        found = self._explained(weighed, own, own.total, setting, False)
        window = max(found, key=lambda at: found[at].odds)
        best, rivals = found[window], _borne_out(found)
        days = abs(setting.now.t_ns - means.before.t_ns) / DAY_NS if setting.now and means.before else math.inf
        if days < _STEP_DAYS and (away := own.total > _WORTH_A_STEP).any():
            step = self.healthy.weigh_step(means, 2 * days / _WANDER_DAYS)
            step_odds = self.likelihood.own_odds(step)
            for at, one in self._explained(step, step_odds, step_odds.total * away, setting, True, best.odds).items():
                window, best = (at, one) if one.odds > best.odds else (window, best)
        shares = best.by_sense.copy()
        shares[0] += lost_odds
        di, evidence = (as_distance(odds + lost_odds) for odds in (own.total[0], best.odds))
        return Judgement(weighed, own, di, evidence, window, shares, rivals)

    def _explained(
        self, weighed: Weighed, own: Odds, most: Floats, setting: Setting, step: bool, least: float = 0.0
    ) -> dict[int, Explained]:
        """By window. Rivals only lower the odds, so one whose `most` is under the best so far is passed over."""
        found, standing = {}, set[tuple[str, Fault | None]]()
        odd = not step and self._misreads(weighed)
        for at, odds in reversed(list(enumerate(most.tolist()))):
            if (
                odds > max(least, _WORTH_EXPLAINING)
                or (odd and at >= _NAMING_WINDOW)
                or (at == _NAMING_WINDOW and odds > _WORTH_EXPLAINING)
            ):
                table = self._table(setting, weighed.means.context[at], step)
                # What has explained a longer window is no coincidence in a shorter one.
                known = [(row.name, row.fault) in standing for row in table.rows] if standing else False
                table = replace(table, prices=np.where(known, table.prices / 4, table.prices))
                found[at] = self.likelihood.explain(weighed, at, table, own)
                standing |= {(one.row.name, one.row.fault) for one in found[at].rivals if found[at].odds < _SETTLED}
            elif least <= odds:
                found[at] = Explained(odds, own.by_sense[at])
            least = max(least, found[at].odds) if at in found else least
        return found

    def beyond(self, judgement: Judgement, told: Floats) -> Means:
        """What the means add to a change that was told, in the senses where that is about as much again.

        `told` is that change and its variances.
        """
        means, stack = judgement.weighed.means, self.stack
        change = np.where(means.counts > 0, told[0], 0)
        pull = (judgement.weighed.precision @ change.reshape(-1, *stack.shape, 1)).reshape(change.shape)
        members = np.repeat(stack.members, stack.shape[1], axis=0)
        size, product = (pull * change) @ members + 1e-30, (pull * means.values) @ members
        further = np.maximum(product / size - 1, 0) / _FURTHER
        other = (judgement.weighed.squares / size - (product / size) ** 2) / _OTHER**2
        new = (further**2 + other >= 1) @ members.T
        values = (means.values - (product / size).clip(0, 1) @ members.T * change) * new
        return replace(means, values=values, variances=means.variances + told[1] * (means.counts > 0), before=None)

    def short_of(self, judgement: Judgement, told: Floats) -> float:
        """By how many standard deviations the longest window falls short of a change that was told."""
        weighed = judgement.weighed
        pull = (weighed.precision[-1] @ told[0].reshape(*self.stack.shape, 1)).ravel()
        return float(pull @ (told[0] - weighed.means.values[-1]) / np.sqrt(pull @ told[0] + 1e-30))

    def _misreads(self, weighed: Weighed) -> bool:
        """Whether a gain may be wrong, which can show plainly and yet be no evidence on the bridge."""
        pulls = weighed.pulls[_NAMING_WINDOW] @ self._gains.reshape(self.stack.size, -1)
        strengths = np.einsum("bir,bir->r", weighed.precision[_NAMING_WINDOW] @ self._gains, self._gains)
        return bool((pulls**2 > _WORTH_NAMING * strengths + 1e-9).any())

    def _table(self, setting: Setting, context: Floats, step: bool) -> Rows:
        if (key := (setting.up.round(1) + 0.0).tobytes()) not in self._sensor_rows:
            rows = list(sensor_rows(self.baseline, self._layout, self.stack, setting.up))
            self._sensor_rows = {key: Rows.of(rows, self.stack)}
        conditions, now = self.baseline.conditions, setting.now
        if not conditions or not conditions.climate:
            return self._sensor_rows[key]
        tilts = self.stack.vector({"tilt": np.nan_to_num(setting.mrad_per_c)})
        terms = self.healthy.parts(context)[1][:-1]
        rows = list(thermometer_rows(conditions, now, terms, self.healthy.slopes[:-1], tilts, step))
        return self._sensor_rows[key] + Rows.of(rows, self.stack)


def _borne_out(found: dict[int, Explained]) -> tuple[Rival, ...]:
    """The rivals of the last few segments, each with its best odds in any window."""
    every = [rival for one in found.values() for rival in one.rivals]
    return tuple(
        rival._replace(odds=max(other.odds for other in every if other.row.fault == rival.row.fault))
        for rival in (found[_NAMING_WINDOW].rivals if _NAMING_WINDOW in found else ())
    )


def as_distance(odds: float) -> float:
    """In standard deviations of one normal variable that would give these odds."""
    return math.sqrt(2 * max(odds, 0))
