"""`Sample`: scored responses with their latent regressions, which specifications that differ in their model share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from bayesirt.likelihood.patterns import Patterns, tabulate
from bayesirt.likelihood.threads import in_threads
from bayesirt.likelihood.vector import Parameters, VectorLayout
from bayesirt.model.extreme import without_extreme_categories
from bayesirt.model.few_schools import CountrySample
from bayesirt.model.regression import Regression, Variable
from bayesirt.model.responses import ScoredResponses


@dataclass(frozen=True, eq=False)
class Sample:
    """Wherever a function takes `coefficients`, they are all countries' side by side along the last axis."""

    responses: ScoredResponses
    variables: Sequence[Variable]

    @property
    def countries(self) -> np.ndarray:
        return self.responses.data.countries

    @cached_property
    def regressions(self) -> list[Regression]:
        """Each country's."""
        return [self._regression(rows) for rows in self.responses.rows]

    def _regression(self, rows: np.ndarray) -> Regression:
        responses, variables, joined = self.responses, list(self.variables), []
        cycle = responses.cycle[rows]
        for number, index in product(range(len(variables)), np.unique(cycle)):
            variables[number], notes = without_extreme_categories(variables[number], responses, rows[cycle == index])
            joined += notes
        in_range = responses.extreme[rows] == 0 if variables else np.s_[:]
        regression = Regression.of(variables, responses.students[rows], responses.weight[rows], in_range)
        return replace(regression, joined=tuple(joined))

    @cached_property
    def coefficient_index(self) -> list[Parameters]:
        """Where each country's coefficients lie among all."""
        index, start = [], 0
        for regression in self.regressions:
            layout = VectorLayout((0, 0), regression.for_mean.shape[1], regression.for_sd.shape[1])
            index.append(layout.view(start + np.arange(layout.size)))
            start += layout.size
        return index

    def predictions(self, coefficients: np.ndarray, country: int) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance of each of a country's students' ability, given the regressors."""
        regression, index = self.regressions[country], self.coefficient_index[country]
        log_sd = regression.for_sd @ coefficients[index.for_sd]
        return regression.for_mean @ coefficients[index.for_mean], np.exp(2 * log_sd)

    def weight(self, country: int) -> np.ndarray:
        return self.responses.weight[self.responses.rows[country]]

    @cached_property
    def patterns(self) -> list[Patterns]:
        """Each country's."""
        responses, tree, weight = self.responses, self.responses.tree, self.responses.weight

        def country_patterns(rows: np.ndarray, regression: Regression) -> Patterns:
            return tabulate(responses.scores[rows], responses.top_score, weight[rows], regression.prior, tree)

        return in_threads(country_patterns, responses.rows, self.regressions)

    @cached_property
    def schools(self) -> list[CountrySample]:
        """How each country's students fall into schools and sampling units."""
        return in_threads(lambda rows: CountrySample.of(self.responses, rows), self.responses.rows)
