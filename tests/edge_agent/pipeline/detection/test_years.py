"""Made-up readings in, states out, on a bridge whose baseline is a whole year with frost."""

from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

from edge_agent.pipeline.detection.conditions import DAY_NS, Covariates
from edge_agent.pipeline.detection.detector import Detector, RuleMemory
from edge_agent.pipeline.detection.tilt import Gravity
from edge_agent.pipeline.detection.verdict import Verdict
from edge_agent.pipeline.detection.weather import follow
from edge_agent.pipeline.features.modes import ModeSet
from edge_agent.pipeline.features.reading import Reading
from edge_agent.pipeline.features.rotation import Rotation
from edge_agent.pipeline.features.senses import Sensed, Senses
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.measuring import Measurement
from tests.edge_agent.pipeline.bridge import SITE
from trainer.baseline.calibration import Example, fit_baseline

LAYOUT, HZ, ERROR = Layout.of(SITE, "all"), np.array([4.0, 9.0, 14.0, 21.0]), 0.002
SHAPES = np.array([[1, 0, 6, -1, 0, 8], [0, 3, -7, 0, 3, 6], [2, 0, 7, 2, 0, -7], [0, 7, 1, 0, -7, 1]]) / 10
SHAPES /= np.linalg.norm(SHAPES, axis=1, keepdims=True)
SLOPES, LEVEL, NEW_YEAR_NS = np.array([0.6, -0.8]), np.tile([0, 0, 9.81], 2), 19723 * DAY_NS
NO_TILT = Gravity.unknown(6).tilt(LAYOUT, 0, np.zeros(6), None)


def segments(first_day, count, per_day=4, frost=0.08, error=ERROR, mean_c=9):
    """The healthy bridge: the day, its weather, and the readings of each segment."""
    rng, weather = np.random.default_rng([0, first_day]), None
    for day in first_day + np.arange(-4 * per_day, count) / per_day:
        air_c = mean_c - 11 * np.cos((day - 20) / 58.1) + 3 * np.sin(day / 2.3) + 2 * np.sin(day / 0.7)
        weather = follow(weather, NEW_YEAR_NS + round(day * DAY_NS), air_c)
        shift = -0.0005 * weather.smoothed_c[1] + frost / (1 + np.exp(weather.smoothed_c[3] + 1))
        means = {"modes": np.log(HZ) + shift + 0.001 * np.sin(day / 3), "shapes": SHAPES.ravel(), "rotation": SLOPES}
        errors = {"modes": error, "shapes": 0.01, "rotation": 0.01}
        readings = {
            sense: Reading(rng.normal(mean, errors[sense]), 0 * mean + errors[sense], 0 * mean + 1)
            for sense, mean in means.items()
        }
        if day >= first_day:
            yield SimpleNamespace(now=Covariates(weather.t_ns, weather, {}), readings=readings, rest=LEVEL, heard=6)


@cache
def baseline(frost=0.08, days=365, thermometer=True, error=ERROR):
    year = segments(365 - days if days > 100 else 150, 2 * days, 2, frost, error)
    return fitted(year if thermometer else map(blind, year))


def fitted(year):
    examples = [Example(one.now, one.readings, NO_TILT) for one in year]
    modes = ModeSet(HZ, SHAPES, 0 * SHAPES, HZ < 0, HZ > 0)
    timetable = SimpleNamespace(starts_ns=[one.now.t_ns for one in examples], per_year=1460)
    senses = Senses(modes, rotation=Rotation(np.arange(6) % 3 == 0, SLOPES))
    return fit_baseline(examples, senses, LAYOUT, SITE, LEVEL, timetable)


def blind(one):
    return SimpleNamespace(**vars(one) | {"now": replace(one.now, weather=None)})


def changed(story, first, blur=1, **changes):
    """From this segment on, each of these senses reads so much more."""
    for one in story[first:]:
        for sense, change in changes.items():
            old = one.readings[sense]
            one.readings[sense] = replace(old, values=old.values + np.ravel(change), errors=old.errors * blur)
    return story


