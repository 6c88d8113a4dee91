"""Lets several segments take turns at each step of measuring.

A step is many small calls. Repeated straight away, their code is still in the processor's cache, which saves a fifth of
the time. The work on one segment is a generator that yields between its steps, and shares nothing with the others.
"""

from collections.abc import Callable, Generator, Sequence
from typing import ParamSpec, TypeVar

import numpy as np

Given = ParamSpec("Given")
Result = TypeVar("Result")
Steps = Generator[None, None, Result]

_MOST_AT_ONCE = 24  # each holds its intermediate arrays meanwhile


@np.errstate(all="ignore")  # an odd segment gives NaN, or fails
def in_turns(tasks: Sequence[Steps[Result]]) -> list[Result]:
    results: dict[int, Result] = {}
    for first in range(0, len(tasks), _MOST_AT_ONCE):
        turns = range(len(tasks))[first : first + _MOST_AT_ONCE]
        while waiting := [at for at in turns if at not in results]:
            for at in waiting:
                try:
                    next(tasks[at])
                except StopIteration as end:
                    results[at] = end.value
    return [results[at] for at in range(len(tasks))]


def at_once(work: Callable[Given, Steps[Result]]) -> Callable[Given, Result]:
    """The same work as a plain function."""
    return lambda *given, **named: in_turns([work(*given, **named)])[0]
