"""A vector autoregression, fitted where the bridge rings freely.

A vehicle on the deck adds its mass and its own rhythm, and shows as a large prediction error. The fit is repeated with
such samples weighted down until it rests on the ring-down. Steady ambient vibration keeps even weights. The lulls of a
long segment are weighted down too, since their noise would make every mode look damped.
"""

import math
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from firmware_bridge.samples import Bools, Floats

_MOST_REFITS, _MOST_LONG_REFITS = 5, 1  # a long segment has much quiet to go by, and its first weights will do
_SETTLED = 0.05  # share of the weighted energy by which the weights would change next
_SPARE_STATES = 24  # beyond the modes' own. With fewer, noise passes for load where the ring-down is strongest
_SMOOTHING_ROWS = 7
_LOAD_POWER = 3.0  # times that of the quiet rows' errors
_SHORTEST_FORCED, _FORCED_POWER = 64, 30  # rows, and times the quiet
_SWELL, _ENDING = 10, 1 / 3  # times the power, and share of the segment
_PLAIN_LOAD = 1e-4  # of weight
_AUDIBLE, _LULL, _LULL_ROWS = 30, 0.02, 41  # times the quiet's error power; the least weight; and its span
_DITHER = 1e-5
_HELD_ROWS = 8  # that share a weight in a long segment
_CHUNK_ROWS = 2400  # that stay in the processor's cache
_TILE = 8  # BLAS is faster on a multiple of this, even if the rest is zeros
_LONG_ROWS, _ENOUGH_ROWS = 5000, 1000  # for weights and standard errors; the last fit uses every row


@dataclass(frozen=True)
class Autoregression:
    """The states are the past samples, oldest first and channel by channel."""

    rows: Floats  # the states and the sample that follows them, by every `step`th row that counts
    row_weights: Floats
    step: int
    samples: Floats  # channels by rows
    normal: Floats  # the matrix of the normal equations
    coefficients: Floats  # channels by states
    weights: Floats  # by row
    energies: Floats


