"""What the agent remembers. Input and the messages that it caused reach the disk in one commit, or not at all."""

import logging
import os
import secrets
import shutil
import sqlite3
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby

import msgspec

from edge_agent.pipeline.messages import Alarm
from edge_agent.site import MB, Site
from edge_agent.storage import journal, tail
from edge_agent.storage.history import AuditEntry
from edge_agent.storage.journal import Chapter
from edge_agent.storage.outbox import Outbox, Posted
from edge_agent.storage.retention import Retention
from edge_agent.storage.schema import facts, is_corruption, open_to_write
from edge_agent.storage.state_folder import StateFolder
from firmware_bridge.atomic import sync
from firmware_bridge.errors import InputError

log = logging.getLogger(__name__)

# What may wait in memory while the disk refuses it.
MAX_HELD_BYTES = 64 * MB
MAX_HELD_MESSAGES = 10_000
_CHAPTER_MB = 5  # about an hour of two nodes


@dataclass(frozen=True)
class _NewChapter:
    checkpoint: bytes
    ended: Chapter


class Store:
    def __init__(self, folder: StateFolder, site: Site) -> None:
        self.database = open_to_write(folder.store)
        try:
            self.resumes = "stream" in facts(self.database)
            self.stream = _claim(self.database, folder, site.site)
            self.outbox = Outbox(self.database, self.stream)
            self.counters = Counter(dict(self.database.execute("SELECT name, value FROM counters")))
            self._tail_bytes, torn_bytes = _resume_tail(self.database, folder)
        except BaseException:
            self.database.close()
            raise
        self.counters["raw_bytes_dropped"] += torn_bytes
        self._folder = folder
        self._chapter_bytes = min(_CHAPTER_MB, site.storage.raw_mb / 2) * MB
        self.chapter = Chapter()
        self.problem: str | None = None  # why the last commit failed
        self._retention = Retention(self.database, folder, site)
        self._entries: list[bytes | _NewChapter | Posted] = []
        self._audit: list[AuditEntry] = []
        self._status: str | None = None
        self._held_bytes = 0
        self._broken = False  # input was dropped, so the journal cannot go on without a checkpoint

    def close(self) -> None:
        self.database.close()

    def last_chapter(self) -> list[journal.Record]:
        """The last checkpoint and all that followed it. The store carries on in that chapter."""
        records = list(journal.read(self.database, self._chapter_row()))
        for record in records:
            self.chapter.extend(record, len(journal.encode(record)))
        return records

    def unanswered_alarms(self) -> dict[str, Alarm]:
        """By `alarm_id`, oldest first: those that the stored messages raise and never acknowledge."""
        raised: dict[str, Alarm] = {}
        for (body,) in self.database.execute("SELECT body FROM messages WHERE type = 'alarm' ORDER BY n"):
            with suppress(msgspec.DecodeError):
                alarm = msgspec.json.decode(body, type=Alarm)
                if alarm.event == "raised":
                    raised[alarm.alarm_id] = msgspec.structs.replace(alarm, waveform=None)
                elif alarm.event == "acknowledged":
                    raised.pop(alarm.alarm_id, None)
        return raised

    def record(self, record: journal.Record) -> None:
        encoded = journal.encode(record)
        if self.problem and self._held_bytes > MAX_HELD_BYTES:
            self._drop_held()
        if isinstance(record, journal.Checkpoint):
            self._entries.append(_NewChapter(encoded, replace(self.chapter)))
            self.chapter, self._broken = Chapter(), False
        elif not self._broken:
            self._entries.append(encoded)
        self._held_bytes += len(encoded)
        self.chapter.extend(record, len(encoded))

    def post(self, message: Posted) -> None:
        self._entries.append(message)
        if self.problem and isinstance(message, Alarm):
            self.outbox.send_unstored(message)

    def audit(self, entry: AuditEntry) -> None:
        self._audit.append(entry)

    def set_status(self, status: bytes) -> None:
        self._status = status.decode()

    @property
    def wants_checkpoint(self) -> bool:
        """Often enough for a quick recovery, and seldom enough to add little to what is written."""
        return self._broken or self.chapter.input_bytes >= max(self._chapter_bytes, 4 * self.chapter.checkpoint_bytes)

    @property
    def has_messages(self) -> bool:
        """Whether a message waits for the commit."""
        return any(isinstance(entry, Posted) for entry in self._entries)

    def commit(self) -> bool:
        """Where the disk refuses, everything stays held for the next try."""
        self._append_lone_input()
        try:
            with self.database:
                self._write()
        except sqlite3.Error as error:
            if is_corruption(error) or not isinstance(error, sqlite3.OperationalError):
                raise
            self._refused(error)
            return False
        if self._entries:
            self._tail_bytes = 0
        if self.problem:
            log.info("the disk takes writes again")
        tidy = any(isinstance(entry, _NewChapter) for entry in self._entries)
        self._entries, self._audit, self._status, self._held_bytes, self.problem = [], [], None, 0, None
        self.outbox.committed()
        if tidy:
            self.counters += self._retention.tidy()
        return True

    def _append_lone_input(self) -> None:
        """Input that caused nothing needs no transaction. If the file refuses it, SQLite may still have free pages."""
        encoded = [entry for entry in self._entries if isinstance(entry, bytes)]
        if encoded and len(encoded) == len(self._entries) and not self._audit and not self.problem:
            with suppress(OSError, sqlite3.OperationalError):
                path = self._folder.tail(journal.newest_row(self.database))
                self._tail_bytes = tail.append(path, self._tail_bytes, journal.join(encoded))
                self._entries = []

    def _write(self) -> None:
        execute = self.database.execute
        if self._entries:
            self._write_entries()
        self.outbox.write_receipts()
        add_audit(self.database, self._audit)
        if self._status:
            execute("REPLACE INTO facts VALUES ('status', ?)", (self._status,))
            self.database.executemany("REPLACE INTO counters VALUES (?, ?)", self.counters.items())

    def _write_entries(self) -> None:
        execute = self.database.execute
        chapter_row, row = self._chapter_row(), journal.newest_row(self.database)
        if self._tail_bytes:
            execute("INSERT INTO tails VALUES (?, ?)", (row, self._tail_bytes))
            with suppress(OSError):
                os.truncate(self._folder.tail(row), self._tail_bytes)
        for is_input, run in groupby(self._entries, key=lambda entry: isinstance(entry, bytes)):
            entries = list(run)
            if is_input:
                journal.append(self.database, [entry for entry in entries if isinstance(entry, bytes)])
            for entry in entries:
                if isinstance(entry, _NewChapter):
                    times = entry.ended.first_ns, entry.ended.last_ns
                    execute("UPDATE chapters SET first_ns = ?, last_ns = ? WHERE n = ?", (*times, chapter_row))
                    chapter_row = journal.append(self.database, [entry.checkpoint])
                    execute("INSERT INTO chapters (n) VALUES (?)", (chapter_row,))
                elif isinstance(entry, Posted):
                    self.outbox.add(entry, chapter_row)
        if journal.newest_row(self.database) == row:
            journal.append(self.database, [])  # which ends the tail

    def _chapter_row(self) -> int:
        return self.database.execute("SELECT max(n) FROM chapters").fetchone()[0] or 0

    def _refused(self, error: sqlite3.Error) -> None:
        remedy = "check the disk and its free space"
        problem = f"the store cannot be written ({error}), so input and results wait; {remedy}"
        if not self.problem:
            log.error("%s", problem)
            for entry in self._entries:
                if isinstance(entry, Alarm):
                    self.outbox.send_unstored(entry)
        self.problem = problem
        self.counters["commits_failed"] += 1
        self.counters += self._retention.make_room()

    def _drop_held(self) -> None:
        messages = [entry for entry in self._entries if isinstance(entry, Posted)]
        cut = max(len(messages) - MAX_HELD_MESSAGES, 0)
        self._entries = [*(message for message in messages[:cut] if isinstance(message, Alarm)), *messages[cut:]]
        self.counters["raw_bytes_dropped"] += self._held_bytes
        self.counters["messages_dropped"] += len(messages) - len(self._entries)
        self._held_bytes, self._broken = 0, True


