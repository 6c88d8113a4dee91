"""Keeps a failure of the arithmetic on one odd segment from costing more than its own result."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

Result = TypeVar("Result")


def attempt(compute: Callable[[], Result]) -> Result | None:
    """None if it fails, as on a singular matrix (a `ValueError`) or on too few samples."""
    try:
        with np.errstate(all="ignore"):
            return compute()
    except (ArithmeticError, IndexError, ValueError):
        return None
