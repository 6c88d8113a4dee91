"""The main loop, stepped by hand under a clock that the test sets."""

import json
import select
import sqlite3
import time
from contextlib import ExitStack, contextmanager

import msgspec
import pytest

from edge_agent.service.agent import Agent
from edge_agent.site import load_site
from edge_agent.storage.history import History
from edge_agent.storage.playback import journal_batches
from edge_agent.storage.store import Store
from firmware_bridge.samples import NS_PER_S, Block, rfc3339
from firmware_bridge.virtual.player import SerialNodes
from tests.broker import needs_mosquitto, wait_until
from tests.edge_agent.gateway import (
    SITE,
    START_S,
    UNPLUGGED,
    SetClock,
    assert_same,
    mqtt_source,
    packets,
    publish,
    replayed,
    stored,
    write_site,
)


class Loop:
    def __init__(self, site, resources, clock):
        self.site, self.clock, self.agent = site, clock, Agent(site, resources, clock)
        self.agent.start()

    def run(self, seconds):
        for _ in range(seconds * 2):
            self.clock.elapsed_s += 0.5
            self.agent.step()

    def take(self, condition):
        """Takes input until the status meets the condition, while the clock stands still."""
        wait_until(lambda: self.agent.step() or condition(self.agent.status()))

    def hear(self, end_s, nodes=("north", "south")):
        def heard(status):
            return all(status.health.nodes[node].last_sample == rfc3339(end_s * NS_PER_S) for node in nodes)

        self.take(heard)

    @property
    def published(self):
        return json.loads(History(self.site.state_dir).status())

    @property
    def samples_on_disk(self):
        batches = journal_batches(self.site.state_dir, self.site)
        return sum(len(event.samples) for batch in batches for event in batch if isinstance(event, Block))


@contextmanager
def looping(site_file, clock):
    """Leaving the block is a crash: nothing more is committed."""
    site = load_site(site_file)
    site.state_dir.mkdir(exist_ok=True)
    with ExitStack() as resources:
        yield Loop(site, resources, clock)


@pytest.fixture
def on_mqtt(tmp_path, broker, caplog):
    @contextmanager
    def start(clock, **keys):
        caplog.clear()
        site_file = write_site(tmp_path, sources=[mqtt_source(broker)], **keys)
        with caplog.at_level("INFO"), looping(site_file, clock) as loop:
            wait_until(lambda: caplog.text.count(" is connected") >= len(loop.site.brokers))
            yield loop

    return start


def test_the_watchdog_is_fed_at_a_fixed_pace_and_only_by_the_loop(tmp_path, notify_socket, monkeypatch):
    systemd, name = notify_socket
    monkeypatch.setenv("NOTIFY_SOCKET", name)
    monkeypatch.setenv("WATCHDOG_USEC", "150000")

    def pings():
        heard = []
        while select.select([systemd], [], [], 0)[0]:
            heard.append(systemd.recv(99))
        return heard.count(b"WATCHDOG=1")

    with looping(write_site(tmp_path, sources=[UNPLUGGED]), SetClock(START_S)) as loop:
        time.sleep(0.2)
        assert pings() == 0
        began_s = time.monotonic()
        fed = sum(loop.agent.step() or pings() for _ in range(200))
        assert 1 <= fed <= 1 + (time.monotonic() - began_s) / 0.05


def test_serial_input_is_on_disk_within_five_seconds_and_an_unplugged_port_is_no_data(tmp_path):
    north = {"north": SITE["nodes"]["north"]}
    site_file = write_site(tmp_path, nodes=north, sources=[UNPLUGGED])
    with looping(site_file, SetClock(START_S + 3)) as loop:
        with SerialNodes(None, load_site(site_file).nodes, "m/s2") as station:
            (tmp_path / "unplugged").symlink_to(station.port)
            for block, _ in packets(3):
                station.send(block)
            loop.hear(START_S + 3, north)
            assert loop.samples_on_disk == 0
            loop.run(5)
            assert loop.samples_on_disk == 3 * 64
            assert loop.published["state"] == "learning"
            (tmp_path / "unplugged").unlink()
        loop.take(lambda status: set(status.health.links.values()) == {"unreachable"})
        loop.run(60)
        assert loop.published["state"] == "no_data"
        assert loop.published["health"]["nodes"]["north"]["stale"]


@needs_mosquitto
def test_what_had_not_reached_the_disk_comes_again_from_the_broker(tmp_path, broker, on_mqtt):
    batches = packets(30)
    with on_mqtt(SetClock(START_S + 30)) as loop:
        publish(broker, batches[:4])
        loop.hear(START_S + 4)
        loop.run(5)
        publish(broker, batches[4:8])
        loop.hear(START_S + 8)
        assert loop.samples_on_disk == 2 * 4 * 64
    with on_mqtt(SetClock(START_S + 30)) as loop:
        publish(broker, batches[8:])
        loop.hear(START_S + 30)
        loop.run(5)
        assert loop.samples_on_disk == 2 * 30 * 64
    assert_same(stored(tmp_path / "site.yaml"), replayed(tmp_path / "site.yaml", batches))


