from pathlib import Path

import click

from firmware_bridge.errors import InputError
from spanward.cli.operator import hub_argument


@click.command()
@hub_argument
@click.option("--test-call", is_flag=True, help="Send a test by every route at once, say how each went, and exit.")
@click.option("--move-from", type=Path, metavar="HUB.db", help="Copy this SQLite database into PostgreSQL, and exit.")
def command(hub_file: Path, test_call: bool, move_from: Path | None) -> None:
    """Collect the messages of a fleet into one database, call people, and pass commands on."""
    import logging
    import signal

    from spanward.archive.moving import move_to_postgresql
    from spanward.archive.schema import open_archive
    from spanward.hub.calls import try_routes
    from spanward.hub.collector import Hub
    from spanward.hub.settings import load_hub

    settings, place = load_hub(hub_file)
    if test_call and move_from:
        raise click.UsageError("use --test-call or --move-from, not both")
    if test_call:
        problems = try_routes(settings)
        if not problems:
            raise InputError(f"{hub_file} calls nobody; add a route under notify")
        for name, problem in problems.items():
            click.echo(f"{name}: {problem or 'delivered'}")
        raise SystemExit(int(any(problems.values())))
    if move_from:
        if not settings.postgresql:
            raise InputError(f"{hub_file} names no PostgreSQL database; put its URL under the key postgresql")
        counts = move_to_postgresql(move_from, settings.postgresql)
        click.echo(f"Copied {counts['results']:,} results of {counts['sites']:,} sites, and all else. Start the hub.")
        return
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    hub = Hub(settings, open_archive(place, create=True))
    for stop in signal.SIGINT, signal.SIGTERM:
        signal.signal(stop, lambda *_: hub.stopping.set())
    hub.run()
