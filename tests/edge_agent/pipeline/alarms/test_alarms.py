from dataclasses import replace

import msgspec
import numpy as np
import pytest

from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.alarms.records import Alarms
from edge_agent.pipeline.detection.verdict import Verdict
from edge_agent.pipeline.events import Acknowledge
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.pipeline import SitePipeline
from edge_agent.pipeline.settings import AlarmSettings
from firmware_bridge.samples import NS_PER_S
from firmware_bridge.timing.events import Silence
from tests.edge_agent.pipeline.bridge import SITE, START_NS, model, passages, site, split, spoilt, watch
from trainer.simulation.skidtrask import HEALTHY, bridge_modes
from trainer.simulation.stream import Damage


def feed(pipeline, takes):
    return split(outcome.message for take in takes for outcome in pipeline.feed([*take.events(), Silence()]))


def test_an_alarm_says_since_when_and_what_changed():
    results, (alarm,) = watch([*passages(10), *passages(8, loss=0.5, day=12)])
    states = [result.state for result in results]
    assert set(states[:10]) == {"normal"}
    assert set(states[15:]) == {"alarm"}
    assert (alarm.cause, alarm.event) == ("change", "raised")
    assert alarm.since in [result.start for result in results[10:13]]

    cracked, whole = (bridge_modes(crack, 1).omega_rad_s[0] for crack in (Damage(0.5).crack(0), HEALTHY))
    assert alarm.explanation.modes[0].shift_percent == pytest.approx(100 * (cracked / whole - 1), abs=0.6)
    summary = alarm.explanation.summary
    assert all(
        part in summary for part in ("has changed: a fall of", "new since", "% at", " °C.", "No sensor fault", ".z")
    )
    assert "safe" not in summary
    assert 0 < sum(map(len, alarm.waveform.channels.values())) <= 6000


def test_the_state_leaves_with_the_evidence_and_the_record_stays_until_acknowledged():
    pipeline = SitePipeline(SITE, model())
    (raised,) = feed(pipeline, passages(8, loss=0.5))[1]
    results, (cleared,) = feed(pipeline, passages(24, day=12))
    assert (results[-1].state, cleared.event, cleared.alarm_id) == ("normal", "cleared", raised.alarm_id)
    assert pipeline.views()["all"].open_alarms == (raised.alarm_id,)

    signed = Acknowledge(raised.alarm_id, START_NS, "duty engineer", "inspected")
    (outcome,) = pipeline.feed([signed, signed])
    assert (outcome.message.event, outcome.message.by) == ("acknowledged", "duty engineer")
    assert pipeline.views()["all"].open_alarms == ()


def test_one_odd_passage_raises_nothing():
    healthy = list(passages(10))
    healthy[4] = passages(8, loss=0.5)[4]
    results, alarms = watch(healthy)
    assert results[4].di > results[4].thresholds.di
    assert ({result.state for result in results[:4] + results[5:]}, alarms) == ({"normal"}, [])


def test_frost_that_the_baseline_never_saw_is_outside_it_and_large_damage_still_alarms():
    results, alarms = watch(passages(12, day=260))
    assert ({result.state for result in results}, alarms) == ({"outside_baseline"}, [])
    assert "colder than in any of the baseline" in results[-1].outside
    assert watch(passages(12, loss=0.7, day=260))[0][-1].state == "alarm"


def test_unseen_weather_asks_for_attention_after_four_weeks():
    takes = passages(12, day=260)
    spread = [replace(take, t_ns=takes[0].t_ns + 3 * at * 86400 * NS_PER_S) for at, take in enumerate(takes)]
    results, (alarm,) = watch(spread)
    assert (alarm.cause, alarm.time) == ("attention", results[10].end)


@pytest.mark.parametrize(("sense", "days"), [("tilt", 14), ("modes", 28)])
def test_a_long_watch_asks_for_attention_with_its_size_and_sooner_for_a_lean(sense, days):
    (result, *_), _ = watch(passages(1))
    result = msgspec.structs.replace(result, state="watch", senses={sense: 1.0}, tilt={"north": 6.0})
    layout, samples = Layout.of(SITE, "all"), np.zeros((64, 6), np.float32)
    alarms = Alarms(SITE.site, layout)
    for day in range(days + 1):
        t_ns = START_NS + day * 86400 * NS_PER_S
        segment = Segment(t_ns, t_ns + NS_PER_S, 64.0, layout.channels, samples, samples, samples, None, None)
        raised = alarms.on_result(result, segment, None, tuple)
        assert len(raised) == (day == days)
    assert "a tilt of 6.0 mrad at north" in raised[0].explanation.summary


