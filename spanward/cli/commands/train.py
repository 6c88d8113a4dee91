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
@click.option("--from", "since", metavar="DATE", help="The first day or time to learn from, such as 2024-05-01.")
@click.option("--until", metavar="DATE", help="The last day, which is included, or the time at which to stop.")
@click.option(
    "--leave-out",
    type=(str, str, str),
    multiple=True,
    metavar="NAME FROM UNTIL",
    help="A period not to learn from, such as track works. May be repeated.",
)
@click.option(
    "--seed", type=click.IntRange(0), default=0, show_default=True, help="The same seed gives the same model."
)
@click.option("--replace", is_flag=True, help="Replace the model in MODEL, which is kept as MODEL.previous.")
@reading_options
def command(
    site_file: Path,
    recordings: tuple[Path, ...],
    out: Path,
    since: str | None,
    until: str | None,
    leave_out: tuple[tuple[str, str, str], ...],
    seed: int,
    replace: bool,
    reading: "ReadOptions",
) -> None:
    """Train a baseline model from healthy recordings.

    A recording is a file, a folder of them, or the state folder of an agent that has been learning.
    """
    import spanward
    from edge_agent.heap import collect_seldom
    from edge_agent.storage.model_folder import check_destination
    from spanward.cli.progress import stage_bars

    periods = {name: (start, end) for name, start, end in leave_out}
    if len(periods) < len(leave_out):
        raise click.BadParameter("two periods have the same name; give each its own", param_hint="--leave-out")
    collect_seldom()
    site = spanward.load_site(site_file)
    check_destination(out, replace)
    with stage_bars() as progress:
        model = spanward.train(
            site, recordings, since=since, until=until, leave_out=periods, seed=seed, progress=progress, **vars(reading)
        )
    model.save(out, replace=replace)
    click.echo(f"{model}\nModel {model.id} is in {out}.")
