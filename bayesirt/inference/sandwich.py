"""The design correction of a posterior: one map of all its parameters together.

A weighted posterior has about the covariance H^-1, with H the curvature of its log. Under the survey design its mean
has the covariance V = H^-1 (J + H0) H^-1, with J the design's variance of the score and H0 the prior's part of H.
"""

from functools import cached_property

import numpy as np

from bayesirt.inference.correction import standard_draws, symmetric_power
from bayesirt.inference.estimate import DrawnError, country_deviations, summed
from bayesirt.inference.intervals import degrees_of_freedom
from bayesirt.inference.laplace import Laplace
from bayesirt.likelihood.threads import in_threads


class Sandwich:
    """`jacobian` is d raw figure / d residual, at the mode's `coefficients`."""

    def __init__(self, laplace: Laplace, jacobian: np.ndarray, coefficients: np.ndarray) -> None:
        self.laplace, self.jacobian, self.precision = laplace, jacobian, laplace.sites.expected_precision
        problem, heavy = laplace.problem, laplace.coordinates.heavy_tailed.any()
        self.root = laplace.information.root(self.precision) if heavy else laplace.root
        self.response = self.root.solve(jacobian)
        by_residual, size = np.ascontiguousarray(self.response.T), problem.version.design.size
        countries = in_threads(
            lambda country: country_deviations(
                problem.figures,
                country,
                laplace.scores[country][problem.sample.patterns[country].record_of_student],
                laplace.active[country][1] @ by_residual,
                coefficients,
            ),
            range(len(laplace.scores)),
        )
        self.deviations = summed((own.of_figures for own in countries), size)
        self._through_scores = summed(((own.places, own.through_scores) for own in countries), size)
        # Countries are independent samples, so J is an arrow matrix, as H is.
        self._scores = [own.scores for own in countries]
        self.score_variance = laplace.arrow([scores.T @ scores for scores in self._scores])

    def prior_variance(self, marked: np.ndarray | bool = True) -> np.ndarray:
        """The part of the figures' V that comes from the priors of some residuals."""
        return (self.response * self.precision * marked) @ self.response.T

    def prior_df(self, marked: np.ndarray) -> np.ndarray:
        """Satterthwaite's degrees of freedom of each figure's `prior_variance`, whose scales are themselves estimated."""
        parts = self.response**2 * self.precision * marked
        by_log_scale = 2 * parts @ self.laplace.coordinates.log_sd.matrix
        variance = (np.linalg.solve(self.laplace.scale_information, by_log_scale.T).T * by_log_scale).sum(axis=1)
        return degrees_of_freedom(parts.sum(axis=1), variance / 2)

    @cached_property
    def _whitening(self) -> np.ndarray:
        """Sigma^-1/2, for the figures' covariance Sigma under the uncorrected posterior."""
        return symmetric_power(self.response @ self.jacobian.T, -0.5)

    def effective_parameters(self) -> float:
        """tr(H^-1 J): how much better the answers fit than those of other schools would.

        Residuals are shrunk, so the trace also gets what the figures' bias reduction gains, in units of H^-1.
        """
        by_residual = self.response.T @ self._whitening
        shrunk = sum(
            np.square(scores @ (to_entries @ by_residual)).sum()
            for scores, (_, to_entries) in zip(self._scores, self.laplace.active, strict=True)
        )
        reduced = np.square(self._through_scores @ self._whitening).sum()
        return self.root.trace_with(self.score_variance) + reduced - shrunk

    def overfit(self) -> float:
        """The share of the residual variance that the countries' fitted means take from it, on average.

        It is the mean sampling variance of a student's predicted ability, over the residual variance.
        """
        laplace, coefficients, shares = self.laplace, self.laplace.coordinates.coefficients, []
        values = coefficients(laplace.residuals)
        response = self.root.solve(coefficients.matrix.toarray())
        for country, (likelihood, start) in enumerate(
            zip(laplace.problem.likelihoods, laplace.problem.figures.starts, strict=False)
        ):
            terms, weight = likelihood.terms[:, : likelihood.mean_terms], likelihood.patterns.run_weight
            cut = start + likelihood.mean_terms
            deviations = self._scores[country] @ (laplace.active[country][1] @ response[start:cut].T)
            gram = (terms.T * weight) @ terms / weight.sum()
            shares.append((deviations @ gram * deviations).sum() * np.exp(-2 * values[cut]))
        return float(np.mean(shares))

    def _middle_times(self, vectors: np.ndarray) -> np.ndarray:
        return self.score_variance.times(vectors) + self.precision * vectors

    def _mapped(self, centred: np.ndarray) -> np.ndarray:
        """From covariance H^-1 to V, by Cholesky factors. Where J is the likelihood's information nothing moves."""
        white = self.root.transposed_times(self.laplace.information.times(centred) + self.precision * centred)
        return self.root.solve(self._middle_times(self.score_variance.root(self.precision).times(white)))

    def corrected(
        self, residuals: np.ndarray, rng: np.random.Generator, forces: np.ndarray | None = None
    ) -> tuple[np.ndarray, DrawnError]:
        """Draws of the residuals with the same mean and the design's covariance.

        Along the figures the map is V^1/2 Sigma^-1/2 of their own blocks, which keeps their draws' shape and moments.
        The other directions take the Cholesky map, and then follow the figures by their regression on them under V.
        `forces` are draws of further noise in the score, which reaches those other directions alone.
        """
        centred, model = residuals - residuals.mean(axis=0), self.response @ self.jacobian.T
        whitening = self._whitening
        white = centred @ self.jacobian.T @ whitening
        deviations = self._through_scores @ symmetric_power(model, 0)
        design = deviations.T @ deviations + self.prior_variance()
        figures = white @ symmetric_power(design, 0.5)

        fresh = standard_draws(len(white), len(model), rng, apart_from=white)
        others = self._mapped(centred + (fresh - white) @ whitening @ self.response)
        if forces is not None:
            others += self.root.solve(forces)
        with_figures = self.root.solve(self._middle_times(self.response))
        # On the figures' white scale, so that no direction is lost to rounding.
        regression = np.linalg.pinv(whitening @ with_figures @ self.jacobian.T @ whitening, 1e-12, hermitian=True)
        others += (figures - others @ self.jacobian.T) @ (whitening @ regression @ whitening @ with_figures)
        return residuals - centred + others, DrawnError(deviations, white, deviations @ symmetric_power(design, -0.5))

    def scale_shifts(self, change: np.ndarray) -> np.ndarray:
        """How the log scales follow a change in the residuals. The answers reach them through the residuals alone."""
        coordinates, sites = self.laplace.coordinates, self.laplace.sites
        loading = coordinates.log_sd.matrix.toarray()
        information = (loading.T * 2 * (sites.scale_force + 1)) @ loading + np.diag(coordinates.scale_spread**-2)
        return change @ np.linalg.solve(information, loading.T * sites.softening).T
