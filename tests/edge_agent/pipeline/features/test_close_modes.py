"""Low modes of like shape, as a truss shows them at its supports, and a footbridge's mode beside a walker's rhythm."""

import numpy as np
import pytest
from scipy import signal

from edge_agent.pipeline.features.modes import Habits, ModeSet, match, observe
from edge_agent.pipeline.features.poles import Poles, find_poles
from edge_agent.pipeline.features.vibration import Vibration
from edge_agent.pipeline.layout import Layout
from tests.edge_agent.pipeline.bridge import SITE

RATE_HZ, EVERY = 64, np.ones(6, bool)
SWAY, BENDING = [0.7, -0.07, 0, -0.7, -0.1, 0], [0.65, 0, -0.24, -0.65, 0, -0.32]
SAGGING, SECOND = [0.79, 0, -0.09, -0.6, 0, -0.1], [0.4, 0, -0.45, 0.4, 0, 0.69]


def response(force, hz, damping):
    turn = 2 * RATE_HZ * np.tan(np.pi * hz / RATE_HZ)
    return signal.lfilter(*signal.bilinear([1, 0, 0], [1, 2 * damping * turn, turn**2], RATE_HZ), force)


def truss():
    shapes = np.array([SWAY, BENDING, SECOND])
    habits = Habits(*np.outer([0.01, 0.002, 0.6, 0.9, 0.002], np.ones(3)))
    shapes, ones = shapes / np.linalg.norm(shapes, axis=1)[:, None], np.ones(3, bool)
    return ModeSet(np.array([2.2, 3.1, 12.0]), shapes, 0 * shapes, ~ones, ones, habits=habits, close_hz=3.1)


def passage(seed, *modes):
    rng, t = np.random.default_rng(seed), np.arange(18 * RATE_HZ) / RATE_HZ
    samples = 1e-3 * rng.normal(size=(len(t), 6))
    for hz, shape in modes:
        samples += np.outer(response(0.03 * rng.normal(size=len(t)) * (abs(t - 5) < 3), hz, 0.01), shape)
    samples[800:808, :3] = np.nan
    return Vibration.of(samples, RATE_HZ)


@pytest.mark.parametrize(
    "modes",
    [
        [(2.2, SWAY), (3.1, BENDING), (12.0, SECOND)],
        [(2.15, SWAY), (2.6, BENDING), (11.6, SECOND)],
        [(2.1, SWAY), (2.35, [0.7, -0.05, -0.07, -0.7, -0.06, -0.1]), (11.0, SECOND)],
        [(2.1, SWAY), (1.9, SAGGING), (10.5, SECOND)],
    ],
    ids=["sound", "nearing", "mixed", "passed"],
)
def test_bending_is_followed_down_to_the_sway_mode_and_past_it(modes):
    seen = [observe(passage(seed, *modes), Layout.of(SITE, "all"), truss(), EVERY, EVERY) for seed in range(12)]
    misses = np.abs(np.array([one.frequency_hz for one in seen]) / [hz for hz, _ in modes] - 1)
    assert ((misses < 0.02).sum(axis=0) >= 10).all()
    assert not (misses > 0.05).any()


def test_a_mode_that_did_not_ring_is_not_given():
    for seed in range(20):
        vibration = passage(seed, (2.2, SWAY), (12.0, SECOND))
        found = observe(vibration, Layout.of(SITE, "all"), truss(), EVERY, EVERY).frequency_hz
        assert found == pytest.approx([2.2, np.nan, 12.0], rel=0.02, nan_ok=True)


@pytest.mark.parametrize("pace_hz", np.linspace(1.6, 2.0, 9))
def test_a_walker_is_not_taken_for_free_vibration(pace_hz):
    rng, t = np.random.default_rng(round(100 * pace_hz)), np.arange(70 * RATE_HZ) / RATE_HZ
    steps = 0.011 * np.sin(2 * np.pi * pace_hz * t + 0.01 * np.cumsum(rng.normal(size=len(t))))
    steps += 1.4e-3 * rng.normal(size=len(t))
    force = steps * np.sin(np.pi * np.clip((t - 8) / 28, 0, 1)) + 3e-4 * rng.normal(size=len(t))
    samples = np.outer(response(force, 2.1, 0.006), [0.75, 1]) + 1e-3 * rng.normal(size=(len(t), 2))
    poles = find_poles(Vibration.of(samples, RATE_HZ).decimated(4))
    assert poles.frequency_hz[poles.amplitude_m_s2.argmax()] == pytest.approx(2.1, rel=0.015)


def given(fallen_hz, fallen_shape, strength, others=0, damping=0.012):
    """What sway at 2.85 Hz and bending at 3.9 Hz are given, with a blur between them that is hardly ever seen."""
    shapes = [
        [0.71, -0.05, 0, -0.7, -0.07, 0],
        [0.7, -0.02, -0.08, -0.7, -0.03, -0.12],
        [0.68, 0, -0.17, -0.68, 0, -0.24],
    ]
    shapes = np.array([*shapes, *[SECOND] * others, fallen_shape])
    shapes /= np.linalg.norm(shapes, axis=1)[:, None]
    hz = np.array([2.85, 3.2, 3.9, *(8 + 3 * np.arange(others)), fallen_hz])
    habits, tracked = np.outer([0.012, 0.002, 0.5, 0.9, 0.003], np.ones(3 + others)), hz[:-1] != 3.2
    habits[:, 1] = 0.08, np.nan, np.nan, 0.01, np.nan
    modes = ModeSet(hz[:-1], shapes[:-1], 0 * shapes[:-1], hz[:-1] < 0, tracked, habits=Habits(*habits), close_hz=3.9)
    dampings, amplitudes = np.where(hz == fallen_hz, [[damping], [strength]], [[0.012], [1]])
    poles = Poles(hz, dampings, 0 * hz + 0.002, amplitudes, shapes + 0j)[~np.isin(hz, [3.2, 3.9])]
    found, at = match(poles, Layout.of(SITE, "all"), modes, EVERY, EVERY)
    return poles.frequency_hz[at[np.isin(found, [0, 2])]].tolist()


@pytest.mark.parametrize("others", [0, 3, 7])
@pytest.mark.parametrize("strength", [0.15, 0.5, 1])
def test_a_fractured_mode_is_followed_though_it_has_taken_the_sway_modes_shape(strength, others):
    assert given(2.57, [0.71, -0.06, 0.02, -0.7, -0.07, 0], strength, others) == [2.85, 2.57]


@pytest.mark.parametrize("others", [0, 3, 7])
@pytest.mark.parametrize("hz", [3.15, 3.3, 3.4])
def test_a_mode_that_is_hardly_ever_seen_does_not_hide_a_fall(hz, others):
    assert given(hz, [0.69, 0, -0.13, -0.69, 0, -0.18], 0.3, others) == [2.85, hz]


def test_a_weak_pole_that_hardly_decays_is_no_fallen_mode():
    assert given(2.57, [0.71, -0.06, 0.02, -0.7, -0.07, 0], 0.15, 3, damping=0.001) == [2.85]
