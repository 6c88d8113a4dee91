"""The options with which pages and reports of a replay learn what its messages do not hold."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from firmware_bridge.recordings.table import ReadOptions
    from spanward.pages.sources.recording import Replayed

EXISTING = click.Path(exists=True, path_type=Path)


def replayed_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Gives the command `site_file` and `model`."""
    site = click.option("--site-file", type=EXISTING, help="That of a replay, for the drawing of the bridge.")
    model = click.option(
        "--model", type=EXISTING, help="That of a replay, for mode shapes.  [default: the site file's]"
    )
    return site(model(command))


def replayed(
    site_file: Path | None, model: Path | None, recordings: Sequence[Path] = (), reading: "ReadOptions | None" = None
) -> "Replayed | None":
    from spanward.pages.sources.recording import Replayed

    if not site_file and (model or recordings):
        raise click.UsageError("--model and --recording need --site-file")
    return Replayed(site_file, model, recordings, reading) if site_file else None
