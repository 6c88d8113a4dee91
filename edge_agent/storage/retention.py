"""Keeps the store within its caps. It goes by size and never by date, since the date may be wrong."""

import shutil
import sqlite3
from collections import Counter
from contextlib import suppress

from edge_agent.site import MB, Site
from edge_agent.storage.journal import LAST_ROW
from edge_agent.storage.outbox import total_bytes
from edge_agent.storage.state_folder import StateFolder
from firmware_bridge.atomic import write_atomically

# SQLite needs room in order to delete. This much is held back, and given up when something else fills the disk.
_RESERVE_BYTES = 12 * MB
# A lowered cap is reached in steps, so that the main loop goes on.
_CHAPTERS_AT_ONCE = 16
_MESSAGES_AT_ONCE = 5000
_BODY_BYTES = "length(CAST(body AS BLOB))"
_TAIL_BYTES = "SELECT total(bytes) FROM tails"


class Retention:
    def __init__(self, database: sqlite3.Connection, folder: StateFolder, site: Site) -> None:
        self._database, self._folder, self._site = database, folder, site
        self._reserve = folder.reserve
        self._low_disk_cap_bytes: int | None = None  # of the raw data
        self._made_room = False

    def tidy(self) -> Counter[str]:
        """Returns the counts of what had to go."""
        if not self._disk_is_low:
            self._low_disk_cap_bytes, self._made_room = None, False
            if not self._reserve.exists():
                with suppress(OSError):
                    write_atomically(self._reserve, bytes(_RESERVE_BYTES))
        return self._trim()

    def make_room(self) -> Counter[str]:
        """Gives up the reserve and as much raw data, but only once: another program may take all that is freed."""
        with suppress(sqlite3.OperationalError, OSError):
            self._reserve.unlink(missing_ok=True)
            self._database.execute("PRAGMA wal_checkpoint")
            if not self._made_room:
                self._low_disk_cap_bytes, self._made_room = self._raw_bytes() - _RESERVE_BYTES, True
        return self._trim()

    @property
    def _disk_is_low(self) -> bool:
        return shutil.disk_usage(self._folder.path).free < self._site.storage.keep_free_mb * MB

    def _trim(self) -> Counter[str]:
        dropped: Counter[str] = Counter()
        # A disk that refuses this will refuse the next commit too, which reports it.
        with suppress(sqlite3.OperationalError, OSError):
            dropped["messages_dropped"] = self._trim_messages()
            for _ in range(_CHAPTERS_AT_ONCE):
                raw_bytes = self._raw_bytes()
                over_cap = raw_bytes > self._site.storage.raw_mb * MB
                if not (over_cap or self._outgrows_a_low_disk(raw_bytes)) or not self._drop_oldest_chapter():
                    break
                dropped["chapters_expired" if over_cap else "chapters_dropped_for_space"] += 1
        return dropped

    def _outgrows_a_low_disk(self, raw_bytes: int) -> bool:
        if not self._disk_is_low:
            return False
        if self._low_disk_cap_bytes is None:
            self._low_disk_cap_bytes = raw_bytes
        return raw_bytes > self._low_disk_cap_bytes

    def _trim_messages(self) -> int:
        """Alarms go last, and only once delivered. The newest stays, for its `seq`. Returns how many went unsent."""
        excess_bytes, unsent = self._message_bytes() - self._site.messages_bytes, 0
        for condition in "type != 'alarm'", "type = 'alarm' AND queue IS NULL":
            query = f"""SELECT n, {_BODY_BYTES}, queue FROM messages
                        WHERE {condition} AND n < (SELECT max(n) FROM messages) ORDER BY n LIMIT ?"""
            dropped = []
            for n, size, queue in self._database.execute(query, (_MESSAGES_AT_ONCE,)):
                if excess_bytes <= 0:
                    break
                dropped.append((n,))
                excess_bytes, unsent = excess_bytes - size, unsent + (queue is not None)
            with self._database:
                self._database.executemany("DELETE FROM messages WHERE n = ?", dropped)
            if excess_bytes <= 0 or len(dropped) == _MESSAGES_AT_ONCE:
                break
        return unsent

    def _drop_oldest_chapter(self) -> bool:
        second = self._database.execute("SELECT n FROM chapters ORDER BY n LIMIT 1 OFFSET 1").fetchone()
        if second:
            tails = self._database.execute("SELECT n FROM tails WHERE n < ?", second).fetchall()
            with self._database:
                for table in "journal", "chapters", "tails":
                    self._database.execute(f"DELETE FROM {table} WHERE n < ?", second)
            for (n,) in tails:
                self._folder.tail(n).unlink(missing_ok=True)
        return bool(second)

    def _message_bytes(self) -> int:
        """None is missing after the oldest that is no alarm, so only the alarms before it need be read."""
        execute, total = self._database.execute, total_bytes(self._database)
        query = f"SELECT n, total_bytes - {_BODY_BYTES} FROM messages WHERE type != 'alarm' ORDER BY n LIMIT 1"
        n, start_bytes = execute(query).fetchone() or (LAST_ROW, total)
        (alarm_bytes,) = execute(f"SELECT total({_BODY_BYTES}) FROM messages WHERE n < ?", (n,)).fetchone()
        return int(total - start_bytes + alarm_bytes)

    def _raw_bytes(self) -> int:
        size, pages, free, tail_bytes = (
            self._database.execute(query).fetchone()[0]
            for query in ("PRAGMA page_size", "PRAGMA page_count", "PRAGMA freelist_count", _TAIL_BYTES)
        )
        return int((pages - free) * size - self._message_bytes() + tail_bytes)
