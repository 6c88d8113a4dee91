"""The segments, rate and filter that suit a recording and the modes of its bridge."""

import math
from typing import NamedTuple

import numpy as np

from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.settings import Filter, Segments
from firmware_bridge.samples import NS_PER_S, Floats
from trainer.baseline.survey import LEAST_SEGMENTS
from trainer.inspection.contents import Contents
from trainer.modal.identification import identify
from trainer.modal.vibration import LEAST_SAMPLES, read_vibration

USUAL_RATE_HZ = 64
# With room for a few that the trainer rejects.
ENOUGH_SEGMENTS = LEAST_SEGMENTS * 3 // 2
WINDOWS_S = (3600, 2400, 1800, 1200, 900, 600, 300, 180, 120, 60, 30, 20, 15, 10, 8, 6, 5, 4, 3, 2.5, 2)
# Of the lowest mode. At 1 % damping, 200 cycles of random vibration give its frequency to 0.3 %; a ring-down needs few.
WINDOW_CYCLES, _PASSAGE_CYCLES = 200, 15
_SAMPLES_PER_CYCLE = 64  # of the lowest mode; more only make a long window costly
_CLEAR_PROMINENCE = 10
_LEAST_CONTRAST, _PARTS = 30, 12
_BRIDGED_GAP_S = 2.0


class Passage(NamedTuple):
    t_ns: int
    end_ns: int
    contrast: float  # the power of its loudest part, as a multiple of its quietest

    @classmethod
    def of(cls, segment: Segment) -> "Passage":
        steps = np.nan_to_num(np.diff(segment.samples, axis=0))
        powers = [float(np.vdot(part, part)) for part in np.array_split(steps, _PARTS)]
        return cls(segment.t_ns, segment.end_ns, max(powers) / min(filter(None, powers), default=1))


def clear_modes_hz(contents: Contents) -> Floats:
    """The modes that stand well above the spectrum, rising."""
    recorded_s = np.diff(contents.runs_ns()).sum() / NS_PER_S
    if not contents.vibration or recorded_s * min(contents.slowest_hz, USUAL_RATE_HZ) < LEAST_SAMPLES:
        return np.empty(0)
    vibration = read_vibration(contents, most_hz=USUAL_RATE_HZ)
    modes = identify(vibration.arrays, vibration.rate_hz)
    return modes.frequency_hz[modes.prominence > _CLEAR_PROMINENCE]


def segments_for(contents: Contents, passages: list[Passage], lowest_hz: float) -> Segments:
    """`lowest_hz` is of the lowest mode, and infinite if none is known."""
    runs_s = np.diff(contents.runs_ns(_BRIDGED_GAP_S)).ravel() / NS_PER_S
    # Lost packets would cut a capture in two.
    whole = len(contents.runs_ns()) < 1.2 * len(runs_s)
    if whole and len(runs_s) >= ENOUGH_SEGMENTS and np.median(runs_s) <= Segments().window_s:
        return Segments("capture")
    if len(passages) >= ENOUGH_SEGMENTS:
        lengths_s = [(one.end_ns - one.t_ns) / NS_PER_S for one in passages]
        # The swell and fall of steady vibration also sets off the trigger, but most of the time, and by little.
        separate = sum(lengths_s) < runs_s.sum() / 2 or np.median([one.contrast for one in passages]) > _LEAST_CONTRAST
        if separate and np.median(lengths_s) * lowest_hz >= _PASSAGE_CYCLES:
            return Segments("passage")
    wanted_s = max(WINDOW_CYCLES / lowest_hz, Segments().window_s)
    fitting = [length for length in WINDOWS_S if (runs_s // length).sum() >= ENOUGH_SEGMENTS] or [WINDOWS_S[-1]]
    return Segments("window", min((length for length in fitting if length >= wanted_s), default=fitting[0]))


def rate_for(contents: Contents, lowest_hz: float = math.inf) -> int:
    enough_hz = 2 ** np.ceil(np.log2(_SAMPLES_PER_CYCLE * lowest_hz))
    return max(int(min(USUAL_RATE_HZ, round(contents.slowest_hz), enough_hz)), 1)


def filter_for(rate_hz: float, modes_hz: Floats) -> Filter:
    """The usual cut-off is a tenth of the usual rate. With every mode below it, the predictor would see only noise."""
    band = Filter() if rate_hz >= USUAL_RATE_HZ / 2 else Filter(cutoff_hz=rate_hz / 10)
    if len(modes_hz) and not ((modes_hz > band.cutoff_hz) & (modes_hz < rate_hz / 2)).any():
        return Filter(cutoff_hz=min(float(f"{modes_hz[0] / 2:.1g}"), band.cutoff_hz))
    return band
