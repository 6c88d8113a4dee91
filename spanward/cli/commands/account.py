from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from spanward.pages.access.accounts import Accounts

ROLE = click.Choice(["viewer", "operator"])
_file = click.argument("file", type=click.Path(exists=True, path_type=Path))
_password_file = click.option(
    "--password-file", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="In place of the prompt."
)


@click.group()
def command() -> None:
    """Keep the accounts with which people sign in to the pages.

    FILE is the site file or hub file that `spanward serve` is given. Changes take effect at once.
    """


@command.command()
@_file
@click.argument("name")
@click.option("--role", type=ROLE, default="viewer", show_default=True, help="An operator can also act.")
@_password_file
def add(file: Path, name: str, role: str, password_file: Path | None) -> None:
    """Make an account. From the first one on, everyone has to sign in."""
    with _accounts(file) as accounts:
        accounts.add(name, role, _password(password_file))
    click.echo(f"{name} can sign in as {'an' if role == 'operator' else 'a'} {role}.")


@command.command("set")
@_file
@click.argument("name")
@click.option("--role", type=ROLE, help="Change the role, and keep the password.")
@_password_file
def change(file: Path, name: str, role: str | None, password_file: Path | None) -> None:
    """Give an account a new password or role, and sign it out everywhere."""
    with _accounts(file) as accounts:
        accounts.change(name, role, _password(password_file) if password_file or not role else None)
    click.echo(f"The account of {name} is changed.")


@command.command()
@_file
@click.argument("name")
def remove(file: Path, name: str) -> None:
    """Remove an account. What it did stays on record."""
    with _accounts(file) as accounts:
        accounts.remove(name)
    click.echo(f"The account of {name} is removed.")


@command.command("list")
@_file
def show(file: Path) -> None:
    """Print each account's role and name."""
    with _accounts(file) as accounts:
        for account in accounts.all():
            click.echo(f"{account.role:8}  {account.name}")


@contextmanager
def _accounts(file: Path) -> "Iterator[Accounts]":
    from spanward.pages.access.accounts import Accounts
    from spanward.pages.sources import open_source

    with open_source([file], catch_up=False) as source:
        yield Accounts(source.writable_database())


def _password(path: Path | None) -> str:
    from spanward.pages.access.accounts import read_password

    return read_password(path) if path else click.prompt("Password", hide_input=True, confirmation_prompt=True)
