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


def window_means(
    recent: Floats, windows: tuple[int, ...], scatter: Scatter, steady: Floats, quorum: float
) -> list[Mean]:
    """One for each window. `steady` is the covariance that no averaging reduces: the wander, and what is allowed.

    A feature is left out unless more than the share `quorum` of the window, and of the last few segments, measured it.
    """
    values, errors, lasting, common = np.ascontiguousarray(recent[: max(windows)].swapaxes(0, 1))
    present = np.isfinite(values)
    values, own_wander = np.where(present, values, 0), scatter.wander.diagonal()

    slow = own_wander + lasting**2 + common**2
    size = np.abs(values) / np.sqrt(errors**2 + slow)
    cap = np.interp(scatter.reach, _CAP_REACHES, _CAPS)
    counted = cap + np.maximum(size - np.maximum(scatter.reach, cap), 0)
    # From here on, arrays are windows by segments by features.
    capped = np.where(size > cap, (values / counted) ** 2 - slow, errors**2)[None].repeat(len(windows), axis=0)
    variances = (errors**2 + own_wander / WINDOWS[-1])[None].repeat(len(windows), axis=0)
    for at, window in enumerate(windows):
        if window > 1:
            # A change must show on most of the window. An odd segment, or a new kind of train among the old, does not.
            padded = np.zeros((window + 1, values.shape[1]))
            padded[: min(window, len(values))] = values[:window]
            padded.sort(axis=0)
            np.maximum(variances[at], ((values - padded[window // 2]) / _OUTLIER) ** 2, out=variances[at])
            np.maximum(capped[at], variances[at], out=capped[at])
    weights = (present & (np.arange(len(values)) < np.array(windows)[:, None])[:, :, None]) / variances
    totals = weights.sum(axis=1, keepdims=True)
    weights /= np.where(totals, totals, 1)

    means, own = (weights * values).sum(axis=1), (weights * lasting**2).sum(axis=1)
    noises, shares = weights * np.sqrt(capped), np.sqrt(weights) * common
    found = []
    for at, measured in enumerate(totals[:, 0] > 0):
        if quorum:
            measured &= np.isfinite(recent[: max(windows[at], WINDOWS[1]), 0]).mean(axis=0) > quorum
        noise, shared = noises[at, : windows[at]], shares[at, : windows[at]]
        covariance = steady + scatter.correlation * (noise.T @ noise) + shared.T @ shared
        covariance.flat[:: len(covariance) + 1] += own[at]
        if not measured.all():
            covariance = covariance[measured][:, measured]
        found.append(Mean(measured, means[at, measured], covariance))
    return found
