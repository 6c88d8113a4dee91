"""The options with which an upkeep command says who acts, and why."""

import getpass
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])

site_argument = click.argument("site_file", metavar="SITE.yaml", type=Path)


def signed(note_required: bool = True) -> Callable[[Command], Command]:
    """Gives the command `by` and `note`."""
    by = click.option("--by", default=_user, callback=_text, metavar="NAME", help="Who acts.  [default: your login]")
    unless_required: dict[str, Any] = {"required": True} if note_required else {"default": ""}
    note = click.option("--note", callback=_text, help="Why, for the audit trail.", **unless_required)
    return lambda command: by(note(command))


def tell_agent(site_file: Path, **request: Any) -> None:
    from edge_agent.admin.control import Request, ask
    from edge_agent.site import load_site
    from edge_agent.storage.state_folder import StateFolder

    click.echo(ask(StateFolder(load_site(site_file).state_dir), Request(**request)))


def _user() -> str:
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"


def _text(_: click.Context, option: click.Parameter, text: str) -> str:
    if len(text) > 2000 or (option.required and not text.strip()):
        raise click.BadParameter("use 1 to 2000 characters")
    return os.fsencode(text).decode(errors="replace")
