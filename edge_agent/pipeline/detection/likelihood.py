"""Weighs the table's explanations against a window's mean. Likelihoods and odds are natural logarithms."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from edge_agent.pipeline.detection.explanations import BRIDGE, COINCIDENCE, MISREAD, MOST_DIRECTIONS, Row, RowTable
from edge_agent.pipeline.detection.healthy import Weighed
from edge_agent.pipeline.detection.stack import DIRECTED, Stack
from edge_agent.pipeline.detection.windows import STEP
from firmware_bridge.samples import Bools, Floats

_MOST_RIVALS = 4  # at once
_CONTENDERS = 4  # the likeliest rows of each round, which are also tried together with a change of the bridge


@dataclass(frozen=True)
class Odds:
    """For a change of the bridge, against no change. Arrays begin with windows, or with accounts of one window."""

    total: Floats
    by_sense: Floats
    strengths: Floats  # d' P d of each draw d, for the healthy precision P
    misread: bool  # the shapes have moved too far for the other senses, so a sensor's fault is no coincidence


class Rival(NamedTuple):
    row: Row
    amounts: Floats  # in each of its directions
    odds: float  # for it


@dataclass(frozen=True)
class Explained:
    odds: float  # for a change of the bridge, against health and every rival
    by_sense: Floats  # in the likeliest account that has a change
    rivals: tuple[Rival, ...] = ()  # of the likeliest account that has none


class Likelihood:
    def __init__(self, stack: Stack, drawn: list[Floats], placed: Floats, spreads: Floats | None) -> None:
        """Takes `damage_directions`, and the stacked directions of a change at each place of the beam."""
        self._stack, (blocks, width) = stack, stack.shape
        self._members = np.repeat(stack.members, width, axis=0)
        # Features by draws, and the products of each draw's features with each other.
        self._drawn = [np.pad(own, ((0, 0), (0, width - own.shape[1]))).T.copy() for own in drawn]
        self._squared = [(own[:, None] * own).reshape(width * width, -1) for own in self._drawn]
        self._placed = np.ascontiguousarray(placed.T)
        self._placed_blocks = self._placed.reshape(blocks, width, len(placed))
        # Each set of directions is one row of the table, whose likelihood is their mean.
        self._counts = np.array([len(own) for own in (*drawn, placed) if len(own)])
        self._firsts = np.cumsum(self._counts) - self._counts
        self._spreads = np.full((STEP + 1, self._counts.sum()), 2.0)
        if spreads is not None:
            self._spreads[:, self._firsts[-1] :] *= spreads
        changes = [BRIDGE[sense] for sense in stack.senses]
        directed, self._anyhow, self._traffic = np.array([[c.directed, c.anyhow, c.traffic] for c in changes]).T
        self._prices = np.log(self._counts) + np.append(directed[: len(drawn)], 0)[: len(self._counts)]
        # The leading sense costs nothing, so its odds need no term for leaving it unchanged.
        self._unchanged = np.where(np.minimum(directed, self._anyhow) == 0, -np.inf, 0)
        # Senses by kind: the frequencies, the ratios that a sensor may misread, and those of which the beam is silent.
        kinds = ("modes", "predictor"), ("shapes", "rotation"), ("tilt", "lean", "gravity", "slow")
        self._kinds = np.array([np.isin(stack.senses, kind) for kind in kinds], float).T

    def own_odds(self, weighed: Weighed) -> Odds:
        """With no rival."""
        windows, precision = len(weighed.scores), weighed.precision
        drawn = [precision[:, at].reshape(windows, -1) @ squared for at, squared in enumerate(self._squared)]
        placed = np.einsum("wbir,bir->wr", precision @ self._placed_blocks, self._placed_blocks)
        strengths = np.concatenate([*drawn, placed], axis=1)
        along, spreads = self.along(weighed.scores), self._spreads[:windows]
        return self._odds(weighed.squares, weighed.freedom, along, strengths, spreads, weighed.means.shared)

    def along(self, stacked: Floats) -> Floats:
        """The product of each of some vectors with each draw, and then with each place's direction."""
        blocks = stacked.reshape(len(stacked), *self._stack.shape)
        return np.concatenate(
            [*(blocks[:, at] @ own for at, own in enumerate(self._drawn)), stacked @ self._placed], axis=1
        )

    def _odds(
        self,
        squares: Floats,
        freedom: Floats,
        along: Floats,
        strengths: Floats,
        spreads: Floats,
        shared: Bools,
        misread: bool | None = None,
    ) -> Odds:
        """The size of a change is the one that fits best, so a larger change never has lower odds."""
        each = np.maximum(along, 0) ** 2 / (spreads * np.abs(strengths) + 1e-30)
        most = np.maximum.reduceat(each, self._firsts, axis=1)
        each = np.exp(np.maximum(each - most.repeat(self._counts, axis=1), -50))
        rows = most + np.log(np.add.reduceat(each, self._firsts, axis=1)) - self._prices
        anyhow = _widened(squares, freedom, np.inf) - _widened(squares, freedom, self._traffic) - self._anyhow
        by_sense = np.logaddexp(anyhow, self._unchanged)
        by_sense[:, : len(DIRECTED)] = np.logaddexp(by_sense[:, : len(DIRECTED)], rows[:, : len(DIRECTED)])
        others, shapes, tilted = (by_sense @ self._kinds).T
        if len(self._counts) > len(DIRECTED):  # the beam's rows stand for all senses of the vibration
            shapes = np.logaddexp(others + shapes, rows[:, -1]) - np.log(2) - others
        others = others + tilted
        if misread is None:
            misread = bool((shapes > MISREAD.beyond + MISREAD.times * np.maximum(others, 0)).any())
        alone = np.maximum(MISREAD.price - others, 1) if misread else MISREAD.price
        shapes = np.minimum(shapes, np.where(shared, MISREAD.price + COINCIDENCE, alone))
        # Those odds go to the senses that are furthest from health.
        excess = (np.maximum(squares - freedom, 0) + 1e-9) * (1 - self._kinds[:, 2])
        shared = excess * (np.maximum(shapes, 0) / (excess.sum(axis=1) + 1e-30))[:, None]
        return Odds(others + shapes, by_sense * (1 - self._kinds[:, 1]) + shared, strengths, misread)

    def explain(self, weighed: Weighed, window: int, table: RowTable, own: Odds) -> Explained:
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
        rivals, paid, prices, strengths = list[Rival](), 0.0, table.prices.copy(), own.strengths[window]
        most, spreads, shared = own.total[window], self._spreads[window], weighed.means.shared[window]
        prices[table.one_way & (means @ residual < 0)] = np.inf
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
            ranked = np.argsort(-fits)
            top = np.union1d(ranked[:_CONTENDERS], ranked[table.bridge[ranked].argmin()])  # one at least is a rival
            probes = np.concatenate([left[top, None], np.linalg.solve(roots[top], directions[top])], axis=1)
            probes = probes.reshape(-1, blocks * width)
            for axes, shrunk in reversed(whitenings):
                probes -= probes @ axes.T @ shrunk
            probes = (probes.reshape(-1, blocks, width).swapaxes(0, 1) @ whiten.mT).swapaxes(0, 1).reshape(probes.shape)
            along = self.along(probes).reshape(len(top), 1 + MOST_DIRECTIONS, -1)
            weakened = strengths - np.sum(along[:, 1:] ** 2, axis=1)
            odds = self._odds(squares[top], freedom, along[:, 0], weakened, spreads, shared, own.misread)
            # The limits were set on the healthy law alone, so a rival may lower the odds and never raise them.
            totals = np.minimum(odds.total, most)
            changed += (fits[top] + totals).tolist()
            accounts += list(odds.by_sense)
            fits[table.bridge] = -np.inf
            sound += fits[top].tolist()
            if fits[top].max() <= best:
                break
            at = int(top[number := fits[top].argmax()])
            rivals.append(Rival(table.rows[at], amounts[at, :, 0], float(fits[at]) - best))
            best, paid, strengths, most = float(fits[at]), float(costs[at]), weakened[number], totals[number]
            prices[table.means.any(axis=1) & table.means[at].any()] = np.inf  # two means would add up
            # Whiten again, for a covariance that includes this row: (I + D'D) to the power -1/2.
            residual -= means[at]
            gains, turn = np.linalg.eigh(spread[at])
            axes = turn.T @ directions[at]
            whitenings.append((axes, axes / (gains + np.sqrt(gains))[:, None]))
            white -= white @ axes.T @ whitenings[-1][1]
        odds_for_change = min(np.logaddexp.reduce(changed) - np.logaddexp.reduce(sound), own.total[window])
        return Explained(max(float(odds_for_change), 0.0), accounts[int(np.argmax(changed))], tuple(rivals))


def _widened(squares: Floats, freedom: Floats, most: Floats | float) -> Floats:
    """The likelihood of a squared distance, if the variance may be up to `most` times the healthy one."""
    factor = np.minimum(np.maximum(squares / np.maximum(freedom, 1), 1), most)
    likelihood: Floats = -(squares / factor + freedom * np.log(factor)) / 2
    return likelihood


def chi_square_limit(freedom: Any) -> Any:
    """Its 99th percentile, by Wilson and Hilferty's approximation."""
    return freedom * (1 - 2 / (9 * freedom) + 2.326 * np.sqrt(2 / (9 * freedom))) ** 3
