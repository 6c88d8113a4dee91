"""Names the sensor faults that show only against the baseline's modes, or against where gravity has been."""

import numpy as np

from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.detection.averaging import Mean
from edge_agent.pipeline.detection.evidence import chi_square_limit
from edge_agent.pipeline.detection.tilt import Tilt
from edge_agent.pipeline.features.modes import ModeSet, Observation, observe
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.messages import Fault
from firmware_bridge.samples import Bools, Floats

# No clock is further off than this, and a pole that is may be another mode, with another mode's phases.
SAME_MODE_SHIFT = 0.05
_CERTAIN = 20.0  # as a chi-square
# Smaller faults are allowed for, and not named.
_LEAST_SKEW_SAMPLES, _LEAST_GAIN_ERROR, _LEAST_RATE_ERROR, _LEAST_TURN_MRAD = 0.5, 0.08, 0.004, 2.0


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


def mounting_faults(tilt: Tilt, layout: Layout, turned_alone: str | None) -> list[Fault]:
    """Of the nodes where gravity has another length, and of the one whose turning nothing else bears out."""
    faults = []
    for node, axes in layout.triaxial.items():
        mrad, replaced = float(np.linalg.norm(tilt.mrad[axes])), tilt.replaced[axes].any()
        if mrad > _LEAST_TURN_MRAD and (replaced or node == turned_alone):
            why = "has another length, as if the node was replaced" if replaced else "nothing else has changed"
            faults.append(Fault(node, None, "orientation", f"gravity has turned by {mrad:.1f} mrad, and {why}"))
        elif replaced:
            faults.append(Fault(node, None, "gain", "gravity has another length"))
    return faults


def gain_faults(mean: Mean, shapes: Floats, layout: Layout) -> list[Fault]:
    """The channel or node whose gain, wrong alike in every mode, best explains the shapes; both, if two tie."""
    least = _LEAST_GAIN_ERROR / np.sqrt(len(shapes))  # damage seldom moves several modes' shapes alike
    if np.abs(mean.values).max(initial=0) < least / 4:
        return []
    parts: list[tuple[str, str | None]] = [(node, None) for node, columns in layout.nodes.items() if len(columns) > 1]
    parts += [(node, layout.channels[column]) for node, columns in layout.nodes.items() for column in columns]
    chosen = np.array([layout.affected([Fault(node, channel, "gain")]) for node, channel in parts])
    precision, moves = (
        np.linalg.inv(mean.covariance),
        (chosen[:, None] * shapes).reshape(len(parts), -1)[:, mean.measured],
    )
    pull = precision @ mean.values
    gains = moves @ pull / (np.sum(moves @ precision * moves, axis=1) + 1e-9)
    explained = gains * (moves @ pull)
    best = explained.max()
    tied = np.flatnonzero(explained > 0.98 * best)
    if best < _CERTAIN or np.abs(gains[tied]).min() < least:
        return []
    if mean.values @ pull - best > max(best, chi_square_limit(len(pull))):
        return []
    whole_nodes = [at for at in tied if parts[at][1] is None]
    return [
        Fault(
            *parts[at], "gain", f"the modes read about {1 + gains[at]:.2f} times as large as beside the other sensors"
        )
        for at in whole_nodes or tied
    ]


def lone_clock_faults(mean: Mean, layout: Layout) -> list[Fault]:
    """In a group of one node, every frequency moving alike."""
    if len(mean.values) < 2:
        return []
    alike = np.linalg.solve(mean.covariance, np.ones(len(mean.values)))
    shift = alike @ mean.values / alike.sum()
    uneven = (mean.values - shift) @ np.linalg.solve(mean.covariance, mean.values - shift)
    if abs(shift) < 2 * _LEAST_RATE_ERROR or uneven > chi_square_limit(len(alike) - 1):
        return []
    detail = f"every frequency has moved by {shift:+.1%} alike, as its clock would make it; no other node can tell"
    return [Fault(node, None, "rate", detail) for node in layout.nodes]


def rate_faults(segment: Segment, layout: Layout, modes: ModeSet, usable: Bools, expected_hz: Floats) -> list[Fault]:
    """A node that hears every mode shifted alike, while the others hear them where they should be."""
    nodes = [node for node, columns in layout.nodes.items() if usable[columns].all()]
    if len(nodes) < 2:
        return []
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
