"""Adds to the pipeline's verdicts what only a clock can tell: whether the samples behind them are fresh."""

from collections.abc import Sequence

from edge_agent.pipeline.messages import Fault, worst
from edge_agent.pipeline.pipeline import GroupView
from edge_agent.site import Site
from edge_agent.status import GroupStatus, NodeStatus
from firmware_bridge.links.health import NodeHealth, SourceHealth
from firmware_bridge.samples import NS_PER_S, YEAR_2000_NS, rfc3339


class Freshness:
    def __init__(self, site: Site, sources: Sequence[SourceHealth], now_ns: int) -> None:
        self._site, self._now_ns = site, now_ns
        self._nodes = {node: _last_heard(node, sources) for node in site.nodes}

    def group(self, name: str, view: GroupView) -> GroupStatus:
        nodes = self._site.group_nodes[name]
        named = {fault.node for fault in view.faults if fault.kind == "gap"}
        gaps = [Fault(node, None, "gap", why) for node in nodes if node not in named and (why := self._stale(node))]
        if silent := all(self._stale(node, may_trail_s=0) for node in nodes):
            state = worst(view.state, "no_data")
        else:
            state = worst(view.state, "sensor_fault") if gaps else view.state
        return GroupStatus(state=state, last_scored=view.last_scored, faults=(*gaps, *view.faults), silent=silent)

    def node(self, name: str) -> NodeStatus:
        health = self._nodes[name]
        return NodeStatus(
            stale=self._stale(name) is not None,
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

    def _stale(self, node: str, may_trail_s: float | None = None) -> str | None:
        """Why, if so. One node may trail by the lateness bound; a whole group may not."""
        health = self._nodes[node]
        if self._silent(health):
            return "no samples arrive"
        if health.end_ns is None or health.end_ns < YEAR_2000_NS:
            return None
        trail_s = self._site.max_lateness_s if may_trail_s is None else may_trail_s
        age_s = (self._now_ns - health.end_ns) / NS_PER_S
        return "its samples are old" if age_s > self._site.timing.stale_s + health.packet_s + trail_s else None

    def _silent(self, health: NodeHealth) -> bool:
        return health.heard_s_ago is None or health.heard_s_ago > self._site.timing.stale_s + health.packet_s


def _last_heard(node: str, sources: Sequence[SourceHealth]) -> NodeHealth:
    known = [source.nodes[node] for source in sources if node in source.nodes]
    return min(known, key=lambda health: (health.heard_s_ago is None, health.heard_s_ago), default=NodeHealth())
