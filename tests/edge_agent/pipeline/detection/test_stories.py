"""What happens to a bridge and its equipment, alone and in pairs: samples in, states and calls out."""

from dataclasses import replace
from functools import cache

import msgspec
import numpy as np
import pytest
from scipy import ndimage, signal

from edge_agent.pipeline.detection.weather import Climate, follow, season_terms
from edge_agent.pipeline.events import Acknowledge, DeclareWorks
from edge_agent.pipeline.period import Period
from edge_agent.pipeline.pipeline import SitePipeline
from edge_agent.pipeline.settings import Monitoring
from edge_agent.replay import replay
from firmware_bridge.samples import NS_PER_S, SlowReading
from firmware_bridge.slow_channels import SlowChannel
from firmware_bridge.timing.events import Silence
from tests.edge_agent.pipeline.bridge import EVERY_S, passages, split, spoilt
from tests.edge_agent.pipeline.detection.trained import NORTH, SOUTH, feed, first, stretched, turned
from trainer.baseline.training import train
from trainer.simulation.skidtrask import LENGTH_M
from trainer.simulation.stream import Scenario

SITE = msgspec.convert(Scenario(EVERY_S).site(), Monitoring)
DAYS, DAY_NS = 30, 86400 * NS_PER_S
WORKS = msgspec.structs.replace(SITE, works={"resurfacing": Period("2025-06-02", "2025-06-02")})  # day 32


@cache
def model():
    return train(SITE, lambda: (take.events() for take in passages(6 * DAYS, day=0)), max_iterations=1).model


def days(start, count, loss=0.0):
    """Counted from the end of the baseline."""
    return list(passages(6 * count, loss, DAYS + start))


def tell(takes, site=SITE):
    results, alarms = feed(SitePipeline(site, model()), takes)
    return results, [alarm for alarm in alarms if alarm.event == "raised"]


def on_the_bridge(alarms):
    return [alarm for alarm in alarms if alarm.cause == "change"]


def misread(takes, reading_c):
    return [replace(take, celsius=reading_c(take.celsius)) for take in takes]


def louder(columns, gain):
    def spoil(x):
        x[:, columns] += (gain - 1) * (x[:, columns] - x[:, columns].mean(axis=0))

    return lambda takes: spoilt(takes, spoil)


def late(takes):
    return spoilt(takes, lambda x: np.copyto(x[:, NORTH], np.roll(x[:, NORTH], 1, axis=0)))


def noisy(takes):
    rng = np.random.default_rng(0)
    return spoilt(takes, lambda x: np.add(x[:, SOUTH], rng.normal(0, 0.01, (len(x), 3)), out=x[:, SOUTH]))


def now_and_then_silent(takes):
    return [spoilt([take], lambda x: x[:, SOUTH].fill(np.nan))[0] if at % 2 else take for at, take in enumerate(takes)]


def filtered(takes):
    def smooth(x):
        x[:, SOUTH] = signal.lfilter(*signal.butter(2, 14, fs=64), x[:, SOUTH] - x[0, SOUTH], axis=0) + x[0, SOUTH]

    return spoilt(takes, smooth)


def offset(takes):
    return spoilt(takes, lambda x: np.add(x, [0.01, 0, 0.02, 0, 0, 0], out=x, casting="unsafe"))


def copied(takes):
    return spoilt(takes, lambda x: np.copyto(x[:, NORTH], x[:, SOUTH]))


def slow_clock(takes):
    def stretch(x):
        x[:, NORTH] = signal.resample_poly(x[:, NORTH], 101, 100, axis=0, padtype="mean")[: len(x)]

    return spoilt(takes, stretch)


