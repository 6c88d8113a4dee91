"""Decides on one measured segment after another: keeps the windows, puts them to the rule, and says what was found."""

import copy
import math
from dataclasses import dataclass, field

import numpy as np

from edge_agent.pipeline.detection import naming
from edge_agent.pipeline.detection.baseline import Baseline
from edge_agent.pipeline.detection.conditions import Covariates, Unseen
from edge_agent.pipeline.detection.onsets import Onset
from edge_agent.pipeline.detection.residuals import Residual
from edge_agent.pipeline.detection.rule import Judgement, Rule, Setting
from edge_agent.pipeline.detection.sensitivity import least_fall_percent
from edge_agent.pipeline.detection.stack import DIRECTED
from edge_agent.pipeline.detection.tilt import Gravity, Tilt
from edge_agent.pipeline.detection.verdict import Verdict
from edge_agent.pipeline.detection.windows import STEP, WINDOWS, Recent
from edge_agent.pipeline.detection.works import Works
from edge_agent.pipeline.detection.worsening import Told, Worsening, sizing_windows
from edge_agent.pipeline.features.reading import Sense
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.measuring import Measurement
from edge_agent.pipeline.messages import Fault, Mode, Thresholds
from firmware_bridge.samples import Bools, Floats

_OUTSIDE_SHIFT, _OUTSIDE_DRIFT = 0.01, 4.0  # a common shift past both, the second in standard deviations, is unseen
_AUDIBLE_BIAS = 0.0035  # a mode that missing sensors may bias by more may also go unfound for that alone
_ONE_LOST = 1.05  # times the threshold of a watch: the evidence of a dependable mode that no longer shows
_ALL_LOST = 30.0  # the odds when none does, which are an alarm
_PLAIN = 1.4  # times the alarm's threshold
_STANDING = 8  # segments
_SPOILING_LOSS = 0.12  # of the samples
_SAME_MODE = 0.03  # of the log frequency, in two models of one bridge


@dataclass
class RuleMemory:
    windows: Recent | None = None
    misses: Floats | None = None  # by mode, the segments in a row that have not shown it
    unseen: Unseen | None = None
    fallen: bool = False  # the frequencies fell faster than any weather moves them, or into an alarm
    troubles: dict[str, int] = field(default_factory=dict)  # the segments for which each has been a rival
    called: Told | None = None  # about the standing alarm
    step: tuple[Floats, Onset] | None = None  # on which an alarm rests, with its modes in Hz, for the next model
    works: Works = field(default_factory=Works)
    # Snapshots of formats 1 and 2: segments, newest first, by value, error and two lasting errors, by features.
    recent: dict[Sense, Floats] = field(default_factory=dict)


@dataclass(frozen=True)
class Decision:
    judgement: Judgement
    measured: bool  # by a sense of the vibration
    modes: tuple[Mode, ...]
    tilt_mrad: Floats  # by channel, with the creep of a node that has crept
    faults: list[Fault]
    wrong_thermometer: bool
    outside: str | None
    detectable_percent: float | None
    worse_since_ns: int | None  # the change has outgrown the one that was told
    sizing: tuple[int, ...]  # the windows that show the change as it is now, the best first


