"""The latent regression's coefficients, for a unit of each reported regressor."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayesirt.estimands.estimand import Estimand, Labels
from bayesirt.estimands.metric import Metric
from bayesirt.model.few_schools import SmallSample
from bayesirt.model.regression import Regressor, Use


class TermLabel(NamedTuple):
    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Coefficients(Estimand):
    """Those of the regression of ability on the reported regressors alone.

    With nuisance regressors N beside the reported X, they are beta_X + (X'WX)^-1 X'WN beta_N. So a specification that
    adds some, such as the shares of missing answers, still estimates the same thing as the others.
    """

    metric = Metric.DIFFERENCE

    @property
    def name(self) -> str:
        return "coefficient"

    @cached_property
    def _reported(self) -> list[list[Regressor]]:
        """Each country's. They come before its nuisance regressors."""
        return [
            [regressor for regressor in regression.regressors if regressor.use is not Use.NUISANCE]
            for regression in self.sample.regressions
        ]

    @cached_property
    def labels(self) -> Labels:
        country = np.repeat(np.arange(len(self._reported)), list(map(len, self._reported)))
        terms = [term for of_country in self._reported for term in of_country]
        return Labels(country, "term", [TermLabel(term.name) for term in terms], [term.baseline for term in terms])

    def _regressors(self, country: int) -> list[np.ndarray]:
        """X, with its intercept, and N."""
        return np.hsplit(self.sample.regressions[country].for_mean, [1 + len(self._reported[country])])

    def _hat(self, country: int) -> np.ndarray:
        """(X'WX)^-1 X'."""
        reported, _ = self._regressors(country)
        return np.linalg.solve((reported.T * self.sample.weight(country)) @ reported, reported.T)

    @cached_property
    def _regressor_sd(self) -> np.ndarray:
        """Of each figure's regressor, which the regression standardised."""
        countries = zip(self.sample.regressions, self._reported, strict=True)
        return np.concatenate([regression.regressor_sd[: len(reported)] for regression, reported in countries])

    @cached_property
    def _loadings(self) -> sparse.csr_array:
        blocks = []
        for country, index in enumerate(self.sample.coefficient_index):
            reported, nuisance = self._regressors(country)
            through_nuisance = (self._hat(country) * self.sample.weight(country)) @ nuisance
            on_sd = np.zeros((reported.shape[1], len(index.for_sd)))
            loadings = np.hstack([np.eye(reported.shape[1]), through_nuisance, on_sd])
            blocks.append(sparse.csr_array(loadings[1:]))
        return sparse.block_diag(blocks, format="csr")

    def latent(self, coefficients: np.ndarray) -> np.ndarray:
        return (self._loadings @ coefficients.T).T / self._regressor_sd

    def influence(self, coefficients: np.ndarray, country: int) -> np.ndarray:
        """That of least squares, for the part of the prediction that the nuisance regressors give."""
        (reported, nuisance), hat = self._regressors(country), self._hat(country)
        for_mean = coefficients[self.sample.coefficient_index[country].for_mean]
        predicted = nuisance @ for_mean[reported.shape[1] :]
        residual = predicted - reported @ (hat @ (self.sample.weight(country) * predicted))
        return (hat[1:] * residual).T / self._regressor_sd[self.labels.country == country]

    def small_samples(self, country: int) -> list[SmallSample]:
        reported, _ = self._regressors(country)
        return self.sample.schools[country].of_coefficients(reported, range(1, reported.shape[1]))
