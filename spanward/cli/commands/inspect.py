import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from firmware_bridge.errors import InputError
from spanward.cli.reading import reading_options

if TYPE_CHECKING:
    from firmware_bridge.recordings.table import ReadOptions

_PICTURES = (".png", ".svg", ".pdf")


@click.command()
@click.argument("recordings", metavar="RECORDING...", type=Path, nargs=-1)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option(
    "--plot",
    type=Path,
    is_flag=False,
    flag_value="inspect.png",
    metavar="[FILE]",
    help="Draw signals, spectra and passages as PNG, SVG or PDF.  [default: inspect.png]",
)
@reading_options
def command(recordings: tuple[Path, ...], as_json: bool, plot: Path | None, reading: "ReadOptions") -> None:
    """Show what is understood of a recording: channels, units, rate, gaps, passages and faulty sensors."""
    from trainer.inspection.contents import read_contents
    from trainer.inspection.description import describe, in_words
    from trainer.inspection.findings import examine

    if plot and plot.suffix.lower() not in _PICTURES:
        if not plot.exists():
            raise InputError(f"--plot is {plot}; end the name in {', '.join(_PICTURES)}")
        recordings, plot = (plot, *recordings), Path("inspect.png")  # as in `inspect --plot RECORDING`
    if not recordings:
        raise click.UsageError("Missing argument 'RECORDING...'.")
    if plot and plot.exists():
        raise InputError(f"{plot}: already exists; remove it or give --plot another name")
    contents = read_contents(recordings, reading)
    findings = examine(contents)
    facts = describe(contents, findings)
    click.echo(json.dumps(facts, indent=2) if as_json else in_words(contents, facts))
    if plot:
        from trainer.inspection.plot import draw

        draw(plot, contents, findings)
        click.echo(f"The plot is in {plot}.", err=True)
