from pathlib import Path

import click

from spanward.cli.operator import signed, site_argument


@click.command()
@site_argument
@click.argument("backup", type=Path)
@signed()
def command(site_file: Path, backup: Path, by: str, note: str) -> None:
    """Fill a new gateway's state folder from a backup, before its agent first starts."""
    from edge_agent.admin.copies import restore
    from edge_agent.site import load_site

    site = load_site(site_file)
    restore(site, backup, by, note)
    click.echo(f"{site.state_dir} is restored. Start the agent; its messages will begin a new stream.")
