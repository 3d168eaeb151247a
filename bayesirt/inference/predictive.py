"""How well a Bayesian fit predicts: its predictive density and, on request, pointwise log likelihood and checks."""

import hashlib

import numpy as np
import xarray as xr
from numba import njit

from bayesirt.errors import InputError
from bayesirt.inference.estimate import summed
from bayesirt.inference.fitter import Fit
from bayesirt.inference.laplace import Laplace
from bayesirt.likelihood.kernel import category_probabilities
from bayesirt.likelihood.threads import in_threads
from bayesirt.model.priors import ROBUST_TAIL

PRIOR_DRAWS = 200


def _bayesian(fit: Fit) -> tuple[Laplace, np.ndarray]:
    if fit.estimate.laplace is None or fit.estimate.residual_draws is None:
        raise InputError("The log likelihood and predictive checks need a posterior: use nuts, advi or laplace.")
    return fit.estimate.laplace, fit.estimate.residual_draws


def _dataset(fit: Fit, chains: int, **variables: tuple[tuple[str, ...], np.ndarray]) -> xr.Dataset:
    version = fit.problem.version
    dataset = xr.Dataset(
        {
            name: (("chain", "draw", *dims), values.reshape(chains, -1, *values.shape[1:]))
            if chains
            else (dims, values)
            for name, (dims, values) in variables.items()
        },
        {"student": version.data.dataset["row"].values[version.students]},
    )
    return dataset.assign_coords(
        {dim: np.arange(dataset.sizes[dim]) for dim in ("chain", "draw") if dim in dataset.dims}
    )


def _by_student(laplace: Laplace, residuals: np.ndarray) -> np.ndarray:
    """Each student's marginal log likelihood."""
    version = laplace.problem.version
    values = np.empty(len(version.students))
    for likelihood, point, rows in zip(laplace.likelihoods, laplace.points(residuals), version.rows, strict=True):
        by_record = likelihood.evaluate(point, by_record=True).sums.record_log_likelihood
        values[rows] = by_record[likelihood.patterns.record_of_student]
    return values


def density_group(fit: Fit) -> xr.Dataset:
    """The weighted log likelihood at the mode less its design-based penalty, with its deviations."""
    laplace, version = _bayesian(fit)[0], fit.problem.version
    values, penalty = _by_student(laplace, laplace.residuals), fit.estimate.diagnostics["effective_parameters"]
    deviations = summed((version.deviations(rows, values[rows, None]) for rows in version.rows), version.design.size)
    answers = hashlib.sha256(version.scores.tobytes() + version.weight.tobytes() + version.design.label.encode())
    return xr.Dataset(
        {"elpd": version.weight @ values - penalty, "p": penalty, "deviations": ("place", deviations[:, 0])},
        attrs={"answers": answers.hexdigest()},
    )


def log_likelihood_group(fit: Fit) -> xr.Dataset:
    """Each student's weighted marginal log likelihood: the terms that LOO leaves out one at a time."""
    (laplace, residuals), version = _bayesian(fit), fit.problem.version
    values = np.empty((len(residuals), len(version.students)), np.float32)

    def fill(draw: int) -> None:
        values[draw] = version.weight * _by_student(laplace, residuals[draw])

    in_threads(fill, range(len(residuals)))
    return _dataset(fit, fit.tree["posterior"].sizes["chain"], score=(("student",), values))


@njit(cache=True, nogil=True)
def _answer_again(
    given: np.ndarray, node: np.ndarray, probabilities: np.ndarray, weight: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """New answers to the same items: each student's total, and each item's weighted total."""
    by_student, by_item = np.zeros(len(given), np.int16), np.zeros(given.shape[1])
    for student in range(len(given)):
        for item in range(given.shape[1]):
            if given[student, item]:
                rest, score = rng.random() - probabilities[item, 0, node[student]], 0
                while rest > 1e-12 and score + 1 < probabilities.shape[1]:
                    score += 1
                    rest -= probabilities[item, score, node[student]]
                by_student[student] += score
                by_item[item] += weight[student] * score
    return by_student, by_item


def predictive_groups(fit: Fit, rng: np.random.Generator) -> dict[str, xr.Dataset]:
    """Students' total scores and items' mean scores by country: observed, and drawn from the prior and the posterior."""
    (laplace, posterior), problem = _bayesian(fit), fit.problem
    version, coordinates, figures = problem.version, laplace.coordinates, problem.figures
    given = [version.scores[rows] >= 0 for rows in version.rows]
    totals = np.array([version.weight[rows] @ own for rows, own in zip(version.rows, given, strict=True)])
    totals[totals == 0] = np.nan
    nodes = np.linspace(-8, 8, 256)

    def replicate(job: tuple[np.ndarray, np.random.Generator]) -> tuple[np.ndarray, np.ndarray]:
        residuals, own_rng = job
        scores, means = np.empty(len(version.students), np.int16), np.empty(totals.shape, np.float32)
        for country, point in enumerate(laplace.points(residuals)):
            regression, rows = problem.sample.regressions[country], version.rows[country]
            items, coefficients = problem.likelihoods[country].split(point)
            for_mean, for_sd = np.split(coefficients, [regression.for_mean.shape[1]])
            ability = own_rng.normal(regression.for_mean @ for_mean, np.exp(regression.for_sd @ for_sd))
            node = np.clip(np.round((ability - nodes[0]) / (nodes[1] - nodes[0])), 0, len(nodes) - 1).astype(np.int64)
            probabilities = category_probabilities(problem.layout.evaluate(items, nodes)[0], version.top_score)
            scores[rows], means[country] = _answer_again(
                given[country], node, probabilities, version.weight[rows], own_rng
            )
        return scores, means / totals

    def group(chains: int, scores: np.ndarray, means: np.ndarray) -> xr.Dataset:
        return _dataset(fit, chains, score=(("student",), scores), item_mean=(("country", "item"), means))

    def replicated(chains: int, residuals: np.ndarray) -> xr.Dataset:
        drawn = in_threads(replicate, zip(residuals, rng.spawn(len(residuals)), strict=True))
        return group(chains, *map(np.array, zip(*drawn, strict=True)))

    prior = prior_residuals(laplace, PRIOR_DRAWS, rng)
    prior_figures = figures.labelled(
        figures.points(figures.raw(coordinates.coefficients(prior)))[None], "chain", "draw"
    )
    observed = np.maximum(version.scores, 0)
    return {
        "observed_data": group(
            0, observed.sum(axis=1), [version.weight[rows] @ observed[rows] for rows in version.rows] / totals
        ),
        "posterior_predictive": replicated(fit.tree["posterior"].sizes["chain"], posterior),
        "prior": prior_figures.assign_coords(chain=[0], draw=np.arange(PRIOR_DRAWS)),
        "prior_predictive": replicated(1, prior),
    }


def prior_residuals(laplace: Laplace, count: int, rng: np.random.Generator) -> np.ndarray:
    coordinates = laplace.coordinates
    log_scales = rng.standard_normal((count, len(coordinates.scale_spread))) * coordinates.scale_spread
    shape = count, coordinates.size
    standard = np.where(coordinates.heavy_tailed, rng.standard_t(ROBUST_TAIL, shape), rng.standard_normal(shape))
    return standard * np.exp(coordinates.log_sd(log_scales))
