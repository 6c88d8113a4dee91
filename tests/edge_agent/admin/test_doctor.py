import json
import subprocess
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import signal

from edge_agent.admin.doctor import gateway
from edge_agent.admin.doctor.examination import examine
from edge_agent.admin.doctor.listening import Observations, listen
from edge_agent.admin.inquiry import present_status
from edge_agent.site import load_site
from edge_agent.storage.model_folder import save_model
from firmware_bridge.links.health import NodeHealth
from firmware_bridge.samples import NS_PER_S, Block, rfc3339
from firmware_bridge.virtual.player import SerialNodes
from tests.broker import LocalBroker, wait_until
from tests.command import SPANWARD
from tests.edge_agent.gateway import training, write_site
from tests.edge_agent.process import Service
from tests.firmware_bridge.bench import T0_NS, SetClock

NODES = {name: {"channels": [f"{name}.{axis}" for axis in "xyz"]} for name in ("north", "south")}
STORAGE = {"raw_mb": 1, "messages_mb": 1, "baseline_mb": 1, "alarms_mb": 1, "keep_free_mb": 1}
SOURCE = {"type": "tcp", "host": "127.0.0.1", "protocol": "json"}


def span(seconds=60, rate_hz=64, start_ns=T0_NS):
    """Two nodes on a span with two modes, the second of which moves them in opposition."""
    random = np.random.default_rng(0)
    poles = [0.98 * np.exp(2j * np.pi * hz / rate_hz) for hz in (4.1, 15.3)]
    modes = [signal.lfilter([1], np.poly([p, p.conj()]), random.normal(0, 0.003, seconds * rate_hz)) for p in poles]
    blocks = {}
    for name, shape in ("north", [1, 0.8]), ("south", [0.7, -0.9]):
        samples = random.normal(0, 0.002, (seconds * rate_hz, 3))
        samples[:, 2] += 9.81 + np.dot(shape, modes)
        pieces = enumerate(np.split(samples.astype(np.float32), seconds))
        blocks[name] = [Block(name, start_ns + second * NS_PER_S, rate_hz, piece) for second, piece in pieces]
    return blocks


def complaints(tmp_path, south=lambda blocks: blocks, synced=True, health=None, **keys):
    keys = {"nodes": NODES, "sources": [SOURCE], "storage": STORAGE} | keys
    site, blocks = load_site(write_site(tmp_path, **keys)), span()
    blocks["south"] = south(blocks["south"])
    hearing = Observations(T0_NS + 60 * NS_PER_S, blocks, links={"127.0.0.1:5000": "ok"})
    hearing.nodes = {"south": health or NodeHealth()}
    examination = examine(site, hearing, 60, SetClock(synced=synced))
    assert examination.passed == ("FAIL" not in examination.describe())
    return {(f.verdict, f.check, f.subject): f.text for f in examination.findings if f.verdict != "pass"}


def changed(change):
    return lambda blocks: [replace(block, samples=change(block.samples).astype(np.float32)) for block in blocks]


def delayed(seconds):
    return lambda blocks: [replace(block, t_ns=block.t_ns + round(seconds * NS_PER_S)) for block in blocks]


def test_a_sound_site_lacks_only_its_uplink_and_model(tmp_path):
    assert complaints(tmp_path).keys() == {("warn", "broker", "uplink"), ("warn", "model", "")}


@pytest.mark.parametrize(
    ("south", "verdict", "check", "told"),
    [
        (lambda blocks: [], "fail", "heard", "sent no samples"),
        (lambda blocks: blocks[:40], "fail", "heard", "only 40 s of samples in 60 s"),
        (lambda blocks: blocks[:20] + blocks[26:], "fail", "heard", "10.0% missing"),
        (lambda blocks: [replace(b, rate_hz=32, samples=b.samples[::2]) for b in blocks], "fail", "rate", "32.00 Hz"),
        (lambda blocks: [replace(b, rate_hz=40) for b in blocks], "fail", "rate", "declares 40 Hz but sends about 63"),
        (changed(lambda samples: samples / 9.80665), "fail", "gravity", "set unit: g"),
        (changed(lambda samples: samples * 1.2), "fail", "gravity", "11.8 m/s2, not 9.81"),
        (changed(lambda samples: samples - [0, 0, 9.81]), "warn", "gravity", "filtered out"),
        (changed(lambda samples: samples * [0, 1, 1]), "fail", "noise", "south.x: the value does not change"),
        (changed(lambda samples: samples * [50, 1, 1]), "fail", "noise", "a floor of"),
        (changed(lambda samples: np.round(samples * [30, 30, 1], 1)), "fail", "noise", "digits"),
        (changed(lambda samples: samples.clip(None, 9.85)), "fail", "clipping", "south.z"),
        (delayed(1 / 64), "fail", "synchrony", "16 ms later than north"),
        (delayed(-0.2), "fail", "synchrony", "200 ms earlier than north"),
        (delayed(28), "warn", "clock", "28 s ahead"),
        (delayed(-T0_NS / NS_PER_S), "fail", "clock", "1970-01-01"),
    ],
)
def test_each_fault_of_a_node_is_named(tmp_path, south, verdict, check, told):
    found = complaints(tmp_path, south)
    assert told in found[verdict, check, "south"]
    assert not [key for key in found if key[2] == "north"]


