"""All that the archive knows of one gateway, apart from its results and alarms."""

import msgspec

from edge_agent.pipeline.messages import Result, State
from edge_agent.remote.messages import audit_stream
from edge_agent.status import Status
from spanward.archive.arrival import Arrival
from spanward.archive.ledger import Ledger
from spanward.archive.times import EVER, HOUR_MS, MINUTE_MS, parse_ms

STALE_INTERVALS = 3
# Holes are left alone while they are filling: a backlog may be draining, or another hub about to commit.
SETTLE_MS = 5000
# One hub may commit this much later than another. Beyond it, the hub's clock has been set back.
_OVERTAKEN_MS = 2 * MINUTE_MS
TWINS_MS = 2 * HOUR_MS  # after this long without a sign of the other, a site has one gateway again
_STREAMS_REMEMBERED, _LISTINGS_REMEMBERED = 8, 64


class NewestResult(msgspec.Struct, array_like=True):
    """A group's newest result."""

    rank: tuple[int, int]
    id: str
    state: State
    evidence_share: float | None  # of the alarm threshold


class Listing(msgspec.Struct, array_like=True):
    """A stretch of time in which a group was one of the gateway's."""

    group: str
    start_ms: int
    end_ms: int = EVER.end_ms

    @property
    def is_open(self) -> bool:
        return self.end_ms == EVER.end_ms


