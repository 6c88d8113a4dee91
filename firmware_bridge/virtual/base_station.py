"""A virtual MicroStrain base station: frames for virtual nodes, and answers to the host's commands."""

import numpy as np

from firmware_bridge.protocols.aspp import BASE_STATION, Framer, to_host
from firmware_bridge.protocols.beacon import BEACON_STATUS, FAILURE, PROTOCOL_CELL, READ_EEPROM, SET_BEACON, SUCCESS
from firmware_bridge.protocols.microstrain import CONTINUOUS, FLOAT, RATES_HZ, SYNC, SYNC_HEADER, SYNC_HEADER_3
from firmware_bridge.samples import NS_PER_S, Floats

_PING, _BEACON_OFF = b"\x00\x01", b"\xff" * 4
_G_LINK_200 = 63056000
_DATA_BYTES = {1: 96, 3: 207}  # that fit a radio packet, by frame version
# A WSDA-200 with firmware 5.0, and the versions of its two command sets.
_EEPROM = {46: 6307, 48: 2040, 108: 0x0500, 110: 0, 124: 0x0108, 126: 0x0300}


def rate_code(rate_hz: float) -> int | None:
    return next((code for code, nominal_hz in RATES_HZ.items() if abs(rate_hz / nominal_hz - 1) < 1e-4), None)


class BaseStation:
    def __init__(self, version: int = 3) -> None:
        self.version = version  # of its frames: 1 for LXRS, 3 for LXRS+
        self.beacon_s: int | None = None  # the time that it was started with
        self._eeprom = {**_EEPROM, PROTOCOL_CELL: int(version == 3)}
        self._framer = Framer(from_host=True)

    def frames(self, address: int, t_ns: int, rate_hz: float, values: Floats, channels: tuple[int, ...] = ()) -> bytes:
        """Synchronised sampling packets of calibrated floats. The rate must have a `rate_code`."""
        channels = channels or tuple(range(1, values.shape[1] + 1))
        code, mask = rate_code(rate_hz), sum(1 << number - 1 for number in channels)
        step, frames = _DATA_BYTES[self.version] // (4 * values.shape[1]), []
        wire = values[:, np.argsort(channels)].astype(">f4")
        for at in range(0, len(values), step):
            first_ns = t_ns + round(at * NS_PER_S / rate_hz)
            tick = round(first_ns * rate_hz / NS_PER_S) % 2**16
            if self.version == 3:
                header = SYNC_HEADER_3.pack(_G_LINK_200, mask, code, FLOAT, tick, first_ns)
            else:
                header = SYNC_HEADER.pack(mask, code, CONTINUOUS << 4 | FLOAT, tick, *divmod(first_ns, NS_PER_S))
            frames.append(to_host(self.version, SYNC, address, header + wire[at : at + step].tobytes()))
        return b"".join(frames)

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
