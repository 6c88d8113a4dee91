from pathlib import Path

import click

from firmware_bridge.errors import InputError
from spanward.cli.operator import Target, signed, targeted, tell_agent


@click.group()
def command() -> None:
    """Install a model in a running agent, or roll one back."""


@command.command()
@targeted
@click.argument("model", type=Path)
@click.option("--keep-recording", is_flag=True, help="Go on adding to the baseline, to train again on more seasons.")
@signed()
def install(target: Target, model: Path, keep_recording: bool, by: str, note: str) -> None:
    """Score with MODEL from the next segment on. A bad model leaves the old one running."""
    from edge_agent.storage.models import load_checked, model_files

    if fleet := target.fleet():
        if not (model / "manifest.json").is_file():
            raise InputError(f"{model} is not a model; name the folder that spanward train wrote")
        return fleet.follow(fleet.commander.install_model(fleet.site, model_files(model), by, note, keep_recording))
    load_checked(model, site := target.local_site())
    files = model_files(model)
    tell_agent(site, action="model_install", files=files, keep_recording=keep_recording, by=by, note=note)


@command.command()
@targeted
@signed()
def rollback(target: Target, by: str, note: str) -> None:
    """Go back to the model before this one."""
    target.tell(action="model_rollback", by=by, note=note)
