"""Measures a segment with every sense, puts it to the rule, and says what was found."""

import copy
import math
from dataclasses import dataclass, replace

import numpy as np

from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.detection import sensor_faults
from edge_agent.pipeline.detection.averaging import WINDOWS
from edge_agent.pipeline.detection.baseline import Baseline
from edge_agent.pipeline.detection.conditions import Circumstances
from edge_agent.pipeline.detection.nuisances import clock_in_doubt
from edge_agent.pipeline.detection.rule import History, Judgement, Rule, Verdict
from edge_agent.pipeline.detection.sensitivity import least_fall_percent
from edge_agent.pipeline.detection.tilt import FAR_TILT, Gravity, Tilt, tilted_nodes
from edge_agent.pipeline.features.clock_faults import SAME_MODE_SHIFT
from edge_agent.pipeline.features.modes import Observation
from edge_agent.pipeline.features.reading import Sense
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.measuring import Measurement
from edge_agent.pipeline.messages import Fault, Mode, Thresholds
from firmware_bridge.samples import Bools, Floats

_OUTSIDE_SHIFT, _OUTSIDE_WANDER = 0.01, 4.0  # a common shift past both, the second in standard deviations, is unseen
_AUDIBLE_SHARE = 0.4  # of a mode's squared shape


@dataclass(frozen=True)
class Finding:
    judgement: Judgement
    measured: bool  # by a sense of the vibration
    modes: tuple[Mode, ...]
    tilt: Tilt
    faults: list[Fault]
    outside: str | None


@dataclass(frozen=True)
class Channels:
    """What each channel's samples are good for."""

    usable: Bools  # frequencies and tilt
    trusted: Bools  # ratios too: its gain and direction are right
    loaded: bool = True  # the vibration is no fainter than any of the baseline's


