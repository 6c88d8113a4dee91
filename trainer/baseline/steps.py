"""Steps within a baseline, from works or from causes unknown. Left in, they would widen every limit."""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edge_agent.pipeline.detection.baseline import Step
from edge_agent.pipeline.detection.conditions import DAY_NS
from edge_agent.pipeline.features.reading import Reading, Sense
from firmware_bridge.samples import Floats, Ints
from trainer.baseline.regression import fit_expectation

_SIDE = 12  # segments on either side of a step, from which it is first judged
_LONGEST_SPELL_NS = 42 * DAY_NS
_LEAST_STEP = 6.0  # standard deviations, there and over the whole baseline


def undeclared_step(modes: Reading, terms: Floats, times_ns: Ints, known_ns: list[int]) -> int | None:
    """When the frequencies moved at once and for good, besides at the `known_ns`."""
    if len(times_ns) < 8 * _SIDE:
        return None
    terms = np.column_stack([terms, times_ns[:, None] < np.array(known_ns, int)])
    levels = _medians(fit_expectation(modes, terms).misfit(modes, terms))
    jumps = levels[_SIDE:] - levels[:-_SIDE]
    # Near either end, a spell of weather would look like a step for good.
    middles_ns = times_ns[_SIDE : _SIDE + len(jumps)]
    lasted_ns = np.minimum(middles_ns - times_ns[0], times_ns[-1] - middles_ns)
    sizes = _in_deviations(jumps, jumps) * (lasted_ns >= min(_LONGEST_SPELL_NS, np.ptp(times_ns) // 4))
    if not sizes.any():
        return None
    # A median shows a step for some segments on either side of it.
    peak = int(sizes.argmax())
    near = np.arange(max(peak - _SIDE, 0), min(peak + _SIDE, len(sizes)))
    first = _SIDE + round(np.mean(near[sizes[near] > sizes.max() / 2]))
    terms = np.column_stack([terms, np.arange(len(terms)) < first])
    fitted = fit_expectation(modes, terms)
    step, left = fitted.slopes[-1:], _medians(fitted.misfit(modes, terms))
    left_jumps = left[_SIDE:] - left[:-_SIDE]
    # A slow drift would leave a jump the other way.
    sudden = np.linalg.norm(left_jumps[min(first - _SIDE, len(left_jumps) - 1)]) < np.linalg.norm(step) / 2
    clear = min(_in_deviations(step, left)[0], _in_deviations(step, left_jumps)[0]) > _LEAST_STEP
    return int(times_ns[first]) if sudden and clear else None


def as_of_the_end(
    readings: dict[Sense, Reading], terms: Floats, times_ns: Ints, names: dict[int, str | None]
) -> tuple[dict[Sense, Reading], tuple[Step, ...]]:
    """The readings that the bridge would have given as it was after the last step. `names` are by the steps' times."""
    before, moved = (times_ns[:, None] < np.array(list(names))).astype(float), {}
    shifts: Floats = np.zeros(len(names))
    for sense, reading in readings.items():
        slopes = fit_expectation(reading, np.column_stack([terms, before])).slopes[-len(names) :]
        moved[sense] = replace(reading, values=reading.values - before @ slopes)
        if sense == "modes":
            shifts = -np.median(slopes, axis=1)
    return moved, tuple(
        Step(t_ns, name, shift) for (t_ns, name), shift in zip(names.items(), shifts.tolist(), strict=True)
    )


def _medians(values: Floats) -> Floats:
    """Of each run of `_SIDE` segments. A value that is missing repeats the one before."""
    latest = np.maximum.accumulate(np.isfinite(values) * np.arange(len(values))[:, None])
    medians: Floats = np.median(
        sliding_window_view(np.nan_to_num(np.take_along_axis(values, latest, 0)), _SIDE, 0), axis=2
    )
    return medians


def _in_deviations(moves: Floats, usual: Floats) -> Floats:
    """The largest of each row, feature by feature, against the scatter of the `usual` ones."""
    sizes: Floats = np.max(np.abs(moves) / (np.quantile(np.abs(usual), 0.8, axis=0) / 1.28 + 2e-4), axis=1)
    return sizes
