import mmap
import multiprocessing
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from edge_agent.pipeline.prediction.predictor import Predictor
from trainer.networks.network import Network
from trainer.networks.onnx_export import export_predictor

LAGS, INPUTS, OUTPUTS = 3, (0, 2), (2, 3)
RNG = np.random.default_rng(0)
NETWORKS = [Network((RNG.normal(size=(7, 5)), RNG.normal(size=(6, 1)))) for _ in OUTPUTS]


@pytest.fixture(scope="module")
def predictor():
    return Predictor(export_predictor(NETWORKS, LAGS), INPUTS, OUTPUTS, LAGS)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("lost", [0, 0.02])
@pytest.mark.parametrize("length", [4, 4099, 4100, 10_000])
def test_the_error_is_that_of_every_whole_window(predictor, length, lost, order):
    rng = np.random.default_rng(1)
    samples = rng.normal(size=(length, 4)).astype(np.float32, order=order)
    samples[rng.random(samples.shape) < lost] = np.nan
    samples[:, 1] = np.nan  # a channel that is not used
    given = samples.copy()
    windows = sliding_window_view(samples, LAGS + 1, axis=0).swapaxes(1, 2)
    windows = windows[np.isfinite(windows[:, :, [0, 2, 3]]).all(axis=(1, 2))]
    past = windows[:, :-1, INPUTS].reshape(len(windows), -1)
    errors = np.column_stack([network.predict(past) for network in NETWORKS]) - windows[:, -1, OUTPUTS]
    np.testing.assert_allclose(predictor.rmse(samples), np.sqrt(np.mean(errors**2, axis=0)), rtol=1e-5)
    np.testing.assert_array_equal(samples, given)


@pytest.mark.parametrize("length", [0, LAGS, 100])
def test_without_a_whole_window_there_is_no_error(predictor, length):
    samples = np.ones((length, 4), np.float32)
    samples[LAGS :: LAGS + 1, 3] = np.nan
    assert np.isnan(predictor.rmse(samples)).all()


def test_memory_does_not_grow_with_the_segment(predictor):
    samples = np.ones((1_000_000, 4), np.float32)
    samples[::100] = np.nan
    tracemalloc.start()
    predictor.rmse(samples)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < samples.nbytes / 20


def test_keeping_the_errors_of_many_segments_keeps_no_other_memory():
    # In a new process, whose heap has no free space to hide the growth.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(growth_bytes).result() < 20e6


def growth_bytes():
    network, channels = Network((RNG.normal(size=(61, 20)), RNG.normal(size=(21, 1)))), tuple(range(6))
    predictor = Predictor(export_predictor([network] * 6, 10), channels, channels, 10)
    samples, before = np.ones((7680, 6), np.float32), resident_bytes()
    errors = [predictor.rmse(samples) for _ in range(100)]
    assert np.isfinite(errors).all()
    return resident_bytes() - before


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
