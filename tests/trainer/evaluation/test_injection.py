from dataclasses import replace

import msgspec
import numpy as np
import pytest

from edge_agent.pipeline.settings import Monitoring
from firmware_bridge.errors import InputError
from trainer.evaluation.injection import CONTROLS, DAMAGE, inject, write_injected
from trainer.simulation.stream import NODES, Scenario, simulate

TIME_S = np.arange(1280) / 64


def tone(frequency_hz, time_s=TIME_S):
    return np.sin(2 * np.pi * frequency_hz * time_s)


@pytest.mark.parametrize(("case", "stretch", "gain"), [("DC1", 1.05, 1.2), ("DC2", 1.1, 1.1), ("DC3", 1.1, 1.3)])
def test_damage_slows_and_enlarges_the_vibration_of_one_column_and_keeps_gravity(case, stretch, gain):
    samples = np.column_stack([tone(4), 9.81 + tone(20)])
    injected = inject(samples, [1], DAMAGE[case])
    np.testing.assert_allclose(injected[20:, 1], 9.81 + gain * tone(20, TIME_S[20:] / stretch), atol=0.005)
    assert np.array_equal(injected[:, 0], samples[:, 0])


def test_the_controls_move_no_frequency():
    samples = tone(16)[:, None]
    np.testing.assert_allclose(inject(samples, [0], CONTROLS["delay"])[1:], samples[:-1], atol=1e-12)
    np.testing.assert_allclose(inject(samples, [0], CONTROLS["smoothing"])[1:-1], samples[1:-1] * 10 / 12, atol=1e-9)


def test_missing_values_stay_missing_and_do_not_spread():
    samples = np.column_stack([9.81 + tone(4), np.full(len(TIME_S), np.nan)])
    samples[100:110, 0] = np.nan
    assert np.array_equal(np.isnan(inject(samples, [0, 1], DAMAGE["DC1"])), np.isnan(samples))


@pytest.fixture(scope="module")
def stream():
    scenario = Scenario(280, every_s=70)
    return scenario.site(), list(simulate(scenario))


@pytest.mark.parametrize("groups", [None, {"a": ["north"], "b": ["north", "south"]}])
def test_a_copy_differs_only_in_the_passages_of_the_chosen_node(tmp_path, stream, groups):
    settings, takes = stream
    site = msgspec.convert(settings | {"groups": groups}, Monitoring)
    assert write_injected(tmp_path, site, lambda: (take.events() for take in takes), ["south"], lambda x: 2 * x) == 4
    copy = {name: values for path in tmp_path.iterdir() for name, values in np.load(path).items()}
    original = np.vstack([take.samples for take in takes])
    assert np.array_equal(np.column_stack([copy[name] for name in NODES["north"]]), original[:, :3])
    assert np.array_equal(copy["time"], takes[0].t_ns // 10**9 + np.arange(len(original)) / 64)
    changed, swing = copy["south.z"] != original[:, 5], original[:, 5] - np.median(original[:, 5])
    assert changed[abs(swing) > 0.05].all()
    assert changed.mean() < 0.5
    np.testing.assert_allclose((copy["south.z"] - original[:, 5])[changed], swing[changed], atol=1e-3)


def test_a_recording_without_passages_is_refused(tmp_path, stream):
    settings, takes = stream
    quiet = replace(takes[0], samples=takes[0].samples[: 7 * 64]).events()
    with pytest.raises(InputError, match="no passage to change"):
        write_injected(tmp_path, msgspec.convert(settings, Monitoring), lambda: [quiet], ["south"], DAMAGE["DC1"])
    assert not list(tmp_path.iterdir())
