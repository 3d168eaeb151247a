"""Maximum likelihood in two steps, as in Robitzsch (2022): calibrate the items on everybody, then fit each country."""

import numpy as np

from bayesirt.estimands.estimands import Estimands
from bayesirt.inference.errors.deviations import CountryDeviations, Deviations, figure_deviations
from bayesirt.inference.estimate import Estimate, Fitted, ItemEstimates, Outcome
from bayesirt.inference.ml.calibration import Calibration, calibrate
from bayesirt.inference.ml.country_fit import coefficients_of, fit_country, linearised, through_items
from bayesirt.inference.ml.optimise import INTERCEPT_BOUND, Maximum
from bayesirt.inference.ml.outcomes import outcome_of
from bayesirt.likelihood.logits import DIFFICULTY, SLOPE
from bayesirt.likelihood.threads import in_threads
from bayesirt.model.calibration_sample import CalibrationSample
from bayesirt.model.problem import Problem


def calibrate_items(problem: Problem, sample: CalibrationSample, *, with_deviations: bool = True) -> Calibration:
    """Step 1. Its only categories are countries, which may lie far apart."""
    return calibrate(
        sample,
        problem.layout,
        problem.fixed,
        category_bound=INTERCEPT_BOUND,
        grid_factor=problem.options.grid_factor,
        with_deviations=with_deviations,
    )


def fit_countries(problem: Problem, calibration: Calibration) -> list[Maximum]:
    """Step 2: each country's regression, and its flagged items' parameters."""
    table, nodes, populations = calibration.table, calibration.fit.likelihood.nodes, calibration.populations

    def fit(country: int) -> Maximum:
        likelihood, free_items = (
            problem.likelihoods[country].on(nodes),
            problem.may_differ & problem.flagged[country, :, None],
        )
        return fit_country(likelihood, table, free_items, populations[country], grid_factor=problem.options.grid_factor)

    return in_threads(fit, range(len(problem.likelihoods)))


def two_step_estimate(problem: Problem, estimands: Estimands, calibration: Calibration) -> Estimate:
    """Country fits, with the change that one Newton step of both stages gives in each replicate."""
    fits, size = fit_countries(problem, calibration), problem.responses.design.size
    latent = estimands.latent(coefficients_of(fits))
    direct = linearised(estimands, fits)
    indirect = through_items(estimands, fits, [Deviations(np.arange(size), calibration.deviations)] * len(fits))
    dif_se = []
    for country, fit in enumerate(fits):
        # A flagged item's curve goes wherever the calibration's error takes its country.
        mean, log_sd = estimands.mean_and_sd_of(country)
        log_unit = indirect[:, log_sd]
        origin = indirect[:, mean] - latent[mean] * log_unit
        dif_se.append(dif_errors(fit, direct[country], calibration, origin, log_unit))
    items = item_estimates(calibration, departures(fits, calibration), np.array(dif_se))
    deviations = figure_deviations(direct, size) + indirect
    return Estimate(latent, deviations, ml_outcome(problem, calibration, fits), items, fitted(calibration, fits))


def dif_errors(
    fit: Maximum, sampled: CountryDeviations, calibration: Calibration, origin: np.ndarray, log_unit: np.ndarray
) -> np.ndarray:
    """The SEs of a country's item parameters less the international ones.

    `origin` and `log_unit` are the deviations of the line that takes the country's scale to the common one. On that, a
    slope is a / unit, and an intercept d + a x origin.
    """
    table = fit.estimates.items
    by_score = fit.laid_out(fit.inverse)[fit.likelihood.vector.index.items.ravel()]
    entries = np.flatnonzero(by_score.any(axis=1))
    item, column = np.unravel_index(entries, table.shape)
    slope = table[item, SLOPE]
    deviations = np.outer(origin, slope * (column == DIFFICULTY)) - np.outer(log_unit, slope * (column == SLOPE))
    deviations[sampled.places] += sampled.scores @ by_score[entries].T
    deviations -= calibration.deviations[:, entries]
    errors = np.zeros(table.shape)
    errors[item, column] = np.linalg.norm(deviations, axis=0)
    return errors


def departures(fits: list[Maximum], calibration: Calibration) -> np.ndarray:
    """Each country's item table less the international one."""
    return np.array([fit.estimates.items for fit in fits]) - calibration.table


def item_estimates(calibration: Calibration, dif: np.ndarray, dif_se: np.ndarray) -> ItemEstimates:
    se = np.linalg.norm(calibration.deviations, axis=0).reshape(calibration.table.shape)
    return ItemEstimates(calibration.table, se, dif, dif_se)


def fitted(calibration: Calibration, fits: list[Maximum]) -> Fitted:
    return Fitted(calibration.table, [fit.at.parameters for fit in fits], [fit.likelihood.nodes for fit in fits])


def ml_outcome(problem: Problem, calibration: Calibration, fits: list[Maximum]) -> Outcome:
    diagnostics = {
        "log_likelihood": sum(fit.at.value for fit in fits),
        "nodes": max(len(fit.likelihood.nodes) for fit in fits),
    }
    named = {"the calibration": calibration.fit} | dict(zip(problem.countries, fits, strict=True))
    return Outcome(diagnostics) + outcome_of(named, problem.responses.item_names)
