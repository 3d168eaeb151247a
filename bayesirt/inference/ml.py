"""Maximum likelihood in two steps: calibrate the items on everybody, then fit each country on its own."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesirt.errors import listing
from bayesirt.inference.estimate import Deviations, Estimate, figure_deviations, summed
from bayesirt.inference.optimise import Freedom, Maximum, maximise
from bayesirt.likelihood.grid import grid_need
from bayesirt.likelihood.logits import SLOPE
from bayesirt.likelihood.threads import in_threads
from bayesirt.model.problem import Problem

# A standard error this large, in population SDs, means a ridge in the likelihood and not an estimate.
UNDETERMINED = 5.0


class Calibration(NamedTuple):
    """`items` holds the item table and its SEs under the survey design."""

    fit: Maximum
    items: np.ndarray


def calibrate(problem: Problem) -> Calibration:
    """Step 1. The population is N(0, 1), unless fixed items set the scale."""
    fit, version, weight = pooled_maximum(problem, scores=True), problem.version, problem.sample.calibration_weight
    record = fit.likelihood.patterns.record_of_student[np.cumsum(weight > 0) - 1]

    def totals(country: int) -> Deviations:
        rows = version.rows[country]
        scores, own = fit.curvature.scores[record[rows]], weight[rows].astype(np.float32)
        # A replicate's weights are rescaled to the country's total, as the full ones are.
        scores -= own @ scores / max(own.sum(), 1e-30)
        scores *= own[:, None]
        return version.data.design.deviations(version.students[rows], scores)

    deviations = summed(in_threads(totals, range(len(version.rows))), version.data.design.size) @ fit.inverse
    items = item_table(fit, np.square(deviations).sum(axis=0))
    return Calibration(replace(fit, curvature=fit.curvature._replace(scores=np.empty(0))), items)


def pooled_maximum(problem: Problem, *, scores: bool) -> Maximum:
    layout = problem.layout
    likelihood = problem.sample.pooled_likelihood(layout)
    anchored = bool(problem.options.fixed_items)
    freedom = Freedom.of(likelihood, layout.used & np.isnan(problem.fixed), anchored)
    start = np.append(problem.starting_items, [0.0, 0.0])
    found = maximise(likelihood, start, freedom, grid_factor=problem.options.grid_factor, scores=scores)
    items = likelihood.split(found.at.point)[0]
    if items[:, SLOPE].sum() < 0 and not anchored:
        # The mirror image fits as well and reverses every ranking.
        likelihood.split(start)[0][:, SLOPE] = -items[:, SLOPE]
        found = maximise(likelihood, start, freedom, grid_factor=problem.options.grid_factor, scores=scores)
    return found


def fit_countries(problem: Problem, calibration: Calibration) -> list[Maximum]:
    """Step 2: each country's regression, and its flagged items' parameters."""
    items, population = calibration.fit.likelihood.split(calibration.fit.at.point)
    factor = problem.options.grid_factor

    def fit(country: int) -> Maximum:
        likelihood = problem.likelihoods[country].on(calibration.fit.likelihood.nodes)
        coefficients = np.zeros(likelihood.terms.shape[1])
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


def coefficients_of(fits: list[Maximum]) -> np.ndarray:
    return np.concatenate([fit.likelihood.split(fit.at.point)[1] for fit in fits])


def item_table(fit: Maximum, variance: np.ndarray) -> np.ndarray:
    """A fit's item parameters and their SEs, which are 0 for fixed ones."""
    errors = fit.spread(np.sqrt(variance))
    return np.array([fit.likelihood.split(vector)[0] for vector in (fit.at.point, errors)])


def two_step_estimate(problem: Problem, calibration: Calibration) -> Estimate:
    """Country fits, with the change that one Newton step gives in each replicate."""
    fits = fit_countries(problem, calibration)
    return described(problem, calibration, fits, *linearised(problem, fits))


def linearised(problem: Problem, fits: list[Maximum]) -> tuple[np.ndarray, list[Deviations]]:
    """The raw figures of some country fits, and their deviations."""
    figures, coefficients = problem.figures, coefficients_of(fits)
    jacobian = figures.jacobian(coefficients)

    def deviations(country: int) -> Deviations:
        fit = fits[country]
        own = fit.spread(fit.inverse)[problem.layout.used.size :]
        response = (jacobian[:, figures.starts[country] : figures.starts[country + 1]] @ own).T
        return figure_deviations(problem, country, fit.curvature.scores, response, coefficients)

    return figures.raw(coefficients), in_threads(deviations, range(len(fits)))


def described(
    problem: Problem, calibration: Calibration, fits: list[Maximum], raw: np.ndarray, deviations: list
) -> Estimate:
    """An estimate with its item tables, and with what went wrong or ran to a bound."""
    items = calibration.items
    dif = np.stack([item_table(fit, fit.inverse.diagonal()) for fit in fits], axis=1)
    dif[0] -= items[0]
    diagnostics = {
        "log_likelihood": sum(fit.at.value for fit in fits),
        "nodes": max(len(fit.likelihood.nodes) for fit in fits),
    }
    points, nodes = [fit.at.point for fit in fits], [fit.likelihood.nodes for fit in fits]
    estimate = Estimate(raw, deviations, items, dif, points, nodes, diagnostics)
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
        unbounded += [name] * bool(
            on_terms[0] or on_terms[fit.likelihood.mean_terms :].any() or errors.max() > UNDETERMINED
        )
        bounded += [f"{item} in {name}" for item in items[on_items.any(axis=1)]]
    if stalled:
        estimate.faults.append(f"The optimiser did not converge for {listing(stalled)}.")
    if unbounded:
        estimate.faults.append(f"The answers do not determine the mean, SD or a coefficient of {listing(unbounded)}.")
    if bounded:
        estimate.notes.append(f"Parameters ran to their bounds for {listing(bounded)}.")
    estimate.diagnostics["on_bound"] = len(bounded)
