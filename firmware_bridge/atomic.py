"""Files and folders that appear whole or not at all, through a crash or a power cut."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_SCRATCH_PREFIX = ".writing-"


@contextmanager
def drafting(path: Path, previous: Path | None = None) -> Iterator[Path]:
    """Gives a free path with the same name. The file or folder made there is flushed to disk and moved to `path`.

    What was at `path` is moved to `previous` if that is given. Otherwise a file or an empty folder is replaced.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        yield draft
        for part in (*draft.rglob("*"), draft):
            sync(part)
        if previous and path.exists():
            if previous.exists():
                previous.rename(draft.with_name(f"{draft.name}.older"))
            path.rename(previous)
        draft.replace(path)
        sync(path.parent)


def write_atomically(path: Path, content: bytes) -> None:
    with drafting(path) as draft:
        draft.write_bytes(content)


def remove_drafts(folder: Path) -> None:
    """Clears away what a crash left. Only for a folder that no other process writes to."""
    for scratch in folder.glob(f"{_SCRATCH_PREFIX}*"):
        shutil.rmtree(scratch, ignore_errors=True)


def sync(path: Path) -> None:
    """Flushes a file's content, or a folder's names, to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
