"""Which segments of a long archive become the baseline's examples."""

from itertools import pairwise

import numpy as np

from edge_agent.pipeline.detection.conditions import DAY_NS
from firmware_bridge.samples import Bools, Ints
from trainer.baseline.climate import LONGEST_PAUSE_NS

# The rule's longest window is a day, so a run must be longer to show how such windows scatter.
_RUN_NS = 3 * DAY_NS // 2
_LEAST_RUNS = 16  # to see the year's weather
_IN_A_ROW = 32  # so that the examples still show how neighbouring segments go together


def in_runs(starts_ns: Ints, most: int) -> Bools:
    """Up to `most`, in runs of a day and a half or more, spread evenly. Where those hold too many, a run has gaps."""
    count = len(starts_ns)
    if count <= most:
        return np.ones(count, bool)
    steps_ns = np.diff(starts_ns, prepend=starts_ns[0])
    elapsed_ns = np.cumsum(np.where(steps_ns > LONGEST_PAUSE_NS, _RUN_NS, steps_ns.clip(0)))
    in_a_run = np.searchsorted(elapsed_ns, elapsed_ns + _RUN_NS) + 1 - np.arange(count)  # from each segment on
    runs = max(most // max(int(in_a_run.max()), 2 * _IN_A_ROW), min(_LEAST_RUNS, most))
    # Halfway between even in time and even in number, so that neither a busy week nor a sparse season takes them all.
    progress = elapsed_ns / max(elapsed_ns[-1], 1) + np.linspace(0, 1, count)
    edges = [*np.searchsorted(progress, np.arange(runs) / runs * progress[-1]).tolist(), count]
    kept, quota = np.zeros(count, bool), most // runs
    parts = max(quota // _IN_A_ROW, 2)
    for start, stop in pairwise(edges):
        length = min(max(in_a_run[start], quota), stop - start)
        skipped = max(length - quota, 0)
        at = np.arange(length - skipped)
        kept[start + at + at * parts // quota * skipped // (parts - 1)] = True
    return kept