def decisions(story, model, works=None):
    detector = Detector(model, LAYOUT, 0.2)
    memory = detector.first_gravity(), RuleMemory(), Verdict()
    for one in story:
        heard = np.arange(6) < one.heard
        seen = SimpleNamespace(rest=one.rest, coverage=1.0 * heard)
        measured = Measurement(seen, heard, heard, sensed=Sensed(one.readings, None))
        yield detector.examine(one.now, measured, True, works or {}, memory), memory[2].level


def levels(story, model):
    """One letter for each segment: normal, watch or alarm."""
    return "".join(level[0] for _, level in decisions(story, model))


@pytest.mark.parametrize("day", [400, 560])
def test_no_error_of_the_thermometer_excuses_a_sudden_fall_on_a_busy_line(day):
    story = changed(list(segments(day, 200, 48, frost=0.005)), 100, modes=[-0.008] * 4)
    found = levels(story, baseline(frost=0.005))
    assert "a" not in found[:100] and set(found[115:]) == {"a"}, found


@pytest.mark.parametrize(
    ("day", "fall", "turned_at", "alarm"),
    [(430, 0.03, 24, True), (430, 0, 24, False), (430, 0.03, 4, False), (384, 0.05, 24, True)],
)
def test_in_frost_with_no_thermometer_shapes_vouch_only_for_a_fall_that_came_with_them(day, fall, turned_at, alarm):
    story = changed([blind(one) for one in segments(day, 36)], 24, modes=[-fall] * 4)
    turn = SHAPES * np.outer([1, -1, 1, 0], [0.1, 0.1, 0.2, 0, -0.1, -0.1])
    found = levels(changed(story, turned_at, shapes=turn), baseline())
    assert ("a" in found[:29]) == alarm, found


def test_neither_a_mild_reading_nor_time_turns_a_sudden_fall_into_weather():
    story = changed([blind(one) for one in segments(230, 100, error=0.02)], 24, modes=[-0.05] * 4)
    changed(story[27:28], 0, modes=[0.025] * 4)
    found = levels(story, baseline(days=30, thermometer=False, error=0.02))
    assert set(found[31:]) == {"a"}, found


def test_a_node_that_misreads_the_rotation_alone_is_a_watch():
    assert levels(changed(list(segments(560, 60)), 20, rotation=[-0.4, -0.3]), baseline())[20:].strip("nw") == ""


def test_a_mode_that_has_grown_vague_may_also_be_biased():
    story = changed(list(segments(560, 70)), 20, blur=np.array([1, 3, 1, 1]), modes=[0, -0.012, 0, 0])
    sharp = changed(list(segments(560, 70)), 20, modes=[0, -0.012, 0, 0])
    assert ("a" in levels(story, baseline()), "a" in levels(sharp, baseline())) == (False, True)


def test_a_change_that_comes_in_stages_is_sized_as_it_is_now():
    story = changed(changed(list(segments(560, 66)), 20, modes=[-0.005] * 4), 46, modes=[-0.003] * 4)
    found = list(decisions(story, baseline()))[-1][0]
    assert found.judgement.weighed.means.values[found.sizing[0], 0] == pytest.approx(-0.008, abs=0.0015)


def test_a_dead_node_may_bias_the_modes_and_hides_no_crack():
    story = changed(list(segments(560, 70)), 20, modes=ERROR * np.array([-5, -4, 0, -5]))
    for one in story[20:]:
        one.heard, one.readings["shapes"].values[:], one.readings["rotation"].values[:] = 3, np.nan, np.nan
    found = levels(changed(story, 60, modes=[-0.06, -0.03, 0, -0.04]), baseline())
    assert "a" not in found[:60] and set(found[63:]) == {"a"}, found


def test_a_node_that_was_knocked_weeks_ago_adds_nothing_to_a_drift():
    story = changed(list(segments(560, 110)), 80, modes=[-0.003] * 4)
    for one in story[40:]:
        one.rest = LEVEL + np.array([0.05, 0, 0, 0, 0, 0])
        one.readings["shapes"].values[:] = one.readings["rotation"].values[:] = np.nan
    found = levels(story, baseline())
    assert "a" not in found and found[70] == "n", found