def test_repeats_disorder_a_late_node_and_a_wild_stamp_change_no_result(tmp_path, broker, on_mqtt):
    batches = packets(310)
    north, south = ([[batch[node]] for batch in batches] for node in range(2))
    wild = msgspec.json.encode({"node": "north", "t": START_S + 10**8, "rate_hz": 64, "samples": [[9.8]]})
    with on_mqtt(SetClock(START_S + 310)) as loop:
        publish(broker, batches[:10])
        loop.hear(START_S + 10)
        loop.run(5)
        broker.client().publish("nodes/north", wild).result(60)
        publish(broker, [*north[10:20], *north[25:30], *north[15:]])
        loop.hear(START_S + 310, ["north"])
        loop.run(40)
        assert len(stored(tmp_path / "site.yaml")) == 1
        publish(broker, south[10:])
        loop.hear(START_S + 310)
        loop.run(5)
        counters = loop.agent.status().health.counters
    assert (counters["far_ahead"], counters["late_or_repeated_samples"]) == (1, 10 * 64)
    assert_same(stored(tmp_path / "site.yaml"), replayed(tmp_path / "site.yaml", batches))


def test_a_gateway_that_starts_in_1970_scores_by_the_nodes_time(tmp_path, broker, on_mqtt):
    with on_mqtt(SetClock(0, synchronised=False)) as loop:
        publish(broker, packets(20))
        loop.take(lambda status: loop.run(1) or status.last_seq == 2)
        assert loop.published["health"]["clock"] == "unsynced"
    assert_same(stored(tmp_path / "site.yaml"), replayed(tmp_path / "site.yaml", packets(20)))


def test_a_backlog_of_old_samples_is_scored_but_never_green(broker, on_mqtt):
    with on_mqtt(SetClock(START_S + 86400)) as loop:
        publish(broker, packets(20))
        loop.hear(START_S + 20)
        loop.run(5)
        status = loop.agent.status()
    assert (status.state, status.last_seq) == ("no_data", 2)
    assert any("arrive, but they are old" in warning for warning in status.health.warnings)


def test_the_status_carries_battery_signal_backlog_and_disk_and_repeats_every_five_minutes(broker, on_mqtt):
    packet = {"node": "north", "t": START_S, "rate_hz": 64, "samples": [[9.8]] * 64, "battery": "low", "rssi": -81}
    with on_mqtt(SetClock(START_S + 1)) as loop:
        broker.client().publish("nodes/north", msgspec.json.encode(packet)).result(60)
        loop.hear(START_S + 1, ["north"])
        loop.run(1)
        health = loop.published["health"]
        assert (health["nodes"]["north"]["battery"], health["nodes"]["north"]["rssi_dbm"]) == ("low", -81)
        assert health["disk_free_bytes"] > health["backlog"] == 0
        assert loop.published["state"] == "sensor_fault"
        loop.run(100)
        times = {loop.run(50) or loop.published["time"] for _ in range(18)}
    assert len(times) in (3, 4)


def test_upstream_hears_of_a_full_disk_and_of_an_alarm_that_cannot_be_stored(tmp_path, broker, on_mqtt, monkeypatch):
    heard = broker.listen("spanward/test/#")

    def refuse(_):
        raise sqlite3.OperationalError("database or disk is full")

    with on_mqtt(SetClock(START_S + 5), uplink=broker.keys) as loop:
        with monkeypatch.context() as patch:
            patch.setattr(Store, "_write", refuse)
            publish(broker, packets(5, strikes_s=[3]))
            wait_until(lambda: loop.run(1) or any("cannot be written" in str(m) for m in heard))
            wait_until(lambda: loop.run(1) or any(message["type"] == "alarm" for message in heard))
            assert stored(tmp_path / "site.yaml") == []
        wait_until(lambda: loop.run(1) or any(message.get("seq") for message in heard))
    early, numbered = (message for message in heard if message["type"] == "alarm")
    assert (early["stream"], early["seq"], numbered["seq"]) == ("", 0, 1)
    assert_same([early], [numbered])


def test_a_node_that_only_repeats_its_last_packet_is_silent(broker, on_mqtt):
    # With no date in its times, their age cannot give it away.
    batches = packets(2, start_s=1000)
    with on_mqtt(SetClock(START_S)) as loop:
        publish(broker, batches)
        loop.hear(1002)
        assert loop.agent.status().state == "learning"
        loop.run(70)
        publish(broker, batches[-1:])
        loop.take(lambda status: status.health.counters["packets"] == 6)
        assert loop.agent.status().state == "no_data"
