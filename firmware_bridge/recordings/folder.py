"""Finds the recording files under the paths that a user names, and opens each by its kind."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

from firmware_bridge.errors import InputError
from firmware_bridge.recordings.containers import Allowance, gzip_member, workbook_sheets, zip_members
from firmware_bridge.recordings.file import RecordingFile
from firmware_bridge.recordings.formats import phyphox
from firmware_bridge.recordings.signatures import ARCHIVES, WORKBOOKS, is_named_as_recording, open_tables
from firmware_bridge.recordings.table import Chunk, NotARecording, ReadOptions, Recording, Table, Untimed, join

log = logging.getLogger(__name__)

MAX_NESTING = 3
_HIDDEN = (".", "~$", "__MACOSX")
_UNREAD = {
    **dict.fromkeys([".7z", ".rar", ".tar", ".tgz", ".bz2", ".xz"], "unpack it first"),
    **dict.fromkeys([".npy", ".json", ".jsonl"], "save `time` and the channels as CSV or NPZ"),
}


def open_recording(paths: Sequence[Recording], options: ReadOptions) -> list[Table]:
    """The tables of every file, in the order of the paths and, within a folder, of the names."""
    tables: list[Table] = []
    for path in dict.fromkeys(paths):
        if isinstance(path, Table):
            tables.append(replace(path, read=partial(_read, path)))
        elif path.is_dir():
            tables += _open_all(path, [RecordingFile.at(file, options) for file in recording_files(path)])
        else:
            tables += open_file(path, options)
    return tables


def open_file(path: Path, options: ReadOptions) -> list[Table]:
    if not path.is_file():
        raise InputError(f"{path}: there is no such file or folder; check the path")
    return _open(RecordingFile.at(path, options))


@lru_cache(maxsize=1024)
def warn_once(message: str) -> None:
    """Training reads a recording several times."""
    log.warning("%s", message)


def recording_files(folder: Path) -> Iterator[Path]:
    if (folder / "store.sqlite").exists():
        # A gateway's state folder: only what it recorded while learning is a baseline.
        folder /= "baseline"
        if not folder.is_dir():
            return
    for path in sorted(folder.iterdir(), key=_counting_order):
        if path.name.startswith(_HIDDEN):
            continue
        if path.is_dir():
            # A model keeps arrays of its own, and a link could lead back here.
            if not (path / "manifest.json").exists() and not folder.resolve().is_relative_to(path.resolve()):
                yield from recording_files(path)
        elif is_named_as_recording(path):
            yield path


def _recording_members(archive: Path, members: Sequence[RecordingFile]) -> Iterator[RecordingFile]:
    """Those that `recording_files` would find in the archive unpacked."""
    stored = {member.path.parent for member in members if member.path.name in ("store.sqlite", "manifest.json")}
    for member in sorted(members, key=lambda member: _counting_order(member.path)):
        path = member.path
        hidden = any(part.startswith(_HIDDEN) for part in path.relative_to(archive).parts)
        baseline = all(path.is_relative_to(folder / "baseline") for folder in stored.intersection(path.parents))
        if is_named_as_recording(path) and baseline and not hidden:
            yield member


def _open(file: RecordingFile, allowance: Allowance | None = None, depth: int = 0) -> list[Table]:
    path, suffix = file.path, file.path.suffix.lower()
    if suffix in _UNREAD:
        raise InputError(f"{path}: {path.suffix} files are not read; {_UNREAD[suffix]}")
    with _blaming(path):
        start = file.start(4)
        # Loggers write plain text under the name .xls too.
        if suffix == ".npz" or not start.startswith((b"PK\3\4", b"PK\5\6", b"\x1f\x8b", b"\xd0\xcf\x11\xe0")):
            return [replace(table, read=partial(_read, table)) for table in open_tables(file)]
        if depth >= MAX_NESTING:
            raise InputError(f"{path}: is an archive within {MAX_NESTING} others; unpack it first")
        allowance = allowance or Allowance.of(path)
        if start.startswith(b"\x1f\x8b"):
            return _open(gzip_member(file, allowance), allowance, depth + 1)
        if suffix in WORKBOOKS or not start.startswith(b"PK"):
            sheets = _open_all(path, list(workbook_sheets(file, allowance)))
            return [replace(table, format="workbook") if table.format == "text" else table for table in sheets]
        members = list(_recording_members(path, list(zip_members(file, allowance))))
        return _open_all(path, members, allowance, depth + 1)


def _open_all(
    place: Path, files: Sequence[RecordingFile], allowance: Allowance | None = None, depth: int = 0
) -> list[Table]:
    """The files of a folder or an archive, or the sheets of a workbook. Notes and summaries among them are skipped."""
    opened: dict[RecordingFile, list[Table]] = {file: [] for file in files if not phyphox.export_of(file.path)}
    skipped: list[InputError] = []
    loose: set[Path] = set()  # what an archive or a workbook would be called, less its suffix, if it held the same
    for file in sorted(opened, key=_is_container):
        try:
            if _is_container(file) and file.path.with_suffix("") in loose:
                raise NotARecording(f"{file.path}: is taken for a copy of {file.path.stem} beside it")
            opened[file] = _open(file, allowance, depth)
            loose.update(() if _is_container(file) else (file.path, file.path.with_suffix(""), *file.path.parents))
        except (NotARecording, Untimed) as error:
            skipped.append(error)
        except ModuleNotFoundError:
            if not loose or not _is_container(file):
                raise
            skipped.append(NotARecording(f"{file.path}: is read only with the 'formats' extra"))
    tables = [table for found in opened.values() for table in found]
    if not tables:
        untimed = [error for error in skipped if isinstance(error, Untimed)]
        if untimed or len(skipped) == 1:
            raise (untimed or skipped)[0]
        remedy = "give CSV files, or another format that the manual lists"
        raise NotARecording(f"{place}: holds no recordings; {remedy}")
    for problem in skipped:
        warn_once(f"Skipped {problem if isinstance(problem, Untimed) else str(problem).partition(';')[0]}")
    with _blaming(place):
        return phyphox.dated(tables, files)


def _is_container(file: RecordingFile) -> bool:
    return file.path.suffix.lower() in (*ARCHIVES, *WORKBOOKS)


def _counting_order(path: Path) -> list[str]:
    """Puts train2 before train10."""
    return [part.zfill(24) if part.isdigit() else part for part in re.split(r"([0-9]+)", str(path).casefold())]


def _read(table: Table, indices: Sequence[int]) -> Iterator[Chunk]:
    with _blaming(table.path):
        chunks = table.read(indices)
        for chunk in chunks:
            if (chunk.t_ns[1:] < chunk.t_ns[:-1]).sum() > 0.9 * len(chunk.t_ns):
                newest_first = join([chunk, *chunks])
                chunk = Chunk(newest_first.t_ns[::-1], newest_first.values[::-1])
            yield chunk


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """Each format's library has its own ways to fail on a damaged file, bare `Exception` among them."""
    try:
        yield
    except (InputError, ImportError):
        raise
    except PermissionError:
        raise InputError(f"{path}: this user may not read it; change its permissions") from None
    except Exception as error:
        reason = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(f"{path}: cannot be read ({reason}); if it is cut short, copy or export it again") from error
