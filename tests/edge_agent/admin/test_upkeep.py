"""The operator's commands, against a running agent."""

import json
import shutil
import time

import numpy as np
import pytest
from click.testing import CliRunner

from edge_agent.admin.control import Request, ask
from edge_agent.storage.models import model_files
from firmware_bridge.errors import InputError
from firmware_bridge.samples import rfc3339
from spanward.cli import main as cli
from tests.edge_agent.gateway import (
    TIMING,
    UNPLUGGED,
    mqtt_source,
    packets,
    publish,
    recent,
    stored,
    training,
    write_site,
)
from tests.edge_agent.process import Service
from tests.in_process import refusal, spanward

SIGNED = "--by", "kim", "--note", "a test"


@pytest.fixture
def agent(tmp_path, broker):
    """It has no model yet. Two lie beside its site file."""
    training(1).save(tmp_path / "first")
    training(2).save(tmp_path / "second")
    with Service(write_site(tmp_path, sources=[mqtt_source(broker)], timing=TIMING)) as agent:
        agent.wait_linked()
        yield agent


def audit(site_file):
    return [json.loads(line) for line in spanward("audit", site_file).splitlines()]


def status(site_file):
    done = CliRunner().invoke(cli.spanward, ["status", str(site_file)], catch_exceptions=False)
    return done.exit_code, done.stdout


def test_from_learning_to_a_model_of_its_own(agent, broker, tmp_path):
    site_file, batches = agent.site_file, packets(425)
    publish(broker, batches[:405])
    assert agent.wait_messages(40)["health"]["baseline_segments"] == 40
    assert {(result["state"], result["di"]) for result in stored(site_file)} == {("learning", None)}

    assert "40 baseline segments" in spanward("export", site_file, "--baseline", "--out", tmp_path / "baseline")
    spanward("train", site_file, tmp_path / "baseline", "--out", tmp_path / "model")
    spanward("model", "install", site_file, tmp_path / "model", *SIGNED)
    publish(broker, batches[405:])
    status = agent.wait_messages(42)
    # Its baseline is far short of a year, so the gateway goes on recording one.
    assert status["health"]["baseline_segments"] and status["health"]["growth"].startswith("day 0;")
    assert all(r["model"] == status["model"] and r["di_rmse"] > 0 for r in stored(site_file)[40:])


def test_a_bad_model_changes_nothing_and_a_good_one_outlives_a_kill_and_rolls_back(agent, tmp_path):
    site_file, first, second = agent.site_file, training(1).model.id, training(2).model.id
    assert "no earlier model" in refusal("model", "rollback", site_file, *SIGNED)
    spanward("model", "install", site_file, tmp_path / "first", *SIGNED)

    damaged = shutil.copytree(tmp_path / "second", tmp_path / "damaged")
    next(damaged.glob("*.onnx")).write_bytes(b"cut short")
    assert "the model is damaged" in refusal("model", "install", site_file, damaged, *SIGNED)
    with pytest.raises(InputError, match="the model is damaged"):
        ask(agent.folder, Request("model_install", files=model_files(damaged)))
    assert agent.status()["model"] == first

    assert f"{second} is in use, in place of {first}" in spanward(
        "model", "install", site_file, tmp_path / "second", *SIGNED
    )
    agent.kill()
    agent.start()
    assert agent.status()["model"] == second
    assert agent.status()["earlier_model"] == first
    spanward("model", "rollback", site_file, *SIGNED)
    with pytest.raises(InputError, match="no longer in use"):
        ask(agent.folder, Request("model_rollback", subject=second))
    assert (agent.status()["model"], agent.status()["earlier_model"]) == (first, "")
    assert [entry["action"] for entry in audit(site_file)] == ["model_install", "model_install", "model_rollback"]


def test_the_site_files_model_is_taken_only_when_it_changes(tmp_path):
    training(1).save(tmp_path / "model")
    training(2).save(tmp_path / "second")
    site_file = write_site(tmp_path, sources=[UNPLUGGED], model="model")
    with Service(site_file) as agent:
        assert agent.status()["model"] == training(1).model.id
        spanward("model", "install", site_file, tmp_path / "second", *SIGNED)
        agent.stop()
        agent.start()
        assert agent.status()["model"] == training(2).model.id
        agent.stop()

        (tmp_path / "model/manifest.json").write_text("{")
        agent.start()
        assert agent.status()["model"] == training(2).model.id
        assert "the site file's model is not used" in agent.status()["health"]["warnings"][0]


