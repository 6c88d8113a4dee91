from pathlib import Path

import click

from firmware_bridge.errors import InputError
from spanward.cli.operator import Target, hub_argument, site_option


@click.command()
@hub_argument
@site_option
def command(hub_file: Path, site: str | None) -> None:
    """Print the commands sent through a hub and what became of each, as JSON Lines."""
    import msgspec

    from firmware_bridge.samples import rfc3339
    from spanward.hub.commands import issued_commands

    if not (fleet := Target(hub_file, site).fleet()):
        raise InputError(f"{hub_file} is not a hub file; on a gateway, `spanward audit` shows what was done")
    if site is not None:
        fleet.commander.record(site)
    for issued in reversed(issued_commands(fleet.engine, site)):
        fields = issued._asdict()
        times = {name: rfc3339(fields.pop(f"{name}_ms") * 1_000_000) for name in ("issued", "expires")}
        click.echo(msgspec.json.encode(fields | times))
