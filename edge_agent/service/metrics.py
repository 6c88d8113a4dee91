"""The status as Prometheus metrics."""

from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, start_http_server
from prometheus_client.registry import Collector

from edge_agent.pipeline.messages import STATES_BY_PRECEDENCE, Result
from edge_agent.result_metrics import Families, Samples, metrics_of, result_families, seconds
from edge_agent.site import Metrics
from edge_agent.status import Status


class MetricsServer(Collector):
    """Scrapes read the last status that the main loop left here, and never wait for it."""

    def __init__(self, settings: Metrics, scored: Mapping[str, Result]) -> None:
        self._scored, self._results = scored, list[Result]()
        self._status: Status | None = None
        registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        self._server, _ = start_http_server(settings.port, settings.host, registry)

    def show(self, status: Status) -> None:
        self._status, self._results = status, list(self._scored.values())

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def collect(self) -> Iterator[Metric]:
        if (status := self._status) is None:
            return
        results = (result_families(status.site, result) for result in self._results)
        yield from metrics_of([({"site": status.site}, _families(status)), *results])


def _families(status: Status) -> Families:
    health, groups, nodes = status.health, status.groups.items(), status.health.nodes.items()
    states: Samples = [
        ({"group": name, "state": state}, group.state == state)
        for name, group in groups
        for state in STATES_BY_PRECEDENCE
    ]
    return {
        "status_timestamp_seconds": ("When these values were taken", [({}, seconds(status.time))]),
        "state": ("1 for the state that a group is in", states),
        "last_scored_timestamp_seconds": (
            "End of the last scored segment",
            [({"group": name}, seconds(group.last_scored)) for name, group in groups],
        ),
        "open_alarms": ("Alarms that nobody has acknowledged", [({}, len(status.open_alarms))]),
        "node_stale": ("1 if a node has no fresh samples", [({"node": name}, node.stale) for name, node in nodes]),
        "node_loss_ratio": ("Share of samples that never arrived", [({"node": name}, n.loss) for name, n in nodes]),
        "node_rssi_dbm": ("Signal strength", [({"node": name}, node.rssi_dbm) for name, node in nodes]),
        "node_battery_low": (
            "1 if a node reports a low or critical battery",
            [({"node": name}, node.battery != "good") for name, node in nodes if node.battery],
        ),
        "link_up": ("1 if a link works", [({"link": name}, state == "ok") for name, state in health.links.items()]),
        "backlog_messages": ("Messages that the broker has not acknowledged", [({}, health.backlog)]),
        "disk_free_bytes": ("Free on the disk of the state folder", [({}, health.disk_free_bytes)]),
        "warnings": ("Warnings in the status", [({}, len(health.warnings))]),
        "events_total": ("The status's counters", [({"event": name}, n) for name, n in health.counters.items()]),
    }
