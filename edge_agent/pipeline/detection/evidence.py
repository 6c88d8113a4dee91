"""How far each sense is from the baseline, and what that adds up to once one sensor has been allowed its say."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from edge_agent.pipeline.detection.averaging import Mean
from edge_agent.pipeline.features.reading import Sense
from firmware_bridge.samples import Bools, Floats, Ints

_DIRECTIONS = 256
_STIFFENING_SHARE = 0.1


@dataclass(frozen=True)
class Distance:
    """Squared Mahalanobis distances of one sense."""

    whole: float
    without: Floats  # by node: with that node's features left out
    freedom: int


def damage_directions(foldable: Bools) -> Floats:
    """Draws of how damage moves the log frequencies, directions by modes.

    A local loss lowers each mode by its squared curvature there, from nothing at a node of the mode to the most at its
    crest. A seized bearing raises them likewise. An alias may move either way.
    """
    # The additive recurrence of square roots of primes fills the cube evenly, and is the same in every release.
    steps = np.sqrt([2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53][: len(foldable)])
    phases = np.outer(np.arange(1, _DIRECTIONS + 1), steps) % 1
    directions: Floats = -(np.sin(2 * np.pi * phases) ** 2) * np.where(foldable & (phases > 0.5), -1, 1) - 1e-3
    directions[: round(_STIFFENING_SHARE * _DIRECTIONS)] *= -1
    return directions


def along_damage(mean: Mean, directions: Floats, nodes: int) -> Distance:
    """The squared distance along each direction, averaged as likelihood ratios are. A plain one would dilute it."""
    precision, moves = np.linalg.inv(mean.covariance), directions[:, mean.measured]
    pull = precision @ mean.values
    squares = np.maximum(moves @ pull, 0) ** 2 / np.einsum("ij,ij->i", moves @ precision, moves)
    squared = squares.max() + 2 * math.log(np.mean(np.exp((squares - squares.max()) / 2)))
    # What no direction foresaw still counts, once it is far beyond chance.
    squared = max(squared, float(mean.values @ pull) / 2 - chi_square_limit(len(pull)))
    return Distance(float(squared), np.full(nodes, squared), 1)


def plain(mean: Mean, node_of: Ints | None, nodes: int) -> Distance:
    """`node_of` gives each feature's node, if a node's mounting can move it."""
    if node_of is None:
        whole = float(mean.values @ np.linalg.solve(mean.covariance, mean.values))
        return Distance(whole, np.full(nodes, whole), len(mean.values))
    precision = np.linalg.inv(mean.covariance)
    pull = precision @ mean.values
    whole = float(mean.values @ pull)
    node_of = node_of[mean.measured]
    # Leaving features out is the same as letting them take any value.
    explained = pull * np.linalg.solve(precision * (node_of[:, None] == node_of), pull)
    return Distance(whole, whole - np.bincount(node_of, explained, nodes), len(pull))


@cache
def chi_square_limit(freedom: int) -> float:
    """Its 99th percentile, by Wilson and Hilferty's approximation."""
    return float(freedom * (1 - 2 / (9 * freedom) + 2.326 * math.sqrt(2 / (9 * freedom))) ** 3)


@dataclass(frozen=True)
class Total:
    squared: float
    by_sense: dict[Sense, float]
    suspect: tuple[int, bool] | None  # the node whose fault would explain the rest, and whether it is its tilt
    explained: float  # by that


def add_up(excess: dict[Sense, tuple[float, Floats]], price: float) -> Total:
    """Takes each sense's evidence, whole and without each node.

    One fault may be supposed, at a `price`: a node has turned, or it misreads the vibration. That removes only what
    it explains, so two nodes that tilt, or a tilt with a change in the dynamics, remain the bridge's.
    """
    whole = {sense: both[0] for sense, both in excess.items()}
    best, suspect, explained = whole, None, 0.0
    for turned in True, False:
        affected = [sense for sense in excess if (sense == "tilt") == turned]
        left = sum((excess[sense][1] for sense in affected), np.zeros(1))
        node = int(np.argmin(left))
        if (gain := sum(whole[sense] for sense in affected) - left[node]) > explained:
            best = whole | {sense: float(excess[sense][1][node]) for sense in affected}
            suspect, explained = (node, turned), float(gain)
    rest = sum(best.values())
    # Offsets creep, so a turned node costs only as much as other evidence bears out. A crack beside a node looks
    # much like its misreading, which therefore costs the whole price: a watch.
    borne_out = 2 * rest if suspect and suspect[1] else price
    return Total(rest + min(explained, price, borne_out), best, suspect, explained)
