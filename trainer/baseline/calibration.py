"""Fits a group's baseline, and sets the rule's limits by running it on blocks of time that the fit left out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge_agent.pipeline.detection.baseline import Baseline, Calibration, Step, unseen_drift
from edge_agent.pipeline.detection.conditions import DAY_NS, Conditions, Covariates
from edge_agent.pipeline.detection.expectation import Scatter
from edge_agent.pipeline.detection.likelihood import chi_square_limit
from edge_agent.pipeline.detection.location.decks import Beams
from edge_agent.pipeline.detection.location.signatures import signatures_of
from edge_agent.pipeline.detection.location.trials import placed_directions
from edge_agent.pipeline.detection.residuals import Residual, Residuals
from edge_agent.pipeline.detection.rule import Rule, Setting
from edge_agent.pipeline.detection.tilt import Tilt
from edge_agent.pipeline.detection.windows import STEP, WINDOWS, Means
from edge_agent.pipeline.features.reading import Reading, Sense
from edge_agent.pipeline.features.senses import Senses
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.settings import Monitoring
from firmware_bridge.samples import Bools, Floats
from firmware_bridge.slow_channels import SlowChannel
from trainer.baseline.archive import Timetable
from trainer.baseline.climate import fit_conditions, term_units
from trainer.baseline.mode_choice import least_sightings
from trainer.baseline.regression import fit_drift_parts, fit_expectation, fit_scatter, least_digit
from trainer.baseline.steps import as_of_the_end, undeclared_step

_FOLDS, _MOST_BLOCKS, _LEAST_BLOCK = 4, 16, 40
_LEAST_DRIFT = 1e-4  # less is not believed of a ratio or a frequency, and a change within it would not matter
# A frequency that scatters by more than this, beyond its own standard errors, follows the traffic and is no mode.
_MOST_SCATTER = 0.008
# Where a capture ends with the load still on the deck, the modes lead only if one is precise.
_NEVER_QUIET, _MOST_FORCED_ERROR = 0.5, 0.002
_UNSEEN_MISSES = 1.0  # in a row, that a short baseline may not have shown
_MOST_ROTATION_ERROR = 0.1
_STRETCH, _LEAST_STRETCHES = WINDOWS[-1], 10  # peaks of evidence further apart are separate chances of a false alarm
_LEAST_NARROWING, _LEAST_SPREAD, _SCALED_SEGMENTS = 0.3, np.array([[1.5], [1.5], [1], [0.9], [0.8], [1]]), 400
_STEP_FREEDOM = 3  # its size, and about two for the search over its onset
_CHANCE_PEAK = 4.0  # of a stretch, once the drift that a short baseline did not show has come
# Of the Gumbel law. A chi-square's is 2, but a year gives only some 25 draws of the drift from which to know its size.
_NORMAL_TAIL, _LEAST_TAIL = 2.0, 3.2


@dataclass(frozen=True)
class Example:
    now: Covariates
    readings: dict[Sense, Reading]
    tilt: Tilt
    quiet_share: float = 0.0  # the RMS of its quietest seconds over that of the whole


def fit_baseline(
    examples: Sequence[Example],
    senses: Senses,
    layout: Layout,
    site: Monitoring,
    gravity_m_s2: Floats,
    timetable: Timetable,
) -> Baseline | None:
    """The `timetable` has all segments, of which the examples may be a part.

    A sense that the site cannot support is left out. None if that leaves no modes, and the predictor was not measured.
    """
    readings = {sense: _stacked(examples, sense) for sense in examples[0].readings}
    times_ns = np.array([example.now.t_ns for example in examples])
    conditions, terms = _conditions(examples, readings, senses, site.group_slow(layout.group), timetable)
    ends_ns = {int(period.interval().end_ns): name for name, period in site.works.items()}
    names: dict[int, str | None] = {t_ns: name for t_ns, name in ends_ns.items() if times_ns[0] < t_ns <= times_ns[-1]}
    if senses.modes and (t_ns := undeclared_step(readings["modes"], terms, times_ns, list(names))):
        names[t_ns] = None
    steps: tuple[Step, ...] = ()
    if names:
        # The weather was first fitted across the steps.
        roughly = as_of_the_end(readings, terms, times_ns, names)[0]
        conditions, terms = _conditions(examples, roughly, senses, site.group_slow(layout.group), timetable)
        readings, steps = as_of_the_end(readings, terms, times_ns, names)

    if senses.modes:
        forced = bool(np.median([example.quiet_share for example in examples]) > _NEVER_QUIET)
        senses, readings = _with_reliable_modes(senses, readings, terms, forced)
    if senses.modes:
        senses = replace(senses, predictor=None)
        readings.pop("predictor", None)
    elif senses.predictor and "predictor" not in readings:
        return None
    if senses.rotation and not np.median(readings["rotation"].errors) < _MOST_ROTATION_ERROR:
        senses = replace(senses, rotation=None)
        del readings["rotation"]
    longest = _longest_runs(np.isnan(readings["modes"].values)) if senses.modes else np.zeros(0)
    longest = np.maximum(longest, _UNSEEN_MISSES * conditions.coverage.shortness)
    days, everything = times_ns / DAY_NS, np.ones(len(terms), bool)
    beams = Beams().fitting(site, layout, senses.modes, gravity_m_s2) if senses.modes else Beams()
    placed = placed_directions(signatures_of(beams.best, layout, senses))
    baseline = _fit(
        Baseline(senses, conditions, longest_misses=longest, placed=placed, steps=steps, beams=beams),
        readings,
        terms,
        days,
        everything,
    )

    count = min(max(len(examples) // _LEAST_BLOCK, _FOLDS), _MOST_BLOCKS)
    folds = np.arange(len(examples)) * count // len(examples) % _FOLDS
    fitted = [_fit(baseline, readings, terms, days, folds != fold) for fold in range(_FOLDS)]
    sound = np.ones(len(layout.channels), bool)
    expected, unseen, residuals = [Residuals(one, layout) for one in fitted], None, []
    for at, (example, fold) in enumerate(zip(examples, folds.tolist(), strict=True)):
        own = {sense: Reading(all_.values[at], all_.errors[at], all_.levels[at]) for sense, all_ in readings.items()}
        residual, unseen = expected[fold].of(own, example.now, sound, 0.0, example.tilt, unseen)
        residuals.append(residual)
    held_out = _HeldOut(layout, fitted, folds.tolist(), examples, residuals)
    return replace(baseline, calibration=held_out.calibration(conditions.coverage.shortness, timetable.per_year))


def _conditions(
    examples: Sequence[Example],
    readings: dict[Sense, Reading],
    senses: Senses,
    slow: dict[str, SlowChannel],
    timetable: Timetable,
) -> tuple[Conditions, Floats]:
    """And each example's terms."""
    shifts: Floats = np.zeros((len(examples), 0))
    errors = shifts
    if senses.modes:
        steady = ~senses.modes.may_alias | senses.modes.may_alias.all()
        shifts = (readings["modes"].values - np.log(senses.modes.frequency_hz))[:, steady]
        errors = readings["modes"].errors[:, steady]
    explaining = tuple(name for name, channel in slow.items() if channel.role == "explains")
    seen = [example.now for example in examples]
    conditions = fit_conditions(seen, explaining, shifts, errors, np.array(timetable.starts_ns))
    return conditions, np.array([conditions.terms(now)[0] for now in seen])


