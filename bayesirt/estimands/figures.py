"""The figures of a population. To add one, write its class here and list it in `POPULATION_FIGURES`."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from bayesirt.estimands.empty import Empty
from bayesirt.estimands.estimand import Estimand, Labels
from bayesirt.estimands.metric import Metric
from bayesirt.estimands.populations import Populations, population_log_sd, population_mean
from bayesirt.model.few_schools import SmallSample, of_sd
from bayesirt.model.regression import LEAST_FOR_AN_SD


@dataclass(frozen=True, eq=False)
class PopulationFigure(Estimand):
    """One figure for each of some populations. It is `country_NAME` or `group_NAME` in a tree, and NAME in the tables."""

    populations: Populations

    @property
    def name(self) -> str:
        return f"{self.labels.dim or 'country'}_{self.parameter}"

    @property
    def labels(self) -> Labels:
        return self.populations.labels

    @abstractmethod
    def influence_function(self, predicted: np.ndarray, variance: np.ndarray, share: np.ndarray) -> np.ndarray:
        """Of a population whose students have these predicted abilities, residual variances and shares of its weight."""

    def influence(self, coefficients: np.ndarray, country: int) -> np.ndarray:
        predicted, variance = self.sample.predictions(coefficients, country)
        weight, populations = self.sample.weight(country), self.populations.of_country(country)
        influence = np.zeros((len(weight), len(populations)))
        for column, population in enumerate(populations):
            members = population.members
            total = weight[members].sum()
            by_member = self.influence_function(predicted[members], variance[members], weight[members] / total)
            influence[members, column] = by_member / total
        return influence

    def small_samples(self, country: int) -> list[SmallSample]:
        return self.populations.small_samples(country)

    @property
    def empty(self) -> np.ndarray:
        return np.where(self.populations.are_groups and self.populations.is_extreme, Empty.EXTREME_GROUP, super().empty)


class Mean(PopulationFigure):
    """The mean of ability."""

    parameter, metric = "mean", Metric.LOCATION

    def latent(self, coefficients: np.ndarray) -> np.ndarray:
        return population_mean(coefficients, self.populations.moments)

    def influence_function(self, predicted: np.ndarray, variance: np.ndarray, share: np.ndarray) -> np.ndarray:
        return predicted - share @ predicted


class StandardDeviation(PopulationFigure):
    """The SD of ability."""

    parameter, metric = "sd", Metric.SPREAD

    def latent(self, coefficients: np.ndarray) -> np.ndarray:
        return population_log_sd(coefficients, self.populations.moments)

    def influence_function(self, predicted: np.ndarray, variance: np.ndarray, share: np.ndarray) -> np.ndarray:
        """d log SD = d variance / (2 variance), and the variance is the mean of these squares."""
        square = variance + (predicted - share @ predicted) ** 2
        return (square / (share @ square) - 1) / 2

    def small_samples(self, country: int) -> list[SmallSample]:
        return [of_sd(mean) for mean in super().small_samples(country)]

    @property
    def empty(self) -> np.ndarray:
        """A small group has borrowed another's residual SD."""
        populations, extreme = self.populations, self.sample.responses.extreme
        if not populations.are_groups:
            return super().empty
        in_range = np.array([np.count_nonzero(extreme[populations.rows(group)] == 0) for group in populations.each])
        return np.maximum(super().empty, Empty.SMALL_GROUP * (in_range < LEAST_FOR_AN_SD))


POPULATION_FIGURES: list[type[PopulationFigure]] = [Mean, StandardDeviation]
