"""Changes that are no damage, as covariances that the rule allows beside the healthy wander."""

from dataclasses import replace

import numpy as np

from edge_agent.pipeline.detection.conditions import Conditions
from edge_agent.pipeline.detection.expectation import Scatter
from edge_agent.pipeline.features.reading import Sense
from edge_agent.pipeline.features.senses import Senses
from edge_agent.pipeline.layout import Layout
from firmware_bridge.samples import Floats

# By which any sensor may age or settle unnoticed; and the share of that which a year's baseline has not already shown.
_GAIN, _TURN_RAD, _AFTER_A_YEAR = 0.02, 0.003, 0.25
# A year's wander of all frequencies together (twice that with no thermometer), of each, and of a ratio.
_TOGETHER, _EACH, _RATIO = 0.005, 0.0012, 0.002
_CLOCK = 0.01  # by which a lone node's rate may be off, with no other node to show it
# New traffic moves a feature as traffic does from segment to segment, but for good. This share of that variance stays.
_TRAFFIC: dict[Sense, float] = {"modes": 0.03, "shapes": 0.15, "rotation": 0.5, "predictor": 0.5}


def allowances(scatters: dict[Sense, Scatter], senses: Senses, layout: Layout, shortness: float) -> dict[Sense, Floats]:
    unseen = _AFTER_A_YEAR + (1 - _AFTER_A_YEAR) * shortness
    steady = {
        sense: scatter.wander + _TRAFFIC.get(sense, 0) * scatter.usual_noise for sense, scatter in scatters.items()
    }
    for sense, (chosen, columns) in senses.ratios().items():
        if sense in steady:
            shapes = np.zeros((len(chosen), len(layout.channels)))
            shapes[:, columns] = chosen
            directions = _mounting(shapes, layout, unseen * _GAIN, unseen * _TURN_RAD)[:, :, columns].reshape(
                -1, chosen.size
            )
            steady[sense] += directions.T @ directions
    if clock_in_doubt(scatters, layout):
        steady["modes"] += _CLOCK**2
    return steady


def unseen_wander(sense: Sense, scatter: Scatter, senses: Senses, conditions: Conditions) -> Scatter:
    """Adds the slow wander that a short baseline cannot show: more of what it showed, and some in every feature."""
    shortness = conditions.coverage.shortness
    wander = (1 + 2 * shortness) * scatter.wander
    if sense == "modes" and senses.modes:
        together = _TOGETHER * (1 if conditions.climate else 2) * shortness
        each = np.where(senses.modes.foldable[senses.modes.tracked], together, _EACH * shortness)
        return replace(scatter, wander=wander + together**2 + np.diag(each**2))
    least = _RATIO * (sense in senses.ratios())
    return replace(scatter, wander=wander + shortness**2 * (scatter.usual_noise + least**2 * np.eye(len(wander))))


def clock_in_doubt(scatters: dict[Sense, Scatter], layout: Layout) -> bool:
    """A clock moves every mode alike. With a single mode that cannot be told from damage, and counts as damage."""
    return len(layout.nodes) == 1 and "modes" in scatters and len(scatters["modes"].reach) > 1


def _mounting(shapes: Floats, layout: Layout, gain: float, turn_rad: float) -> Floats:
    """Directions by modes by channels: each mode's arbitrary size, each channel's gain, and each node's turning."""
    directions = [np.eye(len(shapes))[:, :, None] * shapes, gain * np.eye(shapes.shape[1])[:, None] * shapes]
    for x, y, z in layout.triaxial.values():
        for a, b in (x, y), (y, z), (z, x):
            turn = np.zeros((1, *shapes.shape))
            turn[0, :, a], turn[0, :, b] = turn_rad * shapes[:, b], -turn_rad * shapes[:, a]
            directions.append(turn)
    return np.concatenate(directions)
