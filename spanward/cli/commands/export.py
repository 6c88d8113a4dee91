from pathlib import Path

import click

from spanward.cli.operator import signed, site_argument


@click.command()
@site_argument
@click.option("--out", type=Path, required=True, metavar="DIR", help="A new folder.")
@click.option("--from", "first", metavar="TIME", help="Such as 2025-03-01 or 2025-03-01T06:00+01:00; UTC by default.")
@click.option("--to", "last", metavar="TIME", help="A date alone includes that day.")
@click.option("--baseline", is_flag=True, help="The recorded baseline segments, for `spanward train`.")
@click.option("--plain", is_flag=True, help="The raw samples as NPZ files, for `spanward train` and other tools.")
@signed(note_required=False)
def command(
    site_file: Path, out: Path, first: str | None, last: str | None, baseline: bool, plain: bool, by: str, note: str
) -> None:
    """Copy a period, or the baseline, off the gateway.

    By default it writes the input with the checkpoint and models that go with it, so that `spanward replay SITE.yaml
    DIR` gives the same results as the agent did.
    """
    from edge_agent.admin import copies
    from edge_agent.admin.control import Request
    from edge_agent.site import load_site
    from edge_agent.storage.period import Period

    if baseline and plain:
        raise click.UsageError("use --baseline or --plain, not both")
    site, period = load_site(site_file), Period.parse(first, last)
    export = copies.export_baseline if baseline else copies.export_plain if plain else copies.export_period
    with copies.on_record(site, Request("export", by, note, str(out.resolve()))):
        click.echo(f"{out} holds {export(site, out, period)}.")
