"""A sensor's fault is named as such, and never blamed on the bridge."""

import re

import numpy as np
import pytest
from scipy import signal

from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.quality.diagnosis import levels_of
from edge_agent.pipeline.quality.odd_channels import diagnose_all
from edge_agent.replay import replay_files
from tests.edge_agent.pipeline.bridge import SITE, STORED, model, passages, spoilt, watch


def vibration(x):
    return x - x.mean(axis=0)


def gaussian(mean, deviation, shape):
    """The same in any order of the tests."""
    return np.random.default_rng(0).normal(mean, deviation, shape)


def run_fast(x):
    faster = signal.resample_poly(x[:, 3:], 50, 51, axis=0, padtype="mean")
    x[: len(faster), 3:] = faster


def setting(columns, make):
    def spoil(x):
        x[:, columns] = make(x[:, columns])

    return spoil


SOUTH, Z = slice(3, 6), 5
FAULTS = [
    ("flat", "south.z", setting(Z, lambda z: z[0])),
    ("clip", "south.z", setting(Z, lambda z: z.clip(z[0] - 0.04, z[0] + 0.04))),
    ("spikes", "south.z", setting(Z, lambda z: z + 5 * (np.arange(len(z)) % 97 == 0))),
    ("noise", None, setting(SOUTH, lambda x: x + gaussian(0, 0.03, x.shape))),
    ("gain", None, setting(SOUTH, lambda x: 1.2 * x)),
    ("orientation", None, setting(SOUTH, lambda x: x[:, [0, 2, 1]])),
    ("unit", None, setting(SOUTH, lambda x: x / 9.80665)),
    ("gap", "south.z", setting(Z, lambda z: np.nan)),
    ("rate", None, run_fast),
    ("flat", "south.z", setting(Z, lambda z: gaussian(z.mean(), 0.0014, z.shape))),
    ("spikes", "south.z", setting(Z, lambda z: z + 1000 * (np.arange(len(z)) == np.abs(z - 9.8).argmax()))),
]


@pytest.mark.parametrize(("kind", "channel", "spoil"), FAULTS, ids=[fault[0] for fault in FAULTS])
def test_each_kind_is_named_on_its_sensor_and_the_rest_is_still_scored(kind, channel, spoil):
    results, alarms = watch(spoilt(passages(10), spoil))
    for result in results[3:]:
        assert [(fault.node, fault.channel, fault.kind) for fault in result.faults] == [("south", channel, kind)]
        assert result.state == "sensor_fault"
        assert None not in (result.di, result.di_rmse)
    assert [alarm.cause for alarm in alarms] == ["attention"] * (kind == "orientation")


def test_one_sample_of_skew_between_two_nodes_names_both():
    results, alarms = watch(spoilt(passages(10), setting(SOUTH, lambda x: np.roll(x, 1, axis=0))))
    assert {(fault.node, fault.kind) for fault in results[-1].faults} == {("north", "skew"), ("south", "skew")}
    assert re.search("1[56] ms", results[-1].faults[0].detail)
    assert alarms == []


@pytest.mark.parametrize("gain", [0.7, 1.15, 1.5])
def test_a_gain_that_gravity_does_not_show_names_both_of_two_nodes(gain):
    results, alarms = watch(spoilt(passages(10), setting(SOUTH, lambda x: x + (gain - 1) * vibration(x))))
    assert {(fault.node, fault.kind) for fault in results[-1].faults} == {("north", "gain"), ("south", "gain")}
    assert alarms == []


def test_a_reseated_sensor_is_normal():
    results, _ = watch(spoilt(passages(10), setting(Z, lambda z: z - 0.045 * vibration(z))))
    assert {result.state for result in results} == {"normal"}


def test_a_node_that_has_come_off_the_bridge_is_named():
    results, alarms = watch(spoilt(passages(10), setting(SOUTH, lambda x: gaussian(x.mean(axis=0), 0.0014, x.shape))))
    assert {(fault.node, fault.kind) for result in results for fault in result.faults} == {("south", "flat")}
    assert ({result.state for result in results}, alarms) == ({"sensor_fault"}, [])


def test_a_node_that_turns_coarse_raises_no_alarm():
    assert watch(spoilt(passages(24, day=12), setting(SOUTH, lambda x: 0.08 * np.round(x / 0.08))))[1] == []


def faults_in(takes, **options):
    return [{(fault.channel or fault.node, fault.kind) for fault in one.faults} for one in watch(takes, **options)[0]]


@pytest.mark.parametrize("times", [3, 5, 10])
def test_a_node_with_a_few_times_its_usual_noise_is_named_in_every_segment(times):
    added_m_s2 = 0.0014 * np.sqrt(times**2 - 1)
    takes = spoilt(passages(10), setting(SOUTH, lambda x: x + gaussian(0, added_m_s2, x.shape)))
    assert faults_in(takes) == [{("south", "noise")}] * len(takes)


