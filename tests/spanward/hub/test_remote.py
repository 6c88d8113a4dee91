"""A bridge run from the hub alone: a real agent, and mosquitto with the example's TLS and access list."""

import json
import re
import shutil
from contextlib import ExitStack
from pathlib import Path

import msgspec
import numpy as np
import yaml
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from edge_agent.remote.messages import Command, Order
from edge_agent.remote.signing import read_key, sign
from firmware_bridge.links.mqtt import Client
from spanward.archive import record, schema
from spanward.archive.reading import Archive
from spanward.archive.times import EVER, HOUR_MS, now_ms
from spanward.hub.settings import load_hub
from tests.broker import LocalBroker, needs_mosquitto, wait_until
from tests.edge_agent import gateway
from tests.edge_agent.process import Service
from tests.in_process import refusal, spanward
from tests.spanward.hubs import running

CONFIGS = Path(__file__).parents[3] / "configs"
HUB_FILE = """
broker: {{url: "mqtts://127.0.0.1:{port}", ca_file: ca.pem, cert_file: hub.pem, key_file: hub.key}}
signing_key_file: operator.key
pages_url: https://bridges.example.org
notify: [{{url: "{mail}", causes: [alarm]}}]
"""


def tls_config(folder):
    example = (CONFIGS / "mosquitto.conf").read_text().replace("listener 8883", "")
    return example.replace("/etc/mosquitto/certs", f"{folder}/broker").replace("/etc/mosquitto", str(CONFIGS))


def lines(*arguments):
    return [json.loads(line) for line in spanward(*arguments).splitlines()]


@needs_mosquitto
def test_from_enrolment_to_an_acknowledged_alarm_without_touching_the_gateway(tmp_path, broker, smtp, monkeypatch):
    monkeypatch.setattr(record, "SETTLE_MS", 0)
    monkeypatch.chdir(tmp_path)
    # Chunks must fit a broker's limit.
    upstream = LocalBroker(tmp_path, re.sub(r"max_packet_size \d+", "max_packet_size 40000", tls_config(tmp_path)))
    hub = tmp_path / "hub.yaml"
    hub.write_text(HUB_FILE.format(port=upstream.port, mail=smtp.url("anna@example.org")))
    spanward("key", "new", "--out", "operator.key")
    spanward("enrol", hub, "--fleet")
    enrolled = yaml.safe_load(spanward("enrol", hub, "test", "--out", "site"))
    timing = gateway.TIMING | {"stale_s": 3600}
    site_file = gateway.write_site(tmp_path / "site", sources=[gateway.mqtt_source(broker)], timing=timing, **enrolled)
    settings, place = load_hub(hub)
    archive, batches = Archive(schema.open_archive(place, create=True)), gateway.recent(445, strikes_s=[425])
    remotely = "--site", "test", "--wait", "--by", "Łukasz"

    def status():
        return archive.records()["test"].status

    with ExitStack() as stack:
        stack.callback(archive.engine.dispose)
        stack.enter_context(upstream)
        stack.enter_context(running(archive, **msgspec.structs.asdict(settings)))
        agent = stack.enter_context(Service(site_file))
        agent.wait_linked()
        gateway.publish(broker, gateway.joined(batches[:405], 5))
        wait_until(lambda: len(list(archive.results("test", EVER))) == 40)
        assert {result.state for _, result in archive.results("test", EVER)} == {"learning"}

        assert "40 baseline segments" in spanward("export", hub, *remotely, "--baseline", "--out", "baseline")
        assert [path.read_bytes() for path in sorted(Path("baseline").iterdir())] == [
            path.read_bytes() for path in sorted(agent.folder.baseline.iterdir())
        ]
        shutil.copy(site_file, "copy.yaml")
        spanward("train", "copy.yaml", "baseline", "--out", "model")
        said = spanward("model", "install", hub, "model", *remotely, "--note", "the first month")
        assert wait_until(lambda: status().model) in said

        gateway.publish(broker, batches[405:])
        ((to, subject, text),) = wait_until(lambda: smtp.mails)
        alarm_id = re.search(r"https://bridges.example.org/bridge/test#alarm-(\w+)", text)[1]
        assert (to, subject) == ("anna@example.org", "Alarm at test")
        wait_until(lambda: len(list(archive.results("test", EVER))) == 44)
        results = [result for _, result in archive.results("test", EVER)]
        assert results[40].model == status().model
        spanward("export", hub, *remotely, "--segment", results[41].id, "--out", "segment")
        (fetched,) = Path("segment").iterdir()
        sent = np.concatenate([batch[0].samples[:, 0] for batch in batches[410:420]])
        np.testing.assert_allclose(np.load(fetched)["north.z"], sent, rtol=1e-6)

        agent.kill()
        wait_until(lambda: not archive.records()["test"].online)
        assert "is queued" in spanward("ack", hub, alarm_id[:8], "--by", "Anna", "--note", "a lorry struck it")
        wait_until(lambda: "offline" in lines("commands", hub)[-1]["detail"])
        agent.start()
        answer = wait_until(lambda: archive.case("test", alarm_id).events.get("acknowledged"))
        assert (answer.by, answer.note) == ("Anna", "a lorry struck it")
        wait_until(lambda: [each["state"] for each in lines("commands", hub)] == ["done"] * 4)
        assert "there is no node 'east'" in refusal("sensor", "swap", hub, "east", *remotely, "--note", "new")
        wait_until(lambda: len(lines("audit", hub, "--site", "test")) == 4)
        assert lines("audit", hub) == [{"site": "test"} | entry for entry in lines("audit", site_file)]
        assert [each["by"] for each in lines("audit", hub)] == ["Łukasz", "Łukasz", "Łukasz", "Anna"]

        # Whoever runs the broker can send anything, as can the holder of the hub's certificate.
        def signed(key=None, note="", **changes):
            order = msgspec.Raw(msgspec.json.encode(Order("rebaseline", "nobody", note, unload=True)))
            fields = {"site": "test", "stream": status().stream, "nonce": "1", "order": order}
            fields |= {"issued_ms": now_ms() - 2 * HOUR_MS, "expires_ms": now_ms() + HOUR_MS}
            return msgspec.json.encode(sign(Command(**fields | changes), key or read_key(Path("operator.key"))))

        with archive.engine.connect() as database:
            install = database.execute(schema.commands.select().filter_by(action="model_install")).one()
        bad = {
            "forged": signed(Ed25519PrivateKey.generate()),
            "replayed": install.payload.encode(),
            "expired": signed(expires_ms=now_ms() - HOUR_MS),
            "oversized": signed(note="x" * 33_000),
            "misaddressed": signed(site="elm"),
        }
        before = agent.status()["health"]["counters"]
        client = stack.enter_context(Client(settings.broker, "other"))
        assert client.wait_connected(60)
        for kind, payload in bad.items():
            client.publish("spanward/test/command", payload).result(60)
            name = f"commands_{kind}"
            after = agent.wait_for(lambda now, name=name: now["health"]["counters"].get(name, 0) > before.get(name, 0))
        assert after["model"] in said
        assert len(lines("audit", site_file)) == 4
