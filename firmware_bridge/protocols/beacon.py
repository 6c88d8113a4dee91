"""Keeps a MicroStrain base station's time beacon on. These are the only commands that Spanward ever sends."""

import time
from collections.abc import Callable

from firmware_bridge.protocols.aspp import Framer, to_base
from firmware_bridge.samples import NS_PER_S
from firmware_bridge.timing.clock import Clock

READ_EEPROM, BEACON_STATUS, SET_BEACON = b"\x00\x73", b"\xbe\xad", b"\xbe\xac"
PROTOCOL_CELL = 1024  # 0 for LXRS, 1 for LXRS+
SUCCESS, FAILURE = 0x31, 0x32

_READ_PROTOCOL = READ_EEPROM + PROTOCOL_CELL.to_bytes(2)
_CHECK_EVERY_S, _REPLY_S, _TRIES = 30, 1, 3


class Beacon:
    """Asks for the radio protocol, then for the beacon's state. A beacon that is on is left alone."""

    def __init__(self, clock: Clock, sleep: Callable[[float], object] = time.sleep) -> None:
        self.problem: str | None = None
        self._clock, self._sleep = clock, sleep
        self._command, self._tries, self._due_ns = _READ_PROTOCOL, 0, 0
        self.restart()

    def restart(self) -> None:
        self._framer = Framer()
        self._version = 1
        self._rest(0)

    def step(self, received: bytes) -> bytes:
        """Takes what the base station has sent, and returns what to send it at once."""
        if self._tries:
            for frame in self._framer.feed(received):
                if frame.type == SUCCESS and frame.payload.startswith(self._command):
                    self._answered(frame.payload[len(self._command) :])
        if self._clock.monotonic_ns() < self._due_ns:
            return b""
        if self._tries == _TRIES:
            return self._unanswered()
        command = self._command
        if command == SET_BEACON:
            # The base station takes the second that it is told as starting now.
            self._sleep(-self._clock.now_ns() % NS_PER_S / NS_PER_S)
            command += round(self._clock.now_ns() / NS_PER_S).to_bytes(4)
        self._tries += 1
        self._due_ns = self._clock.monotonic_ns() + _REPLY_S * NS_PER_S
        return to_base(1 if command == _READ_PROTOCOL else self._version, command)

    def _answered(self, answer: bytes) -> None:
        if self._command == _READ_PROTOCOL:
            self._version = 3 if answer == b"\0\1" else 1
            self._ask(BEACON_STATUS)
        elif self._command == SET_BEACON or answer[:1] != b"\0":
            self.problem = None
            self._rest(_CHECK_EVERY_S)
        elif self._clock.has_date():
            self._ask(SET_BEACON)
        else:
            self.problem = "the beacon stays off until the gateway's clock is synchronised; check its time service"
            self._rest(_CHECK_EVERY_S)

    def _unanswered(self) -> bytes:
        if self._command == _READ_PROTOCOL:
            # Base stations from before LXRS+ have no such cell.
            self._ask(BEACON_STATUS)
        else:
            self.problem = "the base station does not answer beacon commands; check the baud rate and its firmware"
            self._rest(_CHECK_EVERY_S)
        return b""

    def _ask(self, command: bytes) -> None:
        self._command, self._tries, self._due_ns = command, 0, self._clock.monotonic_ns()

    def _rest(self, seconds: int) -> None:
        self._ask(_READ_PROTOCOL)
        self._due_ns += seconds * NS_PER_S
