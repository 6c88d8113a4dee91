"""Names the sensor faults that show only against the baseline's modes, or against where gravity has been."""

import numpy as np

from edge_agent.pipeline.detection.averaging import Mean
from edge_agent.pipeline.detection.evidence import chi_square_limit
from edge_agent.pipeline.detection.tilt import Tilt
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.messages import Fault
from firmware_bridge.samples import Floats

_CERTAIN = 20.0  # as a chi-square
# Smaller faults are allowed for, and not named.
_LEAST_GAIN_ERROR, _LEAST_RATE_ERROR, _LEAST_TURN_MRAD = 0.08, 0.004, 2.0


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
