import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from spanward.cli.reading import reading_options

if TYPE_CHECKING:
    from firmware_bridge.recordings.table import ReadOptions


@click.command()
@click.argument("before", type=Path)
@click.argument("after", type=Path)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--out", type=Path, metavar="PAGE.html", help="Also write one printable page.")
@click.option("--title", help="Of the printable page.")
@click.option("--replace", is_flag=True, help="Replace an earlier page.")
@click.option("--up-to", type=click.FloatRange(0.5, 1e6), metavar="HZ", help="Leave out higher modes.")
@reading_options
def command(
    before: Path,
    after: Path,
    as_json: bool,
    out: Path | None,
    title: str | None,
    replace: bool,
    up_to: float | None,
    reading: "ReadOptions",
) -> None:
    """Say what changed between two recordings, and whether a sensor is bad.

    BEFORE and AFTER are each a file or a folder. It needs no site file or model.
    """
    from spanward.api.modal import check_page, compare

    if out:
        check_page(out, replace)
    found = compare(before, after, up_to_hz=up_to, **vars(reading))
    click.echo(json.dumps(found.to_dict(), indent=2) if as_json else found)
    if out:
        found.save(out, replace=replace, title=title)
        click.echo(f"The page is in {out}.", err=True)
