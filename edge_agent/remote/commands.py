"""Carries out signed commands, each at most once, and says what became of them."""

import logging
import sqlite3
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

import msgspec

from edge_agent.admin.control import Request
from edge_agent.remote.admission import Admission, Refused
from edge_agent.remote.messages import (
    MAX_COMMAND_BYTES,
    Attachment,
    Command,
    CommandReply,
    FileChunk,
    Order,
    Pull,
    Signed,
)
from edge_agent.remote.transfers import IncomingModel, OutgoingExport
from edge_agent.site import Site
from edge_agent.storage.store import Store
from firmware_bridge.errors import InputError
from firmware_bridge.links.mqtt import Delivery
from firmware_bridge.timing.clock import Clock

log = logging.getLogger(__name__)

_MAX_WAITING = 64
_AT_ONCE = 4  # between two looks at the sensors
_STRANGERS_EVERY_NS = 1_000_000_000  # anyone at the broker can cause such a refusal, and the link may be metered
_INTERRUPTED = "the gateway stopped while it ran this; see the audit trail, and send it again if it is not there"
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class _Admitted(NamedTuple):
    signed: Signed
    command: Command
    key: str


class Commands:
    """`hear` is for the MQTT client's thread, and the rest for the main loop."""

    def __init__(
        self, site: Site, store: Store, clock: Clock, run: Callable[[Request], str], wake: Callable[[], object]
    ) -> None:
        self.replies: deque[CommandReply] = deque(maxlen=_MAX_WAITING)  # a hub asks again for one that is lost
        self.export = OutgoingExport(site, wake)
        self._store, self._clock, self._run, self._wake = store, clock, run, wake
        self._admission = Admission(site, store.database, store.stream, clock)
        self._model = IncomingModel(site)
        self._inbox: deque[tuple[bool, bytes]] = deque(maxlen=_MAX_WAITING)
        self._awaiting_model: Signed | None = None
        self._packing: tuple[_Admitted, Order, Future[tuple[Attachment, str]]] | None = None
        self._chunk_bytes = 0
        self._stranger_ns = -_STRANGERS_EVERY_NS

    def hear(self, delivery: Delivery) -> None:
        self._inbox.append((delivery.topic.endswith("/command"), delivery.payload[: MAX_COMMAND_BYTES + 1]))
        self._wake()

    def step(self, chunk_bytes: int) -> None:
        """`chunk_bytes` is how much of a file the broker passes in one message."""
        self._chunk_bytes = chunk_bytes
        if self._packing and self._packing[2].done():
            admitted, order, packed = self._packing
            self._packing = None
            self._answer(admitted, lambda: self._offer_export(admitted, order, *packed.result()))
        for _ in range(min(len(self._inbox), _AT_ONCE)):
            is_command, payload = self._inbox.popleft()
            if len(payload) > MAX_COMMAND_BYTES:
                self._count("oversized")
                continue
            try:
                message = (_decode_signed if is_command else _decode_transfer)(payload)
            except _UNREADABLE:
                self._count("unreadable")
            else:
                self._take(message)
        if self._inbox:
            self._wake()

    def _take(self, message: Signed | Pull | FileChunk) -> None:
        try:
            if isinstance(message, Signed):
                admitted = _Admitted(message, *self._admission.authentic(message))
                self._answer(admitted, lambda: self._obey(admitted))
            elif isinstance(message, Pull):
                self.export.hear(message)
            elif (signed := self._awaiting_model) and signed.id == message.id and self._model.add(message):
                self._take(signed)
        except (InputError, OSError) as error:
            self._count(error.kind if isinstance(error, Refused) else "failed")
            if self._clock.monotonic_ns() - self._stranger_ns >= _STRANGERS_EVERY_NS:
                self._stranger_ns = self._clock.monotonic_ns()
                log.warning("command %s is refused: %s", message.id, error)
                self.replies.append(CommandReply(message.id, "refused", str(error)))

    def _answer(self, admitted: _Admitted, work: Callable[[], CommandReply]) -> None:
        """A refusal is remembered too, or the command could be replayed once its reason had gone."""
        command_id = admitted.signed.id
        try:
            try:
                reply = work()
            except (InputError, OSError) as error:
                reply = self._admission.remember(admitted.command, CommandReply(command_id, "refused", str(error)))
                self._count(error.kind if isinstance(error, Refused) else "failed")
                log.warning("command %s is refused: %s", command_id, error)
        except sqlite3.OperationalError as error:
            reply = CommandReply(
                command_id, "queued", f"the gateway's store cannot be written ({error}); check its disk"
            )
        self.replies.append(reply)

    def _obey(self, admitted: _Admitted) -> CommandReply:
        signed, command, _ = admitted
        if reply := self._admission.earlier_reply(signed.id):
            self._count("replayed")
            return reply
        self._admission.check_expiry(command)
        try:
            order = msgspec.json.decode(command.order, type=Order)
        except _UNREADABLE as error:
            raise Refused("unreadable", f"the gateway cannot read it ({error}); upgrade Spanward there") from None
        if order.action == "export":
            self._run(Request("commit"))
            self._packing = self._packing or (admitted, order, self.export.pack(signed.id, order))
            return CommandReply(signed.id, "queued", "The gateway is packing an export.")
        files = {}
        if order.model:
            if (received := self._model.received_bytes(signed.id, order.model)) < order.model.size:
                self._awaiting_model = signed
                progress = f"The gateway has {received:,} of {order.model.size:,} bytes."
                return CommandReply(signed.id, "queued", progress, wanted=(received, self._chunk_bytes))
            files = self._model.take_files(signed.id, order.model)
        self._admission.remember(command, CommandReply(signed.id, "refused", _INTERRUPTED))
        done = self._run(_request(order, admitted, order.subject, files))
        self._count("done")
        return self._admission.remember(command, CommandReply(signed.id, "done", done))

    def _offer_export(self, admitted: _Admitted, order: Order, export: Attachment, holds: str) -> CommandReply:
        reply = self._admission.remember(
            admitted.command, CommandReply(admitted.signed.id, "queued", holds, export=export)
        )
        self._run(_request(order, admitted, f"the hub: {holds}", {}))
        self._count("done")
        return reply

    def _count(self, outcome: str) -> None:
        self._store.counters[f"commands_{outcome}"] += 1


_decode_signed = msgspec.json.Decoder(Signed).decode
_decode_transfer = msgspec.msgpack.Decoder(Pull | FileChunk).decode


def _request(order: Order, admitted: _Admitted, subject: str, files: dict[str, bytes]) -> Request:
    options = order.unload, order.keep_recording, order.lost_alarm, order.first_ns, order.last_ns
    asked_ns = (admitted.command.issued_ms + admitted.command.clock_ahead_ms) * 1_000_000
    return Request(order.action, order.by, order.note, subject, files, *options, admitted.key, asked_ns)
