"""Decides whether a command may run, and remembers those that have."""

import sqlite3

import msgspec

from edge_agent.remote.messages import Command, CommandReply, Signed
from edge_agent.remote.signing import signer
from edge_agent.site import Site
from firmware_bridge.errors import InputError
from firmware_bridge.samples import rfc3339
from firmware_bridge.timing.clock import Clock

_CLOCK_BEHIND_MS = 3_600_000  # by this much, a command from the future shows that the gateway's clock is wrong


class Refused(InputError):
    def __init__(self, kind: str, why: str) -> None:
        super().__init__(why)
        self.kind = kind  # names its counter


class Admission:
    def __init__(self, site: Site, database: sqlite3.Connection, stream: str, clock: Clock) -> None:
        self._site, self._database, self._stream, self._clock = site, database, stream, clock

    def authentic(self, signed: Signed) -> tuple[Command, str]:
        """The command and the key that signed it. Raises Refused unless it is for this gateway."""
        if not (key := signer(signed, self._site.remote.keys)):
            raise Refused("forged", "it is not signed by a key under remote.keys in the site file; add the key there")
        try:
            command = msgspec.json.decode(signed.command, type=Command)
        except msgspec.DecodeError as error:
            raise Refused("unreadable", f"the gateway cannot read it ({error}); upgrade Spanward there") from None
        if command.site != self._site.site:
            raise Refused("misaddressed", f"it is for {command.site}, and this is {self._site.site}")
        if not (command.stream == self._stream if command.stream else self._is_first_store()):
            why = "it is for this gateway as it was before a restore, or for another with the same name; send it again"
            raise Refused("misaddressed", why)
        return command, key

    def earlier_reply(self, command_id: str) -> CommandReply | None:
        row = self._database.execute("SELECT reply FROM commands WHERE id = ?", (command_id,)).fetchone()
        return msgspec.json.decode(row[0], type=CommandReply) if row else None

    def check_expiry(self, command: Command) -> None:
        now_ms = self._clock.now_ns() // 1_000_000
        if now_ms < command.issued_ms - _CLOCK_BEHIND_MS:
            now_ms = self._database.execute("SELECT max(issued_ms) FROM commands").fetchone()[0] or 0
        elif not self._clock.synchronised():
            now_ms -= command.clock_ahead_ms
        if now_ms > command.expires_ms:
            expiry, now = (rfc3339(time_ms * 1_000_000) for time_ms in (command.expires_ms, now_ms))
            raise Refused("expired", f"it expired at {expiry}, and the gateway makes it {now}; send it again")

    def remember(self, command: Command, reply: CommandReply) -> CommandReply:
        """On disk when this returns."""
        with self._database:
            row = reply.id, command.issued_ms, msgspec.json.encode(reply)
            self._database.execute("REPLACE INTO commands VALUES (?, ?, ?)", row)
        return reply

    def _is_first_store(self) -> bool:
        """Otherwise a command that names no stream may have run before the restore."""
        restored = "SELECT 1 FROM audit WHERE action = 'restore'"
        salvaged = "SELECT 1 FROM messages WHERE stream < :stream OR stream > :stream"
        return not self._database.execute(f"{restored} UNION ALL {salvaged}", {"stream": self._stream}).fetchone()
