"""The layout of the store, and how it is opened."""

import sqlite3
from contextlib import closing
from pathlib import Path

from firmware_bridge.errors import InputError

FORMAT = 2

_FORMAT_1 = """
BEGIN;
-- site, stream and the last status
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL);
CREATE TABLE audit (n INTEGER PRIMARY KEY, time TEXT NOT NULL, action TEXT NOT NULL, who TEXT NOT NULL,
                    note TEXT NOT NULL, detail TEXT NOT NULL);
-- One row for each commit that held more than input. The input up to the next row is in its tail, a file.
CREATE TABLE journal (n INTEGER PRIMARY KEY, crc INTEGER NOT NULL, body BLOB NOT NULL);
-- A chapter is a checkpoint, in journal row n, and the rows up to the next. It gets its sample times when it ends.
CREATE TABLE chapters (n INTEGER PRIMARY KEY, first_ns INTEGER, last_ns INTEGER);
-- `queue` is null once the broker has the message. `total_bytes` sums the bodies up to this one.
CREATE TABLE messages (n INTEGER PRIMARY KEY, stream TEXT NOT NULL, seq INTEGER NOT NULL, type TEXT NOT NULL,
                       time TEXT NOT NULL, chapter INTEGER NOT NULL, total_bytes INTEGER NOT NULL, queue INTEGER,
                       body TEXT NOT NULL, UNIQUE (stream, seq));
CREATE INDEX outbox ON messages (queue, n) WHERE queue IS NOT NULL;
CREATE INDEX alarms ON messages (n) WHERE type = 'alarm';
PRAGMA user_version = 1;
COMMIT;
"""
# The length of the tail of journal row n, once another row follows it.
_TAILS = "TABLE tails (n INTEGER PRIMARY KEY, bytes INTEGER NOT NULL)"
# The signed commands that have run. No backup holds them: a command names its stream, and a restore starts a new one.
_COMMANDS = "TABLE commands (id TEXT PRIMARY KEY, issued_ms INTEGER NOT NULL, reply BLOB NOT NULL)"
# Each turns the format of its index into the next.
_MIGRATIONS = (_FORMAT_1, f"BEGIN; CREATE {_TAILS}; CREATE {_COMMANDS}; PRAGMA user_version = 2; COMMIT;")


class CorruptStore(sqlite3.DatabaseError):
    """Damage that SQLite itself did not notice."""


def is_corruption(error: sqlite3.Error) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return isinstance(error, CorruptStore) or code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def open_to_read(path: Path) -> sqlite3.Connection:
    if not path.is_file():
        raise InputError(f"{path.parent}: holds no {path.name}; name the state_dir of an agent that has run")
    database = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True, isolation_level=None)
    try:
        _format_of(database, path)
        allow_format_1(database)
    except BaseException:
        database.close()
        raise
    return database


def allow_format_1(database: sqlite3.Connection) -> None:
    """Lets a store be read as if it were up to date, without changing it."""
    if database.execute("PRAGMA user_version").fetchone()[0] == 1:
        database.executescript(f"PRAGMA temp_store = MEMORY; CREATE TEMP {_TAILS}")


def open_to_write(path: Path) -> sqlite3.Connection:
    """Makes the store if there is none, and brings an older one up to date."""
    with closing(sqlite3.connect(path)) as database:
        for migration in _MIGRATIONS[_format_of(database, path) :]:
            database.executescript(migration)
    database = sqlite3.connect(path)
    # FULL, because a commit is what allows an acknowledgement. Debian's default would also zero every freed page.
    database.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = OFF;"
        "PRAGMA journal_size_limit = 8000000; PRAGMA temp_store = MEMORY;"
    )
    return database


def facts(database: sqlite3.Connection) -> dict[str, str]:
    return dict(database.execute("SELECT name, value FROM facts"))


def copy_rows(rows: sqlite3.Cursor, target: sqlite3.Connection, table: str) -> None:
    target.executemany(f"INSERT OR IGNORE INTO {table} VALUES ({', '.join('?' * len(rows.description))})", rows)


def _format_of(database: sqlite3.Connection, path: Path) -> int:
    found: int = database.execute("PRAGMA user_version").fetchone()[0]
    if found > FORMAT:
        raise InputError(f"{path}: has format {found}, and this release reads up to {FORMAT}; upgrade Spanward")
    return found
