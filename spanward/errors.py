"""The one family of exceptions that the API raises, and that the command line prints as one line."""

from collections.abc import Iterator
from contextlib import contextmanager

from firmware_bridge.errors import InputError, SpanwardError

__all__ = ["InputError", "MissingExtra", "SpanwardError", "SystemFailure", "plain_errors"]

EXTRA_OF_MODULE = {
    "amqtt": "demo",
    "apprise": "dashboard",
    "argon2": "dashboard",
    "flask": "dashboard",
    "flask_login": "dashboard",
    "flask_wtf": "dashboard",
    "limits": "dashboard",
    "h5py": "formats",
    "matplotlib": "train",
    "nptdms": "formats",
    "obspy": "formats",
    "pandas": "pandas",
    "psycopg": "postgres",
    "pyarrow": "formats",
    "pymseed": "formats",
    "python_calamine": "formats",
    "pyuff": "formats",
    "sqlalchemy": "dashboard",
    "threadpoolctl": "train",
    "waitress": "dashboard",
}


class MissingExtra(InputError):
    """An optional package is not installed. The message names the extra that brings it."""


class SystemFailure(SpanwardError):
    """The operating system refused something, as when a disk is full. Its own error is the `__cause__`."""


@contextmanager
def plain_errors() -> Iterator[None]:
    """Brings a missing extra and an error of the operating system into the family. Also a decorator."""
    try:
        yield
    except ModuleNotFoundError as error:
        extra = EXTRA_OF_MODULE.get((error.name or "").partition(".")[0])
        if extra is None:
            raise
        remedy = f'run pip install ".[{extra}]" in the Spanward checkout'
        raise MissingExtra(f"this needs the '{extra}' extra, as {error.name} is missing; {remedy}") from None
    except BrokenPipeError:
        raise
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        raise SystemFailure(f"{place}{error.strerror or error}") from error
