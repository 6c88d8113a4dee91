"""Levenberg-Marquardt least squares with early stopping.

Each step solves (J'J + damping I) step = J'e, where J'J and J'e are means over the rows, so that the damping does not
depend on their number.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, islice
from typing import Any, Protocol

import numpy as np

from firmware_bridge.samples import Floats

Precision = type[np.floating[Any]]

# Up to this many parameters a step is solved exactly, at a cost of their square. Beyond, a few conjugate gradients
# cost only their number, and leave out the directions that the rows barely determine, which would fit noise.
MOST_EXACT_PARAMETERS = 500
_CONJUGATE_GRADIENTS = 5

_FIRST_DAMPING = 0.1
_LEAST_DAMPING = 1e-12
_MOST_DAMPING = 1e6
# Above this damping, the rounding of single precision is lost in it, and BLAS is twice as fast.
_SINGLE_PRECISION_DAMPING = 5e-6
_NEGLIGIBLE_GAIN = 1e-3
# A network with more weights than rows soon fits their noise: its error falls to this share of the validation error.
_MEMORISED = 1 / 3
# While most of the error remains, as it does where it is noise, this many rows give J'J well enough to steer by.
# The gradient and the errors use every row, so the minimum is the same.
_ROWS_PER_PARAMETER = 8


class Linearised(Protocol):
    """A problem at one set of parameters. J holds the derivatives of its predictions, rows by parameters."""

    errors: Floats  # target minus prediction, by row

    def times(self, direction: Floats) -> Floats:
        """J direction, without forming J."""

    def transposed_times(self, by_row: Floats) -> Floats:
        """J' by_row, without forming J."""

    def jacobian(self, rows: slice, precision: Precision) -> Iterator[Floats]:
        """J' for these rows, in consecutive chunks of them."""


Problem = Callable[[Floats], Linearised]


def steps(problem: Problem, parameters: Floats, exact: bool = True) -> Iterator[tuple[Floats, float]]:
    """The parameters after each successful step, and the share of the first RMS error that they leave."""
    damping, here = _FIRST_DAMPING, problem(parameters)
    rows, first_sum = len(here.errors), here.errors @ here.errors
    most_parts = max(rows // (_ROWS_PER_PARAMETER * len(parameters)), 1)
    for turn in count():
        gradient, squares = here.transposed_times(here.errors) / rows, here.errors @ here.errors
        if not exact:
            solve = partial(_inexact_step, here, gradient)
        else:
            parts = most_parts if squares > first_sum / 2 else 1
            precision = np.float32 if damping > _SINGLE_PRECISION_DAMPING else np.float64
            chunks = here.jacobian(slice(turn % parts, None, parts), precision)
            solve = partial(_exact_step, _curvature(chunks, len(parameters), precision), gradient.astype(precision))
        while True:
            trial = parameters + solve(damping)
            there = problem(trial)
            if there.errors @ there.errors < squares:
                break
            damping *= 10
            if damping > _MOST_DAMPING:
                return
        parameters, here = trial, there
        damping = max(damping / 10, _LEAST_DAMPING)
        yield parameters, float(np.sqrt(here.errors @ here.errors / first_sum))


def minimise(
    problem: Problem,
    start: Floats,
    validation_error: Callable[[Floats], float],
    max_iterations: int,
    patience: int,
    exact: bool = True,
) -> Floats:
    """The parameters with the least validation error, which is an RMS.

    Stops once `patience` steps together gain next to nothing, or once the rows are being learnt by heart.
    """
    best, least = start, [validation_error(start)]
    for parameters, share_left in islice(steps(problem, start, exact), max_iterations):
        error = validation_error(parameters)
        if error < least[-1]:
            best = parameters
        elif share_left * least[0] < _MEMORISED * least[-1]:
            break
        least.append(min(error, least[-1]))
        if len(least) > patience and least[-1] > (1 - _NEGLIGIBLE_GAIN) * least[-1 - patience]:
            break
    return best


def _curvature(chunks: Iterator[Floats], parameters: int, precision: Precision) -> Floats:
    """The lower triangle of J'J."""
    from scipy import linalg  # slow to load, and the agent's predictor does not need it

    curvature, rows = np.zeros((parameters, parameters), precision, order="F"), 0
    symmetric_update = linalg.get_blas_funcs("syrk", (curvature,))
    for chunk in chunks:
        curvature = symmetric_update(1.0, chunk.T, 1.0, curvature, trans=1, lower=1, overwrite_c=1)
        rows += chunk.shape[1]
    curvature /= rows
    return curvature


def _exact_step(curvature: Floats, gradient: Floats, damping: float) -> Floats:
    from scipy import linalg

    damped = curvature.copy(order="F")
    damped[np.diag_indices_from(damped)] += damping
    try:
        factor = linalg.cho_factor(damped, lower=True, overwrite_a=True, check_finite=False)
    except linalg.LinAlgError:
        return np.zeros_like(gradient)  # a failed step, so the damping rises
    step: Floats = linalg.cho_solve(factor, gradient, check_finite=False)
    return step


def _inexact_step(here: Linearised, gradient: Floats, damping: float) -> Floats:
    """By conjugate gradients, until a tenth of the gradient is left."""
    step, left, direction = np.zeros_like(gradient), gradient, gradient
    squares = first_squares = gradient @ gradient
    for _ in range(_CONJUGATE_GRADIENTS):
        if squares <= 0.01 * first_squares:
            break
        curved = here.transposed_times(here.times(direction)) / len(here.errors) + damping * direction
        length = squares / (direction @ curved)
        step, left = step + length * direction, left - length * curved
        before, squares = squares, left @ left
        direction = left + squares / before * direction
    return step
