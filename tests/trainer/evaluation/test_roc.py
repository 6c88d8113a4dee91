import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from trainer.evaluation.roc import auc, auc_interval, roc_curve

scores = st.lists(st.integers(0, 9), min_size=1, max_size=30).map(np.array)


@given(scores, scores)
def test_auc_is_the_mann_whitney_statistic_and_the_area_under_the_curve(healthy, changed):
    area, curve = auc(healthy, changed), roc_curve(healthy, changed)
    assert area == pytest.approx(stats.mannwhitneyu(changed, healthy).statistic / len(healthy) / len(changed))
    assert area == pytest.approx(np.trapezoid(curve.detected_share, curve.false_share))
    low, high = auc_interval(healthy, changed)
    assert 0 <= low <= area <= high <= 1


@pytest.mark.parametrize("shift", [0.0, 1.0, 3.0])
def test_interval_covers_the_true_area_about_95_times_in_100(shift):
    rng, truth = np.random.default_rng(0), stats.norm.cdf(shift / np.sqrt(2))
    intervals = [auc_interval(rng.normal(size=40), rng.normal(shift, size=25)) for _ in range(400)]
    assert 0.92 < np.mean([low <= truth <= high for low, high in intervals]) < 0.995


def test_few_segments_that_do_not_overlap_still_leave_doubt():
    low, high = auc_interval(np.arange(5.0), np.arange(5.0) + 10)
    assert 0.5 < low < 0.75
    assert high == 1
