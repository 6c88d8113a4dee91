"""The published damage index in its two forms, and the whitened projection.

A signal is the acceleration of one crossing at evenly spaced positions along the span.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import fft

from edge_agent.pipeline.prediction.mahalanobis import Mahalanobis
from firmware_bridge.samples import Floats
from trainer.driveby.speed_model import SpeedModel
from trainer.networks.network import Network, fit_network

SAMPLES = 1500
_SHRINKAGE = 0.3
_HIDDEN = (20, 20)
_MAX_ROWS = 7000
_MAX_ITERATIONS = 300
# A linear start explains nothing of an oscillation, and the error can rest on that plateau for dozens of steps.
_PATIENCE = 60


@dataclass(frozen=True)
class Form:
    """What the network predicts from speed: acceleration by position, or its Fourier amplitude by frequency."""

    kind: Literal["acceleration", "spectrum"]
    span_m: float = 15.0
    highest_hz: float = 8.0

    def rows(self, signal: Floats, speed_m_s: float) -> tuple[Floats, Floats]:
        """The network's inputs and target for one crossing."""
        if self.kind == "acceleration":
            where, target = np.arange(len(signal)) * self.span_m / len(signal), signal
        else:
            bin_hz = speed_m_s / self.span_m
            target = np.abs(fft.rfft(signal, norm="forward")[: int(self.highest_hz / bin_hz) + 1])
            where = np.arange(len(target)) * bin_hz
        return np.column_stack([where, np.full(len(where), speed_m_s)]), target

    def fit(self, signals: Floats, speeds_m_s: Floats, seed: int) -> Network:
        inputs, target = map(np.concatenate, zip(*map(self.rows, signals, speeds_m_s), strict=True))
        chosen = np.random.default_rng(seed).permutation(len(target))[:_MAX_ROWS]
        return fit_network(inputs[chosen], target[chosen], _HIDDEN, seed, _MAX_ITERATIONS, _PATIENCE)

    def errors(self, predict: Callable[[Floats], Floats], signals: Floats, speeds_m_s: Floats) -> Floats:
        """The RMS error of each crossing."""
        rows = map(self.rows, signals, speeds_m_s)
        return np.array([np.sqrt(np.mean((predict(inputs) - target) ** 2)) for inputs, target in rows])


def signal_of(by_axle: Floats) -> Floats:
    """From axles by positions. A second axle is subtracted at equal position, so that the road cancels."""
    signal: Floats = by_axle[..., 0, :] - by_axle[..., 1:, :].sum(axis=-2)
    return signal


def project(signals: Floats, count: int = 40) -> Floats:
    """The first cosine coefficients along the last axis, on a scale that does not depend on the number of samples."""
    coefficients: Floats = fft.dct(signals, norm="ortho")[..., :count] / np.sqrt(signals.shape[-1])
    return coefficients


@dataclass(frozen=True)
class Projection:
    """How far a crossing's coefficients lie from those of healthy crossings at its speed."""

    by_speed: SpeedModel
    whitened: Mahalanobis

    @classmethod
    def fit(cls, speeds_m_s: Floats, coefficients: Floats) -> "Projection":
        by_speed = SpeedModel.fit(speeds_m_s, coefficients)
        return cls(by_speed, Mahalanobis.fit(by_speed.leave_one_out(), _SHRINKAGE))

    def index(self, speeds_m_s: Floats, coefficients: Floats) -> Floats:
        """Of crossings by coefficients, or of a stack of such tables."""
        return self.whitened.distance(self.by_speed.residuals(speeds_m_s, coefficients))
