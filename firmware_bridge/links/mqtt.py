"""An MQTT client that starts without a network, outlives its callbacks' faults and says why it is not connected."""

import logging
import select
import socket
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from firmware_bridge.errors import InputError
from firmware_bridge.links.broker import Broker, expiry_warnings
from firmware_bridge.links.mqtt_terms import Terms, explain

__all__ = ["Broker", "Client", "Delivery", "TooLarge", "Undelivered"]

log = logging.getLogger(__name__)

MAX_PACKET_BYTES = 4 << 20
SESSION_EXPIRY_S = 30 * 86400
WINDOW = 2000
KEEPALIVE_S = 60
CONNACK_WAIT_S = 10.0
_FIRST_RETRY_S, _LAST_RETRY_S = 0.25, 30.0
_LAST_RETRY_REFUSED_S = 300.0  # each try costs a TLS handshake, perhaps on a metered link
_CLOSING_S = 2.0


class Undelivered(Exception):
    """The broker did not take a message. Either the connection ended first, or it `refused` it: "(why); remedy"."""

    def __init__(self, reason: str, refused: bool = False) -> None:
        super().__init__(reason)
        self.refused = refused


class TooLarge(Undelivered):
    """The message was not sent, since the broker has stated that it takes none of that size."""


@dataclass(frozen=True, slots=True)
class Delivery:
    topic: str
    payload: bytes
    retained: bool
    ack: Callable[[], object]  # for any thread; does nothing once its connection has ended


