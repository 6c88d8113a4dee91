"""Adds to the pipeline's verdicts what only a clock can tell: whether the samples behind them are fresh."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from edge_agent.pipeline.messages import Fault
from edge_agent.pipeline.pipeline import GroupView
from edge_agent.pipeline.states import Facts, state_of
from edge_agent.site import Site
from edge_agent.status import GroupStatus, NodeStatus
from firmware_bridge.links.health import NodeHealth, SourceHealth
from firmware_bridge.samples import NS_PER_S, YEAR_2000_NS, rfc3339

_NO_SAMPLES = "no samples arrive"


class Freshness:
    def __init__(
        self,
        site: Site,
        sources: Sequence[SourceHealth],
        views: Mapping[str, GroupView],
        now_ns: int,
        clock_faults: Mapping[str, str],
    ) -> None:
        self._site, self._now_ns, self._clock_faults = site, now_ns, clock_faults
        self._nodes = {node: _last_heard(node, sources) for node in (*site.nodes, *site.strain)}
        # Triggered nodes sleep between trains, but a link that is down is no such sleep.
        self._stale_s = site.stale_s(linked := all(source.connected for source in sources))
        for view in views.values() if linked and site.segments.mode == "capture" else ():
            for node, newest_ns in view.newest_ns.items():
                if self._nodes[node].heard_s_ago is None and YEAR_2000_NS < newest_ns <= now_ns:  # before a restart
                    self._nodes[node] = NodeHealth(heard_s_ago=(now_ns - newest_ns) / NS_PER_S, end_ns=newest_ns)

    def group(self, name: str, view: GroupView) -> GroupStatus:
        nodes, mistimed = self._site.group_nodes[name], view.clock_errors_ns
        faults = [self._reworded(fault, view) for fault in view.faults]
        named = {fault.node for fault in faults if fault.kind == "gap"}
        added = []
        gauges = tuple(self._site.strain) if name == next(iter(self._site.group_nodes)) else ()
        for node in *nodes, *gauges:
            if node not in named and (why := self._stale(node, mistimed=node in mistimed)):
                added.append(Fault(node, None, "gap", why))
            elif node not in mistimed and node in self._clock_faults:
                added.append(Fault(node, None, "skew", self._clock_faults[node]))
        gaps = {(fault.node, fault.channel) for fault in faults if fault.kind == "gap"}
        silent = view.blind or all(
            n in mistimed or self._stale(n, may_trail_s=0) or self._is_empty(n, gaps) for n in nodes or gauges
        )
        state = state_of(Facts(faulty=bool(added), fresh=not silent), view.state)
        return GroupStatus(
            state=state, last_scored=view.last_scored, faults=(*added, *faults), silent=silent, works=view.works
        )

    def node(self, name: str, clock_error_ns: int | None = None) -> NodeStatus:
        health = self._nodes[name]
        return NodeStatus(
            stale=self._stale(name, mistimed=clock_error_ns is not None) is not None,
            clock_error_s=None if clock_error_ns is None else round(clock_error_ns / NS_PER_S),
            last_sample=None if health.end_ns is None else rfc3339(health.end_ns),
            rate_hz=health.rate_hz,
            battery=health.battery,
            rssi_dbm=health.rssi_dbm,
            loss=health.loss,
        )

    @property
    def warnings(self) -> list[str]:
        behind = [n for n, health in self._nodes.items() if not self._silent(health) and self._stale(n, may_trail_s=0)]
        remedy = "unless a backlog is arriving, check the clocks of the nodes and the gateway"
        return [f"samples from {', '.join(behind)} arrive, but they are old; {remedy}"] if behind else []

    def _reworded(self, fault: Fault, view: GroupView) -> Fault:
        """The pipeline cannot tell a silent node from one whose samples it has no use for."""
        if fault.kind == "skew" and fault.node in view.clock_errors_ns:
            return replace(fault, detail=self._clock_faults.get(fault.node, fault.detail))
        if fault.kind == "gap" and fault.node in self._nodes and not self._silent(self._nodes[fault.node]):
            if fault.node in view.left_out:
                return replace(fault, detail="its samples arrive too late to be scored")
            if fault.detail == _NO_SAMPLES:
                return replace(fault, detail="its packets arrive, but hold no usable values")
        return fault

    def _is_empty(self, node: str, gaps: set[tuple[str, str | None]]) -> bool:
        names = self._site.nodes[node].names if node in self._site.nodes else [node]
        return (node, None) in gaps or all((node, channel) in gaps for channel in names)

    def _stale(self, node: str, may_trail_s: float | None = None, mistimed: bool = False) -> str | None:
        """Why, if so. One node may trail by the lateness bound; a whole group may not."""
        health = self._nodes[node]
        if self._silent(health):
            return _NO_SAMPLES
        if mistimed or health.end_ns is None or health.end_ns < YEAR_2000_NS:
            return None
        trail_s = self._site.max_lateness_s if may_trail_s is None else may_trail_s
        age_s = (self._now_ns - health.end_ns) / NS_PER_S
        return "its samples are old" if age_s > self._stale_s + health.packet_s + trail_s else None

    def _silent(self, health: NodeHealth) -> bool:
        return health.heard_s_ago is None or health.heard_s_ago > self._stale_s + health.packet_s


def _last_heard(node: str, sources: Sequence[SourceHealth]) -> NodeHealth:
    known = [source.nodes[node] for source in sources if node in source.nodes]
    return min(known, key=lambda health: (health.heard_s_ago is None, health.heard_s_ago), default=NodeHealth())
