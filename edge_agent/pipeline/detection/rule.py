"""The one decision rule: the odds for a change of the bridge, against health and every other row of the table."""

import math
from dataclasses import dataclass, replace

import numpy as np

from edge_agent.pipeline.detection.baseline import Baseline
from edge_agent.pipeline.detection.conditions import Covariates
from edge_agent.pipeline.detection.explanations import (
    COINCIDENCE,
    MISREADINGS,
    STRAYS,
    Row,
    RowTable,
    damage_directions,
    load_rows,
    sensor_rows,
    stray_rows,
    thermometer_rows,
)
from edge_agent.pipeline.detection.healthy import Healthy, Weighed
from edge_agent.pipeline.detection.likelihood import Explained, Likelihood, Odds, Rival
from edge_agent.pipeline.detection.onsets import Onset
from edge_agent.pipeline.detection.residuals import Residuals
from edge_agent.pipeline.detection.windows import STEP, WINDOWS, Means, Recent
from edge_agent.pipeline.layout import Layout
from firmware_bridge.samples import Floats

_WORTH_EXPLAINING = 2.5  # nats. Rivals can only lower the odds, and these are below any threshold already
_WORTH_NAMING = 16.0  # as a chi-square
_CERTAIN = 25.0  # odds above any threshold
_SETTLED = 4.0  # odds below which a rival has explained a window
_SOUND = 0.05  # of the sensors' unsoundness: a few lost packets
_SEARCHED_DIRECTION = 3  # every third is enough to choose between onsets
_NAMING_WINDOW = WINDOWS.index(4)


@dataclass(frozen=True)
class Judgement:
    weighed: Weighed
    own: Odds  # with no rival
    di: float
    evidence: float
    window: int  # the number of the one that gave it
    by_sense: Floats  # its odds, as the stack lists the senses
    rivals: tuple[Rival, ...]  # what else the last few segments show
    lost_odds: float  # of the modes that no longer show

    @property
    def unexplained(self) -> float:
        """The evidence that the averages would give with no rival."""
        return as_distance(self.own.total[:STEP].max())


@dataclass(frozen=True)
class Setting:
    """What the rivals depend on besides the baseline. Arrays are by channel."""

    now: Covariates | None
    up: Floats  # each one's share of gravity
    mrad_per_c: Floats
    standing: frozenset[str] = frozenset()  # the troubles that have been rivals for a while
    rise_pace: float = 0.0  # as `Healthy` gives it


