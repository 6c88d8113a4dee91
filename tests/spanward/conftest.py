import pytest

from spanward.archive.schema import open_archive
from spanward.pages.sources.hub import HubSource
from tests.broker import LocalBroker
from tests.postgres import PG_CTL, LocalPostgres


@pytest.fixture
def broker(tmp_path):
    with LocalBroker(tmp_path) as broker:
        yield broker


@pytest.fixture(scope="session")
def postgres():
    if not PG_CTL:
        pytest.skip("needs PostgreSQL")
    with LocalPostgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def place(request, tmp_path):
    """Of an empty database of each kind."""
    return tmp_path / "hub.db" if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()


@pytest.fixture
def either(place):
    engine = open_archive(place, create=True)
    yield HubSource(engine)
    engine.dispose()


@pytest.fixture
def archive(tmp_path):
    engine = open_archive(tmp_path / "hub.db", create=True)
    yield HubSource(engine)
    engine.dispose()
