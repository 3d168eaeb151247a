"""Numerical derivatives of the smooth functions that lead from parameters to figures."""

from collections.abc import Callable

import numpy as np


def derivative(function: Callable[[np.ndarray], np.ndarray], at: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Along each of some `directions`, by central differences. The function must map over leading axes."""
    step = 1e-5 / max(np.abs(directions).max(initial=0), 1e-300)
    return (function(at + step * directions) - function(at - step * directions)) / (2 * step)


def jacobian_at(function: Callable[[np.ndarray], np.ndarray], at: np.ndarray) -> np.ndarray:
    """A row for each entry of `at`, so that deviations of `at` times this are those of the function."""
    return derivative(function, at, np.eye(len(at)))
