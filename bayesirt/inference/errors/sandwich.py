"""The design correction of a posterior: one map of all its parameters together.

A weighted posterior has about the covariance H^-1, with H the curvature of its log. Under the survey design its mean
has the covariance V = H^-1 (J + H0) H^-1, with J the design's variance of the score and H0 the prior's part of H.
"""

from functools import cached_property

import numpy as np

from bayesirt.estimands.estimands import Estimands
from bayesirt.inference.bayes.laplace import Laplace
from bayesirt.inference.errors.correction import DrawnError, standard_draws, symmetric_power
from bayesirt.inference.errors.deviations import country_deviations, figure_deviations, summed
from bayesirt.inference.errors.intervals import degrees_of_freedom


class Sandwich:
    """`jacobian` is d latent figure / d centred effect, at the mode's `coefficients`."""

    def __init__(self, laplace: Laplace, estimands: Estimands, jacobian: np.ndarray, coefficients: np.ndarray) -> None:
        self.laplace, self.jacobian, self.precision = laplace, jacobian, laplace.sites.expected_precision
        has_heavy_tails = laplace.coordinates.heavy_tailed.any()
        self.root = laplace.information.root(self.precision) if has_heavy_tails else laplace.root
        self.response = self.root.solve(jacobian)
        by_effect, patterns = np.ascontiguousarray(self.response.T), estimands.sample.patterns
        countries = country_deviations(
            estimands,
            coefficients,
            lambda country: laplace.scores[country][patterns[country].record_of_student],
            lambda country: laplace.informed[country].by_effect @ by_effect,
        )
        size = estimands.responses.design.size
        self.deviations = figure_deviations(countries, size)
        self._through_scores = summed(((country.places, country.through_scores) for country in countries), size)
        # Countries are independent samples, so J is an arrow matrix, as H is.
        self._scores = [country.scores for country in countries]
        self.score_variance = laplace.arrow([scores.T @ scores for scores in self._scores])

    def prior_variance(self, marked: np.ndarray | bool = True) -> np.ndarray:
        """The part of the figures' V that comes from the priors of some effects."""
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
        by_effect = self.response.T @ self._whitening
        shrunk = sum(
            np.square(scores @ (informed.by_effect @ by_effect)).sum()
            for scores, informed in zip(self._scores, self.laplace.informed, strict=True)
        )
        reduced = np.square(self._through_scores @ self._whitening).sum()
        return self.root.trace_with(self.score_variance) + reduced - shrunk

    def overfit(self) -> float:
        """The share of the residual variance that the countries' fitted means take from it, on average.

        It is the mean sampling variance of a student's predicted ability, over the residual variance.
        """
        laplace, coefficients, shares = self.laplace, self.laplace.coordinates.coefficients, []
        values = coefficients(laplace.centred_effects)
        response = self.root.solve(coefficients.matrix.toarray())
        for country, index in enumerate(laplace.problem.sample.coefficient_index):
            likelihood = laplace.problem.likelihoods[country]
            terms, weight = likelihood.mean_regressors, likelihood.patterns.run_weight
            deviations = self._scores[country] @ (laplace.informed[country].by_effect @ response[index.for_mean].T)
            gram = (terms.T * weight) @ terms / weight.sum()
            prediction_variance = (deviations @ gram * deviations).sum()
            shares.append(prediction_variance * np.exp(-2 * values[index.for_sd[0]]))
        return float(np.mean(shares))

    def _middle_times(self, vectors: np.ndarray) -> np.ndarray:
        """By J + H0."""
        return self.score_variance.times(vectors) + self.precision * vectors

    def _mapped(self, centred: np.ndarray) -> np.ndarray:
        """From covariance H^-1 to V, by Cholesky factors. Where J is the likelihood's information nothing moves."""
        white = self.root.transposed_times(self.laplace.information.times(centred) + self.precision * centred)
        return self.root.solve(self._middle_times(self.score_variance.root(self.precision).times(white)))

    def corrected(
        self, draws: np.ndarray, rng: np.random.Generator, forces: np.ndarray | None = None
    ) -> tuple[np.ndarray, DrawnError]:
        """Draws of the centred effects with the same mean and the design's covariance.

        Along the figures the map is V^1/2 Sigma^-1/2 of their blocks, which keeps their draws' shape and moments.
        The other directions take the Cholesky map, and then follow the figures by their regression on them under V.
        `forces` are draws of further noise in the score, which reaches those other directions alone.
        """
        centred, model = draws - draws.mean(axis=0), self.response @ self.jacobian.T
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
        drawn_error = DrawnError(deviations, white, deviations @ symmetric_power(design, -0.5))
        return draws - centred + others, drawn_error

    def scale_shifts(self, change: np.ndarray) -> np.ndarray:
        """How the log scales follow a change in the effects. The answers reach them through the effects alone."""
        coordinates, sites = self.laplace.coordinates, self.laplace.sites
        loading = coordinates.log_sd.matrix.toarray()
        information = (loading.T * 2 * (sites.scale_force + 1)) @ loading + np.diag(coordinates.scale_prior_sd**-2)
        return change @ np.linalg.solve(information, loading.T * sites.softening).T
