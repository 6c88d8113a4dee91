"""Whole streams through the running agent, against a replay of the same samples."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

from benchmarks.chaos import OWN_MOUNTS
from edge_agent.recorded import read_batches
from edge_agent.site import load_site
from firmware_bridge.samples import parse_rfc3339
from firmware_bridge.virtual.player import MqttNodes, SerialNodes, play
from tests.broker import needs_mosquitto, wait_until
from tests.edge_agent.gateway import (
    TIMING,
    assert_same,
    mqtt_source,
    packets,
    publish,
    replayed,
    training,
    write_site,
)
from tests.edge_agent.process import Service
from trainer.baseline.training import train
from trainer.evaluation.roc import auc

AT_ONCE = float("inf")


def test_a_serial_and_an_mqtt_node_give_the_replay_through_a_restart_in_mid_segment(tmp_path, broker):
    training().save(tmp_path / "model")
    batches, heard = packets(60, strikes_s=[42]), broker.listen("spanward/test/result")
    north = {"north": load_site(write_site(tmp_path)).nodes["north"]}
    with SerialNodes(None, north, "m/s2") as station, MqttNodes(broker.settings, ["south"]) as radio:
        sources = [{"type": "serial", "port": str(station.port), "protocol": "microstrain"}, mqtt_source(broker)]
        site_file = write_site(tmp_path, sources=sources, uplink=broker.keys, model="model", timing=TIMING)
        with Service(site_file) as agent:
            agent.wait_linked()
            play(batches[:25], [station, radio], AT_ONCE)
            reached = "2024-05-01T00:00:25.000Z"
            agent.wait_for(lambda status: all(n["last_sample"] == reached for n in status["health"]["nodes"].values()))
            wait_until(lambda: len(heard) == 2)
            agent.stop()
            agent.start()
            agent.wait_linked()
            play(batches[25:], [station, radio], AT_ONCE)
            wait_until(lambda: len({result["id"] for result in heard}) == 6)
    expected = [message for message in replayed(site_file, batches, training().model) if message["type"] == "result"]
    assert_same(list({result["id"]: result for result in heard}.values()), expected)


@needs_mosquitto
def test_the_measured_frame_live_is_told_from_its_changed_state(tmp_path, broker, shared):
    frame = shared / "data/frame"
    keys = yaml.safe_load((frame / "site.yaml").read_text())
    keys |= {"sources": [mqtt_source(broker)], "uplink": broker.keys, "model": "model", "timing": {"silence_s": 1}}
    site_file = tmp_path / "site.yaml"
    site_file.write_text(yaml.safe_dump(keys))
    site = load_site(site_file)
    trained = train(site, lambda: read_batches(site, [frame / "baseline.npz"]), max_iterations=10)
    trained.save(site.model)
    intact, changed = (list(read_batches(site, [frame / name])) for name in ("intact-same.npz", "changed.npz"))
    expected = [m for m in replayed(site_file, intact + changed, trained.model) if m["type"] == "result"]

    heard = broker.listen("spanward/frame/result")
    with Service(site_file) as agent:
        agent.wait_linked()
        publish(broker, intact + changed)
        wait_until(lambda: len(heard) >= len(expected), 120)
    assert_same(heard, expected)
    is_changed = np.array([parse_rfc3339(result["start"]) >= changed[0][0].t_ns for result in heard])
    di_rmse = np.array([result["di_rmse"] for result in heard])
    assert np.bincount(is_changed).tolist() == [43, 150]
    assert auc(di_rmse[~is_changed], di_rmse[is_changed]) >= 0.99


@needs_mosquitto
def test_ten_kills_a_broker_restart_an_outage_and_a_full_disk_lose_nothing():
    try:
        subprocess.run([*OWN_MOUNTS, "mount", "-t", "tmpfs", "none", "/mnt"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("needs a mount namespace of its own")
    command = [sys.executable, "-m", "benchmarks.chaos", "--kills", "10"]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "| Kills | 10 |" in done.stdout
    assert "| Lost | 0 |" in done.stdout
