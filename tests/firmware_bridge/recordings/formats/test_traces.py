"""The times of samples in dated records."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from firmware_bridge.recordings.formats.traces import record_times

RECORDS = st.lists(st.tuples(st.integers(20, 900), st.sampled_from([0, 0, 0, 2, 5000])), min_size=1, max_size=12)


@given(RECORDS, st.floats(-200, 200))
def test_drift_is_followed_and_lost_samples_stay_lost(records, ppm):
    counts, lost = np.array(records).T
    index = np.arange(counts.sum()) + np.repeat(np.cumsum(lost), counts)
    true_ns = np.rint(index * 1e7 * (1 + ppm * 1e-6)).astype(np.int64)
    times = record_times(true_ns[np.cumsum(counts) - counts].tolist(), counts.tolist(), 1e7)
    found_ns = np.concatenate([times(0, 7), times(7, len(index) - 7)])
    # A record with no neighbour shows no drift, so it keeps the stated step.
    assert np.abs(found_ns - true_ns).max() < (1000 if not lost[1:].all() else 2e6)
