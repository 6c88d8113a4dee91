"""One group of nodes: what it remembers, and the step that decides.

In a replay the acquisition is ahead of `decide`, which therefore reads only what a `Cut` brings.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from edge_agent.pipeline.acquisition.align import with_clock_faults
from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.acquisition.stage import Acquisition, AcquisitionState
from edge_agent.pipeline.alarms.records import Alarms, Records
from edge_agent.pipeline.alarms.shocks import NEVER_NS, Shocks, Strike, Strikes
from edge_agent.pipeline.cutting import Cut, Step
from edge_agent.pipeline.detection.weather import Weather
from edge_agent.pipeline.detection.windows import WINDOWS
from edge_agent.pipeline.events import Acknowledge, DeclareWorks, SensorSwap
from edge_agent.pipeline.measuring import Measurement, Meter, too_short
from edge_agent.pipeline.messages import Alarm, Fault, Result, State, worst
from edge_agent.pipeline.model import Model, signal_settings
from edge_agent.pipeline.scoring import Memory, Scorer
from edge_agent.pipeline.settings import Monitoring
from firmware_bridge.samples import NS_PER_S, Block, SlowReading

_MOST_SHORT = 5  # segments in a row that are too short to judge
_ENOUGH_JUDGED = WINDOWS[-1]  # for evidence that starts from nothing to reach an alarm


@dataclass(frozen=True)
class Outcome:
    message: Result | Alarm
    segment: Segment | None = None


@dataclass(frozen=True)
class GroupView:
    """What the samples so far say. Whether they are fresh is for the service to add."""

    state: State
    faults: tuple[Fault, ...]
    last_scored: str | None
    open_alarms: tuple[str, ...]
    watermark_ns: int | None
    left_out: tuple[str, ...]
    unsettled: tuple[str, ...]  # nodes for which `Settled` would end a wait
    level: bool  # the live nodes end at the same time, so `Silence` would cut none short
    counters: dict[str, int]
    newest_ns: dict[str, int] = field(default_factory=dict)  # by node, of those that have sent samples
    clock_errors_ns: dict[str, int] = field(default_factory=dict)  # by node, of those whose clock is wrong


@dataclass
class Latest:
    state: State | None = None
    faults: tuple[Fault, ...] = ()
    scored: str | None = None
    end_ns: int | None = None
    short: int = 0  # segments since


@dataclass
class GroupState:
    settings: dict[str, Any]
    acquisition: AcquisitionState
    strikes: Strikes
    records: Records
    weather: Weather | None
    memory: Memory
    latest: Latest = field(default_factory=Latest)


class Group:
    def __init__(self, site: Monitoring, name: str, model: Model | None) -> None:
        self._site = site
        self.acquisition = Acquisition(site, name)
        self._layout = self.acquisition.layout
        self._scorer = Scorer(site, self._layout, model)
        self._alarms = Alarms(site.site, name)
        self._shocks = self._shocks_for(model)
        self._latest = Latest()
        self._slow_channels = site.group_slow(name)
        # The first group answers for the limits of the slow channels that all share.
        first = next(iter(site.group_nodes))
        self._slow_limits = {slow: channel for slow, channel in site.slow.items() if (channel.group or first) == name}

    @property
    def meter(self) -> Meter:
        return self._scorer.meter

    def decide(self, step: Step, meter: Meter, measurements: Iterator[Measurement]) -> list[Outcome]:
        """Takes one of the measurements, which `meter` made, for each segment of a cut."""
        match step:
            case Cut():
                return self._score(step, meter, measurements)
            case Block():
                self._shocks.take(step)
            case SlowReading() if step.name in self._slow_limits:
                return list(map(Outcome, self._alarms.on_slow_reading(step, self._slow_limits[step.name])))
            case Acknowledge():
                return list(map(Outcome, self._alarms.acknowledge(step)))
            case DeclareWorks():
                self._scorer.declare_works(step)
            case SensorSwap():
                self._scorer.swap_sensor(step.node)
                self._shocks.forget(step.node)
        return []

    @property
    def next_message_s(self) -> float:
        """How much more input it takes, at the least, before a message can come of what has begun."""
        return 0.0 if self._shocks.state.loud_ns else self.acquisition.least_s_left

    def swap_model(self, model: Model | None) -> None:
        """An alarm of the old model stands until the new one has had time to raise it, or it is acknowledged."""
        old, self._scorer = self._scorer, Scorer(self._site, self._layout, model)
        self._adopt(old.weather, old.memory, self._latest)
        strikes, self._shocks = self._shocks.state, self._shocks_for(model)
        self._shocks.restore(strikes)

    def view(self) -> GroupView:
        aligner, records, latest = self.acquisition.aligner, self._alarms.state, self._latest
        dead = self.acquisition.dead_channels
        faults = (*dead, *(fault for fault in latest.faults if fault.node not in {found.node for found in dead}))
        if (now_ns := aligner.watermark_ns) is not None:
            faults += self.acquisition.slow.faults(now_ns, self.acquisition.slow.fresh(now_ns))
        state = latest.state or "learning"
        if self._scorer.memory.model and self._blind():
            state = "no_data"
        return GroupView(
            state="alarm" if records.on_the_bridge else worst(state, "sensor_fault") if faults else state,
            faults=with_clock_faults(faults, aligner.clock_errors_ns),
            last_scored=latest.scored,
            open_alarms=tuple(records.open),
            watermark_ns=aligner.watermark_ns,
            left_out=aligner.left_out,
            unsettled=aligner.unsettled,
            level=aligner.level,
            counters=aligner.counters
            | {"forgotten_alarms": records.forgotten, "sense_failures": self._scorer.memory.failures},
            newest_ns=aligner.newest_ns,
            clock_errors_ns=aligner.clock_errors_ns,
        )

    @property
    def state(self) -> GroupState:
        scorer, settings = self._scorer, signal_settings(self._site)
        acquisition, strikes, records = self.acquisition.state, self._shocks.state, self._alarms.state
        return GroupState(settings, acquisition, strikes, records, scorer.weather, scorer.memory, self._latest)

    def restore(self, state: GroupState, alarms_only: bool) -> list[Outcome]:
        """Under other settings or another model, takes over what still fits: the alarm records always do."""
        # A state of format 1 was saved as soon as a sample passed the limit, so such a strike is told now or never.
        waiting = [] if state.acquisition.own else self._struck(self._shocks.strikes(self.acquisition.own, NEVER_NS))
        self._alarms.state = state.records
        self._alarms.keep_slow(self._slow_limits)
        if not alarms_only and state.settings == signal_settings(self._site):
            self.acquisition.state = state.acquisition
            self._shocks.restore(state.strikes)
            self._adopt(state.weather, state.memory, state.latest)
        return waiting

    def _shocks_for(self, model: Model | None) -> Shocks:
        return Shocks(self._site.alarms, self._layout, model.groups[self._layout.group] if model else None)

    def _blind(self) -> bool:
        """Samples may arrive and yet give nothing to judge, as when every sensor has come off the bridge."""
        latest, watermark_ns = self._latest, self.acquisition.aligner.watermark_ns
        unscored_ns = watermark_ns - latest.end_ns if watermark_ns and latest.end_ns else 0
        return (
            not latest.state or latest.short >= _MOST_SHORT or unscored_ns > self._site.max_unscored_h * 3600 * NS_PER_S
        )

    def _changed_ns(self) -> int | None:
        """Since when the response has changed, if that is an alarm. Having forgotten the evidence clears nothing."""
        memory = self._scorer.memory
        if memory.verdict.level == "alarm":
            return memory.verdict.since_ns
        return self._alarms.unanswered_change_ns() if memory.judged < _ENOUGH_JUDGED else None

    def _adopt(self, weather: Weather | None, memory: Memory, latest: Latest) -> None:
        self._scorer.weather = weather
        if memory.model == self._scorer.memory.model:
            self._scorer.memory, self._latest = memory, latest
        else:
            self._latest, self._scorer.memory.works = Latest(scored=latest.scored), memory.works
            self._scorer.memory.swapped = [*memory.swapped, *memory.mountings]

    def _score(self, cut: Cut, meter: Meter, measurements: Iterator[Measurement]) -> list[Outcome]:
        """Strikes and segments in order of time, so that the limits do not depend on the size of a batch."""
        outcomes = []
        for segment, slow_faults in zip(cut.segments, cut.slow_faults, strict=True):
            outcomes += self._struck(self._shocks.strikes_until(cut.own, segment))
            measured = next(measurements)
            if meter is not self.meter:
                (measured,) = self.meter.measure([segment])
            found = self._scorer.score(segment, measured)
            judged = found.result
            result = self._with_slow(self._shocks.with_peaks(judged, segment), segment, slow_faults)
            result = replace(result, faults=with_clock_faults(result.faults, cut.clock_errors_ns))
            alarms, latest = [], self._latest
            if too_short(self._site, segment):
                latest.short += 1
            else:
                self._shocks.learn(segment, result)
                changed_ns = self._changed_ns()
                alarms = self._alarms.on_result(
                    result, segment, changed_ns, found.changed_channels, found.worse_since_ns
                )
                scored = latest.scored if result.di is None else result.end
                self._latest = Latest(judged.state, judged.faults, scored, segment.end_ns)
                if changed_ns is not None:
                    result = replace(result, state="alarm")
            if self._shocks.within(segment):
                result = replace(result, state="alarm")
            else:
                alarms += self._alarms.after_strike(result, segment)
            if any(self._site.slow[name].limit_passed(value) is not None for name, value in segment.slow.items()):
                result = replace(result, state="alarm")
            outcomes += [Outcome(result, segment), *(Outcome(alarm, segment) for alarm in alarms)]
        outcomes += self._struck(self._shocks.strikes(cut.own, NEVER_NS if cut.last else None))
        if cut.last:
            self._shocks.restart()
        return outcomes

    def _with_slow(self, result: Result, segment: Segment, faults: tuple[Fault, ...]) -> Result:
        state = worst(result.state, "sensor_fault") if faults else result.state
        stale = tuple(name for name in self._slow_channels if name not in segment.slow)
        return replace(result, state=state, faults=result.faults + faults, slow=segment.slow, stale=stale)

    def _struck(self, strikes: list[Strike]) -> list[Outcome]:
        return [Outcome(alarm) for strike in strikes for alarm in self._alarms.on_strike(strike)]
