from pathlib import Path

import click

from spanward.cli.operator import signed, site_argument, tell_agent


@click.command()
@site_argument
@click.argument("alarm_id")
@signed()
def command(site_file: Path, alarm_id: str, by: str, note: str) -> None:
    """Acknowledge an alarm, which closes its record.

    The start of ALARM_ID is enough. The state stays `alarm` for as long as the evidence does.
    """
    tell_agent(site_file, action="acknowledge", subject=alarm_id, by=by, note=note)
