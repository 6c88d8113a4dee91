"""CP-SENS: one axis to a topic, binary samples on `.../data` and their description on `.../metadata`."""

import struct
from typing import Literal

import msgspec
import numpy as np

from firmware_bridge.protocols.packets import (
    Malformed,
    MessageDecoder,
    Packet,
    Sweeps,
    TooEarly,
    parse_json,
    stamp_ns,
    unit_named,
)
from firmware_bridge.samples import NS_PER_S

_DESCRIPTOR = "HHQQQ"  # its own length, a version, seconds, nanoseconds and the first sample's number
_DESCRIPTOR_BYTES = struct.calcsize(f"<{_DESCRIPTOR}")
_MAX_TOPICS = 1000


class _Data(msgspec.Struct, rename="pascal"):
    type: Literal["float", "double"]
    unit: str
    samples: int = -1


class _Stage(msgspec.Struct, rename="pascal"):
    sampling: float | None = None


class _Metadata(msgspec.Struct):
    data: _Data = msgspec.field(name="Data")
    chain: list[_Stage] = msgspec.field(name="Analysis chain")


_METADATA = msgspec.json.Decoder(_Metadata)


class CpSens(MessageDecoder):
    def __init__(self) -> None:
        super().__init__()
        self._described: dict[str, tuple[_Data, float | None]] = {}

    def parse(self, payload: bytes, topic: str) -> list[Packet]:
        axis, _, kind = topic.rpartition("/")
        if kind == "data":
            return [self._sweeps(axis, payload)]
        if kind == "metadata":
            metadata = parse_json(payload, _METADATA)
            rates_hz = [stage.sampling for stage in metadata.chain if stage.sampling]
            self._described.pop(axis, None)
            self._described[axis] = metadata.data, rates_hz[-1] if rates_hz else None
            if len(self._described) > _MAX_TOPICS:
                del self._described[next(iter(self._described))]
        return []

    def _sweeps(self, axis: str, payload: bytes) -> Sweeps:
        if len(payload) < _DESCRIPTOR_BYTES:
            raise Malformed(f"it has {len(payload)} bytes, too few for a descriptor")
        if axis not in self._described:
            raise TooEarly(f"no metadata has come for {axis[:100]!r}; subscribe to its metadata topic too")
        data, rate_hz = self._described[axis]
        # A sender uses its own byte order. The descriptor is short, so its length tells which.
        order = "<" if payload[0] >= payload[1] else ">"
        start, _, seconds, nanoseconds, counter = struct.unpack_from(order + _DESCRIPTOR, payload)
        kind = np.dtype(order + ("f4" if data.type == "float" else "f8"))
        count, spare = divmod(len(payload) - start, kind.itemsize)
        if start < _DESCRIPTOR_BYTES or count < 1 or spare or data.samples not in (-1, count):
            raise Malformed(f"its {len(payload)} bytes do not match its metadata")
        values = np.frombuffer(payload, kind, offset=start)[:, None]
        t_ns = stamp_ns(None, seconds * NS_PER_S + nanoseconds)
        return Sweeps(axis, values, t_ns, rate_hz, unit_named(data.unit), counter=counter)
