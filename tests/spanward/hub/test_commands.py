import io
import json
import random
import shutil

import msgspec
import numpy as np
import pytest

from edge_agent.admin import copies
from edge_agent.admin.control import Request
from edge_agent.remote.messages import FileChunk, Order, Pull
from edge_agent.storage.models import model_files
from firmware_bridge.errors import InputError
from spanward.archive import schema
from spanward.archive.times import DAY_MS, EVER, now_ms
from spanward.hub import dispatch
from spanward.hub.commands import Commander, fetched_segment, issued_command, issued_commands, unpack_export
from spanward.pages.sources.opening import open_source
from tests.broker import wait_until
from tests.edge_agent import gateway
from tests.in_process import spanward
from tests.spanward.hub.joined import Joined
from tests.spanward.serving import post, signed_in

SWAP = Order("sensor_swap", "Anna", "new mount", "north")
BASELINE = Order("export", "Anna", content="baseline")
YEAR_S = 365 * 86400


@pytest.fixture
def joined(archive, tmp_path):
    with Joined(archive, tmp_path / "site") as joined:
        joined.report()
        yield joined


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "model"
    gateway.training().save(folder)
    return model_files(folder)


def restore(joined, backup):
    joined.close()
    shutil.rmtree(joined.site.state_dir)
    copies.restore(joined.site, backup, "Anna", "")
    joined.restart()


def test_a_command_runs_once_across_restarts_and_any_clock(joined):
    issued = joined.commander.send("test", SWAP)
    assert joined.outcome(issued).state == "done"
    for years in 0, -50, 50:
        joined.clock.date_s += years * YEAR_S
        joined.restart()
        assert joined.deliver(joined.payload(issued))["state"] == "done"
        assert joined.store.counters["commands_replayed"]
    assert joined.actions == ["sensor_swap"]


def test_a_command_cut_short_by_a_crash_is_not_run_again(joined, monkeypatch):
    issued = joined.commander.send("test", SWAP)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(joined, "run", lambda _: 1 / 0)
        joined.outcome(issued)
    joined.restart()
    assert "the gateway stopped while it ran this" in joined.outcome(issued).detail
    assert joined.actions == []


def test_a_command_waits_while_the_store_cannot_remember_it(joined):
    issued = joined.commander.send("test", SWAP)
    joined.store.database.execute("PRAGMA query_only = ON")
    assert "cannot be written" in joined.deliver(joined.payload(issued))["detail"]
    joined.store.database.execute("PRAGMA query_only = OFF")
    assert (joined.actions, joined.outcome(issued).state, joined.actions) == ([], "done", ["sensor_swap"])


@pytest.mark.parametrize("is_heard", [True, False])
def test_a_restore_does_not_let_a_command_run_again(archive, tmp_path, is_heard):
    with Joined(archive, tmp_path / "site") as joined:
        joined.store.commit()
        copies.back_up(joined.site, joined.site_file, tmp_path / "backup")
        if is_heard:
            joined.report()
        payload = joined.payload(joined.commander.send("test", SWAP))
        assert joined.deliver(payload)["state"] == "done"
        restore(joined, tmp_path / "backup")
        assert "before a restore" in joined.deliver(payload)["detail"]
        assert joined.actions == ["restore"]


def test_no_change_to_a_command_is_obeyed(joined):
    payload, rng = joined.payload(joined.commander.send("test", SWAP)), random.Random(0)
    for at in range(payload.index(b'"signature"') + 80):
        changed = payload[:at] + bytes([payload[at] ^ 1 << rng.randrange(8)]) + payload[at + 1 :]
        assert (joined.deliver(changed) or {"state": "refused"})["state"] == "refused"
    for junk in b"", b"[" * 30_000, rng.randbytes(500):
        assert [joined.deliver(junk, topic) for topic in ("command", "transfer")] == [None, None]
    assert joined.actions == []
    assert joined.deliver(payload)["state"] == "done"


@pytest.mark.parametrize(
    ("years", "synchronised", "state"), [(30, False, "done"), (-55, False, "done"), (1, True, "refused")]
)
def test_a_gateway_with_no_time_service_is_reached_whatever_its_date(joined, years, synchronised, state):
    joined.clock = gateway.SetClock(joined.clock.date_s + years * YEAR_S, synchronised)
    joined.restart()
    joined.report()
    assert joined.outcome(joined.commander.send("test", SWAP)).state == state


def test_a_command_that_was_held_back_expires_by_a_wrong_clock_too(joined, monkeypatch):
    joined.clock = gateway.SetClock(joined.clock.date_s + 30 * YEAR_S, synchronised=False)
    joined.restart()
    joined.report()
    ahead, behind = (joined.commander.send("test", SWAP) for _ in range(2))
    joined.clock.elapsed_s += 8 * 86400
    assert "it expired" in joined.deliver(joined.payload(ahead))["detail"]
    joined.clock.date_s = 0
    monkeypatch.setattr("spanward.hub.commands.now_ms", lambda: behind.issued_ms + 8 * DAY_MS)
    assert joined.deliver(joined.payload(joined.commander.send("test", SWAP)))["state"] == "done"
    assert "it expired" in joined.deliver(joined.payload(behind))["detail"]


