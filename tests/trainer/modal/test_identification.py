import numpy as np
import pytest
from scipy import signal

from tests.vibration import sine_shapes, vibrate
from trainer.modal.identification import identify, mac

TRUE_HZ = np.array([3.8, 4.9, 11.3, 14.3, 21.6])
SHAPES = sine_shapes(5, 6)


def ambient(seed=0, seconds=300):
    return vibrate(np.random.default_rng(seed), TRUE_HZ, 0.015, SHAPES, 64, seconds)


@pytest.mark.parametrize(
    ("true_hz", "channels", "rate_hz"),
    [(TRUE_HZ, 6, 64), ([2.0, 2.04, 6.1, 6.13, 9], 6, 50), ([2, 5.5, 5.8, 13], 1, 64), ([0.9, 2.9, 30], 12, 100)],
    ids=["apart", "close pairs", "one channel", "far below the rate"],
)
def test_frequency_damping_and_shape_are_those_of_the_structure(true_hz, channels, rate_hz):
    shapes = sine_shapes(len(true_hz), channels) if channels > 1 else np.ones((len(true_hz), 1))
    modes = identify([vibrate(np.random.default_rng(1), true_hz, 0.015, shapes, rate_hz, 1500)], rate_hz)
    assert modes.frequency_hz == pytest.approx(true_hz, rel=0.005)
    # Damping is known only to about 2 / sqrt(2 pi damping cycles), so a low mode cannot be held to a fifth.
    assert (np.abs(modes.damping_ratio - 0.015) < np.maximum(0.2 * 0.015, 1.5 * modes.damping_error)).all()
    assert modes.damping_error.max() < 0.005
    assert np.diag(mac(modes.shapes, shapes)).min() > 0.9


def test_the_errors_cover_the_truth_nine_times_in_ten_and_are_not_much_wider():
    found = [identify([ambient(seed, 120)], 64) for seed in range(100, 130)]
    misses = np.array([np.abs(m.frequency_hz - TRUE_HZ) / m.frequency_error_hz for m in found])
    damping_misses = np.array([np.abs(m.damping_ratio - 0.015) / m.damping_error for m in found])
    for ratios in misses, damping_misses:
        assert (ratios < 1).mean() >= 0.9 and (ratios < 0.4).mean() < 0.75
    truths = [SHAPES / SHAPES[range(5), np.abs(m.shapes).argmax(axis=1), None] for m in found]
    assert np.mean([np.abs(m.shapes - t) <= m.shape_errors + 1e-9 for m, t in zip(found, truths, strict=True)]) >= 0.9


def test_passages_are_pooled():
    rng, load = np.random.default_rng(2), np.repeat([0, 1, 1, 0, 0], 256)
    modes = identify([vibrate(rng, TRUE_HZ, 0.015, SHAPES, 64, 20, load=load) + 9.8 for _ in range(30)], 64)
    assert modes.frequency_hz == pytest.approx(TRUE_HZ, rel=0.005)


def test_lost_packets_a_dead_channel_and_a_repeated_one_change_little():
    samples = ambient()
    samples[np.repeat(np.random.default_rng(0).random(len(samples) // 8) < 0.02, 8), :3] = np.nan
    modes = identify([np.column_stack([samples, samples[:, 0], np.ones(len(samples)), samples[:, 0] * np.nan])], 64)
    assert modes.frequency_hz == pytest.approx(TRUE_HZ, rel=0.005)
    assert np.isnan(modes.shapes[:, -2:]).all() and np.diag(mac(modes.shapes[:, :6], SHAPES)).min() > 0.98


NOT_MODES = {
    "white": lambda noise: noise,
    "drift": lambda noise: noise[::-1].cumsum(axis=0) / 10 + noise,
    "mains": lambda noise: noise + np.sin(1.3 * np.arange(len(noise)))[:, None],
    "filtered": lambda noise: signal.sosfilt(signal.butter(8, 0.5, output="sos"), noise, axis=0),
}


@pytest.mark.parametrize("kind", NOT_MODES)
@pytest.mark.parametrize("shape", [(500, 3), (3000, 1), (3000, 20), (12000, 6)])
def test_noise_has_no_mode(kind, shape):
    assert len(identify([NOT_MODES[kind](np.random.default_rng(shape).normal(size=shape))], 100)) == 0


@pytest.mark.parametrize("samples", [np.zeros((0, 2)), np.ones((5, 2)), np.zeros((999, 2)), np.full((999, 2), np.nan)])
def test_nothing_has_no_mode(samples):
    assert identify([samples], 64).shapes.shape == (0, 2)


@pytest.mark.parametrize("seed", range(12))
def test_a_close_pair_of_unlike_shapes_is_two_modes(seed):
    modes = identify([vibrate(np.random.default_rng(seed), [2.3, 2.3345], 0.015, sine_shapes(2, 4), 32, 300)], 32)
    assert modes.frequency_hz == pytest.approx([2.3, 2.3345], rel=0.01)
