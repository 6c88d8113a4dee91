"""A serial port or TCP connection that is read from its own thread, and reopened whenever it fails or falls silent."""

import errno
import fcntl
import logging
import os
import select
import socket
import termios
import threading
import time
from contextlib import suppress
from pathlib import Path

import serial

from firmware_bridge.links.inbox import Inbox, Received
from firmware_bridge.protocols.beacon import Beacon
from firmware_bridge.sources import SerialSource, TcpSource
from firmware_bridge.timing.clock import Clock

log = logging.getLogger(__name__)

_FLOW_CONTROL_BAUD = 3_000_000  # the one rate at which MicroStrain's base stations use RTS/CTS
_FIRST_RETRY_S, _LAST_RETRY_S = 0.1, 2.0
_CONNECT_S, _POLL_S = 5.0, 0.25
# Waking for every packet would cost more than all the decoding.
# A terminal buffers 4 kB, which 921,600 baud fill in 44 ms. So rather than sleep for longer, the thread has the kernel
# wake it once 255 bytes are there, provided that they come soon enough to be timed by their arrival.
_GATHER_S, _TRICKLE_BYTES = 0.04, 1024
_WAKE_BYTES, _RATE_S = 255, 2.0
_SERIAL_REMEDIES = {
    errno.ENOENT: "is not there; plug it in and name it by /dev/serial/by-id (a WSDA-200 needs the cp210x driver)",
    errno.EACCES: "may not be opened by this user; add the user to the group dialout",
    errno.EWOULDBLOCK: "is in use; stop the other program that reads it",
    errno.EBUSY: "is in use; stop the other program that reads it",
}


class StreamLink:
    def __init__(self, source: SerialSource | TcpSource, inbox: Inbox, clock: Clock) -> None:
        self.connected = False
        self.connections = 0
        self.problem: str | None = None  # why it is not connected, with a remedy
        self.beacon = Beacon(clock) if source.beacon else None
        self._source, self._inbox, self._clock = source, inbox, clock
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"link {source.name}", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join(2)

    def _run(self) -> None:
        retry_s = _FIRST_RETRY_S
        while not self._stopping.is_set():
            before = self._inbox.total_bytes
            try:
                # Closed at once on a fault: a device that returns while it is held open gets a new name.
                with _open(self._source) as stream:
                    self._read(stream.fileno())
            except (OSError, termios.error, ValueError) as error:
                self._fail(error)
                retry_s = _FIRST_RETRY_S if self._inbox.total_bytes > before else min(2 * retry_s, _LAST_RETRY_S)
                self._stopping.wait(retry_s)
        self.connected = False

    def _read(self, descriptor: int) -> None:
        """Returns when the link has been silent for too long: a base station that hangs may recover on reopening."""
        if not self.connected:
            log.info("%s is open", self._source.name)
        self.connected, self.problem = True, None
        self.connections += 1
        self._inbox.put(Received(b"", self._clock.monotonic_ns()))
        if self.beacon:
            self.beacon.restart()
        heard = counted = time.monotonic()
        counted_bytes, wakes_on_count = self._inbox.total_bytes, False
        while not self._stopping.is_set() and time.monotonic() - heard < self._source.silence_s:
            data, waited = b"", time.monotonic()
            if (select.select([descriptor], [], [], _POLL_S)[0] or wakes_on_count) and (data := _drain(descriptor)):
                self._inbox.put(Received(data, self._clock.monotonic_ns()))
                heard = time.monotonic()
            if self.beacon and (command := self.beacon.step(data)):
                os.write(descriptor, command)
            if not wakes_on_count and heard - counted >= _RATE_S and isinstance(self._source, SerialSource):
                bytes_a_second = (self._inbox.total_bytes - counted_bytes) / (heard - counted)
                if wakes_on_count := _WAKE_BYTES / _POLL_S < bytes_a_second < _WAKE_BYTES / _GATHER_S:
                    _wake_on_count(descriptor)
                counted, counted_bytes = heard, self._inbox.total_bytes
            if 0 < len(data) < _TRICKLE_BYTES and not (wakes_on_count and heard - waited > _GATHER_S):
                time.sleep(_GATHER_S)

    def _fail(self, error: Exception) -> None:
        if isinstance(self._source, TcpSource):
            problem = f"is unreachable ({cause(error)}); check the address, the cable and the base station's power"
        else:
            otherwise = f"failed ({cause(error)}); check the cable, the port's name and the baud rate"
            problem = _SERIAL_REMEDIES.get(getattr(error, "errno", 0), otherwise)
        problem = f"{self._source.name} {problem}"
        if problem != self.problem:
            log.warning("%s", problem)
        self.connected, self.problem = False, problem


def _drain(descriptor: int) -> bytes:
    """Once a terminal wakes on a count, Linux gives only 64 bytes for each read."""
    data = bytearray()
    try:
        while len(data) < 1 << 16 and (piece := os.read(descriptor, 1 << 16)):
            data += piece
    except OSError as error:
        # What was read comes first. A fault will show again at the next call.
        if data or isinstance(error, BlockingIOError):
            return bytes(data)
        raise
    if not data:
        raise ConnectionResetError(errno.ECONNRESET, "the other end has gone")
    return bytes(data)


def _wake_on_count(descriptor: int) -> None:
    settings = termios.tcgetattr(descriptor)
    settings[-1][termios.VMIN], settings[-1][termios.VTIME] = _WAKE_BYTES, 0
    termios.tcsetattr(descriptor, termios.TCSANOW, settings)


def cause(error: Exception) -> str:
    """The system's own words, without pyserial's repetitions."""
    code = getattr(error, "errno", None) or 0
    return os.strerror(code) if code > 0 else str(error)


class _ExclusivePort(serial.Serial):
    """pyserial's lock stops only those who ask for it. With this the kernel refuses every other opener but root."""

    def open(self) -> None:
        super().open()
        fcntl.ioctl(self.fileno(), termios.TIOCEXCL)

    def close(self) -> None:
        if self.is_open:
            # A pseudo-terminal would stay locked for as long as its other end lives.
            with suppress(OSError):
                fcntl.ioctl(self.fileno(), termios.TIOCNXCL)
        super().close()


def open_port(port: Path, baud: int) -> serial.Serial:
    """Opens it exclusively, for a second reader would steal bytes."""
    return _ExclusivePort(str(port), baud, timeout=0, exclusive=True, rtscts=baud == _FLOW_CONTROL_BAUD)


def _open(source: SerialSource | TcpSource) -> serial.Serial | socket.socket:
    if isinstance(source, SerialSource):
        return open_port(source.port, source.baud)
    return socket.create_connection((source.host, source.port), _CONNECT_S)
