"""Sets a corrupt store aside, and starts a new one from what can still be read of it."""

import shutil
import sqlite3
import tempfile
import time
from contextlib import closing, suppress
from itertools import islice, product
from pathlib import Path

from edge_agent.site import MB
from edge_agent.storage import journal
from edge_agent.storage.schema import allow_format_1, open_to_write
from edge_agent.storage.state_folder import CORRUPT, StateFolder

# The old store stays, so the disk may not hold a second copy of everything.
_BY_WORTH = [("audit", "true"), ("messages", "type = 'alarm'"), ("messages", "queue IS NOT NULL"), ("messages", "true")]
_LEFT_FREE_BYTES = 30 * MB
_ROWS_AT_ONCE = 200


def set_aside(folder: StateFolder) -> Path:
    """Returns where it went. The new store gets a new stream, as the old one's last `seq` is in doubt."""
    aside = move_aside(folder)
    with closing(sqlite3.connect(f"{StateFolder(aside).store.resolve().as_uri()}?mode=ro", uri=True)) as old:
        salvage(old, folder)
    return aside


def move_aside(folder: StateFolder) -> Path:
    stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    aside = Path(tempfile.mkdtemp(prefix=f"{CORRUPT}{stamp}-", dir=folder.path))
    # The log goes first: a new store must never meet the old one's.
    for path in *sorted(folder.path.glob(f"{folder.store.name}*"), reverse=True), *folder.path.glob("journal"):
        path.rename(aside / path.name)
    return aside


def salvage(old: sqlite3.Connection, folder: StateFolder) -> None:
    with closing(open_to_write(folder.store)) as new:
        with new, suppress(sqlite3.DatabaseError):
            _carry_last_chapter(old, new)
        # From both ends, up to the damage.
        for (table, condition), order in product(_BY_WORTH, ["DESC", "ASC"]):
            with suppress(sqlite3.DatabaseError):
                rows = old.execute(f"SELECT * FROM {table} WHERE {condition} ORDER BY n {order}")
                while shutil.disk_usage(folder.path).free > _LEFT_FREE_BYTES and _copy_some(rows, new, table):
                    pass


def _copy_some(rows: sqlite3.Cursor, new: sqlite3.Connection, table: str) -> bool:
    """Returns whether there may be more. What was read before any damage is kept."""
    names = [column[0] for column in rows.description]
    insert = f"INSERT OR IGNORE INTO {table} VALUES ({', '.join('?' * len(names))})"
    copied = 0
    with new, suppress(sqlite3.DatabaseError):
        for row in islice(rows, _ROWS_AT_ONCE):
            # The old chapters are gone.
            new.execute(insert, [0 if name == "chapter" else value for name, value in zip(names, row, strict=True)])
            copied += 1
    return copied == _ROWS_AT_ONCE


def _carry_last_chapter(old: sqlite3.Connection, new: sqlite3.Connection) -> None:
    """Its checkpoint holds the open alarms."""
    allow_format_1(old)
    last_chapter = old.execute("SELECT max(n) FROM chapters").fetchone()[0] or 0
    for record in journal.read(old, last_chapter):
        row = journal.append(new, [journal.encode(record)])
        if isinstance(record, journal.Checkpoint):
            new.execute("INSERT INTO chapters (n) VALUES (?)", (row,))
