from pathlib import Path

import click

from firmware_bridge.errors import InputError
from spanward.cli.operator import Target, hub_argument, signed


@click.command()
@hub_argument
@click.argument("site", required=False)
@click.option(
    "--fleet", is_flag=True, help="Once, in place of SITE: make the authority and the broker's and hub's files."
)
@click.option(
    "--renew", is_flag=True, help="Renew the broker's and hub's certificates, or a gateway's over its uplink."
)
@click.option("--out", type=Path, metavar="DIR", help="A new folder.  [default: SITE, or broker with --fleet]")
@click.option("--ca-key", type=Path, metavar="FILE", help="The authority's key.  [default: as ca_file, ending in .key]")
@click.option("--url", help="Where gateways reach the broker.  [default: as the hub does]")
@signed(note_required=False)
def command(
    hub_file: Path,
    site: str | None,
    fleet: bool,
    renew: bool,
    out: Path | None,
    ca_key: Path | None,
    url: str | None,
    by: str,
    note: str,
) -> None:
    """Write a new gateway's certificate and key, and print the lines for its site file."""
    from firmware_bridge.links.broker import Broker, is_loopback
    from spanward.hub.enrolment import enrol_fleet, enrol_gateway, expect, renew_fleet
    from spanward.hub.settings import load_hub

    if fleet == (site is not None):
        raise click.UsageError("name a SITE, or give --fleet")
    settings, place = load_hub(hub_file)
    if site and renew:
        hub = Target(hub_file, site).fleet()
        assert hub
        return hub.renew_certificate(ca_key, by, note)
    try:
        uplink = Broker(url=url or settings.broker.url, ca_file=settings.broker.ca_file)
    except ValueError as error:
        raise click.UsageError(f"with --url, the broker {error}") from None
    if is_loopback(uplink.host) and not url:
        click.echo(f"Only this computer can reach {uplink.url}. For other gateways, start again with --url.", err=True)
    out = out or Path(site or ("broker-renewed" if renew else "broker"))
    if renew:
        renew_fleet(settings.broker, uplink.host, out, ca_key)
        click.echo(f"The hub's certificate is renewed, and {out} holds the broker's. Install those, and restart both.")
        return
    if site is None:
        enrol_fleet(settings.broker, uplink.host, out, ca_key)
        click.echo(f"The hub's files are in place, and {out} holds the broker's. Keep the authority's key safe.")
        return
    click.echo(enrol_gateway(settings, site, uplink.url, out, ca_key), nl=False)
    click.echo(f"Copy the files in {out} beside the gateway's site file, and add these lines to it.", err=True)
    try:
        expect(place, site)
        click.echo(f"The hub now expects {site}, and calls once if it does not connect.", err=True)
    except (InputError, OSError) as error:
        click.echo(
            f"{error}\nList {site} under `expected` in {hub_file}, or it is not missed if it never connects.", err=True
        )
