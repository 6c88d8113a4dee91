"""The one table that gives a segment its state. The first row that applies wins."""

from collections.abc import Callable
from dataclasses import dataclass

from edge_agent.pipeline.messages import State


@dataclass(frozen=True)
class Facts:
    verdict: str  # of the rule, which carries the earlier segments
    judged: bool  # the segment was long enough
    faulty: bool
    outside: bool  # or no sense of the vibration could be measured
    model: bool


STATES: dict[State, Callable[[Facts], bool]] = {
    "alarm": lambda facts: facts.verdict == "alarm",
    "no_data": lambda facts: not facts.judged,
    "watch": lambda facts: facts.verdict == "watch",
    "sensor_fault": lambda facts: facts.faulty,
    "outside_baseline": lambda facts: facts.outside,
    "learning": lambda facts: not facts.model,
    "normal": lambda _: True,
}


def state_of(facts: Facts) -> State:
    return next(state for state, applies in STATES.items() if applies(facts))
