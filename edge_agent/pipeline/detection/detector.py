"""Decides on one measured segment after another: keeps the windows, puts them to the rule, and says what was found."""

import copy
import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from msgspec import structs

from edge_agent.pipeline.detection.baseline import Baseline
from edge_agent.pipeline.detection.conditions import DAY_NS, Circumstances
from edge_agent.pipeline.detection.rule import Judgement, Rule, Setting
from edge_agent.pipeline.detection.sensitivity import least_fall_percent
from edge_agent.pipeline.detection.stack import DIRECTED
from edge_agent.pipeline.detection.tilt import Gravity
from edge_agent.pipeline.detection.windows import Recent, Residual
from edge_agent.pipeline.detection.works import Works
from edge_agent.pipeline.features.modes import Observation
from edge_agent.pipeline.features.reading import Sense
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.measuring import Measurement
from edge_agent.pipeline.messages import Fault, Mode, Thresholds
from firmware_bridge.samples import Bools, Floats

_RELEASE = 0.7  # a state is left well below where it was entered, so that it does not flicker
_OUTSIDE_SHIFT, _OUTSIDE_WANDER = 0.01, 4.0  # a common shift past both, the second in standard deviations, is unseen
_AUDIBLE_BIAS = 0.0035  # a mode that missing sensors may bias by more may also go unfound for that alone
_ONE_LOST, _ALL_LOST = 6.0, 30.0  # the odds of modes that no longer show: a dependable one is a watch, all an alarm
_NAMING_ODDS = 7.0  # for a fault against none
_HIDDEN_DAYS = 14.0
_RETOLD_SEGMENTS = 4  # after a call, its first rough figures give way to the mean of these


@dataclass
class Verdict:
    level: Literal["normal", "watch", "alarm"] = "normal"
    since_ns: int | None = None  # the first changed segment
    witnesses: tuple[int, ...] = ()  # the channels that were in use when the alarm rose

    def update(self, t_ns: int, evidence: float, watch: float, alarm: float, may_clear: bool) -> None:
        """Neither weather nor a dead sensor undoes a change, so an alarm ends only when it `may_clear`."""
        if math.isnan(evidence):  # which would pass no threshold, and read as normal
            raise FloatingPointError("the evidence is not a number")
        if evidence > alarm or (self.level == "alarm" and (evidence > _RELEASE * alarm or not may_clear)):
            self.level = "alarm"
        else:
            self.level = "watch" if evidence > watch * (1 if self.level == "normal" else _RELEASE) else "normal"
        self.since_ns = None if self.level == "normal" else t_ns if self.since_ns is None else self.since_ns


@dataclass
class History:
    windows: Recent | None = None
    misses: Floats | None = None  # by mode, the segments in a row that have not shown it
    unseen: tuple[int, float] | None = None  # when, and by how much, unseen weather last moved the frequencies
    told: Floats | None = None  # the change that the standing alarm last called about, and its variances
    faded_ns: int | None = None  # when that alarm ended, if wander may only be hiding its change
    since_told: int = 0  # segments
    told_silent: bool = False  # that no mode shows any more
    unproven: int = 0  # segments for which the windows hold too little of an earlier release's evidence to undo it
    works: Works = field(default_factory=Works)
    # Snapshots of formats 1 and 2: segments, newest first, by value, error and two lasting errors, by features.
    recent: dict[Sense, Floats] = field(default_factory=dict)


@dataclass(frozen=True)
class Finding:
    judgement: Judgement
    measured: bool  # by a sense of the vibration
    modes: tuple[Mode, ...]
    tilt_mrad: Floats  # by channel, with the creep of a node that has crept
    faults: list[Fault]
    outside: str | None
    detectable_percent: float | None
    worse_since_ns: int | None  # the change has outgrown the one that was told


