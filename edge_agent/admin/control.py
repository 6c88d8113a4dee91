"""How upkeep commands reach the running agent: a Unix socket in the state folder, whose permissions guard it."""

import os
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Literal

import msgspec

from edge_agent.pipeline.messages import Alarm
from edge_agent.site import MB
from edge_agent.storage.state_folder import StateFolder
from firmware_bridge.errors import InputError

MAX_REQUEST_BYTES = 256 * MB
_SENDING_S, _ANSWER_S = 10.0, 300.0
_MAX_ADDRESS_BYTES = 100

Action = Literal[
    "status",
    "commit",
    "acknowledge",
    "sensor_swap",
    "model_install",
    "model_rollback",
    "rebaseline",
    "works",
    "certificate",
    "note",
    "export",
    "backup",
]
Content = Literal["period", "plain", "baseline", "segment"]  # of an export


class Request(msgspec.Struct, frozen=True):
    action: Action
    by: str = ""
    note: str = ""
    subject: str = ""  # the alarm, node, works, certificate, destination, or model that is to be rolled back
    files: dict[str, bytes] = {}  # of a model: the service cannot read the operator's folders
    unload: bool = False  # with `rebaseline`: stop using the present model
    keep_recording: bool = False  # with `model_install`: go on adding to the baseline
    lost_alarm: Alarm | None = None  # with `acknowledge`: as it was raised, should this store not know it
    first_ns: int = 0  # with `works`: their start and end
    last_ns: int = 0
    signed_with: str = ""  # the key, if it came from a hub
    asked_ns: int | None = None  # when, by this gateway's clock


class Reply(msgspec.Struct, frozen=True):
    ok: bool
    text: str


class NotRunning(InputError):
    """No agent listens."""


def ask(folder: StateFolder, request: Request) -> str:
    """The agent's answer. Its refusal is raised as InputError."""
    try:
        with socket.socket(socket.AF_UNIX) as connection, _address(folder.control) as address:
            connection.settimeout(_SENDING_S if request.action == "status" else _ANSWER_S)
            connection.connect(address)
            connection.sendall(msgspec.msgpack.encode(request))
            connection.shutdown(socket.SHUT_WR)
            reply = msgspec.msgpack.decode(_receive(connection), type=Reply)
    except (FileNotFoundError, ConnectionRefusedError):
        raise NotRunning(f"{folder.path}: no agent is running on this folder; start it first") from None
    except PermissionError:
        raise InputError(f"{folder.control}: permission denied; use sudo, or join the agent's group") from None
    except (OSError, msgspec.DecodeError):
        raise NotRunning(f"{folder.path}: the agent does not answer; look at its log") from None
    if not reply.ok:
        raise InputError(reply.text)
    return reply.text


class Control:
    """Takes one request at a time on its own thread, and leaves the answering to the main loop."""

    def __init__(self, folder: StateFolder, wake: Callable[[], object]) -> None:
        self._path, self._wake = folder.control, wake
        self._waiting: SimpleQueue[tuple[Request, Future[Reply]]] = SimpleQueue()
        self._listener = socket.socket(socket.AF_UNIX)
        # Whoever left it no longer holds the folder's lock.
        self._path.unlink(missing_ok=True)
        with _address(self._path) as address:
            self._listener.bind(address)
        self._path.chmod(0o660)
        self._listener.listen()
        threading.Thread(target=self._serve, name="control", daemon=True).start()

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def answer(self, handle: Callable[[Request], str]) -> None:
        while not self._waiting.empty():
            request, reply = self._waiting.get()
            try:
                reply.set_result(Reply(True, handle(request)))
            except (InputError, OSError) as error:
                reply.set_result(Reply(False, str(error)))

    def _serve(self) -> None:
        while True:
            try:
                connection, _ = self._listener.accept()
            except OSError:
                return
            with connection, suppress(OSError):
                connection.settimeout(_SENDING_S)
                connection.sendall(msgspec.msgpack.encode(self._reply_to(connection)))

    def _reply_to(self, connection: socket.socket) -> Reply:
        try:
            request = msgspec.msgpack.decode(_receive(connection), type=Request)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            return Reply(False, f"the agent cannot read the request ({error}); restart it if Spanward was upgraded")
        reply: Future[Reply] = Future()
        self._waiting.put((request, reply))
        self._wake()
        return reply.result(_ANSWER_S)


def _receive(connection: socket.socket) -> bytearray:
    received = bytearray()
    while len(received) <= MAX_REQUEST_BYTES and (chunk := connection.recv(1 << 16)):
        received += chunk
    return received


@contextmanager
def _address(path: Path) -> Iterator[str]:
    """A socket's address must be short, so a deep folder is named by its descriptor."""
    if len(os.fsencode(path)) <= _MAX_ADDRESS_BYTES:
        yield str(path)
        return
    descriptor = os.open(path.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/{path.name}"
    finally:
        os.close(descriptor)
