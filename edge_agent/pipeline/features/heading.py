"""Finds a node that was turned about the vertical, which gravity cannot show."""

import numpy as np

from edge_agent.pipeline.features.modes import MOST_ERROR, ModeSet, Observation
from edge_agent.pipeline.features.poles import Poles
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.messages import Fault
from firmware_bridge.samples import GRAVITY_M_S2, Bools, Floats

HEADINGS_RAD = np.radians(np.arange(0, 360, 2))
_TURNS = np.array([np.ones(len(HEADINGS_RAD)), np.cos(HEADINGS_RAD) - 1, np.sin(HEADINGS_RAD)])
_SAME_MODE_SHIFT = 0.1
_ODD_SHAPE = 0.15  # of its length
_LEAST_TURN_DEG = 15  # the rule allows for less
_LEAST_MODES = 2  # one faint mode can look turned by chance
_KNOWN_MAC, _LEAST_GAIN = 0.85, 0.08


def heading_faults(
    seen: Observation, layout: Layout, modes: ModeSet, gravity_m_s2: Floats, trusted: Bools
) -> list[Fault]:
    """The node that, turned back by one angle, mends the shapes of the modes. Damage bends each in its own way."""
    misfits = np.where(trusted, (seen.shapes - modes.shapes[modes.tracked]) ** 2, 0)
    if np.count_nonzero(~(misfits.sum(axis=1) < _ODD_SHAPE**2)) < max(_LEAST_MODES, len(misfits) // 3):
        return []
    best, found = _LEAST_GAIN, []
    for node, columns in layout.triaxial.items():
        if trusted[columns].all() and (size := np.linalg.norm(gravity_m_s2[columns])) > GRAVITY_M_S2 / 2:
            macs = heading_macs(seen.poles, modes, columns, gravity_m_s2[columns] / size, trusted)
            at = macs.sum(axis=0).argmax()
            if (degrees := abs((np.degrees(HEADINGS_RAD[at]) + 180) % 360 - 180)) < _LEAST_TURN_DEG:
                continue
            before, after = 1 - macs[:, [0, at]][np.maximum(macs[:, 0], macs[:, at]) > _KNOWN_MAC].T
            mended, gain = np.count_nonzero(before > 2 * after + 0.01), np.sum(before - after)
            if mended >= _LEAST_MODES and gain > max(best, after.sum()):
                detail = f"the modes' shapes say that it has turned by {degrees:.0f} degrees about the vertical"
                best, found = gain, [Fault(node, None, "orientation", detail)]
    return found


def heading_macs(poles: Poles, modes: ModeSet, columns: list[int], up: Floats, channels: Bools) -> Floats:
    """Modes by headings: each mode's best agreement, on these channels, with a pole near it, if the node is turned."""
    near = np.abs(np.log(poles.frequency_hz / modes.frequency_hz[:, None])) < _SAME_MODE_SHIFT
    mode, pole = (near & (poles.error < MOST_ERROR)).nonzero()
    expected, found = (modes.shapes * np.exp(1j * modes.phases_rad) * channels)[mode], poles.shapes[pole] * channels
    own, (x, y, z) = found[:, columns], up.tolist()
    # Rodrigues' formula takes the level part, and the same turned by a right angle.
    level, across = own - (own @ up)[:, None] * up, own @ np.array([[0, z, -y], [-z, 0, x], [y, -x, 0]])
    parts = np.array([np.vecdot(expected, found), *np.vecdot(expected[:, columns], np.array([level, across]))])
    lengths = (np.vecdot(expected, expected) * np.vecdot(found, found)).real + 1e-24
    macs = np.zeros((len(near), len(HEADINGS_RAD)))
    for at, own_macs in zip(mode.tolist(), np.abs(parts.T @ _TURNS) ** 2 / lengths[:, None], strict=True):
        np.maximum(macs[at], own_macs, out=macs[at])
    return macs
