"""Model updating: the beam's properties that best give the baseline's modes, and which of its modes those are."""

import random
from dataclasses import dataclass, replace

import numpy as np

from edge_agent.pipeline.detection.location.beam import ACROSS, UP, Beam, Probes, Properties
from firmware_bridge.samples import Bools, Floats, Ints

# The median of each property over common decks, and the factor of one standard deviation.
_PRIORS = {
    "first_hz": (110.0, 1.7),  # over the longest span in metres
    "gyration": (0.6, 1.25),
    "torsion": (0.5, 4.0),
    "lateral": (5.0, 6.0),
    "restraint": (0.2, 3.0),  # this and the supports are of a usual span
    "end_lateral": (30.0, 4.0),
    "pier_lateral": (5.0, 4.0),
    "height_m": (0.025, 2.0),  # times the longest span
}
_SUPPORT, _SUPPORT_FACTOR, _EACH_SUPPORT_FACTOR, _EACH_SPAN_FACTOR, _COUPLING = 80.0, 3.0, 1.25, 1.1, 0.3
_USUAL_SPAN_M = 30.0  # the ground and the track are as stiff under a short deck, which is itself far stiffer
# How closely a beam can give a real deck's log frequencies and unit shapes: before it is fitted, and after.
_ROUGH, _CLOSE = (0.1, 0.2), (0.02, 0.06)
_UNPAIRED = 16.0  # as a chi-square: a mode that is further off belongs to a member, or to no beam
_ROUNDS, _DRAWS, _STARTS, _MOST_STARTS = 3, 64, 2, 6
_SCHEDULE = np.geomspace(_ROUGH, _CLOSE, 6)[[0, 1, 2, 3, 4, 5, 5, 5]]  # the errors of each step
_MODES_PER_SPAN = 12


@dataclass(frozen=True)
class Measured:
    """The baseline's modes, on the channels of one deck."""

    frequency_hz: Floats
    shapes: Floats  # modes by probes
    nodes: Ints  # by probe
    folding_hz: Floats  # by mode, half the rate where it may be an alias, and infinite elsewhere


@dataclass(frozen=True)
class Fit:
    properties: Properties
    probes: Probes
    paired: Ints  # the measured modes that the beam has
    partners: Ints  # and the beam's number for each
    folding_hz: Floats  # of the paired modes
    cost: float


def folded(hz: Floats, folding_hz: Floats) -> Floats:
    return np.minimum(hz, np.abs(2 * folding_hz - hz) + 1e-9)


def fit_beams(beam: Beam, mountings: list[Probes], measured: Measured, count: int) -> list[Fit]:
    """The best beam, and then others that the modes allow as well. `mountings` are the ways the axes may lie.

    Those are refined towards random priors, which samples what the modes leave open (randomised maximum likelihood).
    """
    unknowns = len(_PRIORS) + 1 + 2 * len(beam.supports_m)
    if not len(measured.frequency_hz):
        none = np.zeros(0, int)
        return [Fit(_properties(beam, np.zeros(unknowns)), mountings[0], none, none, np.zeros(0), 0.0)] * count
    rng = random.Random(0)  # numpy's would add 2.5 MB to the agent

    def normal(rows: int) -> Floats:
        return np.reshape([rng.gauss() for _ in range(rows * unknowns)], (rows, unknowns))

    def search(ways: list[Probes]) -> tuple[Fit, Floats, "_Problem"]:
        """Draws from the priors, and refines the best by Gauss-Newton."""
        problems, fits = [_Problem(beam, probes, measured) for probes in ways], list[tuple[Fit, Floats, _Problem]]()
        best: Floats = np.zeros(unknowns)
        for turn in range(_ROUNDS):
            # Later rounds keep half of the best fit, and so look for the kinds of mode that it has missed.
            drawn = (normal(_DRAWS) < (0 if turn else np.inf)) & (np.arange(unknowns) < len(_PRIORS) + 2)
            starts = []
            for draw in np.where(drawn, normal(_DRAWS), best):
                draw[0] = 0
                modes = _lowest_modes(beam, draw)
                starts += [(*problem.start(draw, *modes), problem) for problem in problems]
            starts.sort(key=lambda start: start[0])
            for tried, (_, draw, problem) in enumerate(starts[:_MOST_STARTS], 1):
                fits.append((*problem.refine(draw, 0 * draw), problem))
                fit, best, problem = min(fits, key=lambda each: each[0].cost)
                # A mode that is left over is a member's, or shows that this is the wrong beam.
                if tried >= _STARTS and len(fit.paired) == len(measured.frequency_hz):
                    break
        # The nodes' height can stand in for coupling of the other sign, which no small step leads to.
        other = best * np.r_[np.ones(len(_PRIORS) - 1), 0, -1, np.ones(unknowns - len(_PRIORS) - 1)]
        return min(*fits, (*problem.refine(other, 0 * other), problem), key=lambda each: each[0].cost)

    fit, best, problem = search(mountings)
    if len(fit.paired) < len(measured.frequency_hz):  # or `across_m` was counted to the right
        mirrored = search(
            [replace(way, signs=np.where(way.directions == ACROSS, -1, 1) * way.signs) for way in mountings]
        )
        fit, best, problem = mirrored if len(mirrored[0].paired) > len(fit.paired) else (fit, best, problem)
    others = [problem.refine(best, prior)[0] for prior in normal(count - 1)]
    return [fit, *(other if np.array_equal(other.paired, fit.paired) else fit for other in others)]


