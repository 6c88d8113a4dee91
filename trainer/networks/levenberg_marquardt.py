"""Levenberg-Marquardt least squares with early stopping."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, Protocol

import numpy as np
from scipy import linalg

from firmware_bridge.samples import Floats

Precision = type[np.floating[Any]]

# Damping is added to the mean, not the sum, of the rows' outer products, so it does not depend on their number.
_FIRST_DAMPING = 0.1
_LEAST_DAMPING = 1e-12
_MOST_DAMPING = 1e6
# Above this damping, the rounding of single precision is lost in it, and BLAS is twice as fast.
_SINGLE_PRECISION_DAMPING = 5e-6
_NEGLIGIBLE_GAIN = 1e-3
# While most of the error remains, as it does where it is noise, this many rows give J'J well enough to steer by.
# The gradient and the errors use every row, so the minimum is the same.
_ROWS_PER_PARAMETER = 8


class Problem(Protocol):
    def errors(self, parameters: Floats) -> Floats:
        """Target minus prediction, by row."""

    def jacobian(self, parameters: Floats, precision: Precision) -> Iterator[Floats]:
        """The derivatives of the predictions, parameters by rows, in consecutive chunks of rows."""

    def gradient(self, parameters: Floats, errors: Floats) -> Floats:
        """J'e as a mean over the rows, without forming J."""

    def part(self, rows: slice) -> "Problem": ...


def steps(problem: Problem, parameters: Floats) -> Iterator[Floats]:
    """The parameters after each successful step, until no step lowers the sum of squares."""
    damping, errors = _FIRST_DAMPING, problem.errors(parameters)
    most_parts, first_sum = max(len(errors) // (_ROWS_PER_PARAMETER * len(parameters)), 1), errors @ errors
    for turn in count():
        parts = most_parts if errors @ errors > first_sum / 2 else 1
        precision = np.float32 if damping > _SINGLE_PRECISION_DAMPING else np.float64
        rows = slice(turn % parts, None, parts)
        curvature, gradient = _normal_equations(problem.part(rows), parameters, errors[rows].astype(precision))
        if parts > 1:
            gradient = problem.gradient(parameters, errors).astype(precision)
        while True:
            trial = parameters + _damped_step(curvature, gradient, damping)
            trial_errors = problem.errors(trial)
            if trial_errors @ trial_errors < errors @ errors:
                break
            damping *= 10
            if damping > _MOST_DAMPING:
                return
        parameters, errors = trial, trial_errors
        damping = max(damping / 10, _LEAST_DAMPING)
        yield parameters


def minimise(
    problem: Problem, start: Floats, validation_error: Callable[[Floats], float], max_iterations: int, patience: int
) -> Floats:
    """The parameters with the least validation error. Stops once `patience` steps together gain next to nothing."""
    best, least = start, [validation_error(start)]
    for _, parameters in zip(range(max_iterations), steps(problem, start), strict=False):
        error = validation_error(parameters)
        if error < least[-1]:
            best = parameters
        least.append(min(error, least[-1]))
        if len(least) > patience and least[-1] > (1 - _NEGLIGIBLE_GAIN) * least[-1 - patience]:
            break
    return best


def _normal_equations(problem: Problem, parameters: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """The lower triangle of J'J, and J'e, as means over the rows."""
    curvature = np.zeros((len(parameters), len(parameters)), errors.dtype, order="F")
    gradient = np.zeros(len(parameters), errors.dtype)
    symmetric_update = linalg.get_blas_funcs("syrk", (curvature,))
    done = 0
    for chunk in problem.jacobian(parameters, errors.dtype.type):
        rows = chunk.shape[1]
        curvature = symmetric_update(1 / len(errors), chunk.T, 1.0, curvature, trans=1, lower=1, overwrite_c=1)
        gradient += chunk @ errors[done : done + rows]
        done += rows
    return curvature, gradient / len(errors)


def _damped_step(curvature: Floats, gradient: Floats, damping: float) -> Floats:
    damped = curvature.copy(order="F")
    damped[np.diag_indices_from(damped)] += damping
    try:
        factor = linalg.cho_factor(damped, lower=True, overwrite_a=True, check_finite=False)
    except linalg.LinAlgError:
        return np.zeros_like(gradient)  # a failed step, so the damping rises
    step: Floats = linalg.cho_solve(factor, gradient, check_finite=False)
    return step
