"""The `spanward` entry point: finds the commands and turns a user's mistake into one line."""

import importlib
import os
import pkgutil
import signal
import sys
from typing import Any

import click

from spanward.cli import commands
from spanward.errors import InputError, SpanwardError, plain_errors

# The systemd unit does not restart on this code: the same input would fail again.
EXIT_BAD_INPUT = 2


class BadInput(click.ClickException):
    exit_code = EXIT_BAD_INPUT


class CommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with plain_errors():
                return super().invoke(ctx)
        except InputError as error:
            raise BadInput(" ".join(str(error).splitlines())) from None
        except SpanwardError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=CommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="spanward")
def spanward() -> None:
    """Watch a bridge through its accelerometers, and say when its response has changed."""


def main() -> None:
    # The matrices are small: a BLAS thread pool only spins on them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that temporary files are removed
    spanward(sys.argv[1:], prog_name="spanward")