def test_an_alarm_stays_open_through_a_kill_until_it_is_acknowledged(agent, broker):
    site_file = agent.site_file
    publish(broker, recent(35, strikes_s=[3]))
    (alarm_id,) = agent.wait_messages(5)["open_alarms"]
    agent.kill()
    code, text = status(site_file)
    assert code == 1
    assert "NOT RUNNING" in text
    assert f"{alarm_id}, " in text
    assert "no agent is running" in refusal("ack", site_file, alarm_id, *SIGNED)

    agent.start()
    assert f"name one of {alarm_id}" in refusal("ack", site_file, "xyz", *SIGNED)
    spanward("ack", site_file, alarm_id[:6].upper(), "--by", "Kim Ødegård", "--note", "a lorry; no damage")
    assert agent.status()["open_alarms"] == []
    alarms = stored(site_file, "alarm")
    assert [alarm["event"] for alarm in alarms] == ["raised", "cleared", "acknowledged"]
    assert (alarms[-1]["by"], alarms[-1]["note"]) == ("Kim Ødegård", "a lorry; no damage")
    assert audit(site_file)[-1]["by"] == "Kim Ødegård"
    assert "Kim Ødegård had already acknowledged" in spanward("ack", site_file, alarm_id, *SIGNED)
    assert (audit(site_file)[-1]["note"], stored(site_file, "alarm")) == ("a test", alarms)


def test_an_acknowledgement_that_was_long_on_its_way_bears_the_time_of_the_operator(agent, broker):
    publish(broker, recent(35, strikes_s=[3]))
    (alarm_id,) = agent.wait_messages(5)["open_alarms"]
    asked_ns = (int(time.time()) - 3600) * 10**9
    ask(agent.folder, Request("acknowledge", "kim", "seen", alarm_id, asked_ns=asked_ns))
    assert stored(agent.site_file, "alarm")[-1]["time"] == rfc3339(asked_ns)
    assert f"Asked for at {rfc3339(asked_ns)}" in audit(agent.site_file)[-1]["detail"]


def test_a_new_baseline_and_a_swapped_sensor_are_on_record(agent, broker, tmp_path):
    site_file, batches = agent.site_file, packets(55)
    publish(broker, batches[:25])
    agent.wait_messages(2)
    spanward("model", "install", site_file, tmp_path / "first", *SIGNED)
    assert "name one of north, south" in refusal("sensor", "swap", site_file, "west", *SIGNED)
    assert "--note" in refusal("sensor", "swap", site_file, "north")
    spanward("sensor", "swap", site_file, "north", *SIGNED)
    spanward("rebaseline", site_file, *SIGNED)
    publish(broker, batches[25:])
    status = agent.wait_messages(5)
    assert (status["model"], status["health"]["baseline_segments"]) == (training(1).model.id, 3)
    assert len(list(agent.folder.path.glob("baseline-until-*/*.npz"))) == 2

    spanward("rebaseline", site_file, "--unload", *SIGNED)
    assert agent.status()["model"] is None
    entries = audit(site_file)
    assert [entry["action"] for entry in entries] == ["model_install", "sensor_swap", "rebaseline", "rebaseline"]
    assert all((entry["by"], entry["note"]) == ("kim", "a test") and entry["time"] for entry in entries)


def test_status_says_whether_it_works(agent, broker):
    code, text = status(agent.site_file)
    assert (code, text.splitlines()[0]) == (1, "test: NO_DATA: The bridge is not being watched.")
    assert "STALE" in text
    broker.client().publish("nodes/north", b'{"node": "\\u001b[2J", "t": 1, "rate_hz": 64, "samples": [[1]]}')
    publish(broker, recent(15))
    agent.wait_for(lambda status: status["last_seq"] and "unknown node" in str(status["health"]["warnings"]))
    code, text = status(agent.site_file)
    assert (code, text.split(": ")[1]) == (0, "LEARNING")
    assert "unknown node" in text
    assert "STALE" not in text
    assert "\x1b" not in text


def without_numbers(messages):
    return [message | {"stream": None, "seq": None} for message in messages]


def replayed_export(site_file, *arguments):
    return without_numbers(map(json.loads, spanward("replay", site_file, *arguments).splitlines()))


