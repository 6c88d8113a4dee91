"""The answer to "is it working?"."""

import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from edge_agent.admin.control import NotRunning, Request, ask
from edge_agent.pipeline.states import STATES
from edge_agent.site import MB, Site
from edge_agent.status import NodeStatus, Status, offline
from edge_agent.storage.history import History, is_state_folder
from edge_agent.storage.state_folder import StateFolder
from edge_agent.works import works_words
from firmware_bridge.samples import NS_PER_S, parse_rfc3339, rfc3339


def present_status(site: Site) -> Status:
    """From the agent, or else the last that it stored, marked as offline."""
    try:
        return msgspec.json.decode(ask(StateFolder(site.state_dir), Request("status")), type=Status)
    except NotRunning:
        if is_state_folder(site.state_dir) and (stored := History(site.state_dir).status()):
            return offline(msgspec.json.decode(stored, type=Status))
        return Status(site=site.site, online=False, time=rfc3339(time.time_ns()), state="no_data")


def describe(status: Status, state_dir: Path) -> str:
    if status.online:
        heading = f"{status.site}: {status.state.upper()}: {STATES[status.state].meaning}"
        rows = [*_verdicts(status, state_dir), *_health(status)]
    else:
        heading = f"{status.site}: NOT RUNNING, or not answering; see `systemctl status spanward@{status.site}`"
        rows = [("last status", _ago(status.time) if status.stream else f"none in {state_dir}")]
        rows += _alarms(status, state_dir)
    width = max(len(name) for name, _ in rows)
    # Warnings may quote what came over the wire, which must not steer the terminal.
    lines = [heading, *(f"  {name:{width}}  {text}" for name, text in rows)]
    return "\n".join("".join(letter if letter.isprintable() else "?" for letter in line) for line in lines)


def _verdicts(status: Status, state_dir: Path) -> Iterator[tuple[str, str]]:
    yield from _alarms(status, state_dir)
    for name, group in status.groups.items():
        index = "" if group.di is None else f" with di {group.di:.1f}"
        blind = " WITH NO FRESH DATA" if group.silent and group.state != "no_data" else ""
        yield f"group {name}", f"{group.state}{blind}, last scored {_ago(group.last_scored)}{index}"
        for fault in group.faults:
            yield "fault", f"{fault.channel or fault.node}: {fault.kind}: {fault.detail}"
    steps = {name: group.works for name, group in status.groups.items()}
    for words in works_words(steps, status.works, time.time_ns()):
        yield "works", words
    segments = status.health.baseline_segments
    recording = "" if segments is None else f"; recording a baseline, {segments} segments so far"
    yield "model", f"{status.model or 'none'}{recording}"
    if status.health.growth:
        yield "growth", status.health.growth


def _alarms(status: Status, state_dir: Path) -> Iterator[tuple[str, str]]:
    raised = History(state_dir).raised(status.open_alarms) if status.open_alarms else {}
    for alarm_id in status.open_alarms:
        alarm = raised.get(alarm_id)
        again = f" The limit has been passed {n} times." if (n := status.alarm_counts.get(alarm_id)) else ""
        yield "open alarm", f"{alarm_id}, {_ago(alarm.time)}: {alarm.explanation.summary}{again}" if alarm else alarm_id


def _health(status: Status) -> Iterator[tuple[str, str]]:
    health = status.health
    faulty = {fault.node for group in status.groups.values() for fault in group.faults}
    for name, node in health.nodes.items():
        yield f"node {name}", _node(node, name in faulty)
    for name, state in health.links.items():
        yield "link", f"{name}: {state}"
    unset = "" if "uplink" in health.links else ", as the site file has no uplink"
    yield "outbox", f"{health.backlog} messages wait{unset}; the last is number {status.last_seq}"
    yield "gateway", f"{(health.disk_free_bytes or 0) // MB} MB free, clock {health.clock}, Spanward {status.version}"
    if health.counters:
        yield "counters", ", ".join(f"{name} {count}" for name, count in health.counters.items())
    for warning in health.warnings:
        yield "WARNING", warning


def _node(node: NodeStatus, has_fault: bool) -> str:
    verdict = "STALE" if node.stale else "WRONG CLOCK" if node.clock_error_s else "FAULT" if has_fault else "ok"
    facts = [
        f"{verdict}, last sample {_ago(node.last_sample)}",
        node.rate_hz and f"{node.rate_hz:.2f} Hz",
        node.loss is not None and f"{node.loss:.1%} lost",
        node.battery and f"battery {node.battery}",
        node.rssi_dbm is not None and f"{node.rssi_dbm} dBm",
    ]
    return ", ".join(str(fact) for fact in facts if fact)


def _ago(when: str | None) -> str:
    if when is None:
        return "never"
    age_s = (time.time_ns() - parse_rfc3339(when)) / NS_PER_S
    if age_s < -60:
        return f"at {when}, ahead of this clock"
    for unit, unit_s in ("days", 86400), ("h", 3600), ("min", 60):
        if age_s >= 2 * unit_s:
            return f"{age_s // unit_s:.0f} {unit} ago"
    return f"{max(age_s, 0):.0f} s ago"