FAULTS = {
    "the thermometer reads 8 C low": lambda takes: misread(takes, lambda c: c - 8),
    "the thermometer sends Fahrenheit": lambda takes: misread(takes, lambda c: 32 + 1.8 * c),
    "the thermometer sticks": lambda takes: misread(takes, lambda c: 21.5),
    "a node is replaced": lambda takes: turned(takes, [SOUTH], [20, -15, 40], 0.98),
    "one axis reads 30 % low": louder([5], 0.7),
    "one node is late and the other is loud": lambda takes: late(louder(SOUTH, 1.2)(takes)),
    "a node turns noisy": noisy,
    "a node gets a low-pass filter": filtered,
    "the range is set eight times as wide": lambda takes: spoilt(takes, lambda x: np.round(x, 2, out=x)),
    "a node misses every other train": now_and_then_silent,
    "a node's offsets jump": offset,
    "one of two clocks runs 1 % off": slow_clock,
    "a node sends another's samples": copied,
    "a node is knocked and the thermometer is off": lambda takes: misread(
        turned(takes, [NORTH], [0, 9, 0]), lambda c: c + 6
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_of_the_equipment_is_no_alarm_on_the_bridge_and_hides_no_crack(fault):
    results, alarms = tell([*days(0, 2), *FAULTS[fault]([*days(2, 4), *days(6, 2, loss=0.7)])])
    assert first(results, "alarm") - 36 in (1, 2, 3, 4)
    assert on_the_bridge(alarms)[0].since in [result.start for result in results[36:38]]


def test_of_two_nodes_that_send_the_same_samples_the_copy_is_named():
    results, _ = tell([*days(0, 1), *copied(days(1, 1))])
    assert [fault.detail for fault in results[-1].faults] == ["it sends the samples of south, and none of its own"]


def test_a_crack_that_grows_calls_again_with_its_size_and_one_that_stands_does_not():
    pipeline = SitePipeline(SITE, model())
    results, (raised,) = feed(pipeline, [*days(0, 2), *days(2, 4, loss=0.5)])
    pipeline.feed([Acknowledge(raised.alarm_id, 0, "duty engineer", "inspection ordered")])
    worse, (again,) = feed(pipeline, days(6, 3, loss=0.75))
    assert (raised.follows, again.follows, again.event, again.since) == (
        None,
        raised.alarm_id,
        "raised",
        worse[0].start,
    )
    for found, loss_percent in (results[-1], 50), (worse[-1], 75):
        (place,) = (place for place in found.places if place.from_m - 1 < 0.4 * LENGTH_M < place.to_m + 1)
        assert place.loss_range_percent[0] <= loss_percent <= place.loss_range_percent[1] < place.loss_percent + 15
    assert all(part in again.explanation.summary.split(". ")[0] for part in ("% of the stiffness", " m, worse since"))
    _, healed = feed(
        pipeline, [*days(9, 1, loss=0.5), *(replace(take, t_ns=take.t_ns + 10 * DAY_NS) for take in days(0, 4))]
    )
    assert {(alarm.event, alarm.alarm_id) for alarm in healed} == {("cleared", one.alarm_id) for one in (raised, again)}


@pytest.mark.parametrize(("before", "after"), [(0.3, 0.55), (0.5, 0.75)])
def test_the_call_about_a_crack_that_has_grown_gives_its_new_size(before, after):
    _, (_, again) = tell([*days(0, 2), *days(2, 4, loss=before), *days(6, 1, loss=after)])
    assert again.explanation.places[0].loss_percent == pytest.approx(100 * after, abs=10)


@pytest.mark.parametrize("fall_percent", [1.4, 4])
def test_a_change_that_goes_as_suddenly_as_it_came_is_over(fall_percent):
    results, alarms = tell([*days(0, 2), *stretched(days(2, 4), -fall_percent), *days(6, 4)])
    assert (len(alarms), results[35].state, results[-1].state) == (1, "alarm", "normal")


def slow_fall(percent, start, count):
    """Evenly over these days."""
    steps = np.linspace(0, -percent, 6 * count).round(1)
    return [stretched([take], step)[0] for take, step in zip(days(start, count), steps, strict=True)]


def test_a_step_alarms_where_the_same_fall_over_a_week_is_drift():
    sudden, _ = tell([*days(0, 2), *stretched(days(2, 9), -1.2)])
    slow, _ = tell([*days(0, 2), *slow_fall(1.2, 2, 7), *stretched(days(9, 2), -1.2)])
    assert {result.state for result in sudden[16:]} == {"alarm"}
    assert "alarm" not in {result.state for result in slow}


def test_an_alarm_on_a_small_step_outlasts_the_weeks_and_another_model():
    pipeline, fallen = SitePipeline(SITE, model()), stretched(days(2, 4), -1.2)
    results, (raised,) = feed(pipeline, [*days(0, 2), *fallen])
    assert raised.since == results[12].start
    for weeks in 1, 2, 3, 4:
        if weeks == 3:
            pipeline.swap_model(replace(model(), id="another"))
        results, alarms = feed(pipeline, [replace(take, t_ns=take.t_ns + 7 * weeks * DAY_NS) for take in fallen])
        assert ({result.state for result in results}, alarms) == ({"alarm"}, [])
    assert results[-1].evidence > 0.7 * results[-1].thresholds.alarm


def test_a_thermometer_that_has_read_high_for_weeks_is_suspect_and_a_warm_spell_is_not():
    season_c = np.array([10, -8, -3, 3.0])
    climate = Climate((1, 3), None, 1.0, np.zeros(2), np.zeros(2), np.zeros(2), np.zeros((2, 2)), season_c)

    def deviations(days_high):
        weather = None
        for t_ns in range(19_000 * DAY_NS, 19_060 * DAY_NS, DAY_NS // 4):
            high = t_ns >= (19_060 - days_high) * DAY_NS
            weather = follow(weather, t_ns, season_c[:3] @ season_terms(t_ns) + 8 * high)
        return climate.month_too_warm(weather)

    assert deviations(0) == pytest.approx(0, abs=1e-6)
    assert deviations(4) < 1 and deviations(50) > 4


@pytest.mark.parametrize(("seed", "day", "too_warm_c"), [(1, 238, 0), (2, 232, 8)])
def test_a_harder_frost_than_the_baselines_is_no_change_even_if_the_thermometer_reads_high(seed, day, too_warm_c):
    autumn = passages(6 * 50, day=day - 50, seed=seed)
    mild = train(SITE, lambda: (take.events() for take in autumn), max_iterations=1).model
    winter = misread(passages(6 * 40, day=day, seed=seed), lambda c: c + too_warm_c)
    results, alarms = feed(SitePipeline(SITE, mild), winter)
    assert ({result.state for result in results}, alarms) == ({"normal", "outside_baseline"}, [])


def test_a_second_kind_of_change_calls_again():
    _, (crack, lean) = tell([*days(0, 2), *days(2, 2, 0.6), *turned(days(4, 1, 0.6), [NORTH, SOUTH], [5, 0, 0])])
    assert (lean.cause, lean.follows) == ("change", crack.alarm_id)


def test_one_gross_passage_alarms_at_once():
    assert first(tell([*days(0, 1), *days(1, 1, loss=0.95)])[0], "alarm") == 7


@pytest.mark.parametrize(("nodes", "cause"), [([NORTH], "attention"), ([NORTH, SOUTH], "change")])
def test_a_slow_lean_is_told_by_ten_mrad(nodes, cause):
    weekly = [replace(take, t_ns=take.t_ns + at * DAY_NS) for at, take in enumerate(days(0, 4))]
    leaning = [turned([take], nodes, [at / 2, 0, 0])[0] for at, take in enumerate(weekly)]
    _, alarms = tell(leaning)
    assert {alarm.cause for alarm in alarms} == {cause}
    assert max(alarms[0].explanation.tilt.values()) < 10


@pytest.mark.parametrize(("nodes", "cause"), [([SOUTH], "attention"), ([NORTH, SOUTH], "change")])
def test_a_lean_during_an_outage_is_found(nodes, cause):
    _, alarms = tell([*days(0, 2), *turned(days(16, 2), nodes, [4, 0, 0])])
    assert [alarm.cause for alarm in alarms] == [cause]


def test_after_declared_works_one_step_is_learned_and_a_crack_alarms_again():
    results, alarms = tell([*days(0, 2), *stretched([*days(3, 6), *days(9, 1, loss=0.5)], -2)], WORKS)
    assert {result.state for result in results[:48]} <= {"normal", "outside_baseline"}
    assert (results[47].works.segments_left, results[47].works.added_mass_percent) == (0, pytest.approx(4, abs=1))
    assert results[47].detectable_percent < 1.5 * results[11].detectable_percent
    assert len(alarms) == 1 and first(results, "alarm") <= 48 + 4


def test_works_within_other_works_and_works_that_overrun_raise_no_alarm():
    takes = [*days(0, 8), *stretched(days(8, 3), -3)]
    works = {"deck": Period("2025-06-02", "2025-06-08"), "joints": Period("2025-06-03", "2025-06-03")}
    results, _ = tell(takes, msgspec.structs.replace(SITE, works=works))
    assert {result.state for result in results} == {"normal"}

    pipeline = SitePipeline(WORKS, model())
    feed(pipeline, takes[:36])
    pipeline.feed([DeclareWorks("resurfacing", takes[12].t_ns, takes[50].t_ns)])
    results, _ = feed(pipeline, takes[36:])
    assert {result.state for result in results} == {"normal"}
    assert results[-1].works.shift_percent == pytest.approx(-3, abs=0.3)


def test_a_cracked_bridge_that_stops_ringing_calls_once_more():
    def deaden(x):
        """As loud as before at each moment, and white."""
        power = ndimage.uniform_filter1d((x - np.median(x, axis=0)) ** 2, 64, axis=0)
        x[:] = np.random.default_rng(len(x)).normal(np.median(x, axis=0), np.sqrt(power.clip(0)))

    cracked = days(0, 8, loss=0.5)
    earlier, later = on_the_bridge(tell([*cracked[:12], *spoilt(cracked[12:], deaden)])[1])
    assert later.follows == earlier.alarm_id


def test_an_upgrade_does_not_end_an_alarm_on_tilt():
    takes, pipeline = [*days(0, 2), *turned(days(2, 3), [NORTH, SOUTH], [3, 0, 0])], SitePipeline(SITE)
    assert feed(pipeline, takes[:24])[0][-1].state == "alarm"
    saved = msgspec.msgpack.decode(pipeline.snapshot())
    saved["format"], saved["groups"]["all"]["memory"]["history"] = 2, {}
    pipeline = SitePipeline(SITE)
    pipeline.restore(msgspec.msgpack.encode(saved))
    results, alarms = feed(pipeline, takes[24:])
    assert ({result.state for result in results}, alarms) == ({"alarm"}, [])


@pytest.mark.parametrize(("at_times_mm", "opened_mm"), [(0.31, 0.5), (0.3, 1.5)], ids=["flickering", "constant"])
def test_a_gauge_that_moves_by_its_last_digit_is_no_change_and_one_that_opens_is_named(at_times_mm, opened_mm):
    site = msgspec.structs.replace(SITE, slow={"crack": SlowChannel(role="watched")})

    def events(takes, readings_mm):
        pairs = zip(takes, readings_mm, strict=True)
        return [[SlowReading("crack", take.t_ns, mm), *take.events(), Silence()] for take, mm in pairs]

    baseline = events(passages(6 * DAYS, day=0)[-72:], [at_times_mm if at % 12 == 5 else 0.3 for at in range(72)])
    trained = train(site, lambda: baseline, max_iterations=1).model
    results, (alarm,) = split(replay(site, events(days(0, 3), [0.31] * 14 + [opened_mm] * 4), trained))
    assert {result.state for result in results[:14]} == {"normal"}
    assert alarm.explanation.summary.startswith(
        f"The response has changed: crack reads {opened_mm}, unlike the baseline"
    )


def test_works_that_stiffen_the_bridge_do_not_fit_added_mass():
    works = tell([*days(0, 2), *stretched(days(3, 2), 1)], WORKS)[0][-1].works
    assert (works.added_mass_percent, works.shift_percent) == (None, pytest.approx(1, abs=0.5))


@pytest.mark.parametrize("loss", [0.2, 0.3, 0.4])
def test_a_crack_that_works_hide_asks_for_attention_once_their_step_is_learned(loss):
    _, (alarm,) = tell([*days(0, 2), *stretched(days(3, 6, loss=loss), -2)], WORKS)
    assert alarm.cause == "attention" and "does not fit added mass" in alarm.explanation.summary


def test_works_that_change_nothing_ask_for_nothing():
    results, alarms = tell([*days(0, 2), *days(3, 6)], WORKS)
    assert not alarms and results[-1].works.added_mass_percent == pytest.approx(0, abs=0.6)


def test_works_excuse_neither_damage_during_them_nor_damage_before_them():
    assert first(tell([*days(0, 2), *stretched(days(3, 1, loss=0.8), -2)], WORKS)[0], "alarm") <= 12 + 3
    results, _ = tell([*days(0, 2, loss=0.4), *stretched(days(3, 6, loss=0.4), -2)], WORKS)
    assert {result.state for result in results[6:]} == {"alarm"}


@pytest.mark.parametrize("declared", [True, False])
def test_training_across_a_step_says_so_and_keeps_its_limits(declared):
    site = msgspec.structs.replace(SITE, works={"ballast": Period("2025-05-18", "2025-05-18")} if declared else {})
    takes = passages(6 * DAYS, day=0)
    trained = train(site, lambda: (t.events() for t in [*takes[:108], *stretched(takes[108:], -3)]), max_iterations=1)
    (step,) = trained.model.groups["all"].baseline.steps
    assert (step.works, step.shift) == ("ballast" if declared else None, pytest.approx(-0.03, abs=0.004))
    assert "stepped by -3." in str(trained) or "stepped by -2.9" in str(trained)
    (result, *_), alarms = feed(SitePipeline(site, trained.model), stretched(days(0, 3), -3))
    assert alarms == [] and result.detectable_percent < 1.3 * tell(days(0, 1))[0][0].detectable_percent


def test_the_detectable_fall_is_that_of_the_present_weather_and_sensors():
    usual = tell(days(0, 3))[0][-1].detectable_percent
    assert tell(spoilt(days(0, 3), lambda x: x[:, SOUTH].fill(np.nan)))[0][-1].detectable_percent > 1.2 * usual
    assert tell(passages(18, day=260))[0][-1].detectable_percent > 1.5 * usual
    assert first(tell(stretched(days(0, 3), -int(np.ceil(usual))))[0], "alarm") <= 16


def test_a_cold_spell_at_the_end_of_a_baseline_is_not_taken_for_a_step():
    takes = passages(6 * DAYS, day=0)
    trained = train(SITE, lambda: (t.events() for t in [*takes[:-24], *stretched(takes[-24:], 3)]), max_iterations=1)
    assert trained.model.groups["all"].baseline.steps == ()
