from pathlib import Path

import click

from spanward.cli.operator import signed, site_argument, tell_agent


@click.group()
def command() -> None:
    """Record that a sensor was replaced."""


@command.command()
@site_argument
@click.argument("node")
@signed()
def swap(site_file: Path, node: str, by: str, note: str) -> None:
    """Record that NODE was replaced or re-mounted, and forget the faults held against it."""
    tell_agent(site_file, action="sensor_swap", subject=node, by=by, note=note)
