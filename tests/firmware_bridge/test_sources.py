from pathlib import Path

import msgspec
import pytest

from firmware_bridge.errors import SettingError
from firmware_bridge.nodes import Node
from firmware_bridge.sources import Source, check_sources
from tests.firmware_bridge.bench import NODES

BASE = {"type": "serial", "port": "/dev/serial/by-id/base", "protocol": "microstrain"}
MQTT = {"type": "mqtt", "url": "mqtt://broker.invalid", "topic": "nodes/#"}


def load(sources, nodes=NODES):
    check_sources(msgspec.convert(sources, list[Source], dec_hook=lambda _, text: Path(text)), nodes, {})


@pytest.mark.parametrize(
    ("source", "told"),
    [
        (MQTT | {"url": "http://broker.invalid"}, "write it as mqtts://"),
        (MQTT | {"url": "mqtt://broker.invalid:port"}, "write it as mqtts://"),
        (MQTT | {"url": "mqtts://me:s3same@broker.invalid"}, "has a user or password in its url"),
        (MQTT | {"username": "me", "password_env": "SECRET"}, "unencrypted"),
        (MQTT | {"password_env": "SECRET"}, "no username"),
        (MQTT | {"ca_file": "ca.pem"}, "use mqtts://"),
        (MQTT | {"topic": "nodes/#/z"}, "# only as the last"),
        (MQTT | {"temperature_node": "east"}, "use north, south"),
        (BASE | {"baud": 0}, "sources.0.baud is 0"),
        (BASE | {"protocol": "witmotion"}, "say which node is on this link"),
        (BASE | {"protocol": "json", "beacon": True}, "has no beacon"),
        (BASE | {"temperature_channel": 4}, "say whose channel"),
    ],
)
def test_a_wrong_source_is_refused_with_a_remedy(source, told):
    with pytest.raises((SettingError, msgspec.ValidationError), match=told) as refusal:
        load([source])
    assert "s3same" not in str(refusal.value)


@pytest.mark.parametrize(
    ("nodes", "told"),
    [
        ({"north": Node(("z",), address=1234)}, "nodes.north has no unit of its own"),
        ({"north": Node(("z",), unit="g")}, "no numeric address"),
        ({"north": Node(("z",), 1, "g"), "south": Node(("y",), "1", "g")}, "as is north's"),
        ({"north": Node(("z",), 1, "g", wire=(1, 2))}, "for each of its 1 channels"),
    ],
)
def test_nodes_must_fit_their_source(nodes, told):
    load([BASE, MQTT])
    with pytest.raises(SettingError, match=told):
        load([BASE], nodes)
