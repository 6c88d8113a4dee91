import pytest

from tests.spanward.receivers import mail_server, web_server


@pytest.fixture
def hook():
    with web_server() as server:
        yield server


@pytest.fixture
def smtp(monkeypatch):
    monkeypatch.setattr("apprise.url.URLBase.throttle", lambda *_, **__: None)  # a second between mails
    with mail_server() as server:
        yield server
