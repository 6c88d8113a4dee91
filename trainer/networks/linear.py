"""Linear least squares between any columns of a table, from one pass over its rows."""

from collections.abc import Sequence

import numpy as np

from firmware_bridge.samples import Floats

# Models run in single precision, so no weight may lean on detail finer than its rounding.
_ROUNDING = 2.0**-22
_CHUNK_ROWS = 1024


class Moments:
    """Means and covariances of the columns. A layer is a matrix of inputs by outputs, with the biases as a last row."""

    def __init__(self, table: Floats) -> None:
        self._mean = table.mean(axis=0, dtype=float)
        covariance = np.zeros((table.shape[1], table.shape[1]))
        for first in range(0, len(table), _CHUNK_ROWS):
            centred = table[first : first + _CHUNK_ROWS] - self._mean
            covariance += centred.T @ centred / len(table)
        self._size = np.sqrt(np.diag(covariance) + self._mean**2)  # RMS, which sets the rounding
        self._size[self._size == 0] = 1.0
        self._covariance = covariance / np.outer(self._size, self._size)

    def regression(self, inputs: Sequence[int], outputs: Sequence[int]) -> Floats:
        """The layer that predicts the outputs with the least squared error."""
        among = self._covariance[np.ix_(inputs, inputs)] + _ROUNDING**2 * np.eye(len(inputs))
        slopes = np.linalg.solve(among, self._covariance[np.ix_(inputs, outputs)])
        layer = self._layer(inputs, slopes * self._size[list(outputs)])
        layer[-1] += self._mean[list(outputs)]
        return layer

    def whitening(self, inputs: Sequence[int]) -> Floats:
        """A layer that decorrelates the inputs. Neighbouring samples of a filtered signal are nearly collinear."""
        variances, directions = np.linalg.eigh(self._covariance[np.ix_(inputs, inputs)])
        return self._layer(inputs, directions / np.sqrt(np.abs(variances) + _ROUNDING**2))

    def _layer(self, inputs: Sequence[int], scaled_weights: Floats) -> Floats:
        weights = scaled_weights / self._size[list(inputs), None]
        return np.vstack([weights, -self._mean[list(inputs)] @ weights])