class Record(msgspec.Struct):
    status: Status | None = None  # the newest, which a last will seldom is
    online: bool = False
    status_arrived_ms: int = 0
    heard_ms: int | None = None
    latest: dict[str, NewestResult] = {}
    ledgers: dict[str, Ledger] = {}  # by stream
    filed: int = 0  # numbered messages, repeats included
    results: int = 0  # the last number in `filings`
    ask_ms: int | None = None  # when to ask for what is missing
    asks: int = 0  # since the last answer
    seeing_ms: int | None = None  # when it last had data from its sensors; None once its silence is announced
    silence_notice: str | None = None  # the id of the last one, until every group has data again
    known_silent: tuple[str, ...] = ()  # groups whose silence is announced, so that `seeing_ms` follows the others
    streams: dict[str, str] = {}  # the time in the last online status of each, most recently heard last
    twins_since_ms: int | None = None  # when two gateways were first heard under this name, and when last
    twins_ms: int | None = None
    listings: list[Listing] = []  # by the arrival of statuses, as a gateway's clock may be years out

    @property
    def missing(self) -> int:
        return sum(ledger.missing for ledger in self.ledgers.values())

    @property
    def lost(self) -> int:
        return sum(ledger.lost for ledger in self.ledgers.values())

    @property
    def interval_ms(self) -> int:
        """Between statuses."""
        return round(min(max(self.status.interval_s, 0), 3600) * 1000) if self.status else 0

    @property
    def due_ms(self) -> int | None:
        """Silence counts from here."""
        return None if self.seeing_ms is None else self.seeing_ms + self.interval_ms

    @property
    def stale_ms(self) -> int:
        """How long a status holds."""
        return max(STALE_INTERVALS * self.interval_ms, MINUTE_MS // 2)

    @property
    def has_data(self) -> bool:
        """By its last status. The state alone does not tell, since `alarm` outranks `no_data`."""
        if self.status is None:
            return False
        states = [self.status.state, *(group.state for group in self.status.groups.values())]
        nodes = self.status.health.nodes.values()
        silent = any(group.silent for group in self.status.groups.values()) or (nodes and all(n.stale for n in nodes))
        return "no_data" not in states and not silent

    def silent_groups(self, now_ms: int) -> tuple[str, ...]:
        """Those that have no data while the gateway's other groups do."""
        groups = self.status.groups if self.status and self.is_fresh(now_ms) else {}
        silent = tuple(name for name, group in groups.items() if group.silent or group.state == "no_data")
        return silent if len(silent) < len(groups) else ()

    def note_silence_announced(self, now_ms: int) -> None:
        """A group may stay dead for weeks, and must not hide that the rest of the bridge has fallen silent too."""
        self.known_silent = self.silent_groups(now_ms)
        self.seeing_ms = now_ms if self.known_silent else None

    def is_fresh(self, now_ms: int) -> bool:
        return self.online and self.heard_ms is not None and abs(now_ms - self.heard_ms) <= self.stale_ms

    @property
    def has_had_several_streams(self) -> bool:
        return len(self.ledgers.keys() - set(map(audit_stream, self.ledgers))) > 1

    def has_twins(self, now_ms: int) -> bool:
        return self.twins_ms is not None and abs(now_ms - self.twins_ms) <= TWINS_MS

    def note(self, arrival: Arrival) -> None:
        message = arrival.message
        if isinstance(message, Status):
            filling = self._note_status(message, arrival)
        else:
            self.filed += 1
            filling = bool(message.stream and message.seq) and self._ledger(message.stream).receive(message.seq)
        if isinstance(message, Result):
            self._note_result(message, arrival)
        # Only a status tells an old alarm that was answered from one that must wake someone.
        if self.status is None or not any(ledger.holes for ledger in self.ledgers.values()):
            self.ask_ms, self.asks = None, 0
        elif filling or self.ask_ms is None:
            self.ask_ms, self.asks = arrival.arrived_ms + SETTLE_MS, 0

    def _note_status(self, status: Status, arrival: Arrival) -> bool:
        """Whether there is new reason to ask soon."""
        if status.stream:
            self._ledger(status.stream).expect(status.last_seq)
        if status.stream and status.audit_seq:
            self._ledger(audit_stream(status.stream)).expect(status.audit_seq)
        # By arrival, since a last will bears the time of its connection and a gateway's clock may step back.
        if 0 < self.status_arrived_ms - arrival.arrived_ms <= _OVERTAKEN_MS:
            return False
        if status.online and status.stream:
            self._note_stream(status, arrival.arrived_ms)
        was_fresh = self.is_fresh(arrival.arrived_ms)
        self.status_arrived_ms, self.online = arrival.arrived_ms, status.online
        if not status.online and self.status and parse_ms(self.status.time) >= arrival.time_ms:
            return False
        # A status that waited at the broker is as old as it says; one from the future is as old as its arrival.
        self.status, self.heard_ms = status, min(arrival.time_ms, arrival.arrived_ms)
        self._note_groups(status, arrival.arrived_ms)
        fresh = self.is_fresh(arrival.arrived_ms)
        silent = self.silent_groups(arrival.arrived_ms)
        if fresh and self.has_data:
            self.seeing_ms, self.silence_notice, self.known_silent = arrival.arrived_ms, None, ()
        elif self.seeing_ms is None or (silent and set(silent) <= set(self.known_silent)):
            self.note_silence_announced(arrival.arrived_ms)
        else:
            self.seeing_ms = min(self.seeing_ms, arrival.arrived_ms)
        if status.stream:
            self._ledger(status.stream).give_up(0, status.first_seq - 1)
        return fresh and not was_fresh

    def _note_groups(self, status: Status, arrived_ms: int) -> None:
        listed = {each.group: each for each in self.listings if each.is_open}
        if status.groups and status.groups.keys() != listed.keys():
            ended = [each for each in self.listings if not each.is_open]
            ended += [
                Listing(name, old.start_ms, arrived_ms) for name, old in listed.items() if name not in status.groups
            ]
            current = [listed.get(name) or Listing(name, arrived_ms) for name in status.groups]
            self.listings = ended[-_LISTINGS_REMEMBERED:] + current

    def _note_stream(self, status: Status, arrived_ms: int) -> None:
        """A restored gateway never goes back to its old stream. If one speaks again, there are two gateways."""
        if self.streams.get(status.stream) == status.time:
            return  # delivered again
        if status.stream in list(self.streams)[:-1]:
            self.twins_since_ms = self.twins_since_ms if self.has_twins(arrived_ms) else arrived_ms
            self.twins_ms = arrived_ms
        others = [each for each in self.streams.items() if each[0] != status.stream]
        self.streams = dict([*others[-_STREAMS_REMEMBERED:], (status.stream, status.time)])

    def _note_result(self, result: Result, arrival: Arrival) -> None:
        # One result dated years ahead must not stay the newest.
        rank = (min(arrival.time_ms, arrival.arrived_ms), arrival.time_ms)
        if result.group not in self.latest or rank >= self.latest[result.group].rank:
            limit, evidence = result.thresholds.alarm, result.evidence
            share = min(max(evidence / limit, 0.0), 1e6) if limit and evidence is not None else None
            self.latest[result.group] = NewestResult(rank, result.id, result.state, share)

    def _ledger(self, stream: str) -> Ledger:
        if stream not in self.ledgers:
            self.ledgers[stream] = Ledger()
        return self.ledgers[stream]
