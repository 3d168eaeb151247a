"""How well a Bayesian fit predicts: its predictive density and, on request, pointwise log likelihood and checks."""

import hashlib

import numpy as np
import xarray as xr
from numba import njit

from bayesirt.errors import InputError
from bayesirt.inference.bayes.laplace import Laplace
from bayesirt.inference.errors.deviations import summed
from bayesirt.inference.fitter import Fit
from bayesirt.likelihood.kernel import category_probabilities
from bayesirt.likelihood.threads import in_threads
from bayesirt.spec.priors import ROBUST_TAIL

PRIOR_DRAWS = 200


def _bayesian(fit: Fit) -> tuple[Laplace, np.ndarray]:
    """The mode, and the draws of the centred effects."""
    posterior = fit.estimate.posterior
    if posterior is None:
        raise InputError("The log likelihood and predictive checks need a posterior: use nuts, advi or laplace.")
    return posterior.laplace, posterior.centred_effects


def _dataset(fit: Fit, chains: int, **variables: tuple[tuple[str, ...], np.ndarray]) -> xr.Dataset:
    """With `chains`, the variables' first axis is the draws of so many chains."""
    responses = fit.problem.responses
    coords = {"student": responses.data.dataset["row"].values[responses.students]}
    if not chains:
        return xr.Dataset(variables, coords)
    by_chain = {
        name: (("chain", "draw", *dims), values.reshape(chains, -1, *values.shape[1:]))
        for name, (dims, values) in variables.items()
    }
    dataset = xr.Dataset(by_chain, coords)
    return dataset.assign_coords({dim: np.arange(dataset.sizes[dim]) for dim in ("chain", "draw")})


def _by_student(laplace: Laplace, effects: np.ndarray) -> np.ndarray:
    """Each student's marginal log likelihood."""
    responses = laplace.problem.responses
    values = np.empty(len(responses.students))
    for likelihood, parameters, rows in zip(
        laplace.likelihoods, laplace.parameters(effects), responses.rows, strict=True
    ):
        by_record = likelihood.evaluate(parameters, by_record=True).sums.record_log_likelihood
        values[rows] = by_record[likelihood.patterns.record_of_student]
    return values


def density_group(fit: Fit) -> xr.Dataset:
    """The weighted log likelihood at the mode less its design-based penalty, with its deviations."""
    laplace, responses = _bayesian(fit)[0], fit.problem.responses
    values, penalty = (
        _by_student(laplace, laplace.centred_effects),
        fit.estimate.outcome.diagnostics["effective_parameters"],
    )
    deviations = summed(
        (responses.deviations(rows, values[rows, None]) for rows in responses.rows), responses.design.size
    )
    answers = hashlib.sha256(responses.scores.tobytes() + responses.weight.tobytes() + responses.design.label.encode())
    # A model that conditions on the missing answers predicts something else than one that does not.
    answers.update("".join(responses.regressors).encode())
    return xr.Dataset(
        {"elpd": responses.weight @ values - penalty, "p": penalty, "deviations": ("place", deviations[:, 0])},
        attrs={"answers": answers.hexdigest()},
    )


def log_likelihood_group(fit: Fit) -> xr.Dataset:
    """Each student's weighted marginal log likelihood: the terms that LOO leaves out one at a time."""
    (laplace, effects), responses = _bayesian(fit), fit.problem.responses
    values = np.empty((len(effects), len(responses.students)), np.float32)

    def fill(draw: int) -> None:
        values[draw] = responses.weight * _by_student(laplace, effects[draw])

    in_threads(fill, range(len(effects)))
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
    responses, coordinates, estimands = problem.responses, laplace.coordinates, fit.estimands
    given = [responses.scores[rows] >= 0 for rows in responses.rows]
    totals = np.array([responses.weight[rows] @ mask for rows, mask in zip(responses.rows, given, strict=True)])
    totals[totals == 0] = np.nan
    nodes = np.linspace(-8, 8, 256)

    def replicate(effects: np.ndarray, draw_rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        scores, means = np.empty(len(responses.students), np.int16), np.empty(totals.shape, np.float32)
        for country, parameters in enumerate(laplace.parameters(effects)):
            regression, rows = problem.sample.regressions[country], responses.rows[country]
            drawn = problem.likelihoods[country].view(parameters)
            ability = draw_rng.normal(regression.for_mean @ drawn.for_mean, np.exp(regression.for_sd @ drawn.for_sd))
            nearest_node = np.round((ability - nodes[0]) / (nodes[1] - nodes[0]))
            node = np.clip(nearest_node, 0, len(nodes) - 1).astype(np.int64)
            probabilities = category_probabilities(problem.layout.evaluate(drawn.items, nodes)[0], responses.top_score)
            scores[rows], means[country] = _answer_again(
                given[country], node, probabilities, responses.weight[rows], draw_rng
            )
        return scores, means / totals

    def group(chains: int, scores: np.ndarray, means: np.ndarray) -> xr.Dataset:
        return _dataset(fit, chains, score=(("student",), scores), item_mean=(("country", "item"), means))

    def replicated(chains: int, effects: np.ndarray) -> xr.Dataset:
        drawn = in_threads(replicate, effects, rng.spawn(len(effects)))
        return group(chains, *map(np.array, zip(*drawn, strict=True)))

    prior = _prior_effects(laplace, PRIOR_DRAWS, rng)
    prior_points = estimands.points(estimands.latent(coordinates.coefficients(prior)))
    prior_figures = estimands.labelled(prior_points[None], "chain", "draw")
    observed = np.maximum(responses.scores, 0)
    observed_means = [responses.weight[rows] @ observed[rows] for rows in responses.rows] / totals
    return {
        "observed_data": group(0, observed.sum(axis=1), observed_means),
        "posterior_predictive": replicated(fit.tree["posterior"].sizes["chain"], posterior),
        "prior": prior_figures.assign_coords(chain=[0], draw=np.arange(PRIOR_DRAWS)),
        "prior_predictive": replicated(1, prior),
    }


def _prior_effects(laplace: Laplace, count: int, rng: np.random.Generator) -> np.ndarray:
    coordinates = laplace.coordinates
    log_scales = rng.standard_normal((count, len(coordinates.scale_prior_sd))) * coordinates.scale_prior_sd
    shape = count, coordinates.size
    standard = np.where(coordinates.heavy_tailed, rng.standard_t(ROBUST_TAIL, shape), rng.standard_normal(shape))
    return standard * np.exp(coordinates.log_sd(log_scales))
