"""Giving draws another covariance, and normal draws whose moments are exact."""

from typing import NamedTuple

import numpy as np


class DrawnError(NamedTuple):
    """The sampling error that corrected draws hold, so that further errors can be drawn in step with it.

    `white` are the draws with unit covariance, and `white_deviations` the deviations on that scale.
    """

    deviations: np.ndarray
    white: np.ndarray
    white_deviations: np.ndarray


def symmetric_power(covariance: np.ndarray, power: float) -> np.ndarray:
    """A covariance matrix's symmetric power on its range; power 0 gives the projection on that range."""
    values, vectors = np.linalg.eigh(covariance)
    kept = values > 1e-9 * values.max(initial=0)
    return (vectors[:, kept] * values[kept] ** power) @ vectors[:, kept].T


def standard_draws(
    count: int,
    size: int,
    rng: np.random.Generator,
    directions: np.ndarray | None = None,
    apart_from: np.ndarray | None = None,
) -> np.ndarray:
    """Standard normal rows whose sample mean is 0, and whose sample covariance is I along `directions` (default all).

    Estimates and SEs read from such draws have no Monte Carlo error to first order. They are uncorrelated with the
    centred draws `apart_from`.
    """
    draws = rng.standard_normal((count, size), np.float32).astype(float)
    draws -= draws.mean(axis=0)
    basis = np.eye(size) if directions is None else np.linalg.qr(directions.T)[0]
    if 0 < basis.shape[1] < count / 2:
        if apart_from is not None and apart_from.shape[1] < count / 3:
            draws -= apart_from @ (symmetric_power(apart_from.T @ apart_from, -1) @ (apart_from.T @ draws))
        along = draws @ basis
        draws += (along @ symmetric_power(along.T @ along / (count - 1), -0.5) - along) @ basis.T
    return draws


def further_draws(
    drawn: DrawnError, deviations: np.ndarray, variance: np.ndarray | float, rng: np.random.Generator
) -> np.ndarray:
    """Draws of errors that are in no parameter, such as the mix of covariates, in step with the corrected draws.

    Their covariance is that of their `deviations` plus `variance`. They are drawn from their regression on the
    corrected draws, which both sets of deviations give.
    """
    loadings = drawn.white_deviations.T @ deviations[: len(drawn.white_deviations)]
    rest = deviations.T @ deviations + variance - loadings.T @ loadings
    fresh = standard_draws(len(drawn.white), len(rest), rng, apart_from=drawn.white)
    return drawn.white @ loadings + fresh @ symmetric_power(rest, 0.5)
