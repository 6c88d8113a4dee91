"""What a change at one place of a fitted beam does to the features of each sense.

Such a change alters a few springs, so Woodbury's identity gives the new flexibility exactly. The new modes follow from
that in the space of the lowest old ones, and one step of inverse iteration puts the kink into their shapes.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from edge_agent.pipeline.detection.location.beam import UP, Beam, Probes
from edge_agent.pipeline.detection.location.decks import Deck
from edge_agent.pipeline.detection.location.updating import folded
from edge_agent.pipeline.features.reading import Sense
from edge_agent.pipeline.features.senses import Senses
from edge_agent.pipeline.layout import Layout
from firmware_bridge.samples import GRAVITY_M_S2, Floats

ELEMENTS_PER_SPAN = 20
_OTHER_LOSS = 0.5  # a section loses this share as much in torsion and sway as in vertical bending
_SPARE_MODES = 8
_LEAST_COSINE = 0.3  # between a changed shape and the old one
_LOAD_LENGTHS = 0.15, 0.25, 0.4, 0.7, 1.5  # standard deviations, in longest spans
_LANES, _LANE_SPREADS = np.linspace(-0.8, 0.8, 33), (0, 0.2, 0.4, 0.7)  # in half widths
_LEAST_ROTATION_MAC = 0.9


@dataclass(frozen=True)
class Springs:
    """The first two are those of the two edges."""

    strains: Floats  # springs by the beam's modes
    stiffness: Floats


class Signatures:
    def __init__(self, deck: Deck, senses: Senses, channels: int) -> None:
        self.deck, self._senses, self.channels = deck, senses, channels
        self.beam = beam = Beam(deck.supports_m, deck.half_width_m, ELEMENTS_PER_SPAN)
        self.middles_m = (beam.joints_m[1:] + beam.joints_m[:-1]) / 2
        self._squares, self._vectors = beam.modes(deck.fit.properties)
        self._motion, self._slope = self.rows(deck.fit.probes)
        # Forces on the modes of a unit line load on each element: on the centre line, and what it adds on an edge.
        self._line_loads = self._fields(beam.line(self.middles_m)[0] * np.diff(beam.joints_m)[:, None])[:2]
        usual = np.zeros(channels)
        if senses.rotation:
            usual[senses.rotation.channels] = senses.rotation.shape
        self._usual_rotation = usual[deck.columns]
        self._traffic = self._fit_traffic()

    def rows(self, probes: Probes) -> Floats:
        """Motion and slope: 2 by probes by the beam's modes."""
        motion, slope = self.beam.readings(probes) @ self._vectors
        return np.array([motion - self.deck.fit.properties.height_m * slope, slope])

    def section(self, element: int, bending_only: bool = False) -> Springs:
        """Open girders lose stiffness in twist and sway too. A box or a braced deck may lose it in bending alone."""
        properties, length_m = self.deck.fit.properties, np.diff(self.beam.joints_m)[element]
        ei, torsion, _ = self.beam.rigidities(properties)
        ei *= properties.spans[element // ELEMENTS_PER_SPAN]
        value, slope = np.diff(self.beam.line(self.beam.joints_m[element : element + 2]), axis=1)[:, 0]
        (rise, edge, sway), twist = self._fields(slope), self._fields(value)[1]
        stiffness = np.array([ei / 2, ei / 2, ei * properties.lateral, torsion]) / length_m
        if bending_only:
            return Springs(np.array([rise, rise]), stiffness[:2])
        return Springs(np.array([rise - edge, rise + edge, sway, twist]), stiffness)

    def support(self, number: int) -> Springs:
        rise, edge, sway = self._fields(self.beam.at_supports[0, number])
        springs = self.beam.rigidities(self.deck.fit.properties)[2][:, number]
        return Springs(np.array([rise - edge, rise + edge, sway]), springs * [0.5, 0.5, 1])

    def bearing(self, number: int) -> Springs:
        """In units of EI / L, whatever restraint the bearing has."""
        rise, edge, _ = self._fields(self.beam.at_supports[1, number])
        ei = self.beam.rigidities(self.deck.fit.properties)[0]
        return Springs(np.array([rise - edge, rise + edge]), np.full(2, ei / self.beam.longest_m / 2))

    def changes(self, springs: Springs, gains: Floats) -> dict[Sense, Floats]:
        """By change and feature; NaN for features that the beam lacks.

        `gains`, changes by the two edges, is the share by which each edge's spring stiffens.
        """
        deck, found = self.deck, dict[Sense, Floats]()
        if modes := self._senses.modes:
            hz, shapes = self.shapes(springs, gains, self._motion[:0])
            hz = folded(hz, deck.fit.folding_hz)
            found["modes"] = np.full((len(gains), len(modes.tracked_hz)), np.nan)
            found["modes"][:, deck.modes] = np.log(hz[1:] / hz[0])
            turns = np.full((*found["modes"].shape, self.channels), np.nan)
            turns[:, deck.modes[:, None], deck.columns] = shapes[1:] - shapes[0]
            found["shapes"] = turns.reshape(len(gains), -1)
        if rotation := self._senses.rotation:
            shares = np.full((len(gains) + 1, len(deck.columns)), np.nan)
            if self._traffic is not None:
                slopes, usual = self._slopes(springs, gains, self._traffic), self._usual_rotation
                shares = np.einsum("cpt,ct->cp", slopes, usual @ slopes)
                shares *= usual @ usual / (shares @ usual)[:, None]
            found["rotation"] = self._by_channel(shares[1:] - shares[0])[:, rotation.channels]
        return found

    def shapes(self, springs: Springs, gains: Floats, further: Floats) -> tuple[Floats, Floats]:
        """What the paired modes become, after what they were: frequencies, and shapes at the baseline's scale.

        The shapes are at the deck's probes, and then at the `further` rows of motion.
        """
        modes, deck, kept = self._senses.modes, self.deck, self.deck.fit.partners.max(initial=0) + _SPARE_MODES
        assert modes
        (bent, softening), rows = self._softening(springs, gains), np.vstack([self._motion, further])
        low, flexible = bent[:, :kept], 1 / self._squares[:kept]
        inverses, weights = np.linalg.eigh(np.diag(flexible) - low.T @ softening @ low)
        heirs = np.abs(weights[:, deck.fit.partners]).argmax(axis=2)
        inverses, weights = np.take_along_axis(inverses, heirs, 1), np.take_along_axis(weights, heirs[:, None], 2)
        shapes = ((rows[:, :kept] * flexible - rows @ bent.T @ softening @ low) @ weights).swapaxes(1, 2)
        own, usual = shapes[:, :, : len(deck.columns)], modes.shapes[modes.tracked][deck.modes][:, deck.columns]
        # A shape that has turned nearly at right angles to the old one would have no bound at this scale.
        along, lengths = np.sum(own * own[0], axis=2), np.linalg.norm(own, axis=2)
        along = np.copysign(np.maximum(np.abs(along), _LEAST_COSINE * lengths * lengths[0]), along)
        scales = np.sum(own[0] * usual, axis=1) / along
        return 1 / np.sqrt(inverses.clip(1e-12)) / (2 * np.pi), shapes * scales[:, :, None]

    def sag(self, springs: Springs, gains: Floats) -> Floats:
        """The tilt that the deck's own weight then adds, in mrad by change and channel."""
        slopes = self._slopes(springs, gains, -GRAVITY_M_S2 * self._line_loads[0].sum(axis=0)[:, None])[:, :, 0]
        return self._by_channel(1000 * (slopes[1:] - slopes[0]))

    def tilts_per_strain(self, springs: Springs) -> Floats:
        """By channel, in mrad, when both edges are forced through one unit, and when they are forced opposite ways."""
        strains = np.array([[1, 1], [-1, 1]]) @ springs.strains[:2] / 2
        bent = strains / self._squares
        return self._by_channel(1000 * bent @ self._slope.T / np.sum(bent * strains, axis=1, keepdims=True))

    def _fields(self, rows: Floats) -> Floats:
        """Rows of one field's coordinates, as rows of the modes for each of the three fields."""
        found: Floats = rows @ self._vectors.reshape(3, -1, len(self._squares))
        return found

    def _by_channel(self, by_probe: Floats) -> Floats:
        found, level = np.full((len(by_probe), self.channels), np.nan), self.deck.fit.probes.directions != UP
        found[:, self.deck.columns[level]] = by_probe[:, level]
        return found

    def _softening(self, springs: Springs, gains: Floats) -> tuple[Floats, Floats]:
        """B and G, where the flexibility is the old one less B' G B. The first G is of no change."""
        gains = np.vstack([[0, 0], gains])
        others = np.repeat(_OTHER_LOSS * gains.mean(axis=1, keepdims=True), len(springs.stiffness) - 2, axis=1)
        added = (np.hstack([gains, others]) * springs.stiffness)[:, :, None] * np.eye(len(springs.stiffness))
        bent = springs.strains / self._squares
        return bent, np.linalg.solve(np.eye(len(bent)) + added @ (bent @ springs.strains.T), added)

    def _slopes(self, springs: Springs, gains: Floats, forces: Floats) -> Floats:
        """Under static forces on the modes: before and after each change, by probe and load."""
        bent, softening = self._softening(springs, gains)
        slopes: Floats = self._slope / self._squares @ forces - self._slope @ bent.T @ softening @ (bent @ forces)
        return slopes

    def _fit_traffic(self) -> Floats | None:
        """Forces on the modes, moment by moment, of a moving load that gives the baseline's slow rotation."""
        if (usual := self._usual_rotation) @ usual < _LEAST_ROTATION_MAC:
            return None
        best, found, beam = _LEAST_ROTATION_MAC, None, self.beam
        lanes = (_LANES[:, None, None] + np.outer(_LANE_SPREADS, [-1, 1])).reshape(-1, 2)
        # A load in lane y tilts by centre + y edge, so products of its tilts are sums of four, with these weights.
        weights = np.sum(lanes[:, :, None] ** [0, 1, 1, 2], axis=1)
        for length_m in np.array(_LOAD_LENGTHS) * beam.longest_m:
            centres_m = np.arange(beam.supports_m[0] - length_m, beam.supports_m[-1] + length_m, length_m / 2)
            centre, edge = np.exp(-0.5 * ((centres_m[:, None] - self.middles_m) / length_m) ** 2) @ self._line_loads
            tilts = np.array([centre, edge]) @ (self._slope / self._squares).T
            shares = weights @ np.einsum("atp,bt->abp", tilts, tilts @ usual).reshape(4, -1)
            macs = (shares @ usual) ** 2 / (np.vecdot(shares, shares) + 1e-300) / (usual @ usual)
            if macs.max() > best:
                best, found = macs.max(), np.vstack([centre + at * edge for at in lanes[macs.argmax()]]).T
        return found


def signatures_of(decks: Iterable[Deck], layout: Layout, senses: Senses) -> list[Signatures]:
    return [Signatures(deck, senses, len(layout.channels)) for deck in decks]
