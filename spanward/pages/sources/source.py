"""An archive, with the way back to the gateways whose messages it holds."""

from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from types import MappingProxyType
from typing import Any

import msgspec
import sqlalchemy as sql

from edge_agent.pipeline.messages import Result
from edge_agent.remote.messages import Order
from edge_agent.site import Position
from edge_agent.storage.history import AuditEntry
from firmware_bridge.errors import InputError
from spanward.archive.arrival import Arrival
from spanward.archive.filing import BATCH, file_messages
from spanward.archive.reading import Archive
from spanward.archive.record import Record
from spanward.archive.schema import open_archive
from spanward.hub.commands import Issued
from spanward.pages.drawing.signals import Samples

_READ_ONLY = "a recording cannot be changed; give a site file or a hub file"


class SilenceCalls(msgspec.Struct):
    """These are of whoever stopped them."""

    by: str | None = None
    note: str = ""
    time_ms: int | None = None


class Source(Archive):
    """By itself it leads nowhere, as with a recording. InputError carries words that are fit to show on a page."""

    positions: Mapping[str, Position] = MappingProxyType({})  # in place of those in the profiles
    fetches = False  # samples have to be asked for

    def catch_up(self) -> None:
        """Takes in what is new."""

    def own_database(self) -> sql.Engine | None:
        """Where the accounts and notes are, if there are any."""
        return None

    def writable_database(self) -> sql.Engine:
        """The same, made if need be."""
        if (engine := self.own_database()) is None:
            raise InputError(_READ_ONLY)
        return engine

    def notes_changed(self) -> None:
        """A gateway then passes them on to its hub."""

    def audit(self, site: str) -> list[AuditEntry]:
        return []

    def commands(self, site: str) -> list[Issued]:
        """Newest first."""
        return []

    def command_line(self, site: str, alarm_id: str) -> list[str]:
        """What acknowledges an alarm from a shell."""
        return []

    def start_line(self) -> list[str]:
        """What starts the agent, on whose own computer the pages run."""
        return []

    def act(self, site: str, order: Order) -> str:
        """Returns what came of it."""
        raise InputError(_READ_ONLY)

    def silence_calls(self, record: Record) -> SilenceCalls | None:
        """If people are being called about this gateway's silence, or someone has stopped that."""
        return None

    def stop_calls(self, record: Record, by: str, note: str) -> None:
        raise InputError("only a hub calls people")

    def samples(self, site: str, result: Result) -> Samples:
        raise InputError("there are no samples here")

    def fetch(self, site: str, result: Result, by: str) -> None:
        """Asks the gateway for a segment's samples, unless they are here or on their way."""
        raise InputError("only a hub has to ask for samples")


def scratch_archive(path: Path) -> sql.Engine:
    """It is made anew on each start, so it spares the disk its flushes."""
    engine = open_archive(path, create=True)

    @sql.event.listens_for(engine, "connect")
    def skip_flushes(connection: Any, _: object) -> None:
        connection.execute("PRAGMA synchronous = OFF")
        connection.execute("PRAGMA journal_size_limit = 8000000")

    engine.dispose()
    return engine


def file_all(database: sql.Connection, arrivals: Iterable[Arrival]) -> None:
    remaining = iter(arrivals)
    while batch := list(islice(remaining, BATCH)):
        file_messages(database, batch)
