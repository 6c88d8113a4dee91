"""Weighs the table's explanations against a window's mean. Likelihoods and odds are natural logarithms."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from edge_agent.pipeline.detection.explanations import BRIDGE, MOST_DIRECTIONS, Row, Rows
from edge_agent.pipeline.detection.healthy import Weighed
from edge_agent.pipeline.detection.stack import DIRECTED, Stack
from edge_agent.pipeline.detection.windows import WINDOWS
from firmware_bridge.samples import Floats

_MOST_RIVALS = 4  # at once
_CONTENDERS = 4  # the likeliest rows of each round, which are also tried together with a change of the bridge


@dataclass(frozen=True)
class Odds:
    """For a change of the bridge, against no change. Arrays begin with windows, or with accounts of one window."""

    total: Floats
    by_sense: Floats  # with no beam model
    strengths: Floats  # d' P d of each draw d, for the healthy precision P


@dataclass(frozen=True)
class Explained:
    odds: float  # for a change of the bridge, against health and every rival
    by_sense: Floats  # in the likeliest account that has a change
    rivals: tuple[tuple[Row, Floats], ...] = ()  # of the likeliest account that has none, with their amounts


class Likelihood:
    def __init__(self, stack: Stack, drawn: Floats, placed: Floats, spreads: Floats | None) -> None:
        """Takes `damage_directions`, and the stacked directions of a change at each place of the beam."""
        self._stack, (senses, self._draws, width) = stack, drawn.shape
        self._squared = np.ascontiguousarray(
            (drawn[..., None] * drawn[..., None, :]).reshape(senses, self._draws, -1).mT
        )
        self._placed = np.ascontiguousarray(placed.T).reshape(*stack.shape, len(placed))
        self.directions = np.vstack([np.zeros((senses * self._draws, stack.size)), placed])
        for at, own in enumerate(drawn):
            self.directions[at * self._draws : (at + 1) * self._draws, at * width : (at + 1) * width] = own
        self._members = np.repeat(stack.members, width, axis=0)
        # Each set of directions is one row of the table, whose likelihood is their mean.
        self._firsts = np.arange(senses + bool(len(placed))) * self._draws
        self._counts = np.diff(self._firsts, append=len(self.directions))
        self._spreads = np.ones((len(WINDOWS) + 1, len(self.directions)))
        self._spreads[:, senses * self._draws :] = 1 if spreads is None else spreads
        changes = [BRIDGE[sense] for sense in stack.senses]
        directed, self._anyhow, self._traffic = np.array([[c.directed, c.anyhow, c.traffic] for c in changes]).T
        self._prices = np.log(self._counts) + np.append(directed[:senses], 0)[: len(self._counts)]
        # The leading sense costs nothing, so its odds need no term for leaving it unchanged.
        self._unchanged = np.where(np.minimum(directed, self._anyhow) == 0, -np.inf, 0)
        self._gravity = np.isin(stack.senses, ["tilt", "lean", "slow"])  # of which the beam's rows say nothing

    def own_odds(self, weighed: Weighed) -> Odds:
        """With no rival."""
        windows, precision = len(weighed.pulls), weighed.precision
        drawn = precision[:, : len(DIRECTED)].reshape(windows, len(DIRECTED), -1).swapaxes(0, 1) @ self._squared
        placed = np.einsum("wbir,bir->wr", precision @ self._placed, self._placed)
        strengths = np.hstack([*drawn, placed])
        return self._odds(
            weighed.squares, weighed.freedom, weighed.pulls @ self.directions.T, strengths, self._spreads[:windows]
        )

    def _odds(self, squares: Floats, freedom: Floats, along: Floats, strengths: Floats, spreads: Floats) -> Odds:
        """The size of a change is the one that fits best, so a larger change never has lower odds."""
        each = np.maximum(along, 0) ** 2 / (2 * spreads * np.abs(strengths) + 1e-30)
        most = np.maximum.reduceat(each, self._firsts, axis=1)
        each = np.exp(np.maximum(each - most.repeat(self._counts, axis=1), -50))
        rows = most + np.log(np.add.reduceat(each, self._firsts, axis=1)) - self._prices
        anyhow = _widened(squares, freedom, np.inf) - _widened(squares, freedom, self._traffic) - self._anyhow
        by_sense = np.logaddexp(anyhow, self._unchanged)
        by_sense[:, : len(DIRECTED)] = np.logaddexp(by_sense[:, : len(DIRECTED)], rows[:, : len(DIRECTED)])
        vibration = by_sense @ ~self._gravity
        if len(self._counts) > len(DIRECTED):
            vibration = np.logaddexp(vibration, rows[:, -1]) - np.log(2)
        return Odds(vibration + by_sense @ self._gravity, by_sense, strengths)

    def explain(self, weighed: Weighed, window: int, table: Rows, own: Odds) -> Explained:
        """Troubles come together, so the likeliest rival is taken as given and the table is tried again."""
        (blocks, width), count = self._stack.shape, len(table.rows)
        precision, freedom = weighed.precision[window], weighed.freedom[window]
        unmeasured = np.eye(width) * (precision.diagonal(axis1=1, axis2=2) == 0)[:, None]
        whiten = np.linalg.cholesky(precision + unmeasured) - unmeasured
        # From here on, the healthy covariance is the identity.
        white = np.empty((1 + count * (1 + MOST_DIRECTIONS), blocks * width))
        given = np.vstack([weighed.means.values[window], table.means, table.directions.reshape(-1, blocks * width)])
        np.matmul(
            given.reshape(-1, blocks, width).swapaxes(0, 1), whiten, out=white.reshape(-1, blocks, width).swapaxes(0, 1)
        )
        residual, means = white[0], white[1 : 1 + count]
        directions = white[1 + count :].reshape(count, MOST_DIRECTIONS, blocks * width)

        best = float(_widened(weighed.squares[window], freedom, self._traffic).sum())
        sound, changed, accounts = [best], [best + float(own.total[window])], [own.by_sense[window]]
        rivals, paid, prices, strengths = [], 0.0, table.prices.copy(), own.strengths[window]
        whitenings: list[tuple[Floats, Floats]] = []  # one for each rival that is taken as given
        while count and len(rivals) < _MOST_RIVALS:
            left = residual - means
            spread = directions @ directions.mT + np.eye(MOST_DIRECTIONS)
            amounts = np.linalg.solve(spread, directions @ left[:, :, None])
            left -= (amounts.mT @ directions)[:, 0]
            roots = np.linalg.cholesky(spread)
            squares, costs = (
                left**2 @ self._members,
                paid + prices + np.log(roots.diagonal(axis1=1, axis2=2)).sum(axis=1),
            )
            fits = _widened(squares, freedom, self._traffic).sum(axis=1) - costs - np.sum(amounts**2, axis=(1, 2)) / 2

            # What each contender leaves, and what it takes up, against the directions of damage.
            top = np.argsort(-fits)[:_CONTENDERS]
            probes = np.concatenate([left[top, None], np.linalg.solve(roots[top], directions[top])], axis=1)
            probes = probes.reshape(-1, blocks * width)
            for axes, shrunk in reversed(whitenings):
                probes -= probes @ axes.T @ shrunk
            probes = (probes.reshape(-1, blocks, width).swapaxes(0, 1) @ whiten.mT).swapaxes(0, 1).reshape(probes.shape)
            along = (probes @ self.directions.T).reshape(len(top), 1 + MOST_DIRECTIONS, -1)
            weakened = strengths - np.sum(along[:, 1:] ** 2, axis=1)
            odds = self._odds(squares[top], freedom, along[:, 0], weakened, self._spreads[window])
            changed += (fits[top] + odds.total).tolist()
            accounts += list(odds.by_sense)
            fits[table.bridge] = -np.inf
            sound += fits[top].tolist()
            if fits[top].max() <= best:
                break
            at = int(top[number := fits[top].argmax()])
            best, paid, strengths, row = float(fits[at]), float(costs[at]), weakened[number], table.rows[at]
            rivals.append((row, amounts[at, :, 0]))
            prices[table.means.any(axis=1) & table.means[at].any()] = np.inf  # two means would add up
            # Whiten again, for a covariance that includes this row: (I + D'D) to the power -1/2.
            residual -= means[at]
            gains, turn = np.linalg.eigh(spread[at])
            axes = turn.T @ directions[at]
            whitenings.append((axes, axes / (gains + np.sqrt(gains))[:, None]))
            white -= white @ axes.T @ whitenings[-1][1]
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
