"""Who is let in, and the command."""

import gzip
import http.client
import socket
import subprocess
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from firmware_bridge.errors import InputError
from spanward.archive import schema
from spanward.pages.server import make_app, read_password
from tests.command import SPANWARD
from tests.in_process import refusal
from tests.spanward.made import file, result, status, write_lines

PASSWORD = "tolv tecken: åäö"
PATHS = "/", "/bridge/ash", "/bridge/ash/results.csv", "/static/live.js", "/nothing"


@pytest.fixture
def fleet(archive):
    file(archive, result(1), status(), status("elm"))
    return archive


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "gateway.example.org"])
def test_no_address_but_loopback_goes_without_a_password(host):
    with pytest.raises(InputError, match="--password-file"):
        read_password(host, None)


def test_the_password_is_its_file_as_an_editor_saves_it(tmp_path):
    path = tmp_path / "password"
    path.write_text(f"{PASSWORD}\r\n", "utf-8-sig")
    assert read_password("0.0.0.0", path) == PASSWORD.encode()
    path.write_text("short\n")
    with pytest.raises(InputError, match="at least 12"):
        read_password("127.0.0.1", path)


def test_every_path_asks_for_the_password(fleet):
    client = make_app(fleet, PASSWORD.encode()).test_client()
    wrong = [{}, {"auth": ("me", "")}, {"auth": (PASSWORD, PASSWORD[:-1])}, {"headers": {"Authorization": "Bearer x"}}]
    for path in PATHS:
        for attempt in wrong:
            response = client.get(path, **attempt)
            assert (response.status_code, response.www_authenticate.type) == (401, "basic")
    codes = [client.get(path, auth=("anyone", PASSWORD), buffered=True).status_code for path in PATHS]
    assert codes == [200, 200, 200, 200, 404]


@pytest.mark.parametrize(
    ("host", "code"),
    [("localhost:8064", 200), ("[::1]:8064", 200), ("127.0.0.1.example.org", 403), ("", 403)],
)
def test_without_a_password_only_this_machines_names_are_answered(fleet, host, code):
    client = make_app(fleet).test_client()
    assert client.get("/", environ_overrides={"HTTP_HOST": host}).status_code == code


def test_pages_are_compressed_and_never_cached(fleet):
    response = make_app(fleet).test_client().get("/", headers={"Accept-Encoding": "gzip"})
    assert b"/bridge/elm" in gzip.decompress(response.data)
    assert response.cache_control.no_store
    assert response.content_security_policy.default_src == "'self'"


@pytest.mark.parametrize("path", ["/bridge/oak", "/bridge/a%00", "/bridge/ash?days=-1", "/bridge/oak/results.csv"])
def test_what_is_not_there_is_not_found(fleet, path):
    assert make_app(fleet).test_client().get(path).status_code == 404


def test_a_failing_database_shows_no_state_at_all(fleet):
    schema.alarms.drop(fleet.engine)
    response = make_app(fleet).test_client().get("/bridge/ash")
    assert response.status_code == 503
    assert "nothing is known of any bridge" in response.text


def test_a_port_in_use_is_refused(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        messages = write_lines(tmp_path / "replay.jsonl", [result(1)])
        assert "another --port" in refusal("serve", messages, "--port", taken.getsockname()[1])


def test_the_command_serves_on_loopback_and_leaves_nothing_behind(tmp_path, monkeypatch):
    messages, scratch = write_lines(tmp_path / "replay.jsonl", [result(1)]), tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    with subprocess.Popen([*SPANWARD, "serve", messages, "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = urlsplit(server.stdout.readline().strip())
            assert url.hostname == "127.0.0.1"
            with closing(http.client.HTTPConnection(url.netloc)) as connection:
                connection.request("GET", "/bridge/ash")
                assert b"at the end of the recording" in connection.getresponse().read()
                connection.request("GET", "/", headers={"Host": "[:::]"})
                assert connection.getresponse().status == 403
            assert list(scratch.iterdir())
        finally:
            server.terminate()
    assert (server.returncode, list(scratch.iterdir())) == (0, [])
