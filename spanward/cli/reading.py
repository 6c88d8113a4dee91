"""The options of every command that reads recordings."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from firmware_bridge.recordings.table import ReadOptions

# By the field of `ReadOptions`: the flag, its choices or the name of its value, and its help.
_OPTIONS: dict[str, tuple[str, list[str] | str, str]] = {
    "rate_hz": ("--rate", "HZ", "Sampling rate of files that have no times."),
    "unit": ("--unit", ["m/s2", "g", "mg", "gal", "microstrain"], "Unit of the channels that state none."),
    "dates": ("--dates", ["day-first", "month-first", "year-first"], "How to read 01/02/24."),
    "timezone": ("--timezone", "ZONE", "Zone of times that name none, such as Europe/Stockholm.  [default: UTC]"),
    "start": ("--start", "TIME", "Date and time of the first sample, for files with no date."),
    "time_column": ("--time-column", "NAME", "The column of times, or 'none' to count rows at --rate."),
    "time_unit": ("--time-unit", ["s", "ms", "us", "ns", "days"], "Unit of times that are numbers."),
    "decimal": ("--decimal", ["point", "comma"], "The decimal mark of a text file."),
    "encoding": ("--encoding", "NAME", "Encoding of text that is not UTF-8, UTF-16 or Windows-1252."),
}


def reading_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the options that settle an ambiguous file, and passes them on as one argument, `reading`."""

    @functools.wraps(command)
    def gather(*arguments: Any, **named: Any) -> Any:
        from firmware_bridge.recordings.table import ReadOptions

        reading = ReadOptions(**{name: named.pop(name) for name in _OPTIONS})
        return command(*arguments, reading=reading, **named)

    for name, (flag, value, text) in reversed(_OPTIONS.items()):
        if isinstance(value, list):
            click.option(flag, name, type=click.Choice(value), help=text)(gather)
        else:
            kind = click.FloatRange(0.001, 1e6) if value == "HZ" else click.STRING
            click.option(flag, name, type=kind, metavar=value, help=text)(gather)
    return gather


def as_arguments(reading: "ReadOptions") -> list[str]:
    """The options again as they were typed, for a command that suggests the next one."""
    given = {flag: getattr(reading, name) for name, (flag, _, _) in _OPTIONS.items()}
    return [word for flag, value in given.items() if value is not None for word in (flag, str(value))]
