"""The `status` message: what the gateway knows of itself."""

import msgspec
from msgspec.structs import replace

from edge_agent.pipeline.messages import SCHEMA, Fault, State, WorksStep
from edge_agent.pipeline.period import Period


class GroupStatus(msgspec.Struct, frozen=True, kw_only=True):
    state: State
    last_scored: str | None = None
    faults: tuple[Fault, ...] = ()
    di: float | None = None  # of the last segment scored since the agent started
    di_rmse: float | None = None
    silent: bool = (
        False  # none of its nodes sends fresh samples that can be judged, which `state` hides during an alarm
    )
    works: WorksStep | None = None


class NodeStatus(msgspec.Struct, frozen=True, kw_only=True):
    stale: bool = True
    last_sample: str | None = None
    rate_hz: float | None = None
    battery: str | None = None  # good, low or critical
    rssi_dbm: int | None = None
    loss: float | None = None  # share of samples that never arrived
    clock_error_s: int | None = None  # how far its clock is ahead, while its samples are left out for that


class Health(msgspec.Struct, frozen=True, kw_only=True):
    nodes: dict[str, NodeStatus] = {}
    backlog: int = 0  # messages that the broker has not acknowledged
    disk_free_bytes: int | None = None
    counters: dict[str, int] = {}
    warnings: tuple[str, ...] = ()
    links: dict[str, str] = {}  # the state of each source, and of the uplink
    clock: str | None = None  # the gateway's: synced or unsynced
    baseline_segments: int | None = None  # held so far, while a baseline is being recorded
    growth: str | None = None  # where a gateway that trains itself has got to


class Status(msgspec.Struct, frozen=True, kw_only=True, tag_field="type", tag="status"):
    schema: int = SCHEMA
    site: str
    online: bool
    time: str
    state: State  # the worst of the groups
    groups: dict[str, GroupStatus] = {}
    last_scored: str | None = None
    stream: str = ""
    first_seq: int = 0  # the oldest that `resend` can still give
    last_seq: int = 0
    audit_seq: int = 0  # of the last entry in the audit trail
    takes_commands: bool = False  # its site file lists keys
    model: str | None = None
    earlier_model: str | None = None  # which a rollback would bring back; empty if there is none
    open_alarms: tuple[str, ...] = ()  # raised and not yet acknowledged
    alarm_counts: dict[str, int] = {}  # of those whose limit on peaks was passed more than once: how often
    works: dict[str, Period] = {}  # by name: the site file's, and those declared by a command
    health: Health = Health()
    version: str | None = None  # of Spanward
    interval_s: float = 60.0  # the next status is due within this


def offline(status: Status) -> Status:
    """What holds once nobody listens."""
    groups = {name: GroupStatus(state="no_data", last_scored=g.last_scored) for name, g in status.groups.items()}
    nodes = {name: replace(node, stale=True) for name, node in status.health.nodes.items()}
    health = replace(status.health, nodes=nodes, links={})
    return replace(status, online=False, state="no_data", groups=groups, health=health)