def test_an_export_replays_to_what_the_agent_said(agent, broker, tmp_path):
    site_file, batches = agent.site_file, packets(95, strikes_s=[43])
    publish(broker, batches[:25])
    agent.wait_messages(2)
    spanward("model", "install", site_file, tmp_path / "first", *SIGNED)
    publish(broker, batches[25:65])
    spanward("ack", site_file, agent.wait_messages(8)["open_alarms"][0], *SIGNED)
    spanward("model", "install", site_file, tmp_path / "second", *SIGNED)
    publish(broker, batches[65:])
    agent.wait_messages(12)
    said = without_numbers(stored(site_file))

    spanward("export", site_file, "--out", tmp_path / "all")
    assert replayed_export(site_file, tmp_path / "all") == said
    spanward("export", site_file, "--out", tmp_path / "late", "--from", "2024-05-01T02:01:20+02:00")
    late = replayed_export(site_file, tmp_path / "late")
    assert 1 <= len(late) < len(said)
    assert late == said[-len(late) :]
    rescored = replayed_export(site_file, tmp_path / "all", "--model", tmp_path / "second")
    assert {message["model"] for message in rescored if message["type"] == "result"} == {training(2).model.id}

    period = "--from", "2024-05-01T00:00:12", "--to", "2024-05-01T00:00:50"
    spanward("export", site_file, "--plain", "--out", tmp_path / "plain", *period)
    with np.load(next((tmp_path / "plain").glob("*.npz"))) as plain:
        assert np.array_equal(plain["south.z"], np.concatenate([south.samples[:, 0] for _, south in batches[12:50]]))

    elsewhen = refusal("export", site_file, "--out", tmp_path / "none", "--to", "2020-01-01")
    assert "it holds 2024-05-01T00:00:00.000Z to" in elsewhen
    assert "write it as 2025-03-01" in refusal("export", site_file, "--out", tmp_path / "none", "--to", "1/5/24")
    assert "already exists" in refusal("export", site_file, "--out", tmp_path / "all")
    assert not (tmp_path / "none").exists()


def test_a_backup_lets_a_new_gateway_carry_on(agent, broker, tmp_path):
    site_file, batches = agent.site_file, packets(45, strikes_s=[3])
    spanward("model", "install", site_file, tmp_path / "first", *SIGNED)
    publish(broker, batches[:20])
    old = agent.wait_messages(4)
    spanward("backup", site_file, "--out", tmp_path / "backup")
    agent.kill()

    (tmp_path / "new").mkdir()
    new_file = tmp_path / "new/site.yaml"
    shutil.copyfile(tmp_path / "backup/site.yaml", new_file)
    assert "backup of site test" in refusal(
        "restore", write_site(tmp_path / "x", site="x"), tmp_path / "backup", *SIGNED
    )
    spanward("restore", new_file, tmp_path / "backup", *SIGNED)
    assert (tmp_path / "new/state/growth.json").exists()
    assert "already holds a store" in refusal("restore", new_file, tmp_path / "backup", *SIGNED)
    with Service(new_file) as replacement:
        replacement.wait_linked()
        publish(broker, batches[20:])
        new = replacement.wait_messages(2)
    assert (new["model"], new["open_alarms"]) == (old["model"], old["open_alarms"])
    assert new["stream"] != old["stream"]
    assert new["health"]["backlog"] == 6
    assert [result["start"][17:19] for result in stored(new_file, "result")] == ["00", "10", "20", "30"]
    assert [entry["action"] for entry in audit(new_file)] == ["model_install", "restore"]


def test_a_change_of_model_never_says_that_working_sensors_send_nothing(agent, broker, tmp_path):
    site_file, batches = agent.site_file, recent(35)
    publish(broker, batches[:15])
    assert agent.wait_messages(1)["state"] == "learning"
    spanward("model", "install", site_file, tmp_path / "first", *SIGNED)
    assert agent.status()["state"] == "learning"
    publish(broker, batches[15:])
    before = agent.wait_messages(3)["state"]
    for command in ("install", site_file, tmp_path / "second"), ("rollback", site_file):
        spanward("model", *command, *SIGNED)
        assert agent.status()["state"] == before == "normal"
    spanward("works", site_file, "ballast", "--from", "2100-01-01", "--until", "2100-01-02", *SIGNED)
    assert "The works ballast are declared from 1 Jan 2100 until 2 Jan 2100." in status(site_file)[1]
