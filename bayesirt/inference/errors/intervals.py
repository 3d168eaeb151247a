"""95% intervals that allow for a variance estimated from few sampling units."""

import numpy as np
from scipy.special import stdtrit

MOST_DF = 1e4


def degrees_of_freedom(variance: np.ndarray, uncertainty: np.ndarray) -> np.ndarray:
    """Satterthwaite's: the variance squared, over the sum of v^2 / df of its estimated parts."""
    return np.clip(variance**2 / np.maximum(uncertainty, 1e-100), 1, MOST_DF)


def interval(
    estimate: np.ndarray, se: np.ndarray, df: np.ndarray, is_sd: np.ndarray | bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Student's t interval; for an SD it is symmetric on the log scale."""
    half = stdtrit(df, 0.975) * se
    ratio = np.exp(np.minimum(half * is_sd / np.where(is_sd, estimate, 1), 50))
    return np.where(is_sd, estimate / ratio, estimate - half), np.where(is_sd, estimate * ratio, estimate + half)
