"""The packets of MicroStrain's wireless nodes: samples, diagnostics and discovery."""

import struct
from collections import deque
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.protocols.aspp import Frame, Framer, to_host
from firmware_bridge.protocols.packets import Decoder, Diagnostic, Malformed, Packet, Sweeps, stamp_ns
from firmware_bridge.samples import NS_PER_S

RATES_HZ: dict[int, float] = {
    **{46: 300, 47: 800, 48: 1600, 49: 3200, 55: 12500, 56: 25000, 57: 62500, 58: 78125, 60: 104170, 98: 887},
    **{62 + step: 1000 * (step + 1) for step in range(10)},
    **{72 + step: 10_000 * (step + 2) for step in range(9)},
    **{code: 2 ** (113 - code) for code in range(100, 114)},
    **{114 + step: 1 / period_s for step, period_s in enumerate([2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600])},
    127: 1 / 86400,
}
SYNC, FLOAT, CONTINUOUS = 0x1A, 0x02, 2
SYNC_HEADER = struct.Struct(">HBBHII")
SYNC_HEADER_3 = struct.Struct(">IHBBHQ")

# By data format: numpy's name for the wire type, and the factor. Where the vendor's document and library differ, this
# follows the library.
_FORMATS = {
    **dict.fromkeys([0x01, 0x03, 0x05, 0x06, 0x07], (">u2", 1)),
    **dict.fromkeys([0x02, 0x08], (">f4", 1)),
    **dict.fromkeys([0x09, 0x0D], (">u3", 1)),
    **{0x04: (">u4", 1), 0x0A: (">u2", 4), 0x0B: (">i3", 1), 0x0C: (">i2", 64), 0x0E: (">u2", 256), 0x0F: (">i2", 1)},
}
_HALVED, _TENTHS = 0x01, 0x0F
_DIAGNOSTIC, _DISCOVERY, _BEACON_ECHO, _DERIVED = 0x11, 0x1C, 0x10, (0x15, 0x1B)
_DIAGNOSTIC_ITEMS = {
    0x00: (">B", "state"),
    0x01: (">4I", "idle_s asleep_s sampling_s inactive_s"),
    0x02: (">H", "resets"),
    0x03: (">B", "battery"),
    0x04: (">2I", "sweeps bad_sweeps"),
    0x05: (">3I", "packets_sent packets_resent packets_dropped"),
    0x06: (">I", "self_test"),
    0x07: (">H", "event_index"),
    0x08: (">B", "external_power"),
    0x09: (">b", "celsius"),
    0x0A: (">3I", "sync_attempts sync_failures since_sync_s"),
    0x0B: (">h", "celsius"),
    0x0C: (">H", "memory_used_percent"),
}
_IN_HUNDREDTHS = (0x0B, 0x0C)
_WORDS = {"state": ("idle", "asleep", "sampling", "beacon lost", "inactive"), "battery": ("good", "low", "critical")}
_REMEMBERED_PACKETS = 2048
_G_LINK_200 = 63056000
_DATA_BYTES = {1: 96, 3: 207}  # that fit a radio packet, by frame version


class _Header(NamedTuple):
    size: int
    mask: int
    rate: int
    format: int
    tick: int
    t_ns: int | None = None
    mode: int = CONTINUOUS


class MicroStrain(Decoder):
    def __init__(self) -> None:
        super().__init__()
        self._framer = Framer()
        self._recent: deque[int] = deque()
        self._seen: set[int] = set()

    def restart(self) -> None:
        self._framer.restart()

    def feed(self, data: bytes, topic: str = "") -> list[Packet]:
        packets, damaged = [], self._framer.damaged
        for frame in self._framer.feed(data):
            try:
                if frame.for_host and (packet := self._packet(frame)):
                    packets.append(packet)
            except struct.error:
                self.reject(f"node {frame.address} sent a packet of type {frame.type:#04x} that is too short")
            except Malformed as error:
                self.reject(f"node {frame.address}: {error}")
        for _ in range(self._framer.damaged - damaged):
            self.reject("a frame is damaged")
        return packets

    def _packet(self, frame: Frame) -> Packet | None:
        if header := _header(frame):
            sweeps = _sweeps(frame, header)
            return None if self._is_repeat(frame) else sweeps
        if frame.type == _DIAGNOSTIC:
            return _diagnostic(frame)
        if frame.type == _DISCOVERY:
            return _discovery(frame)
        if frame.type in _DERIVED:
            raise Malformed("it sends derived values, not samples; turn on its raw channels in SensorConnect")
        if frame.type == _BEACON_ECHO and frame.payload[:2] == b"\0\1":
            self.counters["foreign_beacons"] += 1
        return None

    def _is_repeat(self, frame: Frame) -> bool:
        """A node sends a packet again until the base station has acknowledged it."""
        key = hash((frame.address, frame.payload))
        if key in self._seen:
            self.counters["repeated"] += 1
            return True
        self._seen.add(key)
        self._recent.append(key)
        if len(self._recent) > _REMEMBERED_PACKETS:
            self._seen.remove(self._recent.popleft())
        return False


