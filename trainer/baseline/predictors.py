"""Fits the published predictor, linear stand-ins for when a sensor is out, and the baseline of their errors."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.prediction.mahalanobis import Mahalanobis, SingularCovariance, held_out_distances
from edge_agent.pipeline.prediction.predictor import PredictorModel
from edge_agent.pipeline.settings import Predictor
from firmware_bridge.errors import InputError
from firmware_bridge.samples import Floats
from trainer.networks.network import fit_network
from trainer.networks.onnx_export import export_predictor

_ROWS, _ROWS_PER_INPUT = 6000, 20
# With more channels than this, one bad channel takes a tri-axial node out, which keeps the number of stand-ins down.
_MOST_CHANNEL_FALLBACKS = 12


@dataclass(frozen=True)
class Fitted:
    name: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    graph: bytes


def fit_predictors(
    settings: Predictor,
    layout: Layout,
    windows: Sequence[Floats],
    rng: np.random.Generator,
    max_iterations: int,
    step: Callable[[], None],
) -> list[Fitted]:
    """The full predictor first, then the fallbacks from the fullest down. `step` is called per predicted channel."""
    rows = np.concatenate(windows)
    rows = rows[rng.permutation(len(rows))[: max(_ROWS, _ROWS_PER_INPUT * rows[0].size)]].astype(float)
    _refuse_repeats(rows[:, -1], layout)
    fitted = []
    for number, (inputs, outputs) in enumerate(_channel_sets(settings, layout)):
        hidden = (settings.neurons,) if settings.kind == "network" and not number else ()
        past = rows[:, :-1, inputs].reshape(len(rows), -1)
        networks = []
        for output in outputs:
            networks.append(fit_network(past, rows[:, -1, output], hidden, int(rng.integers(2**31)), max_iterations))
            if not number:
                step()
        name = f"{layout.group}.fallback{number}.onnx" if number else f"{layout.group}.onnx"
        fitted.append(Fitted(name, inputs, outputs, export_predictor(networks, settings.lags)))
    return fitted


def columns(listed: tuple[str, ...] | None, layout: Layout) -> tuple[int, ...]:
    return tuple(at for at, name in enumerate(layout.channels) if listed is None or name in listed)


def error_baseline(fitted: Fitted, errors: Floats, layout: Layout) -> PredictorModel:
    """From the errors of segments that the predictor did not learn from."""
    errors = errors[np.isfinite(errors).all(axis=1)]
    # With few segments per channel the correlations are mostly chance.
    shrinkage = min(max(1 - len(errors) / (5 * errors.shape[1]), 0), 0.5) / 5
    try:
        baseline, distances = Mahalanobis.fit(errors, shrinkage), held_out_distances(errors, shrinkage)
    except SingularCovariance as error:
        names = ", ".join(layout.channels[fitted.outputs[at]] for at in error.columns)
        raise InputError(
            f"group {layout.group}: the covariance of the prediction errors is singular in {names}; "
            "the segments or channels repeat each other, so give distinct recordings or leave a channel out"
        ) from None
    # A few distances have no 99th percentile of their own.
    threshold = max(np.quantile(distances, 0.99), distances.mean() + 2.5 * distances.std())
    return PredictorModel(fitted.inputs, fitted.outputs, fitted.name, baseline, float(threshold))


def _channel_sets(settings: Predictor, layout: Layout) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
    everything = set(range(len(layout.channels)))
    nodes = [set(at) for at in layout.nodes.values()]
    few = len(everything) <= _MOST_CHANNEL_FALLBACKS
    singles = [{column} for at in layout.nodes.values() for column in at if few or len(at) > 3]
    given = []
    for out in [set(), *singles, *nodes, *(everything - node for node in nodes)]:
        inputs, outputs = (
            tuple(at for at in columns(listed, layout) if at not in out)
            for listed in (settings.inputs, settings.outputs)
        )
        if inputs and outputs and (inputs, outputs) not in given:
            given.append((inputs, outputs))
            yield inputs, outputs


def _refuse_repeats(samples: Floats, layout: Layout) -> None:
    correlation = np.triu(np.abs(np.atleast_2d(np.corrcoef(samples.T))), 1)
    for first, second in np.argwhere(correlation > 1 - 1e-10):
        raise InputError(
            f"group {layout.group}: {layout.channels[second]} is a copy of {layout.channels[first]}, "
            "which makes the covariance singular; leave one of them out of the site file"
        )