def test_a_week_of_a_fault_asks_for_attention_once():
    takes = spoilt(passages(10), lambda x: x[:, 5].fill(9.8))
    daily = [replace(take, t_ns=takes[0].t_ns + day * 86400 * NS_PER_S) for day, take in enumerate(takes)]
    results, (alarm,) = watch(daily)
    assert (alarm.cause, alarm.since) == ("attention", results[0].start)
    assert alarm.time in (results[7].end, results[8].end)


def test_losing_the_evidence_does_not_clear_an_alarm():
    pipeline, fresh, damaged = SitePipeline(SITE, model()), SitePipeline(SITE, model()), passages(24, loss=0.5)
    (raised,) = feed(pipeline, damaged[:6])[1]
    fresh.restore(pipeline.snapshot(), alarms_only=True)
    results, alarms = feed(fresh, damaged[6:14])
    assert ({result.state for result in results}, alarms) == ({"alarm"}, [])

    fresh.swap_model(None)
    assert feed(fresh, damaged[14:22])[1] == []
    fresh.feed([Acknowledge(raised.alarm_id, START_NS, "duty engineer", "repaired")])
    (result,), (cleared,) = feed(fresh, damaged[22:23])
    assert (result.state, cleared.event) == ("learning", "cleared")


def test_a_turned_node_that_dies_keeps_its_alarm():
    turned = spoilt(passages(10)[:2], lambda x: np.copyto(x[:, 3:], x[:, [3, 5, 4]]))
    _, alarms = watch([*turned, *spoilt(passages(10)[2:], lambda x: x[:, 3:].fill(np.nan))])
    assert [(alarm.cause, alarm.event) for alarm in alarms] == [("attention", "raised")]


def test_days_of_samples_with_nothing_to_score_are_not_normal():
    pipeline, take = SitePipeline(SITE, model()), passages(10)[0]
    feed(pipeline, [take])
    states = []
    for hours in 70, 74:
        quiet = np.random.default_rng(0).normal(take.samples.mean(axis=0), 0.0014, (640, 6)).astype(np.float32)
        assert feed(pipeline, [replace(take, t_ns=take.t_ns + hours * 3600 * NS_PER_S, samples=quiet)]) == ([], [])
        states.append(pipeline.views()["all"].state)
    assert states == ["normal", "no_data"]


def test_a_dead_thermometer_is_told_and_its_last_reading_is_not_believed():
    pipeline = SitePipeline(SITE, model())
    feed(pipeline, passages(12, day=-100)[:2])
    results, _ = split(outcome.message for take in passages(10) for outcome in pipeline.feed(take.events()[1:]))
    assert {(result.state, result.outside) for result in results} == {
        ("outside_baseline", "the thermometer is silent or stuck, where the baseline had one")
    }


def test_a_lower_bound_on_false_alarms_raises_the_limit():
    limits = [
        watch(passages(10)[:1], site(alarms=AlarmSettings(bound)))[0][0].thresholds.alarm for bound in (0.2, 0.001)
    ]
    assert limits[0] < limits[1]


def test_messages_are_strict_json():
    results, _ = watch(spoilt(passages(10)[:1], lambda x: x[:, 3:].fill(np.nan)))
    assert msgspec.json.decode(msgspec.json.encode(results[0]))["channels"]["south.z"]["rms_m_s2"] is None


@pytest.mark.parametrize(
    ("evidence", "may_clear", "levels"),
    [
        ([3, 5, 9], True, "nwa"),
        ([9, 5, 4, 4, 4, 3.5, 2], True, "aaaawwn"),
        ([9, 1, 1], False, "aaa"),
        ([5, 1], False, "wn"),
    ],
)
def test_a_state_is_left_well_below_its_limit_and_an_alarm_only_in_known_conditions(evidence, may_clear, levels):
    verdict, found = Verdict(), ""
    for t_ns, value in enumerate(evidence):
        verdict.update(t_ns, value, watch=4, alarm=6, may_clear=may_clear)
        found += verdict.level[0]
    assert found == levels