@pytest.mark.parametrize("apart", [1, 0.2])
def test_two_nodes_that_change_places_are_no_lean_and_hide_no_crack(apart):
    story, gravity = list(segments(560, 70)), LEVEL + apart * np.array([0.2, -0.1, 0, -0.1, 0.1, 0])
    for number, one in enumerate(story):
        one.rest = np.roll(gravity, 3 * (number >= 40))
    found = levels(changed(story, 62, modes=[-0.06, -0.03, 0, -0.04]), baseline())
    assert "a" not in found[:62] and set(found[64:]) == {"a"}, found


def test_a_busy_line_has_a_lower_watch_that_everyday_evidence_ends():
    quiet = baseline().calibration
    watch = replace(quiet, stretches_per_year=12 * quiet.stretches_per_year).watch(0.2)
    verdict, found = Verdict(), ""
    for evidence in 2.4, 2.9, 2.4, 2.2:
        verdict.update(0, evidence, watch, 5, True)
        found += verdict.level[0]
    assert (found, quiet.watch(0.2) > 3.2) == ("nwwn", True)


def test_an_alarm_outlasts_a_dip_of_its_evidence_and_then_ends():
    story = list(segments(560, 40))
    changed(story[20:21], 0, modes=[-0.2, -0.1, -0.1, -0.1])
    assert levels(story, baseline())[19:25].replace("w", "n") == "naaann"


def calls(story, model):
    """The segment that raised the alarm, and those that found it worse."""
    found = list(decisions(story, model))
    worse = [at for at, (decision, _) in enumerate(found) if decision.worse_since_ns]
    return [[level for _, level in found].index("alarm"), *worse]


@pytest.mark.parametrize("later", [1, 2, 3])
def test_a_crack_that_doubles_just_after_its_first_call_calls_again(later):
    model, fall = baseline(error=0.003), np.array([-0.011, -0.0077, 0, -0.0077])
    story = changed(list(segments(560, 70, error=0.003)), 20, modes=fall)
    (first,) = calls(story, model)
    _, again = calls(changed(story, first + later, modes=fall), model)
    assert 0 < again - first - later < 5


def test_a_mode_that_takes_the_pole_of_a_fallen_one_is_no_worsening():
    story = changed(list(segments(560, 60)), 20, modes=[-0.02, -0.08, -0.04, -0.03])
    changed(story[45:48], 0, modes=[0.12, 0, 0, 0])
    assert calls(story, baseline()) == [20]


def test_a_bearing_that_raises_one_mode_far_more_than_the_others_alarms():
    story = changed(list(segments(560, 30)), 20, modes=[0.002, 0.002, 0.06, 0.002])
    assert calls(story, baseline())[0] < 24


def test_in_frost_a_busy_line_sees_a_small_step_since_the_deck_lags_the_air():
    story = changed(list(segments(385, 160, 48, error=0.001)), 100, modes=[-0.0035] * 4)
    found = levels(story, baseline(error=0.001))
    assert set(found[:100]) == {"n"} and "n" not in found[115:], found


def test_a_frost_that_the_baseline_never_saw_takes_hours_to_explain_a_rise_however_many_trains_pass():
    story = changed(list(segments(364, 40, 48, frost=0, error=0.012)), 20, modes=[0.08] * 4)
    found = [decision for decision, _ in decisions(story, baseline(frost=0, days=30, error=0.012))]
    assert np.median([one.judgement.weighed.means.values[0, :4] for one in found[28:]]) == pytest.approx(0.08, abs=0.02)


def test_the_seasons_are_no_worsening_of_an_alarm_that_is_about_a_lean():
    story = [blind(one) for one in segments(230, 160)]
    for number, one in enumerate(story[24:]):
        one.rest = LEVEL + np.array([0.04, 0, 0, 0.03, 0, 0])
        changed([one], 0, modes=[-0.0005 * number] * 4)
    assert len(calls(story, baseline(days=30, thermometer=False))) == 1


def test_a_small_step_counts_though_the_drift_stood_further_above_the_baseline():
    story = changed(list(segments(560, 200, 48, error=0.001)), 0, modes=[0.005] * 4)
    found = levels(changed(story, 150, modes=[-0.004] * 4), baseline(error=0.001))
    assert set(found[:150]) == {"n"} and "n" not in found[170:], found


