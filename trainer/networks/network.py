"""Feed-forward tanh networks with one linear output.

Training starts from the least-squares linear predictor. One neuron of each layer carries it, with weights so small
that tanh is straight there, and Levenberg-Marquardt fits the others to what it leaves. So a train several times
heavier than any in the baseline is still predicted linearly, where a freely trained network would saturate.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from firmware_bridge.samples import Floats
from trainer.networks.levenberg_marquardt import MOST_EXACT_PARAMETERS, Precision, minimise
from trainer.networks.linear import Moments

_CHUNK_ROWS = 512
_CARRIER_GAIN = 1e-4
_VALIDATION_SHARE = 0.15
_PATIENCE = 10


@dataclass(frozen=True)
class Network:
    """Each layer is a matrix of inputs by neurons, with the biases as one more row. The last has no tanh."""

    layers: tuple[Floats, ...]

    def predict(self, inputs: Floats) -> Floats:
        """One value for each row of inputs."""
        return ForwardPass(self, with_ones(inputs), np.zeros(len(inputs))).prediction


class ForwardPass:
    """A network's errors on some rows, and their derivatives. Signals are neurons by rows, which numpy runs fastest."""

    def __init__(self, network: Network, inputs: Floats, target: Floats) -> None:
        self._layers, self._entering = network.layers, [inputs]
        self._shapes = [layer.shape for layer in network.layers]
        for layer in network.layers[:-1]:
            leaving = np.empty((layer.shape[1] + 1, len(target)), inputs.dtype)
            np.tanh(layer.T @ self._entering[-1], out=leaving[:-1])
            leaving[-1] = 1
            self._entering.append(leaving)
        self.prediction: Floats = network.layers[-1][:, 0] @ self._entering[-1]
        self.errors: Floats = target - self.prediction

    @cached_property
    def _slopes(self) -> list[Floats]:
        """By layer, the derivative of the prediction by each neuron's weighted sum."""
        slopes = [np.ones_like(self.prediction)[None]]
        for layer, entering in zip(self._layers[:0:-1], self._entering[:0:-1], strict=True):
            slopes.insert(0, np.dot(layer[:-1], slopes[0]) * (1 - entering[:-1] ** 2))
        return slopes

    def times(self, direction: Floats) -> Floats:
        changes = _split(direction, self._shapes)
        by_row = np.zeros_like(self.prediction)
        for change, entering, slope in zip(changes, self._entering, self._slopes, strict=True):
            by_row += np.einsum("ij,ij->j", change.T @ entering, slope)
        return by_row

    def transposed_times(self, by_row: Floats) -> Floats:
        layers = zip(self._entering, self._slopes, strict=True)
        return np.concatenate([(entering @ (slope * by_row).T).ravel() for entering, slope in layers])

    def jacobian(self, rows: slice, precision: Precision) -> Iterator[Floats]:
        enterings, slopes = ([one[:, rows].astype(precision) for one in by] for by in (self._entering, self._slopes))
        for first in range(0, slopes[0].shape[1], _CHUNK_ROWS):
            part = np.s_[:, first : first + _CHUNK_ROWS]
            chunk = np.empty((sum(layer.size for layer in self._layers), slopes[0][part].shape[1]), precision)
            for block, entering, slope in zip(_split(chunk, self._shapes), enterings, slopes, strict=True):
                np.multiply(entering[part][:, None], slope[part], out=block)
            yield chunk


@dataclass(frozen=True)
class Regression:
    """The least-squares problem of a network whose layers lie end to end in one vector."""

    inputs: Floats  # as `with_ones` gives them
    target: Floats
    hidden: Sequence[int]

    def __call__(self, parameters: Floats) -> ForwardPass:
        return ForwardPass(self.network(parameters.astype(self.inputs.dtype)), self.inputs, self.target)

    def network(self, parameters: Floats) -> Network:
        return Network(_split(parameters, _shapes(len(self.inputs) - 1, self.hidden)))

    def start(self, rng: np.random.Generator) -> Floats:
        """Hidden neurons spread over the inputs after Nguyen and Widrow, and an output of zero."""
        layers = []
        for entering, neurons in pairwise([len(self.inputs) - 1, *self.hidden]):
            length = 0.7 * neurons ** (1 / entering)
            weights = rng.normal(size=(entering, neurons))
            weights *= length / np.linalg.norm(weights, axis=0)
            layers += [weights.ravel(), rng.uniform(-length, length, neurons)]
        return np.concatenate([*layers, np.zeros(self.hidden[-1] + 1)])

    def rmse(self, parameters: Floats) -> float:
        return float(np.sqrt(np.mean(self(parameters).errors ** 2)))


