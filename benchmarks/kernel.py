"""The kernel against dense quadrature in NumPy."""

from pathlib import Path

import numpy as np
from scipy.special import expit, softmax

import bayesirt as bi
from bayesirt.inference.fitter import Fitter
from bayesirt.likelihood.threads import using_threads
from bayesirt.model.problem import starting_items
from benchmarks.common import Rows, rounded, timed


def dense(
    right: np.ndarray, wrong: np.ndarray, weight: np.ndarray, items: np.ndarray, nodes: np.ndarray
) -> tuple[float, np.ndarray]:
    """The E step as it is usually vectorised, with its indicator matrices made beforehand."""
    probability = expit(np.outer(items[:, 0], nodes) - items[:, 1:])
    joint = np.exp(right @ np.log(probability) + wrong @ np.log1p(-probability)) * softmax(-(nodes**2) / 2)
    marginal = joint.sum(axis=1)
    posterior = joint * (weight / marginal)[:, None]
    by_logit = right.T @ posterior * (1 - probability) - wrong.T @ posterior * probability
    return weight @ np.log(marginal), np.column_stack([by_logit @ nodes, -by_logit.sum(axis=1)])


def kernel(folder: Path) -> Rows:
    """Likelihood and gradient on the simulated twin, one core."""
    with using_threads(1):
        fitter = Fitter(bi.simulate_pisa2018().assessment(), bi.Options())
        problem = fitter.problem(bi.Spec(dif="none", calibration="pooled").choices)
        responses = problem.responses
        items = starting_items(problem.layout, responses.mean_score, problem.fixed)
        pooled = fitter.calibration_sample(problem).likelihood(problem.layout)
        right, wrong = ((responses.scores == score).astype(float) for score in (1, 0))
        weight = responses.weight * len(right) / len(responses.rows) / np.bincount(responses.country)[responses.country]
        parameters = np.append(items, [0.0, 0.0])
        theirs, (value, gradient) = timed(lambda: dense(right, wrong, weight, items, pooled.nodes), 8)
        ours, at = timed(lambda: pooled.evaluate(parameters), 30)
        by_country, _ = timed(lambda: [country.evaluate(parameters) for country in problem.likelihoods], 30)
    np.testing.assert_allclose(at.value, value)
    np.testing.assert_allclose(at.gradient[:-2], gradient.ravel(), atol=1e-6)
    for job, seconds in (("All students at once", ours), ("45 calls, each country with its own curves", by_country)):
        times = {"Ours, ms": rounded(1e3 * seconds), "Dense NumPy, ms": rounded(1e3 * theirs)}
        yield {"Job": job, **times, "Ratio": f"{theirs / seconds:.0f}x"}
