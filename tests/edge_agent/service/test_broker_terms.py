"""Brokers with limits: whatever they state, and those that state nothing."""

import socket
import time

import msgspec
import numpy as np
import pytest

from edge_agent.pipeline.messages import Alarm, Explanation, Result, Waveform
from edge_agent.service import uplink as uplink_module
from edge_agent.service.abridge import abridged
from edge_agent.service.uplink import Uplink
from edge_agent.status import GroupStatus, Health, NodeStatus, Status
from firmware_bridge.links.mqtt import Broker, Client
from firmware_bridge.samples import NS_PER_S, Block
from firmware_bridge.virtual.player import MqttNodes
from tests.broker import LocalBroker, needs_mosquitto, wait_until
from tests.edge_agent.gateway import START_S, monitoring, write_site

TIME = "2024-05-01T00:00:00.000Z"


def big_alarm(name, summary="Struck."):
    channels = {f"c{at}": [0.12345 * (1 + (at == 2))] * 1000 for at in range(6)}
    return Alarm(
        site="test",
        group="all",
        id=name,
        alarm_id=name,
        cause="peak",
        event="raised",
        since=TIME,
        time=TIME,
        explanation=Explanation(summary=summary),
        waveform=Waveform(TIME, 64.0, channels),
    )


@pytest.fixture
def send(tmp_path):
    """Sends these alarms and five results through a broker with this setting, until so many have arrived."""

    def send(setting, alarms, count, version=5):
        with (
            monitoring(write_site(tmp_path)) as (_, store),
            LocalBroker(tmp_path, f"allow_anonymous true\n{setting}") as broker,
        ):
            results = [Result(site="test", group="all", id=str(n), start="", end="", state="normal") for n in range(5)]
            for message in *alarms, *results:
                store.post(message)
            store.commit()
            heard = broker.listen("spanward/test/#")
            uplink = Uplink(Broker(url=broker.url, version=version), "test", store.outbox, b"{}", lambda: None)
            uplink.start()
            try:
                wait_until(lambda: uplink.pump() or len({m["id"] for m in heard if m}) == count)
                wait_until(lambda: uplink.pump() or store.outbox.backlog == len(alarms) + 5 - count)
                uplink.send_status(b'{"id": "status"}')
                wait_until(lambda: heard[-1] == {"id": "status"})
                return {m["id"]: m for m in heard if m}, uplink.problems
            finally:
                uplink.stop()

    return send


@needs_mosquitto
@pytest.mark.parametrize(
    ("setting", "version"), [("max_packet_size", 5), ("max_packet_size", "3.1.1"), ("message_size_limit", 5)]
)
def test_an_alarm_over_the_size_limit_arrives_with_its_strongest_channel(send, monkeypatch, setting, version):
    monkeypatch.setattr(uplink_module, "_LOSSES_TO_HALVE", 1)
    heard, problems = send(f"{setting} 32768", [big_alarm("a"), big_alarm("b")], 7, version)
    assert [(list(heard[name]["waveform"]["channels"]), heard[name]["abridged"]) for name in "ab"] == [
        (["c2"], True)
    ] * 2
    assert "abridged" not in heard["0"]
    assert problems == []


@needs_mosquitto
def test_a_message_that_can_never_fit_stays_and_holds_up_no_other(send):
    heard, problems = send("max_packet_size 2000", [big_alarm("a", "x" * 3000), big_alarm("b")], 6)
    assert heard["b"]["waveform"] is None
    assert "up to 2000 bytes" in problems[0]


@needs_mosquitto
@pytest.mark.parametrize(("setting", "warning"), [("retain_available false", ""), ("max_qos 0", "only QoS 0")])
def test_everything_arrives_without_retain_or_qos_1(send, setting, warning):
    heard, problems = send(setting, [big_alarm("a")], 6)
    assert len(heard["a"]["waveform"]["channels"]) == 6
    assert [warning in problem for problem in problems] == [True] * bool(warning)


