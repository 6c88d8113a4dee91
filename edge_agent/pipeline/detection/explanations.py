"""The table of explanations: what may move the residuals, in which directions, how far, and how seldom.

Prices are in nats: minus the log of a row's prior odds. A new kind of trouble is a new row.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from edge_agent.pipeline.detection.baseline import Baseline
from edge_agent.pipeline.detection.conditions import Conditions, Covariates
from edge_agent.pipeline.detection.onsets import Onset
from edge_agent.pipeline.detection.stack import Stack
from edge_agent.pipeline.features.reading import Sense
from edge_agent.pipeline.features.senses import Senses
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.messages import Fault
from firmware_bridge.samples import Bools, Floats

MOST_DIRECTIONS = 4
_DRAWS, _TILT_DRAWS = 256, 72
_NEW_ERROR, _SURE_LEAP = 0.3, 2.0  # the share of a thermometer's error that may be new with no leap; a leap, in nats
_NAMED_GAIN = 0.13  # a smaller one may be the ground's doing, even where the baseline showed none of that


@dataclass(frozen=True)
class Change:
    """How the bridge may move one sense, by any amount."""

    directed: float = np.inf  # the price of a move in one of the `damage_directions`
    anyhow: float = np.inf  # and in any direction
    traffic: float = 1.0  # the factor by which new traffic may widen its variance, at no price


BRIDGE: dict[Sense, Change] = {
    "modes": Change(0, 5),
    "shapes": Change(anyhow=3, traffic=2.5),
    "rotation": Change(anyhow=3, traffic=3),
    "predictor": Change(anyhow=0),
    "slow": Change(anyhow=2),
    "tilt": Change(2, 4),
    "lean": Change(1, 2),
    "gravity": Change(),
}


class Misread(NamedTuple):
    """A fault that no row foresees, such as a new filter in a node. It can move the shapes as any damage would."""

    price: float  # so shapes and rotation alone are a watch, and no alarm
    # Damage moves other senses too. Shapes whose odds are `beyond` so many `times` theirs no longer add to them.
    beyond: float
    times: float


MISREAD = Misread(6, 14, 3)
MISREADINGS = "gain", "delay", "axes"  # the rows that foresee such a fault
# By window: a stray pole's distance, its price, and the further price if it stands for a mode that was never missed.
STRAYS = (0.3, 7.5, 6), (0.3, 15, 6), (0.02, 6, 0), (0.02, 6, 0), (0.02, 6, 0), (0.045, 4.5, 0)
COINCIDENCE = 2.0  # the further price of a sensor's fault that would have begun just when the frequencies fell


@dataclass(frozen=True)
class Row:
    """It moves the stacked residuals by `mean`, and by a standard normal amount in each of its directions."""

    name: str
    price: float
    directions: Floats
    mean: Floats | float = 0.0
    sudden: float = 0.0  # the further price of making a step
    bridge: bool = False
    one_way: bool = False  # it explains nothing that goes against its mean
    fault: Fault | None = None
    named_from: float = 0.0  # the size from which the fault is named; a smaller one is only allowed for
    units: Floats = field(default_factory=lambda: np.zeros(0))  # of that size, along the first directions

    @property
    def trouble(self) -> str:
        """The same for all rows that tell of one thing."""
        return f"{self.fault.kind} of {self.fault.node}" if self.fault else self.name


@dataclass(frozen=True)
class RowTable:
    """The rows, and their fields as arrays that begin with rows."""

    rows: list[Row]
    directions: Floats
    means: Floats
    prices: Floats
    bridge: Bools
    one_way: Bools

    @classmethod
    def of(cls, rows: list[Row], stack: Stack) -> "RowTable":
        directions, means = np.zeros((len(rows), MOST_DIRECTIONS, stack.size)), np.zeros((len(rows), stack.size))
        for at, row in enumerate(rows):
            directions[at, : len(row.directions)], means[at] = row.directions, row.mean
        bridge, one_way = np.array([(row.bridge, row.one_way) for row in rows], bool).reshape(-1, 2).T
        return cls(rows, directions, means, np.array([row.price + row.sudden for row in rows], float), bridge, one_way)

    def __add__(self, other: "RowTable") -> "RowTable":
        _, *arrays = zip(vars(self).values(), vars(other).values(), strict=True)
        return RowTable(self.rows + other.rows, *map(np.concatenate, arrays))


def damage_directions(senses: Senses, layout: Layout) -> list[Floats]:
    """Draws by features, for each of the `DIRECTED` senses.

    A local loss lowers each mode by its squared curvature there, from nothing at a node of the mode to the most at its
    crest, and often spares modes of another kind. It may spare all but the first bending mode, which is one of the
    lowest two. A loss throughout lowers all alike. A seized bearing raises them, and an alias may move either way.
    A support that moves tilts each node about one axis, by more the nearer it is.
    """
    # The additive recurrence of square roots of primes fills the cube evenly, and is the same in every release.
    steps = np.sqrt([2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53])
    phases, draws = np.outer(np.arange(1, _DRAWS + 1), steps) % 1, np.arange(_DRAWS)[:, None]
    may_alias = senses.modes.may_alias[senses.modes.tracked] if senses.modes else np.zeros(0, bool)
    own = phases[:, : len(may_alias)]
    falls = np.where(
        draws % 10 == 1, 1 - draws / _DRAWS * own / 2, np.sin(2 * np.pi * own) ** np.where(draws % 2, 2, 10) + 1e-3
    )
    falls = np.where(draws % 10 == 2, np.where(np.arange(len(may_alias)) == draws // 10 % 2, 1, falls / 8), falls)
    falls *= np.where(may_alias & (phases[:, -1:] > 0.5), -1, 1) * np.where(draws % 10 == 0, -1, 1)
    axes = np.concatenate([np.arange(width) for width in layout.widths])
    shares = 1.25 * phases[:, layout.node_numbers % len(steps)] - 0.25
    # One node that tilts alone is as likely to have been turned, and is left to other rows.
    by_node = np.sort(np.abs(shares[:, layout.first_columns]), axis=1)
    shared = by_node[:, -min(2, len(layout.nodes))] > by_node[:, -1] / 4
    tilts = (shares * (axes == draws % 3) * (-1) ** draws)[shared][:_TILT_DRAWS]
    return [-falls, tilts, tilts]


def sensor_rows(baseline: Baseline, layout: Layout, stack: Stack, up: Floats) -> Iterator[Row]:
    """`up` is each channel's share of gravity at its node."""
    senses, channels = baseline.senses, np.eye(len(layout.channels))
    misread = _Misreading(baseline, layout, stack, up)
    if senses.modes and len(layout.nodes) == 1:
        alike = stack.vector({"modes": np.ones((1, len(senses.modes.tracked_hz)))})
        yield Row("clock", 4, 0.002 * alike)  # its rate is measured from its time stamps, so little is left
    for number, (node, columns) in enumerate(layout.nodes.items()):
        whole = misread.gain(channels[columns].sum(axis=0))
        parts = [(None, whole)] if len(columns) > 1 else []
        for channel, gain in parts + [(layout.channels[at], misread.gain(channels[at])) for at in columns]:
            least = max(_NAMED_GAIN, misread.by_ground(gain))
            for size, price in (0.04, 4.0), (0.4, 7.0):
                fault = Fault(node, channel, "gain", "its vibration reads {:+.0%} beside the other sensors'")
                yield Row("gain", price, size * gain[None], fault=fault, named_from=least, units=np.array([size]))
        if senses.modes:
            yield Row("delay", 6, 0.1 * misread.delay(columns)[None])
        if node not in layout.triaxial or not up[columns].any():
            continue
        turns, length = misread.turns(columns), stack.vector({"gravity": 1000 * np.eye(len(layout.nodes))[number]})
        level = misread.gain(channels[columns].T @ (1 - up[columns] ** 2))
        across = np.linalg.svd(up[columns][None]).Vh[1:] @ channels[columns]
        leans, tilts = stack.vector({"lean": across}), stack.vector({"tilt": across})
        # Gravity hardly shows a turn about the vertical, so what the vibration shows of a turn is a row of its own.
        yield Row("axes", 4, np.vstack([turns * [[0.03], [0.03], [0.06]], 0.03 * whole]))
        yield Row("axes", 6, np.vstack([turns * [[0.2], [0.2], [1]], level]))
        turned = Fault(node, None, "orientation", "gravity has turned by {:.1f} mrad, and nothing else has changed")
        for mrad, price in (0.6, 6.5), (6.0, 8), (20.0, 8), (100.0, 8), (1000.0, 8):
            yield Row("turn", price, mrad * tilts, fault=turned, named_from=2, units=np.full(2, mrad))
        replaced = Fault(node, None, "orientation", "gravity has turned by {:.1f} mrad, and has another length")
        yield Row(
            "replaced", 6, np.vstack([30 * tilts, 0.03 * length]), fault=replaced, named_from=2, units=np.full(2, 30)
        )
        longer = Fault(node, None, "gain", "gravity reads {:+.1%} from its usual length")
        for size, price in (0.003, 5), (0.05, 9):
            yield Row("offset", price, size * length[None], fault=longer, named_from=0.01, units=np.array([size]))
        crept = Fault(node, None, "orientation", "gravity has crept by {:.1f} mrad, and nothing else has changed")
        for mrad in 6.0, 40.0:
            yield Row("creep", 5, mrad * leans, fault=crept, named_from=2, units=np.full(2, mrad))
        # A support that has softened lets the node on it lean, and move more: up and down, and often sideways too.
        vertical = misread.gain(channels[columns].T @ up[columns] ** 2)
        sides = [misread.gain(channels[at]) for at in columns if up[at] ** 2 < 0.5]
        for more, side in product((0.15, 0.35, 0.8), sides) if senses.modes else ():
            directions = np.vstack([5 * tilts, more / 3 * vertical, more / 2 * side])
            yield Row("support", 2, directions, more * (vertical + side / 2), bridge=True)
        # Where two nodes read gravity much alike, to exchange them is to lean.
        exchanged = Fault(node, None, "orientation", "it seems to have changed places with another node")
        for other in list(layout.triaxial.values())[: list(layout.triaxial).index(node)]:
            apart_mrad = 1000 * (up[other] - up[columns]) @ (channels[columns] - channels[other])
            if (size_mrad := np.linalg.norm(apart_mrad)) < 500:
                opposed = 0.07 * size_mrad * (across - across[:, columns] @ channels[other])
                moves = stack.vector({"tilt": np.vstack([0.7 * apart_mrad, 0.3 * apart_mrad, opposed])})
                yield Row("exchange", 4, moves[1:], moves[0], fault=exchanged)


