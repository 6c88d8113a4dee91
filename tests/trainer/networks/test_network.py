import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import optimize, signal

from trainer.networks.levenberg_marquardt import MOST_EXACT_PARAMETERS, minimise, steps
from trainer.networks.network import Network, Regression, fit_network, fit_networks, with_ones
from trainer.networks.onnx_export import export_network, export_predictor


def rms(values):
    return np.sqrt(np.mean(values**2))


def windows(samples, lags):
    return sliding_window_view(samples[:-1], lags, axis=0).transpose(0, 2, 1).reshape(len(samples) - lags, -1)


def run(graph, **inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    feed = {name: values.astype(np.float32) for name, values in inputs.items()}
    return onnxruntime.InferenceSession(graph, options).run(["prediction"], feed)[0]


def random_network(rng, sizes):
    return Network(tuple(rng.normal(0, 0.4, (a + 1, b)) for a, b in zip(sizes, [*sizes[1:], 1], strict=True)))


@pytest.mark.parametrize("hidden", [(4,), (3, 5), (2, 3, 2)])
def test_jacobian_agrees_with_finite_differences(hidden):
    rng = np.random.default_rng(0)
    problem = Regression(with_ones(rng.normal(size=(600, 3))), np.zeros(600), hidden)
    parameters, direction = rng.normal(size=(2, len(problem.start(rng))))
    expected, here = optimize.approx_fprime(parameters, lambda at: problem(at).prediction).T, problem(parameters)
    np.testing.assert_allclose(np.hstack(list(here.jacobian(np.s_[:], np.float64))), expected, atol=1e-5)
    np.testing.assert_allclose(np.hstack(list(here.jacobian(np.s_[1::2], np.float32))), expected[:, 1::2], atol=1e-4)
    np.testing.assert_allclose(here.times(direction), direction @ expected, atol=1e-4)
    np.testing.assert_allclose(here.transposed_times(here.errors) / 600, expected @ here.errors / 600, atol=1e-5)


@pytest.mark.parametrize("noise", [0.05, 1.0], ids=["curvature from every row", "curvature from some"])
def test_steps_reach_the_minimum_that_scipy_finds(noise):
    rng = np.random.default_rng(1)
    inputs = rng.normal(size=(900, 2))
    problem = Regression(with_ones(inputs), np.tanh(inputs @ [1.0, -0.5] + 0.3) + rng.normal(0, noise, 900), (1,))
    start = problem.start(rng)
    *_, (last, _) = steps(problem, start)
    expected = optimize.least_squares(lambda at: problem(at).errors, start).x
    assert problem.rmse(last) == pytest.approx(problem.rmse(expected), rel=1e-6)


def test_a_large_network_learns_a_curved_surface_by_inexact_steps():
    rng = np.random.default_rng(11)
    inputs = rng.normal(size=(5000, 40))
    curved = np.column_stack([np.tanh(2 * inputs[:, 0]), inputs[:, 1] * inputs[:, 2]])
    targets = curved + rng.normal(0, 0.1, curved.shape)
    networks = fit_networks(inputs[:4000], targets[:4000], (20,), 0, 100, patience=20)
    for network, target in zip(networks, targets.T, strict=True):
        assert network.layers[0].size > MOST_EXACT_PARAMETERS
        assert rms(network.predict(inputs[4000:]) - target[4000:]) < 0.2  # the noise is 0.1; a plane leaves 0.33 and 1


@pytest.mark.parametrize("hidden", [(12,), (8, 8)])
def test_learns_a_curved_surface_in_its_own_units(hidden):
    inputs = np.random.default_rng(2).uniform([0, 10], [15, 15], (1500, 2))
    target = 0.01 * np.sin(inputs[:, 0] * 6 / inputs[:, 1]) + 9.8
    network = fit_network(inputs[:1000], target[:1000], hidden)
    assert [layer.shape[1] for layer in network.layers] == [*hidden, 1]
    assert rms(network.predict(inputs[1000:]) - target[1000:]) < 0.02 * target.std()


def test_no_hidden_layer_is_least_squares():
    rng = np.random.default_rng(3)
    inputs, target = rng.normal(5, 1, (200, 4)), rng.normal(size=200)
    expected = np.linalg.lstsq(np.column_stack([inputs, np.ones(200)]), target)[0]
    np.testing.assert_allclose(fit_network(inputs, target, ()).layers[0][:, 0], expected, atol=1e-8)


@pytest.mark.parametrize("hidden", [(1,), (10,), (4, 4)])
def test_a_linear_system_is_still_predicted_at_ten_times_the_amplitude(hidden):
    drive = np.random.default_rng(4).normal(size=(6000, 1))
    samples = signal.lfilter([1], [1, -1.6, 0.95], drive, axis=0)
    inputs, target = windows(samples, 4), samples[4:, 0]
    network = fit_network(inputs[:3000], target[:3000], hidden)
    assert rms(network.predict(10 * inputs[3000:]) - 10 * target[3000:]) < 10.3


def test_early_stopping_does_not_fit_noise():
    rng = np.random.default_rng(5)
    network = fit_network(rng.normal(size=(400, 10)), rng.normal(size=400))
    assert rms(network.predict(rng.normal(size=(1000, 10)))) < 0.35


def test_training_stops_once_the_rows_are_learnt_by_heart():
    rng, checked = np.random.default_rng(12), []
    problem, check = (Regression(with_ones(rng.normal(size=(200, 40))), rng.normal(size=200), (19,)) for _ in range(2))
    minimise(problem, problem.start(rng), lambda at: checked.append(at) or check.rmse(at), 100, patience=100)
    assert len(checked) < 10


def test_constant_and_repeated_inputs_do_no_harm():
    moving = np.random.default_rng(6).normal(size=300)
    inputs = np.column_stack([moving, moving, np.zeros(300), np.full(300, 9.8)])
    np.testing.assert_allclose(fit_network(inputs, 2 * moving, (3,)).predict(inputs), 2 * moving, atol=1e-5)


def test_the_seed_fixes_the_weights():
    inputs = np.random.default_rng(7).normal(size=(200, 2))
    first, again, other = (fit_network(inputs, inputs.prod(axis=1), (4,), seed, 5).layers[0] for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)


@pytest.mark.parametrize("hidden", [(), (5,), (4, 3)])
@pytest.mark.parametrize(("lags", "channels", "rows"), [(10, 3, 200), (1, 1, 1)])
def test_fused_graph_agrees_with_the_weights(hidden, lags, channels, rows):
    rng = np.random.default_rng(8)
    networks = [random_network(rng, [lags * channels, *hidden]) for _ in range(2)]
    samples = rng.normal(size=(rows + lags, channels))
    graph = export_predictor(networks, lags)
    expected = np.column_stack([network.predict(windows(samples, lags)) for network in networks])
    np.testing.assert_allclose(run(graph, samples=samples), expected, atol=1e-5)
    model = onnx.load_from_string(graph)
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, [(o.domain, o.version) for o in model.opset_import]) == (8, [("", 17)])


def test_single_precision_keeps_a_trained_predictor_of_a_low_band():
    noise = np.random.default_rng(9).normal(0, 0.01, (3000, 2))
    samples = signal.sosfilt(signal.butter(4, 0.2, output="sos"), noise, axis=0) + np.array([0, 9.8])
    inputs, target = windows(samples, 10), samples[10:, 0]
    network = fit_network(inputs, target, (5,))
    graph_error = run(export_predictor([network], 10), samples=samples)[:, 0] - target
    assert rms(graph_error) == pytest.approx(rms(network.predict(inputs) - target), rel=0.02)


def test_plain_graph_agrees_with_the_weights():
    rng = np.random.default_rng(10)
    network, inputs = random_network(rng, [2, 6, 6]), rng.normal(size=(50, 2))
    np.testing.assert_allclose(run(export_network(network), inputs=inputs)[:, 0], network.predict(inputs), atol=1e-5)