class Detector:
    def __init__(self, baseline: Baseline, layout: Layout, false_per_year: float) -> None:
        self.baseline, self._layout, self.rule = baseline, layout, Rule(baseline, layout)
        calibration = baseline.calibration
        self.watch, self.alarm = calibration.watch(false_per_year), calibration.alarm(false_per_year)
        # Without a thermometer, the weather of the baseline is part of its wander.
        wander = np.diag(baseline.scatters["modes"].wander).min() if baseline.senses.modes else 0.0
        self._outside_shift = max(_OUTSIDE_SHIFT, _OUTSIDE_WANDER * math.sqrt(wander))
        self.detectable_percent = least_fall_percent(self.rule, 0, self.alarm) if baseline.senses.modes else None

    def thresholds(self, di_rmse: float | None) -> Thresholds:
        return Thresholds(self.baseline.calibration.di, di_rmse, self.watch, self.alarm)

    def first_gravity(self) -> Gravity:
        return copy.deepcopy(self.baseline.gravity) or Gravity.unknown(len(self._layout.channels))

    def examine(
        self,
        segment: Segment,
        now: Circumstances,
        measurement: Measurement,
        channels: Channels,
        memory: tuple[Gravity, History, Verdict],
    ) -> Finding:
        """Moves the memory on by one segment."""
        (gravity, history, verdict), baseline, layout = memory, self.baseline, self._layout
        rest_m_s2 = np.where(channels.usable, measurement.levels.rest, np.nan)
        tilt = gravity.tilt(layout, segment.t_ns, rest_m_s2, segment.temperature)
        channels = replace(channels, trusted=channels.trusted & (tilt.moved < 1))
        seen, faults = measurement.sensed.seen, list[Fault]()
        residuals, common = baseline.residuals(measurement.sensed.readings, now, tilt)
        judgement = self.rule.step(history, residuals, self._audible(channels, layout.affected(faults)))

        lost = history.misses is not None and bool(history.misses.all())
        outside = baseline.conditions.outside(now) if baseline.conditions else None
        if not outside and abs(common) > self._outside_shift:
            outside = f"all frequencies are {common:+.1%} off together, as in weather that the baseline never saw"
        measured = any(
            np.isfinite(residuals[sense].values).any() for sense in ("modes", "predictor") if sense in residuals
        )
        measured |= lost
        if verdict.level != "alarm":
            verdict.witnesses = tuple(np.flatnonzero(channels.usable).tolist())
        witnessed = bool(channels.usable[list(verdict.witnesses)].all())
        clear_sighted = not outside and witnessed and (measured or not baseline.scatters)
        verdict.update(segment.t_ns, judgement.evidence, self.watch, self.alarm, clear_sighted)

        # A wrong clock lasts, and a pole that was taken for another mode does not.
        in_place = seen and np.any(np.abs(residuals["modes"].values) < SAME_MODE_SHIFT)
        mistimed = measurement.mistimed if in_place else ()
        faults += [fault for fault in mistimed if history.excused or fault.node in history.mistimed]
        history.mistimed = tuple(fault.node for fault in mistimed)
        # Shapes that were turned back from a wrong clock are too rough to tell a gain, and one that begins with a
        # lean is a soft support.
        far = tilted_nodes(layout, tilt.mrad, tilt.error_mrad)
        fine_shapes = not (faults or mistimed) and (history.misread or not far.any())
        faults += self._slow_faults(judgement, tilt, history, verdict, fine_shapes)
        standing = verdict.level != "normal" or bool(faults) or history.excused
        gravity.follow(
            segment.t_ns, rest_m_s2, segment.temperature, tilt.replaced | far[layout.node_numbers] & standing
        )
        modes = self._modes(seen, residuals["modes"].values, common) if seen else ()
        return Finding(judgement, measured, modes, tilt, faults, outside)

    def _audible(self, channels: Channels, mistimed: Bools) -> Bools:
        modes = self.baseline.senses.modes
        shares = modes.shapes[modes.tracked] ** 2 @ (channels.trusted & ~mistimed) if modes else np.zeros(0)
        return channels.loaded & (shares > _AUDIBLE_SHARE)

    def _slow_faults(
        self, judgement: Judgement, tilt: Tilt, history: History, verdict: Verdict, fine_shapes: bool
    ) -> list[Fault]:
        """A sensor is blamed for what several segments show only while the bridge is not."""
        layout, short, modes = self._layout, judgement.short, self.baseline.senses.modes
        quiet = verdict.level != "alarm" and sum(short.by_sense.values()) < self.alarm**2 / 2
        turned = (
            list(layout.nodes)[short.suspect[0]]
            if quiet and short.explained > FAR_TILT and short.suspect and short.suspect[1]
            else None
        )
        faults = sensor_faults.mounting_faults(tilt, layout, turned)
        if quiet and modes and len(history.recent["modes"]) >= WINDOWS[1] - 1:
            if fine_shapes and "shapes" in history.recent:
                mean = self.rule.mean(history, "shapes", WINDOWS[1])
                faults += sensor_faults.gain_faults(mean, modes.shapes[modes.tracked], layout)
            if clock_in_doubt(self.baseline.scatters, layout):
                faults += sensor_faults.lone_clock_faults(self.rule.mean(history, "modes", WINDOWS[1]), layout)
        return faults

    def _modes(self, seen: Observation, residuals: Floats, common: float) -> tuple[Mode, ...]:
        modes = self.baseline.senses.modes
        assert modes
        shifts_percent = 100 * np.expm1(residuals + common * ~modes.foldable[modes.tracked])
        columns = modes.tracked_hz, seen.frequency_hz, seen.damping_ratio, shifts_percent
        return tuple(
            Mode(round(baseline_hz, 3), None, None, None)
            if math.isnan(hz)
            else Mode(round(baseline_hz, 3), round(hz, 4), round(damping, 4), round(shift, 3))
            for baseline_hz, hz, damping, shift in np.column_stack(columns).tolist()
        )

    def changed_channels(self, history: History) -> tuple[str, ...]:
        """Those that carry the modes which moved most, those that tilted, and the slow channels that changed."""
        senses, names = self.baseline.senses, (*self._layout.channels, *self.baseline.senses.slow)
        own = np.eye(len(names))
        carriers: dict[Sense, Floats] = {
            "tilt": own[: len(self._layout.channels)],
            "slow": own[len(self._layout.channels) :],
        }
        if senses.modes:
            carriers["modes"] = senses.modes.shapes[senses.modes.tracked] ** 2 @ carriers["tilt"]
        weights = np.zeros(len(names))
        for sense in (sense for sense in carriers if sense in history.recent):
            mean = self.rule.mean(history, sense, WINDOWS[0])
            weights += mean.values**2 / np.diag(mean.covariance) @ carriers[sense][mean.measured]
        return tuple(names[at] for at in np.argsort(-weights)[:3] if weights[at] > weights.max() / 10)
