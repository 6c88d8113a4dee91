"""Tells systemd that the agent is ready, alive or stopping. Without systemd it does nothing."""

import os
import socket
import time
from contextlib import suppress


class Notifier:
    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        watched = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        self._ping_s = int(os.environ.get("WATCHDOG_USEC", 0)) / 1e6 / 3 if watched else 0
        self._next_ping_s = 0.0

    def send(self, line: str) -> None:
        if self._address:
            # A message that systemd cannot take now must not stop the agent.
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.setblocking(False)
                sender.sendto(line.encode(), self._address)

    def alive(self) -> None:
        """Call this only where the work advances. The pace is fixed: a flood of pings has hung systemd."""
        if self._ping_s and time.monotonic() >= self._next_ping_s:
            self._next_ping_s = time.monotonic() + self._ping_s
            self.send("WATCHDOG=1")
