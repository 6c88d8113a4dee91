"""A site file made from recordings, so that none has to be written by hand."""

from pathlib import Path
from typing import Any

from edge_agent.site import Site, load_site
from firmware_bridge.atomic import write_atomically
from firmware_bridge.recordings.table import ReadOptions, Recording
from spanward.api.arguments import Location, Recordings, opened, path_of
from spanward.errors import InputError, plain_errors
from trainer.inspection.contents import Contents, read_contents
from trainer.inspection.findings import Examination, examine
from trainer.inspection.gauges import find_gauges
from trainer.inspection.segmenting import clear_modes_hz
from trainer.inspection.site_file import gauges_text, site_text


@plain_errors()
def init_site(
    recordings: Recordings, path: Location, *, name: str | None = None, scale: float | None = None, **reading: Any
) -> Site:
    """Writes a new site file that suits the recordings, and loads it.

    `name` is by default the recording's. For values in volts or counts, `scale` is what one of them is in `unit`.
    `recordings` and `reading` are as for `train`.
    """
    out = path_of(path, "the site file")
    write_site_file(*opened(recordings, reading), out, name, scale)
    return load_site(out)


def write_site_file(
    recordings: list[Recording], reading: ReadOptions, out: Path, name: str | None, scale: float | None
) -> tuple[Contents, Examination | None]:
    """A site with strain gauges alone has no examination."""
    if scale and not reading.unit:
        raise InputError("--scale needs --unit, such as --scale 10 --unit g for 0.1 V/g")
    if out.exists():
        raise InputError(f"{out}: already exists; remove it or give --out another name")
    contents = read_contents(recordings, reading)
    gauges = find_gauges(contents.tables, reading.unit)
    if gauges and not contents.naming.accelerations:
        write_atomically(out, gauges_text(contents, gauges, name, scale).encode())
        return contents, None
    findings = examine(contents, clear_modes_hz(contents))
    write_atomically(out, site_text(contents, findings, gauges, name, scale).encode())
    return contents, findings
