"""An MQTT client that starts without a network, outlives its callbacks' faults and says why it is not connected."""

import logging
import socket
import ssl
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from firmware_bridge.errors import InputError
from firmware_bridge.links.broker import Broker

__all__ = ["Broker", "Client", "Delivery", "Undelivered"]

log = logging.getLogger(__name__)

MAX_PACKET_BYTES = 4 << 20
SESSION_EXPIRY_S = 30 * 86400
WINDOW = 2000
KEEPALIVE_S = 30
GREETING_S = 10.0
_FIRST_RETRY_S, _LAST_RETRY_S = 0.25, 30.0
_CLOSING_S = 2.0


class Undelivered(Exception):
    """The broker did not take a message. It `refused` it, or else the connection ended first."""

    def __init__(self, reason: str, refused: bool = False) -> None:
        super().__init__(reason)
        self.refused = refused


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
            connection.close()
        if self._thread.is_alive():
            self._thread.join(_CLOSING_S + 1)

    @property
    def connected(self) -> bool:
        """Connected, with every topic subscribed."""
        return self._ready.is_set()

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
        if (connection := self._connection) and self.connected:
            return connection.publish(topic, payload, retain)
        offline: Future[None] = Future()
        offline.set_exception(Undelivered("not connected"))
        return offline

    def _run(self) -> None:
        retry_s = _FIRST_RETRY_S
        while not self._stopping.is_set():
            began = time.monotonic()
            problem = f"{self.broker.url} {self._serve()}"
            if self._stopping.is_set():
                return
            if problem != self.problem:
                log.warning("%s", problem)
            self.problem = problem
            retry_s = _FIRST_RETRY_S if time.monotonic() - began > _LAST_RETRY_S else min(retry_s * 1.5, _LAST_RETRY_S)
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
        self.connections += 1
        self._ready.set()
        _guarded(self.on_connect)


class _Connection:
    def __init__(self, client: Client, on_ready: Callable[[], None]) -> None:
        self._client, self._on_ready = client, on_ready
        self._accepted = self._ended = False
        self._failure: str | None = None
        self._lock = threading.Lock()
        self._futures: dict[int, Future[None]] = {}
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
            self._paho.will_set(*client.will, qos=1, retain=True)
        self._paho.on_socket_open = self._on_socket_open
        # With this set, paho leaves all writing to the thread that loops.
        self._paho.on_socket_register_write = lambda *_: None
        self._paho.on_connect = self._on_connect
        self._paho.on_subscribe = self._on_subscribe
        self._paho.on_message = self._on_message
        self._paho.on_publish = self._on_publish

    def serve(self, stopping: threading.Event) -> str:
        client, broker = self._client, self._client.broker
        if broker.speaks_5:
            wishes = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            wishes.ReceiveMaximum = client.window
            wishes.MaximumPacketSize = MAX_PACKET_BYTES
            wishes.SessionExpiryInterval = client.session_expiry_s
            self._paho.connect(
                broker.host, broker.port, KEEPALIVE_S, clean_start=not client.persistent, properties=wishes
            )
        else:
            self._paho.connect(broker.host, broker.port, KEEPALIVE_S)
        deadline = time.monotonic() + GREETING_S
        while not self._failure and not stopping.is_set() and not self._paho.loop(1.0):
            if not self._accepted and time.monotonic() > deadline:
                break
        if stopping.is_set():
            self._say_goodbye()
        if self._failure:
            return self._failure
        if self._accepted:
            return "closed the connection; check the network, and that no other client has the same client_id"
        needs = "cert_file and key_file" if broker.tls else "mqtts://"
        return f'did not accept the connection; it may need {needs}, or version: "3.1.1"'

    def publish(self, topic: str, payload: bytes, retain: bool) -> Future[None]:
        return self._meet(self._paho.publish(topic, payload, qos=1, retain=retain).mid)

    def close(self) -> None:
        self._paho.disconnect()

    def fail(self, reason: str) -> None:
        self._failure = reason

    def abandon(self) -> None:
        with self._lock:
            self._ended = True
            pending, self._futures = self._futures, {}
        if (open_socket := self._paho.socket()) is not None:
            open_socket.close()
        # paho closes its two wake-up sockets only when it is freed, which these references would put off.
        self._paho.on_socket_open = self._paho.on_connect = self._paho.on_subscribe = None
        self._paho.on_message = self._paho.on_publish = None
        for future in pending.values():
            if not future.done():
                future.set_exception(Undelivered("the connection ended"))

    def _meet(self, mid: int) -> Future[None]:
        """The future of a message id. Its acknowledgement may get here before the publisher does."""
        with self._lock:
            if mid in self._futures:
                return self._futures.pop(mid)
            future: Future[None] = Future()
            if self._ended:
                future.set_exception(Undelivered("the connection ended"))
            else:
                self._futures[mid] = future
            return future

    def _say_goodbye(self) -> None:
        self._paho.disconnect()
        deadline = time.monotonic() + _CLOSING_S
        while time.monotonic() < deadline and not self._paho.loop(0.1):
            pass

    def _on_socket_open(self, _: paho.Client, __: object, opened: Any) -> None:
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _on_connect(self, _: paho.Client, __: object, ___: object, reason: ReasonCode, ____: object) -> None:
        if reason == "Unsupported protocol version":
            self.fail('does not speak this MQTT version; if it only has 3.1.1, set version: "3.1.1"')
        elif reason.is_failure:
            self.fail(f"refused the connection ({reason}); check the user name, password and certificate")
        else:
            self._accepted = True
            if self._client.topics:
                self._paho.subscribe([(topic, 1) for topic in self._client.topics])
            else:
                self._on_ready()

    def _on_subscribe(self, _: paho.Client, __: object, ___: int, reasons: list[ReasonCode], ____: object) -> None:
        refused = [topic for topic, reason in zip(self._client.topics, reasons, strict=True) if reason.is_failure]
        if refused:
            self.fail(f"refused the subscription to {refused[0]}; allow it in the broker's access list")
        else:
            self._on_ready()

    def _on_message(self, client: paho.Client, __: object, message: paho.MQTTMessage) -> None:
        mid, qos, payload = message.mid, message.qos, bytes(message.payload)
        delivery = Delivery(message.topic, payload, message.retain, lambda: self._ended or client.ack(mid, qos))
        _guarded(self._client.on_delivery, delivery)

    def _on_publish(self, _: paho.Client, __: object, mid: int, reason: ReasonCode, ___: object) -> None:
        future = self._meet(mid)
        if reason.is_failure:
            future.set_exception(Undelivered(str(reason), refused=True))
        else:
            future.set_result(None)


def _guarded(callback: Callable[..., object] | None, *arguments: object) -> None:
    try:
        if callback:
            callback(*arguments)
    except Exception:
        log.exception("an MQTT callback failed")
