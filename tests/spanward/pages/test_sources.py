"""The pages of a gateway, and of a replay."""

import shutil
import sqlite3
from contextlib import closing
from datetime import date

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from edge_agent.site import load_site
from edge_agent.storage.state_folder import StateFolder
from edge_agent.storage.store import Store
from firmware_bridge.links.broker import Broker
from firmware_bridge.recordings.plain import write_plain
from spanward.archive.times import EVER
from spanward.pages.notes import add_note, notes_in, withdraw_note
from spanward.pages.server import make_app
from spanward.pages.sources import open_source
from spanward.pages.sources.hub import HubSource
from spanward.pages.sources.recording import Replayed
from tests.broker import wait_until
from tests.edge_agent import gateway
from tests.edge_agent.process import Service
from tests.in_process import refusal, spanward
from tests.spanward.hubs import running
from tests.spanward.made import alarm, result
from tests.spanward.serving import Page, get, post, signed_in


def store(site_file, *messages):
    site = load_site(site_file)
    site.state_dir.mkdir(exist_ok=True)
    with closing(Store(StateFolder(site.state_dir), site)) as kept:
        for message in messages:
            kept.post(message)
        assert kept.commit()


def shown(source):
    source.catch_up()
    summed = sum(day.segments for *_, day in source.days(EVER, "test"))
    return [each.id for _, each in source.results("test", EVER)], summed, source.alarm_ids("test", EVER)


def test_the_temporary_database_holds_no_more_than_the_store(tmp_path):
    site_file = gateway.write_site(tmp_path)
    store(site_file, alarm(0), *map(result, range(1, 61)))
    with open_source([site_file]) as source:
        with closing(sqlite3.connect(tmp_path / "state/store.sqlite")) as database, database:
            database.execute("DELETE FROM messages WHERE seq <= 31")
        store(site_file, result(61))
        assert shown(source) == ([f"r{seq}" for seq in range(31, 62)], 31, [])


def test_a_new_store_in_the_same_folder_is_not_merged_with_the_old(tmp_path):
    site_file = gateway.write_site(tmp_path)
    store(site_file, alarm(0), result(1), result(2))
    with open_source([site_file]) as source:
        shutil.rmtree(tmp_path / "state")
        store(site_file, result(3))
        assert shown(source) == (["r3"], 1, [])


def test_on_a_gateway_an_operator_acknowledges_through_the_agent_and_sees_the_samples(broker, tmp_path):
    site_file = gateway.write_site(tmp_path / "my site", sources=[gateway.mqtt_source(broker)], timing=gateway.TIMING)
    batches = gateway.recent(45, strikes_s=[35])
    with open_source([site_file]) as source:
        client = signed_in(source)
        with Service(site_file) as agent:
            agent.wait_linked()
            gateway.publish(broker, batches)
            wait_until(lambda: len(gateway.stored(site_file, "result")) == 4)
            (alarm_id,) = agent.wait_for(lambda status: status["open_alarms"])["open_alarms"]
            order = {"action": "acknowledge", "subject": alarm_id, "note": "a lorry"}
            page = Page(post(client, "/bridge/test", "/bridge/test/order", **order).text)
            for words in (
                "The alarm has been acknowledged",
                "Standing, acknowledged by ada",
                "Acknowledge by ada : a lorry",
            ):
                assert words in page.text
            agent.stop()
        assert f"spanward run '{site_file}'" in Page(post(client, "/", "/bridge/test/order", **order).text).text
        samples = client.get(f"/api/bridges/test/results/{shown(source)[0][1]}/samples.json").json
        sent = np.concatenate([batch[0].samples[:, 0] for batch in batches[10:20]])
        np.testing.assert_allclose(samples["channels"]["north.z"], sent, atol=1e-6)
    assert (tmp_path / "my site/state/pages.sqlite").stat().st_mode & 0o007 == 0


@pytest.fixture
def replay(tmp_path):
    """The site file, the recording, the messages and the samples."""
    site_file = gateway.write_site(tmp_path, structure={"spans_m": [30]})
    site, recording, messages = load_site(site_file), tmp_path / "samples.npz", tmp_path / "results.jsonl"
    samples = np.random.default_rng(1).normal(0, 0.01, (40 * round(site.rate_hz), len(site.channels)))
    with write_plain(recording, site.channels) as writer:
        writer.write(gateway.START_S * 10**9, site.rate_hz, samples)
    messages.write_text(spanward("replay", site_file, recording))
    return site_file, recording, messages, samples


def test_a_replay_gets_its_drawing_and_samples_from_what_it_was_given(replay, tmp_path):
    site_file, recording, messages, samples = replay
    with open_source([messages]) as source:
        third = shown(source)[0][2]
        assert (
            "start spanward serve with --site-file and --recording" in get(source, f"/bridge/test/passage/{third}").text
        )
    with open_source([messages], Replayed(site_file, recordings=[recording])) as source:
        labels = get(source, f"/bridge/test/passage/{third}").values("aria-label", "svg")
        assert {"Nodes north, south", "Spectrum of north.z"} < {label.partition(":")[0] for label in labels}
        download = make_app(source).test_client().get(f"/api/bridges/test/results/{third}/samples.csv")
    (tmp_path / "one.csv").write_bytes(download.data)
    read = np.loadtxt(tmp_path / "one.csv", delimiter=",", skiprows=1, encoding="utf-8-sig")
    np.testing.assert_allclose(read[:, 1:], np.split(samples, 4)[2], atol=1e-7)
    assert spanward("replay", site_file, tmp_path / "one.csv").count('"type":"result"') == 1

    spanward("report", messages, "--site-file", site_file, "--out", tmp_path / "report.html")
    assert "The bridge from above" in (tmp_path / "report.html").read_text()
    assert "is of site elm" in refusal(
        "report", messages, "--site-file", gateway.write_site(tmp_path / "elm", site="elm")
    )
    assert "cannot be changed" in refusal("account", "list", messages)


def test_a_backup_carries_the_accounts_and_notes(tmp_path):
    old, new = (gateway.write_site(tmp_path / name) for name in ("old", "new"))
    store(old, result(1))
    with open_source([old]) as source:
        post(signed_in(source), "/", "/bridge/test/notes", kind="flood", first="2024-03-01", text="High water")
    spanward("backup", old, "--out", tmp_path / "backup")
    spanward("restore", new, tmp_path / "backup", "--note", "a new gateway")
    assert spanward("account", "list", new) == "operator  ada\n"
    spanward("report", new, "--out", tmp_path / "report.html")
    assert "High water" in (tmp_path / "report.html").read_text()


def test_a_note_on_a_gateway_reaches_the_hub_even_if_the_agent_was_stopped(archive, broker, tmp_path):
    site_file = gateway.write_site(tmp_path, sources=[gateway.UNPLUGGED], uplink=broker.keys, timing=gateway.TIMING)
    hub, day = HubSource(archive.engine), date(2024, 3, 1)
    with running(archive, msgspec.convert(broker.keys, Broker)), open_source([site_file]) as source:
        note = add_note(source, "test", (day, day), "flood", "Över the piers (2 m)", "ada")
        with Service(site_file) as agent:
            agent.status()
            wait_until(lambda: source.catch_up() or notes_in(hub, "test", EVER))
            assert [replace(each, written=note.written) for each in notes_in(hub, "test", EVER)] == [note]
            withdraw_note(source, "test", note.id, "bo")
            wait_until(lambda: notes_in(hub, "test", EVER)[0].withdrawn_by == "bo")
            assert len(source.audit("test")) == 2
