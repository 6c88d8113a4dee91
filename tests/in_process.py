"""Runs the command line inside the test's process, which saves a second of imports on each call."""

from click.testing import CliRunner

from spanward.cli import main as cli


def spanward(*arguments):
    """Standard output of a command that must succeed."""
    done = CliRunner().invoke(cli.spanward, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.stderr
    return done.stdout


def refusal(*arguments):
    """The one line with which a command must refuse its input."""
    done = CliRunner().invoke(cli.spanward, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 2, done.stderr
    return done.stderr.splitlines()[-1]
