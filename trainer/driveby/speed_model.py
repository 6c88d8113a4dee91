"""Gaussian processes that say what a feature of a healthy crossing should be at its speed."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from firmware_bridge.samples import Bools, Floats

_LENGTHS_PER_SPEED_RANGE = np.geomspace(0.02, 2, 12)
_NOISE_RATIOS = np.geomspace(1e-8, 1e3, 45)


@dataclass(frozen=True)
class SpeedModel:
    """One process per column: a constant mean, a squared-exponential kernel and white noise."""

    speeds: Floats
    values: Floats  # crossings by columns
    length: Floats  # by column, in the unit of the speeds
    noise_ratio: Floats  # noise variance over kernel variance
    variance: Floats  # of the kernel

    @classmethod
    def fit(cls, speeds: Floats, values: Floats) -> "SpeedModel":
        """By marginal likelihood on a grid, where one eigendecomposition serves every noise ratio and column."""
        lengths = _LENGTHS_PER_SPEED_RANGE * (np.ptp(speeds) or 1.0)
        centred = values - values.mean(axis=0)
        variances, costs = np.empty((2, len(lengths), len(_NOISE_RATIOS), values.shape[1]))
        for index, length in enumerate(lengths):
            spectrum, vectors = _decomposed_kernel(speeds, length)
            noisy = spectrum + _NOISE_RATIOS[:, None]
            variances[index] = (1 / noisy) @ (vectors.T @ centred) ** 2 / len(speeds) + np.finfo(float).tiny
            costs[index] = np.log(variances[index]) + np.log(noisy).mean(axis=1, keepdims=True)
        best_length, best_ratio = np.divmod(costs.reshape(-1, values.shape[1]).argmin(axis=0), len(_NOISE_RATIOS))
        variance = variances[best_length, best_ratio, np.arange(values.shape[1])]
        return cls(speeds, values, lengths[best_length], _NOISE_RATIOS[best_ratio], variance)

    def predict(self, speeds: Floats) -> tuple[Floats, Floats]:
        """The mean and the standard deviation, noise included, as crossings by columns."""
        offset = self.values.mean(axis=0)
        mean, explained = np.empty((2, len(speeds), len(offset)))
        for length, columns, vectors, inverse in self._by_length():
            covariance = _kernel(speeds, self.speeds, length) @ vectors
            mean[:, columns] = covariance @ (inverse * (vectors.T @ (self.values - offset)[:, columns]))
            explained[:, columns] = covariance**2 @ inverse
        return mean + offset, np.sqrt(self.variance * (np.maximum(1 - explained, 0) + self.noise_ratio))

    def residuals(self, speeds: Floats, values: Floats) -> Floats:
        """How many standard deviations new crossings lie from the mean at their speed."""
        mean, deviation = self.predict(speeds)
        return (values - mean) / deviation

    def leave_one_out(self) -> Floats:
        """The residuals of the training crossings, each predicted from the others."""
        centred = self.values - self.values.mean(axis=0)
        residuals: Floats = np.empty_like(centred)
        for _, columns, vectors, inverse in self._by_length():
            weights = vectors @ (inverse * (vectors.T @ centred[:, columns]))
            residuals[:, columns] = weights / np.sqrt(vectors**2 @ inverse * self.variance[columns])
        return residuals

    def _by_length(self) -> Iterator[tuple[float, Bools, Floats, Floats]]:
        """Each length scale, its columns, the kernel's eigenvectors, and inverse eigenvalues by those columns."""
        for length in np.unique(self.length):
            columns = self.length == length
            spectrum, vectors = _decomposed_kernel(self.speeds, length)
            yield length, columns, vectors, 1 / (spectrum[:, None] + self.noise_ratio[columns])


def _kernel(first: Floats, second: Floats, length: float) -> Floats:
    kernel: Floats = np.exp(-0.5 * (np.subtract.outer(first, second) / length) ** 2)
    return kernel


def _decomposed_kernel(speeds: Floats, length: float) -> tuple[Floats, Floats]:
    spectrum, vectors = np.linalg.eigh(_kernel(speeds, speeds, length))
    return np.maximum(spectrum, 0), vectors
