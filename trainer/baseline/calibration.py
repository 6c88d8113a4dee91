"""Limits from blocks of time that the expectation was not fitted on."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from edge_agent.pipeline.detection.allowance import DAY_NS, Coverage, day_of_year
from edge_agent.pipeline.detection.expectation import Expectation
from edge_agent.pipeline.detection.index import Calibration, Index, ModalBaseline, Reading
from edge_agent.pipeline.features.modes import ModeSet, only
from edge_agent.pipeline.layout import Layout
from firmware_bridge.samples import YEAR_2000_NS, Floats
from trainer.baseline.regression import Example, fit_climate, fit_expectation, repeatable

_FOLDS, _MOST_BLOCKS, _LEAST_BLOCK = 5, 20, 30
_WATCH_QUANTILE = 0.99
# Evidence is smoothed over about this many segments, so peaks further apart are separate chances of a false alarm.
_STRETCH = 16
_LEAST_STRETCHES = 10


def fit_modal_baseline(examples: Sequence[Example], modes: ModeSet, layout: Layout, per_year: float) -> ModalBaseline:
    """`per_year` is how many segments the site gives in a year."""
    climate, coverage = fit_climate(examples, modes), _coverage(examples)
    expectation = fit_expectation(examples, modes, climate)
    if not (kept := repeatable(expectation)).all():
        modes = replace(only(modes, kept), among=modes.among or modes)
        examples = [replace(example, seen=only(example.seen, kept)) for example in examples]
        return fit_modal_baseline(examples, modes, layout, per_year)
    blocks = np.array_split(np.arange(len(examples)), min(max(len(examples) // _LEAST_BLOCK, _FOLDS), _MOST_BLOCKS))
    di, evidence = np.zeros((2, len(examples)))
    for fold in range(_FOLDS):
        others = [examples[at] for number, block in enumerate(blocks) if number % _FOLDS != fold for at in block]
        fitted = fit_expectation(others, modes, climate)
        index = Index(fitted, layout, coverage)
        for block in blocks[fold::_FOLDS]:
            for at, reading in zip(block, _read([examples[at] for at in block], fitted, index), strict=True):
                di[at], evidence[at] = reading.di, reading.evidence

    index = Index(expectation, layout, coverage)
    runs = ([examples[at] for at in block[-_LEAST_BLOCK:]] for block in blocks)
    sensitivities, chances = zip(
        *(index.resolution(list(_read(run, expectation, index))[-1]) for run in runs), strict=True
    )
    calibration = _calibrate(di, evidence, float(np.median(chances)), per_year)
    return ModalBaseline(expectation, coverage, calibration, np.median(sensitivities, axis=0))


def _read(run: Sequence[Example], expectation: Expectation, index: Index) -> Iterator[Reading]:
    average, trusted = None, np.ones(expectation.modes.shapes.shape[1], bool)
    for example in run:
        residual = expectation.residual(example.seen, example.weather, trusted)
        reading = index.read(residual, average, trusted, example.weather, example.t_ns)
        average = reading.average
        yield reading


def _calibrate(di: Floats, evidence: Floats, chance: float, per_year: float) -> Calibration:
    """`chance` is the squared evidence to expect once the wander that a short baseline did not show has come."""
    length = min(_STRETCH, max(len(evidence) // _LEAST_STRETCHES, 1))
    # An alarm needs several segments in a row, so a single one makes no peak.
    lasting = np.minimum(evidence, np.roll(evidence, 1))
    peaks = np.array([stretch.max() for stretch in np.array_split(lasting**2, len(evidence) // length)])
    # Through two quantiles, so that a few odd stretches of the baseline do not blunt the alarm.
    shares = np.array([0.5, 0.92])
    (middle, high), (low_rarity, high_rarity) = np.quantile(peaks, shares), -np.log(-np.log(shares))
    middle = max(middle, chance + 2)
    # No tail is thinner than that of the chi-square law with the same middle.
    scale = max((high - middle) / (high_rarity - low_rarity), 2.0, 0.8 * np.sqrt(middle))
    location = middle - scale * low_rarity
    watch = max(
        np.sqrt(location + 3 * scale), min(np.quantile(lasting, _WATCH_QUANTILE), np.sqrt(location + 5 * scale))
    )
    return Calibration(
        di=float(max(np.quantile(di, 0.99), np.median(di) + 2)),
        watch=float(watch),
        location=float(location),
        scale=float(scale),
        stretches=len(peaks),
        stretches_per_year=per_year / length,
    )


def _coverage(examples: Sequence[Example]) -> Coverage:
    times_ns = np.array([example.t_ns for example in examples])
    # A pause of more than a week is time that the baseline did not see.
    days = float(np.diff(times_ns).clip(0, 7 * DAY_NS).sum() / DAY_NS)
    return Coverage(days, tuple(sorted({day_of_year(t_ns) for t_ns in times_ns.tolist() if t_ns >= YEAR_2000_NS})))