def _header(frame: Frame) -> _Header | None:
    """None if the frame holds no samples."""
    payload = frame.payload
    match frame.version, frame.type:
        case 3, 0x1A:
            return _Header(SYNC_HEADER_3.size, *SYNC_HEADER_3.unpack_from(payload)[1:])
        case 3, 0x14:
            return _Header(10, *struct.unpack_from(">4xHBBH", payload))
        case 1 | 2, 0x1A:
            mask, rate, both, tick, seconds, nanoseconds = SYNC_HEADER.unpack_from(payload)
            return _Header(SYNC_HEADER.size, mask, rate, both & 0x0F, tick, seconds * NS_PER_S + nanoseconds, both >> 4)
        case 1 | 2, 0x0A | 0x09 if frame.type == 0x0A or payload[0] == CONTINUOUS:
            mode, mask, rate, data_format, tick, seconds, nanoseconds = struct.unpack_from(">BBBBHII", payload)
            return _Header(14, mask, rate, data_format, tick, seconds * NS_PER_S + nanoseconds, mode)
        case 1, 0x04 | 0x0D:
            mode, mask, rate, data_format, tick = struct.unpack_from(">BBBBH", payload)
            return _Header(6, mask, rate, data_format, tick, None, mode)
        case 1, 0x14 | 0x1D:
            mask, rate, both, tick = struct.unpack_from(">HBBH", payload)
            return _Header(6, mask, rate, both & 0x0F, tick, None, both >> 4)
    return None


def _sweeps(frame: Frame, header: _Header) -> Sweeps:
    # The first frame format's sum misses swapped bytes, so the fields must make sense too.
    if not header.mask or header.format not in _FORMATS or header.rate not in RATES_HZ or header.mode not in (1, 2):
        raise Malformed("a packet has no channels, or an unknown format, rate or mode")
    channels, data = _channels(header.mask), frame.payload[header.size :]
    count, spare = divmod(len(data), len(channels) * int(_FORMATS[header.format][0][-1]))
    if spare or not count:
        raise Malformed("a packet does not hold a whole number of sweeps")
    return Sweeps(
        frame.address,
        _values(data, header.format).reshape(count, -1),
        stamp_ns(None, header.t_ns),
        float(RATES_HZ[header.rate]),
        channels=channels,
        counts=header.format not in (FLOAT, _TENTHS),
        counter=header.tick,
        rssi_dbm=frame.rssi_dbm,
    )


@lru_cache(256)
def _channels(mask: int) -> tuple[int, ...]:
    return tuple(bit + 1 for bit in range(16) if mask >> bit & 1)


def _values(data: bytes, data_format: int) -> NDArray[Any]:
    kind, factor = _FORMATS[data_format]
    if kind == ">f4":
        return np.frombuffer(data, kind)
    if kind.endswith("3"):
        padded = np.zeros((len(data) // 3, 4), np.uint8)
        padded[:, :3] = np.frombuffer(data, np.uint8).reshape(-1, 3)
        return np.asarray(padded.view(f"{kind[:2]}4") >> 8)
    values = np.frombuffer(data, kind).astype(np.int64)
    if data_format == _HALVED:
        return values >> 1
    return values / 10 if data_format == _TENTHS else values * factor


def _diagnostic(frame: Frame) -> Diagnostic:
    report, payload, at = Diagnostic(frame.address, frame.rssi_dbm), frame.payload, 4
    while at < len(payload):
        length, item = struct.unpack_from(">BB", payload, at)
        if item in _DIAGNOSTIC_ITEMS:
            layout, names = _DIAGNOSTIC_ITEMS[item]
            values = struct.unpack_from(layout, payload[at + 2 : at + 1 + length])
            for name, value in zip(names.split(), values, strict=True):
                if value in range(len(_WORDS.get(name, ()))):
                    value = _WORDS[name][value]
                report.items[name] = value / 100 if item in _IN_HUNDREDTHS else value
        at += 1 + length
    return report


def _discovery(frame: Frame) -> Diagnostic:
    radio_channel, model, option, serial, self_test = struct.unpack_from(">2xB2xHHI10xI", frame.payload)
    items = {"model": model * 10_000 + option, "serial": serial, "radio_channel": radio_channel, "self_test": self_test}
    return Diagnostic(frame.address, frame.rssi_dbm, {"state": "powered up", **items})


def rate_code(rate_hz: float) -> int | None:
    return next((code for code, nominal_hz in RATES_HZ.items() if abs(rate_hz / nominal_hz - 1) < 1e-4), None)


def encode(sweeps: Sweeps, version: int = 3) -> bytes:
    """Synchronised sampling packets of calibrated floats. They need an address, a time and a rate with a code."""
    assert sweeps.address is not None and sweeps.t_ns is not None and sweeps.rate_hz is not None
    code, mask = rate_code(sweeps.rate_hz), sum(1 << number - 1 for number in sweeps.numbers)
    wire = sweeps.values[:, np.argsort(sweeps.numbers)].astype(">f4")
    step, frames = _DATA_BYTES[version] // (4 * wire.shape[1]), []
    for at in range(0, len(wire), step):
        first_ns = sweeps.t_ns + round(at * NS_PER_S / sweeps.rate_hz)
        tick = round(first_ns * sweeps.rate_hz / NS_PER_S) % 2**16
        if version == 3:
            header = SYNC_HEADER_3.pack(_G_LINK_200, mask, code, FLOAT, tick, first_ns)
        else:
            header = SYNC_HEADER.pack(mask, code, CONTINUOUS << 4 | FLOAT, tick, *divmod(first_ns, NS_PER_S))
        frames.append(to_host(version, SYNC, int(sweeps.address), header + wire[at : at + step].tobytes()))
    return b"".join(frames)