def _properties(beam: Beam, draw: Floats) -> Properties:
    """`draw` is in standard deviations of the priors."""
    named = {name: median * factor**z for (name, (median, factor)), z in zip(_PRIORS.items(), draw, strict=False)}
    coupling, support, *each = draw[len(_PRIORS) :]
    supports, spans = np.split(np.array(each), [len(beam.supports_m)])
    found = Properties(
        **named,
        coupling=0.9 * np.tanh(_COUPLING * coupling),
        supports=_SUPPORT * _SUPPORT_FACTOR**support * _EACH_SUPPORT_FACTOR**supports,
        spans=_EACH_SPAN_FACTOR**spans,
    )
    longer = beam.longest_m / _USUAL_SPAN_M
    found = replace(found, restraint=found.restraint / longer, supports=found.supports * longer)
    return replace(found, first_hz=found.first_hz / beam.longest_m, height_m=found.height_m * beam.longest_m)


def _lowest_modes(beam: Beam, draw: Floats) -> tuple[Floats, Floats, float]:
    properties, count = _properties(beam, draw), _MODES_PER_SPAN * (len(beam.supports_m) - 1)
    squares, vectors = beam.modes(properties)
    return np.sqrt(np.abs(squares[:count])) / (2 * np.pi), vectors[:, :count], properties.height_m


def _unit(rows: Floats) -> Floats:
    units: Floats = rows / (np.linalg.norm(rows, axis=-1, keepdims=True) + 1e-30)
    return units


