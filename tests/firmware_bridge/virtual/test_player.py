import math
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import yaml

from firmware_bridge.errors import InputError
from firmware_bridge.nodes import Node
from firmware_bridge.samples import NS_PER_S, Block, Temperature
from firmware_bridge.sources import MqttSource, SerialSource
from firmware_bridge.virtual.player import MqttNodes, SerialNodes, play, play_site
from tests.broker import LocalBroker, wait_until
from tests.command import SPANWARD
from tests.firmware_bridge.bench import NODES, T0_NS, T0_S, Collector, runs, vibration

DAY_NS = 86400 * NS_PER_S


def captures(node):
    """Three trains on three days, the last ones years ahead of any gateway's clock."""
    starts_ns = [T0_NS, T0_NS + 9000 * DAY_NS, T0_NS + 9001 * DAY_NS]
    return [Block(node, t_ns, 64.0, vibration(64 * 25, seed)) for seed, t_ns in enumerate(starts_ns)]


def assert_same(heard, played, rtol):
    assert [(run.node, run.t_ns, run.rate_hz) for run in heard] == [(b.node, b.t_ns, b.rate_hz) for b in played]
    for run, block in zip(heard, played, strict=True):
        np.testing.assert_allclose(run.samples, block.samples, rtol=rtol)


def test_captures_played_through_a_broker_arrive_bit_for_bit(tmp_path):
    played, reading = captures("south"), Temperature(T0_NS, -3.25)
    played[0].samples[5, 1] = np.nan
    with LocalBroker(tmp_path) as broker:
        source = MqttSource(**broker.keys, topic="nodes/#", accept_played=True)
        with Collector(source) as heard, MqttNodes(broker.settings, ["south"]) as nodes:
            play([[reading, *played, *captures("north")]], [nodes], math.inf)
            heard.wait_for(3 * 64 * 25)
    assert_same(runs(heard.blocks), played, rtol=0)
    assert heard.temperatures == [reading]


def test_an_agent_refuses_played_payloads_by_default(tmp_path):
    with (
        LocalBroker(tmp_path) as broker,
        Collector(MqttSource(**broker.keys, topic="nodes/#")) as heard,
        MqttNodes(broker.settings) as nodes,
    ):
        play([[Temperature(T0_NS, 1.0), Block("south", T0_NS, 64.0, vibration(64))]], [nodes], math.inf)
        wait_until(lambda: heard.poll().counters.get("played") == 2)
        assert "accept_played: true" in heard.poll().problems[0]
    assert heard.events == []


def test_captures_played_into_a_pty_wait_for_the_reader_and_arrive_whole():
    played = captures("north")
    nodes = SerialNodes(None, {"north": NODES["north"]}, "m/s2")

    def run():
        with nodes:
            play([played], [nodes], math.inf)

    player = threading.Thread(target=run)
    player.start()
    with Collector(SerialSource(protocol="microstrain", port=nodes.port)) as heard:
        heard.wait_for(3 * 64 * 25)
        player.join()
    assert_same(runs(heard.blocks), played, rtol=3e-7)


def test_the_pace_is_kept_and_long_pauses_are_cut(monkeypatch):
    class Log(list):
        def send(self, event):
            self.append(round(now[0], 6))

    now, sent = [0.0], Log()
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: now.__setitem__(0, now[0] + seconds))
    play([[Block("south", T0_NS + day * DAY_NS, 64.0, vibration(128))] for day in range(2)], [sent], speed=2)
    assert sent == [0.5, 1.0, 4.0, 4.5]


def test_what_a_microstrain_node_could_not_send_is_refused():
    with pytest.raises(InputError, match="south cannot be played on a serial port"):
        SerialNodes(None, NODES, "g")
    with pytest.raises(InputError, match="100 Hz"), SerialNodes(None, {"north": NODES["north"]}, "g") as nodes:
        play([[Block("north", T0_NS, 100.0, vibration(100))]], [nodes], math.inf)


def test_replay_plays_a_recording_to_a_port_and_a_broker_whatever_the_nodes_wiring(tmp_path):
    keys = {
        "north": {"channels": ("north.z", "north.x"), "address": 7, "unit": "g", "scale": 0.5, "wire": (3, 1)},
        "south": {"channels": ("south.z",), "wire": (3,)},
    }
    nodes, samples = {name: Node(**node) for name, node in keys.items()}, vibration(192)
    site = {"site": "test", "rate_hz": 64, "unit": "m/s2", "nodes": keys}
    (tmp_path / "site.yaml").write_text(yaml.safe_dump(site))
    columns = dict(zip(["north.z", "north.x", "south.z"], samples.T, strict=True))
    np.savez(tmp_path / "train.npz", time=T0_S + np.arange(192) / 64, **columns)
    with (
        LocalBroker(tmp_path) as broker,
        Collector(MqttSource(**broker.keys, topic="nodes/#", accept_played=True), nodes) as south,
    ):
        command = [*SPANWARD, "replay", tmp_path / "site.yaml", tmp_path / "train.npz", "--speed", "inf"]
        command += ["--to-port", "new", "--to-broker", broker.url, "--mqtt-version", str(broker.version)]
        player = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        try:
            port = Path(player.stdout.readline().strip())
            with Collector(SerialSource(protocol="microstrain", port=port), nodes) as north:
                north.wait_for(192)
                south.wait_for(192)
                assert player.wait(60) == 0
        finally:
            player.kill()
            player.communicate()
    assert_same(runs(south.blocks), [Block("south", T0_NS, 64.0, samples[:, 2:])], rtol=0)
    assert_same(runs(north.blocks), [Block("north", T0_NS, 64.0, samples[:, :2] * 0.5 * 9.80665)], rtol=3e-7)


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"url": "http://127.0.0.1"}, "write it as mqtts://"),
        ({"url": "mqtt://127.0.0.1", "topic": "nodes/#"}, "without \\+ or #"),
        ({"port": "absent"}, "absent cannot be opened .No such file"),
    ],
)
def test_a_wrong_destination_is_refused_with_a_remedy(tmp_path, monkeypatch, options, told):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=told):
        play_site([], {"north": NODES["north"]}, "g", **options)
