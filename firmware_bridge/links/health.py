"""What a source knows of its link and its nodes."""

from dataclasses import dataclass, field
from typing import Literal

LinkState = Literal["starting", "ok", "unreachable", "no_bytes", "no_frames", "silent"]


@dataclass(slots=True)
class NodeHealth:
    heard_s_ago: float | None = None  # since its last samples; None if it has sent none
    end_ns: int | None = None  # of its last samples
    packet_s: float = 0.0  # the length of its last packet
    rate_hz: float | None = None  # the true rate
    battery: str | None = None  # good, low or critical
    rssi_dbm: int | None = None  # at the base station
    loss: float | None = None  # share of recent samples that have not arrived
    problem: str | None = None  # with a remedy


@dataclass(frozen=True, slots=True)
class SourceHealth:
    name: str
    connected: bool
    state: LinkState
    problems: tuple[str, ...] = ()  # of the link and its nodes, each with a remedy
    counters: dict[str, int] = field(default_factory=dict)  # since the start
    nodes: dict[str, NodeHealth] = field(default_factory=dict)  # those heard on this source
