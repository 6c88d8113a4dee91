import sys
from pathlib import Path

import click

from spanward.cli.operator import site_argument


@click.command()
@site_argument
@click.option("--json", "as_json", is_flag=True, help="Print the status message.")
def command(site_file: Path, as_json: bool) -> None:
    """Say whether the agent is working, and what it sees.

    Exits with 1 if it is not running, or if a group has no fresh data.
    """
    import msgspec

    from edge_agent.admin.inquiry import describe, present_status
    from edge_agent.site import load_site

    site = load_site(site_file)
    status = present_status(site)
    click.echo(msgspec.json.encode(status) if as_json else describe(status, site.state_dir))
    if not status.online or any(group.silent or group.state == "no_data" for group in status.groups.values()):
        sys.exit(1)
