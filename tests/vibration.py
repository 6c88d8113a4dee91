"""Records of a linear structure with known modes, exact in discrete time."""

import numpy as np
from scipy import signal


def sine_shapes(modes, channels):
    """Modes by channels, of a simple span with sensors at uneven places."""
    return np.sin(np.pi * np.outer(np.arange(1, modes + 1), (np.arange(channels) + 0.7) / (channels + 0.6)))


def vibrate(rng, frequency_hz, damping_ratio, shapes, rate_hz, seconds, noise=0.1, load=None):
    """Samples by channels. Each mode has an RMS of 1 times its shape; `load` scales the random force by sample."""
    damping = np.broadcast_to(damping_ratio, len(frequency_hz))
    roots = np.exp(2 * np.pi * np.array(frequency_hz) / rate_hz * (-damping + 1j * np.sqrt(1 - damping**2)))
    count = round(seconds * rate_hz)
    forces = rng.normal(size=(len(roots), count)) * (1 if load is None else load)
    modal = np.array([signal.lfilter([1], [1, -root], force).imag for root, force in zip(roots, forces, strict=True)])
    # Scaled by the expected level: scaling by the record's own would favour those that ring least.
    levels = np.sqrt(np.mean(forces**2) / 2 / (1 - np.abs(roots) ** 2))
    return (modal.T / levels) @ shapes + rng.normal(0, noise, (count, shapes.shape[1]))
