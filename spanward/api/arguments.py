"""Checks what the API's functions are given, and brings it into the forms that the packages below take."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from datetime import date
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec

from edge_agent.pipeline.period import Period
from edge_agent.site import Site
from firmware_bridge.errors import InputError
from firmware_bridge.recordings.data_frame import frame_table
from firmware_bridge.recordings.table import ReadOptions, Recording
from firmware_bridge.recordings.units import m_s2_per, microstrain_per
from spanward.api.converted import with_lost_units

if TYPE_CHECKING:
    from pandas import DataFrame

Location: TypeAlias = str | PathLike[str]
Moment: TypeAlias = str | date
Recordings: TypeAlias = "Location | DataFrame | Iterable[Location | DataFrame]"


def path_of(location: object, what: str) -> Path:
    if not isinstance(location, str | PathLike):
        raise InputError(f"{what} is a {type(location).__name__}; give a path")
    return Path(location).expanduser()


def check_site(site: object) -> None:
    if not isinstance(site, Site):
        raise InputError(f"the site is a {type(site).__name__}; give what spanward.load_site returns")


def period_of(ends: object, what: str) -> Period:
    if not isinstance(ends, tuple | list) or len(ends) != 2:
        raise InputError(f"{what} is {ends!r:.60}; give its start and end, as in ('2024-08-12', '2024-08-16')")
    return Period(*(None if end is None else str(end) for end in ends))


def named_periods(periods: object) -> dict[str, Period]:
    if not isinstance(periods, Mapping | None):
        raise InputError(f"leave_out is a {type(periods).__name__}; give a dict of each period's name to its two ends")
    return {str(name): period_of(ends, f"the period {name!r}") for name, ends in (periods or {}).items()}


def opened(recordings: Recordings, reading: Mapping[str, Any]) -> tuple[list[Recording], ReadOptions]:
    """Each recording as a path or as a table in memory, and the options for reading them."""
    options = _options(reading)
    several = isinstance(recordings, Iterable) and not isinstance(recordings, str) and not hasattr(recordings, "shape")
    given: list[Any] = list(recordings) if several else [recordings]  # type: ignore[arg-type]
    if not given:
        raise InputError("the list of recordings is empty; give a path or a DataFrame")
    sources: list[Recording] = []
    for number, one in enumerate(given, 1):
        if isinstance(one, str | PathLike):
            sources.append(path_of(one, "a recording"))
        elif hasattr(one, "iloc"):
            frame = one.to_frame() if one.ndim == 1 else one
            table = frame_table(frame, options, f"DataFrame {number}" if several else "the DataFrame")
            sources.append(table if options.unit else with_lost_units(table))
        else:
            raise InputError(f"a recording is a {type(one).__name__}; give a path, or a pandas DataFrame")
    return sources, options


def _options(reading: Mapping[str, Any]) -> ReadOptions:
    known = [field.name for field in fields(ReadOptions)]
    if unknown := [name for name in reading if name not in known]:
        raise InputError(f"{unknown[0]} is not an option for reading; use {', '.join(known)}")
    # numpy's numbers and pandas' times are welcome too.
    plain = {name: value if value is None else str(value) for name, value in reading.items()}
    try:
        options = msgspec.convert(plain, ReadOptions, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"an option for reading is wrong: {error}") from None
    if options.rate_hz is not None and not 0.001 <= options.rate_hz <= 1e6:
        raise InputError(f"rate_hz is {options.rate_hz:g}; it must be from 0.001 to 1000000")
    if options.unit is not None and not (m_s2_per(options.unit) or microstrain_per(options.unit)):
        raise InputError(f"unit is {options.unit!r}; use m/s2, g, mg or gal, or microstrain")
    if options.time_unit not in (None, "s", "ms", "us", "ns", "days"):
        raise InputError(f"time_unit is {options.time_unit!r}; use s, ms, us, ns or days")
    return options
