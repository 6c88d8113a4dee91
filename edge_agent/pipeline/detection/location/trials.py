"""The changes that are tried against the evidence: each kind at each place, in a range of sizes."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np

from edge_agent.pipeline.detection.location.signatures import ELEMENTS_PER_SPAN, Signatures
from edge_agent.pipeline.features.reading import Sense
from edge_agent.pipeline.messages import Place
from firmware_bridge.samples import Floats

_SIZES = 0, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95
_LOSSES = np.array(list(product(_SIZES, repeat=2)))  # of each edge's stiffness
_EVEN = np.c_[_SIZES[1:], _SIZES[1:]]
_ADDED = 0.25, 0.5, 1, 2, 4, 8, 30  # restraint, in EI / L, at both edges or at one
_RESTRAINTS: Floats = np.array([[a * size, b * size] for a, b in ((1, 1), (1, 0), (0, 1)) for size in _ADDED])
_SMALL, _MOST_PLACES = 0.3, 48
# Standard deviations. A support may settle and lean, far or a little. A seized bearing bends the deck as it warms.
_SETTLEMENT_M, _LEAN_RAD, _A_LITTLE, _BEARING_RAD = 0.01, 0.005, 0.1, 0.001


@dataclass(frozen=True)
class Trials:
    """One change at one place, in several sizes."""

    place: Place
    changes: dict[Sense, Floats]  # trials by features
    tilts: Floats  # trials by 2 by channels: patterns in mrad, each times a standard normal number
    losses: Floats  # trials by the two edges: the share of stiffness that is lost, or a bearing's added restraint

    @property
    def chances(self) -> Floats:
        """Before the evidence. A change is as likely to be even across the deck as to be one-sided."""
        even = (self.losses[:, 0] == self.losses[:, 1]).astype(int)
        chances: Floats = 1 / np.bincount(even)[even]
        return chances


def trials_of(deck: Signatures) -> Iterator[Trials]:
    beam = deck.beam
    for element, (from_m, to_m) in enumerate(pairwise(beam.joints_m.tolist())):
        for bending_only, losses in (False, _LOSSES[1:]), (True, _EVEN):
            section = deck.section(element, bending_only)
            # The reference of tilt follows a small change within days, so any share of the sag may be left.
            sags = deck.sag(section, -losses)[:, None] * [[1], [0]]
            yield Trials(Place(from_m, to_m, "stiffness"), deck.changes(section, -losses), sags, losses)
    for number, at_m in enumerate(beam.supports_m):
        beside = np.clip(number * ELEMENTS_PER_SPAN + np.array([-1, 1]), 0, len(beam.joints_m) - 1)
        from_m, to_m = ((at_m + beam.joints_m[beside]) / 2).tolist()
        support, losses = deck.support(number), np.tile(_LOSSES, (2, 1))
        moves = deck.tilts_per_strain(support) * [[_SETTLEMENT_M], [_LEAN_RAD * beam.half_width_m]]
        moves = np.repeat([moves, _A_LITTLE * moves], len(_LOSSES), axis=0)
        yield Trials(Place(from_m, to_m, "support"), deck.changes(support, -losses), moves, losses)
        bearing = deck.bearing(number)
        moves = np.tile(deck.tilts_per_strain(bearing) * [[_BEARING_RAD], [0]], (len(_RESTRAINTS), 1, 1))
        yield Trials(Place(from_m, to_m, "bearing"), deck.changes(bearing, _RESTRAINTS), moves, _RESTRAINTS)


def placed_directions(decks: list[Signatures]) -> dict[Sense, Floats]:
    """What a small change at each place does, for the rule: places by features, with 0 for what the beam lacks."""
    changes = []
    for deck in decks:
        step = 1 + len(deck.middles_m) * len(decks) // _MOST_PLACES
        for element in range(step // 2, len(deck.middles_m), step):
            changes += [deck.changes(deck.section(element, kind), np.full((1, 2), -_SMALL)) for kind in (False, True)]
        for number in range(len(deck.beam.supports_m)):
            changes += [deck.changes(deck.support(number), np.full((1, 2), -_SMALL))]
            changes += [deck.changes(deck.bearing(number), np.ones((1, 2)))]
    senses = changes[0] if changes else {}
    return {sense: np.nan_to_num(np.vstack([change[sense] for change in changes])) for sense in senses}
