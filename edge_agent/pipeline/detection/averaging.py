"""The recent residuals of one sense, and their mean over the last few segments with its covariance."""

from dataclasses import dataclass

import numpy as np

from edge_agent.pipeline.detection.expectation import Residual, Scatter
from firmware_bridge.samples import Bools, Floats

WINDOWS = 1, 4, 16  # segments
# One segment adds at most this many standard deviations to a feature, as far out as its healthy outliers reach: the
# less, the further they reach. Whatever lies further out counts in full.
_CAPS, _CAP_REACHES = (3.0, 2.3), (6.0, 15.0)
_OUTLIER = 2.5  # standard errors from the window's median, beyond which a segment's weight falls


@dataclass(frozen=True)
class Mean:
    measured: Bools  # the others are left out of both arrays
    values: Floats
    covariance: Floats


def remember(recent: Floats | None, residual: Residual) -> Floats:
    """Segments, newest first, by the four arrays of `Residual` by features."""
    newest = np.array([[residual.values, residual.errors, residual.lasting, residual.common]])
    return newest if recent is None else np.concatenate([newest, recent[: WINDOWS[-1] - 1]])


def window_mean(recent: Floats, window: int, scatter: Scatter, steady: Floats) -> Mean:
    """`steady` is the covariance that no averaging reduces: the wander, and what is allowed beside it."""
    measured = np.logical_or.reduce(np.isfinite(recent[:window, 0]))
    values, errors, lasting, common = recent[:window, :, measured].swapaxes(0, 1)
    present = np.isfinite(values)
    values, own_wander = np.where(present, values, 0), np.diagonal(scatter.wander)[measured]

    slow = own_wander + lasting**2 + common**2
    size = np.abs(values) / np.sqrt(errors**2 + slow)
    reach = scatter.reach[measured]
    cap = np.interp(reach, _CAP_REACHES, _CAPS)
    counted = cap + np.maximum(size - np.maximum(reach, cap), 0)
    capped = np.where(size > cap, (values / counted) ** 2 - slow, errors**2)
    variances = errors**2 + own_wander / WINDOWS[-1]
    if window > 1:
        # A change must show on most of the window. An odd segment, or a new kind of train among the old, does not.
        padded = np.concatenate([values, np.zeros((window + 1 - len(values), values.shape[1]))])
        variances = np.maximum(variances, ((values - np.sort(padded, axis=0)[window // 2]) / _OUTLIER) ** 2)
        capped = np.maximum(capped, variances)
    weights = present / variances
    weights /= weights.sum(axis=0)

    noise, shared = weights * np.sqrt(capped), np.sqrt(weights) * common
    correlation = scatter.correlation
    if not measured.all():
        steady, correlation = steady[measured][:, measured], correlation[measured][:, measured]
    covariance = steady + correlation * (noise.T @ noise) + shared.T @ shared
    covariance.flat[:: len(covariance) + 1] += np.sum(weights * lasting**2, axis=0)
    return Mean(measured, np.sum(weights * values, axis=0), covariance)