class Rule:
    def __init__(self, baseline: Baseline, layout: Layout) -> None:
        self.baseline, self._layout, self.residuals = baseline, layout, Residuals(baseline, layout)
        self.stack, self.directions = self.residuals.stack, damage_directions(baseline.senses, layout)
        self.healthy = Healthy(baseline, self.residuals, self.directions[0][::_SEARCHED_DIRECTION])
        placed = self.stack.vector(baseline.placed).reshape(-1, self.stack.size)[: None if baseline.placed else 0]
        self.likelihood = Likelihood(self.stack, self.directions, placed, baseline.calibration.spreads)
        rows = sensor_rows(baseline, layout, self.stack, np.zeros(len(layout.channels)))
        gains = np.unique([row.directions[0] / row.units[0] for row in rows if row.name == "gain"], axis=0)
        self._gains = gains.T.reshape(*self.stack.shape, -1).copy()
        loads = list(load_rows(baseline, self.stack))
        self._strays = {
            (at, rare): RowTable.of(
                [*stray_rows(baseline, self.stack, size, price, further * rare), *(() if at else loads)], self.stack
            )
            for at, (size, price, further) in enumerate(STRAYS)
            for rare in (False, True)
        }
        self._sensor_rows: dict[bytes, RowTable] = {}

    def judge(self, means: Means, setting: Setting, lost_odds: float = 0.0) -> Judgement:
        weighed = self.healthy.weigh(means)
        own = self.likelihood.own_odds(weighed)
        found = self._explained(weighed, own, setting)
        window = max(found, key=lambda at: found[at].odds)
        best, rivals = found[window], _borne_out(found)
        shares = best.by_sense.copy()
        shares[0] += lost_odds
        di, evidence = (as_distance(max(odds, lost_odds)) for odds in (own.total[0], best.odds))
        return Judgement(weighed, own, di, evidence, window, shares, rivals, lost_odds)

    def _explained(self, weighed: Weighed, own: Odds, setting: Setting) -> dict[int, Explained]:
        """By window. Rivals only lower the odds, so one whose own are under the best so far is passed over."""
        found, standing, least = {}, set(setting.standing), -math.inf
        odd, totals = self._misreads(weighed), own.total.tolist()
        for at in *reversed(range(STEP)), *range(STEP, len(totals)):
            odds, step = totals[at], at == STEP
            if step and least > _CERTAIN:  # and a step is measured on fewer segments, so it tells the place worse
                break
            if (
                odds > max(least, _WORTH_EXPLAINING)
                or (odd and at >= _NAMING_WINDOW and not step)
                or (at == _NAMING_WINDOW and odds > _WORTH_EXPLAINING)
            ):
                onset, context = weighed.means.step if step else None, self.residuals.parts(weighed.means.context[at])
                # With unsound sensors any mode may go missing. And no break leaves both of the lowest modes in place.
                rare = context.untrusted.item() < _SOUND and not weighed.means.counts[at, :2].all()
                table = self._table(setting, context.terms, onset) + self._strays[at, rare]
                if standing or onset:
                    prices = [_price(row, standing, onset) for row in table.rows]
                    table = replace(table, prices=np.array(prices, float))
                found[at] = self.likelihood.explain(weighed, at, table, own)
                standing |= {one.row.trouble for one in found[at].rivals if found[at].odds < _SETTLED}
            elif least <= odds:
                found[at] = Explained(odds, own.by_sense[at])
            least = max(least, found[at].odds) if at in found else least
        return found

    def onset_ns(self, judgement: Judgement, recent: Recent, before: Floats | float = 0.0) -> int | None:
        """The first segment that shows the change, from what it was `before`. None if all that are kept do."""
        weighed, window, stack = judgement.weighed, judgement.window, self.stack
        # A sensor's fault in another sense may be older.
        changed = (judgement.by_sense > judgement.by_sense.max() / 3)[stack.sense_of].repeat(stack.shape[1])
        if window == STEP and weighed.means.step and changed[0]:
            return weighed.means.step.t_ns
        return recent.onset_ns(before, weighed.means.values[window], changed * weighed.scores[window])

    def _misreads(self, weighed: Weighed) -> bool:
        """Whether a gain may be wrong, which can show plainly and yet be no evidence on the bridge."""
        scores = weighed.scores[_NAMING_WINDOW] @ self._gains.reshape(self.stack.size, -1)
        strengths = np.einsum("bir,bir->r", weighed.precision[_NAMING_WINDOW] @ self._gains, self._gains)
        return bool((scores**2 > _WORTH_NAMING * strengths + 1e-9).any())

    def _table(self, setting: Setting, terms: Floats, step: Onset | None) -> RowTable:
        if (key := (setting.up.round(1) + 0.0).tobytes()) not in self._sensor_rows:
            rows = list(sensor_rows(self.baseline, self._layout, self.stack, setting.up))
            self._sensor_rows = {key: RowTable.of(rows, self.stack)}
        conditions, now = self.baseline.conditions, setting.now
        if not conditions or not conditions.climate:
            return self._sensor_rows[key]
        tilts = self.stack.vector({"tilt": np.nan_to_num(setting.mrad_per_c)})
        rows = list(thermometer_rows(conditions, now, terms, self.residuals.slopes, tilts, step, setting.rise_pace))
        return self._sensor_rows[key] + RowTable.of(rows, self.stack)


def _price(row: Row, standing: set[str], step: Onset | None) -> float:
    """What has explained a longer window, or many before, is no surprise now. But it does not make a step."""
    if step and step.shared and row.name in MISREADINGS:
        return row.price + COINCIDENCE
    return row.price / (4 if row.trouble in standing else 1) + row.sudden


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