class _Problem:
    def __init__(self, beam: Beam, probes: Probes, measured: Measured) -> None:
        self._beam, self._probes, self._rows = beam, probes, beam.readings(probes)
        self._measured, self._shapes = measured, _unit(measured.shapes)
        self._level: Bools = probes.directions != UP
        # Probes by parts that share a sign: all vertical axes, and then each node's level ones.
        self._parts = np.eye(measured.nodes.max() + 2)[np.where(self._level, measured.nodes + 1, 0)]

    def start(self, draw: Floats, hz: Floats, vectors: Floats, height_m: float) -> tuple[float, Floats]:
        """The cost of a draw at its best stiffness, which scales all frequencies alike; and that draw."""
        sizes = np.linspace(-3, 3, 49)
        scaled_hz = _PRIORS["first_hz"][1] ** sizes[:, None, None] * hz
        costs = self._costs(scaled_hz, self._read(vectors, height_m), None, _ROUGH)
        totals = costs.min(axis=2).clip(max=_UNPAIRED).sum(axis=1) + sizes**2
        return totals.min() + draw @ draw / 4, np.r_[sizes[totals.argmin()], draw[1:]]

    def refine(self, draw: Floats, prior: Floats) -> tuple[Fit, Floats]:
        signs = None
        for errors in _SCHEDULE:
            hz, shapes = self._modes(draw)
            paired, partners, _ = _pair(self._costs(hz, shapes, signs, errors))
            signs = self._signs(self._shapes[paired] * shapes[partners])
            miss = self._miss(hz, shapes, signs, (paired, partners), errors)
            nudged = [self._modes(draw + 1e-4 * step) for step in np.eye(len(draw))]
            slopes = (np.array([self._miss(*m, signs, (paired, partners), errors) for m in nudged]) - miss) / 1e-4
            step = np.linalg.solve(slopes @ slopes.T + np.eye(len(draw)), slopes @ miss + draw - prior)
            draw = draw - step / max(np.abs(step).max(), 1)
        assert signs is not None
        paired, partners, cost = _pair(self._costs(*self._modes(draw), signs, _CLOSE))
        properties, folding_hz = _properties(self._beam, draw), self._measured.folding_hz[paired]
        probes = replace(self._probes, signs=self._probes.signs * signs)
        return Fit(properties, probes, paired, partners, folding_hz, cost + float(draw @ draw)), draw

    def _read(self, vectors: Floats, height_m: float) -> Floats:
        return _unit(((self._rows[0] - height_m * self._rows[1]) @ vectors).T)

    def _modes(self, draw: Floats) -> tuple[Floats, Floats]:
        hz, vectors, height_m = _lowest_modes(self._beam, draw)
        return hz, self._read(vectors, height_m)

    def _costs(self, hz: Floats, shapes: Floats, signs: Floats | None, errors: Floats | tuple[float, float]) -> Floats:
        """Chi-squares, measured by beam modes. Until the signs are known, each node may face either way."""
        measured, products = self._measured, self._shapes[:, None] * shapes
        alike = np.abs(products @ self._parts).sum(axis=2) if signs is None else np.abs(products @ signs)
        off = np.log(folded(hz, measured.folding_hz[:, None]) / measured.frequency_hz[:, None])
        # Traffic rings the low modes best, so of two that fit alike the lower is meant.
        order = 2 * np.log1p(np.arange(len(shapes)) / (len(self._beam.supports_m) - 1))
        costs: Floats = (off / errors[0]) ** 2 + 2 * (1 - alike) / errors[1] ** 2 + order
        return costs

    def _signs(self, products: Floats) -> Floats:
        """From measured times modelled shapes. Where the modes do not tell, a node faces as the others do."""
        columns, margin = products @ self._parts, _CLOSE[1] ** 2
        # The sign of each mode is unknown too, so the agreement is a matrix of rank one.
        leading = np.linalg.eigh(columns.T @ columns).eigenvectors[:, -1]
        votes = np.sign(columns @ leading) @ columns * np.copysign(1, leading[0])
        facing = np.copysign(1, votes[1:] + margin * np.copysign(1, votes[1:].sum() + margin))
        signs: Floats = self._parts @ np.r_[1, facing]
        return signs

    def _miss(self, hz: Floats, shapes: Floats, signs: Floats, pairs: tuple[Ints, Ints], errors: Floats) -> Floats:
        (paired, partners), measured = pairs, self._measured
        found, wanted = shapes[partners] * signs, self._shapes[paired]
        found *= np.sign(np.sum(found * wanted, axis=1, keepdims=True))
        off = np.log(folded(hz[partners], measured.folding_hz[paired]) / measured.frequency_hz[paired])
        return np.concatenate([off / errors[0], (found - wanted).ravel() / errors[1]])


def _pair(costs: Floats) -> tuple[Ints, Ints, float]:
    """The best pair first. Also gives the cost of all measured modes."""
    left, pairs = costs.copy(), []
    while left.min() < _UNPAIRED:
        measured, modelled = np.unravel_index(left.argmin(), left.shape)
        pairs.append((measured, modelled))
        left[measured] = left[:, modelled] = np.inf
    paired, partners = np.array(sorted(pairs), int).reshape(-1, 2).T
    return paired, partners, float(costs[paired, partners].sum() + _UNPAIRED * (len(costs) - len(paired)))
