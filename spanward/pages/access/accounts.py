"""Named accounts and their sessions. The database holds only hashes of passwords and of session tokens."""

import hashlib
import re
import secrets
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import argon2
import sqlalchemy as sql

from firmware_bridge.errors import InputError
from spanward.archive import schema
from spanward.archive.schema import accounts, cookie_keys, sessions
from spanward.archive.times import DAY_MS, now_ms

LEAST_PASSWORD, MOST_PASSWORD = 12, 1000
SESSION_MS = 14 * DAY_MS
NAME = re.compile(r"\w([\w .@'+-]{0,62}[\w.])?")
# 19 MiB and two passes: a gateway has the memory, and it still slows a search through stolen hashes.
_hasher = argon2.PasswordHasher(time_cost=2, memory_cost=19 * 1024, parallelism=1)


class Account(NamedTuple):
    name: str
    role: str  # viewer or operator


class Accounts:
    def __init__(self, engine: sql.Engine) -> None:
        self._engine = engine

    def all(self) -> list[Account]:
        with self._engine.connect() as database:
            return sorted(Account(*row) for row in database.execute(sql.select(accounts.c.name, accounts.c.role)))

    def add(self, name: str, role: str, password: str) -> None:
        if not NAME.fullmatch(name):
            raise InputError(f"{name!r} cannot name an account; use up to 64 letters, digits, spaces and . @ ' + - _")
        if taken := [each.name for each in self.all() if each.name.casefold() == name.casefold()]:
            raise InputError(f"there is an account {taken[0]!r} already; spanward account set changes it")
        with self._engine.begin() as database:
            database.execute(accounts.insert().values(name=name, role=role, password_hash=_hashed(password)))

    def change(self, name: str, role: str | None = None, password: str | None = None) -> None:
        """Signs the account out everywhere."""
        changes = {"role": role, "password_hash": None if password is None else _hashed(password)}
        self._end(name, accounts.update().values({column: value for column, value in changes.items() if value}))

    def remove(self, name: str) -> None:
        self._end(name, accounts.delete())

    def verify(self, name: str, password: str) -> Account | None:
        """Takes as long for a name that does not exist, so the time tells nobody which do."""
        with self._engine.connect() as database:
            rows = database.execute(sql.select(accounts)).all()
        row = next((row for row in rows if row.name.casefold() == name.strip().casefold()), None)
        with suppress(argon2.exceptions.VerificationError):
            _hasher.verify(row.password_hash if row else _decoy(), password)
            return Account(row.name, row.role) if row else None
        return None

    def open_session(self, account: Account) -> str:
        """Returns its token."""
        token, now = secrets.token_urlsafe(32), now_ms()
        row = {"token_hash": _digest(token), "account": account.name, "expires_ms": now + SESSION_MS}
        with self._engine.begin() as database:
            database.execute(sessions.delete().where(sessions.c.expires_ms < now))
            database.execute(sessions.insert().values(row))
        return token

    def of_session(self, token: str) -> Account | None:
        query = sql.select(accounts.c.name, accounts.c.role).join(sessions, sessions.c.account == accounts.c.name)
        query = query.where(sessions.c.token_hash == _digest(token), sessions.c.expires_ms > now_ms())
        with self._engine.connect() as database:
            return Account(*row) if (row := database.execute(query).first()) else None

    def close_session(self, token: str) -> None:
        with self._engine.begin() as database:
            database.execute(sessions.delete().where(sessions.c.token_hash == _digest(token)))

    def cookie_key(self) -> str:
        """Kept, so that a restart of the pages signs nobody out."""
        with self._engine.begin() as database:
            if not (key := database.scalar(sql.select(cookie_keys.c.key))):
                row = {"name": "session", "key": secrets.token_hex(32)}
                database.execute(schema.insert(database, cookie_keys).values(row).on_conflict_do_nothing())
            return str(key or database.scalar(sql.select(cookie_keys.c.key)))

    def _end(self, name: str, statement: sql.Update | sql.Delete) -> None:
        if name not in (known := [each.name for each in self.all()]):
            raise InputError(f"there is no account {name!r}; the accounts are {', '.join(known) or 'none'}")
        with self._engine.begin() as database:
            database.execute(statement.where(accounts.c.name == name))
            database.execute(sessions.delete().where(sessions.c.account == name))


def read_password(path: Path) -> str:
    return _checked(path.read_text("utf-8-sig", errors="replace").strip(), str(path))


def _checked(password: str, place: str = "the password") -> str:
    if not LEAST_PASSWORD <= len(password) <= MOST_PASSWORD:
        raise InputError(f"{place} has {len(password)} characters; use at least {LEAST_PASSWORD}, and at most 1000")
    return password


def _hashed(password: str) -> str:
    return _hasher.hash(_checked(password))


@cache
def _decoy() -> str:
    return _hasher.hash(secrets.token_hex())


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
