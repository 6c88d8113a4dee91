"""Sends replies, the audit trail and exports through the uplink, one message at a time, behind alarms and results."""

import logging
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
_SMALL_CHUNK_BYTES = 3500


class Link(Protocol):
    """Each topic is named by its last level."""

    @property
    def connected(self) -> bool: ...
    @property
    def is_idle(self) -> bool: ...
    def room_bytes(self, topic: str) -> int: ...
    def send(self, topic: str, payload: bytes) -> Future[None]: ...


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
        self._most_bytes = MAX_CHUNK_BYTES
        self._commands = None
        if site.remote.keys:
            from edge_agent.remote.commands import Commands  # loads cryptography

            self._commands = Commands(site, store, clock, run, wake)
            self.listeners = dict.fromkeys(("command", "transfer"), self._commands.hear)

    def step(self, link: Link) -> None:
        if self._commands:
            self._commands.step(self._chunk_bytes(link))
        if self._receipt and self._receipt.done():
            self._note_outcome(self._receipt.exception())
            self._receipt = None
        if link.connected and not self._receipt and (message := self._next_message(link)):
            self._receipt = link.send(*message)
            self._receipt.add_done_callback(lambda _: self._wake())

    def _next_message(self, link: Link) -> tuple[str, bytes] | None:
        if self._commands and self._commands.replies:
            return "reply", msgspec.json.encode(self._commands.replies.popleft())
        if not link.is_idle:
            return None
        if entry := self.audit.next(link.room_bytes("audit")):
            return "audit", entry
        if self._commands and (chunk := self._commands.export.next_chunk(self._chunk_bytes(link))):
            return "export", msgspec.msgpack.encode(chunk)
        return None

    def _chunk_bytes(self, link: Link) -> int:
        return max(min(link.room_bytes("transfer") - _CHUNK_HEADER_BYTES, self._most_bytes), 1)

    def _note_outcome(self, error: BaseException | None) -> None:
        if isinstance(error, Undelivered) and not error.refused:
            # A broker that states no limit ends the connection at a packet that is too large.
            self._most_bytes = max(self._most_bytes // 2, _SMALL_CHUNK_BYTES)
        elif error:
            self._store.counters["remote_publishes_refused"] += 1
            if not self._has_warned:
                remedy = "allow the topics audit, reply and export in the broker's access list"
                log.warning("the uplink refuses the audit trail or a reply (%s); %s", error, remedy)
            self._has_warned = True
