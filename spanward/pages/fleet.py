"""What only shows across bridges."""

from typing import NamedTuple

from spanward.archive.condition import Condition
from spanward.archive.reading import Archive
from spanward.archive.summary import Spread
from spanward.archive.times import Period

FIRST_ROWS = 100  # a browser takes seconds to lay out a thousand
MOVED_PERCENT = 0.5
LEAST_BRIDGES, LEAST_SHARE = 3, 0.2


class Together(NamedTuple):
    sites: set[str]
    measured: int
    risen: bool


def matching(bridges: list[Condition], words: str, state: str | None) -> list[Condition]:
    """Those in that state, with these words in their name or remarks."""
    wanted = words.strip().casefold()
    return [
        bridge
        for bridge in bridges
        if state in (None, bridge.state) and any(wanted in text.casefold() for text in (bridge.site, *bridge.notes))
    ]


def recent_shifts(archive: Archive, last_day: int) -> dict[str, float]:
    """Each bridge's mean frequency shift in percent, over that day and the one before."""
    spreads: dict[str, list[Spread]] = {}
    for site, _, day in archive.days(Period(last_day - 1, last_day)):
        spreads.setdefault(site, []).extend(mode.shift_percent for mode in day.modes.values())
    means = {site: Spread.of(parts).mean for site, parts in spreads.items() if site not in archive.retired}
    return {site: mean for site, mean in means.items() if mean is not None}


def moving_together(shifts: dict[str, float]) -> Together | None:
    """Many bridges one way, and few the other: scatter alone moves as many up as down."""
    risen = {site for site, shift in shifts.items() if shift >= MOVED_PERCENT}
    fallen = {site for site, shift in shifts.items() if shift <= -MOVED_PERCENT}
    fewer, more = sorted([risen, fallen], key=len)
    if len(more) < max(LEAST_BRIDGES, LEAST_SHARE * len(shifts), 3 * len(fewer)):
        return None
    return Together(more, len(shifts), more is risen)