def test_a_status_that_is_cut_short_keeps_every_state():
    groups = {f"g{n}": GroupStatus(state=["normal", "no_data", "alarm"][n % 3]) for n in range(500)}
    health = Health(nodes={f"n{n}": NodeStatus() for n in range(1000)})
    whole = msgspec.json.encode(Status(site="a", online=True, time=TIME, state="alarm", groups=groups, health=health))
    short = msgspec.json.decode(abridged(whole, 1000), type=Status)
    assert (short.state, {group.state for group in short.groups.values()}) == ("alarm", {"alarm", "no_data"})


@needs_mosquitto
def test_played_packets_are_split_to_fit(tmp_path):
    samples = np.random.default_rng(0).normal(size=(640, 3)).astype(np.float32)
    with LocalBroker(tmp_path, "allow_anonymous true\nmax_packet_size 4000") as broker:
        heard = broker.listen("nodes/#")
        with MqttNodes(broker.settings) as nodes:
            nodes.send(Block("north", START_S * NS_PER_S, 64.0, samples))
        wait_until(lambda: sum(len(packet["samples"]) for packet in heard) == 640)
    assert np.array_equal(np.concatenate([packet["samples"] for packet in heard]).astype(np.float32), samples)
    assert heard[1]["t_ns"] - heard[0]["t_ns"] == len(heard[0]["samples"]) * NS_PER_S // 64


@pytest.fixture
def scripted():
    """A client of a server that answers with this CONNACK (MQTT 5.0, section 3.2), and the server's end."""
    clients, ends = [], []

    def connect(reason, properties=b"", **options):
        with socket.create_server(("127.0.0.1", 0)) as server:
            clients.append(Client(Broker(url=f"mqtt://127.0.0.1:{server.getsockname()[1]}"), "test", **options))
            clients[-1].start()
            ends.append(server.accept()[0])
        ends[-1].settimeout(60)
        ends[-1].recv(999)
        ends[-1].sendall(bytes([0x20, 3 + len(properties), 0, reason, len(properties)]) + properties)
        return clients[-1], ends[-1]

    yield connect
    for end, client in zip(ends, clients, strict=True):
        end.close()
        client.stop()


def test_no_more_are_in_flight_than_the_broker_receives(scripted):
    client, end = scripted(0, b"\x21\x00\x0a")
    assert client.wait_connected(60)
    receipts = [client.publish("t", b"x") for _ in range(17)]
    wait_until(lambda: len(end.recv(999, socket.MSG_PEEK)) >= 90)
    time.sleep(0.1)
    assert len(end.recv(999)) == 10 * 9
    end.sendall(b"\x40\x02\x00\x01")
    assert (len(end.recv(999)), receipts[0].result(60), receipts[1].done()) == (9, None, False)


def test_the_brokers_keep_alive_and_short_session_are_heeded(scripted):
    client, end = scripted(0, b"\x13\x00\x01\x11\x00\x00\x00\x3c", persistent=True)
    end.settimeout(30)
    assert end.recv(2) == b"\xc0\x00"
    assert "for only 60 s" in client.warnings[0]


@pytest.mark.parametrize(
    ("reason", "properties", "then", "words"),
    [
        (0x89, b"", b"", "(Server busy); see the broker's log"),
        (0x9D, b"\x1c\x00\x04next", b"", "(Server moved: 'next'); put its new address"),
        (0x97, b"\x1f\x00\x06unpaid", b"", "(Quota exceeded: 'unpaid'); raise"),
        (0, b"\x28\x00", b"", "a broker that has wildcards"),
        (0, b"\x2a\x00", b"", "a broker that has shared subscriptions"),
        (0, b"", b"\xe0\x02\x8e\x00", "(Session taken over); give each client its own client_id"),
    ],
)
def test_a_refusal_names_its_real_reason(scripted, caplog, reason, properties, then, words):
    _, end = scripted(reason, properties, topics=["$share/hub/a/+"])
    end.sendall(then)
    wait_until(lambda: words in caplog.text)
    assert "password" not in caplog.text
