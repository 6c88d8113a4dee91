"""Trains a model in two passes over the archive, so that memory does not grow with its length."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np

from edge_agent.pipeline.detection.conditions import DAY_NS
from edge_agent.pipeline.events import Event
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.model import GroupModel, Model
from edge_agent.pipeline.scoring import detector_for
from edge_agent.pipeline.settings import Monitoring
from edge_agent.storage.model_folder import make_model, save_model
from trainer.baseline.calibration import fit_baseline
from trainer.baseline.climate import covered_days
from trainer.baseline.constants import constants
from trainer.baseline.measurement import Measurement
from trainer.baseline.passes import segments
from trainer.baseline.predictors import Fitted, columns, error_baseline, fit_predictors
from trainer.baseline.summary import GroupSummary, describe, summarise
from trainer.baseline.survey import Survey, check_enough

# Told the stage, and how many of its steps are done of how many (None where that is not yet known).
Progress = Callable[[str, int, int | None], None]


@dataclass(frozen=True)
class Training:
    model: Model
    summaries: dict[str, GroupSummary]
    seed: int

    def save(self, folder: Path) -> None:
        groups = msgspec.to_builtins(self.summaries)
        save_model(self.model, folder, {"seed": self.seed, "groups": groups, "constants": constants()})

    def __str__(self) -> str:
        return "\n".join(describe(group, summary) for group, summary in self.summaries.items())


def train(
    site: Monitoring,
    read_batches: Callable[[], Iterable[list[Event]]],
    seed: int = 0,
    max_iterations: int = 100,
    progress: Progress = lambda stage, done, total: None,
) -> Training:
    """`read_batches` is called once per pass, and gives the healthy recordings from their start."""
    rng = np.random.default_rng(seed)
    layouts = {group: Layout.of(site, group) for group in site.group_nodes}
    surveys = {group: Survey(site, layout, rng) for group, layout in layouts.items()}
    for done, (group, segment) in enumerate(segments(site, read_batches()), 1):
        surveys[group].take(segment)
        progress("Finding segments", done, None)
    for group, survey in surveys.items():
        check_enough(site, group, len(survey.specimens), survey.found, survey.rejected)

    networks = sum(len(columns(site.predictor.outputs, layout)) for layout in layouts.values())
    counter = iter(range(1, networks + 1))
    fitted, measurements = {}, {}
    for group, layout in layouts.items():
        specimens = surveys[group].specimens
        # The other half, and all that was not sampled, is held out for the baseline of the errors.
        learnt_from = specimens[::2]
        fitted[group] = fit_predictors(
            site.predictor,
            layout,
            [specimen.windows for specimen in learnt_from],
            rng,
            max_iterations,
            lambda: progress("Fitting predictors", next(counter), networks),
        )
        times_ns = {specimen.t_ns for specimen in learnt_from}
        measurements[group] = Measurement(site, layout, surveys[group], fitted[group], times_ns)
        specimens.clear()

    found = sum(survey.found for survey in surveys.values())
    for done, (group, segment) in enumerate(segments(site, read_batches()), 1):
        measurements[group].take(segment)
        progress("Measuring segments", done, found)

    groups, summaries = {}, {}
    for done, (group, measured) in enumerate(measurements.items()):
        progress("Calibrating", done, len(layouts))
        check_enough(site, group, len(measured.examples), surveys[group].found, measured.rejected)
        groups[group] = _group_model(site, layouts[group], fitted[group], measured)
        detector, budget = detector_for(site, layouts[group], groups[group]), site.alarms.false_per_year
        summaries[group] = summarise(groups[group], detector, surveys[group].found, measured, budget)
    progress("Calibrating", len(layouts), len(layouts))
    graphs = {predictor.name: predictor.graph for predictors in fitted.values() for predictor in predictors}
    return Training(make_model(site, groups, graphs), summaries, seed)


def _group_model(site: Monitoring, layout: Layout, fitted: list[Fitted], measured: Measurement) -> GroupModel:
    predictors = tuple(error_baseline(one, measured.errors(number), layout) for number, one in enumerate(fitted))
    sensors = replace(measured.sensors, least_load=measured.loads[0], most_load=measured.loads[1])
    starts_ns, ends_ns = np.array(measured.times_ns).T
    days = max(covered_days(starts_ns), float(np.sum(ends_ns - starts_ns)) / DAY_NS)
    explaining = tuple(name for name, slow in site.group_slow(layout.group).items() if slow.role == "explains")
    baseline = fit_baseline(measured.examples, measured.senses, layout, explaining, 365 * len(starts_ns) / days)
    return GroupModel(predictors, sensors, replace(baseline, gravity=measured.gravity), measured.peaks)
