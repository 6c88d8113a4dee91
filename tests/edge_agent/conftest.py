import socket
import tempfile

import pytest

from tests.broker import LocalBroker


@pytest.fixture
def broker(tmp_path):
    with LocalBroker(tmp_path) as broker:
        yield broker


@pytest.fixture(params=["path", "abstract"])
def notify_socket(request):
    """systemd's end, and its name for NOTIFY_SOCKET."""
    # pytest's folders are too deep for a socket's address.
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        name = f"{'@' * (request.param == 'abstract')}{folder}/notify"
        systemd.bind(name.replace("@", "\0"))
        systemd.settimeout(60)
        yield systemd, name
