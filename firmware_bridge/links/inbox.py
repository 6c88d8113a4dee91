"""The bounded hand-over from a link's thread to the thread that decodes."""

import threading
from collections.abc import Callable
from typing import NamedTuple

MAX_BYTES, MAX_ARRIVALS = 4 << 20, 5000
Signal = Callable[[], object] | None


class Received(NamedTuple):
    """Some bytes of a stream, or a message. No bytes on a stream mean that it was reopened."""

    data: bytes
    monotonic_ns: int
    topic: str = ""
    retained: bool = False
    ack: Callable[[], object] | None = None


class Inbox:
    """When it is full the link waits, so the excess stays with the broker, the base station or the kernel."""

    def __init__(self, hurry: Signal, hurry_at: int, heard: Signal = None) -> None:
        self.overflows = 0  # times that the link had to wait
        self.total_bytes = 0
        self._hurry, self._hurry_at, self._heard = hurry, hurry_at, heard
        self._arrivals: list[Received] = []
        self._bytes = 0
        self._closed = False
        self._room = threading.Condition()

    def __len__(self) -> int:
        return len(self._arrivals)

    def put(self, arrival: Received) -> None:
        with self._room:
            self._arrivals.append(arrival)
            self._bytes += len(arrival.data)
            self.total_bytes += len(arrival.data)
            if self._heard and len(self._arrivals) == 1:
                self._heard()
            if self._hurry and (len(self._arrivals) >= self._hurry_at or self._bytes >= MAX_BYTES // 4):
                self._hurry()
            if not self._has_room():
                self.overflows += 1
                self._room.wait_for(self._has_room)

    def take(self) -> list[Received]:
        with self._room:
            arrivals, self._arrivals, self._bytes = self._arrivals, [], 0
            self._room.notify_all()
        return arrivals

    def close(self) -> None:
        with self._room:
            self._closed = True
            self._room.notify_all()

    def _has_room(self) -> bool:
        return self._closed or (self._bytes < MAX_BYTES and len(self._arrivals) < MAX_ARRIVALS)