def stray_rows(baseline: Baseline, stack: Stack, size: float, price: float, further: float) -> Iterator[Row]:
    """Another pole is taken for a mode: in one segment it may lie anywhere, and for days on end, near.

    Only the first bending mode may fall by itself.
    A far pole is taken only when the mode's own is missing, which some modes seldom or never were in a whole year.
    """
    bending = _bending(baseline, stack)
    shortness = baseline.conditions.coverage.shortness if baseline.conditions else 1
    seldom = (1 - shortness) / (1 + baseline.longest_misses) ** 2
    for at in np.flatnonzero(~bending):
        yield Row("stray", price + further * seldom[at], size * stack.vector({"modes": np.eye(len(bending))[at, None]}))


def load_rows(baseline: Baseline, stack: Stack) -> Iterator[Row]:
    """One segment may show only the loaded bridge, which is heavier, as when a train's axles cancel its ring-down."""
    for at in np.flatnonzero(_bending(baseline, stack)):
        fall = -stack.vector({"modes": np.eye(len(stack.at["modes"]))[at]})
        yield Row("load", 10, 0.015 * fall[None], 0.025 * fall, one_way=True)


def _bending(baseline: Baseline, stack: Stack) -> Bools:
    """By mode, whether it may be the first bending mode. That is one of the lowest two, and a beam tells which."""
    count, placed = len(stack.at["modes"]), baseline.placed.get("modes")
    falls = np.ones(count) if placed is None else np.maximum(-placed, 0).sum(axis=0)
    bending: Bools = (np.arange(count) < 2) & (falls >= falls[:2].max(initial=0) / 2)
    return bending


