"""Puts a judgement in the engineer's terms: which sensor, which channels, and how far each mode has moved."""

import math

import numpy as np
from msgspec import structs

from edge_agent.pipeline.detection.rule import Judgement, Rule
from edge_agent.pipeline.features.modes import ModeSet, Observation
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.messages import Fault, Mode
from firmware_bridge.samples import Floats

_NAMING_ODDS = 7.0  # for a fault against none
_DIGITS = 10.0 ** np.array([3, 4, 4, 3])  # of a mode's figures


def faults_of(judgement: Judgement, layout: Layout) -> list[Fault]:
    """Those of the rows that won, where they are large and sure enough. One for each node."""
    found, nodes = dict[str, Fault](), layout.nodes
    for row, amounts, odds in judgement.rivals:
        sizes = row.units * amounts[: len(row.units)]
        size = float(sizes[0] if len(sizes) == 1 else np.linalg.norm(sizes))
        if (fault := row.fault) and abs(size) >= row.named_from and odds > _NAMING_ODDS:
            found.setdefault(fault.node, structs.replace(fault, detail=fault.detail.format(size)))
            # Between just two nodes there is no telling whose gain is wrong.
            if row.name == "gain" and len(nodes) == 2 and (not fault.channel or len(nodes[fault.node]) == 1):
                (other,) = nodes.keys() - {fault.node}
                found.setdefault(other, Fault(other, None, "gain", fault.detail.format(1 / max(1 + size, 0.01) - 1)))
    return [found[node] for node in nodes if node in found]


def blames_thermometer(judgement: Judgement, watch: float) -> bool:
    """Only if there is something to explain."""
    return judgement.unexplained > watch and any(rival.row.name == "thermometer" for rival in judgement.rivals)


def changed_channels(judgement: Judgement, rule: Rule, layout: Layout) -> tuple[str, ...]:
    """Those that carry the modes which moved most, those that tilted, and the slow channels that changed."""
    senses, at = rule.baseline.senses, rule.stack.at
    precision = judgement.weighed.precision[judgement.window].diagonal(axis1=1, axis2=2).ravel()
    squares = judgement.weighed.means.values[judgement.window] ** 2 * precision
    weights = np.r_[squares[at["tilt"]] + squares[at["lean"]], squares[at.get("slow", slice(0))]]
    if senses.modes:
        weights[: len(layout.channels)] += squares[at["modes"]] @ senses.modes.shapes[senses.modes.tracked] ** 2
    names = *layout.channels, *senses.slow
    return tuple(names[column] for column in np.argsort(-weights)[:3] if weights[column] > weights.max() / 10)


def modes_of(modes: ModeSet, seen: Observation, residuals: Floats, unseen: float) -> tuple[Mode, ...]:
    """A shift includes what was put down to `unseen` weather."""
    shifts_percent = 100 * np.expm1(residuals + unseen * ~modes.may_alias[modes.tracked])
    columns = np.array([modes.tracked_hz, seen.frequency_hz, seen.damping_ratio, shifts_percent]).T
    rows = (np.rint(columns * _DIGITS) / _DIGITS).tolist()
    return tuple(Mode(row[0], None, None, None) if math.isnan(row[1]) else Mode(*row) for row in rows)