def _stacked(examples: Sequence[Example], sense: Sense) -> Reading:
    readings = [example.readings[sense] for example in examples]
    return Reading(*(np.array([getattr(one, name) for one in readings]) for name in ("values", "errors", "levels")))


def _longest_runs(flags: Bools) -> Floats:
    """By column."""
    rows = np.arange(1.0, len(flags) + 1)[:, None]
    longest: Floats = np.max(rows - np.maximum.accumulate(np.where(flags, 0, rows)), axis=0)
    return longest


def _with_reliable_modes(
    senses: Senses, readings: dict[Sense, Reading], terms: Floats, forced: bool
) -> tuple[Senses, dict[Sense, Reading]]:
    assert senses.modes
    expectation = fit_expectation(readings["modes"], terms)
    present = np.isfinite(readings["modes"].values).sum(axis=0) > least_sightings(len(terms))
    floors = np.where(present, np.sqrt(expectation.error_model[1]), np.inf)
    if not (tracked := floors < _MOST_SCATTER).any():
        # A mode that noise makes rough still follows the traffic far less than the predictor that would stand in.
        tracked = floors < np.minimum(
            np.median(expectation.errors(readings["modes"]), axis=0) / 2**0.5, 2 * _MOST_SCATTER
        )
    precise = np.isfinite(readings["modes"].values) & (expectation.errors(readings["modes"]) < _MOST_FORCED_ERROR)
    if forced and not np.any(tracked & (precise.mean(axis=0) > 0.5)):
        tracked[:] = False
    kept: dict[Sense, Bools] = {"modes": tracked, "shapes": np.repeat(tracked, senses.modes.shapes.shape[1])}
    readings = dict(readings)
    for sense, features in kept.items():
        whole = readings.pop(sense)
        if np.isfinite(whole.values[:, features]).any():
            readings[sense] = Reading(*(part[:, features] for part in (whole.values, whole.errors, whole.levels)))
    return replace(senses, modes=replace(senses.modes, tracked=tracked) if tracked.any() else None), readings


def _fit(baseline: Baseline, readings: dict[Sense, Reading], terms: Floats, days: Floats, used: Bools) -> Baseline:
    assert baseline.conditions
    expectations, scatters, units = {}, dict[Sense, Scatter](), term_units(baseline.conditions.climate, terms)
    for sense, whole in readings.items():
        some, known = (
            Reading(whole.values[used], whole.errors[used], whole.levels[used]),
            baseline.expectations.get(sense),
        )
        expected = expectations[sense] = fit_expectation(some, terms[used], known.error_model if known else None, units)
        values, errors = expected.misfit(some, terms[used]), expected.errors(some)
        scatter = fit_scatter(values, errors, least_digit(whole.values) / 2 if sense == "slow" else _LEAST_DRIFT)
        if sense == "modes":
            scatter = replace(scatter, drift_parts=fit_drift_parts(values, errors, days[used], scatter))
        scatters[sense] = unseen_drift(sense, scatter, baseline.senses, baseline.conditions)
    return replace(baseline, expectations=expectations, scatters=scatters)


