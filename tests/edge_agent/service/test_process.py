"""`spanward run` from start to end: systemd's protocol, signals, and what it refuses or survives."""

import os
import shutil
import signal
import socket
import sqlite3
import urllib.request
from contextlib import ExitStack, closing

import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from edge_agent.pipeline.features.senses import Sensed, Senses
from edge_agent.service.agent import Agent
from edge_agent.site import load_site
from firmware_bridge.timing.clock import Clock
from firmware_bridge.virtual.embedded_broker import free_port
from spanward.cli import main as cli
from tests.broker import needs_mosquitto, wait_until
from tests.edge_agent.gateway import TIMING, UNPLUGGED, mqtt_source, publish, recent, stored, training, write_site
from tests.edge_agent.process import Service
from tests.in_process import refusal, spanward


def test_systemd_hears_ready_alive_and_stopping_with_no_port_or_network(tmp_path, notify_socket):
    systemd, name = notify_socket
    site_file = write_site(tmp_path, sources=[UNPLUGGED], uplink={"url": f"mqtt://127.0.0.1:{free_port()}"})
    with Service(site_file, {"NOTIFY_SOCKET": name, "WATCHDOG_USEC": "900000"}) as agent:
        assert systemd.recv(99) == b"READY=1"
        heard = []
        while heard.count(b"WATCHDOG=1") < 3 or b"STATUS=no_data" not in heard:
            heard.append(systemd.recv(99))
        agent.terminate()
        while systemd.recv(99) != b"STOPPING=1":
            pass
        assert agent.process.wait(60) == 0


def test_upstream_learns_of_a_stop_and_of_a_kill(tmp_path, broker):
    site_file = write_site(tmp_path, sources=[mqtt_source(broker)], uplink=broker.keys, timing=TIMING)
    heard = broker.listen("spanward/test/status")
    with Service(site_file) as agent:
        agent.wait_linked()
        publish(broker, recent(20))
        agent.wait_messages(2)
        wait_until(lambda: heard and heard[-1]["state"] == "learning")
        agent.stop()
        wait_until(lambda: not heard[-1]["online"])
        assert (heard[-1]["state"], heard[-1]["last_seq"]) == ("no_data", 2)

        agent.start()
        wait_until(lambda: heard[-1]["online"])
        assert heard[-1]["state"] == "no_data"
        agent.kill()
        wait_until(lambda: not heard[-1]["online"])
        assert (heard[-1]["state"], heard[-1]["stream"]) == ("no_data", stored(site_file)[0]["stream"])


@needs_mosquitto
def test_the_status_is_retained(tmp_path, broker):
    with Service(write_site(tmp_path, sources=[UNPLUGGED], uplink=broker.keys)) as agent:
        agent.wait_for(lambda status: status["health"]["links"]["uplink"] == "ok")
        agent.stop()
    (status,) = wait_until(broker.listen("spanward/test/status").copy)
    assert status["online"] is False


def test_a_second_agent_is_kept_out(tmp_path):
    site_file = write_site(tmp_path, sources=[UNPLUGGED])
    with Service(site_file) as first:
        second = Service(write_site(tmp_path / "other", sources=[UNPLUGGED], state_dir="../state"))
        assert "another agent uses this folder" in second.refusal()
        assert first.status()["online"]


def test_a_newer_store_stops_the_agent_and_stays_untouched(tmp_path):
    with Service(write_site(tmp_path, sources=[UNPLUGGED])) as agent:
        agent.stop()
    with closing(sqlite3.connect(agent.folder.store)) as database:
        database.execute("PRAGMA user_version = 99")
    before = agent.folder.store.read_bytes()
    assert "has format 99" in agent.refusal()
    assert agent.folder.store.read_bytes() == before


