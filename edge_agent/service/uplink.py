"""Sends the outbox and the status upstream through a small window, and answers `resend`."""

import logging
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Annotated, NamedTuple

import msgspec

from edge_agent.remote.control import RemoteControl
from edge_agent.service.abridge import abridged
from edge_agent.storage.outbox import Outbox, Queue
from firmware_bridge.links.mqtt import Broker, Client, Delivery, TooLarge, Undelivered

log = logging.getLogger(__name__)

WINDOW = 16
ACK_TIMEOUT_S = 60.0
RETRY_REFUSED_S = 10.0
MAX_RESEND_A_REQUEST = 5000
MAX_RESEND_A_MINUTE = 20_000
_DRAIN_S = 3.0
# A broker that states no limit ends the connection at a packet that is too large. So many ends halve the size.
_LOSSES_TO_HALVE, _SMALLEST_LIMIT_BYTES = 3, 4096
_MAX_REQUESTS, _MAX_REQUEST_BYTES = 256, 1024

_Seq = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class Resend(msgspec.Struct):
    stream: str
    first: _Seq = msgspec.field(name="from")
    last: _Seq = msgspec.field(name="to")


class _InFlight(NamedTuple):
    receipt: Future[None]
    queue: Queue
    since_s: float


class Uplink:
    """`pump` and `send_status` belong to the main loop; the client's thread only queues and wakes it."""

    def __init__(
        self,
        broker: Broker,
        site: str,
        outbox: Outbox,
        will: bytes,
        wake: Callable[[], object],
        remote: RemoteControl | None = None,
        session: str | None = None,
    ) -> None:
        self._remote, self._listeners = remote, remote.listeners if remote else {}
        # The client's thread must add no key while the main loop reads them.
        self.counters = Counter(resend_requests_refused=0)
        self._outbox, self._wake, self._prefix = outbox, wake, f"spanward/{site}"
        self._client = Client(
            broker,
            f"spanward-{session or site}-up",
            topics=[f"{self._prefix}/{topic}" for topic in ("resend", *self._listeners)],
            on_delivery=self._hear,
            on_connect=wake,
            will=(f"{self._prefix}/status", will),
        )
        self._requests: deque[Resend] = deque()
        self._flights: dict[int, _InFlight] = {}
        self._losses: Counter[int] = Counter()  # connections that ended with this message on its way
        self._too_large: dict[int, str] = {}  # left out until the next connection, whose terms may be better
        self._connections_seen = 0
        self._status: Future[None] | None = None
        # When the last one came, and why. None stands for the status.
        self._refusals: dict[Queue | None, tuple[float, str]] = {}
        self._allowance, self._allowance_since_s = MAX_RESEND_A_MINUTE, time.monotonic()

    def start(self) -> None:
        self._client.start()

    def use(self, broker: Broker) -> None:
        """From the next connection on."""
        self._client.broker = broker

    def drain(self) -> None:
        """Gives the last status and a short backlog a moment to leave."""
        deadline_s = time.monotonic() + _DRAIN_S
        while self.connected and (self._flights or self._status) and time.monotonic() < deadline_s:
            time.sleep(0.01)
            self.pump()

    def stop(self) -> None:
        self._client.stop()

    @property
    def connected(self) -> bool:
        return self._client.connected

    @property
    def connections(self) -> int:
        return self._client.connections

    @property
    def problems(self) -> list[str]:
        refused = dict.fromkeys(problem for _, problem in self._refusals.values())
        too_large = next(iter(self._too_large.values()), None)
        problems = self._client.problem, *self._client.warnings, *refused, too_large
        return [f"uplink {problem}" for problem in problems if problem]

    def certificate_warnings(self, now_ns: int) -> list[str]:
        return self._client.certificate_warnings(now_ns)

    def send_status(self, status: bytes) -> None:
        self._status = self._publish("status", status, retain=True)

    def send_profile(self, profile: bytes) -> Future[None]:
        return self._client.publish(f"{self._prefix}/profile", profile, retain=True)

    @property
    def is_idle(self) -> bool:
        return not self._flights

    def room_bytes(self, topic: str) -> int:
        return self._client.max_payload_bytes(f"{self._prefix}/{topic}")

    def send(self, topic: str, payload: bytes) -> Future[None]:
        return self._client.publish(f"{self._prefix}/{topic}", payload)

    def pump(self) -> None:
        now_s = time.monotonic()
        self._collect_receipts(now_s)
        self._answer_requests(now_s)
        if self.connections != self._connections_seen:
            self._connections_seen, self._too_large = self.connections, {}
        for queue in Queue:
            room = WINDOW - len(self._flights)
            if self.connected and room and not self._waits_to_retry(queue, now_s):
                for n, kind, body in self._outbox.next(queue, room, self._flights.keys() | self._too_large.keys()):
                    receipt = self._publish(kind, body.encode(), self._losses[n] // _LOSSES_TO_HALVE)
                    self._flights[n] = _InFlight(receipt, queue, now_s)
                    receipt.add_done_callback(lambda _: self._wake())

    def _publish(self, kind: str, body: bytes, halvings: int = 0, retain: bool = False) -> Future[None]:
        topic, guessed_bytes = f"{self._prefix}/{kind}", max(len(body) >> halvings, _SMALLEST_LIMIT_BYTES)
        fitting = abridged(body, min(self._client.max_payload_bytes(topic), guessed_bytes))
        self.counters["messages_abridged"] += fitting is not body
        return self._client.publish(topic, fitting, retain)

    def _waits_to_retry(self, queue: Queue, now_s: float) -> bool:
        return queue in self._refusals and now_s - self._refusals[queue][0] < RETRY_REFUSED_S

    def _collect_receipts(self, now_s: float) -> None:
        if self._status and self._status.done():
            self._note_outcome(self._status, None, now_s)
            self._status = None
        for n, flight in list(self._flights.items()):
            if not flight.receipt.done():
                if now_s - flight.since_s > ACK_TIMEOUT_S:
                    self._client.reconnect()
                continue
            del self._flights[n]
            error = flight.receipt.exception()
            if isinstance(error, TooLarge):
                self._too_large[n] = f"cannot take some messages {error}"
                continue
            self._note_outcome(flight.receipt, flight.queue, now_s)
            if error is None:
                self._outbox.delivered(n)
                del self._losses[n]
            elif isinstance(error, Undelivered) and not error.refused:
                self._losses[n] += 1

    def _note_outcome(self, receipt: Future[None], queue: Queue | None, now_s: float) -> None:
        error = receipt.exception()
        if error is None:
            self._refusals.pop(queue, None)
        elif isinstance(error, Undelivered) and error.refused:
            problem = f"refuses messages on {self._prefix}/# {error}"
            if not self._refusals:
                log.warning("the uplink %s", problem)
            self._refusals[queue] = now_s, problem
            self.counters["publishes_refused"] += 1

    def _answer_requests(self, now_s: float) -> None:
        if now_s - self._allowance_since_s >= 60:
            self._allowance, self._allowance_since_s = MAX_RESEND_A_MINUTE, now_s
        while self._requests and self._allowance > 0:
            request = self._requests.popleft()
            if self._remote:
                self._remote.audit.resend(request.stream, request.first, request.last)
            most = min(self._allowance, MAX_RESEND_A_REQUEST)
            queued = self._outbox.resend(request.stream, request.first, request.last, most)
            self.counters["messages_resent"] += queued
            # Looking costs too, whatever it finds.
            self._allowance -= min(max(request.last - request.first + 1, 1), most)

    def _hear(self, delivery: Delivery) -> None:
        if listener := self._listeners.get(delivery.topic.rpartition("/")[2]):
            return listener(delivery)
        # A retained request would be answered anew on every connection.
        if delivery.retained or len(delivery.payload) > _MAX_REQUEST_BYTES or len(self._requests) >= _MAX_REQUESTS:
            self.counters["resend_requests_refused"] += 1
            return
        try:
            self._requests.append(msgspec.json.decode(delivery.payload, type=Resend))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            self.counters["resend_requests_refused"] += 1
        self._wake()
