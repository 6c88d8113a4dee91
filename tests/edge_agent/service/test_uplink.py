"""The outbox against a real broker."""

import json
import signal
from contextlib import contextmanager

import pytest

from edge_agent.pipeline.messages import Result
from edge_agent.service import uplink as uplink_module
from edge_agent.service.uplink import Uplink
from firmware_bridge.links.mqtt import Client
from tests.broker import LocalBroker, needs_mosquitto, wait_until
from tests.edge_agent.gateway import joined, monitoring, packets, stored, write_site


@pytest.fixture
def store(tmp_path):
    """Holds 40 results, and an alarm that came near their end."""
    with monitoring(write_site(tmp_path, max_lateness_s=0)) as (monitor, store):
        for batch in joined(packets(400, strikes_s=[395]), 10):
            monitor.feed(batch)
        store.commit()
        yield store


@contextmanager
def connected(broker, store):
    uplink = Uplink(broker.settings, "test", store.outbox, b"{}", lambda: None)
    uplink.start()
    try:
        yield uplink
    finally:
        uplink.stop()


def pump_until(uplink, condition):
    wait_until(lambda: uplink.pump() or condition())


def test_an_alarm_goes_ahead_of_the_backlog(tmp_path, store):
    with LocalBroker(tmp_path) as broker:
        heard = broker.listen("spanward/test/#")
        with connected(broker, store) as uplink:
            pump_until(uplink, lambda: len(heard) == 41 and not store.outbox.backlog)
    assert heard == stored(tmp_path / "site.yaml", "alarm") + stored(tmp_path / "site.yaml", "result")
    store.commit()
    assert store.outbox.backlog == 0


def test_resend_is_answered_within_its_limit_and_nonsense_is_counted(tmp_path, store, monkeypatch):
    monkeypatch.setattr(uplink_module, "MAX_RESEND_A_MINUTE", 8)
    with LocalBroker(tmp_path) as broker:
        heard, hub = broker.listen("spanward/test/result"), broker.client()
        with connected(broker, store) as uplink:
            pump_until(uplink, lambda: len(heard) == 40 and not store.outbox.backlog)
            store.commit()
            requests = [{"stream": store.stream, "from": first, "to": last} for first, last in [(3, 5), (20, 10**6)]]
            nonsense = [b"[" * 900, b"\xff", b" " * 5000, b'{"stream": "x", "from": -1, "to": 1e99}']
            for payload in [*(json.dumps(request).encode() for request in [*requests, requests[0]]), *nonsense]:
                hub.publish("spanward/test/resend", payload).result(60)
            pump_until(uplink, lambda: uplink.counters["resend_requests_refused"] == 4)
            pump_until(uplink, lambda: store.commit() and len(heard) >= 48)
            assert uplink.counters["messages_resent"] == 8
    assert heard[40:] == [heard[seq - 1] for seq in (3, 4, 5, 20, 21, 22, 23, 24)]


@needs_mosquitto
def test_a_refused_message_stays_and_holds_up_no_other_kind(tmp_path, store, monkeypatch):
    access = tmp_path / "acl"
    access.write_text("topic readwrite spanward/test/result\ntopic readwrite spanward/test/resend\n")
    with (
        LocalBroker(tmp_path, f"allow_anonymous true\nacl_file {access}") as broker,
        connected(broker, store) as uplink,
    ):
        pump_until(uplink, lambda: store.outbox.backlog == 1 and uplink.problems)
        assert "access list" in uplink.problems[0]
        access.write_text("topic readwrite spanward/#\n")
        broker.restart()
        monkeypatch.setattr(uplink_module, "RETRY_REFUSED_S", 0)
        pump_until(uplink, lambda: store.outbox.backlog == 0)
        assert uplink.problems == []


@needs_mosquitto
def test_a_refused_status_is_a_problem_too(tmp_path, store):
    access = tmp_path / "acl"
    access.write_text("".join(f"topic readwrite spanward/test/{kind}\n" for kind in ("result", "alarm", "resend")))
    config = f"allow_anonymous true\nacl_file {access}"
    with LocalBroker(tmp_path, config) as broker, connected(broker, store) as uplink:
        pump_until(uplink, lambda: not store.outbox.backlog)
        assert uplink.problems == []
        uplink.send_status(b"{}")
        pump_until(uplink, lambda: uplink.problems)
        assert "access list" in uplink.problems[0]


@needs_mosquitto
def test_a_broker_that_hangs_gets_a_small_window_and_then_a_new_connection(tmp_path, store, monkeypatch):
    with LocalBroker(tmp_path) as broker, connected(broker, store) as uplink:
        heard = broker.listen("spanward/test/#")
        wait_until(lambda: uplink.connected)
        broker._process.send_signal(signal.SIGSTOP)
        try:
            with monkeypatch.context() as patch:
                sent = []
                publish = Client.publish
                patch.setattr(Client, "publish", lambda *arguments: sent.append(arguments) or publish(*arguments))
                patch.setattr(uplink_module, "ACK_TIMEOUT_S", 0.1)
                pump_until(uplink, lambda: not uplink.connected)
        finally:
            broker._process.send_signal(signal.SIGCONT)
        assert (len(sent), store.outbox.backlog) == (uplink_module.WINDOW, 41)
        pump_until(uplink, lambda: not store.outbox.backlog and len({m["id"] for m in heard if m}) == 41)
        assert uplink.connections > 1


def test_the_outbox_outlives_a_crash_with_more_than_mqtt_can_number(tmp_path):
    result = Result(site="test", group="all", id="", start="", end="", state="learning")
    with monitoring(write_site(tmp_path)) as (_, store):
        for _ in range(66_000):
            store.post(result)
        store.commit()
    with monitoring(tmp_path / "site.yaml") as (_, store):
        assert store.outbox.backlog == store.outbox.last_seq == 66_000