def test_the_hub_holds_a_command_for_an_offline_gateway_until_it_expires(joined):
    joined.report(online=False)
    issued = joined.commander.send("test", SWAP)
    assert not joined.exchange()
    assert "offline" in issued_command(joined.archive.engine, issued.id).detail
    joined.hub_ahead_ms = 8 * DAY_MS
    assert (joined.outcome(issued).state, joined.actions) == ("expired", [])


def test_a_gateway_without_keys_is_sent_nothing(joined):
    joined.report(takes_commands=False)
    assert "remote.keys" in joined.outcome(joined.commander.send("test", SWAP)).detail
    assert joined.actions == []


def test_an_order_from_a_newer_hub_is_refused_whole(joined):
    class Newer(Order, frozen=True):
        only_channel: str = ""

    issued = joined.commander.send("test", Newer("sensor_swap", "Anna", "", "north", only_channel="north.z"))
    assert ("upgrade Spanward there" in joined.outcome(issued).detail, joined.actions) == (True, [])


def test_a_mistake_is_refused_before_it_is_queued(joined):
    for commander, site, remedy in (
        (Commander(joined.archive.engine, None), "test", "key new"),
        (joined.commander, "tset", "name"),
    ):
        with pytest.raises(InputError, match=remedy):
            commander.send(site, SWAP)
    assert issued_commands(joined.archive.engine) == []


@pytest.mark.parametrize("seed", range(2))
def test_files_cross_a_link_that_loses_and_repeats_and_a_gateway_that_restarts(either, tmp_path, files, seed):
    rng = random.Random(seed)
    with Joined(either, tmp_path / "site") as joined:
        joined.feed(gateway.joined(gateway.packets(205), 5))
        joined.report()
        joined.spoil = lambda payload: [payload] * rng.choices([0, 1, 2], [1, 12, 1])[0]

        def between():
            if rng.random() < 0.05 and "packing" not in issued_commands(either.engine)[0].detail:
                joined.restart()
                joined.room = rng.randrange(3000, 30_000)

        install = joined.commander.install_model("test", files, "Anna", "first")
        rollback = joined.commander.send("test", Order("model_rollback", "Anna"))
        assert joined.outcome(install, between).state == "done"
        assert "No model is in use" in joined.outcome(rollback).detail
        assert model_files(joined.site.state_dir / "models" / gateway.training().model.id) == files
        unpack_export(
            either.engine, joined.outcome(joined.commander.send("test", BASELINE), between).id, tmp_path / "out"
        )
        assert len(model_files(tmp_path / "out")) == 20
        assert model_files(tmp_path / "out") == model_files(joined.site.state_dir / "baseline")
        assert joined.actions == ["model_install", "model_rollback", "export"]


def test_a_model_that_was_changed_on_its_way_or_names_a_path_is_not_installed(joined, files, tmp_path):
    assert (
        "names the path"
        in joined.outcome(joined.commander.install_model("test", files | {"../x": b""}, "A", "")).detail
    )

    def change(payload):
        if b"chunk" not in payload[:8]:
            return [payload]
        chunk = msgspec.msgpack.decode(payload, type=FileChunk)
        return [msgspec.msgpack.encode(FileChunk(chunk.id, chunk.offset, chunk.data[::-1]))]

    joined.spoil = change
    assert (
        "not the one that was signed" in joined.outcome(joined.commander.install_model("test", files, "A", "")).detail
    )
    joined.feed(gateway.joined(gateway.packets(15), 5))
    assert "damaged on its way" in joined.outcome(joined.commander.send("test", BASELINE)).detail
    assert joined.upkeep.monitor.model is None
    assert [path for path in (joined.site.state_dir / "transfers").rglob("*") if path.is_file()] == []


def test_transfers_are_capped(archive, tmp_path):
    with Joined(archive, tmp_path / "site", transfer_mb=0.01) as joined:
        joined.feed(gateway.joined(gateway.packets(45), 5))
        joined.report()
        model = joined.commander.install_model("test", {"a": random.Random(0).randbytes(20_000)}, "Anna", "")
        exports = [joined.commander.send("test", Order("export", "A", content=each)) for each in ("period", "plain")]
        for issued in model, *exports, joined.commander.send("test", BASELINE):
            assert "remote.transfer_mb is 0.01" in joined.outcome(issued).detail
        assert joined.store.counters["commands_oversized"] == 4


def test_an_export_gives_way_to_results_and_cannot_be_pulled_for_ever(joined):
    joined.feed(gateway.joined(gateway.packets(45), 5))
    issued = joined.commander.send("test", BASELINE)
    joined.is_idle = False
    wait_until(lambda: not joined.exchange() and "has 0 of" in issued_command(joined.archive.engine, issued.id).detail)
    assert [joined.exchange() for _ in range(3)] == [False] * 3
    joined.is_idle = True
    pull = msgspec.msgpack.encode(Pull(issued.id, 0, 10**9))
    reply = next(reply for _ in range(1000) if (reply := joined.deliver(pull, "transfer")))
    assert "times over" in reply["detail"]


