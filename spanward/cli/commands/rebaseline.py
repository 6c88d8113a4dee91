from pathlib import Path

import click

from spanward.cli.operator import signed, site_argument, tell_agent


@click.command()
@site_argument
@click.option("--unload", is_flag=True, help="Stop scoring with the present model meanwhile, and report `learning`.")
@signed()
def command(site_file: Path, unload: bool, by: str, note: str) -> None:
    """Start recording a new baseline, as after a repair.

    The present model goes on scoring until you install the next.
    """
    tell_agent(site_file, action="rebaseline", unload=unload, by=by, note=note)