@dataclass(frozen=True)
class _HeldOut:
    """Each segment's residual from a fit that left it out."""

    layout: Layout
    fitted: list[Baseline]  # by fold
    folds: list[int]  # by segment, as the next two
    examples: Sequence[Example]
    residuals: list[Residual]

    def calibration(self, shortness: float, per_year: float) -> Calibration:
        rules, every = self._rules(Calibration()), 1 + len(self.folds) // _SCALED_SEGMENTS
        recent, sample, steps = rules[0].healthy.start(), [], []
        for at, (fold, example, residual) in enumerate(zip(self.folds, self.examples, self.residuals, strict=True)):
            means = rules[fold].healthy.add(recent, example.now.t_ns, residual)
            steps.append(means.step)
            sample += [] if at % every else [(fold, means)]
        found = Calibration(self._scales(sample, shortness))
        found = replace(found, spreads=self._spreads(sample, found, shortness))
        rules, judged = self._rules(found), [(0.0, 0.0)]
        recent = rules[0].healthy.start()
        for fold, example, residual, step in zip(self.folds, self.examples, self.residuals, steps, strict=True):
            latest = recent.add(example.now.t_ns, residual)
            latest = latest.with_step(step) if step else latest
            judgement = rules[fold].judge(latest, Setting(example.now, example.tilt.up, example.tilt.mrad_per_c))
            judged.append((judgement.di, judgement.evidence))
        di, evidence = np.array(judged[1:]).T
        return _with_limits(found, di, evidence**2, shortness, per_year)

    def _rules(self, calibration: Calibration) -> list[Rule]:
        return [Rule(replace(one, calibration=calibration), self.layout) for one in self.fitted]

    def _scales(self, sample: list[tuple[int, Means]], shortness: float) -> dict[Sense, Floats]:
        rules, ratios = self._rules(Calibration()), []
        for fold, means in sample:
            weighed = rules[fold].healthy.weigh(means)
            ratios.append(weighed.squares / chi_square_limit(weighed.freedom.clip(1)))
            ratios[-1][:, 0] = 2 * rules[fold].likelihood.own_odds(weighed).by_sense[:, 0] / chi_square_limit(1)
            ratios[-1][STEP:, 0] *= chi_square_limit(1) / chi_square_limit(_STEP_FREEDOM)
        shown = dict(zip(rules[0].stack.senses, _highest(ratios).T, strict=True))
        # Wander is slow, and one year shows little of it. So the law of the leading sense is never narrowed.
        least = {sense: 1 if sense in ("modes", "predictor") else max(shortness, _LEAST_NARROWING) for sense in shown}
        return {sense: 1 / np.maximum(shown[sense], least[sense]) for sense in self.fitted[0].scatters}

    def _spreads(self, sample: list[tuple[int, Means]], calibration: Calibration, shortness: float) -> Floats | None:
        """The drift of a real deck or bearing moves all senses at once, as a change there would."""
        if not (count := len(next(iter(self.fitted[0].placed.values()), ()))):
            return None
        rules, ratios = self._rules(calibration), []
        for fold, means in sample:
            weighed, likelihood = rules[fold].healthy.weigh(means), rules[fold].likelihood
            along, strengths = likelihood.along(weighed.scores)[:, -count:], likelihood.own_odds(weighed).strengths
            ratios.append(along**2 / (strengths[:, -count:] + 1e-30) / chi_square_limit(1))
        spreads: Floats = np.maximum(_highest(ratios), _LEAST_SPREAD) * (1 + shortness)
        return spreads


def _highest(ratios: list[Floats]) -> Floats:
    """The 99th percentile over segments. Each begins with windows; where there is no step's, the longest stands in."""
    highest: Floats = np.quantile([np.vstack([one, one[-1]])[: STEP + 1] for one in ratios], 0.99, axis=0)
    return highest


def _with_limits(found: Calibration, di: Floats, squares: Floats, shortness: float, per_year: float) -> Calibration:
    length = min(_STRETCH, max(len(squares) // _LEAST_STRETCHES, 1))
    peaks = np.array([stretch.max() for stretch in np.array_split(squares, len(squares) // length)])
    # Through two quantiles, so that a few odd stretches of the baseline do not blunt the alarm.
    shares = np.array([0.5, 0.95])
    (middle, high), (low_rarity, high_rarity) = np.quantile(peaks, shares), -np.log(-np.log(shares))
    shown = (high - middle) / (high_rarity - low_rarity)
    scale = max(shown, _LEAST_TAIL)
    location = max(middle, shortness * _CHANCE_PEAK) - scale * low_rarity
    limit = max(np.quantile(di, 0.99), np.sqrt(chi_square_limit(1)))
    law = float(max(location, 0)), float(scale), per_year / length
    return Calibration(found.scales, float(limit), *law, found.spreads, float(max(shown, _NORMAL_TAIL)))
