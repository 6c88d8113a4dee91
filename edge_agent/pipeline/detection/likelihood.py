"""Weighs the table's explanations against a window's mean. Likelihoods and odds are natural logarithms."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from edge_agent.pipeline.detection.explanations import BRIDGE, MOST_DIRECTIONS, Row
from edge_agent.pipeline.detection.stack import DIRECTED, Stack
from firmware_bridge.samples import Bools, Floats

_MOST_RIVALS = 4  # at once
_CONTENDERS = 5  # the likeliest rows of each round, which are also tried together with a change of the bridge


@dataclass(frozen=True)
class Distances:
    """All that the bridge's rows need of a residual r with healthy precision P. Arrays share any leading axes."""

    squares: Floats  # r' P r, by sense
    freedom: Floats
    pulls: Floats  # P r, by directed sense and feature
    precisions: Floats  # P, by directed sense, feature and feature


@dataclass(frozen=True)
class Explained:
    odds: float  # for a change of the bridge, against health and every rival
    by_sense: Floats  # the odds in the likeliest account that has a change
    rivals: tuple[tuple[Row, Floats], ...] = ()  # of the likeliest account that has none, with their amounts


@dataclass(frozen=True)
class Rows:
    """The rows, and their fields as arrays that begin with rows."""

    rows: list[Row]
    directions: Floats
    means: Floats
    prices: Floats
    bridge: Bools

    @classmethod
    def of(cls, rows: list[Row], stack: Stack) -> "Rows":
        directions, means = np.zeros((len(rows), MOST_DIRECTIONS, stack.size)), np.zeros((len(rows), stack.size))
        for at, row in enumerate(rows):
            directions[at, : len(row.directions)], means[at] = row.directions, row.mean
        prices, bridge = np.array([row.price for row in rows], float), np.array([row.bridge for row in rows], bool)
        return cls(rows, directions, means, prices, bridge)

    def __add__(self, other: "Rows") -> "Rows":
        _, *arrays = zip(vars(self).values(), vars(other).values(), strict=True)
        return Rows(self.rows + other.rows, *map(np.concatenate, arrays))


