import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from edge_agent.pipeline.acquisition.band import USUAL_DESIGN, USUAL_SECTIONS, Band, designed
from edge_agent.pipeline.settings import Filter

SAMPLES = np.random.default_rng(0).normal(size=(500, 3)) + np.array([0.1, 0, 9.8])


def by_scipy(settings, samples, rate_hz=64):
    sections = signal.butter(settings.order, settings.cutoff_hz, settings.band, fs=rate_hz, output="sos")
    return signal.sosfilt(sections, samples, axis=0, zi=signal.sosfilt_zi(sections)[:, :, None] * samples[0])[0]


@given(
    band=st.sampled_from(["high", "low"]),
    order=st.integers(1, 10),
    cutoff_hz=st.floats(0.1, 30),
    cuts=st.sets(st.integers(1, 499), max_size=12),
)
def test_blocks_of_any_size_agree_with_scipy_on_the_whole_signal(band, order, cutoff_hz, cuts):
    settings = Filter(band, cutoff_hz, order)
    running = Band(settings, 64, 3)
    filtered = np.vstack([running.apply(block) for block in np.split(SAMPLES, sorted(cuts))])
    np.testing.assert_allclose(filtered, by_scipy(settings, SAMPLES), atol=1e-8)


def test_the_kept_sections_are_scipys_and_spare_the_default_site_its_import():
    np.testing.assert_allclose(USUAL_SECTIONS, designed(*USUAL_DESIGN), rtol=1e-14)
    script = """import sys
from edge_agent.pipeline.acquisition.band import Band, Filter
Band(Filter(), 64, 3)
sys.exit("scipy" in sys.modules)"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_raw_band_changes_nothing():
    np.testing.assert_array_equal(Band(Filter("raw"), 64, 3).apply(SAMPLES), SAMPLES)


@pytest.mark.parametrize("band", ["high", "low"])
def test_a_channel_restarts_settled_after_its_own_gap(band):
    samples, settings = SAMPLES.copy(), Filter(band)
    samples[200:230, 2] = np.nan
    running = Band(settings, 64, 3)
    filtered = np.vstack([running.apply(block) for block in np.split(samples, [100, 210, 300])])
    np.testing.assert_allclose(filtered[:, :2], by_scipy(settings, SAMPLES[:, :2]), atol=1e-9)
    np.testing.assert_allclose(filtered[:200, 2:], by_scipy(settings, SAMPLES[:200, 2:]), atol=1e-9)
    np.testing.assert_allclose(filtered[230:, 2:], by_scipy(settings, SAMPLES[230:, 2:]), atol=1e-9)
    assert np.isnan(filtered[200:230, 2]).all()


def test_gravity_does_not_ring():
    assert np.abs(Band(Filter(), 64, 1).apply(np.full((64, 1), 9.81))).max() < 1e-12


@pytest.mark.parametrize("band", ["high", "low"])
@pytest.mark.parametrize("lost_share", [0.002, 0.1, 0.7, 1.0])
def test_a_long_block_with_gaps_anywhere_is_filtered_as_it_is_in_packets(band, lost_share):
    rng = np.random.default_rng(3)
    samples = rng.normal(9.8, 1, (6000, 24))
    samples[rng.random(samples.shape) < lost_share] = np.nan
    long, short = Band(Filter(band, 1.0), 64, 24), Band(Filter(band, 1.0), 64, 24)
    expected = np.vstack([short.apply(block) for block in np.split(samples, 150)])
    np.testing.assert_allclose(np.vstack([long.apply(part) for part in np.split(samples, [301])]), expected, atol=1e-8)