def test_an_upturned_node_a_flat_battery_a_wrong_clock_and_a_full_disk_are_named(tmp_path):
    full = STORAGE | {"keep_free_mb": 100_000_000}
    found = complaints(tmp_path, changed(np.negative), False, NodeHealth(battery="low"), storage=full)
    assert "+north.z, -south.z" in found["warn", "mounting", "all"]
    assert "replace the battery" in found["fail", "heard", "south"]
    assert {("fail", "clock", "gateway"), ("fail", "disk", "")} < found.keys()
    assert ("fail", "synchrony", "south") not in found


@pytest.mark.parametrize(("state", "verdict"), [("starting", "warn"), ("no_bytes", "fail"), ("unreachable", "fail")])
def test_a_thermometer_that_reports_rarely_does_not_fail_the_site(tmp_path, state, verdict):
    source = {"type": "mqtt", "url": "mqtt://127.0.0.1", "topic": "deck", "protocol": "temperature"}
    site = load_site(write_site(tmp_path, sources=[source]))
    findings = gateway.links(site, Observations(links={site.sources[0].name: state}))
    assert [finding.verdict for finding in findings if finding.check == "link"] == [verdict]


def test_a_model_of_another_site_fails(tmp_path):
    save_model(training().model, tmp_path / "model", {})
    assert "in the model and" in complaints(tmp_path, model="model")["fail", "model", ""]


def test_the_command_says_which_link_is_missing_and_leaves_no_state(tmp_path):
    with LocalBroker(tmp_path) as broker:
        port = {"type": "serial", "port": str(tmp_path / "unplugged"), "protocol": "json"}
        command = [*SPANWARD, "doctor", write_site(tmp_path, sources=[port], uplink=broker.keys), "--json"]
        done = subprocess.run([*command, "--seconds", "2"], capture_output=True)
    findings = {finding["check"]: finding for finding in json.loads(done.stdout)["findings"]}
    assert (done.returncode, findings["broker"]["verdict"], findings["heard"]["verdict"]) == (1, "pass", "fail")
    assert findings["link"]["text"].startswith("is not there; plug it in")
    assert not (tmp_path / "state").exists()


def test_beside_a_running_agent_it_reads_the_journal_and_leaves_the_port_alone(tmp_path, monkeypatch):
    nodes = {name: node | {"address": n, "unit": "g"} for n, (name, node) in enumerate(NODES.items(), 1)}
    settings = load_site(write_site(tmp_path, nodes=nodes))
    blocks = span(start_ns=(int(time.time()) - 60) * NS_PER_S)
    with SerialNodes(None, settings.nodes, "g") as base:
        source = {"type": "serial", "port": str(base.port), "protocol": "microstrain"}
        site_file = write_site(tmp_path, nodes=nodes, sources=[source])

        def meanwhile(_):
            for north, south in zip(blocks["north"], blocks["south"], strict=True):
                base.send(north)
                base.send(south)
            wait_until(lambda: present_status(site).health.nodes["south"].last_sample == rfc3339(south.end_ns))

        with Service(site_file):
            site = load_site(site_file)
            monkeypatch.setattr(
                "edge_agent.admin.doctor.listening.time", SimpleNamespace(sleep=meanwhile, time_ns=time.time_ns)
            )
            hearing = listen(site, 60)
    assert [sum(len(block.samples) for block in hearing.blocks[name]) for name in NODES] == [60 * 64] * 2
    verdicts = {finding.check: finding.verdict for finding in examine(site, hearing, 60, SetClock()).findings}
    assert [verdicts[check] for check in ("link", "heard", "gravity", "synchrony")] == ["pass"] * 4
