"""The options with which an upkeep command says who acts and why, and on which gateway."""

import functools
import getpass
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from firmware_bridge.errors import InputError

if TYPE_CHECKING:
    from edge_agent.site import Site
    from spanward.cli.fleet import Fleet

Callback = TypeVar("Callback", bound=Callable[..., Any])

site_argument = click.argument("site_file", metavar="SITE.yaml", type=Path)
hub_argument = click.argument("hub_file", metavar="HUB.yaml", type=click.Path(dir_okay=False, path_type=Path))
settings_argument = click.argument("settings_file", metavar="SITE.yaml|HUB.yaml", type=Path)
site_option = click.option("--site", metavar="NAME", help="With a hub file: which bridge.")


@dataclass(frozen=True)
class Target:
    """A gateway: this one, named by its site file, or another, reached through a hub."""

    settings_file: Path
    site: str | None = None
    wait: bool = False
    expires_h: float = 168.0

    def fleet(self) -> "Fleet | None":
        """None for a site file."""
        from spanward.hub.settings import is_hub_file

        if not is_hub_file(self.settings_file):
            return None
        from spanward.cli.fleet import Fleet

        fleet = Fleet(self.settings_file, self.site, self.wait, round(self.expires_h * 3_600_000))
        return click.get_current_context().with_resource(fleet)

    def local_site(self) -> "Site":
        from edge_agent.site import load_site

        site = load_site(self.settings_file)
        if self.site not in (None, site.site):
            raise InputError(f"{self.settings_file} is the file of {site.site}; give a hub file to reach {self.site}")
        return site

    def tell(self, **fields: Any) -> None:
        """With the fields that a Request and an Order share."""
        if fleet := self.fleet():
            from edge_agent.remote.messages import Order

            fleet.follow(fleet.commander.send(fleet.site, Order(**fields)))
        else:
            tell_agent(self.local_site(), **fields)


def targeted(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command a Target as its first argument."""

    @settings_argument
    @site_option
    @click.option("--wait", is_flag=True, help="With a hub file: return only when the gateway has answered.")
    @click.option(
        "--expires-h",
        type=click.FloatRange(0, 24 * 90, min_open=True),
        default=Target.expires_h,
        show_default=True,
        help="With a hub file: how long the command waits for a gateway that is offline.",
    )
    @functools.wraps(command)
    def with_target(settings_file: Path, site: str | None, wait: bool, expires_h: float, **others: Any) -> None:
        if math.isnan(expires_h):
            raise click.BadParameter("give a number of hours", param_hint="--expires-h")
        command(Target(settings_file, site, wait, expires_h), **others)

    return with_target


def signed(note_required: bool = True) -> Callable[[Callback], Callback]:
    """Gives the command `by` and `note`."""
    by = click.option("--by", default=_user, callback=_text, metavar="NAME", help="Who acts.  [default: your login]")
    unless_required: dict[str, Any] = {"required": True} if note_required else {"default": ""}
    note = click.option("--note", callback=_text, help="Why, for the audit trail.", **unless_required)
    return lambda command: by(note(command))


def tell_agent(site: "Site", **request: Any) -> None:
    from edge_agent.admin.control import Request, ask
    from edge_agent.storage.state_folder import StateFolder

    click.echo(ask(StateFolder(site.state_dir), Request(**request)))


def _user() -> str:
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"


def _text(_: click.Context, option: click.Parameter, text: str) -> str:
    if len(text) > 2000 or (option.required and not text.strip()):
        raise click.BadParameter("use 1 to 2000 characters")
    return os.fsencode(text).decode(errors="replace")
