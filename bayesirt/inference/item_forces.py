"""Two errors that move a posterior's parameters and no figure in points. Each starts as a change in the score.

A change g in the score moves the residuals by H^-1 g.
"""

import numpy as np

from bayesirt.inference.correction import standard_draws
from bayesirt.inference.laplace import Laplace
from bayesirt.inference.ml import NUDGE
from bayesirt.likelihood.logits import SLOPE
from bayesirt.model.few_schools import BETWEEN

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


def unit_errors(laplace: Laplace, residuals: np.ndarray, overfit: float, rng: np.random.Generator) -> np.ndarray:
    """By draw, what undoes the bias of the unit of ability and adds the variance that its shrunk residuals hide.

    The unit is the countries' typical residual SD. Fitted means take the share `overfit` of the residual variance: a few
    percent with few schools, and the same in every country, so that it does not average out.
    """
    slopes = laplace.coordinates.vectors.part(laplace.hierarchy.item_entries[..., SLOPE].ravel())
    by_residual = slopes.matrix.mean(axis=0)
    variance = np.var(residuals @ by_residual) / slopes(laplace.residuals).mean() ** 2
    # What is taken comes from the variance between schools, on which the variances above rest.
    unshrinking = 1 / max(1 - overfit / BETWEEN, 0.5)
    # E log s = log(E s^2) / 2 - Var(log s) in each country, and the unit averages the countries.
    bias = unshrinking * (overfit / 2 + len(laplace.likelihoods) * variance)
    hidden = np.sqrt((unshrinking - 1) * variance) * standard_draws(len(residuals), 1, rng)
    return (bias + hidden) * laplace.root.solve(_unit_force(laplace))


def _unit_force(laplace: Laplace) -> np.ndarray:
    """The score's derivative by a fall in every country's log residual SD."""
    nudged = []
    for likelihood, point in zip(laplace.likelihoods, laplace.points(laplace.residuals), strict=True):
        likelihood.split(point)[1][likelihood.mean_terms] -= NUDGE
        nudged.append(likelihood.evaluate(point))
    return (laplace.gradient(nudged) - laplace.gradient(laplace.evaluate(laplace.residuals))) / NUDGE
