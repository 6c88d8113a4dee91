import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from spanward.cli.reading import as_arguments, reading_options

if TYPE_CHECKING:
    from firmware_bridge.recordings.table import ReadOptions


@click.command()
@click.argument("recordings", metavar="RECORDING...", type=Path, nargs=-1, required=True)
@click.option("--out", type=Path, default="site.yaml", show_default=True, help="The site file to write.")
@click.option("--site", "name", help="Name of the site.  [default: the recording's]")
@click.option(
    "--scale",
    type=click.FloatRange(1e-15, 1e15),
    metavar="X",
    help="For a file in volts or counts: what one of them is in --unit.",
)
@reading_options
def command(
    recordings: tuple[Path, ...], out: Path, name: str | None, scale: float | None, reading: "ReadOptions"
) -> None:
    """Write a site file that suits a recording, ready for `train` and `replay`."""
    from spanward.api.first_site import write_site_file
    from trainer.baseline.survey import LEAST_SEGMENTS
    from trainer.inspection.description import printable

    contents, findings = write_site_file(list(recordings), reading, out, name, scale)
    click.echo(out.read_text(encoding="utf-8"), nl=False)
    for note in contents.notes:
        click.echo(printable(f"Note: {note}"), err=True)
    if findings and findings.segments < LEAST_SEGMENTS:
        click.echo(f"\nWrote {out}, but there is too little to train on. Record more, and run init again.", err=True)
        return
    inputs = shlex.join([str(out), *map(str, recordings), *as_arguments(reading)])
    click.echo(f"\nWrote {out}. Next:\n  spanward train {inputs} --out model", err=True)
    click.echo(f"  spanward replay {inputs} --model model > results.jsonl\n  spanward report results.jsonl", err=True)