@pytest.mark.parametrize("mean_c", [13, 14])
def test_a_winter_that_only_touched_frost_prepares_for_a_colder_one(mean_c):
    frost = np.array([0.1, 0.4, 0.2, 0.05])
    model = fitted(segments(0, 730, 2, frost, mean_c=mean_c))
    assert "a" not in levels(segments(365, 240, frost=frost, mean_c=mean_c - 1), model)


def test_a_lean_is_measured_against_the_slope_of_the_seasons_and_not_of_the_days():
    gravity, references = Gravity.unknown(6), []
    for day in np.arange(0, 545, 0.25):
        if day == 365:
            gravity = gravity.after_baseline(np.array(references))
        season_c, sun_c = 10 - 11 * np.cos(day / 58.1), 5 * np.sin(2 * np.pi * day)
        mrad = 0.1 * season_c + 0.3 * sun_c + max(day - 455, 0) / 9
        now = round(day * DAY_NS), LEVEL + 9.81e-3 * mrad * np.eye(6)[0], season_c + sun_c
        gravity.follow(*now, tilt := gravity.tilt(LAYOUT, *now), standing=False)
        references.append([gravity.reference.copy(), gravity.reference_c.copy()])
    assert tilt.shown_mrad[0] == pytest.approx(10, abs=1.5)


def test_sharp_readings_far_beyond_the_drift_are_no_outliers():
    model = baseline(error=0.0005)
    fall = -3.2 * np.sqrt(model.scatters["modes"].drift.diagonal())
    assert calls(changed(list(segments(560, 30, error=0.0005)), 20, modes=fall), model)[0] <= 22


def test_a_near_pole_that_is_taken_for_a_higher_mode_for_two_days_is_no_alarm():
    story = list(segments(560, 60))
    changed(story[20:28], 0, modes=[0, 0, -0.01, 0])
    assert "a" not in levels(story, baseline())


@pytest.mark.parametrize("drift_c_per_day", [-0.15, -0.25, 0.2])
def test_a_thermometer_that_drifts_through_the_winter_is_no_alarm(drift_c_per_day):
    story, weather = list(segments(360, 240)), None
    for number, one in enumerate(story):
        weather = follow(weather, one.now.t_ns, one.now.weather.air_c + drift_c_per_day * number / 4)
        one.now = replace(one.now, weather=weather)
    assert "a" not in levels(story, baseline())


@pytest.mark.parametrize(("by_ground", "gain", "named"), [(0, 0.16, True), (0.07, 0.16, False), (0.07, 0.5, True)])
def test_a_gain_is_named_only_beyond_what_the_ground_did_in_the_baseline(by_ground, gain, named):
    def louder(story, more):
        shapes = SHAPES * (1 + more * np.eye(6)[2])
        return changed(story, 0, shapes=shapes / np.vecdot(shapes, SHAPES)[:, None] - SHAPES)

    year = [louder([one], by_ground * np.sin(at / 19))[0] for at, one in enumerate(segments(0, 730, 2))]
    found = decisions(louder(list(segments(560, 20)), gain), fitted(year))
    assert any(decision.faults for decision, _ in found) == named


@pytest.mark.parametrize(("segments_to_rise", "alarm"), [(1, True), (12, False)])
def test_a_wrong_thermometer_excuses_a_rise_only_if_it_came_as_slowly_as_frost(segments_to_rise, alarm):
    frost = np.array([0.12, 0, 0, 0])  # just as a seized bearing would move them
    story = list(segments(415, 40, frost=frost, mean_c=17))
    for first in range(20, 20 + segments_to_rise):
        changed(story, first, modes=0.9 * frost / segments_to_rise)
    found = levels(story, fitted(segments(0, 730, 2, frost)))
    assert ("a" in found) == alarm, found


@pytest.mark.parametrize(("missed", "heard", "alarm"), [(False, 6, True), (True, 6, False), (False, 5, False)])
def test_one_far_fall_alarms_at_once_only_in_a_mode_that_never_goes_missing(missed, heard, alarm):
    year, story = list(segments(0, 730, 2)), list(segments(560, 21))
    changed(year[::50] * missed, 0, modes=[0, 0, np.nan, 0])
    changed(story, 20, modes=[0, np.nan, -0.1, 0])[-1].heard = heard
    assert (levels(story, fitted(year))[-1] == "a") == alarm