def test_a_lost_packet_among_few_quiet_frames_does_not_raise_the_noise_floor():
    layout, x = Layout.of(SITE, "all"), gaussian(0, 1.0, (20 * 64, 6))
    x[: 4 * 64] /= 1000
    x[64:128, SOUTH] = np.nan
    levels = levels_of(Segment(0, 1, 64, layout.channels, x, x, x, None, None))
    assert levels.noise == pytest.approx(0.001, rel=0.4) and levels.quiet == pytest.approx(0.001, rel=0.2)


def switching(mean_rows, jump_m_s2):
    return lambda z: z + jump_m_s2 * (np.cumsum(np.random.default_rng(1).random(len(z)) < 1 / mean_rows) % 2)


@pytest.mark.parametrize(
    "make",
    [switching(4, 1.0), switching(30, 1.0), switching(150, 0.2), lambda z: z + np.arange(len(z)) / 1500],
    ids=["fast", "slow", "small", "drift"],
)
def test_a_channel_that_does_not_hold_its_level_is_named_with_no_model(make):
    for named in faults_in(spoilt(passages(10)[:4], setting(Z, make)), with_model=False):
        assert {channel for channel, _ in named} == {"south.z"}


@pytest.mark.parametrize("hz", [0.15, 0.3, 1.0, 16.0])
def test_a_large_steady_swing_is_no_unsteady_level(hz):
    swinging = setting(Z, lambda z: z + 0.5 * np.sin(2 * np.pi * hz * 1.003 * np.arange(len(z)) / 64))
    assert not any(faults_in(spoilt(passages(10)[:4], swinging), with_model=False))


def test_the_repeated_values_of_a_node_that_is_slower_than_the_grid_are_no_jumps():
    layout, x = Layout.of(SITE, "all"), gaussian(0, 0.02, (600, 6)).astype(np.float32).repeat(7, axis=0)
    segment = Segment(0, 1, 64, layout.channels, x, x, x, None, None)
    assert diagnose_all(segment, levels_of(segment), layout, None) == []


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(4))
def test_degenerate_segments_have_the_plain_levels_and_are_diagnosed(seed):
    rng, layout = np.random.default_rng(seed), Layout.of(SITE, "all")
    for _ in range(40):
        rows, rate_hz = rng.choice([1, 2, 3, 9, 130, 700]), rng.choice([1.0, 8.0, 64.0, 500.0])
        x = rng.standard_t(rng.choice([1, 30]), (rows, 6)) * rng.choice([0, 1e-9, 1e-3, 1, 1e8], 6)
        x = (x.clip(-1e9, 1e9).round(rng.choice([0, 12])) + rng.choice([0, 9.8], 6)).astype(np.float32)
        x[rng.random(x.shape) < rng.choice([0, 0, 0.02, 0.9, 1], 6)] = np.nan
        segment = Segment(0, 1, rate_hz, layout.channels, x, x, x, None, None)
        levels, there = levels_of(segment), np.isfinite(x).any(axis=0)
        np.testing.assert_allclose(levels.rms[there], np.nanstd(x[:, there].astype(float), axis=0), 1e-4, 1e-8)
        assert np.isnan(levels.rms[~there]).all()
        for baseline in None, model().groups["all"].sensors:
            assert layout.affected(diagnose_all(segment, levels, layout, baseline))[~there].all()


def test_a_healthy_bridge_has_no_faults():
    assert {(result.state, result.faults) for result in watch(passages(10))[0]} == {("normal", ())}


@pytest.mark.parametrize("spoil", [setting(Z, lambda z: z[0]), setting(SOUTH, lambda x: np.nan)])
def test_damage_is_found_with_a_channel_or_node_out(spoil):
    results, (alarm,) = watch(spoilt(passages(8, loss=0.5), spoil))
    assert results[-1].state == "alarm"
    assert results[-1].faults[0].node == "south"
    assert "Sensor faults: south" in alarm.explanation.summary


def test_damage_is_not_blamed_on_a_sensor():
    assert {result.faults for result in watch(passages(8, loss=0.5))[0]} == {()}


@pytest.mark.parametrize(("kind", "channel", "spoil"), [FAULTS[at] for at in (0, 1, 2, 6, 7)])
def test_plain_faults_are_named_with_no_model(kind, channel, spoil):
    result = watch(spoilt(passages(10)[:2], spoil), with_model=False)[0][-1]
    assert (result.state, [(fault.channel, fault.kind) for fault in result.faults]) == (
        "sensor_fault",
        [(channel, kind)],
    )


def test_a_damaged_number_in_a_recording_is_a_missing_sample(tmp_path):
    take = spoilt(passages(10)[:1], lambda x: x.put(6 * np.abs(x[:, Z] - 9.8).argmax() + Z, 1e20))[0]
    columns = dict(zip(SITE.channels, take.samples.T, strict=True))
    time_s = take.t_ns / 1e9 + np.arange(len(take.samples)) / 64
    np.savez(tmp_path / "damaged.npz", time=time_s, temperature=np.full(len(time_s), take.celsius), **columns)
    (result,) = replay_files(SITE, [tmp_path / "damaged.npz"], STORED / "model")
    assert (result.state, result.faults) == ("normal", ())
    assert 0.999 < result.coverage < 1
