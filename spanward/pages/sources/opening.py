"""Tells what kind of source a path is, and opens it."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import sqlalchemy as sql

from edge_agent.site import load_site
from edge_agent.storage.history import History, is_state_folder
from firmware_bridge.errors import InputError
from spanward.archive.schema import cause, open_archive
from spanward.hub.settings import is_hub_file, load_hub
from spanward.pages.sources.gateway import GatewaySource
from spanward.pages.sources.hub import HubSource
from spanward.pages.sources.recording import KINDS, RecordingSource, Replayed
from spanward.pages.sources.source import Source


@contextmanager
def open_source(paths: Sequence[Path], replayed: Replayed | None = None, catch_up: bool = True) -> Iterator[Source]:
    """A gateway's or a file's messages are filed in a temporary database, which a command on accounts can spare."""
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="spanward-")))
        source = _open(paths, scratch / "archive.db", replayed)
        stack.callback(source.engine.dispose)
        try:
            if catch_up:
                source.catch_up()
            yield source
        except sql.exc.SQLAlchemyError as error:
            raise OSError(f"the database failed: {cause(error)}") from None


def _open(paths: Sequence[Path], scratch: Path, replayed: Replayed | None) -> Source:
    path = paths[0]
    is_settings = path.suffix.lower() in (".yaml", ".yml")
    if not (is_settings or path.is_dir() or _is_sqlite(path)):
        return RecordingSource(paths, scratch, replayed)
    if len(paths) > 1:
        raise InputError(f"{path} must be the only source; only files of messages can be combined")
    if replayed:
        raise InputError(f"--site-file goes with what spanward replay printed; leave it out for {path}")
    if is_settings and is_hub_file(path):
        settings, place = load_hub(path)
        return HubSource(open_archive(place), settings, path)
    if is_settings:
        site = load_site(path)
        return GatewaySource(site.state_dir, site.site, scratch, path)
    if not path.is_dir():
        return HubSource(open_archive(path))
    if not (is_state_folder(path) and (name := History(path).site())):
        raise InputError(f"{path} is not a state folder; {KINDS}")
    return GatewaySource(path, name, scratch)


def _is_sqlite(path: Path) -> bool:
    if not path.is_file():  # a pipe can be read only once
        return False
    with path.open("rb") as file:
        return file.read(15) == b"SQLite format 3"
