"""Stochastic subspace identification at one sampling rate, with the errors of what it finds.

Each row is `lags` past samples p and the samples f that follow. The canonical correlations between p and f give the
state (Akaike 1975; Larimore 1990), and the covariance of p with f one step later gives its transition. A pole is then
an instrumental-variable estimate, so each row's pull on it is a product of two numbers, and the scatter of those pulls
from one stretch of time to the next is its error. That holds whether or not the excitation is steady.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from firmware_bridge.samples import Floats, Ints

Complexes = NDArray[np.complex128]

_MOST_COLUMNS = 96  # of the past: lags times directions
_ROWS_PER_COLUMN = 8
_MOST_DIRECTIONS, _LEAST_LAGS, _MOST_LAGS = 8, 8, 48
# Spare states take up what a mode would otherwise be bent by, such as the colour of the noise.
_SPARE_STATES, _MOST_STATES = 8, 64
_LOUD = 3.0  # times the median power of the prediction error; louder stretches are weighted down to this
# Noise of this share of the power is assumed in every direction. Without it, clean records show their slight
# non-linearity as dozens of modes. It changes the weighting alone, and biases nothing.
_FLOOR = 1e-3
_TINY = 1e-9
_SHORT_STRETCHES, _LONG_STRETCHES = 96, 12  # how many of each a record is cut into, at most
_CHUNK_ROWS = 1024
_SIDE = 8  # points at which the spectrum is taken on each side of a peak


@dataclass(frozen=True)
class ModelPoles:
    """Of one model order, with both of each conjugate pair."""

    roots: Complexes  # the eigenvalues of the transition over one sample
    vectors: Complexes  # states by poles
    inverse: Complexes  # of `vectors`
    shapes: Complexes  # channels by poles
    correlation: Floats  # between a pole's past and its future, from 0 to 1
    isolation: Floats  # 1 for a pole that stands alone, and near 0 for two that share a peak and a shape


class Subspace:
    """`samples` are by channels, about their mean, with whole rows of NaN for gaps and between records."""

    def __init__(self, samples: Floats, directions: int, lags: int) -> None:
        self._lags, self._width, self._columns = lags, directions, lags * directions
        # Whole stretches of `lags` rows, and room for the last row's future.
        self._length = -(-len(samples) // lags) * lags
        missing = np.r_[np.isnan(samples[:, 0]), np.ones(self._length - len(samples) + 3 * lags, bool)]
        self._samples = np.zeros((len(missing), samples.shape[1]))
        self._samples[: len(samples)] = samples
        self._samples[missing] = 0
        self._directions = _strongest_directions(self._samples, directions)
        self._series = self._samples @ self._directions
        whole = _unbroken(missing, 2 * lags + 1)[: self._length]
        self._weights = whole * self._steadying(whole)

        gram, n = self._gram(self._weights, 2 * lags + 1), self._columns
        past, future, later = slice(0, n), slice(n, 2 * n), slice(n + directions, None)
        steps_power = 2 * (np.trace(gram[:directions, :directions]) - np.trace(gram[:directions, directions:]))
        gram += _FLOOR * abs(steps_power) / directions * np.eye(len(gram))
        # Its first rows whiten the past, and its last give the error in predicting the next sample from it.
        whitener = _whitener(gram[: n + directions, : n + directions])
        to_past, self._innovations, to_future = whitener[past, past], whitener[n:], _whitener(gram[future, future])
        whitened = to_future @ gram[future, past] @ to_past.T
        squares, right = np.linalg.eigh(whitened.T @ whitened)
        correlations = np.sqrt(squares[::-1].clip(_TINY))

        self.rows = self._weights.sum() ** 2 / (self._weights @ self._weights)
        # The largest correlation that chance gives (Wachter 1980), and a margin for its scatter (Johnstone 2008).
        angle = 2 * np.arcsin(np.sqrt(min(n / self.rows, 1))) * (1 + 1.5 * n ** (-2 / 3))
        self.chance = float(np.sin(min(angle, np.pi / 2)))
        significant = int((correlations > self.chance).sum())
        highest = min(significant + significant % 2 + _SPARE_STATES, n, _MOST_STATES) if significant > 1 else 0
        lower = {2 * int((highest - _SPARE_STATES) * 0.8**step / 2) for step in range(10)}
        self.orders = sorted((k for k in {highest, highest - _SPARE_STATES // 2, *lower} if k > 0), reverse=True)

        self._correlations = correlations[:highest]
        right = right[:, ::-1][:, :highest] / np.sqrt(self._correlations)
        # Each gives the state, one from the past and one from the future, and their covariance is the identity.
        self._from_past = right.T @ to_past
        self._from_future = (whitened @ right / self._correlations).T @ to_future
        self._transition = self._from_future @ gram[later, past] @ self._from_past.T

    @classmethod
    def of(cls, samples: Floats) -> "Subspace | None":
        """As large a model as the samples can carry, or None if they are too few."""
        columns, missing = _MOST_COLUMNS, np.isnan(samples[:, 0])
        while columns >= _LEAST_LAGS:
            directions = min(samples.shape[1], _MOST_DIRECTIONS, columns // _LEAST_LAGS)
            lags = min(columns // directions, _MOST_LAGS)
            if _unbroken(missing, 2 * lags + 1).sum() >= _ROWS_PER_COLUMN * directions * lags:
                return cls(samples, directions, lags)
            columns = directions * lags * 4 // 5
        return None

    def poles(self, order: int) -> ModelPoles:
        roots, vectors = (np.asarray(part, complex) for part in np.linalg.eig(self._transition[:order, :order]))
        inverse, spread = np.linalg.inv(vectors), 1 / self._correlations[:order]
        left, right = np.abs(inverse) ** 2, np.abs(vectors) ** 2
        correlation = ((left @ spread) * (spread @ right)) ** -0.5
        return ModelPoles(
            roots, vectors, inverse, self._outputs[:, :order] @ vectors, correlation, left.sum(axis=1) ** -0.5
        )

    def prominence(self, roots: Complexes, shapes: Complexes) -> Floats:
        """How many times the spectrum along each shape (poles by channels) is higher at its pole than on both sides."""
        reach = np.maximum(-4 * np.log(np.abs(roots)), 2 * np.pi / self._lags)
        angles = np.angle(roots)[:, None] + reach[:, None] * np.linspace(-1, 1, 2 * _SIDE + 1)
        filters = self._innovations.reshape(self._width, -1, self._width) @ (shapes @ self._directions).T
        waves = np.exp(1j * angles)[:, :, None].repeat(self._lags + 1, axis=2).cumprod(axis=2)
        inverse = (np.abs(waves @ np.ascontiguousarray(filters.T)) ** 2).sum(axis=2)
        less, more = (
            np.sort([inverse[:, :_SIDE].max(axis=1), inverse[:, _SIDE:].max(axis=1)], axis=0) / inverse[:, _SIDE]
        )
        # A resonance falls away on both sides alike. The edge of a logger's anti-alias filter is a cliff on one.
        return np.where(less**3 > more, less, 1)

    def pole_errors(self, poles: ModelPoles, chosen: Ints) -> Floats:
        """Half-widths of 95 % intervals, by pole: a row for the frequency, as a share of it, and one for damping."""
        now, later = (self._along(sums, poles, chosen) for sums in self._sums[:2])
        now, later = ((poles.inverse[chosen].T * part[:, : len(poles.roots)]).sum(axis=1) for part in (now, later))
        roots = poles.roots[chosen]
        pulls = (later / roots - now) / np.log(roots)
        return _interval(np.stack([pulls.real, pulls.imag], axis=1), now.real[:, None])

    def shape_errors(self, poles: ModelPoles, chosen: Ints) -> Floats:
        """Half-widths of 95 % intervals, poles by channels, of each shape scaled to 1 at its largest."""
        now, later, outputs = (self._along(sums, poles, chosen) for sums in self._sums)
        now, later = (poles.inverse @ part[:, : len(poles.roots)] for part in (now, later))
        roots, shapes, each = poles.roots[chosen], poles.shapes[:, chosen], np.arange(len(chosen))
        apart = roots - poles.roots[:, None]
        apart[chosen, each] = np.inf
        # What the other poles do not explain of each channel, and how much of their shapes leaks into this one.
        pulls = outputs + poles.shapes @ ((later - roots * now) / apart - now)
        largest = np.abs(shapes).argmax(axis=0)
        pulls = (pulls - shapes / shapes[largest, each] * pulls[:, None, largest, each]) / shapes[largest, each]
        return _interval(pulls, now[:, None, chosen, each].real).T

    @staticmethod
    def _along(sums: Floats, poles: ModelPoles, chosen: Ints) -> Complexes:
        """With the chosen poles in place of the states from the past."""
        vectors = np.ascontiguousarray(poles.vectors[:, chosen]).view(float)
        flat = sums.reshape(-1, sums.shape[2])[:, : len(vectors)] @ vectors
        return np.asarray(flat).view(complex).reshape(*sums.shape[:2], -1)

    @cached_property
    def _outputs(self) -> Floats:
        """Channels by states."""
        with_past = self._with_series(self._weights, self._samples[self._lags :], self._lags)
        return np.asarray(with_past @ self._from_past.T)

    @cached_property
    def _sums(self) -> list[Floats]:
        """By stretch: the state from the future, that a step later, and the channels, times the state from the past."""
        lags, order, windows = self._lags, self.orders[0], self._windows(self._lags)
        # Stretches hold equal numbers of rows, and at least as many as a row is long.
        counted = np.cumsum(self._weights > 0)
        starts = np.searchsorted(counted, np.arange(1, counted[-1], max(2 * lags, counted[-1] // _SHORT_STRETCHES)))
        sums: list[Floats] = [np.zeros((len(starts), size, order)) for size in (order, order, self._samples.shape[1])]
        both = np.vstack([self._from_past, self._from_future]).T
        for stretch, (start, end) in enumerate(zip(starts, [*starts[1:], self._length], strict=True)):
            for first in range(start, end, _CHUNK_ROWS):
                last = min(first + _CHUNK_ROWS, end)
                states = windows[first : last + lags + 1].copy() @ both
                past = states[: last - first, :order] * self._weights[first:last, None]
                futures = states[lags:-1, order:], states[lags + 1 :, order:], self._samples[first + lags : last + lags]
                for total, values in zip(sums, futures, strict=True):
                    total[stretch] += values.T @ past
        return sums

    def _windows(self, lags: int) -> Floats:
        return sliding_window_view(self._series.ravel(), lags * self._width)[:: self._width]

    def _steadying(self, whole: Floats) -> Floats:
        """Weights by row that turn down a load or a knock, which shows as a large prediction error."""
        lags, width, n = self._lags, self._width, self._columns
        innovations, stretch = _whitener(self._gram(whole, lags + 1))[n:].T, np.zeros((2 * n, n))
        for at in range(0, n, width):
            stretch[at : at + n + width, at : at + width] = innovations
        errors = (self._windows(2 * lags)[: self._length : lags].copy() @ stretch).reshape(-1, width)
        known = np.convolve(whole, np.ones(lags + 1))[: self._length] > 0
        # A row reaches into the stretches before and after its own.
        power, counts = (
            np.convolve(values.reshape(-1, lags).sum(axis=1), np.ones(3))[1:-1]
            for values in (np.einsum("ij,ij->i", errors, errors) * known, known)
        )
        power = power / counts.clip(1)
        loud = _LOUD * np.median(power[counts > 0]) + _TINY * power.max() + 1e-300
        return np.repeat(loud / np.maximum(power, loud), lags)

    def _with_series(self, weights: Floats, values: Floats, lags: int) -> Floats:
        """The weighted sum over rows of `values` times the row's first `lags` samples.

        One large product over whole stretches, summed along its diagonals, is several times faster than one per lag.
        """
        step, width = self._lags, self._width
        left = (values[: self._length] * weights[:, None]).reshape(self._length // step, -1)
        product = left.T @ self._windows(step - 1 + lags)[: self._length : step].copy()
        parts = enumerate(product.reshape(step, values.shape[1], -1))
        return np.asarray(sum(part[:, at * width : (at + lags) * width] for at, part in parts))

    def _gram(self, weights: Floats, lags: int) -> Floats:
        """The weighted sum of each row's outer product. Down a diagonal, it changes only where the weights do."""
        width, size = self._width, lags * self._width
        steps = -np.diff(weights, prepend=0, append=0)
        changes, edges = np.flatnonzero(steps), np.zeros((size - width, size - width))
        for first in range(0, len(changes), _CHUNK_ROWS):
            at = changes[first : first + _CHUNK_ROWS]
            rows = self._windows(lags - 1)[at]
            edges += (rows.T * steps[at]) @ rows
        gram = np.empty((size, size))
        gram[:width] = self._with_series(weights, self._series, lags)
        gram[:, :width] = gram[:width].T
        for top in range(width, size, width):
            gram[top : top + width, width:] = gram[top - width : top, :-width] + edges[top - width : top]
        return gram


