"""The Mahalanobis distance from a healthy baseline."""

from dataclasses import dataclass

import numpy as np

from firmware_bridge.samples import Floats

_LEAST_EIGENVALUE = 1e-10


class SingularCovariance(ValueError):
    """The features in `columns` never vary, or are combinations of each other."""

    def __init__(self, columns: list[int]) -> None:
        super().__init__(f"features {columns} make the covariance singular")
        self.columns = columns


@dataclass(frozen=True)
class Mahalanobis:
    mean: Floats
    whitening: Floats

    @classmethod
    def fit(cls, features: Floats, shrinkage: float = 0.0) -> "Mahalanobis":
        """From healthy rows. Shrinkage s replaces their correlation matrix C by (1 - s) C + s I."""
        mean, spread = features.mean(axis=0), features.std(axis=0, ddof=1)
        if not np.all(spread > 0):
            raise SingularCovariance(np.flatnonzero(~(spread > 0)).tolist())
        standard = (features - mean) / spread
        correlation = (1 - shrinkage) * standard.T @ standard / (len(features) - 1) + shrinkage * np.eye(len(mean))
        values, vectors = np.linalg.eigh(correlation)
        if values[0] < _LEAST_EIGENVALUE:
            raise SingularCovariance(np.flatnonzero(np.abs(vectors[:, 0]) > 0.1).tolist())
        return cls(mean, vectors / np.sqrt(values) / spread[:, None])

    def distance(self, features: Floats) -> Floats:
        """Of each row, or of one vector."""
        distance: Floats = np.linalg.norm((features - self.mean) @ self.whitening, axis=-1)
        return distance


def held_out_distances(features: Floats, shrinkage: float = 0.0, blocks: int = 10) -> Floats:
    """Each row's distance from a baseline fitted without its block of consecutive rows."""
    folds = np.array_split(np.arange(len(features)), min(blocks, len(features)))
    return np.concatenate(
        [Mahalanobis.fit(np.delete(features, fold, axis=0), shrinkage).distance(features[fold]) for fold in folds]
    )
