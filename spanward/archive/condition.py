"""How a bridge stands now. This is the one place that may call it normal."""

from dataclasses import dataclass, field

from edge_agent.pipeline.messages import STATES_BY_PRECEDENCE, Fault, State, worst
from edge_agent.status import Status
from spanward.archive.reading import Archive
from spanward.archive.record import Record
from spanward.archive.times import DAY_MS, parse_ms
from spanward.archive.wording import FAULTS, STATES, ago, counted, duration, when

# Longer than the quiet weekend of a freight line.
UNSCORED_MS = 3 * DAY_MS
REMARK_MS = 90 * DAY_MS  # for what nothing will ever take back


@dataclass
class Condition:
    site: str
    record: Record
    state: State
    meaning: str
    open_alarms: list[str]
    fresh: bool = False  # the gateway is reporting
    last_scored_ms: int | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def evidence_share(self) -> float | None:
        shares = [latest.evidence_share for latest in self.record.latest.values()]
        return max((share for share in shares if share is not None), default=None)

    @property
    def need(self) -> tuple[int, bool, bool, float, str]:
        """Sorts the neediest first."""
        rank = STATES_BY_PRECEDENCE.index(self.state)
        return rank, not self.open_alarms, not self.notes, -(self.evidence_share or 0), self.site


def conditions(archive: Archive, now_ms: int, site: str | None = None) -> list[Condition]:
    records = archive.records(site)
    open_alarms = {name: list(record.status.open_alarms if record.status else ()) for name, record in records.items()}
    forgotten: dict[str, list[str]] = {name: [] for name in records}
    for name, alarm_id, stream, seq, time_ms in archive.unanswered(site):
        if name not in records or alarm_id in open_alarms[name]:
            continue
        status = records[name].status
        if status is None or (stream == status.stream and seq > status.last_seq):
            open_alarms[name].append(alarm_id)
        elif stream != status.stream and now_ms - time_ms < REMARK_MS:
            forgotten[name].append(f"The alarm of {when(time_ms)} was never acknowledged, and the gateway has lost it")
    judged = [
        _recorded(name, record, open_alarms[name])
        if archive.recorded
        else _live(name, record, open_alarms[name], now_ms)
        for name, record in records.items()
    ]
    for condition in judged:
        condition.notes[:0] = forgotten[condition.site]
    return sorted(judged, key=lambda condition: condition.need)


def fault_words(fault: Fault) -> str:
    return f"{fault.channel or fault.node}: {FAULTS[fault.kind]}"


def _recorded(site: str, record: Record, open_alarms: list[str]) -> Condition:
    state = worst(*(latest.state for latest in record.latest.values())) if record.latest else "no_data"
    return Condition(site, record, state, STATES[state].meaning, open_alarms)


def _live(site: str, record: Record, open_alarms: list[str], now_ms: int) -> Condition:
    status, fresh = record.status, record.is_fresh(now_ms)
    scored_ms = parse_ms(status.last_scored) if status and status.last_scored else None
    state, meaning = _reported(status, now_ms) if status and fresh else ("no_data", _silence(record, now_ms))
    notes = _surveys(record, now_ms) + _upkeep(record, fresh)
    if state == "no_data":
        notes.insert(0, meaning.rstrip("."))
    # Losing the gateway does not end an alarm. Its farewell says `no_data`, so then the results tell.
    results = [latest.state for group, latest in record.latest.items() if not status or group in status.groups]
    if "alarm" in ([status.state] if status and status.online else results):
        state, meaning = "alarm", STATES["alarm"].meaning
    elif open_alarms and state != "alarm":
        otherwise = STATES[state].label.lower()
        state, meaning = "alarm", f"An alarm is waiting to be acknowledged. Without it, the state would be {otherwise}."
    return Condition(site, record, state, meaning, open_alarms, fresh, scored_ms, notes)


def _reported(status: Status, now_ms: int) -> tuple[State, str]:
    state = worst(status.state, *(group.state for group in status.groups.values()))
    if state == "no_data" or any(group.state == "no_data" for group in status.groups.values()):
        return "no_data", "The gateway is running, but has no usable data from its sensors."
    if state != "normal":
        return state, STATES[state].meaning
    # Each group for itself: one busy span must not vouch for another.
    scored = {name: group.last_scored for name, group in status.groups.items()} or {"": status.last_scored}
    for name, time in scored.items():
        where = f" in group {name}" if len(scored) > 1 else ""
        if not time:
            return "no_data", f"The gateway is running, but has not scored anything{where} yet."
        if (age_ms := now_ms - parse_ms(time)) > UNSCORED_MS:
            return "no_data", f"The gateway is running, but has scored nothing{where} for {duration(age_ms)}."
    state = "sensor_fault" if any(node.stale for node in status.health.nodes.values()) else state
    return state, STATES[state].meaning


def _silence(record: Record, now_ms: int) -> str:
    if record.heard_ms is None:
        return "The gateway has sent no status." if record.filed else "The gateway has never been heard."
    age = duration(max(0, now_ms - record.heard_ms))
    if not record.online:
        return f"The gateway is offline; it was last heard {age} ago."
    if record.is_fresh(record.status_arrived_ms):
        return f"The gateway has been silent for {age}."
    return f"The gateway's last status is {age} old; if it is running, its clock is wrong."


def _surveys(record: Record, now_ms: int) -> list[str]:
    """A drive-by survey sends results and no status, so it has no say in the state."""
    listed = record.status.groups if record.status else {}
    return [
        f"{group}: watch, {ago(latest.rank[0], now_ms)}"
        for group, latest in sorted(record.latest.items())
        if group not in listed and latest.state == "watch" and now_ms - latest.rank[0] < REMARK_MS
    ]


def _upkeep(record: Record, fresh: bool) -> list[str]:
    notes = []
    if record.status and fresh:
        notes += [fault_words(fault) for group in record.status.groups.values() for fault in group.faults]
        for name, node in record.status.health.nodes.items():
            if node.stale:
                notes.append(f"{name}: silent")
            if node.battery in ("low", "critical"):
                notes.append(f"{name}: battery {node.battery}")
        notes += record.status.health.warnings
    if record.missing:
        notes.append(f"{counted(record.missing, 'message')} still to come")
    return notes
