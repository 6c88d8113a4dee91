import shutil
import subprocess
from pathlib import Path

import pytest

from tests.in_process import refusal, spanward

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
