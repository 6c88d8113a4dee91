import click


@click.command()
@click.argument("site", required=False)
@click.option("--hub", is_flag=True, help="Set up a fleet's hub instead of a site.")
def command(site: str | None, hub: bool) -> None:
    """Make a site's folders and its first site file, where the package's units expect them. Run it with sudo.

    It changes nothing that is already there.
    """
    from spanward.host.folders import Host

    if hub == (site is not None):
        raise click.UsageError("name one site, as in `sudo spanward setup old-bridge`, or give --hub alone")
    if site is None:
        path, is_new = Host().set_up_hub()
        steps = ["sudo systemctl enable --now spanward-hub spanward-hub-pages"]
    else:
        path, is_new = Host().set_up_site(site)
        start = f"sudo systemctl enable --now spanward@{site}"
        steps = [f"sudo spanward doctor {path}", start, f"sudo spanward status {path}"]
    done = f"Wrote {path} from an example." if is_new else f"{path} is already there, and is unchanged."
    click.echo("\n  ".join([f"{done} Next:", f"sudoedit {path}", *steps]))
