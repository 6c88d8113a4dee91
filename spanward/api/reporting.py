"""The printable report of a replay, a gateway or a hub."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from spanward.api.arguments import Location, path_of
from spanward.api.monitoring import Message
from spanward.errors import InputError, plain_errors


@plain_errors()
def report(
    source: Iterable[Message] | Location, path: Location, *, replace: bool = False, title: str | None = None
) -> list[Path]:
    """Writes one HTML page of all that the source holds, with CSV files beside it, and returns their paths.

    `source` is the messages that `replay` gives, or a path that `spanward report` takes.
    """
    from spanward.pages.report import write_report
    from spanward.pages.sources import open_source

    if (out := path_of(path, "the report")).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"the report is {out}; name an .html file, and the CSV files go beside it")
    with TemporaryDirectory() as scratch:
        if isinstance(source, str | PathLike):
            if not (held := path_of(source, "the source")).exists():
                raise InputError(f"{held}: no such file or folder; check the path")
        else:
            with (held := Path(scratch, "messages.jsonl")).open("wb") as file:
                file.writelines(map(_line, source))
            if not held.stat().st_size:
                raise InputError("there are no messages; to use a replay's twice, keep them in a list")
        with open_source([held]) as archive:
            return write_report(archive, out, replace=replace, title=title)


def _line(message: object) -> bytes:
    if not isinstance(message, dict):
        raise InputError(f"a message is a {type(message).__name__}; give the dicts that spanward.replay gives")
    return msgspec.json.encode(message) + b"\n"
