import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from spanward.cli.reading import reading_options

if TYPE_CHECKING:
    from firmware_bridge.recordings.table import ReadOptions


@click.command()
@click.argument("recordings", metavar="RECORDING...", type=Path, nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--out", type=Path, metavar="FOLDER", help="Also write a printable page, the diagrams and CSV files.")
@click.option("--title", help="Of the printable page.")
@click.option("--channel", "channels", metavar="NAME", multiple=True, help="Use only this channel. May be repeated.")
@click.option("--up-to", type=click.FloatRange(0.5, 1e6), metavar="HZ", help="Leave out higher modes.")
@reading_options
def command(
    recordings: tuple[Path, ...],
    as_json: bool,
    out: Path | None,
    title: str | None,
    channels: tuple[str, ...],
    up_to: float | None,
    reading: "ReadOptions",
) -> None:
    """Find the frequencies, damping and shapes in recordings, with their errors.

    It needs no site file or model. Several recordings of one structure are pooled.
    """
    import spanward

    found = spanward.modes(recordings, channels=channels, up_to_hz=up_to, **vars(reading))
    click.echo(json.dumps(found.to_dict(), indent=2) if as_json else found)
    if out:
        found.save(out, title=title)
        click.echo(f"The page, the diagrams and the CSV files are in {out}.", err=True)