def with_ones(inputs: Floats) -> Floats:
    """From rows by inputs to inputs by rows, with a last input of 1 for the biases."""
    return np.vstack([inputs.T, np.ones(len(inputs))])


def fit_network(
    inputs: Floats,
    target: Floats,
    hidden: Sequence[int] = (20,),
    seed: int = 0,
    max_iterations: int = 100,
    patience: int = _PATIENCE,
) -> Network:
    """A network from rows of inputs to the target, both in their own units.

    With no hidden layer it is linear. Each of several hidden layers needs at least two neurons.
    """
    return next(fit_networks(inputs, target[:, None], hidden, seed, max_iterations, patience))


def fit_networks(
    inputs: Floats,
    targets: Floats,
    hidden: Sequence[int],
    seed: int,
    max_iterations: int,
    patience: int = _PATIENCE,
    exact: bool = True,
) -> Iterator[Network]:
    """`fit_network` for each column of the targets. They share the work on the inputs.

    A large network takes its steps by conjugate gradients, and so does any that need not be `exact`.
    """
    rng, width = np.random.default_rng(seed), inputs.shape[1]
    held_out = round(_VALIDATION_SHARE * len(inputs)) if hidden else 0
    validation, training = np.split(rng.permutation(len(inputs)), [held_out])
    moments = Moments(np.hstack([inputs, targets])[training])
    linear = moments.regression(range(width), range(width, width + targets.shape[1]))
    if not hidden:
        yield from linear_networks(linear)
        return

    free = [neurons - 1 for neurons in hidden]
    exact &= sum(entering * neurons for entering, neurons in _shapes(width, free)) <= MOST_EXACT_PARAMETERS
    precision = np.float64 if exact else np.float32
    # Values that fill -1 to 1 have a variance of a third. The last column hands the input of 1 on.
    whitening = np.column_stack([moments.whitening(range(width)) / np.sqrt(3), np.eye(width + 1)[-1]])
    whites = [_through(whitening, inputs[rows], precision) for rows in (training, validation)]
    for column, target, rest in zip(linear.T, targets.T, targets.T - _through(linear, inputs, np.float64), strict=True):
        scale = rest.std() or 1.0
        problem, check = (
            Regression(white, (rest[rows] / scale).astype(precision), free)
            for white, rows in zip(whites, (training, validation), strict=True)
        )
        parameters = minimise(problem, problem.start(rng), check.rmse, max_iterations, patience, exact)
        first, *middle, last = problem.network(parameters).layers
        yield _with_carrier(Network((whitening @ first, *middle, scale * last)), column, target)


def linear_networks(layer: Floats) -> Iterator[Network]:
    """One for each output of the layer."""
    return (Network((column[:, None],)) for column in layer.T)


def _with_carrier(network: Network, linear: Floats, target: Floats) -> Network:
    """The sum of the network and a linear predictor of the target, as a network with one more neuron in each layer."""
    first, *middle, last = network.layers
    mean, gain = target.mean(dtype=float), _CARRIER_GAIN / (target.std(dtype=float) or 1.0)
    first, last = np.column_stack([gain * linear, first]), np.vstack([[1 / gain], last])
    first[-1, 0] -= gain * mean  # tanh is straight only near zero
    last[-1] += mean
    middle = [np.pad(layer.astype(float), (1, 0)) for layer in middle]
    for layer in middle:
        layer[0, 0] = 1
    return Network((first, *middle, last))


def _through(layer: Floats, inputs: Floats, precision: Precision) -> Floats:
    """The layer's outputs by rows, worked out in double precision."""
    outputs = np.empty((layer.shape[1], len(inputs)), precision)
    for first in range(0, len(inputs), _CHUNK_ROWS):
        outputs[:, first : first + _CHUNK_ROWS] = layer.T @ with_ones(inputs[first : first + _CHUNK_ROWS])
    return outputs


def _shapes(inputs: int, hidden: Sequence[int]) -> list[tuple[int, int]]:
    return [(entering + 1, neurons) for entering, neurons in pairwise([inputs, *hidden, 1])]


def _split(parameters: Floats, shapes: Sequence[tuple[int, ...]]) -> tuple[Floats, ...]:
    """A view for each layer of what lies end to end along the first axis."""
    layers, end = [], 0
    for entering, neurons in shapes:
        start, end = end, end + entering * neurons
        layers.append(parameters[start:end].reshape(entering, neurons, *parameters.shape[1:]))
    return tuple(layers)
