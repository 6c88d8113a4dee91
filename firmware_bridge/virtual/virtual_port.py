"""The device's end of a serial line: a pseudo-terminal, or a real port wired to the reader's."""

import fcntl
import os
import select
import struct
import termios
import threading
import time
import tty
from collections.abc import Callable
from pathlib import Path

from firmware_bridge.links.byte_stream import open_port

_POLL_S = 0.02
_OPENING_S = 2.0
_DRAIN_S = 30.0


class VirtualPort:
    """Writing waits for a reader, and for its opening to end, since that discards whatever was pending."""

    def __init__(self, port: Path | None, baud: int, answer: Callable[[bytes], bytes] = lambda _: b"") -> None:
        self._real = open_port(port, baud) if port else None
        self._answer = answer
        self._reader_ready, self._closing, self._writing = threading.Event(), threading.Event(), threading.Lock()
        if self._real:
            self._descriptor, self.path = self._real.fileno(), Path(self._real.name or "")
            self._reader_ready.set()
        else:
            self._descriptor, far_end = os.openpty()
            tty.setraw(far_end)
            self.path = Path(os.ttyname(far_end))
            os.close(far_end)
            os.set_blocking(self._descriptor, False)
            # In packet mode each read starts with a byte that tells of the far end's flushes.
            fcntl.ioctl(self._descriptor, termios.TIOCPKT, struct.pack("i", 1))
        self._thread = threading.Thread(target=self._listen, name=f"virtual {self.path}", daemon=True)
        self._thread.start()

    def __enter__(self) -> "VirtualPort":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self.close(drain=not failure)

    def write(self, data: bytes) -> None:
        self._reader_ready.wait()
        self._write(data)

    def close(self, drain: bool = True) -> None:
        if drain and self._reader_ready.is_set():
            self._drain()
        self._closing.set()
        self._thread.join()
        if self._real:
            self._real.close()
        else:
            os.close(self._descriptor)

    def _write(self, data: bytes) -> None:
        with self._writing:
            while data and not self._closing.is_set():
                try:
                    data = data[os.write(self._descriptor, data) :]
                except BlockingIOError:
                    time.sleep(_POLL_S / 10)

    def _listen(self) -> None:
        unopened = time.monotonic()
        while not self._closing.is_set():
            try:
                readable = select.select([self._descriptor], [], [], _POLL_S)[0]
                received = os.read(self._descriptor, 4096) if readable else b""
            except OSError:  # no one has the far end open
                self._reader_ready.clear()
                self._closing.wait(_POLL_S)
                unopened = time.monotonic()
                continue
            if readable and not received:
                self._closing.wait(_POLL_S)
            flushed = False
            if received and not self._real:
                flushed, received = bool(received[0] & termios.TIOCPKT_FLUSHREAD), received[1:]
            if flushed or time.monotonic() - unopened > _OPENING_S:
                self._reader_ready.set()
            if reply := self._answer(received):
                self._write(reply)

    def _drain(self) -> None:
        """Closing a pseudo-terminal discards what its reader has not fetched."""
        if self._real:
            return self._real.flush()
        try:
            far_end, deadline = os.open(self.path, os.O_RDONLY | os.O_NOCTTY), time.monotonic() + _DRAIN_S
        except OSError:  # the reader holds it exclusively, so there is no telling
            return time.sleep(_OPENING_S)
        while select.select([far_end], [], [], 5 * _POLL_S)[0] and time.monotonic() < deadline:
            time.sleep(_POLL_S)
        return os.close(far_end)
