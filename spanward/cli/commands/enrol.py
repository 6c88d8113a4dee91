from pathlib import Path

import click

from spanward.cli.operator import hub_argument


@click.command()
@hub_argument
@click.argument("site", required=False)
@click.option(
    "--fleet", is_flag=True, help="Once, in place of SITE: make the authority and the broker's and hub's files."
)
@click.option("--out", type=Path, metavar="DIR", help="A new folder.  [default: SITE, or broker with --fleet]")
@click.option("--ca-key", type=Path, metavar="FILE", help="The authority's key.  [default: as ca_file, ending in .key]")
@click.option("--url", help="Where gateways reach the broker.  [default: as the hub does]")
def command(
    hub_file: Path, site: str | None, fleet: bool, out: Path | None, ca_key: Path | None, url: str | None
) -> None:
    """Write a new gateway's certificate and key, and print the lines for its site file."""
    from firmware_bridge.links.broker import Broker, is_loopback
    from spanward.hub.enrolment import enrol_fleet, enrol_gateway
    from spanward.hub.settings import load_hub

    if fleet == (site is not None):
        raise click.UsageError("name a SITE, or give --fleet")
    settings, _ = load_hub(hub_file)
    try:
        uplink = Broker(url=url or settings.broker.url, ca_file=settings.broker.ca_file)
    except ValueError as error:
        raise click.UsageError(f"with --url, the broker {error}") from None
    if is_loopback(uplink.host) and not url:
        click.echo(f"Only this computer can reach {uplink.url}. For other gateways, start again with --url.", err=True)
    out = out or Path(site or "broker")
    if site is None:
        enrol_fleet(settings.broker, uplink.host, out, ca_key)
        click.echo(f"The hub's files are in place, and {out} holds the broker's. Keep the authority's key safe.")
        return
    click.echo(enrol_gateway(settings, site, uplink.url, out, ca_key), nl=False)
    click.echo(f"Copy the files in {out} beside the gateway's site file, and add these lines to it.", err=True)
    if site not in settings.expected:
        click.echo(f"List {site} under `expected` in {hub_file}, so that it is missed if it never connects.", err=True)