def add_audit(database: sqlite3.Connection, entries: list[AuditEntry]) -> None:
    database.executemany("INSERT INTO audit VALUES (NULL, ?, ?, ?, ?, ?)", entries)


def _resume_tail(database: sqlite3.Connection, folder: StateFolder) -> tuple[int, int]:
    """Returns the bytes kept and cut of the newest tail, and removes any file that no row needs."""
    if not folder.journal.exists():
        with suppress(OSError):
            folder.journal.mkdir()
            sync(folder.path)
    newest = folder.tail(journal.newest_row(database))
    needed = {newest, *(folder.tail(n) for (n,) in database.execute("SELECT n FROM tails"))}
    for path in set(folder.journal.glob("*")) - needed:
        path.unlink()
    return tail.cut_to_whole_frames(newest)


def _claim(database: sqlite3.Connection, folder: StateFolder, site: str) -> str:
    """Ties a new store to its site, and returns the name of its stream. A backup has none, so it starts its own."""
    known = facts(database)
    if known.get("site", site) != site:
        raise InputError(f"{folder.path}: belongs to site {known['site']}, not {site}; give each its own state_dir")
    if "stream" not in known:
        shutil.rmtree(folder.journal, ignore_errors=True)  # tails of a store that is gone
        with database:
            database.executemany("REPLACE INTO facts VALUES (?, ?)", [("site", site), ("stream", secrets.token_hex(8))])
    return facts(database)["stream"]
