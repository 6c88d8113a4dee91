from pathlib import Path

import click

from spanward.cli.operator import site_argument


@click.command()
@site_argument
def command(site_file: Path) -> None:
    """Print who changed what on this gateway, when and why, as JSON Lines."""
    import msgspec

    from edge_agent.site import load_site
    from edge_agent.storage.history import History

    for entry in History(load_site(site_file).state_dir).audit():
        click.echo(msgspec.json.encode(entry._asdict()))
