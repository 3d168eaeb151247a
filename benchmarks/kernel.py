"""Likelihood and gradient on the simulated PISA 2018 twin, one core, against dense quadrature in NumPy."""

import numpy as np
from scipy.special import expit, softmax

import bayesirt as bi
from bayesirt.inference.fitter import Fitter
from bayesirt.likelihood.threads import using_threads
from benchmarks.common import timed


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


def main() -> None:
    with using_threads(1):
        problem = Fitter(bi.simulate_pisa2018().assessment(), bi.Options()).problem(bi.Spec(dif="none"))
        version, items = problem.version, problem.starting_items
        pooled = problem.sample.pooled_likelihood(problem.layout)
        right, wrong = ((version.scores == score).astype(float) for score in (1, 0))
        weight = version.weight * len(right) / len(version.rows) / np.bincount(version.country)[version.country]
        point = np.append(items, [0.0, 0.0])
        theirs, (value, gradient) = timed(lambda: dense(right, wrong, weight, items, pooled.nodes), 8)
        ours, at = timed(lambda: pooled.evaluate(point), 30)
        by_country, _ = timed(lambda: [one.evaluate(point) for one in problem.likelihoods], 30)
    np.testing.assert_allclose(at.value, value)
    np.testing.assert_allclose(at.gradient[:-2], gradient.ravel(), atol=1e-6)
    print(
        f"Simulated {right.shape[0]:,} x {right.shape[1]}, {len(pooled.nodes)} nodes. Dense NumPy: {1e3 * theirs:.0f} ms"
    )
    print(f"kernel, the same sums: {1e3 * ours:.1f} ms, {theirs / ours:.1f}x")
    print(f"kernel, each of 45 countries with its own curves: {1e3 * by_country:.1f} ms, {theirs / by_country:.1f}x")


if __name__ == "__main__":
    main()
