import sys
from typing import BinaryIO, Literal

import click

# Spelled out, as the table of protocols imports numpy, which `--help` should not wait for.
PROTOCOLS = ["microstrain", "witmotion", "witmotion-ble", "lines", "json", "openeew"]


@click.command()
@click.option("--protocol", required=True, type=click.Choice(PROTOCOLS, case_sensitive=False))
@click.option("--diagnostics", is_flag=True, help="Also print what nodes report of themselves.")
@click.option("--prefix", default="", help="Text lines: read only those that start with this.")
@click.option("--time-column", type=click.IntRange(1, 64), help="Text lines: which number is the time, from 1.")
@click.option("--time-unit", type=click.Choice(["s", "ms", "us"]), default="ms", show_default=True)
@click.argument("file", type=click.File("rb"))
def command(
    protocol: str,
    diagnostics: bool,
    prefix: str,
    time_column: int | None,
    time_unit: Literal["s", "ms", "us"],
    file: BinaryIO,
) -> None:
    """Print a raw byte capture as JSON Lines, one sweep a line.

    Values are as the wire has them, without a site's unit or scale. FILE may be - for standard input.
    """
    from firmware_bridge.ingest.capture import Capture
    from firmware_bridge.protocols.lines import Lines

    capture = Capture(file, protocol, Lines(prefix, time_column, time_unit))
    sys.stdout.buffer.writelines(capture.json_lines(diagnostics))
    click.echo(capture.summary(), err=True)
