"""Stress cycles by the rainflow method of ASTM E1049, and their damage on the curves of EN 1993-1-9."""

import numpy as np
import rainflow

from firmware_bridge.samples import Floats

LEAST_MPA = 1.0  # smaller ranges are noise, and lie far under the cut-off of every detail


def cycles_of(stress_mpa: Floats) -> Floats:
    """Rows of range in MPa and count. What does not close counts as half cycles."""
    points = _reversals(stress_mpa)
    # The library is slow on noise. A small cycle between two larger ranges is closed, and changes no other.
    while len(points) > 3:
        ranges = np.abs(np.diff(points))
        small = np.flatnonzero((ranges[1:-1] < np.minimum(ranges[:-2], LEAST_MPA)) & (ranges[1:-1] <= ranges[2:]))
        if len(small) < 4:
            break
        points = np.delete(points, np.r_[small + 1, small + 2])
    # The library needs three points.
    counted = np.reshape(rainflow.count_cycles([*points[:1].tolist(), *points.tolist()]), (-1, 2))
    cycles: Floats = counted[counted[:, 0] >= LEAST_MPA]
    return cycles


def damage_of(cycles: Floats, detail_category: float) -> float:
    """Miner's sum for direct stress, with no partial factor (clause 7.1 and figure 7.1)."""
    limit_mpa = (2 / 5) ** (1 / 3) * detail_category  # of constant amplitude, at 5 million cycles
    shares = cycles[:, 0] / limit_mpa
    each = np.where(shares >= 1, shares**3, shares**5) / 5e6
    return float(cycles[:, 1] @ np.where(each >= 1e-8, each, 0))  # the cut-off is at 100 million


def _reversals(values: Floats) -> Floats:
    changing: Floats = values[np.diff(values, prepend=np.nan) != 0]
    rising = np.diff(changing) > 0
    return changing[np.r_[True, rising[1:] != rising[:-1], True]] if len(changing) > 2 else changing