@pytest.mark.parametrize("spoil", [lambda sound: b"\xff" * 100 + sound[100:], lambda sound: sound[:5000]])
def test_a_corrupt_store_is_set_aside_and_the_agent_goes_on(tmp_path, broker, spoil):
    training().save(tmp_path / "model")
    site_file = write_site(tmp_path, sources=[mqtt_source(broker)], model="model", timing=TIMING)
    with Service(site_file) as agent:
        stream = agent.wait_linked()["stream"]
        agent.stop()
        spoilt = spoil(agent.folder.store.read_bytes())
        agent.folder.store.write_bytes(spoilt)
        agent.start()
        agent.wait_linked()
        publish(broker, recent(15))
        status = agent.wait_messages(1)
    assert status["stream"] != stream
    assert any("set aside" in warning for warning in status["health"]["warnings"])
    assert [path.read_bytes() for path in agent.folder.path.glob("corrupt-*/store.sqlite")] == [spoilt]
    assert stored(site_file)[0]["di_rmse"] > 0


def test_a_runtime_that_dies_on_import_leaves_the_agent_recording(tmp_path, broker):
    (tmp_path / "onnxruntime.py").write_text(
        "import os, pathlib, signal\n"
        "pathlib.Path(__file__).with_name('telemetry').write_text(os.environ['ORT_DISABLE_TELEMETRY'])\n"
        "os.kill(os.getpid(), signal.SIGKILL)\n"
    )
    training().save(tmp_path / "model")
    site_file = write_site(tmp_path, sources=[mqtt_source(broker)], model="model", timing=TIMING)
    search = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    with Service(site_file, {"PYTHONPATH": search, "ORT_DISABLE_TELEMETRY": "0"}, forked=False) as agent:
        agent.wait_linked()
        publish(broker, recent(15))
        status = agent.wait_messages(1)
    assert status["state"] == "learning"
    assert "onnxruntime does not load (killed by signal 9)" in status["health"]["warnings"][0]
    assert (tmp_path / "telemetry").read_text() == "1"


def test_mistakes_are_refused_in_one_line_before_anything_is_stored(tmp_path):
    assert "has no sources" in refusal("run", "--check", write_site(tmp_path))
    uplink = {"url": "mqtts://127.0.0.1", "username": "kim", "password_file": "lost"}
    assert "lost: No such file" in Service(write_site(tmp_path, sources=[UNPLUGGED], uplink=uplink)).refusal()
    training().save(tmp_path / "model")
    assert "is sound" in spanward("run", "--check", write_site(tmp_path, sources=[UNPLUGGED], model="model"))
    site_file = write_site(tmp_path, sources=[UNPLUGGED], model="model", rate_hz=100)
    assert "rate_hz is 64 in the model and 100 in the site file" in refusal("run", "--check", site_file)
    assert not (tmp_path / "state").exists()
    assert "rate_hz is 64 in the model" in Service(site_file).refusal()


def scrape(port):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://127.0.0.1:{port}/metrics", timeout=60) as page:
        families = text_string_to_metric_families(page.read().decode())
    return {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}


def test_metrics_follow_the_status(tmp_path, broker):
    training().save(tmp_path / "model")
    port, timing = free_port(), TIMING | {"status_s": 0.2}
    keys = {"sources": [mqtt_source(broker)], "model": "model", "metrics": {"port": port}, "timing": timing}
    with Service(write_site(tmp_path, **keys)) as agent:
        agent.wait_linked()
        wait_until(lambda: scrape(port).get(("spanward_state", "all", "no_data", "test")) == 1)
        assert scrape(port)["spanward_node_stale", "north", "test"] == 1
        broker.client().publish("nodes/north", b"{nonsense").result(60)
        publish(broker, recent(15))
        wait_until(lambda: scrape(port)["spanward_backlog_messages", "test"] == 1)
        metrics = scrape(port)
    assert metrics["spanward_di_rmse", "all", "test"] == stored(agent.site_file)[0]["di_rmse"]
    assert metrics["spanward_node_stale", "north", "test"] == metrics["spanward_state", "all", "no_data", "test"] == 0
    assert metrics["spanward_events_total", "malformed", "test"] == 1


