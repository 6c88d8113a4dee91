"""Trains a model in a few passes over the archive, so that memory does not grow with its length."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import starmap
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from edge_agent import workers
from edge_agent.baseline_settings import BaselineSettings
from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.messages import Fault
from edge_agent.pipeline.model import GroupModel, SiteModel
from edge_agent.pipeline.settings import Monitoring, PredictorSettings
from edge_agent.site import Site
from edge_agent.storage.model_folder import make_model, save_model
from firmware_bridge.errors import InputError
from trainer.baseline.archive import ReadBatches, SegmentArchive
from trainer.baseline.calibration import fit_baseline
from trainer.baseline.measurement import MeasuringPass
from trainer.baseline.mode_choice import only_tracked
from trainer.baseline.periods import Periods
from trainer.baseline.predictors import Fitted, columns, error_baseline, fit_predictors
from trainer.baseline.summary import GroupSummary, Omissions, describe, summarise
from trainer.baseline.survey import Survey, check_enough

# Told the stage, and how many of its steps are done of how many (None where that is not yet known).
Progress = Callable[[str, int, int | None], None]


@dataclass(frozen=True)
class Training:
    model: SiteModel
    summaries: dict[str, GroupSummary]
    seed: int

    def save(self, folder: Path) -> None:
        groups = msgspec.to_builtins(self.summaries)
        save_model(self.model, folder, {"seed": self.seed, "groups": groups})

    def __str__(self) -> str:
        told = "\n".join(describe(group, summary) for group, summary in self.summaries.items())
        return told or "Strain gauges need no baseline, so there is nothing to learn."


def train(
    site: Monitoring,
    read_batches: ReadBatches,
    seed: int = 0,
    max_iterations: int = 100,
    progress: Progress = lambda stage, done, total: None,
    periods: Periods | None = None,
) -> Training:
    """Each call of `read_batches` gives the healthy recordings from their start.

    The `periods` that are left out are by default the site file's.
    """
    if not site.nodes:
        return Training(make_model(site, {}, {}), {}, seed)
    settings = site.baseline if isinstance(site, Site) else BaselineSettings()
    periods = periods or Periods(settings)
    with closing(
        SegmentArchive(site, read_batches, periods, lambda done: progress("Finding segments", done, None))
    ) as archive:
        archive.cut()
        return _train(site, settings, archive, periods, seed, max_iterations, progress)


def _train(
    site: Monitoring,
    settings: BaselineSettings,
    archive: SegmentArchive,
    periods: Periods,
    seed: int,
    max_iterations: int,
    progress: Progress,
) -> Training:
    rng, timetables = np.random.default_rng(seed), archive.timetables
    layouts = {group: Layout.of(site, group) for group in site.group_nodes}

    def survey_all(faulty: dict[str, list[Fault]], expected: dict[str, int]) -> dict[str, Survey]:
        surveys = {
            group: Survey(site, layout, rng, settings.keep_channels, faulty.get(group, []), expected.get(group, 0))
            for group, layout in layouts.items()
        }
        for group, segment in archive:
            if touched := periods.touched_by(segment):
                surveys[group].leave_out(segment, touched)
            else:
                surveys[group].take(segment)
        return surveys

    surveys = survey_all({}, {group: len(timetable.starts_ns) for group, timetable in timetables.items()})
    if any(survey.rejected.total() > len(survey.specimens) for survey in surveys.values()):
        surveys = survey_all({}, {})  # the first skipped sound segments that it could not spare
    if any((faulty := {group: survey.faulty_throughout() for group, survey in surveys.items()}).values()):
        surveys = survey_all(faulty, {})
    for group, survey in surveys.items():
        check_enough(site, group, survey, len(survey.specimens), survey.rejected)
    candidates = {group: survey.candidates() for group, survey in surveys.items()}
    named = {group: candidates[group].named(group, settings.group_modes_hz(group)) for group in layouts}
    predictors = {group: _sound_predictor(site.predictor, layouts[group], surveys[group]) for group in layouts}

    networks = sum(len(columns(predictors[group].outputs, layout)) for group, layout in layouts.items())
    counter = iter(range(1, networks + 1))
    fitted, measurements = {}, {}
    for group, layout in layouts.items():
        specimens = surveys[group].specimens
        # The other half, and all that was not sampled, is held out for the baseline of the errors.
        learnt_from = specimens[::2]
        fitted[group] = fit_predictors(
            predictors[group],
            layout,
            [specimen.windows for specimen in learnt_from],
            rng,
            max_iterations,
            lambda: progress("Fitting predictors", next(counter), networks),
        )
        times_ns = {specimen.t_ns for specimen in learnt_from}
        senses = surveys[group].senses(named[group])
        measurements[group] = MeasuringPass(
            site, layout, surveys[group], senses, fitted[group], times_ns, timetables[group]
        )
        specimens.clear()

    def job(group: str, segment: Segment) -> workers.Job[tuple[str, Segment], Any]:
        wanted = [] if periods.touched_by(segment) else [(measurements[group].meter_for(segment).measure, segment)]
        return workers.Job((group, segment), segment.samples.size, wanted)

    done, found = 0, sum(survey.found for survey in surveys.values())
    for (group, segment), results in workers.measured(starmap(job, archive)):
        measurements[group].follow_weather(segment)
        for result in results:
            measurements[group].take(segment, result)
            progress("Measuring segments", done := done + 1, found)

    def calibrate(group: str) -> GroupModel | None:
        modes_named = bool(settings.group_modes_hz(group))
        return _group_model(site, layouts[group], fitted[group], measurements[group], modes_named)

    calibrated = {}
    for done, (group, measured) in enumerate(measurements.items()):
        progress("Calibrating", done, len(layouts))
        check_enough(site, group, surveys[group], len(measured.examples), measured.rejected)
        calibrated[group] = calibrate(group)
    for group, segment in () if all(calibrated.values()) else archive:
        if not calibrated[group]:
            measurements[group].add_predictor(segment)

    groups, summaries = {}, {}
    for group, measured in measurements.items():
        survey, layout, named_hz = surveys[group], layouts[group], settings.group_modes_hz(group)
        model = calibrated[group] or calibrate(group)
        assert model
        groups[group], modes = model, model.baseline.senses.modes
        untracked = candidates[group].untracked(group, named_hz, modes)
        choice = Omissions(periods.record(survey.left_out), survey.faulty, candidates[group].identified_hz, untracked)
        summaries[group] = summarise(site, layout, model, survey.found, measured, choice)
    progress("Calibrating", len(layouts), len(layouts))
    graphs = {one.name: one.graph for several in fitted.values() for one in several}
    return Training(make_model(site, groups, graphs), summaries, seed)


def _sound_predictor(settings: PredictorSettings, layout: Layout, survey: Survey) -> PredictorSettings:
    """Without the channels that are left out."""
    chosen = {}
    for key, listed in ("inputs", settings.inputs), ("outputs", settings.outputs):
        chosen[key] = tuple(layout.channels[at] for at in columns(listed, layout) if survey.sound[at])
        if not chosen[key]:
            raise InputError(f"group {layout.group}: every channel of predictor.{key} is faulty; add a sound one")
    return msgspec.structs.replace(settings, **chosen)


def _group_model(
    site: Monitoring, layout: Layout, fitted: list[Fitted], measured: MeasuringPass, modes_named: bool
) -> GroupModel | None:
    """None if it takes the predictor's sense, which has yet to be measured."""
    predictors = tuple(error_baseline(one, measured.errors(number), layout) for number, one in enumerate(fitted))
    sensors = replace(measured.sensors, least_load=measured.loads[0], most_load=measured.loads[1])
    # The examples hold only the named modes. The others stay in the model to claim their own poles.
    candidates = measured.senses.modes
    senses = replace(measured.senses, modes=candidates and only_tracked(candidates))
    # Windows hold random traffic, which shows the modes even if it never stops. Named modes are tracked in any case.
    forced = site.segments.mode == "capture" and not modes_named
    examples = measured.examples if forced else [replace(one, quiet_share=0.0) for one in measured.examples]
    baseline = fit_baseline(examples, senses, layout, site, sensors.mean, measured.timetable)
    if not baseline:
        return None
    if candidates and (reliable := baseline.senses.modes):
        modes = replace(candidates, tracked=np.isin(candidates.frequency_hz, reliable.tracked_hz))
        baseline = replace(baseline, senses=replace(baseline.senses, modes=modes))
    return GroupModel(
        predictors,
        sensors,
        replace(baseline, gravity=measured.gravity.after_baseline(np.array(measured.references))),
        measured.peaks,
    )
