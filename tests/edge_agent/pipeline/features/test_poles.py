import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

from edge_agent.pipeline.features import poles as fitting
from edge_agent.pipeline.features.autoregression import _running, fit_autoregression
from edge_agent.pipeline.features.vibration import Vibration
from edge_agent.pipeline.prediction.predictor import whole_windows

HZ, DAMPING = np.array([3.1, 7.7, 16.4]), np.array([0.015, 0.01, 0.02])
SHAPES = np.array([[1, 0.9, 0.1], [0.8, -0.7, 0.3], [0.2, 0.3, -1]])


def find_poles(samples, rate_hz, ringing_samples=32):
    return fitting.find_poles(Vibration.of(samples, rate_hz), ringing_samples, order=30)


def response(loads, rng, noise):
    roots = np.exp(2 * np.pi * HZ / 64 * (-DAMPING + 1j * np.sqrt(1 - DAMPING**2)))
    modal = [
        signal.lfilter([1], np.poly([root, root.conj()]).real, load) for root, load in zip(roots, loads, strict=True)
    ]
    return np.transpose(modal) @ SHAPES + rng.normal(0, noise, (loads.shape[1], 3))


def passage(seed):
    rng, loads = np.random.default_rng(seed), np.zeros((3, 1300))
    loads[:, 250:600] = rng.normal(size=(3, 350))
    return response(loads, rng, 0.02)


def nearest(poles):
    return [np.argmin(np.abs(np.log(poles.frequency_hz / hz)) + poles.error) for hz in HZ]


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_a_ring_down_gives_frequency_damping_and_shape(seed):
    poles = find_poles(passage(seed), 64)
    at = nearest(poles)
    np.testing.assert_allclose(poles.frequency_hz[at], HZ, rtol=0.004)
    np.testing.assert_allclose(poles.damping_ratio[at], DAMPING, rtol=0.3)
    assert (np.abs(np.sum(poles.shapes[at] * SHAPES, axis=1)) / np.linalg.norm(SHAPES, axis=1) > 0.99).all()


def test_ambient_vibration_gives_frequencies_within_their_standard_errors():
    rng, scores = np.random.default_rng(1), []
    for _ in range(12):
        poles = find_poles(response(rng.normal(size=(3, 7680)), rng, 0.1), 64)
        at = nearest(poles)
        scores.append(np.log(poles.frequency_hz[at] / HZ) / poles.error[at])
        assert poles.error[at].max() < 0.005
    assert np.sqrt(np.mean(np.square(scores))) == pytest.approx(1, abs=0.4)


def test_the_rhythm_of_like_coaches_is_not_taken_for_a_mode():
    loads = np.zeros((3, 1300))
    loads[:, 100:700] = sum(np.cos(2 * np.pi * hz * np.arange(600) / 64) for hz in (2.5, 5, 10))
    poles = find_poles(response(loads, np.random.default_rng(0), 0.02), 64)
    clear_hz = poles.frequency_hz[(poles.error < 0.003) & (poles.amplitude_m_s2 > 0.2)]  # ten times the noise
    np.testing.assert_allclose(np.sort(clear_hz), HZ, rtol=0.004)


def test_a_lost_packet_in_the_ring_down_does_no_harm():
    samples = passage(3)
    samples[700:730, 1] = np.nan
    poles = find_poles(samples, 64)
    np.testing.assert_allclose(poles.frequency_hz[nearest(poles)], HZ, rtol=0.004)


@pytest.mark.parametrize("samples", [np.zeros((500, 3)), np.full((500, 3), np.nan), np.ones((9, 3))])
def test_nothing_gives_no_poles(samples):
    assert len(find_poles(samples, 64).frequency_hz) == 0


def test_a_short_memory_measures_a_deck_that_hardly_rings_more_closely():
    rng, root, misses = np.random.default_rng(0), np.exp(2 * np.pi * 17 / 64 * (-0.08 + 0.9968j)), {8: [], 32: []}
    for _ in range(30):
        load = np.zeros(1000)
        load[300:600] = signal.lfilter([1, 0.9, 0.6], [1], rng.normal(size=300))
        modal = signal.lfilter([1], np.poly([root, root.conj()]).real, load)
        samples = np.outer(modal, [0.1, 0, 0.6, 0.1, 0, 0.8]) + rng.normal(0, 0.003, (1000, 6))
        for ringing_samples, found in misses.items():
            found.append(np.abs(find_poles(samples, 64, ringing_samples).frequency_hz / 17 - 1).min(initial=1))
    assert np.median(misses[8]) < min(np.median(misses[32]), 0.001)


def test_a_low_mode_in_a_noisy_ring_down_is_measured_closely():
    misses = []
    for seed in range(12):
        poles = find_poles(passage(seed) + np.random.default_rng(seed).normal(0, 1, (1300, 3)), 64)
        misses.append(poles.frequency_hz[nearest(poles)[0]] / HZ[0] - 1)
    assert np.sqrt(np.mean(np.square(misses))) < 0.0003


@pytest.mark.parametrize("factor", [2, 3, 16])
def test_decimation_is_scipys_and_a_lost_packet_stays_lost(factor):
    samples = np.random.default_rng(factor).normal(size=(2001, 2))
    expected = signal.resample_poly(samples - samples.mean(axis=0), 1, factor, axis=0)
    np.testing.assert_allclose(Vibration.of(samples, 64).decimated(factor).values.T, expected, atol=1e-5)
    samples[960:1008, 1] = np.nan
    lost = Vibration.of(samples, 64).decimated(factor).lost
    assert lost[1, 960 // factor : 1008 // factor].all() and not lost[0].any() and lost[1].mean() < 0.1


@pytest.mark.parametrize("span", [1, 2, 7, 8, 13, 65])
def test_a_running_sum_or_extreme_takes_each_value_of_its_span_once(span):
    values = np.random.default_rng(span).normal(size=200)
    for join in np.add, np.maximum, np.minimum:
        expected = [join.reduce(values[at : at + span]) for at in range(201 - span)]
        np.testing.assert_allclose(_running(join, values, span), expected)


def test_a_long_segment_with_knocks_and_gaps_gets_the_exact_normal_equations():
    rng = np.random.default_rng(0)
    loads = rng.normal(size=(3, 7680)) * np.where(rng.random(7680) < 0.005, 30, 1)
    series = np.ascontiguousarray(response(loads, rng, 0.1).T, np.float32)
    whole = whole_windows(rng.random(7680) < 0.004, 12)
    fit = fit_autoregression(series, 12, whole, 20)
    states = np.vstack([series[:, lag : lag + len(whole)] for lag in range(12)])[:, whole].astype(float)
    assert 0.05 < np.mean(fit.weights < 1) < 0.9
    np.testing.assert_allclose(fit.normal, states * fit.weights @ states.T, atol=2e-5 * fit.normal.max())


def test_the_lulls_between_a_few_light_cars_do_not_blur_the_lowest_mode():
    dampings = []
    for rng in map(np.random.default_rng, range(6)):
        loads = np.zeros((3, 7680))
        loads[:, np.arange(7680) % 3000 < 100] = rng.normal(size=(3, 300))
        poles = find_poles(response(loads, rng, 5), 64)
        dampings.append(poles.damping_ratio[nearest(poles)[0]])
    assert np.mean(dampings) == pytest.approx(DAMPING[0], rel=0.5)
