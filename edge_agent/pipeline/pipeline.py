"""Events in, results and alarms out. Live, replay and tests all run this.

It flows one way: cut (has state), measure (has no memory), decide (in order). `feed` is the three in a row. A replay
cuts ahead of what it decides, and may look at the state only once deciding has caught up.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import msgspec

from edge_agent.pipeline import cutting
from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.arrays import decode_array, encode_array
from edge_agent.pipeline.cutting import Cut, Step
from edge_agent.pipeline.detection.windows import WINDOWS
from edge_agent.pipeline.events import DeclareWorks, Event, NodeEvent
from edge_agent.pipeline.group import Group, GroupState, GroupView, Outcome
from edge_agent.pipeline.measuring import Failure, Measurement, Meter
from edge_agent.pipeline.messages import Result
from edge_agent.pipeline.model import SiteModel
from edge_agent.pipeline.settings import Monitoring
from edge_agent.pipeline.snapshot_format_1 import history_of_format_1
from edge_agent.pipeline.traffic.gauge_group import GaugeGroup
from edge_agent.pipeline.traffic.gauges import Gauges, Tally
from firmware_bridge.errors import InputError
from firmware_bridge.samples import Block
from firmware_bridge.timing.events import Silence

__all__ = ["GroupView", "Outcome", "SitePipeline"]

SNAPSHOT_FORMAT = 3


class _Snapshot(msgspec.Struct):
    format: int
    groups: dict[str, msgspec.Raw]
    gauges: dict[str, Tally] = {}


@dataclass(frozen=True)
class Batch:
    """Events that have been cut, and have yet to be measured and decided on."""

    steps: list[tuple[Group, Step]]
    meters: dict[Group, Meter]  # as they were at the time
    counted: list[Result]  # those that hold strain alone

    @property
    def segments(self) -> list[tuple[Meter, Segment]]:
        cuts = ((self.meters[group], step) for group, step in self.steps if isinstance(step, Cut))
        return [(meter, segment) for meter, cut in cuts for segment in cut.segments]

    @property
    def values(self) -> int:
        return sum(step.samples.size for _, step in self.steps if isinstance(step, Block))


class SitePipeline:
    def __init__(self, site: Monitoring, model: SiteModel | None = None) -> None:
        self._groups = {name: Group(site, name, model) for name in site.group_nodes if site.nodes}
        self._gauges = Gauges(site)
        self._gauge_group = GaugeGroup(site, self._gauges)
        self._groups_of_node = {
            node: [name for name, nodes in site.group_nodes.items() if node in nodes] for node in site.nodes
        }

    def feed(self, events: Iterable[Event]) -> list[Outcome]:
        batch = self.cut(events)
        return self.decide(batch, (meter.attempt([segment])[0] for meter, segment in batch.segments))

    def cut(self, events: Iterable[Event]) -> Batch:
        """Takes all the events before it moves on, so within one call no node trails another."""
        steps: list[tuple[Group, Step]] = []
        touched: set[str] = set()
        gauges, silences = self._gauges.state.keys(), list[str | None]()
        for event in events:
            if gauges and isinstance(event, Block) and event.node in gauges:
                self._gauges.add(event)
                continue
            if isinstance(event, Silence):
                silences.append(event.group)
            names: Iterable[str] = self._groups
            if isinstance(event, NodeEvent):
                names = self._groups_of_node.get(event.node, [])
            touched.update(names)
            for name in names:
                if step := cutting.take(self._groups[name].acquisition, event):
                    steps.append((self._groups[name], step))
        groups = [group for name, group in self._groups.items() if name in touched]
        steps += [(group, cutting.advance(group.acquisition)) for group in groups]
        counted = [] if self._groups else self._gauge_group.results(bool(silences))
        if gauges and (first := next(iter(self._groups.values()), None)):
            steps = [(group, self._with_strain(step) if group is first else step) for group, step in steps]
            counted = self._gauge_group.remainder() if None in silences else []
            self._gauges.settle(first.acquisition.open_ns)
        return Batch(steps, {group: group.meter for group in groups}, counted)

    def _with_strain(self, step: Step) -> Step:
        if not (isinstance(step, Cut) and step.segments):
            return step
        segments, faults = [], []
        for segment, slow_faults in zip(step.segments, step.slow_faults, strict=True):
            strain, gauge_faults = self._gauges.take(segment.t_ns, segment.end_ns)
            segments.append(replace(segment, strain=strain))
            faults.append(slow_faults + gauge_faults)
        return replace(step, segments=segments, slow_faults=faults)

    def decide(self, batch: Batch, measurements: Iterable[Measurement | Failure]) -> list[Outcome]:
        """Takes the batches in the order in which they were cut, each with the measurements of its `segments`."""
        each = iter(measurements)
        outcomes = [outcome for group, step in batch.steps for outcome in group.decide(step, batch.meters[group], each)]
        return outcomes + list(map(Outcome, batch.counted))

    @property
    def next_message_s(self) -> float:
        return min((group.next_message_s for group in self._groups.values()), default=math.inf)

    def swap_model(self, model: SiteModel | None) -> None:
        for group in self._groups.values():
            group.swap_model(model)

    @property
    def works(self) -> dict[str, tuple[int, int]]:
        """Those that were declared by a command: start and end, by name."""
        return next((dict(group.works) for group in self._groups.values()), {})

    def views(self) -> dict[str, GroupView]:
        if not self._groups:
            alone, counters = self._gauge_group, {"late_or_repeated_samples": 0}
            return {"all": GroupView(alone.state, alone.faults, None, (), None, (), (), True, counters)}
        return {name: group.view() for name, group in self._groups.items()}

    def snapshot(self) -> bytes:
        encoder = msgspec.msgpack.Encoder(enc_hook=encode_array)
        groups = {name: msgspec.Raw(encoder.encode(group.state)) for name, group in self._groups.items()}
        return encoder.encode(_Snapshot(SNAPSHOT_FORMAT, groups, self._gauges.state))

    def restore(self, snapshot: bytes, alarms_only: bool = False) -> list[Outcome]:
        """`alarms_only` leaves out the samples and the evidence, for when those made the pipeline fail."""
        saved = msgspec.msgpack.decode(snapshot, type=_Snapshot, dec_hook=decode_array)
        if saved.format > SNAPSHOT_FORMAT:
            raise InputError(
                f"the saved state has format {saved.format} and this release reads {SNAPSHOT_FORMAT}; upgrade Spanward"
            )
        self._gauges.restore({} if alarms_only else saved.gauges)
        outcomes, works = [], dict[str, tuple[int, int]]()
        for name in saved.groups:
            state = msgspec.msgpack.decode(saved.groups[name], type=GroupState, dec_hook=decode_array)
            works |= state.memory.works
            if name not in self._groups:
                continue
            if saved.format == 1:
                state.memory.history = history_of_format_1(saved.groups[name])
            if saved.format < 3:
                state.memory.verdict.unproven = WINDOWS[-1]
            outcomes += self._groups[name].restore(state, alarms_only)
        for group in self._groups.values():  # works are the whole site's, whatever its groups are now called
            for name, period_ns in works.items():
                group.declare_works(DeclareWorks(name, *period_ns))
        return outcomes
