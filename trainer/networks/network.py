"""Feed-forward tanh networks with one linear output.

Training starts from the least-squares linear predictor. One neuron of each layer carries it, with weights so small
that tanh is straight there, and Levenberg-Marquardt fits the others to what it leaves. So a train several times
heavier than any in the baseline is still predicted linearly, where a freely trained network would saturate.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import linalg

from firmware_bridge.samples import Floats
from trainer.networks.levenberg_marquardt import Precision, minimise

_CHUNK_ROWS = 512
_CARRIER_GAIN = 1e-4
# Models run in single precision, so no weight may lean on detail finer than its rounding.
_INPUT_ROUNDING = 2.0**-22


@dataclass(frozen=True)
class Network:
    """Each layer is a matrix of inputs by neurons, with the biases as one more row. The last has no tanh."""

    layers: tuple[Floats, ...]

    def predict(self, inputs: Floats) -> Floats:
        """One value for each row of inputs."""
        return _affine(self.activations(inputs)[-1], self.layers[-1])[:, 0]

    def activations(self, inputs: Floats) -> list[Floats]:
        """What enters each layer."""
        entering = [inputs]
        for layer in self.layers[:-1]:
            entering.append(np.tanh(_affine(entering[-1], layer)))
        return entering


@dataclass(frozen=True)
class Regression:
    """The least-squares problem of a network whose layers lie end to end in one vector."""

    inputs: Floats
    target: Floats
    hidden: Sequence[int]

    def network(self, parameters: Floats) -> Network:
        layers = []
        for entering, neurons in pairwise([self.inputs.shape[1], *self.hidden, 1]):
            layer, parameters = np.split(parameters, [(entering + 1) * neurons])
            layers.append(layer.reshape(entering + 1, neurons))
        return Network(tuple(layers))

    def start(self, rng: np.random.Generator) -> Floats:
        """Hidden neurons spread over the inputs after Nguyen and Widrow, and an output of zero."""
        layers = []
        for entering, neurons in pairwise([self.inputs.shape[1], *self.hidden]):
            length = 0.7 * neurons ** (1 / entering)
            weights = rng.normal(size=(entering, neurons))
            weights *= length / np.linalg.norm(weights, axis=0)
            layers += [weights.ravel(), rng.uniform(-length, length, neurons)]
        return np.concatenate([*layers, np.zeros(self.hidden[-1] + 1)])

    def errors(self, parameters: Floats) -> Floats:
        return self.target - self.network(parameters).predict(self.inputs)

    def rmse(self, parameters: Floats) -> float:
        return float(np.sqrt(np.mean(self.errors(parameters) ** 2)))

    def jacobian(self, parameters: Floats, precision: Precision) -> Iterator[Floats]:
        network = self.network(parameters.astype(precision))
        for first in range(0, len(self.inputs), _CHUNK_ROWS):
            inputs = self.inputs[first : first + _CHUNK_ROWS].astype(precision)
            chunk = np.empty((len(parameters), len(inputs)), precision)
            _backpropagate(network, inputs, chunk)
            yield chunk

    def gradient(self, parameters: Floats, errors: Floats) -> Floats:
        network, pull = self.network(parameters), errors[:, None] / len(errors)
        blocks: list[Floats] = []
        for layer, entering in reversed(list(zip(network.layers, network.activations(self.inputs), strict=True))):
            blocks = [(entering.T @ pull).ravel(), np.einsum("ij->j", pull), *blocks]
            if layer is not network.layers[0]:
                pull = np.dot(pull, layer[:-1].T) * (1 - entering**2)
        return np.concatenate(blocks)

    def part(self, rows: slice) -> "Regression":
        return Regression(self.inputs[rows], self.target[rows], self.hidden)


def fit_network(
    inputs: Floats,
    target: Floats,
    hidden: Sequence[int] = (20,),
    seed: int = 0,
    max_iterations: int = 100,
    patience: int = 10,
    validation_share: float = 0.15,
) -> Network:
    """A network from rows of inputs to the target, both in their own units.

    With no hidden layer it is linear. Each of several hidden layers needs at least two neurons.
    """
    inputs, target = np.asarray(inputs, float), np.asarray(target, float)
    rng = np.random.default_rng(seed)
    held_out = round(validation_share * len(target)) if hidden else 0
    validation, training = np.split(rng.permutation(len(target)), [held_out])

    whitening = _whitening(inputs[training])
    white = _affine(inputs, whitening)
    mean = target[training].mean()
    slopes = white[training].T @ (target[training] - mean) / len(training)
    linear = (whitening @ slopes)[:, None]
    if not hidden:
        linear[-1] += mean
        return Network((linear,))

    rest = target - mean - white @ slopes
    rest_scale = rest.std() or 1.0
    white, whitening = white / np.sqrt(3), whitening / np.sqrt(3)  # the spread of values that fill -1 to 1
    free = [neurons - 1 for neurons in hidden]
    problem, check = (Regression(white[rows], rest[rows] / rest_scale, free) for rows in (training, validation))
    parameters = minimise(problem, problem.start(rng), check.rmse, max_iterations, patience)

    first, *middle, last = problem.network(parameters).layers
    first = whitening @ first[:-1] + np.pad(first[-1:], ((inputs.shape[1], 0), (0, 0)))
    last = last * rest_scale
    last[-1] += mean
    gain = _CARRIER_GAIN / (target.std() or 1.0)
    carried = [linalg.block_diag(1.0, layer) for layer in middle]
    return Network((np.hstack([gain * linear, first]), *carried, np.vstack([[1 / gain], last])))


def _affine(inputs: Floats, layer: Floats) -> Floats:
    outputs: Floats = inputs @ layer[:-1]
    outputs += layer[-1]
    return outputs


def _whitening(inputs: Floats) -> Floats:
    """A layer that decorrelates the inputs. Neighbouring samples of a filtered signal are nearly collinear."""
    mean = inputs.mean(axis=0)
    size = np.sqrt(np.mean(inputs**2, axis=0))
    size[size == 0] = 1.0
    centred = (inputs - mean) / size
    variances, directions = np.linalg.eigh(centred.T @ centred / len(inputs))
    weights = directions / np.sqrt(np.abs(variances) + _INPUT_ROUNDING**2) / size[:, None]
    return np.vstack([weights, -mean @ weights])


def _backpropagate(network: Network, inputs: Floats, jacobian: Floats) -> None:
    """Fills in the derivatives of the output, parameters by rows."""
    slope = np.ones((1, len(inputs)), inputs.dtype)
    end = len(jacobian)
    for layer, activation in reversed(list(zip(network.layers, network.activations(inputs), strict=True))):
        entering = np.ascontiguousarray(activation.T)
        block = jacobian[end - layer.size : end].reshape(*layer.shape, len(inputs))
        np.multiply(entering[:, None], slope, out=block[:-1])
        block[-1] = slope
        end -= layer.size
        if end:
            slope = (layer[:-1] @ slope) * (1 - entering**2)
