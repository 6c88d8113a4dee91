"""What the healthy bridge's modes should be under given conditions, and how far they wander from that.

Features are modes by (1 + channels): the log of the frequency, then the shape. Both are relative, so 0.01 is 1 %.
"""

from dataclasses import dataclass

import numpy as np

from edge_agent.pipeline.detection.weather import Climate, Weather
from edge_agent.pipeline.features.modes import ModeSet, Observation
from edge_agent.pipeline.layout import Layout
from firmware_bridge.samples import Bools, Floats

# The variance of a feature that was not measured. It leaves the feature out of every distance.
UNKNOWN = 1.0
# A frequency known worse than this is often further off than its standard error says.
_POOR_ERROR = 0.005
# If it is also further than this from the expected one, it is likely another pole altogether.
_FAR_SHIFT = 0.05
# A re-seated sensor may differ by this much without being evidence about the bridge.
_GAIN_DOUBT, _TILT_DOUBT_RAD = 0.04, 0.03


@dataclass(frozen=True)
class Residual:
    values: Floats  # zero where not measured
    covariances: Floats  # one block per mode
    measured: Bools
    expected: Floats
    doubt: Floats  # covariance of the weather's terms


@dataclass(frozen=True)
class Expectation:
    modes: ModeSet
    climate: Climate | None
    mean: Floats
    weather_slopes: Floats  # terms by features
    # Ballast and bearings soften as the amplitude grows.
    amplitudes_m_s2: Floats  # least, median and greatest, by mode
    amplitude_slopes: Floats  # modes by 2
    # A segment's variance is its own estimate times the first, plus the second. Modes by (frequency, shape).
    error_scales: Floats
    error_floors: Floats
    wander: Floats  # covariance of the flattened features, which averaging over segments does not reduce

    def residual(self, seen: Observation, weather: Weather | None, trusted: Bools) -> Residual:
        terms, doubt = self.climate.estimate(weather) if self.climate else (np.zeros(0), np.zeros((0, 0)))
        expected = self.mean + (terms @ self.weather_slopes).reshape(self.mean.shape)
        expected[:, 0] += np.sum(amplitude_terms(seen.amplitude_m_s2, self.amplitudes_m_s2) * self.amplitude_slopes, 1)
        values, covariances, measured = compare(seen, expected, trusted, self.error_scales, self.error_floors)
        return Residual(values, covariances, measured, expected, doubt)


def compare(
    seen: Observation, expected: Floats, trusted: Bools, scales: Floats, floors: Floats
) -> tuple[Floats, Floats, Bools]:
    """The features less the expected ones, their covariances, and which were measured."""
    shown = np.isfinite(seen.shapes) & trusted
    shape, found = np.where(shown, expected[:, 1:], 0), np.where(shown, seen.shapes, 0)
    # A shape has no size of its own: scale it to the expected one, and call that direction unmeasured.
    size = np.sum(found * shape, axis=1) / (np.sum(shape**2, axis=1) + 1e-12)
    shown &= (size > 0.05)[:, None]
    size = size.clip(0.05)
    measured = np.column_stack([np.isfinite(seen.frequency_hz), shown])
    values = np.column_stack([np.log(seen.frequency_hz) - expected[:, 0], found / size[:, None] - shape])

    count, width = expected.shape
    covariances = np.zeros((count, width, width))
    variances = np.nan_to_num(seen.error) ** 2
    beyond = np.fmax(np.abs(values[:, 0]) - _FAR_SHIFT, 0)
    covariances[:, 0, 0] = (
        scales[:, 0] * variances + (scales[:, 0] * variances + beyond**2) * variances / _POOR_ERROR**2
    )
    scatter = seen.covariances * (scales[:, 1] / size**2)[:, None, None]
    covariances[:, 1:, 1:] = scatter + UNKNOWN * shape[:, :, None] * shape[:, None, :]
    covariances *= measured[:, :, None] & measured[:, None, :]
    diagonal = np.arange(width)
    covariances[:, diagonal, diagonal] += np.where(measured, floors[:, diagonal.clip(max=1)], UNKNOWN)
    return np.where(measured, values, 0), covariances, measured


def amplitude_terms(amplitude_m_s2: Floats, amplitudes_m_s2: Floats) -> Floats:
    least, median, greatest = amplitudes_m_s2
    ratio = np.nan_to_num(np.clip(amplitude_m_s2, least, greatest) / median, nan=1.0)
    return np.stack([ratio - 1, np.log(ratio)], axis=-1)


def mounting_covariance(shapes: Floats, layout: Layout) -> Floats:
    """What a small change of a channel's gain or a node's tilt does to the features: the same in every mode."""
    count, width = shapes.shape
    directions = []
    for channel in range(width):
        gain = np.zeros((count, 1 + width))
        gain[:, 1 + channel] = _GAIN_DOUBT * shapes[:, channel]
        directions.append(gain.ravel())
    for x, y, z in (columns for columns in layout.nodes.values() if len(columns) == 3):
        for a, b in (x, y), (y, z), (z, x):
            tilt = np.zeros((count, 1 + width))
            tilt[:, 1 + a], tilt[:, 1 + b] = _TILT_DOUBT_RAD * shapes[:, b], -_TILT_DOUBT_RAD * shapes[:, a]
            directions.append(tilt.ravel())
    stacked = np.array(directions)
    covariance: Floats = stacked.T @ stacked
    return covariance


def with_blocks(covariance: Floats, blocks: Floats) -> Floats:
    """A covariance of the flattened features, plus one block per mode."""
    count, width, _ = blocks.shape
    total = covariance.copy()
    modes = np.arange(count)
    total.reshape(count, width, count, width)[modes, :, modes, :] += blocks
    return total
