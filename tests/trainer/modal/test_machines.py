"""A machine is told as one, and a mode is never taken for one."""

import numpy as np
import pandas as pd
import pytest

import spanward
from tests.vibration import sine_shapes, vibrate
from trainer.modal.identification import identify

TRUE_HZ, RATE_HZ, SHAPES = np.array([2.6, 5.9, 9.4]), 40, sine_shapes(3, 3)
TIME_S = np.arange(300 * RATE_HZ) / RATE_HZ


def tone(hz, amplitude=1.0, shape=(0.4, 1, -0.7)):
    return np.outer(amplitude * np.sin(2 * np.pi * np.cumsum(hz + 0 * TIME_S) / RATE_HZ), shape)


MACHINES = {
    "steady": (13.1, tone(13.1)),
    "faint": (7.5, tone(7.5, 0.15)),
    "beside a mode, with its shape": (6.02, tone(6.02, 1.5, SHAPES[1])),
    "wandering": (13.1, tone(13.1 * (1 + 0.005 * np.sin(TIME_S / 9)))),
    "switched": (13.1, tone(13.1, TIME_S % 50 < 22)),
    "started late": (7.5, tone(7.5, TIME_S > 120)),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", MACHINES)
def test_a_machine_is_no_mode(kind, seed):
    hz, added = MACHINES[kind]
    samples = vibrate(np.random.default_rng(seed), TRUE_HZ, 0.015, SHAPES, RATE_HZ, 300) + added
    modes = identify([samples], RATE_HZ)
    assert modes.frequency_hz == pytest.approx(TRUE_HZ, rel=0.01)
    assert modes.damping_ratio == pytest.approx([0.015] * 3, abs=0.007)
    assert [machine.frequency_hz for machine in modes.machines] == pytest.approx([hz], rel=0.003)


def test_a_machine_is_known_through_passing_loads_and_lost_packets():
    rng = np.random.default_rng(0)
    samples = vibrate(rng, TRUE_HZ, 0.015, SHAPES, RATE_HZ, 300, load=TIME_S % 60 < 6) * 10 + MACHINES["wandering"][1]
    samples[np.repeat(rng.random(len(samples) // 8) < 0.02, 8)] = np.nan
    modes = identify([samples], RATE_HZ)
    assert modes.frequency_hz == pytest.approx(TRUE_HZ, rel=0.01) and len(modes.machines) == 1


@pytest.mark.parametrize("seconds", [90, 300])
@pytest.mark.parametrize("seed", range(8))
def test_a_lightly_damped_mode_is_no_machine(seed, seconds):
    samples = vibrate(np.random.default_rng(seed), TRUE_HZ, 0.003, SHAPES, RATE_HZ, seconds)
    modes = identify([samples], RATE_HZ)
    assert not modes.machines and (seconds < 300 or modes.frequency_hz == pytest.approx(TRUE_HZ, rel=0.005))


@pytest.mark.parametrize("seconds", [10, 20, 60])
@pytest.mark.parametrize("damping", [0.0008, 0.003])
def test_like_blows_are_no_machine(damping, seconds):
    time_s, rng = TIME_S[: seconds * RATE_HZ, None], np.random.default_rng(0)
    ring = np.exp(2 * np.pi * np.array([9.4, 15]) * (1j - damping) * time_s).imag @ SHAPES[:2]
    modes = identify([ring + rng.normal(0, 0.02, ring.shape) for _ in range(40)], RATE_HZ)
    assert not modes.machines and modes.frequency_hz == pytest.approx([9.4, 15], rel=0.002)


def test_training_tracks_no_machine(tmp_path):
    time_s = np.arange(2000 * RATE_HZ) / RATE_HZ
    samples = vibrate(np.random.default_rng(0), TRUE_HZ, 0.015, SHAPES, RATE_HZ, 2000)
    samples += np.outer(np.sin(2 * np.pi * 13.1 * time_s + 4 * np.sin(time_s / 3)), [0.2, 0.5, -0.3])
    frame = pd.DataFrame(samples / 50, 1.7e9 + time_s, ["a.z", "b.z", "c.z"])
    site = spanward.init_site(frame, tmp_path / "site.yaml", unit="m/s2")
    messages = spanward.replay(site, frame[: 150 * RATE_HZ], spanward.train(site, frame))
    result = next(message for message in messages if message["type"] == "result")
    tracked_hz = [mode["baseline_hz"] for mode in result["modes"]]
    assert tracked_hz[:3] == pytest.approx(TRUE_HZ, rel=0.01) and not any(12.5 < hz < 13.7 for hz in tracked_hz)
