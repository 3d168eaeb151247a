"""Populations, which are countries or groups within them, and the moments of their abilities."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from bayesirt.estimands.estimand import Labels
from bayesirt.model.extreme import is_extreme
from bayesirt.model.few_schools import SmallSample
from bayesirt.model.regression import Category, Variable, distinct_rows
from bayesirt.model.sample import Sample


class Population(NamedTuple):
    """`members` marks the country's students who belong. A whole country has no `variable` or `category`."""

    country: int
    members: np.ndarray
    variable: Variable | None = None
    category: Category | None = None


class Moments(NamedTuple):
    """Each population's regressors in brief, padded to one size."""

    mean_index: Any  # population, term: where its coefficients are
    mean: Any  # population, term
    covariance: Any  # population, term, term
    sd_index: Any  # population, SD term
    sd_rows: Any  # population, distinct row, SD term
    sd_share: Any  # population, distinct row


def population_mean(coefficients: Any, moments: Moments) -> Any:
    """E[x]' beta. Like `population_log_sd`, it runs on NumPy arrays with any leading axes, and on PyTensor variables."""
    return (coefficients[..., moments.mean_index] * moments.mean).sum(axis=-1)


def population_log_sd(coefficients: Any, moments: Moments, xp: ModuleType = np) -> Any:
    """The variance is E[exp(2 z' gamma)] + beta' Cov(x) beta: the residuals' plus the predictions'."""
    for_mean, for_sd = coefficients[..., moments.mean_index], coefficients[..., moments.sd_index]
    log_residual_sd = (moments.sd_rows @ for_sd[..., None])[..., 0]
    residual = (moments.sd_share * xp.exp(2 * log_residual_sd)).sum(axis=-1)
    explained = ((moments.covariance @ for_mean[..., None])[..., 0] * for_mean).sum(axis=-1)
    return xp.log(residual + explained) / 2


@dataclass(frozen=True, eq=False)
class Populations:
    """All whole countries, or all groups."""

    sample: Sample
    each: Sequence[Population]
    _small_samples: dict[int, list[SmallSample]] = field(default_factory=dict)

    @classmethod
    def countries(cls, sample: Sample) -> "Populations":
        rows = sample.responses.rows
        return cls(sample, [Population(country, np.ones(len(rows[country]), bool)) for country in range(len(rows))])

    @classmethod
    def groups(cls, sample: Sample) -> "Populations":
        responses, groups = sample.responses, []
        for variable in (variable for variable in sample.variables if variable.is_group):
            for country, rows in enumerate(responses.rows):
                categories = variable.categories(responses.students[rows])
                groups += [Population(country, members, variable, category) for category, members in categories.items()]
        return cls(sample, groups)

    @property
    def are_groups(self) -> bool:
        return self.each[0].category is not None

    @cached_property
    def labels(self) -> Labels:
        country = np.array([population.country for population in self.each])
        if not self.are_groups:
            return Labels(country)
        return Labels(country, "group", [population.category for population in self.each])

    def rows(self, population: Population) -> np.ndarray:
        """Its rows of the responses."""
        return self.sample.responses.rows[population.country][population.members]

    def of_country(self, country: int) -> list[Population]:
        return [population for population in self.each if population.country == country]

    @cached_property
    def moments(self) -> Moments:
        by_field = zip(*map(self._moments, self.each), strict=True)
        return Moments(*map(_padded, by_field))

    def _moments(self, population: Population) -> Moments:
        regression = self.sample.regressions[population.country]
        index = self.sample.coefficient_index[population.country]
        weight = self.sample.responses.weight[self.rows(population)]
        share = weight / weight.sum()
        for_mean, for_sd = regression.for_mean[population.members], regression.for_sd[population.members]
        mean = share @ for_mean
        centred = for_mean - mean
        sd_row = distinct_rows(for_sd) if regression.sd_regressors else np.zeros(len(share), int)
        sd_rows = for_sd[np.unique(sd_row, return_index=True)[1]]
        covariance = (centred.T * share) @ centred
        return Moments(index.for_mean, mean, covariance, index.for_sd, sd_rows, np.bincount(sd_row, share))

    @cached_property
    def is_extreme(self) -> np.ndarray:
        """Which have only zero scores, or only perfect ones."""
        return np.array([is_extreme(self.sample.responses, self.rows(population)) for population in self.each])

    def small_samples(self, country: int) -> list[SmallSample]:
        """Of the means of a country's populations."""
        if country not in self._small_samples:
            schools = self.sample.schools[country]
            self._small_samples[country] = [
                schools.of_means([population.members], np.ones(1)) for population in self.of_country(country)
            ]
        return self._small_samples[country]


def _padded(arrays: Sequence[np.ndarray]) -> np.ndarray:
    shape = np.max([array.shape for array in arrays], axis=0)
    stacked = np.zeros((len(arrays), *shape), arrays[0].dtype)
    for target, array in zip(stacked, arrays, strict=True):
        target[tuple(map(slice, array.shape))] = array
    return stacked
