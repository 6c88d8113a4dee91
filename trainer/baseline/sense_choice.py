"""Sets up the senses from a sample of healthy segments."""

from collections.abc import Sequence

import numpy as np

from edge_agent.pipeline.features.rotation import Rotation
from edge_agent.pipeline.features.score_test import ScoreTest
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.quality.diagnosis import SensorBaseline
from edge_agent.pipeline.quality.odd_channels import learned
from firmware_bridge.samples import GRAVITY_M_S2, Bools, Floats

_PREDICTED_CHANNELS = 4
_DITHER = 1e-6


def fit_score_test(covariances: Sequence[Floats], sensors: SensorBaseline, layout: Layout) -> ScoreTest:
    """From each segment's `lagged_covariances` of all channels. Takes each node's strongest channel, then the next."""
    ranks = np.concatenate([(-sensors.rms[columns]).argsort().argsort() for columns in layout.nodes.values()])
    channels = np.isin(np.arange(len(ranks)), np.lexsort((-sensors.rms, ranks))[:_PREDICTED_CHANNELS])
    channels &= learned(sensors)
    chosen = np.array(covariances)[:, channels]
    # Each segment counts alike, however strong.
    powers = chosen[:, :, :1, :1] + 1e-30
    usual = np.mean(chosen / powers, axis=0) + _DITHER * np.eye(chosen.shape[-1])
    return ScoreTest(channels, np.linalg.inv(np.linalg.cholesky(usual)))


def level_axes(sensors: SensorBaseline, layout: Layout) -> Bools:
    """The axes that lie across gravity, on nodes that feel it."""
    level = np.zeros(len(layout.channels), bool)
    for axes in layout.triaxial.values():
        if np.linalg.norm(sensors.mean[axes]) > GRAVITY_M_S2 / 2:
            level[axes] = np.abs(sensors.mean[axes]) < np.abs(sensors.mean[axes]).max()
    return level


def fit_rotation(covariances: Sequence[Floats], channels: Bools) -> Rotation | None:
    """From each segment's covariance of the `slow_part` of all channels."""
    if not channels.any():
        return None
    chosen = np.array(covariances)[:, channels][:, :, channels]
    usual = np.mean(chosen / (np.trace(chosen, axis1=1, axis2=2) + 1e-30)[:, None, None], axis=0)
    return Rotation(channels, np.linalg.eigh(usual).eigenvectors[:, -1])
