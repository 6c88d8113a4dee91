"""What every sense gives for one segment."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from firmware_bridge.samples import Floats

Sense = Literal["modes", "shapes", "predictor", "rotation", "slow", "tilt", "lean", "gravity"]


@dataclass(frozen=True)
class Reading:
    """Arrays end in the sense's features. Training stacks the readings of many segments along a first axis."""

    values: Floats  # NaN where not measured
    errors: Floats  # standard errors by the segment's own account, which training scales to the real scatter
    levels: Floats  # the strength of the vibration that each was measured at, in m/s2

    @classmethod
    def missing(cls, features: int) -> "Reading":
        return cls(*np.full((3, features), np.nan))
