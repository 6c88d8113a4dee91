"""A virtual MicroStrain base station: frames for virtual nodes, and answers to the host's commands."""

from firmware_bridge.protocols.aspp import BASE_STATION, Framer, to_host
from firmware_bridge.protocols.beacon import BEACON_STATUS, FAILURE, PROTOCOL_CELL, READ_EEPROM, SET_BEACON, SUCCESS
from firmware_bridge.protocols.microstrain import encode
from firmware_bridge.protocols.packets import Sweeps
from firmware_bridge.samples import Floats

_PING, _BEACON_OFF = b"\x00\x01", b"\xff" * 4
# A WSDA-200 with firmware 5.0, and the versions of its two command sets.
_EEPROM = {46: 6307, 48: 2040, 108: 0x0500, 110: 0, 124: 0x0108, 126: 0x0300}


class BaseStation:
    def __init__(self, version: int = 3) -> None:
        self.version = version  # of its frames: 1 for LXRS, 3 for LXRS+
        self.beacon_s: int | None = None  # the time that it was started with
        self._eeprom = {**_EEPROM, PROTOCOL_CELL: int(version == 3)}
        self._framer = Framer(from_host=True)

    def frames(self, address: int, t_ns: int, rate_hz: float, values: Floats, channels: tuple[int, ...] = ()) -> bytes:
        return encode(Sweeps(address, values, t_ns, rate_hz, channels=channels), self.version)

    def answer(self, received: bytes) -> bytes:
        replies = []
        for frame in self._framer.feed(received):
            if frame.address == BASE_STATION:
                answer = self._obey(frame.payload[:2], frame.payload[2:])
                kind, rest = (FAILURE, b"\x01") if answer is None else (SUCCESS, answer)
                replies.append(to_host(frame.version, kind, BASE_STATION, frame.payload[:200] + rest))
        return b"".join(replies)

    def _obey(self, command: bytes, argument: bytes) -> bytes | None:
        if command == _PING:
            return b""
        if command == READ_EEPROM and int.from_bytes(argument) in self._eeprom:
            return self._eeprom[int.from_bytes(argument)].to_bytes(2)
        if command == BEACON_STATUS:
            return bytes([self.beacon_s is not None]) + (self.beacon_s or 0).to_bytes(4) + bytes(4)
        if command == SET_BEACON and len(argument) == 4:
            self.beacon_s = None if argument == _BEACON_OFF else int.from_bytes(argument)
            return b""
        return None