def fit_autoregression(series: Floats, lags: int, whole: Bools, order: int) -> Autoregression:
    """Takes float32 channels by samples, and which rows of `lags` + 1 samples hold no lost one.

    The weights come from shorter and cheaper fits, which have room for the `order` states of the modes.
    """
    width = len(series)
    shifted = np.ndarray((lags + 1, width, len(whole)), np.float32, series, strides=(4, series.strides[0], 4))
    rows = _only(shifted, whole).reshape((lags + 1) * width, -1)
    energies = np.einsum("ij,ij->j", rows[-width:], rows[-width:])
    loud = _FORCED_POWER * _quantile(_running_mean(energies, _SHORTEST_FORCED + 1), 10)
    long, step = len(energies) > _LONG_ROWS, max(len(energies) // _ENOUGH_ROWS, 1)
    thinned = np.ascontiguousarray(rows[:, ::step]) if long else rows

    def reweighted(weights: Floats, states: int) -> tuple[Floats, Floats]:
        recent = rows if long else rows[-(math.ceil(states / width) + 1) * width :]
        _, coefficients = _fit(_gram(thinned, weights[::step]) if long else _gram(recent, weights), width)
        errors = recent[-width:] - coefficients.astype(np.float32) @ recent[:-width]
        return _without_forced(_weights(errors), energies, loud), errors

    weights, change = np.ones(len(energies), np.float32), 1e-30
    for refit in range(_MOST_LONG_REFITS if long else _MOST_REFITS):
        before, (weights, errors) = weights, reweighted(weights, order + _SPARE_STATES * bool(refit))
        last, change = change, np.abs(weights - before) @ energies / (weights @ energies + 1e-30)
        # Each change is about the same share of the one before.
        if change * min(change / last, 1) < _SETTLED:
            break
    if not long and _swells(weights, energies, loud):
        # Footsteps are so regular that the fit has learned them. A fit to the segment's end has not.
        ending = np.arange(len(weights)) > (1 - _ENDING) * len(weights)
        weights, _ = reweighted(weights * ending, order + _SPARE_STATES)
    # A record that starts with a blow has no load in it, only a ring-down that is not quite linear.
    if not long and weights[0] > 0.5:
        weights = _closed(weights)
    if long:
        weights = _held(weights)
        heard = weights * _held(_audible(rows[-width:] - errors, errors))
        gram, row_weights = _gram_by_shifts(rows, width, heard, whole), heard[::step]
    else:
        free = weights >= _PLAIN_LOAD * weights.max()  # the others add nothing
        free_rows, free_weights = _only(rows, free), weights[free]
        gram = _gram(free_rows, free_weights)
        thinned, row_weights = np.ascontiguousarray(free_rows[:, ::step]), free_weights[::step]
    # All rows of a long segment are too many to stay in the processor's cache until their next turn.
    return Autoregression(thinned, row_weights, step, rows[-width:].copy(), *_fit(gram, width), weights, energies)


def _only(array: Floats, kept: Bools) -> Floats:
    """Along the last axis. Copying whole runs is several times as fast as indexing."""
    edges, out = _edges(kept), np.empty((*array.shape[:-1], np.count_nonzero(kept)), np.float32)
    return np.concatenate([array[..., a:b] for a, b in zip_longest(edges[::2], edges[1::2])], axis=-1, out=out)


def _held(weights: Floats) -> Floats:
    """The least of each few rows, for all of them."""
    return np.minimum.reduceat(weights, np.arange(0, len(weights), _HELD_ROWS)).repeat(_HELD_ROWS)[: len(weights)]


def _audible(predicted: Floats, errors: Floats) -> Floats:
    """By row, a weight that falls as what can be predicted sinks into the noise. Takes channels by rows."""
    signal, noise = (_running_mean(np.einsum("ij,ij->j", one, one), _LULL_ROWS) for one in (predicted, errors))
    weights: Floats = (signal / (_AUDIBLE * _quantile(noise, 7) + 1e-30)).clip(_LULL, 1)
    return weights


def _swells(weights: Floats, energies: Floats, loud: float) -> bool:
    """Whether the vibration grows to its loudest with no sign of a load, which free vibration cannot."""
    levels = _running_mean(weights * energies, _SHORTEST_FORCED + 1)
    top = int(levels.argmax())
    # Steps that the fit has learned still leave it a little unsure, and a weight of 0 marks just such a rhythm.
    since = ((weights[:top] < _PLAIN_LOAD) & (weights[:top] > 0)).nonzero()[0].max(
        initial=-_SHORTEST_FORCED
    ) + _SHORTEST_FORCED
    return bool(levels[top] > max(loud, _SWELL * levels[since:top].min(initial=np.inf)))


def _closed(weights: Floats) -> Floats:
    """A lull in a load is not free vibration, unless the fit predicts it as well as the quiet."""
    edges = _edges(weights > 0.1)
    for start, end in zip(edges[::2], edges[1::2], strict=False):
        if start and weights[start:end].mean() < 0.8:
            weights[start:end] = 0
    return weights


def _edges(mask: Bools) -> list[int]:
    """Where each run of True starts and ends, but for an end at the last item."""
    changes: list[int] = ((mask[1:] != mask[:-1]).nonzero()[0] + 1).tolist()
    return [0, *changes] if mask[0] else changes


def _gram(rows: Floats, weights: Floats) -> Floats:
    """The weighted sum of each row's outer product."""
    count, roots, grams = len(rows), np.sqrt(weights), list[Floats]()
    for first in range(0, len(roots), _CHUNK_ROWS):
        own = roots[first : first + _CHUNK_ROWS]
        weighted = np.empty((count + -count % _TILE, len(own)), np.float32)
        weighted[count:] = 0
        np.multiply(rows[:, first : first + _CHUNK_ROWS], own, out=weighted[:count])
        grams.append((weighted @ weighted.T)[:count, :count].astype(float))
    return sum(grams[1:], grams[0])


def _gram_by_shifts(rows: Floats, width: int, weights: Floats, whole: Bools) -> Floats:
    """The same, from the ends of each run of one weight. Within it, a row is the one before, moved on by a sample."""
    ticks = whole.nonzero()[0]
    breaks = ((weights[1:] != weights[:-1]) | (ticks[1:] - ticks[:-1] > 1)).nonzero()[0]
    firsts, lasts = np.append(0, breaks + 1), np.append(breaks, len(ticks) - 1)
    moved = _gram(rows[width:].take(lasts, 1), weights[lasts]) - _gram(rows[:-width].take(firsts, 1), weights[firsts])
    gram = np.empty((len(rows), len(rows)))
    gram[:, :width] = rows @ (rows[:width] * weights).T
    gram[:width] = gram[:, :width].T
    for top in range(0, len(moved), width):
        gram[top + width : top + 2 * width, width:] = gram[top : top + width, :-width] + moved[top : top + width]
    return gram


def _fit(gram: Floats, width: int) -> tuple[Floats, Floats]:
    states = len(gram) - width
    # As faint noise would, this stops a very clean signal from splitting a mode into several poles.
    diagonal = gram.ravel()[:: len(gram) + 1]
    diagonal += _DITHER * diagonal.sum() / len(gram) + 1e-30
    normal = gram[:states, :states]
    return normal, np.linalg.solve(normal, gram[:states, states:]).T


def _weights(errors: Floats) -> Floats:
    # Few channels need more rows for a steady estimate of the error's power.
    span = max(_SMOOTHING_ROWS, 24 // len(errors) | 1)
    span = min(span, 2 * errors.shape[1] + 1)
    power = _running_mean(np.einsum("ij,ij->j", errors, errors), span)
    floor = _LOAD_POWER * _quantile(power, 7) + 1e-9 * float(power.max()) + 1e-30
    # The least weight keeps float32 clear of the subnormal numbers, which are slow.
    ratio = np.maximum(floor / np.maximum(_running(np.maximum, _mirrored(power, span), span), floor), 1e-4)
    weights: Floats = ratio * ratio * ratio
    return weights


def _without_forced(weights: Floats, energies: Floats, loud: float) -> Floats:
    """A train of like coaches is predictable between its arrival and its leaving, but its vibration does not decay."""
    edges = _edges(weights > 0.5)
    for start, end in zip(edges[::2], edges[1::2], strict=False):
        if end - start >= _SHORTEST_FORCED:
            middle = (start + end + 1) // 2
            late = energies[middle:end].sum() / (end - middle)
            if late > loud and late > 0.6 * energies[start:middle].sum() / (middle - start):
                weights[start:end] = 0
    return weights


def _quantile(values: Floats, one_in: int) -> float:
    return float(np.partition(values, len(values) // one_in)[len(values) // one_in])


def _mirrored(values: Floats, span: int) -> Floats:
    """Lengthened at both ends, for a centred window of an odd span."""
    half = min(span // 2, len(values))
    return np.concatenate([values[:half][::-1], values, values[::-1][:half]])


def _running_mean(values: Floats, span: int) -> Floats:
    padded = _mirrored(values, span)
    span = len(padded) - len(values) + 1
    return _running(np.add, padded, span) / span


def _running(join: np.ufunc, values: Floats, span: int) -> Floats:
    """Of each `span` values in a row. It doubles its reach, and takes one more value for each binary 1 of the span."""
    joined, reach = values, 1
    for digit in f"{span:b}"[1:]:
        joined, reach = join(joined[:-reach], joined[reach:]), 2 * reach
        if digit == "1":
            joined, reach = join(joined[:-1], values[reach:]), reach + 1
    return joined
