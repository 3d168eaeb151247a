"""Two errors that move a posterior's parameters and no figure in points. Each starts as a change in the score.

A change g in the score moves the centred effects by H^-1 g.
"""

import numpy as np

from bayesirt.inference.bayes.laplace import Laplace
from bayesirt.inference.errors.correction import standard_draws
from bayesirt.likelihood.group import NUDGE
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
    without_dif = laplace.parameters(laplace.centred_effects * is_shared)
    international = laplace.likelihoods[0].view(without_dif[0]).items
    forces = np.zeros((count, *international.shape))
    at_mode = laplace.parameters(laplace.centred_effects)
    for likelihood, parameters, by_item in zip(laplace.likelihoods, at_mode, variance, strict=True):
        items = np.flatnonzero(by_item > CERTAIN)
        likelihood.view(parameters).items[items] = international[items]
        pull = likelihood.view(likelihood.evaluate(parameters).gradient).items * problem.may_differ
        flag_noise = rng.standard_normal((count, len(items))) * np.sqrt(by_item[items])
        forces[:, items] += flag_noise[..., None] * pull[items]
    to_effects = coordinates.vectors.matrix[hierarchy.entries.items[0].ravel()] * is_shared
    return (forces - forces.mean(axis=0)).reshape(count, -1) @ to_effects


def unit_errors(laplace: Laplace, centred_effects: np.ndarray, overfit: float, rng: np.random.Generator) -> np.ndarray:
    """By draw, what undoes the bias of the unit of ability and adds the variance that its shrunk residuals hide.

    The unit is the countries' typical residual SD. Fitted means take the share `overfit` of the residual variance: a few
    percent with few schools, and the same in every country, so that it does not average out.
    """
    slopes = laplace.coordinates.vectors.part(laplace.hierarchy.entries.items[..., SLOPE].ravel())
    by_effect = slopes.matrix.mean(axis=0)
    variance = np.var(centred_effects @ by_effect) / slopes(laplace.centred_effects).mean() ** 2
    # What is taken comes from the variance between schools, on which the variances above rest.
    unshrinking = 1 / max(1 - overfit / BETWEEN, 0.5)
    # E log s = log(E s^2) / 2 - Var(log s) in each country, and the unit averages the countries.
    bias = unshrinking * (overfit / 2 + len(laplace.likelihoods) * variance)
    hidden = np.sqrt((unshrinking - 1) * variance) * standard_draws(len(centred_effects), 1, rng)
    return (bias + hidden) * laplace.root.solve(_unit_force(laplace))


def _unit_force(laplace: Laplace) -> np.ndarray:
    """The score's derivative by a fall in every country's log residual SD."""
    nudged = []
    for likelihood, parameters in zip(laplace.likelihoods, laplace.parameters(laplace.centred_effects), strict=True):
        likelihood.view(parameters).for_sd[0] -= NUDGE
        nudged.append(likelihood.evaluate(parameters))
    return (laplace.gradient(nudged) - laplace.gradient(laplace.evaluate(laplace.centred_effects))) / NUDGE
