import click

from spanward.cli.operator import Target, signed, targeted, tell_agent


@click.command()
@targeted
@click.argument("alarm_id")
@signed()
def command(target: Target, alarm_id: str, by: str, note: str) -> None:
    """Acknowledge an alarm, which closes its record.

    The start of ALARM_ID is enough. The state stays `alarm` for as long as the evidence does. With a hub file,
    the id from any other call, such as a silence, stops that call from being repeated.
    """
    if fleet := target.fleet():
        fleet.acknowledge(alarm_id, by, note)
    else:
        tell_agent(target.local_site(), action="acknowledge", subject=alarm_id, by=by, note=note)
