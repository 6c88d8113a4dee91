import click

from spanward.cli.operator import Target, signed, targeted


@click.command()
@targeted
@click.option("--unload", is_flag=True, help="Stop scoring with the present model meanwhile, and report `learning`.")
@signed()
def command(target: Target, unload: bool, by: str, note: str) -> None:
    """Start recording a new baseline, as after a repair.

    The present model goes on scoring until you install the next.
    """
    target.tell(action="rebaseline", unload=unload, by=by, note=note)
