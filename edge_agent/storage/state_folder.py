"""Where an agent keeps what, and the lock that keeps a second agent out."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from firmware_bridge.errors import InputError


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
    def reserve(self) -> Path:
        return self.path / "reserve"

    @property
    def control(self) -> Path:
        return self.path / "control.sock"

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
