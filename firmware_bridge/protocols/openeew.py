"""OpenEEW seismometers: the archive's records and the messages of the three firmwares."""

import msgspec
import numpy as np

from firmware_bridge.protocols.packets import Malformed, MessageDecoder, Packet, Sweeps, parse_json, stamp_ns


class _Trace(msgspec.Struct, kw_only=True):
    x: list[float | None] = []
    y: list[float | None] = []
    z: list[float | None] = []


class _Payload(_Trace):
    device_id: str | int
    device_t: int | float  # of the last sample
    sr: float | None = None
    traces: _Trace | list[_Trace] | None = None


_PAYLOAD = msgspec.json.Decoder(_Payload)


class OpenEew(MessageDecoder):
    def parse(self, payload: bytes, topic: str) -> list[Packet]:
        message = parse_json(payload, _PAYLOAD)
        traces = message.traces if isinstance(message.traces, list) else [message.traces or message]
        if not traces or not all(0 < len(trace.x) == len(trace.y) == len(trace.z) for trace in traces):
            raise Malformed("it needs x, y and z of the same length")
        values = np.concatenate([np.array([trace.x, trace.y, trace.z], np.float64).T for trace in traces])
        sweeps = Sweeps(message.device_id, values, stamp_ns(message.device_t), message.sr, "gal")
        sweeps.stamped_sweep = len(values) - 1
        sweeps.stamp_step_s = 1.0 if message.sr is None and isinstance(message.device_t, int) else 0.0
        return [sweeps]