def test_the_oldest_exports_make_room_once_there_was_time_to_collect_them(joined, tmp_path):
    joined.feed(gateway.packets(35))
    joined.report()
    _, result = list(joined.archive.results("test", EVER))[1]
    segment = joined.outcome(joined.commander.fetch_segment("test", result.id, "Anna"))
    old, new = (joined.outcome(joined.commander.send("test", BASELINE)) for _ in range(2))
    room_bytes = 1.5 * len(fetched_segment(joined.archive.engine, new.id)[1])
    for days, kept in (6, {segment.id, old.id, new.id}), (8, {segment.id, new.id}):
        with joined.archive.engine.begin() as database:
            dispatch.remove_old_exports(database, now_ms() + days * DAY_MS, room_bytes)
            assert {row.command for row in database.execute(schema.chunks.select())} == kept
    with pytest.raises(InputError, match="within exports_mb"):
        unpack_export(joined.archive.engine, old.id, tmp_path / "out")


def test_a_segment_is_fetched_from_the_ring_or_from_what_was_kept(joined):
    batches = gateway.packets(35)
    joined.feed(batches)
    joined.report()
    _, result = list(joined.archive.results("test", EVER))[1]
    for _ in "kept", "ring":
        issued = joined.outcome(joined.commander.fetch_segment("test", result.id, "Anna"))
        name, content = fetched_segment(joined.archive.engine, issued.id)
        expected = np.concatenate([batch[1].samples[:, 0] for batch in batches[10:20]])
        np.testing.assert_allclose(np.load(io.BytesIO(content))["south.z"], expected, rtol=1e-6)
        assert (issued.subject, name[-4:]) == (result.id, ".npz")
        shutil.rmtree(joined.site.state_dir / "baseline", ignore_errors=True)


@pytest.mark.parametrize("where", ["hub", "gateway"])
def test_an_alarm_since_the_last_backup_can_be_acknowledged_after_a_restore(joined, tmp_path, where):
    joined.feed(gateway.packets(5))
    copies.back_up(joined.site, joined.site_file, tmp_path / "backup")
    joined.feed(gateway.packets(20, strikes_s=[12])[5:])
    joined.report()
    ((_, alarm_id),) = joined.commander.open_alarms()
    with pytest.raises(InputError, match="not the id of one open alarm"):
        joined.run(Request("acknowledge", subject="0" * 24))
    restore(joined, tmp_path / "backup")
    joined.report()
    if where == "hub":
        assert joined.outcome(joined.commander.acknowledge("test", alarm_id, "Anna", "seen")).state == "done"
    else:
        joined.run(Request("acknowledge", "Anna", "seen", alarm_id))
    joined.report()
    assert (joined.archive.case("test", alarm_id).events["acknowledged"].by, joined.commander.open_alarms()) == (
        "Anna",
        [],
    )
    assert "Anna had already acknowledged" in joined.run(Request("acknowledge", "Bo", "seen too", alarm_id))


def test_the_audit_trail_is_sent_once_then_on_request_and_an_idle_gateway_sends_nothing(joined):
    def sent():
        joined.sent.clear()
        for _ in range(5):
            joined.control.step(joined)
        assert all(len(body) <= joined.room for _, body in joined.sent)
        return [json.loads(body)["seq"] for _, body in joined.sent]

    joined.room = 1000
    for note in "a", "b", "é" * 2000:
        joined.run(Request("sensor_swap", "Anna", note, "north"))
    assert (sent(), sent()) == ([1, 2, 3], [])
    joined.restart()
    joined.control.audit.resend("another.audit", 1, 3)
    joined.control.audit.resend(f"{joined.store.stream}.audit", 2, 2**62)
    assert sent() == [2, 3]


def test_works_are_declared_from_the_hub_by_a_command_or_on_the_pages(joined, tmp_path):
    hub_file, place = tmp_path / "site/hub.yaml", joined.archive.engine.url.database
    hub_file.write_text(f"broker: {{url: 'mqtt://127.0.0.1:1'}}\nsigning_key_file: operator.key\ndatabase: {place}")
    spanward(
        "works", hub_file, "ballast", "--site", "test", "--from", "2024-05-02", "--until", "2024-05-03", "--note", "a"
    )
    with open_source([hub_file]) as source:
        client, form = signed_in(source), {"name": "asphalt", "from": "2024-06-01", "note": "b"}
        assert (
            "it must come after" in post(client, "/bridge/test", "/bridge/test/works", **form, until="2024-05-01").text
        )
        post(client, "/bridge/test", "/bridge/test/works", **form, until="2024-06-01")
    assert [joined.outcome(issued).detail for issued in reversed(issued_commands(joined.archive.engine))] == [
        "The works ballast are declared from 2 May 2024 until 3 May 2024.",
        "The works asphalt are declared from 1 Jun 2024 until 1 Jun 2024.",
    ]
    joined.restart()
    assert (joined.actions, list(joined.upkeep.monitor.works)) == (["works", "works"], ["ballast", "asphalt"])