def thermometer_rows(
    conditions: Conditions,
    now: Covariates | None,
    read: Floats,
    slopes: Floats,
    tilt_per_c: Floats,
    step: Onset | None,
    rise_pace: float,
) -> Iterator[Row]:
    """The deck is at another of the temperatures that the baseline saw, and one that suits the season.

    `read` are the terms as the thermometer gave them, and `slopes` are those of the `Residuals`.
    """
    climate = conditions.climate
    assert climate
    if now and not now.weather:
        # The terms are known to be unknown, but all nodes' offsets still follow one temperature.
        yield Row("unknown weather", 0, 8 * tilt_per_c[None])
        return
    true_c, terms = conditions.every_weather
    unusual = climate.unusual(true_c, now.t_ns) if now else 0 * true_c
    prices, errors_c, leap = unusual + np.logaddexp.reduce(-unusual) + 6, 0 * true_c, 0.0
    if now and (weather := now.weather):
        read_c = float(weather.smoothed_c[climate.lags[1]])
        errors_c, leap = true_c - read_c, weather.leap
        # It is sooner a little wrong than far, and the sun or a cabinet makes it read high.
        prices += np.minimum((errors_c / 6) ** 2 / 2, 3) - 4 * (errors_c < 0)
        # A reading is suspect if it has leapt, or is unlikely for the season, above all for weeks on end.
        lasting = np.maximum(-climate.month_too_warm(weather) * np.sign(errors_c), 0) ** 2 / 2
        suspect = leap + np.maximum(climate.unusual(np.array(read_c), now.t_ns), lasting - 1)
        prices = np.maximum(prices - suspect, unusual + np.minimum(4, np.maximum(8 - lasting, 1)))
    wrong, frost = terms - read[: terms.shape[2]], slice(2, len(climate.mean))
    moves = wrong @ slopes[: terms.shape[2]]

    def row(at: int, price: float, harder: float = 0.0) -> Row:
        mean, others, alike = moves[at, 0], moves[at, 1:], harder * slopes[-1]
        # The nodes' offsets show all of a new error, and none of one that their reference has taken up.
        new_c = errors_c[at] * min(_NEW_ERROR + leap / _SURE_LEAP, 1)
        tilts, spread = new_c / 2 * tilt_per_c, np.hypot(new_c / 2.5, 2) * tilt_per_c
        directions = np.array([*(others - mean), 0.15 * mean + alike, spread])
        outran = min(4 * rise_pace**2, 10)  # whatever the thermometer reads, frost takes its time
        return Row("thermometer", price, directions, mean + tilts + alike, outran, one_way=harder > 0)

    for at in np.argsort(prices)[:10]:
        level = row(at, prices[at])
        if not step:
            yield level
            continue
        # An error that stands makes no step, unless frost comes or goes, and that takes its time.
        modes, haste = slopes[-1], min(2 * step.pace**2, 10)
        frosty, directions = wrong[at, 0, frost] @ slopes[frost] * modes, level.directions * (1 - modes)
        directions[2] = frosty / 2
        yield replace(level, directions=directions, mean=level.mean * (1 - modes), sudden=haste)
        mild = min(1 - 2 * frosty @ moves[at, 0] / (moves[at, 0] ** 2 @ modes + 1e-30), 1)
        yield replace(level, name="new error", sudden=max(max(10 * mild, haste) - leap, 0))
    if climate.frost_c is not None and not step:  # or in harder frost than it saw, above all if it was short
        yield row(0, prices[0] + max((errors_c[0] / 6) ** 2 / 2 - 3, 0) + 5 * (1 - conditions.coverage.shortness), 0.03)


