"""One segment in, one `result` out: sensor checks, both indices and the state."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.detection.detector import Detector, Finding
from edge_agent.pipeline.detection.evidence import Evidence
from edge_agent.pipeline.detection.verdict import Verdict
from edge_agent.pipeline.detection.weather import Weather, follow, fresh
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.messages import ChannelLevels, Clock, Fault, Result, State, Thresholds, message_id, worst
from edge_agent.pipeline.model import GroupModel, Model
from edge_agent.pipeline.prediction.predictor import Predictor
from edge_agent.pipeline.quality.diagnosis import BROKEN, Levels, diagnose, measure
from edge_agent.pipeline.settings import Monitoring
from firmware_bridge.samples import YEAR_2000_NS, Bools, rfc3339

_SHORTEST_S = 2.0
# These faults do not show in every segment, so they stay named for a few.
_HELD_KINDS, _HELD_SEGMENTS = ("flat", "clip", "spikes", "noise", "gain", "skew", "orientation", "rate"), 3
_MOST_MISSES = 8  # in a row, of a mode that nearly every healthy segment shows
_LOAD_MARGIN = 1.5
# Without modes the published index has to decide alone, and it needs a wide margin.
_RMSE_WATCH, _RMSE_ALARM = 1.5, 3.0


@dataclass
class Memory:
    """What a model has concluded so far."""

    model: str | None = None
    evidence: Evidence | None = None
    verdict: Verdict = field(default_factory=Verdict)
    held: list[tuple[Fault, int]] = field(default_factory=list)  # and for how many more segments
    misses: dict[int, int] = field(default_factory=dict)  # in a row, by mode
    judged: int = 0  # segments


class Scorer:
    def __init__(self, site: Monitoring, layout: Layout, model: Model | None) -> None:
        self._site, self._layout, self._model = site, layout, model
        self._group = model.groups[layout.group] if model else None
        self._predictors: dict[str, Predictor] = {}
        modal = self._group and self._group.modal
        budget = site.alarms.false_per_year / len(site.group_nodes)
        self._detector = Detector(modal, layout, budget) if modal else None
        self.memory = Memory(model.id if model else None)
        self.weather: Weather | None = None

    def score(self, segment: Segment) -> tuple[Result, tuple[str, ...]]:
        """The result, and the channels that changed most."""
        if segment.temperature is not None:
            self.weather = follow(self.weather, segment.t_ns, segment.temperature)
        levels = measure(segment)
        if reason := too_short(self._site, segment):
            return self._result(segment, levels, "no_data", reason=reason), ()
        faults = diagnose(segment, levels, self._layout, self._group.sensors if self._group else None)
        # A wrong rate shows only while the node is listened to.
        held = [fault for fault, _ in self.memory.held if fault.kind != "rate"]
        usable = ~self._layout.affected(fault for fault in faults + held if fault.kind in BROKEN)
        if not self._group:
            return self._result(segment, levels, "learning", self._hold(faults), reason="there is no model yet"), ()
        if not usable.any():
            return self._result(segment, levels, "sensor_fault", self._hold(faults), reason="no channel is usable"), ()
        return self._judge(segment, levels, self._group, faults, usable)

    def _judge(
        self, segment: Segment, levels: Levels, group: GroupModel, faults: list[Fault], usable: Bools
    ) -> tuple[Result, tuple[str, ...]]:
        memory, detector, finding = self.memory, self._detector, Finding()
        trusted = usable & ~self._layout.affected(faults)
        if detector:
            doubted = self._layout.affected(fault for fault, _ in memory.held if fault.kind != "skew")
            finding, memory.evidence = detector.examine(
                segment, fresh(self.weather, segment.t_ns), memory.evidence, usable, trusted, doubted
            )
        named = self._hold(faults + finding.faults)
        di_rmse, rmse_limit, rmse = self._predict(segment, group, usable, ~self._layout.affected(named))
        if detector:
            thresholds = Thresholds(detector.calibration.di, rmse_limit, detector.calibration.watch, detector.alarm)
        else:
            thresholds = Thresholds(rmse_limit, rmse_limit, _RMSE_WATCH, _RMSE_ALARM)
            if di_rmse is not None and rmse_limit:
                finding = Finding(di=di_rmse, evidence=di_rmse / rmse_limit, agrees=True)
        fields: dict[str, Any] = {"di_rmse": di_rmse, "thresholds": thresholds, "rmse": rmse}
        if finding.di is None:
            reason = "none of the baseline's modes shows in it" if detector else "no predictor fits the usable channels"
            return self._result(segment, levels, "outside_baseline", named, reason=reason, **fields), ()

        assert thresholds.watch and thresholds.alarm
        evidence = min(finding.evidence, thresholds.alarm) if finding.on_one_node else finding.evidence
        memory.verdict.update(segment.t_ns, evidence, finding.agrees, thresholds.watch, thresholds.alarm)
        load = group.sensors.load(levels, trusted)
        if not group.sensors.least_load / _LOAD_MARGIN < load < group.sensors.most_load * _LOAD_MARGIN:
            finding = replace(
                finding, outside=f"the vibration is {load:.2g} times the usual, unlike any of the baseline"
            )
        memory.judged += 1
        memory.misses = {mode: memory.misses.get(mode, 0) + 1 for mode in finding.missed}
        vanished = not finding.outside and max(memory.misses.values(), default=0) >= _MOST_MISSES
        state: State = "watch" if finding.undecided or vanished else "outside_baseline" if finding.outside else "normal"
        fields |= {"di": finding.di, "evidence": finding.evidence, "modes": finding.modes, "outside": finding.outside}
        fields["detectable_percent"] = round(detector.detectable_percent, 2) if detector else None
        return self._result(segment, levels, state, named, **fields), finding.changed_channels

    def _predict(
        self, segment: Segment, group: GroupModel, usable: Bools, trusted: Bools
    ) -> tuple[float | None, float | None, dict[int, float]]:
        """The index, its threshold and each channel's error, from the fullest predictor without a faulty channel."""
        assert self._model
        fitting = (p for sound in (trusted, usable) for p in group.predictors if sound[[*p.inputs, *p.outputs]].all())
        if (chosen := next(fitting, None)) is None:
            return None, None, {}
        if chosen.graph not in self._predictors:
            graph, lags = self._model.graphs[chosen.graph], self._site.predictor.lags
            self._predictors[chosen.graph] = Predictor(graph, chosen.inputs, chosen.outputs, lags)
        rmse = self._predictors[chosen.graph].rmse(segment.filtered)
        di_rmse = float(chosen.errors.distance(rmse))
        by_channel = dict(zip(chosen.outputs, rmse.tolist(), strict=True))
        return di_rmse if math.isfinite(di_rmse) else None, chosen.threshold, by_channel

    def _hold(self, faults: list[Fault]) -> tuple[Fault, ...]:
        nodes = {fault.node for fault in faults}
        earlier = [(fault, left - 1) for fault, left in self.memory.held if fault.node not in nodes]
        fresh = [(fault, _HELD_SEGMENTS) for fault in faults if fault.kind in _HELD_KINDS]
        self.memory.held = [(fault, left) for fault, left in fresh + earlier if left]
        return (*faults, *(fault for fault, _ in earlier))

    def _result(
        self,
        segment: Segment,
        levels: Levels,
        state: State,
        faults: tuple[Fault, ...] = (),
        rmse: dict[int, float] | None = None,
        **fields: Any,
    ) -> Result:
        site, group, model = self._site.site, self._layout.group, self.memory.model
        by_channel = zip(segment.channels, levels.peak.tolist(), levels.rms.tolist(), strict=True)
        return Result(
            site=site,
            group=group,
            id=message_id(site, group, "result", model, segment.t_ns, segment.era),
            start=rfc3339(segment.t_ns),
            end=rfc3339(segment.end_ns),
            clock=_clock(segment),
            model=model,
            state=worst(state, self.memory.verdict.level, "sensor_fault" if faults else "normal"),
            faults=faults,
            coverage=round(float(np.mean(levels.coverage)), 4),
            temperature=segment.temperature,
            channels={
                name: ChannelLevels(_figures(peak), _figures(rms), _figures((rmse or {}).get(column, math.nan)))
                for column, (name, peak, rms) in enumerate(by_channel)
            },
            **fields,
        )


def too_short(site: Monitoring, segment: Segment) -> str | None:
    least_s = max(_SHORTEST_S, 4 * site.predictor.lags / site.rate_hz)
    if site.segments.mode == "window":
        least_s = max(least_s, site.segments.window_s / 2)
    length_s = len(segment.samples) / segment.rate_hz
    return f"it is too short: {length_s:.3g} s, where {least_s:g} s are needed" if length_s < least_s else None


def _clock(segment: Segment) -> Clock:
    return "relative" if segment.t_ns < YEAR_2000_NS else "unsynced" if segment.boot else "synced"


def _figures(value: float) -> float | None:
    return float(f"{value:.5g}") if math.isfinite(value) else None
