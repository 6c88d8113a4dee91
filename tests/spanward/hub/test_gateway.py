"""With the real agent, and with the example broker."""

import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from firmware_bridge.links.mqtt import Broker, Client, Undelivered
from spanward.archive import record, schema
from spanward.archive.condition import conditions
from spanward.archive.reading import Archive
from spanward.archive.times import EVER, now_ms
from spanward.pages.sources import open_source
from tests.broker import LocalBroker, needs_mosquitto, wait_until
from tests.edge_agent import gateway
from tests.edge_agent.process import Service
from tests.in_process import spanward
from tests.spanward.hubs import running, send, stored
from tests.spanward.made import result, status
from tests.spanward.serving import get

CONFIGS = Path(__file__).parents[3] / "configs"


def test_a_late_hub_gets_all_from_a_real_agent_and_shows_what_the_gateway_does(archive, broker, tmp_path, monkeypatch):
    monkeypatch.setattr(record, "SETTLE_MS", 0)
    links = {"sources": [gateway.mqtt_source(broker)], "uplink": broker.keys, "timing": gateway.TIMING}
    site_file = gateway.write_site(tmp_path / "site", **links)
    with open_source([site_file]) as local:
        assert "never been heard" in get(local, "/").text
        with Service(site_file) as agent:
            agent.wait_linked()
            gateway.publish(broker, gateway.recent(45, strikes_s=[15]))
            wait_until(lambda: len(gateway.stored(site_file, "result")) == 4)
            (alarm_id,) = agent.wait_for(lambda status: not status["health"]["backlog"])["open_alarms"]
            assert f"spanward ack {site_file} {alarm_id}" in get(local, "/").text
            with running(archive, broker.settings):
                spanward("ack", site_file, alarm_id, "--by", "on call", "--note", "a lorry struck it")
                wait_until(lambda: len(stored(archive, "test")) == 4 and not archive.records()["test"].missing)
                wait_until(lambda: "acknowledged" in archive.case("test", alarm_id).events)
                assert list(archive.results("test", EVER)) == list(local.results("test", EVER))
                agent.stop()
                wait_until(lambda: conditions(archive, now_ms())[0].state == "no_data")
        for source in archive, local:
            assert "No data The gateway is offline" in get(source, "/").text
            assert "a lorry struck it" in get(source, "/").text
    spanward("report", site_file.parent / "state", "--out", tmp_path / "report.html")
    assert "Acknowledge by <b>on call</b>" in (tmp_path / "report.html").read_text("utf-8")


@pytest.fixture
def certificates(tmp_path):
    def make(name, common_name, *more):
        new = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={common_name}"]
        subprocess.run([*new, *files, *more], cwd=tmp_path, check=True, capture_output=True)

    make("ca", "Fleet", "-addext", "keyUsage=keyCertSign")
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    make("broker", "broker", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    make("hub", "spanward:hub", *signed)
    make("ash", "ash", *signed)
    return tmp_path


@needs_mosquitto
@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_the_example_broker_lets_a_gateway_speak_for_itself_alone(place, certificates, monkeypatch):
    monkeypatch.setattr(record, "SETTLE_MS", 0)
    example = (CONFIGS / "mosquitto.conf").read_text().replace("listener 8883", "")
    config = example.replace("/etc/mosquitto/certs", str(certificates)).replace("/etc/mosquitto", str(CONFIGS))
    archive, heard = Archive(schema.open_archive(place, create=True)), []
    with ExitStack() as stack:
        stack.callback(archive.engine.dispose)
        port = stack.enter_context(LocalBroker(certificates, config)).port

        def signed_in(name):
            files = {"ca_file": "ca.pem", "cert_file": f"{name}.pem", "key_file": f"{name}.key"}
            return Broker(url=f"mqtts://127.0.0.1:{port}", **{key: certificates / each for key, each in files.items()})

        stack.enter_context(running(archive, signed_in("hub"), postgresql=None if isinstance(place, Path) else place))
        ash = stack.enter_context(Client(signed_in("ash"), "ash", topics=["spanward/#"], on_delivery=heard.append))
        assert ash.wait_connected(60), ash.problem
        with pytest.raises(Undelivered, match="Not authorized"):
            send(ash, result(1, "elm"))
        send(ash, result(2), status(last_seq=2))
        wait_until(lambda: heard)
        assert (heard[0].topic, list(archive.records())) == ("spanward/ash/resend", ["ash"])