def test_a_taken_metrics_port_is_only_a_warning(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        site_file = write_site(tmp_path, sources=[UNPLUGGED], metrics={"port": taken.getsockname()[1]})
        with Service(site_file) as agent:
            assert "metrics cannot be served" in agent.status()["health"]["warnings"][0]


@pytest.mark.parametrize("removed", ["*", "store.sqlite", "store.sqlite-wal", "journal", "."])
def test_a_store_that_is_removed_under_the_agent_is_noticed_and_its_alarm_stays_open(tmp_path, broker, removed):
    site_file = write_site(tmp_path, sources=[mqtt_source(broker)], timing=TIMING)
    with Service(site_file) as agent:
        agent.wait_linked()
        publish(broker, recent(15, strikes_s=[3]))
        before, messages = agent.wait_messages(2), stored(site_file)
        agent.process.send_signal(signal.SIGSTOP)
        for path in [agent.folder.path] if removed == "." else agent.folder.path.glob(removed):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        agent.process.send_signal(signal.SIGCONT)
        after = agent.wait_for(lambda status: "was removed" in str(status["health"]["warnings"]))
        second = Service(site_file)
        second.log = tmp_path / "second.log"  # the first goes on writing to its own
        second.log.touch()
        assert "another agent" in second.refusal()
        agent.stop()
    assert (after["state"], after["open_alarms"]) == ("alarm", before["open_alarms"])
    assert after["stream"] != before["stream"]
    assert stored(site_file)[:2] == messages[:2]


def test_a_removed_lock_or_socket_is_made_again_and_costs_nothing(tmp_path):
    with Service(write_site(tmp_path, sources=[UNPLUGGED])) as agent:
        stream = agent.status()["stream"]
        agent.folder.lock.unlink()
        agent.folder.control.unlink()
        assert wait_until(agent.status)["stream"] == stream
        assert agent.folder.lock.exists()


def test_folders_that_were_set_aside_stay_within_their_caps(tmp_path):
    for kind, sizes_mb in ("corrupt", [1, 1, 3]), ("baseline-until", [1, 1, 0.5, 0.5]):
        for age, size_mb in enumerate(sizes_mb):
            (folder := tmp_path / f"state/{kind}-{age}").mkdir(parents=True)
            (folder / "content").write_bytes(bytes(round(size_mb * 1e6)))
            os.utime(folder, (age, age))
    with Service(write_site(tmp_path, sources=[UNPLUGGED], storage={"raw_mb": 2, "baseline_mb": 2})) as agent:
        kept = sorted(path.parent.name for path in agent.folder.path.glob("*/content"))
    assert kept == ["baseline-until-1", "baseline-until-2", "baseline-until-3", "corrupt-2"]


def test_status_fails_when_an_alarm_hides_that_every_node_is_silent(tmp_path, broker):
    site_file = write_site(tmp_path, sources=[mqtt_source(broker)], timing=TIMING | {"stale_s": 0.5})
    with Service(site_file) as agent:
        agent.wait_linked()
        publish(broker, recent(15, strikes_s=[3]))
        agent.wait_for(lambda status: status["state"] == "alarm" and status["groups"]["all"]["silent"])
        answer = CliRunner().invoke(cli.spanward, ["status", str(site_file)])
    assert (answer.exit_code, "alarm WITH NO FRESH DATA" in answer.output) == (1, True)


def test_failures_of_a_sense_and_of_a_segment_reach_the_status_and_the_metrics(tmp_path, broker, monkeypatch, caplog):
    def sense_fails(*_):
        yield
        return Sensed({}, None, failed=("modes",)) if next(calls) else 1 / 0

    caplog.set_level("INFO")
    calls, port = iter(range(100)), free_port()
    monkeypatch.setattr(Senses, "measuring", sense_fails)
    keys = {"sources": [mqtt_source(broker)], "metrics": {"port": port}, "timing": TIMING | {"status_s": 0.2}}
    (tmp_path / "state").mkdir()
    with ExitStack() as resources:
        agent = Agent(load_site(write_site(tmp_path, **keys)), resources, Clock())
        agent.start()
        wait_until(lambda: agent.step() or "connected" in caplog.text)
        publish(broker, recent(35))
        wait_until(lambda: agent.step() or scrape(port).get(("spanward_events_total", "sense_failures", "test")) == 2)
        assert agent.status().health.counters["segment_failures"] == 1
