from dataclasses import replace

import numpy as np
import pytest
from scipy import signal

from edge_agent.recorded import read_batches
from edge_agent.site import load_site
from firmware_bridge.samples import NS_PER_S, Block
from tests.in_process import refusal, spanward
from trainer.simulation import deck
from trainer.simulation.railway import CrossingConditions, cross, hslm_a1
from trainer.simulation.skidtrask import HEALTHY, SENSORS_M, bridge_modes
from trainer.simulation.stream import FIRST_OF_MAY_2024_S, TRACK, Damage, Scenario, simulate
from trainer.simulation.weather import DAY_S, SimulatedWeather


def first_frequency_hz(takes):
    frequency_hz, power = signal.welch(np.vstack([take.samples for take in takes])[:, 2], 64, nperseg=4096)
    peak = (frequency_hz > 3) & (frequency_hz < 4.3)
    return np.average(frequency_hz[peak], weights=power[peak] ** 2)


def test_the_stream_carries_the_coupled_models_response():
    modes = bridge_modes(HEALTHY, deck.MODES)
    (crossing,) = cross(
        modes, TRACK, hslm_a1(4), CrossingConditions(np.array([50.0]), np.ones(1), np.array([1.05])), 0.05
    )
    loads = deck.train_loads(crossing, np.random.default_rng(0))
    loads[:, 1:] = 0
    streamed = deck.respond(loads, HEALTHY, 1.05)[:, 2]
    time_s = np.arange(len(streamed) * 16) / 1024 - 0.5
    stepped = np.interp(time_s, crossing.time_s, crossing.accelerations(modes.shapes(SENSORS_M))[:, 0], 0, 0)
    below_20_hz = signal.firwin(41, 20, fs=64)
    streamed, stepped = (np.convolve(x, below_20_hz)[:230] for x in (streamed, signal.resample_poly(stepped, 1, 16)))
    assert np.std(streamed - stepped) < 0.01 * np.std(stepped)


def test_a_continuous_stream_has_gravity_noise_and_a_train_a_minute():
    takes = list(simulate(Scenario(180)))
    assert [take.t_ns // NS_PER_S - FIRST_OF_MAY_2024_S for take in takes] == [0, 60, 120]
    for take in takes:
        assert take.samples.shape == (60 * 64, 6)
        quiet = take.samples[: 7 * 64].astype(float)
        assert np.linalg.norm(quiet.mean(axis=0).reshape(2, 3), axis=1) == pytest.approx(9.807, abs=0.002)
        assert np.all((quiet.std(axis=0) > 1e-3) & (quiet.std(axis=0) < 5e-3))
        assert np.ptp(take.samples[:, 2]) > 0.2


def test_damage_starts_when_asked_and_lowers_the_frequency():
    healthy = Scenario(3600, traffic="road", every_s=600)
    before, after = list(simulate(healthy)), list(simulate(replace(healthy, damage=Damage(0.5, after_s=600))))
    assert np.array_equal(before[0].samples, after[0].samples)
    # Rayleigh's quotient, with twice the flexibility over 5 % of the span.
    expected = (1 + 2 * 0.05 * np.sin(0.4 * np.pi) ** 2) ** -0.5
    assert first_frequency_hz(after[1:]) / first_frequency_hz(before[1:]) == pytest.approx(expected, abs=0.01)


def test_a_duty_cycle_records_once_in_each_interval_while_damage_grows():
    damage = Damage(0.5, after_s=2 * DAY_S, growth_s=5 * DAY_S)
    takes = list(simulate(Scenario(8 * DAY_S, traffic="road", every_s=DAY_S, record_s=120, damage=damage)))
    assert [(take.t_ns // NS_PER_S - FIRST_OF_MAY_2024_S) // DAY_S for take in takes] == list(range(8))
    assert {take.samples.shape for take in takes} == {(120 * 64, 6)}
    losses = [take.loss for take in takes]
    assert losses == sorted(losses)
    assert (losses[1], losses[4], losses[7]) == (0, pytest.approx(0.25, abs=0.05), 0.5)


def test_road_traffic_rings_on_across_the_joins_of_a_stream():
    takes = np.array([take.samples[:, 2] for take in simulate(Scenario(8000, traffic="road", every_s=40))])
    swing = abs(takes - np.median(takes))
    assert np.median(swing[:, :16]) == pytest.approx(np.median(swing[:, -16:]), rel=0.2)


def test_winter_is_colder_and_stiffer():
    weather, days_s = SimulatedWeather(0), FIRST_OF_MAY_2024_S + np.arange(0, 60 * DAY_S, 3600.0)
    summer, winter = days_s + 50 * DAY_S, days_s + 235 * DAY_S
    assert weather.celsius(summer).mean() - weather.celsius(winter).mean() == pytest.approx(19, abs=4)
    assert weather.stiffness(summer).max() < 1 < 1.05 < weather.stiffness(winter).max()


@pytest.mark.parametrize(
    ("arguments", "rate_hz", "samples"),
    [(["--duration", "2m", "--loss", 30], 64, 120 * 64), (["--case", "dc6", "--crossings", 2], 1000, 15_600)],
)
def test_the_command_writes_a_recording_that_its_site_file_reads(tmp_path, arguments, rate_hz, samples):
    spanward("simulate", "--out", tmp_path, *arguments)
    site = load_site(tmp_path / "site.yaml")
    events = [event for batch in read_batches(site, [tmp_path / "recording.npz"], None) for event in batch]
    assert site.rate_hz == rate_hz
    for node in site.nodes:
        read = sum(len(event.samples) for event in events if isinstance(event, Block) and event.node == node)
        assert read == pytest.approx(samples, rel=0.03)
    assert "already exists" in refusal("simulate", "--out", tmp_path, *arguments)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--duration", "365d"], "--every 4h --record 40s"),
        (["--duration", "5"], "like 40s"),
        (["--every", "0s"], "from 40 to 3600 s"),
        (["--growth", "1h"], "--loss 30"),
        (["--loss", 30, "--damage-after", "3h"], "start it earlier"),
    ],
)
def test_the_command_refuses_what_makes_no_sense(tmp_path, arguments, words):
    assert words in refusal("simulate", "--out", tmp_path / "new", *arguments)
    assert not (tmp_path / "new").exists()
