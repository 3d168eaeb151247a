"""Maximum likelihood in two steps: calibrate the items on everybody, then fit each country on its own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesirt.errors import listing
from bayesirt.inference.estimate import CountryDeviations, Deviations, Estimate, country_deviations, summed
from bayesirt.inference.optimise import INTERCEPT_BOUND, Freedom, Maximum, maximise
from bayesirt.likelihood.grid import grid_need
from bayesirt.likelihood.logits import DIFFICULTY, SLOPE
from bayesirt.likelihood.threads import in_threads
from bayesirt.model.figures import Figures
from bayesirt.model.problem import Problem

# A standard error this large, in population SDs, means a ridge in the likelihood and not an estimate.
UNDETERMINED = 5.0
# A residual SD this many times smaller than another has collapsed, and takes the standard errors with it.
MOST_SD_RATIO = 10
# The step of a numerical derivative, in units of ability.
NUDGE = 1e-5


class Calibration(NamedTuple):
    """The item table, its deviations by place and entry, and the mean and log SD that it gave each country."""

    fit: Maximum
    table: np.ndarray
    deviations: np.ndarray
    populations: np.ndarray


def calibrate(problem: Problem) -> Calibration:
    """Step 1. Unless fixed items set the scale, the populations' means and log SDs average 0."""
    fit, version = calibration_maximum(problem, scores=True), problem.version
    weight = problem.sample.calibration_weight
    record = fit.likelihood.patterns.record_of_student[np.cumsum(weight > 0) - 1]

    def totals(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return version.deviations(rows, fit.curvature.scores[record[rows]], weight[rows])

    table, coefficients = fit.likelihood.split(fit.at.point)
    deviations = summed(in_threads(totals, version.rows), version.design.size) @ fit.spread(fit.inverse)[: table.size].T
    terms = problem.sample.calibration_likelihood(problem.layout, problem.spec.calibration)[1]
    without_scores = replace(fit, curvature=fit.curvature._replace(scores=np.empty(0)))
    return Calibration(without_scores, table, deviations, terms @ coefficients.reshape(2, -1).T)


def calibration_maximum(problem: Problem, *, scores: bool) -> Maximum:
    layout, anchored = problem.layout, bool(problem.options.fixed_items)
    likelihood = problem.sample.calibration_likelihood(layout, problem.spec.calibration)[0]
    terms = np.ones(likelihood.terms.shape[1], bool)
    terms[[0, likelihood.mean_terms]] = anchored
    freedom = Freedom.of(likelihood, layout.used & np.isnan(problem.fixed), terms, category_bound=INTERCEPT_BOUND)
    start = np.append(problem.starting_items, np.zeros(len(terms)))
    found = maximise(likelihood, start, freedom, grid_factor=problem.options.grid_factor, scores=scores)
    items = likelihood.split(found.at.point)[0]
    if items[:, SLOPE].sum() < 0 and not anchored:
        # The mirror image fits as well and reverses every ranking.
        likelihood.split(start)[0][:, SLOPE] = -items[:, SLOPE]
        found = maximise(likelihood, start, freedom, grid_factor=problem.options.grid_factor, scores=scores)
    return found


def fit_countries(problem: Problem, calibration: Calibration) -> list[Maximum]:
    """Step 2: each country's regression, and its flagged items' parameters."""
    items, factor = calibration.table, problem.options.grid_factor

    def fit(country: int) -> Maximum:
        likelihood = problem.likelihoods[country].on(calibration.fit.likelihood.nodes)
        coefficients, population = np.zeros(likelihood.terms.shape[1]), calibration.populations[country]
        coefficients[[0, likelihood.mean_terms]] = population
        start = np.append(items, coefficients)
        # One EM step for the mean centres the grid on this country before the search.
        at = likelihood.evaluate(start)
        shift = at.sums.mean_gradient.sum() / likelihood.patterns.run_weight.sum() * np.exp(2 * population[1])
        start[items.size] += shift
        likelihood = likelihood.on(
            grid_need(likelihood, at._replace(mean=at.mean + shift)).finer(factor).widened().nodes()
        )
        freedom = Freedom.of(likelihood, problem.may_differ & problem.flagged[country, :, None], True)
        return maximise(likelihood, start, freedom, grid_factor=factor)

    return in_threads(fit, range(len(problem.likelihoods)))


def coefficients_of(fits: Sequence[Maximum]) -> np.ndarray:
    return np.concatenate([fit.likelihood.split(fit.at.point)[1] for fit in fits])


def student_scores(fit: Maximum) -> np.ndarray:
    return fit.curvature.scores[fit.likelihood.patterns.record_of_student]


def responses(figures: Figures, fits: list[Maximum], jacobian: np.ndarray) -> list[np.ndarray]:
    """For each country, the figures' change for a unit of each of its scores: one Newton step."""
    return [
        fit.spread(fit.inverse)[fit.likelihood.layout.used.size :].T @ by_coefficient.T
        for fit, by_coefficient in zip(fits, np.hsplit(jacobian, figures.starts[1:-1]), strict=True)
    ]


def linearised(figures: Figures, fits: list[Maximum]) -> list[CountryDeviations]:
    """Each country's deviations, with the items held."""
    coefficients = coefficients_of(fits)
    response = responses(figures, fits, figures.jacobian(coefficients))
    return in_threads(
        lambda country: country_deviations(
            figures, country, student_scores(fits[country]), response[country], coefficients
        ),
        range(len(fits)),
    )


def through_items(figures: Figures, fits: list[Maximum], tables: Sequence[Deviations]) -> np.ndarray:
    """The figures' deviations that follow from those of the item table which each country's fit held.

    A figure f moves by f' H^-1 (d score / d item parameter), which is the gradient's derivative along H^-1 f'.
    """
    response = responses(figures, fits, figures.jacobian(coefficients_of(fits)))
    deviations = np.zeros((figures.version.design.size, len(figures.kind)))

    def fill(country: int) -> None:
        fit, own, (places, table) = fits[country], figures.of_country(country), tables[country]
        directions = fit.spread(response[country][:, own]).T
        steps = NUDGE / np.maximum(np.abs(directions).max(axis=1, keepdims=True), 1e-300)
        moved = np.array([fit.likelihood.evaluate(point).gradient for point in fit.at.point + steps * directions])
        by_entry = (moved - fit.likelihood.evaluate(fit.at.point).gradient) / steps
        deviations[np.ix_(places, own)] = table @ by_entry[:, : table.shape[1]].T

    in_threads(fill, range(len(fits)))
    return deviations


def two_step_estimate(problem: Problem, calibration: Calibration) -> Estimate:
    """Country fits, with the change that one Newton step of both stages gives in each replicate."""
    fits, figures, size = fit_countries(problem, calibration), problem.figures, problem.version.design.size
    raw, direct = figures.raw(coefficients_of(fits)), linearised(figures, fits)
    indirect = through_items(figures, fits, [Deviations(np.arange(size), calibration.deviations)] * len(fits))
    estimate = described(problem, calibration, fits, raw, summed((own.of_figures for own in direct), size) + indirect)
    for country, fit in enumerate(fits):
        # A flagged item's own curve goes wherever the calibration's error takes its country.
        shift, stretch = indirect[:, figures.mean_and_sd_of(country)].T
        estimate.dif[1, country] = dif_errors(
            fit, direct[country], calibration, shift - raw[country] * stretch, stretch
        )
    return estimate


def dif_errors(
    fit: Maximum, sampled: CountryDeviations, calibration: Calibration, origin: np.ndarray, log_unit: np.ndarray
) -> np.ndarray:
    """The SEs of a country's own item parameters less the international ones.

    `origin` and `log_unit` are the deviations of the line that takes the country's scale to the common one.
    """
    table, by_score = fit.likelihood.split(fit.at.point)[0], fit.spread(fit.inverse)
    entries = np.flatnonzero(by_score[: table.size].any(axis=1))
    item, column = np.unravel_index(entries, table.shape)
    slope = table[item, SLOPE]
    deviations = np.outer(origin, slope * (column == DIFFICULTY)) - np.outer(log_unit, slope * (column == SLOPE))
    deviations[sampled.places] += sampled.scores @ by_score[entries].T
    deviations -= calibration.deviations[:, entries]
    errors = np.zeros(table.shape)
    errors[item, column] = np.linalg.norm(deviations, axis=0)
    return errors


def described(
    problem: Problem, calibration: Calibration, fits: list[Maximum], raw: np.ndarray, deviations: np.ndarray
) -> Estimate:
    """An estimate with its item tables, and with what went wrong or ran to a bound."""
    table = calibration.table
    items = np.array([table, np.linalg.norm(calibration.deviations, axis=0).reshape(table.shape)])
    dif = np.zeros((2, len(fits), *table.shape))
    dif[0] = [fit.likelihood.split(fit.at.point)[0] - table for fit in fits]
    diagnostics = {
        "log_likelihood": sum(fit.at.value for fit in fits),
        "nodes": max(len(fit.likelihood.nodes) for fit in fits),
    }
    points, nodes = [fit.at.point for fit in fits], [fit.likelihood.nodes for fit in fits]
    estimate = Estimate(raw, deviations, items, dif, table, points, nodes, diagnostics)
    record_outcomes(
        estimate,
        dict(zip(["the calibration", *problem.countries], [calibration.fit, *fits], strict=True)),
        problem.version.item_names,
    )
    return estimate


def record_outcomes(estimate: Estimate, fits: dict[str, Maximum], items: np.ndarray) -> None:
    """Add to an estimate's faults and notes what went wrong, or ran to a bound, in some named fits."""
    stalled, unbounded, bounded = [], [], []
    for name, fit in fits.items():
        on_items, on_terms = fit.likelihood.split(fit.spread(fit.on_bound))
        stalled += [name] * (not fit.converged)
        errors = fit.likelihood.split(fit.spread(np.sqrt(fit.inverse.diagonal())))[1]
        bounded += [f"a category's effect in {name}"] * bool(on_terms[1 : fit.likelihood.mean_terms].any())
        is_collapsed = np.ptp(fit.at.log_sd) > np.log(MOST_SD_RATIO)
        unbounded += [name] * bool(
            on_terms[0] or on_terms[fit.likelihood.mean_terms :].any() or errors.max() > UNDETERMINED or is_collapsed
        )
        bounded += [f"{item} in {name}" for item in items[on_items.any(axis=1)]]
    if stalled:
        estimate.faults.append(f"The optimiser did not converge for {listing(stalled)}.")
    if unbounded:
        estimate.faults.append(f"The answers do not determine the mean, SD or a coefficient of {listing(unbounded)}.")
    if bounded:
        estimate.notes.append(f"Parameters ran to their bounds for {listing(bounded)}.")
    estimate.diagnostics["on_bound"] = len(bounded)
