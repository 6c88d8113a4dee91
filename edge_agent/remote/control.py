"""Sends replies, the audit trail and exports through the uplink, one message at a time, behind alarms and results."""

import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Protocol

import msgspec

from edge_agent.admin.control import Request
from edge_agent.remote.audit_feed import AuditFeed
from edge_agent.remote.messages import MAX_CHUNK_BYTES
from edge_agent.site import Site
from edge_agent.storage.store import Store
from firmware_bridge.links.mqtt import Delivery, Undelivered
from firmware_bridge.timing.clock import Clock

log = logging.getLogger(__name__)

_CHUNK_HEADER_BYTES = 64
_LEAST_CHUNK_BYTES = 2048
_CAUTION_S = 3600.0
_CHUNK_S = 0.2  # how long a chunk should hold the link, and so the longest that an alarm waits for it


class Link(Protocol):
    """Each topic is named by its last level."""

    @property
    def connected(self) -> bool: ...
    @property
    def is_idle(self) -> bool: ...
    def room_bytes(self, topic: str) -> int: ...
    def send(self, topic: str, payload: bytes) -> Future[None]: ...


class _ChunkSize:
    """Follows the speed of the link, which shows in how much longer a chunk takes than the quickest message did."""

    def __init__(self) -> None:
        self.bytes, self._quickest_s = _LEAST_CHUNK_BYTES, math.inf
        self._safe_bytes, self._cautious_until_s = MAX_CHUNK_BYTES, 0.0

    def note(self, sent_bytes: int, took_s: float, error: BaseException | None) -> None:
        is_chunk = sent_bytes >= _LEAST_CHUNK_BYTES
        if error is None:
            self._quickest_s = min(self._quickest_s, took_s)
            if is_chunk:
                self.bytes = round(sent_bytes * _CHUNK_S / max(took_s - self._quickest_s, _CHUNK_S / 2))
        elif is_chunk:
            # A broker that states no limit ends the connection at a packet that is too large.
            self._safe_bytes, self._cautious_until_s = sent_bytes // 2, time.monotonic() + _CAUTION_S
        most_bytes = self._safe_bytes if time.monotonic() < self._cautious_until_s else MAX_CHUNK_BYTES
        self.bytes = max(min(self.bytes, most_bytes), _LEAST_CHUNK_BYTES)


class RemoteControl:
    """Sends nothing twice of its own accord: a hub asks again for whatever is lost."""

    def __init__(
        self, site: Site, store: Store, clock: Clock, run: Callable[[Request], str], wake: Callable[[], object]
    ) -> None:
        self.audit = AuditFeed(store.database, site.site, store.stream)
        self.listeners: dict[str, Callable[[Delivery], None]] = {}
        self._store, self._wake = store, wake
        self._receipt: Future[None] | None = None
        self._has_warned = False
        self._chunk_size, self._sent_bytes, self._sent_s = _ChunkSize(), 0, 0.0
        self._commands = None
        if site.remote.keys:
            from edge_agent.remote.commands import Commands  # loads cryptography

            self._commands = Commands(site, store, clock, run, wake)
            self.listeners = dict.fromkeys(("command", "transfer"), self._commands.hear)

    def step(self, link: Link) -> None:
        if self._commands:
            self._commands.step(_fitting(MAX_CHUNK_BYTES, link))
        if self._receipt and self._receipt.done():
            self._note_outcome(self._receipt.exception())
            self._receipt = None
        if link.connected and not self._receipt and (message := self._next_message(link)):
            self._receipt, self._sent_bytes, self._sent_s = link.send(*message), len(message[1]), time.monotonic()
            self._receipt.add_done_callback(lambda _: self._wake())

    def _next_message(self, link: Link) -> tuple[str, bytes] | None:
        if self._commands and self._commands.replies:
            return "reply", msgspec.json.encode(self._commands.replies.popleft())
        if not link.is_idle:
            return None
        if entry := self.audit.next(link.room_bytes("audit")):
            return "audit", entry
        if self._commands and (chunk := self._commands.export.next_chunk(_fitting(self._chunk_size.bytes, link))):
            return "export", msgspec.msgpack.encode(chunk)
        return None

    def _note_outcome(self, error: BaseException | None) -> None:
        self._chunk_size.note(self._sent_bytes, time.monotonic() - self._sent_s, error)
        if isinstance(error, Undelivered) and error.refused:
            self._store.counters["remote_publishes_refused"] += 1
            if not self._has_warned:
                remedy = "allow the topics audit, reply and export in the broker's access list"
                log.warning("the uplink refuses the audit trail or a reply (%s); %s", error, remedy)
            self._has_warned = True


def _fitting(chunk_bytes: int, link: Link) -> int:
    return max(min(link.room_bytes("transfer") - _CHUNK_HEADER_BYTES, chunk_bytes), 1)
