"""The signed residual, averaged over recent segments with the precise ones counting most."""

from dataclasses import dataclass

import numpy as np

from edge_agent.pipeline.detection.expectation import UNKNOWN, Residual
from firmware_bridge.samples import Floats

# Each older segment counts this much of the next: a memory of about eight.
KEPT = 0.87
# A mode further than this from the average, as a chi-square above its degrees of freedom, has jumped.
_JUMP = 25.0
_STEP = 0.002  # the relative change from one segment to the next that is never a jump


@dataclass(frozen=True)
class Evidence:
    """Weighted sums, one block per mode.

    A mode that jumps may have been mistaken for another. It waits, and counts only if its next sighting bears it out.
    """

    information: Floats
    squared: Floats  # the same with squared weights, for the variance of the mean
    total: Floats
    doubt: Floats
    last_values: Floats  # of each mode's latest sighting
    waiting: Floats  # its information, or zero if it is already in the sums

    @classmethod
    def none(cls, like: Residual) -> "Evidence":
        zero = np.zeros_like(like.values)
        unknown = np.zeros_like(like.covariances) + np.eye(zero.shape[1]) / UNKNOWN
        return cls(unknown, unknown, zero, like.doubt, zero, 0 * unknown)

    def add(self, residual: Residual) -> "Evidence":
        values, seen = residual.values, residual.measured[:, 0]
        width = values.shape[1]
        lenient = np.linalg.inv(residual.covariances + _STEP**2 * np.eye(width))
        from_mean, from_last = (
            np.sum(d * _apply(lenient, d), axis=1) for d in (values - self.mean()[0], values - self.last_values)
        )
        jumped = from_mean > width + _JUMP
        borne_out = seen & (from_last < from_mean / 2)
        waits = (jumped & ~borne_out)[:, None, None]

        information = np.linalg.inv(residual.covariances)
        new = np.where(waits, np.eye(width) / UNKNOWN, information)
        late = KEPT * self.waiting * borne_out[:, None, None]
        return Evidence(
            KEPT * self.information + new + late,
            KEPT**2 * self.squared + new + KEPT * late,
            KEPT * self.total + _apply(new, values) + _apply(late, self.last_values),
            KEPT * self.doubt + (1 - KEPT) * residual.doubt,
            np.where(seen[:, None], values, self.last_values),
            np.where(seen[:, None, None], information * waits, KEPT * self.waiting),
        )

    def mean(self) -> tuple[Floats, Floats]:
        """The average residual, and its covariances."""
        inverse = np.linalg.inv(self.information)
        return _apply(inverse, self.total), inverse @ self.squared @ inverse


def _apply(blocks: Floats, vectors: Floats) -> Floats:
    return (blocks @ vectors[:, :, None])[:, :, 0]
