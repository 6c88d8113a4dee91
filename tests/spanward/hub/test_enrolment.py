import shutil
import subprocess
import time
from pathlib import Path

import pytest
import yaml

from spanward.archive import schema
from spanward.archive.reading import Archive
from spanward.archive.times import now_ms
from spanward.hub import enrolment, notices
from spanward.hub.settings import load_hub
from tests.broker import LocalBroker, needs_mosquitto, wait_until
from tests.edge_agent import gateway
from tests.edge_agent.process import Service
from tests.in_process import refusal, spanward
from tests.spanward.hub.test_remote import HUB_FILE, tls_config
from tests.spanward.hubs import running

needs_openssl = pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")


@pytest.fixture(autouse=True)
def hub_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = "ca_file: ca.pem, cert_file: hub.pem, key_file: hub.key"
    Path("hub.yaml").write_text(f"broker: {{url: 'mqtts://broker.example.org', {files}}}")


def openssl(arguments):
    return subprocess.run(["openssl", *arguments.split()], capture_output=True).returncode == 0


@needs_openssl
def test_openssl_takes_each_certificate_for_its_own_purpose_alone():
    spanward("enrol", "hub.yaml", "--fleet", "--url", "mqtts://outside.example.org")
    assert "url: mqtts://outside" in spanward("enrol", "hub.yaml", "ash", "--url", "mqtts://outside.example.org")
    verify = "verify -x509_strict -CAfile ca.pem -purpose"
    for host in "broker", "outside":
        assert openssl(f"{verify} sslserver -verify_hostname {host}.example.org -attime 60 broker/broker.pem")
    assert openssl(f"{verify} sslclient ash/ash.pem hub.pem")
    assert not openssl(f"{verify} sslserver ash/ash.pem")


@needs_openssl
@pytest.mark.parametrize("kind", ["ec -pkeyopt ec_paramgen_curve:P-256", "rsa:2048"])
def test_an_authority_made_with_openssl_goes_on_serving(kind):
    assert openssl(f"req -x509 -newkey {kind} -nodes -keyout ca.key -out ca.pem -subj /CN=Fleet")
    spanward("enrol", "hub.yaml", "Łódź")
    assert openssl("verify -CAfile Łódź/ca.pem Łódź/Łódź.pem")


@needs_openssl
def test_an_intermediate_with_a_key_identifier_of_its_own_gives_a_chain_that_the_root_alone_verifies():
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    assert openssl(f"{new} -keyout root.key -out root.pem -subj /CN=Root")
    own = "-addext subjectKeyIdentifier=0102030405 -CA root.pem -CAkey root.key"
    assert openssl(f"{new} -keyout ca.key -out middle.pem -subj /CN=Bridges {own}")
    Path("ca.pem").write_text(Path("root.pem").read_text() + Path("middle.pem").read_text())
    spanward("enrol", "hub.yaml", "ash")
    assert openssl("verify -CAfile root.pem -untrusted ash/ash.pem ash/ash.pem")


@needs_openssl
def test_renewed_certificates_of_broker_and_hub_serve_the_gateways_that_are_enrolled(monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(enrolment, "_CERTIFICATE_DAYS", 10)
        spanward("enrol", "hub.yaml", "--fleet")
    spanward("enrol", "hub.yaml", "ash")
    broker, now_ns = load_hub(Path("hub.yaml"))[0].broker, time.time_ns()
    assert "hub.pem expires" in broker.certificate_warnings(now_ns)[0]
    spanward("enrol", "hub.yaml", "--fleet", "--renew")
    broker.check_files()
    assert broker.certificate_warnings(now_ns) == []
    later = f"verify -CAfile ash/ca.pem -attime {now_ns // 10**9 + 10**8}"
    assert openssl(f"{later} hub.pem") and not openssl(f"{later} broker/broker.pem")
    assert openssl(f"{later} -verify_hostname broker.example.org broker-renewed/broker.pem")


def test_a_bridge_that_is_enrolled_and_never_connects_is_missed():
    spanward("enrol", "hub.yaml", "--fleet")
    spanward("enrol", "hub.yaml", "ash")
    with schema.open_archive(Path("hub.db")).begin() as database:
        (notice,) = notices.silence_notices(database, now_ms() + 2000, now_ms() + 1000, ())
    assert "ash is not being watched: its gateway has not connected" in notice.text


@needs_mosquitto
def test_certificates_that_run_out_are_called_about_and_a_gateways_is_renewed_over_its_uplink(
    tmp_path, smtp, monkeypatch
):
    upstream = LocalBroker(tmp_path, tls_config(tmp_path))
    Path("hub.yaml").write_text(
        HUB_FILE.format(port=upstream.port, mail=smtp.url("a@example.org")).replace("alarm", "certificate")
    )
    spanward("key", "new", "--out", "operator.key")
    with monkeypatch.context() as patched:
        patched.setattr(enrolment, "_CERTIFICATE_DAYS", 10)
        spanward("enrol", "hub.yaml", "--fleet")
        enrolled = yaml.safe_load(spanward("enrol", "hub.yaml", "test", "--out", "site"))
    settings, place = load_hub(tmp_path / "hub.yaml")
    archive = Archive(schema.open_archive(place))
    site_file = gateway.write_site(tmp_path / "site", sources=[gateway.UNPLUGGED], **enrolled)

    def runs_out(status):
        return any("test.pem expires" in warning for warning in status["health"]["warnings"])

    with upstream, running(archive, settings.broker, notify=settings.notify), Service(site_file) as agent:
        wait_until(lambda: len(smtp.mails) >= 3 and archive.profile("test").certificate)
        told = sorted(text.split(" expires")[0].replace(str(tmp_path), "") for *_, text in smtp.mails)
        assert told == [
            "The hub: certificate /hub.pem",
            f"The hub: certificate of the broker {settings.broker.url}",
            "test: certificate /site/test.pem",
        ]
        old = archive.profile("test").certificate
        spanward("enrol", "hub.yaml", "test", "--renew")
        agent.wait_for(lambda status: not runs_out(status))
        agent.stop()
        agent.start()
        assert not runs_out(agent.wait_for(lambda status: status["health"]["links"]["uplink"] == "ok"))
        wait_until(lambda: archive.profile("test").certificate != old)


def test_keys_are_private_and_never_replaced():
    assert "--fleet" in refusal("enrol", "hub.yaml", "ash")
    commands = ["key", "new", "--out", "operator.key"], ["enrol", "hub.yaml", "--fleet"], ["enrol", "hub.yaml", "ash"]
    public, *_ = [spanward(*command) for command in commands]
    keys = {path: path.read_bytes() for path in Path().rglob("*.key")}
    assert [path.stat().st_mode & 0o777 for path in keys] == [0o600] * 5
    assert all("already exists" in refusal(*command) for command in commands)
    assert keys == {path: path.read_bytes() for path in keys}
    assert spanward("key", "show", "operator.key") == public
    assert "cannot name a site" in refusal("enrol", "hub.yaml", "spanward:hub")
    assert "not the EC or RSA key" in refusal("enrol", "hub.yaml", "elm", "--ca-key", "hub.key")
