"""Two errors that move a posterior's item parameters and no figure in points, each as a change in the score.

A change g in the score moves the residuals by H^-1 g.
"""

import numpy as np

from bayesirt.inference.laplace import Laplace
from bayesirt.inference.ml import NUDGE

# A flag with less variance than this is as good as certain.
CERTAIN = 1e-4


def flag_forces(laplace: Laplace, variance: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Centred draws of what flags that come and go do to the score of the international item parameters.

    A cell's answers pull on them while it is not flagged. `variance` is that of each cell's flag.
    """
    hierarchy, coordinates, problem = laplace.hierarchy, laplace.coordinates, laplace.problem
    is_shared = np.isin(np.arange(coordinates.size), coordinates.blocks.shared)
    points = laplace.points(laplace.residuals)
    international = laplace.likelihoods[0].split(laplace.points(laplace.residuals * is_shared)[0])[0]
    forces = np.zeros((count, *international.shape))
    for likelihood, point, by_item in zip(laplace.likelihoods, points, variance, strict=True):
        items = np.flatnonzero(by_item > CERTAIN)
        likelihood.split(point)[0][items] = international[items]
        pull = (likelihood.split(likelihood.evaluate(point).gradient)[0] * problem.may_differ)[items]
        forces[:, items] += (rng.standard_normal((count, len(items))) * np.sqrt(by_item[items]))[..., None] * pull
    to_residuals = coordinates.vectors.matrix[hierarchy.item_entries[0].ravel()] * is_shared
    return (forces - forces.mean(axis=0)).reshape(count, -1) @ to_residuals


def unit_force(laplace: Laplace, overfit: float) -> np.ndarray:
    """What undoes the bias of the unit of ability, which is the countries' typical residual SD.

    Fitted means take the share `overfit` of the residual variance: a few percent with few schools, and the same in
    every country, so that it does not average out. Every slope is too small by half of it.
    """
    nudged = []
    for likelihood, point in zip(laplace.likelihoods, laplace.points(laplace.residuals), strict=True):
        likelihood.split(point)[1][likelihood.mean_terms] -= NUDGE
        nudged.append(likelihood.evaluate(point))
    return (laplace.gradient(nudged) - laplace.gradient(laplace.evaluate(laplace.residuals))) * overfit / (2 * NUDGE)
