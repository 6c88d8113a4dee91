from pathlib import Path

import click


@click.command()
@click.argument("hub_file", metavar="HUB.yaml", type=click.Path(dir_okay=False, path_type=Path))
def command(hub_file: Path) -> None:
    """Collect the messages of a fleet into one database."""
    import logging
    import signal

    from spanward.archive.schema import open_archive
    from spanward.hub.collector import Hub
    from spanward.hub.settings import load_hub

    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    settings, place = load_hub(hub_file)
    hub = Hub(settings, open_archive(place, create=True))
    for stop in signal.SIGINT, signal.SIGTERM:
        signal.signal(stop, lambda *_: hub.stopping.set())
    hub.run()
