"""The server, and its command."""

import gzip
import http.client
import socket
import subprocess
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from spanward.archive import schema
from spanward.pages.server import make_app
from tests.command import SPANWARD
from tests.in_process import refusal
from tests.spanward.made import file, result, status, write_lines


@pytest.fixture
def fleet(archive):
    file(archive, result(1), status(), status("elm"))
    return archive


def test_pages_are_compressed_and_never_cached(fleet):
    response = make_app(fleet).test_client().get("/", headers={"Accept-Encoding": "gzip"})
    assert b"/bridge/elm" in gzip.decompress(response.data)
    assert response.cache_control.no_store
    assert response.content_security_policy.default_src == "'self'"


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
