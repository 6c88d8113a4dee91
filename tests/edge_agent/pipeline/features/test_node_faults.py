"""A node that runs at a wrong rate or was turned, and bridges that only look like one."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import signal
from scipy.spatial.transform import Rotation

from edge_agent.pipeline import measuring
from edge_agent.pipeline.features import rotation
from edge_agent.pipeline.features.clock_faults import rate_faults
from edge_agent.pipeline.features.heading import heading_faults
from edge_agent.pipeline.features.modes import ModeSet, observe
from edge_agent.pipeline.features.vibration import Vibration
from edge_agent.pipeline.layout import Layout
from tests.edge_agent.pipeline.bridge import SITE, model, passages
from trainer.baseline.passes import segments

LAYOUT = Layout.of(SITE, "all")


def meter():
    group = model().groups["all"]
    return measuring.Meter(SITE, LAYOUT, group.sensors, group.baseline.senses)


def hurried(columns, percent, loss=0.0):
    for _, segment in segments(SITE, [take.events() for take in passages(4, loss)]):
        samples = segment.samples.copy()
        faster = signal.resample_poly(samples[:, columns], 100, 100 + percent, axis=0, padtype="mean")[: len(samples)]
        samples[: len(faster), columns] = faster
        yield replace(segment, samples=samples[: len(faster)])


@pytest.mark.parametrize(("node", "percent"), [("south", 2), ("north", -3), ("north", 4)])
def test_the_node_is_named_with_its_error_and_left_out(node, percent):
    for measured in meter().measure(list(hurried(LAYOUT.nodes[node], percent))):
        (fault,) = measured.faults
        assert (fault.node, fault.kind, measured.usable.sum()) == (node, "rate", 3)
        assert float(fault.detail.split()[4].rstrip("%")) == pytest.approx(percent, abs=0.3)


@pytest.mark.parametrize(("percent", "loss"), [(0, 0.0), (0, 0.9), (-3, 0.0), (4, 0.0), (-30, 0.0)])
def test_a_changed_bridge_is_no_wrong_rate_and_pays_for_no_search(monkeypatch, percent, loss):
    changed, searches = list(hurried(slice(None), percent, loss)), []
    assert not any(rate_faults(segment, LAYOUT, meter().senses.modes, np.ones(6, bool))[0] for segment in changed)
    monkeypatch.setattr(measuring, "rate_faults", lambda *given: searches.append(given))
    assert not any(measured.faults for measured in meter().measure(changed))
    assert not searches


@pytest.mark.parametrize("degrees", [50, -90, 180])
def test_a_node_turned_about_the_vertical_is_named_and_still_gives_frequencies(degrees):
    up = meter().sensors.mean[3:] / np.linalg.norm(meter().sensors.mean[3:])
    for segment in hurried(slice(None), 0):
        samples = segment.samples.copy()
        samples[:, 3:] = Rotation.from_rotvec(degrees * up, degrees=True).apply(samples[:, 3:])
        before, after = meter().measure([segment, replace(segment, samples=samples)])
        assert [(fault.node, fault.kind) for fault in after.suspected] == [("south", "orientation")]
        assert (after.usable.sum(), after.trusted.sum()) == (6, 3)
        assert after.sensed.seen.frequency_hz == pytest.approx(before.sensed.seen.frequency_hz, rel=0.002, nan_ok=True)


@pytest.mark.parametrize(
    ("shape", "named"),
    [
        ([-0.08, 0, 0.7, 0, 0.08, 0.7], ["south"]),
        ([0.08, 0, 0.7, 0.08, 0, 0.7], ["north"]),
        ([-0.08, 0, 0.7, 0.08, 0, 0.7], []),
        ([-0.11, 0.03, 0.85, 0.03, 0.03, 0.5], []),
    ],
    ids=["a quarter turn", "a half turn", "sound", "cracked"],
)
def test_a_turn_is_named_on_a_slab_whose_one_mode_hardly_moves_the_level_axes(shape, named):
    rng, t, every = np.random.default_rng(0), np.arange(640) / 64, np.ones(6, bool)
    usual = np.array([[-0.08, 0, 0.7, 0.08, 0, 0.7]])
    modes = ModeSet(np.array([12.0]), usual / np.linalg.norm(usual), 0 * usual, ~every[:1], every[:1])
    ringing = 0.3 * np.exp(-3 * abs(t - 2)) * np.sin(2 * np.pi * 12 * t) * (t > 2)
    vibration = Vibration.of(np.outer(ringing, shape) + 1e-3 * rng.normal(size=(len(t), 6)), 64)
    seen = observe(vibration, LAYOUT, modes, every, every)
    assert [fault.node for fault in heading_faults(seen, LAYOUT, modes, np.tile([0, 0, 9.8], 2), every)] == named


def test_packets_that_one_node_loses_leave_the_rotation_as_it_was():
    rng, level = np.random.default_rng(0), rotation.Rotation(np.ones(2, bool), np.array([0.6, -0.8]))
    samples = np.outer(np.sin(np.arange(1280) / 100), level.shape)
    samples[rng.random(160).repeat(8) < 0.15, 0] = np.nan
    assert level.measure(Vibration.of(samples, 64), np.ones(2, bool)).values == pytest.approx(level.shape, abs=0.002)


def test_a_long_window_shows_a_smaller_error_of_the_rate():
    (_, segment), *_ = segments(SITE, [take.events() for take in passages(1)])
    rng = np.random.default_rng(0)
    load = signal.resample_poly(rng.normal(size=(8000, 1)), 8, 1)
    samples = np.hstack([load[np.rint(np.arange(7680) * 8 * rate).astype(int)] for rate in [1] * 3 + [0.998] * 3])
    window = replace(segment, samples=samples + rng.normal(0, 0.1, samples.shape))
    faults, doubt = rate_faults(window, LAYOUT, meter().senses.modes, np.ones(6, bool))
    assert ({fault.kind for fault in faults}, doubt) == ({"rate"}, pytest.approx(0.002, abs=0.0005))
