"""The `sources` of a site file: where samples come from, and in which protocol."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from firmware_bridge.errors import SettingError
from firmware_bridge.links.broker import Broker
from firmware_bridge.nodes import Channel, Node, Settings
from firmware_bridge.protocols import MESSAGES, PROTOCOLS, STREAMS, StreamOptions
from firmware_bridge.protocols.lines import Lines
from firmware_bridge.protocols.packets import Decoder

if TYPE_CHECKING:
    StreamProtocol = str
    MessageProtocol = str
else:
    StreamProtocol = Literal[*STREAMS]
    MessageProtocol = Literal[*MESSAGES]
MIN_RATE_HZ, MAX_RATE_HZ = 0.1, 20_000


class StreamSource(Settings, frozen=True, kw_only=True, tag_field="type"):
    protocol: StreamProtocol
    node: str | None = None  # for protocols without an address; by default the site's only node
    rate_hz: float | None = None  # nominal, where the protocol states none; the true rate is measured
    clock: Literal["node", "gateway"] = "node"  # `gateway` ignores the nodes' time stamps
    silence_s: float = 60.0  # the link is reopened after this long without a byte
    accept_played: bool = False
    temperature_node: str | None = None  # whose thermometer counts
    temperature_channel: int | None = None  # its number, where it comes among the samples
    beacon: bool = False
    full_scale_g: float = 16.0
    lines: Lines = Lines()


class SerialSource(StreamSource, frozen=True, kw_only=True, tag="serial"):
    port: Path
    baud: int = 921_600

    @property
    def name(self) -> str:
        return str(self.port)


class TcpSource(StreamSource, frozen=True, kw_only=True, tag="tcp"):
    host: str
    port: int = 5000

    @property
    def name(self) -> str:
        return f"{self.host}:{self.port}"


class MqttSource(Broker, frozen=True, kw_only=True, tag_field="type", tag="mqtt"):
    topic: str
    protocol: MessageProtocol = "json"
    rate_hz: float | None = None
    clock: Literal["node", "gateway"] = "node"
    silence_s: float = 600.0  # reported as silent after this long without a valid message
    accept_played: bool = False
    temperature_node: str | None = None  # by default, any node that sends a temperature

    @property
    def name(self) -> str:
        return f"{self.address}/{self.topic}"


Source = SerialSource | TcpSource | MqttSource


def decoder_for(source: Source) -> Decoder:
    if isinstance(source, MqttSource):
        return MESSAGES[source.protocol]()
    return STREAMS[source.protocol](StreamOptions(source.full_scale_g, source.lines))


def addresses(nodes: Mapping[str, Node]) -> dict[str, str]:
    """Nodes by what the wire may call them: their address, or their name."""
    by_address = {str(node.address): name for name, node in nodes.items() if node.address is not None}
    return {name: name for name in nodes} | by_address


def states_unit(node: Node) -> bool:
    return node.unit is not None or all(isinstance(entry, Channel) and entry.unit for entry in node.channels)


def states_scale(node: Node) -> bool:
    return node.scale is not None or all(isinstance(entry, Channel) and entry.scale for entry in node.channels)


def check_sources(sources: Sequence[Source], nodes: Mapping[str, Node], gauges: Mapping[str, Node]) -> None:
    """Raises SettingError where the sources and nodes of a site do not fit together."""
    owners: dict[str, str] = {}
    for name, node in nodes.items():
        if node.address is not None and owners.setdefault(str(node.address), name) != name:
            other = owners[str(node.address)]
            raise SettingError(f"nodes.{name}.address", f"is {node.address}, as is {other}'s; give each its own")
        if node.wire is not None and (len(node.wire) != len(node.channels) or min(node.wire, default=0) < 1):
            remedy = f"give a number from 1 for each of its {len(node.channels)} channels"
            raise SettingError(f"nodes.{name}.wire", f"is {list(node.wire)}; {remedy}")
    for index, source in enumerate(sources):
        key = f"sources.{index}"
        if source.name in [earlier.name for earlier in sources[:index]]:
            raise SettingError(key, f"repeats {source.name}; list it once")
        _check_numbers(key, source)
        if source.temperature_node not in (None, *nodes):
            raise SettingError(f"{key}.temperature_node", f"is {source.temperature_node!r}; use {', '.join(nodes)}")
        if isinstance(source, MqttSource):
            _check_topic(f"{key}.topic", source.topic)
        else:
            _check_stream(
                key,
                source,
                {**nodes, **gauges} if PROTOCOLS[source.protocol].has_address or source.node or not nodes else nodes,
            )


def _check_numbers(key: str, source: Source) -> None:
    ranges: list[tuple[str, float | None, float, float]] = [
        ("rate_hz", source.rate_hz, MIN_RATE_HZ, MAX_RATE_HZ),
        ("silence_s", source.silence_s, 0.1, 30 * 86400),
    ]
    if isinstance(source, SerialSource):
        ranges.append(("baud", source.baud, 300, 12_000_000))
    if isinstance(source, TcpSource):
        ranges.append(("port", source.port, 1, 65535))
    if isinstance(source, StreamSource):
        ranges.append(("full_scale_g", source.full_scale_g, 0.1, 1000))
        ranges.append(("temperature_channel", source.temperature_channel, 1, 64))
        ranges.append(("lines.time_column", source.lines.time_column, 1, 64))
    for name, value, least, most in ranges:
        if value is not None and not least <= value <= most:
            raise SettingError(f"{key}.{name}", f"is {value:g}; it must be from {least:g} to {most:g}")


def _check_topic(key: str, topic: str) -> None:
    levels = topic.split("/")
    mixed = any(len(level) > 1 and ("+" in level or "#" in level) for level in levels)
    if not topic or mixed or "#" in levels[:-1]:
        raise SettingError(key, f"is {topic!r}; use + for one whole level and # only as the last, as in nodes/#")


def _check_stream(key: str, source: StreamSource, nodes: Mapping[str, Node]) -> None:
    protocol = PROTOCOLS[source.protocol]
    if not protocol.has_address and source.node not in nodes and (source.node is not None or len(nodes) > 1):
        found = "is missing" if source.node is None else f"is {source.node!r}"
        raise SettingError(f"{key}.node", f"{found}; say which node is on this link: {', '.join(nodes)}")
    if source.beacon and not protocol.has_beacon:
        raise SettingError(f"{key}.beacon", f"is set, but {source.protocol} has no beacon; remove it")
    if source.temperature_channel and not source.temperature_node:
        raise SettingError(f"{key}.temperature_node", "is missing; say whose channel temperature_channel is")
    if protocol.needs_node_settings:
        addressed = {name: node for name, node in nodes.items() if str(node.address or name).isdecimal()}
        if not addressed:
            raise SettingError("nodes", "have no numeric address; give each MicroStrain node its own: address: 1234")
        for name, node in addressed.items():
            if not states_unit(node):
                remedy = "MicroStrain packets state none, so add the one set in SensorConnect, usually unit: g"
                raise SettingError(f"nodes.{name}", f"has no unit of its own; {remedy}")
