from pathlib import Path

import click

from spanward.cli.operator import site_argument


@click.command()
@site_argument
@click.option("--check", "only_check", is_flag=True, help="Only check the site file, its secrets and its model.")
def command(site_file: Path, only_check: bool) -> None:
    """Run the agent: record, score and publish until it is stopped."""
    import logging

    from edge_agent.service.run import check, run
    from edge_agent.site import load_site

    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s", force=True)
    site = load_site(site_file)
    if only_check:
        check(site, site_file)
        click.echo(f"{site_file} is sound.")
    else:
        run(site, site_file)
