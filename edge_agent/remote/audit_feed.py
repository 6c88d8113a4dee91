"""The audit trail as numbered messages. As with results, a hub sees what it lacks and asks for it."""

import sqlite3

import msgspec

from edge_agent.pipeline.messages import message_id
from edge_agent.remote.messages import Audit, audit_stream


def last_audit_seq(database: sqlite3.Connection) -> int:
    """Entries are numbered by their place in the trail, which has no holes even after a corrupt store."""
    count: int = database.execute("SELECT count(*) FROM audit").fetchone()[0]
    return count


class AuditFeed:
    def __init__(self, database: sqlite3.Connection, site: str, stream: str) -> None:
        self._database, self._site, self._stream = database, site, audit_stream(stream)
        self._offered_seq = last_audit_seq(database)
        self._unsent: set[int] = set()

    def resend(self, stream: str, first_seq: int, last_seq: int) -> None:
        if stream == self._stream:
            self._unsent.update(range(max(first_seq, 1), min(last_seq, last_audit_seq(self._database)) + 1))

    def next(self, room_bytes: int) -> bytes | None:
        last_seq = last_audit_seq(self._database)
        self._unsent.update(range(self._offered_seq + 1, last_seq + 1))
        self._offered_seq = last_seq
        if not self._unsent:
            return None
        self._unsent.remove(seq := min(self._unsent))
        query = "SELECT n, time, action, who, note, detail FROM audit ORDER BY n LIMIT 1 OFFSET ?"
        row = self._database.execute(query, (seq - 1,)).fetchone()
        _, time, action, by, note, detail = row
        # By its content, so that a restored gateway's entries are known as repeats.
        entry = Audit(
            site=self._site,
            id=message_id(*row),
            stream=self._stream,
            seq=seq,
            time=time,
            action=action,
            by=by,
            note=note,
            detail=detail,
        )
        while len(encoded := msgspec.json.encode(entry)) > room_bytes and len(entry.note) > 2:
            entry = msgspec.structs.replace(entry, note=f"{entry.note[: len(entry.note) // 2]}\N{HORIZONTAL ELLIPSIS}")
        return encoded
