"""Each thing that the rule allows for, beside the same evidence without its excuse."""

from dataclasses import replace

import numpy as np
import pytest
from edge_agent.pipeline.detection.averaging import Mean
from edge_agent.pipeline.detection.evidence import add_up, along_damage, damage_directions
from edge_agent.pipeline.detection.nuisances import allowances, unseen_wander
from edge_agent.pipeline.detection.sensor_faults import gain_faults

from edge_agent.pipeline.detection.baseline import Baseline
from edge_agent.pipeline.detection.conditions import DAY_NS, Circumstances, Conditions, Coverage
from edge_agent.pipeline.detection.expectation import Expectation, Residual, Scatter
from edge_agent.pipeline.detection.rule import History, Rule, Verdict
from edge_agent.pipeline.detection.tilt import Gravity, Tilt
from edge_agent.pipeline.detection.weather import Climate, Weather, follow
from edge_agent.pipeline.features.modes import ModeSet
from edge_agent.pipeline.features.reading import Reading
from edge_agent.pipeline.features.score_test import LAGS, ScoreTest
from edge_agent.pipeline.features.senses import Senses
from edge_agent.pipeline.layout import Layout
from tests.edge_agent.pipeline.bridge import SITE, START_NS
from tests.edge_agent.pipeline.detection.test_rule import ALARM, SIZES, WATCH, evidence, rule

LAYOUT = Layout.of(SITE, "all")
SHAPES = np.array([[0.1, 0, 0.6, 0.1, 0, 0.78], [0.1, 0.2, -0.7, 0, 0.2, 0.65]])
MODES = ModeSet(np.array([4.0, 9.0]), SHAPES, 0 * SHAPES, np.zeros(2, bool), np.ones(2, bool))
SENSES = Senses(MODES, ScoreTest(np.arange(6) == 5, np.zeros(0)))
FEATURES = {"modes": 2, "shapes": 12, "predictor": LAGS}
SCATTERS = {
    sense: Scatter(np.eye(size), np.eye(size) * 2e-4**2, np.full(size, 0.001), np.full(size, 4.0))
    for sense, size in FEATURES.items()
}
MILD = Climate((1, 3), None, 1.0, np.full(2, 5.0), np.full(2, 25.0), np.zeros(2), np.eye(2))
YEAR = Conditions(Coverage(365, ()), MILD, (), np.zeros((4, 5)))
LEVEL = Tilt(np.zeros(6), np.ones(6), np.zeros(6, bool), np.zeros(6))


def at(celsius):
    return Circumstances(START_NS, Weather(START_NS, celsius, np.full(5, celsius), np.zeros(5)), {})


def residuals(celsius=15.0, tilt=LEVEL, misses=(0, 0), **values):
    """Of a baseline that expects every feature to read 0."""
    expected = {
        sense: Expectation(np.zeros((10, size)), np.ones((3, size)), np.outer([0, 1e-6], np.ones(size)))
        for sense, size in FEATURES.items()
    }
    readings = {
        sense: Reading(np.zeros(size) + values.get(sense, 0), np.zeros(size), np.ones(size))
        for sense, size in FEATURES.items()
    }
    return Baseline(SENSES, YEAR, expected, SCATTERS, np.array(misses)).residuals(readings, at(celsius), tilt)[0]


def sigmas(residual):
    return np.nanmax(np.abs(residual.values) / np.hypot(residual.errors, residual.lasting))


def test_frost_that_the_baseline_never_saw_may_stiffen_the_modes_unevenly_and_mild_weather_may_not():
    stiffened = np.array([0.06, 0.09])
    assert sigmas(residuals(0.0, modes=stiffened)["modes"]) < 1 < 50 < sigmas(residuals(modes=stiffened)["modes"])


def test_frost_excuses_nothing_once_the_dependable_modes_have_gone():
    stray = {"modes": np.array([0.09, np.nan])}
    assert sigmas(residuals(0.0, **stray)["modes"]) < 1 < 30 < sigmas(residuals(0.0, misses=(9, 0), **stray)["modes"])


def test_a_heat_wave_may_move_one_mode_a_little_either_way():
    moved = np.array([0.005, 0])
    assert sigmas(residuals(35.0, modes=moved)["modes"]) < 2 < 4 < sigmas(residuals(modes=moved)["modes"])


def test_a_shape_is_less_sure_while_its_largest_channel_is_out():
    moved, without = np.eye(12)[2] * 0.05, np.where(np.arange(12) == 5, np.nan, 0)
    assert sigmas(residuals(shapes=moved + without)["shapes"]) < 1 < 40 < sigmas(residuals(shapes=moved)["shapes"])


@pytest.mark.parametrize(("sense", "feature"), [("shapes", 5), ("predictor", 0)])
def test_a_node_that_has_turned_may_read_otherwise_by_as_much(sense, feature):
    moved = {sense: np.eye(FEATURES[sense])[feature] * 0.02}
    turned = replace(LEVEL, moved=np.repeat([0, 0.03], 3))
    assert sigmas(residuals(tilt=turned, **moved)[sense]) < 1 < 15 < sigmas(residuals(**moved)[sense])


def distance(sense, change, shortness):
    steady = allowances(SCATTERS, SENSES, LAYOUT, shortness)[sense]
    return np.sqrt(change @ np.linalg.solve(steady, change))


def test_a_gain_may_drift_further_after_a_short_baseline_than_after_a_year():
    drift = (SHAPES * (np.arange(6) == 5) * 0.03).ravel()
    assert distance("shapes", drift, shortness=1) < 1.5 < 3 < distance("shapes", drift, shortness=0) < 6


