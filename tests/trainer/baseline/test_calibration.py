"""What training makes of made-up readings, where the right answer is known."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from edge_agent.pipeline.detection.conditions import DAY_NS, Covariates
from edge_agent.pipeline.detection.rule import Rule, Setting
from edge_agent.pipeline.detection.tilt import Gravity
from edge_agent.pipeline.features.modes import ModeSet
from edge_agent.pipeline.features.poles import Poles
from edge_agent.pipeline.features.reading import Reading
from edge_agent.pipeline.features.score_test import ScoreTest
from edge_agent.pipeline.features.senses import Senses
from edge_agent.pipeline.layout import Layout
from tests.edge_agent.pipeline.bridge import SITE, START_NS
from trainer.baseline.calibration import Example, fit_baseline
from trainer.baseline.mode_search import find_modes
from trainer.baseline.sighting import Sighting
from trainer.modal.identification import Modes

LAYOUT, HZ = Layout.of(SITE, "all"), np.array([4.0, 9.0, 14.0, 21.0])
PREDICTOR = ScoreTest(np.arange(6) == 2, np.eye(11)[None])
NO_TILT = Gravity.unknown(6).tilt(LAYOUT, 0, np.zeros(6), None)


def fitted(days=365, scatter=(0.001, 0.001), error=0.001, quiet_share=0.0, count=120, noise=0.0):
    rng, examples, modes = np.random.default_rng(0), [], len(scatter)
    hz = HZ[:modes]
    found = ModeSet(hz, np.eye(modes, 6), np.zeros((modes, 6)), np.zeros(modes, bool), np.ones(modes, bool))
    for number in range(count):
        values, errors = rng.normal(np.log(hz), scatter), error * rng.uniform(0.5, 1.5, modes)
        if noise:
            errors = rng.lognormal(np.log(noise), 0.7, modes)
            values = rng.normal(values, errors)
        readings = {
            "modes": Reading(values, errors, np.ones(modes)),
            "shapes": Reading(np.full(6 * modes, np.nan), np.ones(6 * modes), np.ones(6 * modes)),
            "predictor": Reading(rng.normal(0, 0.03, 10), np.full(10, 0.03), np.ones(10)),
        }
        now = Covariates(START_NS + number * days * DAY_NS // count, None, {})
        examples.append(Example(now, readings, NO_TILT, quiet_share))
    timetable = SimpleNamespace(starts_ns=[example.now.t_ns for example in examples], per_year=365 * count / days)
    return fit_baseline(examples, Senses(found, PREDICTOR), LAYOUT, SITE, np.zeros(6), timetable)


def test_a_frequency_that_follows_the_traffic_is_not_tracked():
    assert fitted(scatter=(0.001, 0.05)).senses.modes.tracked_hz.tolist() == [4.0]


def test_a_mode_that_noise_makes_rough_is_tracked_only_where_there_is_no_better():
    """The predictor would take a new kind of train for damage."""
    assert fitted(scatter=(0.011, 0.05), noise=0.02, count=600).senses.modes.tracked_hz.tolist() == [4.0]
    assert fitted(scatter=(0.011, 0.001), noise=0.02, count=600).senses.modes.tracked_hz.tolist() == [9.0]
    assert not fitted(scatter=(0.011, 0.05), noise=0.001, count=600).senses.modes


@pytest.mark.parametrize(("quiet_share", "lead"), [(0.1, True), (0.8, False)])
def test_rough_modes_lead_only_where_the_load_leaves_the_deck(quiet_share, lead):
    assert bool(fitted(scatter=(0.004, 0.004), error=0.004, quiet_share=quiet_share).senses.modes) == lead


def test_a_floor_sets_the_limit_of_a_calm_baseline_and_says_so():
    calibration = fitted().calibration
    assert calibration.scales["modes"].max() <= 1 and calibration.shown_scale < calibration.scale


def evidence(baseline, shifts, error, per_day=4):
    """After these segments, which have a shift for each mode."""
    rule = Rule(replace(baseline, scatters={"modes": baseline.scatters["modes"]}), LAYOUT)
    recent, hz = rule.healthy.start(), baseline.senses.modes.tracked_hz
    for number, shift in enumerate(shifts):
        now = Covariates(baseline.conditions.coverage.end_ns + 10 * DAY_NS + number * DAY_NS // per_day, None, {})
        reading = Reading(np.log(hz) + shift, np.full(len(hz), error), np.ones(len(hz)))
        residual, _ = rule.residuals.of({"modes": reading}, now, np.ones(6, bool), 0.0, NO_TILT, None)
        judged = rule.judge(rule.healthy.add(recent, now.t_ns, residual), Setting(now, NO_TILT.up, NO_TILT.mrad_per_c))
    return judged.evidence


def test_a_busy_line_finds_what_a_quiet_one_cannot():
    def after_two_days(per_day):
        baseline = fitted(days=60, count=60 * per_day, scatter=(0.004, 0.004), error=0.004)
        return evidence(
            baseline, np.random.default_rng(1).normal([-0.008, 0], 0.004, (2 * per_day + 16, 2)), 0.004, per_day
        )

    assert after_two_days(48) > 1.2 * after_two_days(4)


@pytest.mark.parametrize(
    ("shifts", "alarm"),
    [
        ([[0, 0, -0.45, 0]], False),  # a stray pole
        ([[0, 0, 0, -0.15]], False),
        ([[0, 0, -0.45, 0]] * 2, True),
        ([[-0.3, 0, 0, 0]], True),  # which may be the first bending mode
        ([[-0.03, -0.02, -0.45, -0.02]], True),
        ([[0, -0.015, 0, 0]] * 2, False),  # two outliers in a row
        ([[0, -0.015, 0, 0]] * 4, True),
    ],
)
def test_one_frequency_alone_must_stay_down_to_alarm_unless_it_is_low_and_far(shifts, alarm):
    baseline = fitted(scatter=(0.003,) * 4, error=0.003, count=600)
    found = evidence(baseline, np.vstack([np.zeros((20, 4)), shifts]), 0.003)
    assert (found > baseline.calibration.alarm(0.2)) == alarm, found


def test_a_short_baseline_expects_what_it_did_not_show():
    short, year = fitted(days=3), fitted()
    assert (short.scatters["modes"].drift > 10 * year.scatters["modes"].drift).all()
    assert (short.longest_misses.tolist(), year.longest_misses.tolist()) == ([1, 1], [0, 0])


def search(*more, identified_hz=(), segments=20, every=1):
    """All segments show a mode at 17 Hz, and one in `every` these: frequency, damping, amplitude and channel."""
    hz, damping, amplitude, channel = np.array([(17.0, 0.075, 1.0, 2), *more]).T
    poles = Poles(hz, damping, 0 * hz + 0.001, amplitude, np.eye(6)[channel.astype(int)] + 0j)
    blank = Modes(*np.ones((7, len(identified_hz))))
    shapes = np.eye(6)[[5] * len(identified_hz)] + 0j
    identified = replace(blank, frequency_hz=np.array(identified_hz), shapes=shapes)
    shown = [poles[np.array([0])] if at % every else poles for at in range(segments)]
    sightings = [Sighting({1: one}, dict.fromkeys(hz, (20.0, 20.0))) for one in shown]
    return find_modes(sightings, identified, LAYOUT, np.ones(6, bool), 64).modes


def test_neither_a_machine_nor_an_overtone_is_a_mode():
    assert search((9.0, 0.02, 1.0, 0), (12.5, 0.0, 1.0, 1), (27.0, 0.02, 1e-4, 3)).frequency_hz == pytest.approx(
        [9, 17]
    )


def test_a_mode_that_seldom_shows_is_kept_to_claim_its_own_pole():
    modes = search(identified_hz=[24.0])
    assert (modes.frequency_hz, modes.tracked.tolist()) == (pytest.approx([17, 24]), [True, False])


@pytest.mark.parametrize(("segments", "every", "tracked_hz"), [(200, 5, [4, 17]), (200, 10, [17]), (40, 5, [17])])
def test_a_long_baseline_tracks_a_mode_that_one_segment_in_five_shows(segments, every, tracked_hz):
    assert search((4.0, 0.01, 1.0, 0), segments=segments, every=every).tracked_hz == pytest.approx(tracked_hz)


def test_the_memory_of_the_fit_is_that_of_the_mode_which_rings_longest():
    assert (search().ringing_samples, search((4.0, 0.01, 1.0, 0)).ringing_samples) == (8, 255)
