import numpy as np
import pytest

from edge_agent.pipeline.features.timing import find_skews

RAD_PER_SAMPLE = 2 * np.pi / 64 * np.array([4.5, 7.2, 7.9, 15.5, 17, 26.6, 29.3])


@pytest.mark.parametrize("delay_samples", [0, 1, -2.5])
@pytest.mark.parametrize("odd", range(len(RAD_PER_SAMPLE)))
def test_one_odd_mode_neither_makes_a_skew_nor_hides_one(odd, delay_samples):
    rng = np.random.default_rng(odd)
    phases = rng.normal(0, 0.03, len(RAD_PER_SAMPLE)) - delay_samples * RAD_PER_SAMPLE
    phases[odd] += 2
    (skew,) = find_skews(np.exp(1j * phases)[None], np.full((1, len(phases)), 0.03**2), RAD_PER_SAMPLE)
    assert (skew.delay_samples, skew.reversed) == (pytest.approx(delay_samples, abs=0.05), False)
    assert (skew.certainty > 30) == bool(delay_samples)
