import sys
from pathlib import Path

import click

from spanward.cli.operator import site_argument


@click.command()
@site_argument
@click.option("--seconds", type=click.FloatRange(1, 600), default=60, show_default=True, help="How long to listen.")
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
def command(site_file: Path, seconds: float, as_json: bool) -> None:
    """Check an installation: nodes, clocks, broker, disk and model.

    It is safe beside a running agent. Exits with 1 if a check fails.
    """
    import logging

    import msgspec

    from edge_agent.admin.doctor.examination import examine
    from edge_agent.admin.doctor.listening import listen
    from edge_agent.site import load_site
    from firmware_bridge.timing.clock import Clock

    site = load_site(site_file)
    # The findings say the same, once and in order.
    logging.disable(logging.WARNING)
    click.echo(f"listening for {seconds:g} s", err=True)
    examination = examine(site, listen(site, seconds), seconds, Clock())
    click.echo(msgspec.json.encode(examination) if as_json else examination.describe())
    if not examination.passed:
        sys.exit(1)
