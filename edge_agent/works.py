"""Works on the bridge, as an operator declares them and is told of them."""

from collections.abc import Mapping
from datetime import UTC, datetime

from edge_agent.pipeline.detection.conditions import DAY_NS
from edge_agent.pipeline.events import DeclareWorks
from edge_agent.pipeline.messages import WorksStep
from edge_agent.pipeline.period import Period
from firmware_bridge.errors import InputError
from firmware_bridge.samples import NS_PER_S

_LATEST_NS = 84_000 * DAY_NS  # the year 2199
_MOST_LETTERS = 64
_TOLD_FOR_NS = 30 * DAY_NS  # after their end, if no step has been learned


def works_of(name: str, since: str, until: str, place: str = "") -> DeclareWorks:
    """From dates as a site file writes them. `place` goes before the name of a wrong one."""
    start_ns, end_ns = Period(since, until).interval(place)
    check_works(works := DeclareWorks(name, int(start_ns), int(end_ns)))
    return works


def check_works(works: DeclareWorks) -> None:
    if not (works.name.strip() and works.name.isprintable() and len(works.name) <= _MOST_LETTERS):
        raise InputError(f"{works.name[:80]!r} cannot name works; use 1 to {_MOST_LETTERS} characters on one line")
    if not 0 <= works.start_ns < works.end_ns < _LATEST_NS:
        raise InputError(f"the works {works.name} have no period; give their first day and then their last")


def period_words(start_ns: int, end_ns: int) -> str:
    whole_days = not (start_ns % DAY_NS or end_ns % DAY_NS)
    start, end = (datetime.fromtimestamp(t_ns // NS_PER_S, UTC) for t_ns in (start_ns, end_ns - whole_days))
    form = "%b %Y" if whole_days else "%b %Y, %H:%M UTC"
    return f"from {start.day} {start:{form}} until {end.day} {end:{form}}"


def works_words(steps: Mapping[str, WorksStep | None], declared: Mapping[str, Period], now_ns: int) -> list[str]:
    """A sentence for each group's step, and one for any works that are recent or still to come and have none."""
    told = [_step_words(step, f" of group {group}" if len(steps) > 1 else "") for group, step in steps.items() if step]
    for name, period in declared.items():
        try:
            works = works_of(name, period.since or "", period.until or "")
        except InputError:  # a status comes from outside
            continue
        if now_ns < works.end_ns + _TOLD_FOR_NS and all(name != step.name for step in steps.values() if step):
            told.append(f"The works {name} are declared {period_words(works.start_ns, works.end_ns)}.")
    return told


def _step_words(step: WorksStep, where: str) -> str:
    if step.shift_percent is None:
        found = f"No frequency{where} measures what the works {step.name} did"
    else:
        moved = f"{'lowered' if step.shift_percent < 0 else 'raised'} the frequencies{where}"
        mass = step.added_mass_percent
        fits = "does not fit added mass" if mass is None else f"fits {mass:.1f} % of added mass"
        found = f"The works {step.name} {moved} by {abs(step.shift_percent):.1f} %, which {fits}"
    left = f"{step.segments_left} more segment{'s' * (step.segments_left > 1)}"
    return f"{found}; the step is being learned for {left}." if step.segments_left else f"{found}."
