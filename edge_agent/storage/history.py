"""A read-only view of a state folder, an export or a backup. It is safe while the agent runs."""

import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec

from edge_agent.pipeline.messages import Alarm
from edge_agent.storage.schema import facts, open_to_read
from edge_agent.storage.state_folder import StateFolder
from firmware_bridge.errors import InputError

# Short reads: an open one keeps the agent from reusing its write-ahead log.
_PAGE = 1000


class AuditEntry(NamedTuple):
    time: str
    action: str  # such as model_install, model_rollback, rebaseline, sensor_swap, acknowledge, backup, restore
    by: str
    note: str  # why
    detail: str


def is_state_folder(path: Path) -> bool:
    return StateFolder(path).store.is_file()


class History:
    """Holds nothing open between calls, so threads may share it."""

    def __init__(self, state_dir: Path) -> None:
        self._path = StateFolder(state_dir).store

    def site(self) -> str | None:
        with reading(self._path) as database:
            return facts(database).get("site")

    def status(self) -> str | None:
        """The last `status` message as JSON. A killed agent leaves it saying `online`: judge it by its `time`."""
        with reading(self._path) as database:
            return facts(database).get("status")

    def streams(self) -> dict[str, int]:
        """The last `seq` of each stream, oldest stream first. A restore or a corrupt store starts a new one."""
        with reading(self._path) as database:
            return dict(database.execute("SELECT stream, max(seq) FROM messages GROUP BY stream ORDER BY max(n)"))

    def messages(self, stream: str | None = None, after_seq: int = 0) -> Iterator[str]:
        """Results and alarms as JSON, in order: of one stream after a `seq`, or of every stream."""
        for name in self.streams() if stream is None else [stream]:
            seq = after_seq
            while page := self._page(name, seq):
                yield from (body for _, body in page)
                seq = page[-1][0]

    def raised(self, alarm_ids: Collection[str]) -> dict[str, Alarm]:
        """The messages that raised these alarms, as far as they are still held."""
        found: dict[str, Alarm] = {}
        with reading(self._path) as database:
            for (body,) in database.execute("SELECT body FROM messages WHERE type = 'alarm' ORDER BY n DESC"):
                alarm = msgspec.json.decode(body, type=Alarm)
                if alarm.event == "raised" and alarm.alarm_id in alarm_ids:
                    found[alarm.alarm_id] = alarm
                if len(found) == len(alarm_ids):
                    break
        return found

    def audit(self) -> list[AuditEntry]:
        with reading(self._path) as database:
            rows = database.execute("SELECT time, action, who, note, detail FROM audit ORDER BY n")
            return [AuditEntry(*row) for row in rows]

    def _page(self, stream: str, after_seq: int) -> list[tuple[int, str]]:
        query = "SELECT seq, body FROM messages WHERE stream = ? AND seq > ? ORDER BY seq LIMIT ?"
        with reading(self._path) as database:
            return database.execute(query, (stream, after_seq, _PAGE)).fetchall()


@contextmanager
def reading(store: Path) -> Iterator[sqlite3.Connection]:
    """One consistent view of a store."""
    try:
        with closing(open_to_read(store)) as database:
            database.execute("BEGIN")
            yield database
    except sqlite3.Error as error:
        raise InputError(f"{store}: {error}; check the disk, and that you may read and write the folder") from None
