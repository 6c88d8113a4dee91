"""Marks the costly measurements of a segment, so that a replay or a training may have them made ahead of need."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from edge_agent.pipeline.acquisition.segments import Segment

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")

# Given the marked function, the segment, and the other arguments by position and by name. The live agent has none.
Supplier = Callable[[Any, Segment, tuple[Any, ...], dict[str, Any]], Any]
supplier: ContextVar[Supplier | None] = ContextVar("supplier", default=None)


def costly(
    measure: Callable[Concatenate[Segment, Arguments], Value],
) -> Callable[Concatenate[Segment, Arguments], Value]:
    """For a function that changes nothing, calls no other marked one, and reads only a segment's samples and rate."""

    @wraps(measure)
    def supplied(segment: Segment, /, *arguments: Arguments.args, **named: Arguments.kwargs) -> Value:
        supply = supplier.get()
        return supply(supplied, segment, arguments, named) if supply else measure(segment, *arguments, **named)

    return supplied
