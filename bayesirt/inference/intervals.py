"""95% intervals that allow for a variance estimated from few sampling units."""

import numpy as np
from scipy.special import stdtrit


def degrees_of_freedom(deviations: np.ndarray, variance: np.ndarray, most: np.ndarray | float) -> np.ndarray:
    """Satterthwaite's degrees of freedom for a `variance` whose sampled part is the deviations' sum of squares.

    A sum of k squared normals has about k = 3 (sum d^2)^2 / sum d^4 - 2; it is less where a few units dominate.
    """
    sampled = np.square(deviations).sum(axis=0)
    own = np.clip(3 * sampled**2 / np.maximum(np.square(np.square(deviations)).sum(axis=0), 1e-300) - 2, 1, most)
    return np.minimum(own * np.maximum(variance / np.maximum(sampled, 1e-12), 1) ** 2, 1e4)


def interval(
    estimate: np.ndarray, se: np.ndarray, df: np.ndarray, is_sd: np.ndarray | bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Student's t interval; for an SD it is symmetric on the log scale."""
    half = stdtrit(df, 0.975) * se
    ratio = np.exp(np.minimum(half * is_sd / np.where(is_sd, estimate, 1), 50))
    return np.where(is_sd, estimate / ratio, estimate - half), np.where(is_sd, estimate * ratio, estimate + half)
