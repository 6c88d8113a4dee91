"""The bridge from the side: its supports and nodes, where a change lies, its mode shapes, and what would be missed."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from edge_agent.pipeline.description import Description, ModeShape
from edge_agent.pipeline.messages import Place, Result
from spanward.archive.wording import PLACES, number
from spanward.pages.drawing.axes import Axis, measured_axis, value_axis
from spanward.pages.drawing.charts import Band, Chart, Curve, Points, column, known

MOST_SHAPES = 12
_SAME_PLACE_PERCENT = 14  # nearer than this, labels would collide, so they go on the next row
_MOST_ROWS = 6


class DrawnNode(NamedTuple):
    name: str
    percent: float
    row: int  # of its label
    at_m: float | None
    across_m: float
    tilt_mrad: float | None
    faulty: bool


class Stem(NamedTuple):
    channel: str
    percent: float
    share: float  # of the shape's largest value, from -1 to 1


class DrawnShape(NamedTuple):
    group: str
    baseline_hz: float
    stems: list[Stem]
    by_channel: bool  # the stems are evenly spaced, and have no place on the bridge


@dataclass
class Structure:
    x: Axis
    to_scale: bool  # or else the nodes are evenly spaced
    supports: list[float]  # percent
    nodes: list[DrawnNode]
    places: list[tuple[float, float, str]]  # from and to in percent, and words
    shapes: list[DrawnShape]
    least_loss: Chart | None


def structure(description: Description, results: Sequence[Result]) -> Structure | None:
    """`results` are one for each group, and give the tilt, the faults and the places."""
    if not description.nodes:
        return None
    placed = {name: node.at_m for name, node in description.nodes.items() if node.at_m is not None}
    to_scale = len(placed) == len(description.nodes)
    supports_m = [0.0, *accumulate(description.spans_m)] if description.spans_m else []
    reach_m = [0.0, *supports_m, *placed.values()]
    x = measured_axis(min(reach_m), max(reach_m) if supports_m else 1.1 * max(*reach_m, 1), "m")
    evenly = _evenly(len(description.nodes))
    percents = dict(zip(description.nodes, map(x.percent, placed.values()) if to_scale else evenly, strict=True))
    places = list(dict.fromkeys(place for result in results for place in result.places))
    return Structure(
        x,
        to_scale,
        [x.percent(at_m) for at_m in supports_m],
        _nodes(description, percents, results),
        [(x.percent(place.from_m), x.percent(place.to_m), place_words(place)) for place in places],
        [shape for mode in description.modes[:MOST_SHAPES] if (shape := _shape(description, mode, percents))],
        _least_loss(description, x, places),
    )


def place_words(place: Place) -> str:
    size = ""
    if place.loss_percent is not None and place.loss_range_percent:
        low, high = place.loss_range_percent
        softer = "" if place.kind == "stiffness" else "softer by "
        size = f" ({softer}about {number(place.loss_percent, 0, '%')}, from {number(low, 0)} to {number(high, 0, '%')})"
    return f"{PLACES[place.kind]}{size} between {number(place.from_m)} and {number(place.to_m, unit='m')}"


def _evenly(count: int) -> list[float]:
    return [round(100 * (at + 1) / (count + 1), 2) for at in range(count)]


def _nodes(description: Description, percents: dict[str, float], results: Sequence[Result]) -> list[DrawnNode]:
    tilt = {name: mrad for result in results for name, mrad in result.tilt.items()}
    faulty = {fault.node for result in results for fault in result.faults}
    drawn, row_ends = [], [-100.0] * _MOST_ROWS
    for name in sorted(percents, key=percents.__getitem__):
        node, percent = description.nodes[name], percents[name]
        free = (row for row, end in enumerate(row_ends) if percent - end >= _SAME_PLACE_PERCENT)
        row = next(free, row_ends.index(min(row_ends)))
        row_ends[row] = percent
        drawn.append(DrawnNode(name, percent, row, node.at_m, node.across_m, tilt.get(name), name in faulty))
    return drawn


def _shape(description: Description, mode: ModeShape, percents: dict[str, float]) -> DrawnShape | None:
    """At each node, the channel that moves most in this mode. Nothing is drawn between nodes, as nothing is known."""
    chosen = {}
    for name, node in description.nodes.items():
        if channels := [channel for channel in node.channels if channel in mode.shape]:
            chosen[max(channels, key=lambda channel: abs(mode.shape[channel]))] = percents[name]
    if by_channel := len(chosen) == 1:  # one node, such as a logger with sensors on cables
        chosen = dict(zip(mode.shape, _evenly(len(mode.shape)), strict=True))
    if not (largest := max((mode.shape[channel] for channel in chosen), key=abs, default=0)):
        return None
    stems = [Stem(channel, percent, round(mode.shape[channel] / largest, 2)) for channel, percent in chosen.items()]
    return DrawnShape(mode.group, mode.baseline_hz, stems, by_channel)


def _least_loss(description: Description, x: Axis, places: Sequence[Place]) -> Chart | None:
    along = sorted(description.along, key=lambda each: each.at_m)
    losses = column([each.loss_percent for each in along])
    if not along:
        return None
    points = Points(x, column([each.at_m for each in along]), "m", bands=[Band(p.from_m, p.to_m, "") for p in places])
    y = value_axis(0, known(losses).max() if len(known(losses)) else 100, most_ticks=4)
    note = "lost over 5 % of a span; where there is no line, no loss would be found"
    lines = [Curve("own", "", losses)]
    return Chart(
        "least_loss", "Smallest loss of stiffness that would be found", "%", points, y, losses, lines=lines, note=note
    )