def test_new_traffic_may_move_the_predictor_by_its_usual_error_for_good():
    assert distance("predictor", np.eye(LAGS)[0] * 0.001, shortness=0) < 1.5


def test_a_fortnight_is_not_taken_to_have_shown_the_wander_of_a_year():
    fortnight, year = (replace(YEAR, coverage=Coverage(days, ())) for days in (14, 365))
    short, long = (unseen_wander("modes", SCATTERS["modes"], SENSES, seen).wander for seen in (fortnight, year))
    assert np.sqrt(short.min()) > 0.004
    np.testing.assert_array_equal(long, SCATTERS["modes"].wander)


def test_the_deck_is_less_known_after_a_long_silence_of_the_thermometer():
    steady = at(15.0).weather
    doubts = [MILD.estimate(follow(steady, START_NS + hours * DAY_NS // 24, 15.0))[1] for hours in (1, 100)]
    assert np.linalg.norm(doubts[1]) > 4 * np.linalg.norm(doubts[0])


def tilt_sigmas(readings, day, mrad):
    """Of a turn on that day, after this many level readings ten minutes apart."""
    gravity, rest = Gravity.unknown(6), np.tile([0, 0, 9.8], 2)
    for number in range(readings):
        gravity.follow(START_NS + number * DAY_NS // 144, rest, None, np.zeros(6, bool))
    tilt = gravity.tilt(LAYOUT, START_NS + int(day * DAY_NS), rest + np.eye(6)[0] * 9.8e-3 * mrad, None)
    return tilt.mrad[0] / tilt.error_mrad[0]


def test_tilt_allows_for_the_first_sunrise_and_for_drift_during_a_pause():
    assert tilt_sigmas(36, 0.26, mrad=2) < 1.5
    assert tilt_sigmas(720, 105, mrad=2) < 1.5 < 10 < tilt_sigmas(720, 5, mrad=2)


def squared_along(shifts, foldable=(False, False, False)):
    mean = Mean(np.ones(3, bool), np.array(shifts, float), np.eye(3))
    return along_damage(mean, damage_directions(np.array(foldable)), 1).whole


def test_a_slight_rise_counts_as_a_bearing_would_make_it():
    assert squared_along([3, 3, 3]) > 15


def test_an_alias_may_rise_as_the_other_modes_fall():
    assert squared_along([-3, -3, 4], (False, False, True)) > 1.5 * squared_along([-3, -3, 4])


def test_a_pattern_at_right_angles_to_all_damage_still_counts():
    covariance = np.eye(2) * 1e-4 + 1  # the modes wander together
    assert along_damage(Mean(np.ones(2, bool), np.array([0.1, -0.1]), covariance), -np.ones((1, 2)), 1).whole > 50


def test_what_one_node_could_have_misread_is_a_watch_and_what_it_could_have_turned_is_nothing():
    one_node = 500.0, np.array([0.0, 500.0])
    assert WATCH < np.sqrt(add_up({"shapes": one_node}, 7.0).squared) < ALARM
    assert add_up({"tilt": one_node}, 7.0).squared == 0


def test_a_mode_whose_outliers_reach_far_has_less_say():
    near, far = (evidence([{"modes": [-4, 0, 0, 0]}] * 4, rule(reach))[-1] for reach in (6, 20))
    assert far < 0.9 * near


def test_a_mode_is_not_missed_while_it_could_not_be_heard():
    made, history = rule(), History()
    none = {sense: Residual(*np.ones((4, size)) * [[np.nan], [1], [0], [0]]) for sense, size in SIZES.items()}
    assert [made.step(history, none, audible=False).evidence for _ in range(6)] == [0] * 6


def test_a_state_does_not_flicker_at_its_threshold():
    verdict, levels = Verdict(), []
    for value in 1.01 * ALARM, 0.9 * ALARM, 0.6 * ALARM, 0.9 * WATCH, 0.6 * WATCH, 0.9 * WATCH:
        verdict.update(START_NS, value, WATCH, ALARM, clear_sighted=True)
        levels.append(verdict.level)
    assert levels == ["alarm", "alarm", "watch", "watch", "normal", "normal"]


@pytest.mark.parametrize(("modes", "named"), [(1, False), (6, True)])
def test_a_small_gain_is_named_only_where_several_modes_agree_on_it(modes, named):
    shapes = np.random.default_rng(0).uniform(0.3, 0.5, (modes, 6))
    mean = Mean(np.ones(shapes.size, bool), (0.045 * shapes * (np.arange(6) == 5)).ravel(), np.eye(shapes.size) * 1e-6)
    assert [fault.channel for fault in gain_faults(mean, shapes, LAYOUT)] == ["south.z"] * named


def second_evidence(scatters, senses, history, **values):
    made, found = Rule(Baseline(senses, YEAR, scatters=scatters, longest_misses=np.zeros(2)), LAYOUT), {}
    for sense, size in ({sense: len(scatter.reach) for sense, scatter in scatters.items()} | {"tilt": 6}).items():
        error, none = 1 if sense == "tilt" else 0.001, np.zeros(size)
        found[sense] = Residual(none + error * np.array(values.get(sense, 0)), none + error, none, none)
    return [made.step(history, found).evidence for _ in range(2)][-1]


def test_a_named_gain_and_a_drift_of_one_node_do_not_add_up_to_the_bridge():
    both = {"shapes": np.tile([0, 0, 0, 50, 0, 100], 2), "tilt": [30, 0, 0, 0, 0, 0]}
    named, unnamed = (second_evidence(SCATTERS, SENSES, History(excused=True, misread=on), **both) for on in (1, 0))
    assert named < WATCH < ALARM < unnamed
