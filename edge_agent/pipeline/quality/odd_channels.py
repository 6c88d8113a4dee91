"""Faults of a channel that no baseline vouches for, found by comparing it with the others."""

from collections.abc import Collection

import numpy as np

from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.messages import Fault
from edge_agent.pipeline.quality.diagnosis import Levels, SensorBaseline, diagnose
from firmware_bridge.samples import Bools, Floats

LONE_LEVEL, _LONE_NOISE = 10.0, 3.0
_LEAST_CHANNELS = 4  # on one tri-axial node the vertical may well stand out


def times_the_others(levels: Floats) -> Floats:
    """The largest of the channels' levels as a multiple of the next, and 0 for all the others."""
    ratios, levels = np.zeros(len(levels)), np.nan_to_num(levels)
    if len(levels) >= _LEAST_CHANNELS and (second := np.sort(levels)[-2]) > 0:
        ratios[levels.argmax()] = levels.max() / second
    return ratios


def diagnose_unaided(segment: Segment, levels: Levels, layout: Layout, vouched: Collection[str] = ()) -> list[Fault]:
    """As `diagnose` with no baseline, and also a channel that drowns all others, unless it is `vouched` for.

    A sensor at a lively spot is loud too, but its noise is like theirs.
    """
    faults = diagnose(segment, levels, layout, None)
    loud = (times_the_others(levels.rms) > LONE_LEVEL) & (times_the_others(levels.noise) > _LONE_NOISE)
    loud &= ~layout.affected(faults) & [channel not in vouched for channel in layout.channels]
    return faults + layout.faults(loud, "noise", f"it reads over {LONE_LEVEL:g} times any other channel")


def learned(baseline: SensorBaseline) -> Bools:
    """A channel that was faulty throughout the baseline has NaN for its levels, and no sense may use it."""
    return np.isfinite(baseline.rms)


def diagnose_all(segment: Segment, levels: Levels, layout: Layout, baseline: SensorBaseline | None) -> list[Fault]:
    """Against the baseline, and unaided for the channels that it has not learned."""
    faults = diagnose(segment, levels, layout, baseline)
    if baseline and (unknown := ~learned(baseline) & ~layout.affected(faults)).any():
        faults += [one for one in diagnose_unaided(segment, levels, layout) if unknown[layout.affected([one])].all()]
    return faults
