"""The BFGS update, which the ML optimiser and the search for a posterior's scales share."""

import numpy as np


def bfgs_change(step: np.ndarray, expected: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """What to add to a curvature B after a `step` s, over which the gradient fell by y and not by the `expected` B s.

    It is y y' / (s' y) - B s s' B / (s' B s), here as one matrix product.
    """
    vectors = np.array([observed, expected])
    return (vectors.T / [step @ observed, -(step @ expected)]) @ vectors
