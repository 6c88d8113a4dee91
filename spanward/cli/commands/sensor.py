import click

from spanward.cli.operator import Target, signed, targeted


@click.group()
def command() -> None:
    """Record that a sensor was replaced."""


@command.command()
@targeted
@click.argument("node")
@signed()
def swap(target: Target, node: str, by: str, note: str) -> None:
    """Record that NODE was replaced or re-mounted, and forget the faults held against it."""
    target.tell(action="sensor_swap", subject=node, by=by, note=note)
