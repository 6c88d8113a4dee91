"""The published method: a sliding-window predictor's error per channel, and its distance from the baseline's."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from edge_agent.pipeline.prediction.mahalanobis import Mahalanobis
from firmware_bridge.samples import Floats


@dataclass(frozen=True)
class PredictorModel:
    inputs: tuple[int, ...]  # columns of the group
    outputs: tuple[int, ...]
    graph: str  # the name of its ONNX file
    errors: Mahalanobis
    threshold: float


def open_session(graph: bytes) -> Any:
    # Imported here so that a gateway whose runtime does not load still records.
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.enable_cpu_mem_arena = False  # an arena per graph would keep the longest segment's memory for good
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class Predictor:
    def __init__(self, graph: bytes, inputs: tuple[int, ...], outputs: tuple[int, ...], lags: int) -> None:
        self._session = open_session(graph)
        self._inputs, self._outputs, self._lags = list(inputs), list(outputs), lags

    def rmse(self, filtered: Floats) -> Floats:
        """By output, over the samples whose window is whole; NaN if none is."""
        (prediction,) = self._session.run(
            None, {"samples": np.ascontiguousarray(filtered[:, self._inputs], np.float32)}
        )
        errors = prediction - filtered[self._lags :, self._outputs]
        if np.isnan(filtered).any():
            holes = np.isnan(filtered[:, self._inputs + self._outputs]).any(axis=1)
            errors = errors[np.convolve(holes, np.ones(self._lags + 1), "valid") == 0]
        if not len(errors):
            return np.full(len(self._outputs), np.nan)
        rmse: Floats = np.sqrt(np.einsum("ij,ij->j", errors, errors, dtype=np.float64) / len(errors))
        return rmse
