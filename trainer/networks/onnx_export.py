"""Networks as standard ONNX graphs.

The few messages of onnx.proto that they need are written here, because importing the `onnx` package takes as long as
fitting the networks. The tests hold them against that package's checker.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trainer.networks.network import Network

# Old enough for every onnxruntime that a gateway may have.
_IR_VERSION = 8
_OPSET = 17
_FLOAT, _INT64 = 1, 7  # TensorProto.DataType


def export_predictor(networks: Sequence[Network], lags: int) -> bytes:
    """One graph for networks of equal shape that each read `lags` samples of all channels, oldest first.

    `samples` is [n + lags, channels]. Row i of `prediction`, [n, networks], is for sample i + lags.
    """
    firsts, *others = zip(*(network.layers for network in networks), strict=True)
    first = np.hstack(firsts)
    channels = (len(first) - 1) // lags
    graph = _Graph()
    past = graph.add("Slice", "samples", np.array([0]), np.array([-1]))
    # A convolution over time reads the windows in place, where a matrix product would need them copied out.
    signal = graph.add("Unsqueeze", graph.add("Transpose", past), np.array([0]))
    signal = graph.add("Conv", signal, first[:-1].reshape(lags, channels, -1).T, first[-1])
    signal = graph.add("Reshape", signal, np.array([len(networks), firsts[0].shape[1], -1]))  # networks, neurons, n
    for layers in others:
        stacked = np.stack([layer.T for layer in layers])
        signal = graph.add("Add", graph.add("MatMul", stacked[..., :-1], graph.add("Tanh", signal)), stacked[..., -1:])
    graph.add("Transpose", graph.add("Squeeze", signal, np.array([1])))
    return graph.finish("samples", ["samples", channels], ["predicted", len(networks)])


def export_network(network: Network) -> bytes:
    """A graph from `inputs`, [n, inputs], to `prediction`, [n, 1]."""
    first, *others = network.layers
    graph = _Graph()
    signal = graph.add("Gemm", "inputs", first[:-1], first[-1])
    for layer in others:
        signal = graph.add("Gemm", graph.add("Tanh", signal), layer[:-1], layer[-1])
    return graph.finish("inputs", ["rows", len(first) - 1], ["rows", 1])


class _Graph:
    def __init__(self) -> None:
        self._nodes: list[tuple[str, list[str], str]] = []  # the operator, its operands and its result
        self._constants: list[bytes] = []

    def add(self, operator: str, *operands: str | np.ndarray[Any, Any]) -> str:
        """Adds a node that reads named values and arrays, and returns the name of its result."""
        names = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        result = f"{operator.lower()}{len(self._nodes)}"
        self._nodes.append((operator, names, result))
        return result

    def finish(self, input_name: str, input_shape: list[str | int], output_shape: list[str | int]) -> bytes:
        self._nodes[-1] = *self._nodes[-1][:2], "prediction"
        nodes = [_field(1, *names) + _field(2, result) + _field(4, operator) for operator, names, result in self._nodes]
        graph = _field(1, *nodes) + _field(2, "predictor") + _field(5, *self._constants)
        graph += _field(11, _value_info(input_name, input_shape)) + _field(12, _value_info("prediction", output_shape))
        operator_set = _field(1, "") + _field(2, _OPSET)
        return _field(1, _IR_VERSION) + _field(2, "spanward") + _field(7, graph) + _field(8, operator_set)

    def _constant(self, values: np.ndarray[Any, Any]) -> str:
        name = f"constant{len(self._constants)}"
        kind, stored = (_FLOAT, values.astype("<f4")) if values.dtype.kind == "f" else (_INT64, values.astype("<i8"))
        self._constants.append(
            _field(1, *stored.shape) + _field(2, kind) + _field(8, name) + _field(9, stored.tobytes())
        )
        return name


def _value_info(name: str, shape: list[str | int]) -> bytes:
    dimensions = _field(1, *(_field(2 if isinstance(size, str) else 1, size) for size in shape))
    return _field(1, name) + _field(2, _field(1, _field(1, _FLOAT) + _field(2, dimensions)))


def _field(number: int, *values: int | str | bytes) -> bytes:
    """In protobuf's wire format, once for each value. A message is its fields end to end."""
    parts = []
    for value in values:
        if isinstance(value, int):
            parts += [_varint(number << 3), _varint(value)]
        else:
            content = value.encode() if isinstance(value, str) else value
            parts += [_varint(number << 3 | 2), _varint(len(content)), content]
    return b"".join(parts)


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
