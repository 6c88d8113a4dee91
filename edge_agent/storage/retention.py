"""Keeps the store within its caps. It goes by size and never by date, since the date may be wrong."""

import shutil
import sqlite3
from collections import Counter
from contextlib import suppress

from edge_agent.site import MB, Site
from edge_agent.storage.outbox import total_bytes
from edge_agent.storage.state_folder import StateFolder
from firmware_bridge.atomic import write_atomically

# SQLite needs room in order to delete. This much is held back, and given up when something else fills the disk.
_RESERVE_BYTES = 12 * MB
# A lowered cap is reached in steps, so that the main loop goes on.
_CHAPTERS_AT_ONCE = 16
_MESSAGES_AT_ONCE = 5000


class Retention:
    def __init__(self, database: sqlite3.Connection, folder: StateFolder, site: Site) -> None:
        self._database, self._folder, self._site = database, folder, site
        self._reserve = folder.reserve

    def tidy(self) -> Counter[str]:
        """Returns the counts of what had to go."""
        if not self._disk_is_low and not self._reserve.exists():
            with suppress(OSError):
                write_atomically(self._reserve, bytes(_RESERVE_BYTES))
        return self._trim()

    def make_room(self) -> Counter[str]:
        with suppress(sqlite3.OperationalError, OSError):
            self._reserve.unlink(missing_ok=True)
            self._database.execute("PRAGMA wal_checkpoint")
        return self._trim()

    @property
    def _disk_is_low(self) -> bool:
        return shutil.disk_usage(self._folder.path).free < self._site.storage.keep_free_mb * MB

    def _trim(self) -> Counter[str]:
        dropped: Counter[str] = Counter()
        # A disk that refuses this will refuse the next commit too, which reports it.
        with suppress(sqlite3.OperationalError):
            dropped["messages_dropped"] = self._trim_messages()
            for _ in range(_CHAPTERS_AT_ONCE):
                used_bytes, free_bytes = self._page_bytes()
                over_cap = used_bytes - self._message_bytes() > self._site.storage.raw_mb * MB
                cramped = self._disk_is_low and free_bytes < _RESERVE_BYTES
                if not (over_cap or cramped) or not self._drop_oldest_chapter():
                    break
                dropped["chapters_expired" if over_cap else "chapters_dropped_for_space"] += 1
        return dropped

    def _trim_messages(self) -> int:
        """Returns how many went unsent."""
        before_bytes = total_bytes(self._database) - self._site.messages_bytes
        oldest = "SELECT n, total_bytes - length(body), queue FROM messages ORDER BY n LIMIT ?"
        last_n = unsent = 0
        for n, start_bytes, queue in self._database.execute(oldest, (_MESSAGES_AT_ONCE,)):
            if start_bytes >= before_bytes:
                break
            last_n, unsent = n, unsent + (queue is not None)
        with self._database:
            self._database.execute("DELETE FROM messages WHERE n <= ?", (last_n,))
        return unsent

    def _drop_oldest_chapter(self) -> bool:
        second = self._database.execute("SELECT n FROM chapters ORDER BY n LIMIT 1 OFFSET 1").fetchone()
        if second:
            with self._database:
                self._database.execute("DELETE FROM journal WHERE n < ?", second)
                self._database.execute("DELETE FROM chapters WHERE n < ?", second)
        return bool(second)

    def _message_bytes(self) -> int:
        first = self._database.execute("SELECT total_bytes FROM messages ORDER BY n LIMIT 1").fetchone()
        return total_bytes(self._database) - first[0] if first else 0

    def _page_bytes(self) -> tuple[int, int]:
        """In use, and free for reuse inside the file."""
        size, pages, free = (
            self._database.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_size", "page_count", "freelist_count")
        )
        return (pages - free) * size, free * size