class Client:
    """Keeps a connection up from its own thread, which also runs the callbacks.

    Each connection has a paho client of its own. So paho never holds a backlog, a message id is never taken for one of
    another connection, and a renewed certificate or password is picked up.

    It keeps to the broker's `terms`: what exceeds its window waits here, and QoS and retain are lowered as it asks.

    With `persistent`, the broker keeps the session while the client is away and each delivery must be acknowledged;
    a version 5 broker sends at most `window` deliveries ahead of their acknowledgements.
    """

    def __init__(
        self,
        broker: Broker,
        client_id: str,
        *,
        topics: Sequence[str] = (),
        on_delivery: Callable[[Delivery], object] | None = None,
        on_connect: Callable[[], object] | None = None,
        will: tuple[str, bytes] | None = None,
        persistent: bool = False,
        window: int = WINDOW,
        session_expiry_s: int = SESSION_EXPIRY_S,
    ) -> None:
        self.broker, self.client_id = broker, broker.client_id or client_id
        self.topics, self.will, self.persistent, self.window = topics, will, persistent, window
        self.on_delivery, self.on_connect = on_delivery, on_connect
        self.session_expiry_s = session_expiry_s if persistent else 0
        self.problem: str | None = None  # why it is not connected, with a remedy
        self.connections = 0
        self.terms = Terms()  # as last stated
        self.certificate_end_ns: int | None = None  # the broker's own, as last shown
        self._ready = threading.Event()
        self._stopping = threading.Event()
        self._connection: _Connection | None = None
        self._thread = threading.Thread(target=self._run, name=f"mqtt {broker.address}", daemon=True)

    def __enter__(self) -> "Client":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Says goodbye, so the will is not sent. Returns within a few seconds whatever the network does."""
        self._stopping.set()
        if connection := self._connection:
            connection.wake()
        if self._thread.is_alive():
            self._thread.join(_CLOSING_S + 1)

    @property
    def connected(self) -> bool:
        """Connected, with every topic subscribed."""
        return self._ready.is_set()

    @property
    def warnings(self) -> list[str]:
        return [f"{self.broker.url} {warning}" for warning in self.terms.warnings(self.session_expiry_s)]

    def certificate_warnings(self, now_ns: int) -> list[str]:
        """Of this client's files, and of the broker's certificate, without which nobody could connect."""
        end_ns = self.certificate_end_ns
        brokers = expiry_warnings(f"of the broker {self.broker.url}", end_ns, now_ns) if end_ns else []
        return self.broker.certificate_warnings(now_ns) + brokers

    def max_payload_bytes(self, topic: str) -> int:
        return self.terms.max_payload_bytes(topic)

    def wait_connected(self, timeout_s: float) -> bool:
        return self._ready.wait(timeout_s)

    def reconnect(self) -> None:
        """Gives up a connection whose acknowledgements have stopped."""
        if connection := self._connection:
            connection.fail("stopped acknowledging; check the network and the broker's log")

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> Future[None]:
        """Sends at QoS 1. The future ends with the acknowledgement or with `Undelivered`; nothing is sent again.

        The caller bounds how many are pending.
        """
        receipt: Future[None] = Future()
        if (connection := self._connection) and self.connected:
            connection.publish(_Publish(topic, payload, retain, receipt))
        else:
            receipt.set_exception(Undelivered("not connected"))
        return receipt

    def _run(self) -> None:
        retry_s = _FIRST_RETRY_S
        while not self._stopping.is_set():
            began = time.monotonic()
            ending = self._serve()
            problem = f"{self.broker.url} {ending}"
            if self._stopping.is_set():
                return
            if problem != self.problem:
                log.warning("%s", problem)
            self.problem = problem
            refused = self.broker.tls and ending.startswith(("refused", "has a certificate"))
            last_s = _LAST_RETRY_REFUSED_S if refused else _LAST_RETRY_S
            retry_s = _FIRST_RETRY_S if time.monotonic() - began > _LAST_RETRY_S else min(retry_s * 1.5, last_s)
            self._stopping.wait(retry_s)

    def _serve(self) -> str:
        """One connection, from start to end. Returns what ended it."""
        try:
            self._connection = _Connection(self, self._became_ready)
            return self._connection.serve(self._stopping)
        except InputError as error:
            return f"cannot be used: {error}"
        except ssl.SSLCertVerificationError as error:
            return f"has a certificate that is not trusted ({error.verify_message}); check ca_file and the date"
        except ssl.SSLError as error:
            return f"refused TLS ({error.reason}); check the port, cert_file and key_file"
        except OSError as error:
            return f"is unreachable ({error.strerror or error}); check the address, the network and the broker"
        except Exception as error:
            # paho raises all sorts on a malformed packet, and this thread must outlive that.
            return f"broke the protocol ({error!r}); check that this is an MQTT port"
        finally:
            self._ready.clear()
            if self._connection:
                self._connection.abandon()
            self._connection = None

    def _became_ready(self) -> None:
        log.info("%s is connected", self.broker.url)
        self.problem = None
        if not self.connections:
            for warning in self.warnings:
                log.warning("%s", warning)
        self.connections += 1
        self._ready.set()
        _call_logging_errors(self.on_connect)


class _Publish(NamedTuple):
    topic: str
    payload: bytes
    retain: bool
    receipt: Future[None]


class _Connection:
    """Only the client's thread touches paho. Other threads queue their work here, and wake it."""

    def __init__(self, client: Client, on_ready: Callable[[], None]) -> None:
        self._client, self._on_ready = client, on_ready
        self._accepted = self._ended = False
        self._failure: str | None = None
        self._lock = threading.Lock()
        self._waiting: deque[_Publish] = deque()
        self._sent: dict[int, Future[None]] = {}  # by message id
        self._acks: deque[tuple[int, int]] = deque()  # message id and QoS
        self._woken = False
        broker = client.broker
        self._paho = paho.Client(
            CallbackAPIVersion.VERSION2,
            client.client_id,
            clean_session=None if broker.speaks_5 else not client.persistent,
            protocol=paho.MQTTv5 if broker.speaks_5 else paho.MQTTv311,
            reconnect_on_failure=False,
            manual_ack=client.persistent,
        )
        if broker.tls:
            self._paho.tls_set_context(broker.tls_context())
        if broker.username is not None:
            self._paho.username_pw_set(broker.username, broker.read_password())
        if client.will:
            self._paho.will_set(*client.will, qos=client.terms.qos, retain=client.terms.retain)
        self._paho.max_inflight_messages = 0  # paho's own limit ignores the broker's
        self._paho.on_socket_open = self._on_socket_open
        # With this set, paho writes only when it is told to.
        self._paho.on_socket_register_write = lambda *_: None
        self._paho.on_connect = self._on_connect
        self._paho.on_subscribe = self._on_subscribe
        self._paho.on_message = self._on_message
        self._paho.on_publish = self._on_publish
        self._paho.on_disconnect = self._on_disconnect
        self._wake_in, self._wake_out = socket.socketpair()
        self._wake_out.setblocking(False)

    def serve(self, stopping: threading.Event) -> str:
        client, broker = self._client, self._client.broker
        if broker.speaks_5:
            requested = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            requested.ReceiveMaximum = client.window
            requested.MaximumPacketSize = MAX_PACKET_BYTES
            requested.SessionExpiryInterval = client.session_expiry_s
            self._paho.connect(
                broker.host, broker.port, KEEPALIVE_S, clean_start=not client.persistent, properties=requested
            )
        else:
            self._paho.connect(broker.host, broker.port, KEEPALIVE_S)
        deadline = time.monotonic() + CONNACK_WAIT_S
        while not self._failure and not stopping.is_set() and self._turn(1.0):
            if not self._accepted and time.monotonic() > deadline:
                break
        if stopping.is_set():
            self._disconnect()
        if self._failure:
            return self._failure
        if self._accepted:
            return "closed the connection; check the network, and that no other client has the same client_id"
        needs = "cert_file and key_file" if broker.tls else "mqtts://"
        return f'did not accept the connection; it may need {needs}, or version: "3.1.1"'

    def publish(self, message: _Publish) -> None:
        with self._lock:
            if not (ended := self._ended):
                self._waiting.append(message)
        if ended:
            message.receipt.set_exception(Undelivered("the connection ended"))
        self.wake()

    def fail(self, reason: str) -> None:
        self._failure = self._failure or reason
        self.wake()

    def wake(self) -> None:
        if not self._woken:
            self._woken = True
            with self._lock, suppress(OSError):
                self._wake_out.send(b"!")

    def abandon(self) -> None:
        with self._lock:
            self._ended = True
            for opened in self._paho.socket(), self._wake_in, self._wake_out:
                if opened:
                    opened.close()
        for receipt in *self._sent.values(), *(message.receipt for message in self._waiting):
            receipt.set_exception(Undelivered("the connection ended"))

    def _turn(self, longest_s: float) -> bool:
        """Writes, waits and reads once. Returns whether the connection lasts."""
        self._hand_over()
        if self._paho.want_write() and self._paho.loop_write():
            return False
        opened: Any = self._paho.socket()
        if opened is None:
            return False
        decrypted = isinstance(opened, ssl.SSLSocket) and opened.pending()
        wait_s = 0 if decrypted or self._may_send else longest_s
        readable, _, _ = select.select([opened, self._wake_in], [opened] * self._paho.want_write(), [], wait_s)
        if self._wake_in in readable:
            self._wake_in.recv(64)
            self._woken = False
        if (decrypted or opened in readable) and self._paho.loop_read():
            return False
        return not self._paho.loop_misc()

    @property
    def _may_send(self) -> bool:
        return bool(self._waiting) and len(self._sent) < self._client.terms.max_unacknowledged

    def _hand_over(self) -> None:
        while self._acks:
            self._paho.ack(*self._acks.popleft())
        terms = self._client.terms
        while self._may_send:
            topic, payload, retain, receipt = self._waiting.popleft()
            if len(payload) > terms.max_payload_bytes(topic):
                why = f"it takes packets of up to {terms.max_packet_bytes} bytes, and this has {len(payload)}"
                receipt.set_exception(TooLarge(f"({why}); raise that limit", refused=True))
                continue
            try:
                self._sent[self._paho.publish(topic, payload, terms.qos, retain and terms.retain).mid] = receipt
            except ValueError as error:
                receipt.set_exception(Undelivered(f"({error}); mend the topic", refused=True))

    def _acknowledge(self, mid: int, qos: int) -> None:
        if not self._ended and self._client.persistent:
            self._acks.append((mid, qos))
            self.wake()

    def _disconnect(self) -> None:
        self._hand_over()
        self._paho.disconnect()
        deadline = time.monotonic() + _CLOSING_S
        while time.monotonic() < deadline and self._turn(0.1):
            pass

    def _on_socket_open(self, _: paho.Client, __: object, opened: Any) -> None:
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if isinstance(opened, ssl.SSLSocket) and (shown := opened.getpeercert()):
            self._client.certificate_end_ns = ssl.cert_time_to_seconds(str(shown["notAfter"])) * 10**9

    def _on_connect(self, _: paho.Client, __: object, ___: object, reason: ReasonCode, stated: Any) -> None:
        client = self._client
        if reason.is_failure:
            # The will is sent before the terms are known, so a refusal is the only way to learn these.
            if reason == "Retain not supported":
                client.terms = replace(client.terms, retain=False)
            elif reason == "QoS not supported":
                client.terms = replace(client.terms, qos=0)
            return self.fail(f"refused the connection {explain(reason, stated)}")
        self._accepted, client.terms = True, Terms.of(stated)
        if objection := next(filter(None, map(client.terms.objection_to, client.topics)), None):
            self.fail(objection)
        elif client.topics:
            self._paho.subscribe([(topic, client.terms.qos) for topic in client.topics])
        else:
            self._on_ready()

    def _on_subscribe(self, _: paho.Client, __: object, ___: int, reasons: list[ReasonCode], said: Properties) -> None:
        for topic, reason in zip(self._client.topics, reasons, strict=True):
            if reason.is_failure:
                why = explain(reason, said, "allow it in the broker's access list")
                return self.fail(f"refused the subscription to {topic} {why}")
        self._on_ready()

    def _on_message(self, _: paho.Client, __: object, message: paho.MQTTMessage) -> None:
        ack = partial(self._acknowledge, message.mid, message.qos)
        _call_logging_errors(
            self._client.on_delivery, Delivery(message.topic, bytes(message.payload), message.retain, ack)
        )

    def _on_publish(self, _: paho.Client, __: object, mid: int, reason: ReasonCode, said: Properties) -> None:
        receipt = self._sent.pop(mid)
        if reason == "Not authorized":
            receipt.set_exception(Undelivered(f"({reason}); allow the topic in the broker's access list", refused=True))
        elif reason.is_failure:
            receipt.set_exception(Undelivered(explain(reason, said), refused=True))
        else:
            receipt.set_result(None)

    def _on_disconnect(
        self, _: paho.Client, __: object, flags: paho.DisconnectFlags, reason: ReasonCode, said: Properties | None
    ) -> None:
        if flags.is_disconnect_packet_from_server and reason.is_failure:
            self.fail(f"ended the connection {explain(reason, said)}")


def _call_logging_errors(callback: Callable[..., object] | None, *arguments: object) -> None:
    try:
        if callback:
            callback(*arguments)
    except Exception:
        log.exception("an MQTT callback failed")
