from pathlib import Path

import click


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--host", default="127.0.0.1", show_default=True, help="Any other than loopback needs a password.")
@click.option("--port", default=8064, show_default=True, type=click.IntRange(0, 65535), help="0 takes a free one.")
@click.option("--password-file", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="Asks for this.")
def command(sources: tuple[Path, ...], host: str, port: int, password_file: Path | None) -> None:
    """Show live pages of one bridge or a fleet.

    SOURCE is a site file or state folder, a hub file or database, or files of what `spanward replay` printed.
    """
    import logging
    import signal

    from spanward.pages.server import read_password, serve
    from spanward.pages.sources import open_source

    logging.basicConfig(format="%(levelname)s %(message)s")
    password = read_password(host, password_file)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with open_source(sources) as archive:
        serve(archive, host, port, password, announce=click.echo)
