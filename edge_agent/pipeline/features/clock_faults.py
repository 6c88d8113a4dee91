"""The faults of a node's clock or sign that one segment's modes show."""

import numpy as np

from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.features.modes import ModeSet, Observation, observe
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.messages import Fault
from firmware_bridge.samples import Bools

# No clock is further off than this, and a pole that is may be another mode, with another mode's phases.
SAME_MODE_SHIFT = 0.05
_CERTAIN = 20.0  # as a chi-square
# Smaller faults are allowed for, and not named.
_LEAST_SKEW_SAMPLES, _LEAST_RATE_ERROR = 0.5, 0.004
_ODD_SHAPE = 0.1


def timing_faults(seen: Observation) -> list[Fault]:
    """Between just two nodes there is no telling whose clock or sign is wrong, so both are named."""
    faults = []
    usual = np.median([skew.delay_samples for skew in seen.skews.values()]) if seen.skews else 0.0
    sure = {node: skew for node, skew in seen.skews.items() if skew.certainty > 1.5 * _CERTAIN}
    if late := [skew.delay_samples for skew in sure.values() if abs(skew.delay_samples) > _LEAST_SKEW_SAMPLES]:
        detail = f"its clock is {1000 * max(map(abs, late)) / seen.rate_hz:.0f} ms from another node's"
        apart = [node for node, skew in seen.skews.items() if abs(skew.delay_samples - usual) > _LEAST_SKEW_SAMPLES / 2]
        faults += [Fault(node, None, "skew", detail) for node in apart]
    if turned := [node for node, skew in sure.items() if skew.reversed]:
        others = [node for node in seen.skews if node not in turned]
        named = turned * (len(turned) <= len(others)) + others * (len(others) <= len(turned))
        faults += [
            Fault(node, None, "orientation", "it reads with the opposite sign to another node") for node in named
        ]
    return faults


def rate_faults(segment: Segment, layout: Layout, modes: ModeSet, usable: Bools, seen: Observation) -> list[Fault]:
    """A node that hears every mode shifted alike, while the others hear them where they should be."""
    nodes = [node for node, columns in layout.nodes.items() if usable[columns].all()]
    # Nodes that run at different rates drift out of phase, which spoils the shapes.
    odd = np.nan_to_num(np.abs(seen.shapes - modes.shapes[modes.tracked])).max(axis=1) > _ODD_SHAPE
    if len(nodes) < 2 or np.mean(odd | np.isnan(seen.frequency_hz)) < 0.5:
        return []
    expected_hz = modes.tracked_hz
    shifts, weights = np.zeros((2, len(nodes), len(expected_hz)))
    for row, node in enumerate(nodes):
        alone = layout.affected([Fault(node, None, "rate")])
        seen = observe(segment, layout, modes, alone, alone)
        shifts[row] = np.nan_to_num(np.log(seen.frequency_hz / expected_hz))
        weights[row] = np.nan_to_num(1 / (seen.error**2 + 0.001**2), nan=1.0)
    faults = []
    for row, node in enumerate(nodes):
        their_weights = np.delete(weights, row, axis=0).sum(axis=0)
        theirs = np.delete(weights * shifts, row, axis=0).sum(axis=0) / their_weights
        precision = 1 / (1 / weights[row] + 1 / their_weights)
        apart = np.average(shifts[row] - theirs, weights=precision)
        scatter = precision @ (shifts[row] - theirs - apart) ** 2
        certain = (
            apart**2 * precision.sum() > max(1.5 * _CERTAIN, 3 * scatter)
            and _LEAST_RATE_ERROR < abs(apart) < SAME_MODE_SHIFT
        )
        repeated = np.sum(apart**2 * precision > 4) >= min(2, len(expected_hz))
        if certain and repeated and np.average(np.abs(theirs), weights=precision) < abs(apart) / 2:
            faults.append(Fault(node, None, "rate", f"it hears every mode {apart:+.1%} from the other nodes"))
    return faults
