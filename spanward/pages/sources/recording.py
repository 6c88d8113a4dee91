"""Files of what `spanward replay` printed."""

import codecs
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from edge_agent.pipeline.messages import Result
from edge_agent.profile import profile_of
from edge_agent.recorded import read_batches
from edge_agent.site import load_site
from edge_agent.storage.model_folder import load_model
from firmware_bridge.errors import InputError
from firmware_bridge.recordings.table import ReadOptions
from spanward.archive.arrival import MAX_MESSAGE_BYTES, Arrival, read_message
from spanward.archive.profiles import file_profile
from spanward.archive.times import now_ms
from spanward.pages.drawing.signals import Samples
from spanward.pages.sources.samples import cut_samples
from spanward.pages.sources.source import Source, file_all, scratch_archive

KINDS = "give a site file, a state folder, a hub file, a hub's database, or what spanward replay printed"


class Replayed(NamedTuple):
    """What the replay was given. Its messages do not hold the bridge's geometry or its samples."""

    site_file: Path
    model: Path | None = None
    recordings: Sequence[Path] = ()
    reading: ReadOptions | None = None


class RecordingSource(Source):
    def __init__(self, paths: Sequence[Path], scratch: Path, replayed: Replayed | None) -> None:
        super().__init__(scratch_archive(scratch), recorded=True)
        self._replayed, self._site = replayed, load_site(replayed.site_file) if replayed else None
        with self.engine.begin() as database:
            file_all(database, (arrival for each in paths for arrival in _read_lines(each)))
        if not (replayed and self._site):
            return
        if self._site.site not in (known := self.records()):
            found = f"is of site {self._site.site}, and the messages are of {', '.join(sorted(known)[:10])}"
            raise InputError(f"{replayed.site_file} {found}; give the file that they were replayed with")
        folder = replayed.model or self._site.model
        with self.engine.begin() as database:
            file_profile(database, profile_of(self._site, load_model(folder, self._site) if folder else None))

    def samples(self, site: str, result: Result) -> Samples:
        if not (self._replayed and self._site and self._replayed.recordings and site == self._site.site):
            raise InputError("results hold no samples; start spanward serve with --site-file and --recording")
        batches = read_batches(self._site, self._replayed.recordings, self._replayed.reading)
        return cut_samples(self._site.monitoring, batches, result)


def _read_lines(path: Path) -> Iterator[Arrival]:
    found, arrived_ms = False, now_ms()
    with path.open("rb") as raw:
        # PowerShell's > writes UTF-16.
        is_wide = raw.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        file = io.TextIOWrapper(raw, "utf-16" if is_wide else "utf-8", errors="replace")
        for number, line in enumerate(iter(lambda: file.readline(MAX_MESSAGE_BYTES + 1), ""), 1):
            if not (text := line.removeprefix("\N{BYTE ORDER MARK}").strip()):
                continue
            try:
                yield read_message(text.encode(), arrived_ms)
            except ValueError as error:
                remedy = "mend or remove that line" if found else KINDS
                raise InputError(f"{path}, line {number} is not a Spanward message: {error}; {remedy}") from None
            found = True
    if not found:
        raise InputError(f"{path} has no messages; spanward inspect --plot shows whether a recording has any passages")
