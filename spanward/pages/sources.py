"""Opens whatever holds messages as an archive. A gateway's or a file's are first filed in a temporary one."""

import codecs
import io
import logging
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, islice
from pathlib import Path

import sqlalchemy as sql
import yaml

from edge_agent.site import load_site
from edge_agent.storage.history import AuditEntry, History, is_state_folder
from firmware_bridge.errors import InputError
from spanward.archive.arrival import MAX_MESSAGE_BYTES, Arrival, read_message
from spanward.archive.filing import BATCH, editing, file_messages
from spanward.archive.reading import Archive
from spanward.archive.schema import cause, open_archive
from spanward.archive.times import now_ms
from spanward.hub.settings import load_hub

log = logging.getLogger(__name__)

_KINDS = "give a site file, a state folder, a hub file, a hub's database, or what spanward replay printed"


@contextmanager
def open_source(paths: Sequence[Path]) -> Iterator[Archive]:
    with ExitStack() as stack:
        archive = _open(
            paths, Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="spanward-"))) / "archive.db"
        )
        stack.callback(archive.engine.dispose)
        try:
            archive.catch_up()
            yield archive
        except sql.exc.SQLAlchemyError as error:
            raise OSError(f"the database failed: {cause(error)}") from None


def _open(paths: Sequence[Path], scratch: Path) -> Archive:
    path = paths[0]
    is_settings = path.suffix.lower() in (".yaml", ".yml")
    if not (is_settings or path.is_dir() or _is_sqlite(path)):
        engine = open_archive(scratch, create=True)
        _file_all(engine, (arrival for each in paths for arrival in _read_lines(each)))
        return Archive(engine, recorded=True)
    if len(paths) > 1:
        raise InputError(f"{path} must be the only source; only files of messages can be combined")
    if is_settings and _is_hub_file(path):
        settings, place = load_hub(path)
        return Archive(open_archive(place), retired=settings.retired)
    if is_settings:
        site = load_site(path)
        return _Gateway(site.state_dir, site.site, scratch).archive
    if not path.is_dir():
        return Archive(open_archive(path))
    if not (is_state_folder(path) and (name := History(path).site())):
        raise InputError(f"{path} is not a state folder; {_KINDS}")
    return _Gateway(path, name, scratch).archive


def _is_sqlite(path: Path) -> bool:
    if not path.is_file():  # a pipe can be read only once
        return False
    with path.open("rb") as file:
        return file.read(15) == b"SQLite format 3"


def _is_hub_file(path: Path) -> bool:
    """By its first keys alone: the loader of that kind then says what is wrong with the rest."""
    with path.open("rb") as file, suppress(yaml.YAMLError):
        for event in islice(yaml.parse(file), 1000):
            if isinstance(event, yaml.ScalarEvent) and event.value in ("broker", "site"):
                return event.value == "broker"
    return False


def _read_lines(path: Path) -> Iterator[Arrival]:
    found, arrived_ms = False, now_ms()
    with path.open("rb") as raw:
        # PowerShell's > writes UTF-16.
        is_wide = raw.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        file = io.TextIOWrapper(raw, "utf-16" if is_wide else "utf-8", errors="replace")
        for number, line in enumerate(iter(lambda: file.readline(MAX_MESSAGE_BYTES + 1), ""), 1):
            if not (text := line.removeprefix("\N{BYTE ORDER MARK}").strip()):
                continue
            try:
                yield read_message(text.encode(), arrived_ms)
            except ValueError as error:
                remedy = "mend or remove that line" if found else _KINDS
                raise InputError(f"{path}, line {number} is not a Spanward message: {error}; {remedy}") from None
            found = True
    if not found:
        raise InputError(f"{path} has no messages; spanward inspect --plot shows whether a recording has any passages")


def _file_all(engine: sql.Engine, arrivals: Iterable[Arrival]) -> None:
    remaining = iter(arrivals)
    with engine.begin() as database:
        while batch := list(islice(remaining, BATCH)):
            file_messages(database, batch)


class _Gateway:
    """Follows a state folder, which need not exist yet."""

    def __init__(self, state_dir: Path, site: str, scratch: Path) -> None:
        self._state_dir, self._site, self._history = state_dir, site, History(state_dir)
        self._read_to: dict[str, int] = {}
        self._status: str | None = None
        self._lock = threading.Lock()
        self.archive = Archive(open_archive(scratch, create=True), audit=self._audit, catch_up=self._catch_up)
        self._clear_ledgers()

    def _audit(self) -> list[AuditEntry]:
        return self._history.audit() if is_state_folder(self._state_dir) else []

    def _catch_up(self) -> None:
        with self._lock:
            if not is_state_folder(self._state_dir):
                return
            # The status first, so that every message it counts is there to be read.
            status, streams = self._history.status(), self._history.streams()
            if (status, streams) == (self._status, self._read_to):
                return
            news = [self._history.messages(stream, self._read_to.get(stream, 0)) for stream in streams]
            _file_all(
                self.archive.engine, self._read(chain(*news, [status] if status and status != self._status else []))
            )
            self._status, self._read_to = status, streams
            self._clear_ledgers()

    def _clear_ledgers(self) -> None:
        """Nothing is on its way or lost: what the store does not hold has expired."""
        with self.archive.engine.begin() as database, editing(database, [self._site], now_ms()) as records:
            records[self._site].ledgers.clear()

    def _read(self, bodies: Iterable[str]) -> Iterator[Arrival]:
        for body in bodies:
            try:
                arrival = read_message(body.encode(), now_ms(), self._site)
            except ValueError as error:
                log.warning("%s holds a message that cannot be shown: %s", self._state_dir, error)
            else:
                yield arrival