@pytest.mark.parametrize(("missed_in_a_row", "alarm"), [(1, True), (6, False)])
def test_a_far_fall_counts_for_more_the_less_its_mode_goes_missing(missed_in_a_row, alarm):
    year, story = list(segments(0, 730, 2)), list(segments(560, 21))
    changed([one for at, one in enumerate(year) if at % 50 < missed_in_a_row], 0, modes=[0, 0, np.nan, 0])
    assert (levels(changed(story, 20, modes=[-0.004, np.nan, -0.06, 0]), fitted(year))[-1] == "a") == alarm


@pytest.mark.parametrize(("fall", "lasting", "alarm"), [(0.04, 1, False), (0.04, 2, True), (0.15, 1, True)])
def test_one_train_may_weigh_the_first_mode_down_a_little(fall, lasting, alarm):
    story = changed(list(segments(560, 20 + lasting)), 20, modes=[-fall, 0, 0, 0])
    assert ("a" in levels(story, baseline())) == alarm


def test_segments_that_miss_a_mode_do_not_blur_its_shape_in_the_others():
    story = changed(list(segments(560, 30)), 0, shapes=SHAPES * np.outer([1, 0, 0, 0], [0, 0, 0.1, 0, 0, -0.06]))
    whole = list(decisions(story, baseline()))[-1][0].judgement.weighed.squares[4]
    changed(story[::5], 0, shapes=np.outer([np.nan, 0, 0, 0], np.ones(6)))
    assert list(decisions(story, baseline()))[-1][0].judgement.weighed.squares[4] == pytest.approx(whole, 0.3, 3)


def test_works_may_change_how_the_bridge_answers_to_frost():
    story = changed(list(segments(620, 560, frost=0.08 * np.array([0.8, 1, 0.85, 1]))), 8, modes=[-0.02] * 4)
    works = {"resurfacing": (story[7].now.t_ns, story[8].now.t_ns)}
    assert "alarm" not in {level for _, level in decisions(story, baseline(), works)}


def tilted(mrad, too_warm_c=0):
    """The levels once the nodes have tilted, on a bridge whose offsets follow the air and whose modes hardly do."""
    story, weather, rng = list(segments(530, 160, frost=0, error=0.02)), None, np.random.default_rng(0)
    for number, one in enumerate(story):
        air_c, later = one.now.weather.air_c, number >= 120
        by_air = np.array([-0.03, -0.1, 0, -0.02, -0.25, 0]) * rng.normal(air_c) + rng.normal(0, 0.03, 6)
        one.rest = LEVEL + 9.81e-3 * (by_air + later * np.array(mrad))
        one.now = replace(one.now, weather=(weather := follow(weather, one.now.t_ns, air_c + later * too_warm_c)))
    return levels(story, baseline(frost=0, error=0.02))[120:]


def test_a_support_that_leans_and_settles_is_not_a_knock_and_a_thermometer_that_never_leapt():
    assert set(tilted([-1.2, 0.9, 0, 0.1, 2.2, 0])[6:]) == {"a"}


@pytest.mark.parametrize(("knock_mrad", "too_warm_c"), [(0, 8), (0, 12), (0, -8), (3, 0), (17, 8), (17, -8), (300, 8)])
def test_a_knock_and_a_wrong_thermometer_are_no_lean(knock_mrad, too_warm_c):
    assert "a" not in tilted(knock_mrad * np.array([0.8, -0.6, 0, 0, 0, 0]), too_warm_c)


def test_a_lean_that_the_equipment_never_explained_does_not_fade():
    assert "n" not in tilted([-1, 0.7, 0, 0.1, 1.8, 0])[6:]


@pytest.mark.parametrize("sideways", [0, 0.33])
def test_a_soft_support_lets_its_node_move_more_sideways_too(sideways):
    shapes, story = SHAPES * [1, 1, 1, 1, 1 + sideways, 1.33], list(segments(560, 70))
    for one in story[40:]:
        one.rest = LEVEL + 0.04 * np.eye(6)[4]
    found = levels(changed(story, 40, shapes=shapes / np.vecdot(shapes, SHAPES)[:, None] - SHAPES), baseline())
    assert set(found[43:]) == {"a"}, found
