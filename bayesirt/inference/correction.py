"""The design correction, and normal draws whose moments are exact."""

import numpy as np


def symmetric_power(covariance: np.ndarray, power: float) -> np.ndarray:
    """A covariance matrix's symmetric power on its own range; power 0 gives the projection on that range."""
    values, vectors = np.linalg.eigh(covariance)
    kept = values > 1e-9 * values.max(initial=0)
    return (vectors[:, kept] * values[kept] ** power) @ vectors[:, kept].T


def standard_draws(count: int, size: int, rng: np.random.Generator, directions: np.ndarray | None = None) -> np.ndarray:
    """Standard normal rows whose sample mean is 0, and whose sample covariance is I along `directions` (default all).

    Estimates and SEs read from such draws have no Monte Carlo error to first order.
    """
    draws = rng.standard_normal((count, size), np.float32).astype(float)
    draws -= draws.mean(axis=0)
    basis = np.eye(size) if directions is None else np.linalg.qr(directions.T)[0]
    if 0 < basis.shape[1] < count / 2:
        along = draws @ basis
        draws += (along @ symmetric_power(along.T @ along / (count - 1), -0.5) - along) @ basis.T
    return draws


def corrected(draws: np.ndarray, model: np.ndarray, design: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Map each row x to m + V^1/2 Sigma^-1/2 (x - m), with Sigma the `model` covariance and V the `design` one.

    The mix of covariates varies between samples but not in the posterior. Where it alone moves the figures, Sigma is
    zero and V is not, and fresh normal noise stands in for the draws.
    """
    centre = draws.mean(axis=0)
    unseen = np.eye(len(model)) - symmetric_power(model, 0)
    white = (draws - centre) @ symmetric_power(model, -0.5) + standard_draws(len(draws), len(model), rng) @ unseen
    return centre + white @ symmetric_power(design, 0.5)
