"""Where an agent keeps what, and the lock that keeps a second agent out."""

import fcntl
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from firmware_bridge.errors import InputError

log = logging.getLogger(__name__)

OLD_BASELINE, CORRUPT = "baseline-until-", "corrupt-"  # how the names of folders that were set aside begin
_MOST_SET_ASIDE = 10  # of each kind


class Displaced(Exception):
    """A file that the agent holds open was removed or replaced."""


@dataclass(frozen=True)
class StateFolder:
    path: Path

    @property
    def store(self) -> Path:
        return self.path / "store.sqlite"

    @property
    def journal(self) -> Path:
        return self.path / "journal"

    def tail(self, row: int) -> Path:
        return self.journal / str(row)

    @property
    def lock(self) -> Path:
        return self.path / "lock"

    @property
    def models(self) -> Path:
        return self.path / "models"

    @property
    def baseline(self) -> Path:
        return self.path / "baseline"

    @property
    def growth(self) -> Path:
        return self.path / "growth.json"

    @property
    def alarms(self) -> Path:
        return self.path / "alarms"

    @property
    def profile(self) -> Path:
        return self.path / "profile.json"

    @property
    def pages(self) -> Path:
        """The accounts and notes of the gateway's own pages."""
        return self.path / "pages.sqlite"

    @property
    def session(self) -> Path:
        return self.path / "session.json"

    @property
    def certificate(self) -> Path:
        return self.path / "certificate.pem"

    @property
    def reserve(self) -> Path:
        return self.path / "reserve"

    @property
    def control(self) -> Path:
        return self.path / "control.sock"

    def limit_set_aside(self, prefix: str, cap_bytes: float, newest: Path | None = None) -> None:
        """Removes the oldest folders of a kind that are beyond the cap, but never the newest."""
        ages_ns = {path: path.stat().st_mtime_ns for path in self.path.glob(f"{prefix}*") if path.is_dir()}
        if newest:
            ages_ns[newest] = max(ages_ns.values()) + 1_000_000_000  # whatever the date has done
            os.utime(newest, ns=(ages_ns[newest],) * 2)
        total_bytes = 0
        for rank, path in enumerate(sorted(ages_ns, key=ages_ns.__getitem__, reverse=True)):
            total_bytes += sum(part.lstat().st_size for part in path.rglob("*"))
            if rank and (total_bytes > cap_bytes or rank >= _MOST_SET_ASIDE):
                log.info("%s is removed, as newer ones fill its cap", path)
                shutil.rmtree(path, ignore_errors=True)

    def identities(self) -> dict[Path, int | None]:
        """The inode of each thing that a running agent depends on. None if it is not there."""
        found: dict[Path, int | None] = {}
        for path in self.store, self.path / f"{self.store.name}-wal", self.journal, self.lock, self.control:
            try:
                found[path] = path.stat().st_ino
            except FileNotFoundError:
                found[path] = None
        return found

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The kernel lets go when the process ends, however it ends."""
        self.path.mkdir(mode=0o750, parents=True, exist_ok=True)
        with self.lock.open("ab") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"{self.path}: another agent uses this folder; stop it, or set state_dir") from None
            yield
