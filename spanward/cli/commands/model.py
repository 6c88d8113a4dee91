from pathlib import Path

import click

from spanward.cli.operator import signed, site_argument, tell_agent


@click.group()
def command() -> None:
    """Install a model in the running agent, or roll one back."""


@command.command()
@site_argument
@click.argument("model", type=Path)
@click.option("--keep-recording", is_flag=True, help="Go on adding to the baseline, to train again on more seasons.")
@signed()
def install(site_file: Path, model: Path, keep_recording: bool, by: str, note: str) -> None:
    """Score with MODEL from the next segment on. A bad model leaves the old one running."""
    from edge_agent.site import load_site
    from edge_agent.storage.models import load_checked, model_files

    load_checked(model, load_site(site_file))
    files = model_files(model)
    tell_agent(site_file, action="model_install", files=files, keep_recording=keep_recording, by=by, note=note)


@command.command()
@site_argument
@signed()
def rollback(site_file: Path, by: str, note: str) -> None:
    """Go back to the model before this one."""
    tell_agent(site_file, action="model_rollback", by=by, note=note)