class Likelihood:
    def __init__(self, stack: Stack, directions: Floats) -> None:
        """Takes `damage_directions`."""
        self._stack, self._directions = stack, directions
        self._squared = (directions[..., None] * directions[..., None, :]).reshape(*directions.shape[:2], -1)
        changes = [BRIDGE[sense] for sense in stack.senses]
        self._directed, self._anyhow, self._traffic = np.array([[c.directed, c.anyhow, c.traffic] for c in changes]).T
        # The leading sense costs nothing, so its odds need no term for leaving it unchanged.
        self._unchanged = np.where(np.minimum(self._directed, self._anyhow) == 0, -np.inf, 0)

    def strengths(self, precisions: Floats) -> Floats:
        """d' P d, by directed sense and draw d."""
        strengths: Floats = (self._squared @ precisions.reshape(*precisions.shape[:-2], -1, 1))[..., 0]
        return strengths

    def bridge_odds(self, distances: Distances) -> Floats:
        """By sense. The size of a change is the one that fits best, so a larger change never has lower odds."""
        squares, freedom = distances.squares, distances.freedom
        anyhow = _widened(squares, freedom, np.inf) - _widened(squares, freedom, self._traffic) - self._anyhow
        odds: Floats = np.logaddexp(anyhow, self._unchanged)
        directed = self.directed_odds(distances.pulls, distances.precisions) - self._directed[: len(DIRECTED)]
        odds[..., : len(DIRECTED)] = np.logaddexp(odds[..., : len(DIRECTED)], directed)
        return odds

    def directed_odds(self, pulls: Floats, precisions: Floats) -> Floats:
        """The mean over the draws, by directed sense."""
        along = np.maximum((self._directions @ pulls[..., None])[..., 0], 0) ** 2
        along /= 2 * np.abs(self.strengths(precisions)) + 1e-30
        most = along.max(axis=-1)
        odds: Floats = most + np.log(np.exp(along - most[..., None]).sum(axis=-1) / along.shape[-1])
        return odds

    def explain(self, values: Floats, precision: Floats, freedom: Floats, table: Rows, own_odds: Floats) -> Explained:
        """Takes one window's stacked mean and its blocks of precision, and `bridge_odds` of that.

        Troubles come together, so the likeliest rival is taken as given and the table is tried again.
        """
        (blocks, width), count, directed = self._stack.shape, len(table.rows), len(DIRECTED) * self._stack.shape[1]
        unmeasured = np.eye(width) * (precision.diagonal(axis1=1, axis2=2) == 0)[:, None]
        whiten = np.linalg.cholesky(precision + unmeasured) - unmeasured
        everything = [
            values[None],
            np.eye(directed, len(values)),
            table.means,
            table.directions.reshape(-1, len(values)),
        ]
        white = (np.vstack(everything).reshape(-1, blocks, width).swapaxes(0, 1) @ whiten).swapaxes(0, 1)
        white = white.reshape(-1, len(values))  # now of unit covariance
        residual, units, means = white[0], white[1 : 1 + directed], white[1 + directed : 1 + directed + count]
        directions = white[1 + directed + count :].reshape(count, MOST_DIRECTIONS, -1)
        members = np.repeat(self._stack.members, width, axis=0)

        best = float(_widened(residual**2 @ members, freedom, self._traffic).sum())
        sound, changed, accounts = [best], [best + float(own_odds.sum())], [own_odds]
        rivals, paid, prices = [], 0.0, table.prices.copy()
        while count and len(rivals) < _MOST_RIVALS:
            left = residual - means
            spread = directions @ directions.mT + np.eye(MOST_DIRECTIONS)
            inverse = np.linalg.inv(spread)
            amounts = inverse @ (directions @ left[:, :, None])
            left -= (amounts.mT @ directions)[:, 0]
            squares, costs = left**2 @ members, paid + prices + np.log(np.linalg.det(spread)) / 2
            fits = _widened(squares, freedom, self._traffic).sum(axis=1) - costs - np.sum(amounts**2, axis=(1, 2)) / 2

            top = np.argsort(-fits)[:_CONTENDERS]
            by_block = units.reshape(len(DIRECTED), width, -1)
            shared = by_block @ directions[top, None].mT
            precisions = by_block @ by_block.mT - shared @ inverse[top, None] @ shared.mT
            pulls = (left[top] @ units.T).reshape(len(top), len(DIRECTED), width)
            odds = self.bridge_odds(Distances(squares[top], freedom, pulls, precisions))
            changed += (fits[top] + odds.sum(axis=1)).tolist()
            accounts += list(odds)
            fits[table.bridge] = -np.inf
            sound += fits[top].tolist()
            if fits[at := int(fits.argmax())] <= best:
                break
            best, paid = float(fits[at]), float(costs[at])
            row = table.rows[at]
            rivals.append((row, amounts[at, :, 0]))
            prices[[(other.name, other.fault) == (row.name, row.fault) for other in table.rows]] = np.inf
            # Whiten again, for a covariance that includes this row: (I + D'D) to the power -1/2.
            residual -= means[at]
            gains, axes = np.linalg.eigh(spread[at])
            taken = axes.T @ directions[at]
            white -= (white @ taken.T / (gains + np.sqrt(gains))) @ taken
        odds_for_change = np.logaddexp.reduce(changed) - np.logaddexp.reduce(sound)
        return Explained(max(float(odds_for_change), 0.0), accounts[int(np.argmax(changed))], tuple(rivals))


def _widened(squares: Floats, freedom: Floats, most: Floats | float) -> Floats:
    """The likelihood of a squared distance, if the variance may be up to `most` times the healthy one."""
    factor = np.minimum(np.maximum(squares / np.maximum(freedom, 1), 1), most)
    likelihood: Floats = -(squares / factor + freedom * np.log(factor)) / 2
    return likelihood


def chi_square_limit(freedom: Any) -> Any:
    """Its 99th percentile, by Wilson and Hilferty's approximation."""
    return freedom * (1 - 2 / (9 * freedom) + 2.326 * np.sqrt(2 / (9 * freedom))) ** 3