def _unbroken(missing: NDArray[np.bool_], length: int) -> Floats:
    """1 where the next `length` samples are all there, and 0 elsewhere."""
    gaps = np.r_[0, missing.cumsum()]
    return np.asarray(gaps[length:] == gaps[:-length], float)


def _strongest_directions(samples: Floats, count: int) -> Floats:
    """Channels by directions. Differences favour the top of the band, and no channel counts for more by being loud."""
    steps = np.diff(samples, axis=0)
    covariance = steps.T @ steps
    sizes = np.sqrt(np.diag(covariance)) + 1e-150
    return np.asarray(np.linalg.eigh(covariance / sizes / sizes[:, None]).eigenvectors[:, -count:] / sizes[:, None])


def _whitener(gram: Floats) -> Floats:
    """The inverse of the Cholesky factor. The ridge stands for faint noise, so that a repeated channel does no harm."""
    factor = np.linalg.cholesky(gram + (_TINY * np.trace(gram) / len(gram) + 1e-300) * np.eye(len(gram)))
    return np.tril(np.linalg.inv(factor))


def _interval(pulls: Floats | Complexes, share: Floats) -> Floats:
    """From pulls by stretch. Short stretches suit one ring-down, and long ones take in slow wander: the larger counts.

    A stretch draws the fit towards itself by its `share` of the information, which hides that much of its pull.
    """
    widths = []
    for length in 1, max(len(pulls) // _LONG_STRETCHES, 1):
        starts = np.arange(0, len(pulls), length)
        hidden = np.add.reduceat(share, starts).clip(0, 0.9)
        squares = np.abs(np.add.reduceat(pulls, starts)) ** 2 / (1 - hidden)
        freedom = np.maximum(1 / np.maximum((hidden**2).sum(axis=0), 1 / len(starts)) - 1, 2)
        # Student's t at 97.5 %, within 1 % from two degrees of freedom.
        widths.append((1.96 + 2.3 / freedom + 4.7 / freedom**2) * np.sqrt(squares.sum(axis=0)))
    return np.asarray(np.max(widths, axis=0))
