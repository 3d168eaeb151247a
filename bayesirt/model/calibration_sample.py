"""`CalibrationSample`: the students on whom items are calibrated, in one likelihood."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesirt.errors import FitError, listing
from bayesirt.likelihood.grid import STARTING_NODES
from bayesirt.likelihood.group import GroupLikelihood
from bayesirt.likelihood.logits import ItemLayout
from bayesirt.likelihood.patterns import Patterns, tabulate
from bayesirt.model.regression import Regression
from bayesirt.model.responses import ScoredResponses


@dataclass(frozen=True, eq=False)
class CalibrationSample:
    """Some `rows` of the responses, with a `weight` and a `population` each.

    `for_mean` and `for_sd` are each population's regressors. `seen` marks the items that these students answered.
    """

    responses: ScoredResponses
    rows: np.ndarray
    weight: np.ndarray
    population: np.ndarray
    for_mean: np.ndarray
    for_sd: np.ndarray

    @classmethod
    def of_countries(cls, responses: ScoredResponses, size: int | None, *, concurrent: bool) -> "CalibrationSample":
        """Up to `size` students a country, and every country weighing the same.

        They are one population, or if `concurrent` one a country, with effects that sum to zero.
        """
        weight, countries = responses.weight, len(responses.rows)
        if size:
            weight = weight * _drawn(responses.data.country_index, size)[responses.students]
        weight = weight / np.maximum(np.bincount(responses.country, weight), 1e-300)[responses.country]
        weight *= np.count_nonzero(weight) / weight.sum()
        rows = np.flatnonzero(weight)
        terms, population = np.ones((countries, 1)), np.zeros_like(rows)
        if concurrent:
            effects = np.vstack([np.eye(countries - 1), -np.ones(countries - 1)])
            terms, population = np.hstack([terms, effects]), responses.country[rows]
        sample = cls(responses, rows, weight[rows], population, terms, terms)
        if not sample.seen.all():
            raise FitError(f"Nobody in the calibration sample was given {listing(responses.item_names[~sample.seen])}.")
        return sample

    @classmethod
    def of_regression(
        cls, responses: ScoredResponses, rows: np.ndarray, weight: np.ndarray, regression: Regression
    ) -> "CalibrationSample":
        """Students with the same regressors are a population."""
        first = np.unique(regression.prior, return_index=True)[1]
        return cls(responses, rows, weight, regression.prior, regression.for_mean[first], regression.for_sd[first])

    @cached_property
    def patterns(self) -> Patterns:
        responses = self.responses
        scores = responses.scores.take(self.rows, axis=0)
        return tabulate(scores, responses.top_score, self.weight, self.population, responses.tree)

    @cached_property
    def seen(self) -> np.ndarray:
        return self.patterns.scores.max(axis=0) >= 0

    def likelihood(self, layout: ItemLayout) -> GroupLikelihood:
        terms = np.hstack([self.for_mean, self.for_sd])[self.population[self.patterns.student_of_run]]
        return GroupLikelihood(self.patterns, layout, terms, self.for_mean.shape[1], STARTING_NODES)


def _drawn(country: np.ndarray, size: int) -> np.ndarray:
    """From the whole data, so that every scoring calibrates on the same students."""
    is_drawn = np.zeros(len(country), bool)
    for number in range(country.max() + 1):
        students = np.flatnonzero(country == number)
        is_drawn[np.random.default_rng(0).permutation(students)[:size]] = True
    return is_drawn
