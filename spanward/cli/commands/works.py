import click

from spanward.cli.operator import Target, signed, targeted


@click.command()
@targeted
@click.argument("name")
@click.option("--from", "since", required=True, metavar="DATE", help="Their first day, or a time. UTC unless it says.")
@click.option("--until", required=True, metavar="DATE", help="Their last day, which is included, or a time.")
@signed()
def command(target: Target, name: str, since: str, until: str, by: str, note: str) -> None:
    """Declare works on the bridge, such as a resurfacing, beforehand or afterwards.

    The model stays, and learns the step that they leave. Damage beyond what works explain still raises an alarm.
    Give the same NAME again to correct the dates.
    """
    from edge_agent.works import works_of

    works = works_of(name, since, until, "--")
    target.tell(action="works", subject=name, first_ns=works.start_ns, last_ns=works.end_ns, by=by, note=note)
