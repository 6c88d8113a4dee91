"""The table of wire protocols. A decoder is free of I/O: bytes go in, packets come out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from firmware_bridge.protocols import json_payload, microstrain
from firmware_bridge.protocols.cpsens import CpSens
from firmware_bridge.protocols.json_payload import JsonLines, JsonMessages
from firmware_bridge.protocols.lines import Lines, TextLines
from firmware_bridge.protocols.microstrain import MicroStrain
from firmware_bridge.protocols.openeew import OpenEew
from firmware_bridge.protocols.packets import Decoder, Sweeps
from firmware_bridge.protocols.readings import SlowLogger, ThermometerMessages
from firmware_bridge.protocols.witmotion import WitMotion, WitMotionBle


class StreamOptions(NamedTuple):
    """What the decoder of a byte stream cannot learn from the bytes."""

    full_scale_g: float = 16.0
    lines: Lines = Lines()
    midstream: bool = True  # the first bytes may be the end of a line


@dataclass(frozen=True)
class WireProtocol:
    """A protocol runs on the links that it has a decoder for."""

    stream: Callable[[StreamOptions], Decoder] | None = None  # serial and TCP
    messages: Callable[[], Decoder] | None = None  # MQTT
    encode: Callable[[Sweeps], bytes] | None = None  # for virtual nodes
    carries_samples: bool = True
    has_address: bool = True  # without one, a link has one node
    needs_node_settings: bool = False  # nodes have numbers for addresses, and their unit is not on the wire
    needs_time: bool = False  # a packet without a time is a mistake, and is not timed by its arrival
    needs_rate: bool = False  # likewise; always so on MQTT
    has_beacon: bool = False
    default_rate_hz: float | None = None
    usual_bauds: tuple[int, ...] = (115_200, 9600, 921_600)


PROTOCOLS = {
    "microstrain": WireProtocol(
        stream=lambda _: MicroStrain(),
        encode=microstrain.encode,
        needs_node_settings=True,
        has_beacon=True,
        usual_bauds=(921_600, 3_000_000, 115_200),
    ),
    "witmotion": WireProtocol(
        stream=lambda options: WitMotion(options.full_scale_g), has_address=False, usual_bauds=(9600, 115_200)
    ),
    "witmotion-ble": WireProtocol(
        stream=lambda options: WitMotionBle(options.full_scale_g), has_address=False, usual_bauds=(115_200, 9600)
    ),
    "lines": WireProtocol(stream=lambda options: TextLines(options.lines, options.midstream), has_address=False),
    "json": WireProtocol(
        stream=lambda _: JsonLines(JsonMessages()),
        messages=JsonMessages,
        encode=json_payload.encode,
        needs_time=True,
        needs_rate=True,
    ),
    "cpsens": WireProtocol(messages=CpSens),
    "openeew": WireProtocol(messages=OpenEew, default_rate_hz=31.25),
    "temperature": WireProtocol(messages=ThermometerMessages, carries_samples=False),
    "slow": WireProtocol(messages=SlowLogger, carries_samples=False),
}
STREAMS = {name: protocol.stream for name, protocol in PROTOCOLS.items() if protocol.stream}
MESSAGES = {name: protocol.messages for name, protocol in PROTOCOLS.items() if protocol.messages}
