"""Networks as standard ONNX graphs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trainer.networks.network import Network

# Old enough for every onnxruntime that a gateway may have.
_IR_VERSION = 8
_OPSET = 17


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
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def add(self, operator: str, *operands: str | np.ndarray[Any, Any]) -> str:
        """Adds a node that reads named values and arrays, and returns the name of its result."""
        names = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        result = f"{operator.lower()}{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [result]))
        return result

    def finish(self, input_name: str, input_shape: list[str | int], output_shape: list[str | int]) -> bytes:
        self._nodes[-1].output[0] = "prediction"
        inputs = [helper.make_tensor_value_info(input_name, onnx.TensorProto.FLOAT, input_shape)]
        outputs = [helper.make_tensor_value_info("prediction", onnx.TensorProto.FLOAT, output_shape)]
        model = helper.make_model(
            helper.make_graph(self._nodes, "predictor", inputs, outputs, self._constants),
            producer_name="spanward",
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid("", _OPSET)],
        )
        onnx.checker.check_model(model, full_check=True)
        return bytes(model.SerializeToString())

    def _constant(self, values: np.ndarray[Any, Any]) -> str:
        name = f"constant{len(self._constants)}"
        stored = values.astype(np.float32 if values.dtype.kind == "f" else np.int64)
        self._constants.append(numpy_helper.from_array(stored, name))
        return name
