"""All senses' features as one vector, in blocks of equal width that the healthy covariance treats as independent."""

from collections.abc import Mapping

import numpy as np

from edge_agent.pipeline.features.reading import Sense
from edge_agent.pipeline.features.score_test import LAGS
from edge_agent.pipeline.features.senses import Senses
from edge_agent.pipeline.layout import Layout
from firmware_bridge.samples import Bools, Floats, Ints

# The first blocks, one each: the senses that damage moves in directions that are known beforehand.
DIRECTED: tuple[Sense, ...] = "modes", "tilt", "lean"


class Stack:
    """A block is the frequencies, one mode's shape, or the like. What fills it up is never measured."""

    def __init__(self, senses: Senses, learned: list[Sense], layout: Layout) -> None:
        channels, modes = len(layout.channels), len(senses.modes.tracked_hz) if senses.modes else 0
        sizes: dict[Sense, tuple[int, int]] = {  # blocks, and the features of each
            "modes": (1, modes),
            "tilt": (1, channels),
            "lean": (1, channels),
            "gravity": (1, len(layout.nodes)),
            "shapes": (modes, channels),
            "rotation": (1, int(senses.rotation.channels.sum()) if senses.rotation else 0),
            "predictor": (int(senses.predictor.channels.sum()) if senses.predictor else 0, LAGS),
            "slow": (1, len(senses.slow)),
        }
        self._sizes = {sense: size for sense, size in sizes.items() if sense in (*DIRECTED, "gravity", *learned)}
        self.senses = list(self._sizes)
        self.sense_of = np.repeat(np.arange(len(self.senses)), [blocks for blocks, _ in self._sizes.values()])
        self.shape = len(self.sense_of), max(width for _, width in self._sizes.values())
        self.size = self.shape[0] * self.shape[1]
        self.members = np.eye(len(self.senses))[self.sense_of]  # blocks by senses
        places = np.arange(self.size).reshape(self.shape)
        self.at: dict[Sense, Ints] = {
            sense: places[self.sense_of == number, :width].ravel()
            for number, (sense, (_, width)) in enumerate(self._sizes.items())
        }

    def vector(self, parts: Mapping[Sense, Floats | Ints | Bools], fill: float = 0.0) -> Floats:
        """The parts end in their sense's features, and may share leading axes."""
        whole = np.full((*next(iter(parts.values()), np.zeros(0)).shape[:-1], self.size), fill, float)
        for sense in parts.keys() & self.at.keys():
            whole[..., self.at[sense]] = parts[sense]
        return whole

    def blocks(self, matrices: Mapping[Sense, Floats]) -> Floats:
        """Blocks by width by width, of matrices that are features by features."""
        found = np.zeros((*self.shape, self.shape[1]))
        for sense, matrix in matrices.items():
            count, width = self._sizes[sense]
            own = np.einsum("aiaj->aij", matrix.reshape(count, width, count, width))
            found[self.sense_of == self.senses.index(sense), :width, :width] = own
        return found
