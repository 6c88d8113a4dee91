"""What only shows across bridges."""

import re
from collections.abc import Iterable
from statistics import median
from typing import NamedTuple

from spanward.archive.condition import Condition
from spanward.archive.reading import Archive
from spanward.archive.summary import ModeSummary, lately_percent
from spanward.archive.times import DAY_MS, Period
from spanward.archive.wording import STATES
from spanward.pages.sources.source import Source

FIRST_ROWS = 60  # a browser takes seconds to lay out a thousand
MOVED_PERCENT = 0.5
LEAST_BRIDGES, LEAST_SHARE = 3, 0.2
_SEPARATORS = re.compile(r"[\W_]+")


class Shifts(NamedTuple):
    """A bridge's frequencies against what was expected, in percent."""

    usual: float  # the median of the modes: weather moves them all
    worst: float  # of the mode that has moved furthest
    worst_hz: float


class Together(NamedTuple):
    sites: set[str]
    measured: int
    risen: bool


def matching(bridges: list[Condition], words: str, state: str | None) -> list[Condition]:
    """Those in that state, with these words in their name, state or remarks. Case and punctuation do not count."""
    wanted = _plain(words)
    chosen = [bridge for bridge in bridges if state in (None, bridge.state)]
    if not wanted:
        return chosen
    return [
        bridge
        for bridge in chosen
        if any(wanted in _plain(text) for text in (bridge.site, STATES[bridge.state].label, *bridge.remarks))
    ]


def present_shifts(archive: Archive, now_ms: int) -> dict[str, Shifts]:
    return recent_shifts(archive, archive.period(None, now_ms).last_day if archive.recorded else now_ms // DAY_MS)


def recent_shifts(archive: Archive, last_day: int) -> dict[str, Shifts]:
    """Of each bridge's newest results on that day and the one before."""
    tracks: dict[str, dict[float, list[ModeSummary]]] = {}
    for site, modes in archive.modes(Period(last_day - 1, last_day)):
        for hz, mode in modes.items():
            tracks.setdefault(site, {}).setdefault(hz, []).append(mode)
    found = {}
    for site, modes_by_hz in tracks.items():
        shifts = [(shift, hz) for hz, track in modes_by_hz.items() if (shift := lately_percent(track)) is not None]
        if shifts and site not in archive.retired:
            found[site] = Shifts(median(shift for shift, _ in shifts), *max(shifts, key=lambda pair: abs(pair[0])))
    return found


def moving_together(shifts: dict[str, Shifts]) -> Together | None:
    """Many bridges one way, and few the other: scatter alone moves as many up as down."""
    risen = {site for site, shift in shifts.items() if shift.usual >= MOVED_PERCENT}
    fallen = {site for site, shift in shifts.items() if shift.usual <= -MOVED_PERCENT}
    fewer, more = sorted([risen, fallen], key=len)
    if len(more) < max(LEAST_BRIDGES, LEAST_SHARE * len(shifts), 3 * len(fewer)):
        return None
    return Together(more, len(shifts), more is risen)


def positions(source: Source, bridges: Iterable[Condition]) -> dict[str, tuple[float, float]]:
    """Latitude and longitude of those that have them."""
    known = ((bridge.site, source.positions.get(bridge.site) or bridge.facts) for bridge in bridges)
    return {
        site: (where.latitude, where.longitude)
        for site, where in known
        if where.latitude is not None and where.longitude is not None
    }


def _plain(text: str) -> str:
    return _SEPARATORS.sub("", text.casefold())