class Detector:
    def __init__(self, baseline: Baseline, layout: Layout, false_per_year: float) -> None:
        self.baseline, self._layout, self.rule = baseline, layout, Rule(baseline, layout)
        self.watch, self.alarm = baseline.calibration.watch(false_per_year), baseline.calibration.alarm(false_per_year)
        self._worsening = Worsening(self.rule, self.watch, self.alarm)
        self._residuals, self._modes = self.rule.residuals, self.rule.stack.at["modes"]
        self._vibration = self._modes if baseline.senses.modes else self.rule.stack.at.get("predictor", self._modes)
        # Without a thermometer, the weather of the baseline is part of its drift.
        drift = baseline.scatters["modes"].drift.diagonal().min() if baseline.senses.modes else 0.0
        self._outside_shift = max(_OUTSIDE_SHIFT, _OUTSIDE_DRIFT * math.sqrt(drift))

    def thresholds(self, di_rmse: float | None) -> Thresholds:
        return Thresholds(self.baseline.calibration.di, di_rmse, self.watch, self.alarm)

    def first_gravity(self) -> Gravity:
        return copy.deepcopy(self.baseline.gravity) or Gravity.unknown(len(self._layout.channels))

    def forget(self, history: RuleMemory, node: str) -> None:
        """What a node's old mounting gave."""
        stack, own = self.rule.stack, np.isin(np.arange(len(self._layout.channels)), self._layout.nodes[node])
        parts: dict[Sense, Bools] = {"tilt": own, "lean": own, "gravity": own[self._layout.first_columns]}
        moved = stack.vector(parts) + np.append(own, False)[self._residuals.column_of]
        self._windows(history).forget(np.flatnonzero(moved))

    def examine(
        self,
        now: Covariates,
        measured: Measurement,
        loaded: bool,
        works: dict[str, tuple[int, int]],
        memory: tuple[Gravity, RuleMemory, Verdict],
    ) -> Decision:
        """Moves the memory on by one segment. It is `loaded` if its vibration is no fainter than the baseline's."""
        (gravity, history, verdict), rule, conditions = memory, self.rule, self.baseline.conditions

        # Take away what the healthy bridge would give, and what works have done.
        rest_m_s2 = np.where(measured.usable, measured.levels.rest, np.nan)
        air_c = now.weather.air_c if now.weather else None
        tilt = gravity.tilt(self._layout, now.t_ns, rest_m_s2, air_c)
        residual, weather_fall = self._residual(now, measured, tilt, history)
        without_works = residual.values.copy()
        self._allow_for_works(residual, now.t_ns, works, history, verdict)

        # Judge what is left.
        listening = measured.trusted & ~tilt.far & loaded
        lost_odds = self._lost_odds(history, np.isnan(without_works[self._modes]), listening)
        standing = frozenset(trouble for trouble, segments in history.troubles.items() if segments >= _STANDING)
        means = rule.healthy.add(recent := self._windows(history), now.t_ns, residual, verdict.level == "alarm")
        setting = Setting(now, tilt.up, tilt.mrad_per_c, standing, rule.healthy.rise_pace(recent))
        judgement = rule.judge(means, setting, lost_odds)
        unsettled = history.works.rough or measured.rate_doubt  # either may make a step on any day
        if unsettled or self._plain(judgement):
            recent.onsets.drop(recent.onsets.ages > (0 if unsettled else WINDOWS[-2]))

        # Decide.
        outside = self._outside(now, residual.unseen)
        heard = bool(np.isfinite(without_works[self._vibration]).any() or lost_odds)
        worse_since_ns = self._decide(judgement, setting, measured.usable, not outside and heard, history, verdict)
        alarm = verdict.level == "alarm"
        self._remember(judgement, alarm, history)

        # The equipment is blamed only while the bridge is not.
        blameless = not alarm and judgement.evidence < 0.9 * self.alarm
        faults = naming.faults_of(judgement, self._layout) if blameless else []
        wrong_thermometer = naming.blames_thermometer(judgement, self.watch)
        if blameless and wrong_thermometer:
            outside = outside or "the frequencies fit other weather than the thermometer reads"

        # Move the references: that of tilt, and the step of works that have ended.
        leaning = verdict.level != "normal" and judgement.by_sense[DIRECTED.index("tilt")] > 1
        gravity.follow(now.t_ns, rest_m_s2, air_c, tilt, leaning or alarm or bool(faults or measured.faults), alarm)
        if history.works.name and now.t_ns >= works[history.works.name][1] and not alarm:
            was_rough = history.works.rough
            history.works.learn(without_works, residual.variances, self._residuals)
            if was_rough and not history.works.rough:
                gravity.accept(np.nan_to_num(tilt.mrad))
                history.windows = None

        modes, detectable_percent = tuple[Mode, ...](), None
        if conditions and (known := self.baseline.senses.modes):
            shifts = (without_works if history.works.rough else residual.values)[self._modes]
            modes = naming.modes_of(known, seen, shifts, residual.unseen) if (seen := measured.sensed.seen) else ()
            detectable_percent = least_fall_percent(rule, judgement, 0, self.alarm, weather_fall)
        # Modes that the healthy bridge also hid for this long are nothing new, and the earlier segments still count.
        usual = history.misses is not None and bool(
            np.any((history.misses > 0) & (history.misses <= self.baseline.longest_misses))
        )
        found = faults, wrong_thermometer, outside, detectable_percent, worse_since_ns
        sizing = sizing_windows(judgement, history.called)
        return Decision(judgement, heard or usual, modes, tilt.shown_mrad, *found, sizing)

    def _residual(
        self, now: Covariates, measured: Measurement, tilt: Tilt, history: RuleMemory
    ) -> tuple[Residual, float]:
        """And the further fall of the log frequencies that would now be put down to unseen weather."""
        conditions, earlier = self.baseline.conditions, history.unseen
        # With no thermometer, the seasons would in time take up any fall.
        held = (now.t_ns, earlier[1]) if earlier and history.fallen and conditions and conditions.blind(now) else None
        readings, unsound = measured.sensed.readings, _unsound(measured, self._layout)
        residual, latest = self._residuals.of(readings, now, measured.usable, unsound, tilt, held or earlier)
        history.unseen = held or latest
        self._residuals.parts(residual.context).uncertainty[-1, -1] += measured.rate_doubt**2
        return residual, max(residual.unseen - conditions.lowest_now(now, held or earlier), 0) if conditions else 0.0

    def _plain(self, judgement: Judgement) -> bool:
        """What the windows show this well needs no older onset, which would go stale."""
        return judgement.unexplained > _PLAIN * self.alarm

    def _outside(self, now: Covariates, unseen: float) -> str | None:
        outside = self.baseline.conditions.outside(now) if self.baseline.conditions else None
        if not outside and abs(unseen) > self._outside_shift:
            return f"all frequencies are {unseen:+.1%} off together, as in weather that the baseline never saw"
        return outside

    def _remember(self, judgement: Judgement, alarm: bool, history: RuleMemory) -> None:
        step, modes = judgement.weighed.means.step, self.baseline.senses.modes
        troubles = [] if alarm else list(dict.fromkeys(rival.row.trouble for rival in judgement.rivals))
        # Time makes a trouble no surprise, but not several that only together can stand in for a change of the bridge.
        counts = len(troubles) == 1 or judgement.evidence < self.watch
        history.troubles = {trouble: history.troubles.get(trouble, 0) + counts for trouble in troubles}
        history.step = (modes.tracked_hz, step) if modes and step and alarm and not self._plain(judgement) else None
        sudden = step and step.pace > 1 and judgement.window == STEP and judgement.evidence > self.watch
        told = history.called.change[self._modes] if history.called else np.zeros(0)
        history.fallen = bool(sudden or told.sum() < -_OUTSIDE_SHIFT * len(told))

    def _windows(self, history: RuleMemory) -> Recent:
        if history.windows is None:
            history.windows = self.rule.healthy.start()
            if history.step and (modes := self.baseline.senses.modes):
                gaps = np.abs(np.log(modes.tracked_hz[:, None] / history.step[0]))
                same = (gaps < _SAME_MODE) & (gaps == gaps.min(axis=0)) & (gaps == gaps.min(axis=1)[:, None])
                history.windows.onsets.resume(history.step[1], same.astype(float))
            # Tilt was kept in other units, and its reference still holds the change.
            kept = {sense: rows for sense, rows in history.recent.items() if sense in self.baseline.scatters}
            for age in reversed(range(max(map(len, kept.values()), default=0))):
                parts = {sense: rows[age] for sense, rows in kept.items() if age < len(rows)}
                values, errors, *lasting = self.rule.stack.vector(parts, np.nan)
                context = np.zeros(self._residuals.context_size)
                self._residuals.parts(context).lasting[:] = np.nan_to_num(np.square(lasting).sum(axis=0))
                history.windows.add(0, Residual(values, errors**2, context))
            history.recent = {}
        return history.windows

    def _allow_for_works(
        self, residual: Residual, t_ns: int, periods: dict[str, tuple[int, int]], history: RuleMemory, verdict: Verdict
    ) -> None:
        works, conditions = history.works, self.baseline.conditions
        learned_ns = (conditions and conditions.coverage.end_ns) or 0
        periods = {name: period for name, period in periods.items() if period[1] > learned_ns}
        alarmed_ns = verdict.since_ns if verdict.level == "alarm" else None
        if (name := works.current(periods, t_ns, alarmed_ns)) != works.name:
            works.finish(self._residuals)
            works.name, history.windows, history.misses = name, None, None
            history.called, history.step = (None, None) if name else (history.called, history.step)
        if name and works.end_ns != periods[name][1]:
            works.end_ns, works.seen = periods[name][1], []
        works.allow(residual, self._residuals)

    def _lost_odds(self, history: RuleMemory, missed: Bools, listening: Bools) -> float:
        """A mode counts as missed only while its sensors work, and the load is one that the baseline knew."""
        if not missed.any():
            history.misses = None
            return 0.0
        audible, longest = self._residuals.bias_without(listening) < _AUDIBLE_BIAS, self.baseline.longest_misses
        history.misses = missed * (audible + (0.0 if history.misses is None else history.misses))
        # An alias comes and goes with the least change of its true frequency.
        counted = steady if len(steady := self._residuals.steady_modes) else self._modes
        lost = np.clip((history.misses - 2 * longest - 1) / (longest + 1), 0, 1)[counted]
        one = np.max(lost / np.maximum(longest[counted] / 2, 1))
        return float(max(lost.mean() ** 2 * _ALL_LOST, one * (_ONE_LOST * self.watch) ** 2 / 2))

    def _decide(
        self, judgement: Judgement, setting: Setting, usable: Bools, judged: bool, history: RuleMemory, verdict: Verdict
    ) -> int | None:
        """Moves the verdict on. If the change has outgrown the one that was told, gives since when."""
        assert setting.now
        before, recent = verdict.level, self._windows(history)
        if before != "alarm":
            verdict.witnesses = tuple(usable.nonzero()[0].tolist())
        may_clear = (judged or not self.baseline.scatters) and bool(usable[list(verdict.witnesses)].all())
        verdict.update(setting.now.t_ns, judgement.evidence, self.watch, self.alarm, may_clear)
        if before != "alarm" and verdict.level not in (before, "normal"):
            verdict.since_ns = self.rule.onset_ns(judgement, recent) or verdict.since_ns
        if verdict.level == "alarm" and history.called:
            return self._worsening.since_ns(history.called, judgement, setting, recent, verdict.since_ns or 0)
        history.called = Told.first(judgement) if verdict.level == "alarm" else None
        return None


def _unsound(measured: Measurement, layout: Layout) -> float:
    """From 0 to 1. A channel that is at least heard counts for less, and a lost sample spoils those around it too."""
    trusted = measured.trusted & ~layout.affected(measured.suspected)
    unheard, untrusted = (np.count_nonzero(~sound) / len(sound) for sound in (measured.usable, trusted))
    lost = 1 - measured.levels.coverage.min(initial=1, where=measured.usable)
    return float(max(unheard, untrusted**2, min((lost / _SPOILING_LOSS) ** 2, 1)))
