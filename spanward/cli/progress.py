"""A progress bar on standard error for each stage of a long job."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from typing import Any

import click


@contextmanager
def stage_bars() -> Iterator[Callable[[str, int, int | None], None]]:
    """Gives a function that takes the stage, the steps done, and their total if that is known."""
    bars: dict[str, Any] = {}
    with ExitStack() as current:

        def show(stage: str, done: int, total: int | None) -> None:
            if stage not in bars:
                current.close()
                bar = click.progressbar(count(), length=total, label=stage, show_pos=True, file=sys.stderr)
                bars[stage] = current.enter_context(bar)
            bars[stage].update(done - bars[stage].pos)

        yield show
