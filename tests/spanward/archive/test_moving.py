import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from edge_agent.remote.messages import Audit
from firmware_bridge.errors import InputError
from spanward.archive import schema
from spanward.archive.reading import Archive
from spanward.hub.commands import Commander
from tests.in_process import refusal, spanward
from tests.spanward.made import MARCH_MS, file, result, stamp


def rows(place):
    engine = schema.open_archive(place)
    with engine.connect() as database:
        found = {name: set(database.execute(table.select())) for name, table in schema.tables.tables.items()}
    engine.dispose()
    return found


def test_one_command_moves_every_row_of_a_format_1_hub_to_postgresql(tmp_path, postgres):
    old, url, hub = tmp_path / "hub.db", postgres.new_database(), tmp_path / "hub.yaml"
    with closing(sqlite3.connect(old)) as database:
        database.executescript((Path(__file__).parent / "stored/hub-1.sql").read_text("utf-8"))
    archive = Archive(schema.open_archive(old))
    entry = {"time": stamp(MARCH_MS), "action": "backup", "by": "Łukasz", "note": "a\0b", "detail": ""}
    file(archive, *(result(n, "elm") for n in range(1, 1100)), Audit(site="ash", id="1", stream="s.a", seq=1, **entry))
    spanward("key", "new", "--out", tmp_path / "key")
    Commander(archive.engine, tmp_path / "key").install_model("ash", {"a": bytes(range(256))}, "Łukasz", "a\0b")
    archive.engine.dispose()
    hub.write_text(f"broker: {{url: 'mqtt://127.0.0.1:1'}}\npostgresql: '{url}'")
    assert "1,101 results of 2 sites" in spanward("hub", hub, "--move-from", old)
    assert rows(url) == rows(old)
    assert "already holds a fleet" in refusal("hub", hub, "--move-from", old)


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_a_database_that_is_not_utf_8_is_refused_with_the_remedy(postgres, encoding):
    with pytest.raises(InputError, match=f"{encoding}.*createdb --encoding=UTF8"):
        schema.open_archive(postgres.new_database(encoding), create=True)