class Detector:
    def __init__(self, baseline: Baseline, layout: Layout, false_per_year: float) -> None:
        self.baseline, self._layout, self.rule = baseline, layout, Rule(baseline, layout)
        calibration, healthy = baseline.calibration, self.rule.healthy
        self.watch, self.alarm = calibration.watch(false_per_year), calibration.alarm(false_per_year)
        self._modes = self.rule.stack.at["modes"]
        self._vibration = self._modes if baseline.senses.modes else self.rule.stack.at.get("predictor", self._modes)
        # Without a thermometer, the weather of the baseline is part of its wander.
        wander = healthy.wander[self._modes].min() if baseline.senses.modes else 0.0
        self._outside_shift = max(_OUTSIDE_SHIFT, _OUTSIDE_WANDER * math.sqrt(wander))

    def thresholds(self, di_rmse: float | None) -> Thresholds:
        return Thresholds(self.baseline.calibration.di, di_rmse, self.watch, self.alarm)

    def first_gravity(self) -> Gravity:
        return copy.deepcopy(self.baseline.gravity) or Gravity.unknown(len(self._layout.channels))

    def forget(self, history: History, node: str) -> None:
        """What a node's old mounting gave."""
        stack, own = self.rule.stack, np.isin(np.arange(len(self._layout.channels)), self._layout.nodes[node])
        parts: dict[Sense, Bools] = {"tilt": own, "lean": own, "gravity": own[self._layout.first_columns]}
        moved = stack.vector(parts) + np.append(own, False)[self.rule.healthy.column_of]
        self._windows(history).forget(np.flatnonzero(moved))

    def examine(
        self,
        now: Circumstances,
        measured: Measurement,
        loaded: bool,
        works: dict[str, tuple[int, int]],
        memory: tuple[Gravity, History, Verdict],
    ) -> Finding:
        """Moves the memory on by one segment. It is `loaded` if its vibration is no fainter than the baseline's."""
        (gravity, history, verdict), rule, conditions = memory, self.rule, self.baseline.conditions
        rest_m_s2 = np.where(measured.usable, measured.levels.rest, np.nan)
        air_c = now.weather.air_c if now.weather else None
        tilt = gravity.tilt(self._layout, now.t_ns, rest_m_s2, air_c)
        residual, unseen = rule.healthy.residual(measured.sensed.readings, now, measured.usable, tilt, history.unseen)
        earlier, history.unseen, unallowed = history.unseen, (now.t_ns, unseen), residual.values.copy()
        self._allow_for_works(residual, now.t_ns, works, history, verdict)
        lost_odds = self._lost_odds(history, np.isnan(unallowed[self._modes]), measured.trusted & ~tilt.far & loaded)
        setting = Setting(now, tilt.up, tilt.mrad_per_c)
        judgement = rule.judge(self._windows(history).add(now.t_ns, residual, verdict.level), setting, lost_odds)

        outside = conditions.outside(now) if conditions else None
        if not outside and abs(unseen) > self._outside_shift:
            outside = f"all frequencies are {unseen:+.1%} off together, as in weather that the baseline never saw"
        heard = bool(np.isfinite(unallowed[self._vibration]).any() or lost_odds)
        alarmed, silent = verdict.level == "alarm", lost_odds >= _ALL_LOST
        worse_since_ns = self._decide(judgement, setting, measured.usable, not outside and heard, history, verdict)
        if alarmed and silent and not history.told_silent:
            worse_since_ns = worse_since_ns or now.t_ns
        history.told_silent = verdict.level == "alarm" and (
            history.told_silent or bool(lost_odds and not alarmed) or silent
        )
        # A sensor is blamed for what several segments show only while the bridge is not.
        blameless = verdict.level != "alarm" and judgement.evidence < 0.9 * self.alarm
        faults = self._faults(judgement) if blameless else []
        if not outside and blameless and any(row.name == "thermometer" for row, *_ in judgement.rivals):
            outside = "the frequencies fit other weather than the thermometer reads"
        leaning = verdict.level != "normal" and judgement.by_sense[DIRECTED.index("tilt")] > 1
        standing = leaning or verdict.level == "alarm" or bool(faults or measured.faults)
        gravity.follow(now.t_ns, rest_m_s2, air_c, tilt, standing, verdict.level == "alarm")
        if history.works.name and now.t_ns >= works[history.works.name][1] and verdict.level != "alarm":
            was_rough = history.works.rough
            history.works.learn(unallowed, residual.variances, rule.healthy)
            if was_rough and not history.works.rough:
                gravity.accept(np.nan_to_num(tilt.mrad))
                history.windows = None
        elif earlier and verdict.level != "alarm" and not outside:
            history.works.settle(judgement.weighed.means.values[-1], abs(now.t_ns - earlier[0]) / DAY_NS, rule.healthy)

        modes, detectable_percent = tuple[Mode, ...](), None
        if conditions and (seen := measured.sensed.seen):
            modes = self._told_modes(seen, unallowed if history.works.rough else residual.values, unseen)
        if conditions and self.baseline.senses.modes:
            excused = conditions.lowest_now(now, earlier)
            detectable_percent = least_fall_percent(rule, judgement, 0, self.alarm, max(unseen - excused, 0))
        # Modes that the healthy bridge also hid for this long are nothing new, and the earlier segments still count.
        usual = history.misses is not None and bool(
            np.any((history.misses > 0) & (history.misses <= self.baseline.longest_misses))
        )
        return Finding(
            judgement, heard or usual, modes, tilt.shown_mrad, faults, outside, detectable_percent, worse_since_ns
        )

    def _windows(self, history: History) -> Recent:
        if history.windows is None:
            stack, healthy = self.rule.stack, self.rule.healthy
            history.windows = healthy.start()
            # Tilt was kept in other units, and its reference still holds the change.
            kept = {sense: rows for sense, rows in history.recent.items() if sense in self.baseline.scatters}
            for age in reversed(range(max(map(len, kept.values()), default=0))):
                parts = stack.vector({sense: rows[age] for sense, rows in kept.items() if age < len(rows)}, np.nan)
                context = np.zeros(healthy.context_size)
                healthy.parts(context)[0][:] = np.nan_to_num(parts[2] ** 2 + parts[3] ** 2)
                history.windows.add(0, Residual(parts[0], parts[1] ** 2, context), "watch")
            history.recent = {}
        return history.windows

    def _allow_for_works(
        self, residual: Residual, t_ns: int, periods: dict[str, tuple[int, int]], history: History, verdict: Verdict
    ) -> None:
        works, conditions = history.works, self.baseline.conditions
        learned_ns = (conditions and conditions.coverage.end_ns) or 0
        periods = {name: period for name, period in periods.items() if period[1] > learned_ns}
        alarmed_ns = verdict.since_ns if verdict.level == "alarm" else None
        if (name := works.current(periods, t_ns, alarmed_ns)) != works.name:
            works.finish(self.rule.healthy)
            works.name, history.windows, history.misses = name, None, None
            history.told = None if name else history.told
        if name and works.end_ns != periods[name][1]:
            works.end_ns, works.seen = periods[name][1], []
        works.allow(residual, self.rule.healthy)

    def _lost_odds(self, history: History, missed: Bools, listening: Bools) -> float:
        """A mode counts as missed only while its sensors work, and the load is one that the baseline knew."""
        if not missed.any():
            history.misses = None
            return 0.0
        audible, longest = self.rule.healthy.bias_without(listening) < _AUDIBLE_BIAS, self.baseline.longest_misses
        history.misses = missed * (audible + (0.0 if history.misses is None else history.misses))
        # An alias comes and goes with the least change of its true frequency.
        counted = steady if len(steady := self.rule.healthy.steady_modes) else self._modes
        lost = np.clip((history.misses - 2 * longest - 1) / (longest + 1), 0, 1)[counted]
        return max(
            float(lost.mean()) * _ALL_LOST, float(np.max(lost / np.maximum(longest[counted] / 2, 1))) * _ONE_LOST
        )

    def _decide(
        self, judgement: Judgement, setting: Setting, usable: Bools, judged: bool, history: History, verdict: Verdict
    ) -> int | None:
        """Moves the verdict on. If the change has outgrown the one that was told, gives since when."""
        assert setting.now
        t_ns, before, means = setting.now.t_ns, verdict.level, judgement.weighed.means
        if before != "alarm":
            verdict.witnesses = tuple(np.flatnonzero(usable).tolist())
        may_clear = (judged or not self.baseline.scatters) and bool(usable[list(verdict.witnesses)].all())
        verdict.update(t_ns, judgement.evidence, self.watch, self.alarm, may_clear and not history.unproven)
        history.unproven = max(history.unproven - 1, 0)
        if before != "alarm" and verdict.level not in (before, "normal"):
            verdict.since_ns = self._onset_ns(history, judgement, 0.0) or verdict.since_ns
        window, worse_since_ns, history.since_told = judgement.window, None, history.since_told + 1
        if verdict.level != "alarm":
            self._doubt_the_recovery(judgement, t_ns, history, verdict)
            return None
        if history.faded_ns is not None:
            history.told = history.faded_ns = None
        if history.told is not None:
            further = self.rule.judge(self.rule.beyond(judgement, history.told), setting)
            if further.evidence > self.alarm:
                window, worse_since_ns = further.window, self._onset_ns(history, further, history.told[0]) or t_ns
            elif history.since_told == _RETOLD_SEGMENTS and further.evidence < self.watch:
                history.told = np.array([means.values[2], means.variances[2]])
        if history.told is None or worse_since_ns:
            history.told, history.since_told = np.array([means.values[window], means.variances[window]]), 0
        return worse_since_ns

    def _doubt_the_recovery(self, judgement: Judgement, t_ns: int, history: History, verdict: Verdict) -> None:
        """Cracks do not heal, but wander can hide a small one for a while. A change that is plainly gone is gone."""
        history.faded_ns = history.faded_ns or t_ns
        doubted = abs(t_ns - history.faded_ns) < _HIDDEN_DAYS * DAY_NS
        if doubted and history.told is not None and self.rule.short_of(judgement, history.told) < self.alarm:
            verdict.level, verdict.since_ns = "watch", verdict.since_ns or history.faded_ns
        else:
            history.told = history.faded_ns = None

    def _onset_ns(self, history: History, judgement: Judgement, before: Floats | float) -> int | None:
        weighed, window = judgement.weighed, judgement.window
        # A sensor's fault in another sense may be older.
        changed = (judgement.by_sense > judgement.by_sense.max() / 3)[self.rule.stack.sense_of].repeat(
            self.rule.stack.shape[1]
        )
        return self._windows(history).onset_ns(before, weighed.means.values[window], changed * weighed.pulls[window])

    def _faults(self, judgement: Judgement) -> list[Fault]:
        found, nodes = dict[str, Fault](), self._layout.nodes
        for row, amounts, margin in judgement.rivals:
            sizes = row.units * amounts[: len(row.units)]
            size = float(sizes[0] if len(sizes) == 1 else np.linalg.norm(sizes))
            if row.fault and abs(size) >= row.named_from and margin > _NAMING_ODDS:
                found.setdefault(row.fault.node, structs.replace(row.fault, detail=row.fault.detail.format(size)))
                # Between just two nodes there is no telling whose gain is wrong.
                if (
                    row.name == "gain"
                    and len(nodes) == 2
                    and (not row.fault.channel or len(nodes[row.fault.node]) == 1)
                ):
                    (other,) = nodes.keys() - {row.fault.node}
                    detail = row.fault.detail.format(1 / max(1 + size, 0.01) - 1)
                    found.setdefault(other, Fault(other, None, "gain", detail))
        return [found[node] for node in nodes if node in found]

    def _told_modes(self, seen: Observation, residuals: Floats, unseen: float) -> tuple[Mode, ...]:
        modes = self.baseline.senses.modes
        assert modes
        shifts_percent = 100 * np.expm1(residuals[self._modes] + unseen * ~modes.foldable[modes.tracked])
        columns = modes.tracked_hz, seen.frequency_hz, seen.damping_ratio, shifts_percent
        return tuple(
            Mode(round(baseline_hz, 3), None, None, None)
            if math.isnan(hz)
            else Mode(round(baseline_hz, 3), round(hz, 4), round(damping, 4), round(shift, 3))
            for baseline_hz, hz, damping, shift in np.array(columns).T.tolist()
        )

    def changed_channels(self, judgement: Judgement) -> tuple[str, ...]:
        """Those that carry the modes which moved most, those that tilted, and the slow channels that changed."""
        senses, channels, stack = self.baseline.senses, len(self._layout.channels), self.rule.stack
        precision = judgement.weighed.precision[judgement.window].diagonal(axis1=1, axis2=2).ravel()
        squares = judgement.weighed.means.values[judgement.window] ** 2 * precision
        weights = np.r_[squares[stack.at["tilt"]] + squares[stack.at["lean"]], squares[stack.at.get("slow", slice(0))]]
        if senses.modes:
            weights[:channels] += squares[self._modes] @ senses.modes.shapes[senses.modes.tracked] ** 2
        names = *self._layout.channels, *senses.slow
        return tuple(names[at] for at in np.argsort(-weights)[:3] if weights[at] > weights.max() / 10)
