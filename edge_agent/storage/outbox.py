"""Numbered messages, and which of them the broker has yet to acknowledge."""

import sqlite3
from collections.abc import Collection
from enum import IntEnum
from typing import NamedTuple

import msgspec

from edge_agent.pipeline.messages import Alarm, Result

Posted = Result | Alarm  # each has `stream` and `seq`, and its tag names its topic


class Queue(IntEnum):
    """In order of sending."""

    ALARMS = 0
    RESULTS = 1
    RESENT = 2


class Queued(NamedTuple):
    n: int  # its row, or below 0 if it has none
    type: str
    body: str


class Outbox:
    """Changes wait in memory and join the store's next commit, which saves the disk a write for each."""

    def __init__(self, database: sqlite3.Connection, stream: str) -> None:
        self._database, self._stream = database, stream
        self._receipts: dict[int, Queue | None] = {}
        self._unstored: dict[int, Queued] = {}
        self._unstored_count = 0
        self._exhausted: set[Queue] = set()  # found empty since the last commit, which spares an idle loop the query

    @property
    def first_seq(self) -> int:
        """From here on none is missing. Older alarms may be held too."""
        query = "SELECT seq FROM messages WHERE stream = ? AND type != 'alarm' ORDER BY seq LIMIT 1"
        (first,) = self._database.execute(query, (self._stream,)).fetchone() or (self.last_seq,)
        query = "SELECT 1 FROM messages WHERE stream = ? AND seq = ?"
        while self._database.execute(query, (self._stream, first - 1)).fetchone():
            first -= 1
        return int(first)

    @property
    def last_seq(self) -> int:
        query = "SELECT max(seq) FROM messages WHERE stream = ?"
        return self._database.execute(query, (self._stream,)).fetchone()[0] or 0

    @property
    def backlog(self) -> int:
        queued: int = self._database.execute("SELECT count(*) FROM messages WHERE queue IS NOT NULL").fetchone()[0]
        return max(queued + sum(-1 if queue is None else 1 for queue in self._receipts.values()), 0)

    def add(self, message: Posted, chapter: int) -> None:
        """Inside a transaction."""
        seq = self.last_seq + 1
        body = msgspec.json.encode(msgspec.structs.replace(message, stream=self._stream, seq=seq))
        kind, time = message.__struct_config__.tag, message.start if isinstance(message, Result) else message.time
        queue = Queue.ALARMS if isinstance(message, Alarm) else Queue.RESULTS
        row = self._stream, seq, kind, time, chapter, total_bytes(self._database) + len(body), queue, body.decode()
        self._database.execute("INSERT INTO messages VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", row)

    def send_unstored(self, alarm: Alarm) -> None:
        """For when the disk refuses it. It leaves without a number, which a crash could give out a second time."""
        self._unstored_count += 1
        n = -self._unstored_count
        self._unstored[n] = Queued(n, "alarm", msgspec.json.encode(alarm).decode())

    def next(self, queue: Queue, count: int, in_flight: Collection[int]) -> list[Queued]:
        if queue is Queue.ALARMS and (unstored := [one for n, one in self._unstored.items() if n not in in_flight]):
            return unstored[:count]
        if queue in self._exhausted:
            return []
        passed = {*in_flight, *(n for n, where in self._receipts.items() if where is None)}
        query = "SELECT n FROM messages WHERE queue = ? ORDER BY n LIMIT ?"
        if not (queued := self._database.execute(query, (queue, count + len(passed))).fetchall()):
            self._exhausted.add(queue)
        numbers = [n for (n,) in queued if n not in passed]
        query = "SELECT n, type, body FROM messages WHERE n = ?"
        return [Queued(*self._database.execute(query, (n,)).fetchone()) for n in numbers[:count]]

    def delivered(self, n: int) -> None:
        if n < 0:
            self._unstored.pop(n, None)
        else:
            self._receipts[n] = None

    def resend(self, stream: str, first_seq: int, last_seq: int, most: int) -> int:
        """Queues sent messages again, and returns how many."""
        query = "SELECT n, queue FROM messages WHERE stream = ? AND seq BETWEEN ? AND ? ORDER BY seq LIMIT ?"
        rows = self._database.execute(query, (stream, first_seq, last_seq, most)).fetchall()
        sent = [(n, queue) for n, queue in rows if self._receipts.get(n, queue) is None]
        for n, queue in sent:
            if queue is None:
                self._receipts[n] = Queue.RESENT
            else:
                del self._receipts[n]
        return len(sent)

    def write_receipts(self) -> None:
        changes = [(queue, n) for n, queue in self._receipts.items()]
        self._database.executemany("UPDATE messages SET queue = ? WHERE n = ?", changes)

    def committed(self) -> None:
        self._receipts.clear()
        self._unstored.clear()
        self._exhausted.clear()


def total_bytes(database: sqlite3.Connection) -> int:
    """Of all the messages that there ever were."""
    last = database.execute("SELECT total_bytes FROM messages ORDER BY n DESC LIMIT 1").fetchone()
    return last[0] if last else 0
