"""The segments, rate and filter that `init` chooses from a bridge's modes."""

import numpy as np
import pandas as pd
import pytest

import spanward
from tests.vibration import sine_shapes, vibrate


def site_for(tmp_path, true_hz, rate_hz, hours, load=None):
    shapes = sine_shapes(len(true_hz), 2)
    samples = vibrate(np.random.default_rng(0), true_hz, 0.01, shapes, rate_hz, hours * 3600, 0.01, load) / 50
    frame = pd.DataFrame(samples, 1.7e9 + np.arange(len(samples)) / rate_hz, ["a.z", "b.z"])
    return spanward.init_site(frame, tmp_path / "site.yaml", unit="m/s2")


@pytest.mark.parametrize(
    ("lowest_hz", "rate_hz", "hours", "window_s", "site_hz"),
    [(0.09, 5, 12, 2400, 5), (0.09, 5, 3, 600, 5), (0.24, 25, 4, 900, 16), (2.5, 25, 1, 120, 25)],
    ids=["long span", "too few windows", "sampled faster than it needs", "short span"],
)
def test_the_window_follows_the_lowest_mode(tmp_path, lowest_hz, rate_hz, hours, window_s, site_hz):
    site = site_for(tmp_path, [lowest_hz, 1.7 * lowest_hz], rate_hz, hours)
    assert (site.segments.mode, site.segments.window_s, site.rate_hz) == ("window", window_s, site_hz)
    assert site.filter.cutoff_hz < 1.7 * lowest_hz
    assert ("run init again" in (tmp_path / "site.yaml").read_text()) == (hours == 3 or lowest_hz > 1)


def test_trains_are_still_passages(tmp_path):
    load = np.tile(np.repeat([0, 1, 0, 0, 0, 0, 0, 0, 0], 640), 20)
    site = site_for(tmp_path, [4, 11], 64, 0.5, load)
    assert (site.segments.mode, site.rate_hz, site.filter.cutoff_hz) == ("passage", 64, 6.4)
