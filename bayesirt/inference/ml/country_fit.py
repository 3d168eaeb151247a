"""Fitting one country with the shared item parameters held, and the deviations of the figures that such fits give."""

from collections.abc import Sequence

import numpy as np

from bayesirt.estimands.estimands import Estimands
from bayesirt.inference.errors.deviations import CountryDeviations, Deviations, country_deviations
from bayesirt.inference.ml.optimise import FreeParameters, Maximum, maximise
from bayesirt.likelihood.grid import grid_requirement
from bayesirt.likelihood.group import NUDGE, GroupLikelihood
from bayesirt.likelihood.threads import in_threads


def fit_country(
    likelihood: GroupLikelihood,
    table: np.ndarray,
    free_items: np.ndarray | bool = False,
    population: np.ndarray | None = None,
    *,
    grid_factor: float = 1.0,
) -> Maximum:
    """A country's regression, and the entries of the item `table` that are marked as free.

    It starts from a standard normal, or from the mean and log SD of a calibration's `population`.
    """
    start = likelihood.vector.join(table)
    if population is not None:
        intercepts = likelihood.vector.intercepts
        start[intercepts] = population
        # One EM step for the mean centres the grid on this country before the search.
        at = likelihood.evaluate(start)
        shift = at.sums.mean_gradient.sum() / likelihood.patterns.run_weight.sum() * np.exp(2 * population[1])
        start[intercepts[0]] += shift
        required = grid_requirement(likelihood, at._replace(mean=at.mean + shift))
        likelihood = likelihood.on(required.finer(grid_factor).widened().nodes())
    is_free = np.ones(likelihood.vector.size, bool)
    likelihood.view(is_free).items[:] = free_items
    return maximise(likelihood, start, FreeParameters.of(likelihood, is_free), grid_factor=grid_factor)


def coefficients_of(fits: Sequence[Maximum]) -> np.ndarray:
    return np.concatenate([fit.estimates.coefficients for fit in fits])


def newton_responses(estimands: Estimands, fits: Sequence[Maximum], jacobian: np.ndarray) -> list[np.ndarray]:
    """For each country, the figures' change for a unit of each of its scores: one Newton step, H^-1 f'."""
    changes = []
    for fit, index in zip(fits, estimands.sample.coefficient_index, strict=True):
        by_score = fit.laid_out(fit.inverse)[fit.likelihood.vector.index.coefficients]
        changes.append(by_score.T @ jacobian[:, index.coefficients].T)
    return changes


def linearised(estimands: Estimands, fits: Sequence[Maximum]) -> list[CountryDeviations]:
    """Each country's deviations, with the items held."""
    coefficients = coefficients_of(fits)
    response = newton_responses(estimands, fits, estimands.jacobian(coefficients))
    return country_deviations(
        estimands, coefficients, lambda country: fits[country].student_scores, response.__getitem__
    )


def through_items(estimands: Estimands, fits: Sequence[Maximum], tables: Sequence[Deviations]) -> np.ndarray:
    """The figures' deviations that follow from those of the item table which each country's fit held.

    A figure f moves by f' H^-1 (d score / d item parameter), which is the gradient's derivative along H^-1 f'.
    """
    response = newton_responses(estimands, fits, estimands.jacobian(coefficients_of(fits)))
    deviations = np.zeros((estimands.responses.design.size, len(estimands)))

    def fill(country: int) -> None:
        fit, figures, table = fits[country], estimands.of_country(country), tables[country]
        likelihood, at = fit.likelihood, fit.at.parameters
        directions = fit.laid_out(response[country][:, figures]).T
        steps = NUDGE / np.maximum(np.abs(directions).max(axis=1, keepdims=True), 1e-300)
        moved = np.array([likelihood.evaluate(nudged).gradient for nudged in at + steps * directions])
        by_parameter = (moved - likelihood.evaluate(at).gradient) / steps
        by_parameter[:, fit.free.column >= 0] = 0  # a flagged item's parameters do not follow the shared ones
        by_item_entry = likelihood.view(by_parameter).items.reshape(len(figures), -1)
        deviations[np.ix_(table.places, figures)] = table.values @ by_item_entry.T

    in_threads(fill, estimands.countries)
    return deviations
