from pathlib import Path

import click

from spanward.cli.operator import signed, site_argument


@click.command()
@site_argument
@click.option("--out", type=Path, required=True, metavar="DIR", help="A new folder.")
@signed(note_required=False)
def command(site_file: Path, out: Path, by: str, note: str) -> None:
    """Copy what a replacement gateway would need. The agent may be running."""
    from edge_agent.admin.control import Request
    from edge_agent.admin.copies import back_up, on_record
    from edge_agent.site import load_site

    site = load_site(site_file)
    with on_record(site, Request("backup", by, note, str(out.resolve()))):
        click.echo(f"{out} holds {back_up(site, site_file, out)}. Keep passwords and keys separately.")
