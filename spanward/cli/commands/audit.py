from pathlib import Path

import click

from spanward.cli.operator import Target, settings_argument, site_option


@click.command()
@settings_argument
@site_option
def command(settings_file: Path, site: str | None) -> None:
    """Print who changed what, when and why, as JSON Lines: on this gateway or, with a hub file, on every bridge."""
    import msgspec

    from edge_agent.storage.history import AuditEntry, History

    target = Target(settings_file, site)
    if fleet := target.fleet():
        from spanward.archive.audit import audit_entries

        if site is not None:
            fleet.commander.record(site)
        names = ("site", *AuditEntry._fields)
        entries = [{name: getattr(entry, name) for name in names} for entry in audit_entries(fleet.engine, site)]
    else:
        entries = [entry._asdict() for entry in History(target.local_site().state_dir).audit()]
    for entry in entries:
        click.echo(msgspec.json.encode(entry))