class _Misreading:
    """What a sensor's errors of unit size do to the stacked residuals."""

    def __init__(self, baseline: Baseline, layout: Layout, stack: Stack, up: Floats) -> None:
        self._ratios, self._baseline = baseline.ratios(), baseline
        self._senses, self._stack, self._up, self._channels = baseline.senses, stack, up, len(layout.channels)

    def mixed(self, matrix: Floats) -> Floats:
        """Each channel also reads this much of each: channels by channels."""
        ratios = self._ratios.items()
        return self._stack.vector(
            {sense: (shapes @ matrix[np.ix_(at, at)].T).ravel() for sense, (shapes, at) in ratios}
        )

    def gain(self, by_channel: Floats) -> Floats:
        return self.mixed(np.diag(by_channel))

    def by_ground(self, gain: Floats) -> float:
        """How much of this gain a sound sensor shows, as on a pier: one term of the weather, and the drift on top."""
        if not (expected := self._baseline.expectations.get("shapes")):
            return 0.0
        shapes, drift = self._ratios["shapes"][0], self._baseline.scatters["shapes"].drift
        moved = gain[self._stack.at["shapes"]].reshape(shapes.shape)
        moved = moved - shapes * np.sum(moved * shapes, axis=1, keepdims=True)  # a shape has no size
        weather = np.abs(expected.slopes[3:] @ moved.ravel()).max(initial=0) / (np.sum(moved**2) + 1e-9)
        # The ground moves all modes at once, so the steadiest mode bounds its drift.
        by_mode = np.einsum("aiaj->aij", drift.reshape(2 * shapes.shape)) + shapes[:, :, None] * shapes[:, None]
        precision = np.vecdot(moved, np.linalg.solve(by_mode, moved[..., None])[..., 0]).max()
        return float(weather + 3 / np.sqrt(precision + 1e-9))

    def delay(self, columns: list[int]) -> Floats:
        """What is left of a node's delay shrinks its part of each shape with the square of the frequency."""
        modes = self._senses.modes
        assert modes
        shapes = modes.shapes[modes.tracked] * np.isin(np.arange(self._channels), columns)
        return self._stack.vector(
            {"shapes": ((modes.tracked_hz[:, None] / modes.tracked_hz.max()) ** 2 * shapes).ravel()}
        )

    def turns(self, columns: list[int]) -> Floats:
        """Of a radian about two level axes, and about the vertical."""
        found = []
        for axis in np.linalg.svd(self._up[columns][None]).Vh[::-1]:
            matrix = np.zeros((self._channels, self._channels))
            matrix[np.ix_(columns, columns)] = np.cross(axis, np.eye(3))
            found.append(self.mixed(matrix))
        return np.array(found)
