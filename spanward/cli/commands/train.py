from pathlib import Path
from typing import TYPE_CHECKING

import click

from spanward.cli.reading import reading_options

if TYPE_CHECKING:
    from firmware_bridge.recordings.table import ReadOptions


@click.command()
@click.argument("site_file", metavar="SITE.yaml", type=Path)
@click.argument("recordings", metavar="RECORDING...", type=Path, nargs=-1, required=True)
@click.option("--out", type=Path, required=True, metavar="MODEL", help="Folder to write the model to.")
@click.option(
    "--seed", type=click.IntRange(0), default=0, show_default=True, help="The same seed gives the same model."
)
@click.option("--replace", is_flag=True, help="Replace the model in MODEL, which is kept as MODEL.previous.")
@reading_options
def command(
    site_file: Path, recordings: tuple[Path, ...], out: Path, seed: int, replace: bool, reading: "ReadOptions"
) -> None:
    """Train a baseline model from healthy recordings.

    A recording is a file, a folder of them, or the state folder of an agent that has been learning.
    """
    import spanward
    from edge_agent.storage.model_folder import check_destination
    from spanward.cli.progress import stage_bars

    site = spanward.load_site(site_file)
    check_destination(out, replace)
    with stage_bars() as progress:
        model = spanward.train(site, recordings, seed=seed, progress=progress, **vars(reading))
    model.save(out, replace=replace)
    click.echo(f"{model}\nModel {model.id} is in {out}.")
