"""Turns the samples of a replaced or re-mounted node back to the axes that the baseline knew."""

import math
from dataclasses import replace

import numpy as np

from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.features.attempt import attempt
from edge_agent.pipeline.features.heading import HEADINGS_RAD, heading_macs
from edge_agent.pipeline.features.modes import ModeSet
from edge_agent.pipeline.features.vibration import vibration_of
from edge_agent.pipeline.layout import Layout
from firmware_bridge.samples import GRAVITY_M_S2, Bools, Floats

_SAME_GRAVITY_M_S2, _SAME_HEADING_RAD = 0.03, 0.2


def fit_mounting(
    segment: Segment, columns: list[int], now_m_s2: Floats, usual_m_s2: Floats, modes: ModeSet | None, usable: Bools
) -> Floats:
    """The matrix that takes the node's samples, as columns, to what the old node would have read.

    Gravity gives the gain and two angles. The heading about gravity is the one that best restores the modes' shapes.
    """
    now_size, usual_size = np.linalg.norm(now_m_s2), np.linalg.norm(usual_m_s2)
    if min(now_size, usual_size) < GRAVITY_M_S2 / 100 or usual_size < GRAVITY_M_S2 / 2:
        return np.eye(len(columns))
    if len(columns) != 3:
        return np.eye(len(columns)) * math.copysign(usual_size / now_size, now_m_s2 @ usual_m_s2)
    cos, sin, one = np.cos(HEADINGS_RAD), np.sin(HEADINGS_RAD), np.ones(len(HEADINGS_RAD))
    about_up = np.array([[one, 0 * one, 0 * one], [0 * one, cos, -sin], [0 * one, sin, cos]]).transpose(2, 0, 1)
    candidates = _upright(usual_m_s2) @ about_up @ _upright(now_m_s2).T * usual_size / now_size
    # Where the modes do not say, the node has turned as little as possible.
    fits = 1e-6 * np.trace(candidates, axis1=1, axis2=2)
    if modes and (poles := attempt(lambda: modes.poles_of(vibration_of(segment), usable))):
        poles.shapes[:, columns] = poles.shapes[:, columns] @ candidates[0].T
        fits += heading_macs(poles, modes, columns, usual_m_s2 / usual_size, usable).sum(axis=0)
    best: Floats = candidates[fits.argmax()]
    return best


def as_before(mounting: Floats, gravity_m_s2: Floats) -> bool:
    """Within what the rule allows any sensor, as it is under a model that was trained since the swap."""
    change = mounting - np.eye(len(mounting))
    return bool(np.abs(change @ gravity_m_s2).max() < _SAME_GRAVITY_M_S2 and np.abs(change).max() < _SAME_HEADING_RAD)


def turned_back(segment: Segment, layout: Layout, mountings: dict[str, Floats]) -> Segment:
    if not mountings:
        return segment
    samples, filtered = segment.samples.copy("K"), segment.filtered.copy("K")
    for node, matrix in mountings.items():
        for array in samples, filtered:
            array[:, layout.nodes[node]] = array[:, layout.nodes[node]] @ matrix.T
    # Clipping and spikes show only in the sensors' own axes, so those values just move to the new level.
    moved = np.ma.masked_invalid(samples - segment.samples).mean(axis=0).filled(0)
    return replace(segment, samples=samples, filtered=filtered, nearest=segment.nearest + moved.astype(np.float32))


def _upright(gravity: Floats) -> Floats:
    """A right-handed set of axes, as columns, whose first is along gravity."""
    up = gravity / np.linalg.norm(gravity)
    level = np.cross(up, np.eye(3)[np.abs(up).argmin()])
    level /= np.linalg.norm(level)
    return np.column_stack([up, level, np.cross(up, level)])
