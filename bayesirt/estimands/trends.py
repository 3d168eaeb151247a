"""Trends as estimands: contrasts between the cycles of a regression that holds the cycle. They are in points."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.linalg import block_diag

from bayesirt.estimands.derivative import derivative, jacobian_at
from bayesirt.estimands.empty import Empty
from bayesirt.estimands.estimand import Estimand, Labels
from bayesirt.estimands.estimands import Estimands
from bayesirt.estimands.figures import Mean, StandardDeviation
from bayesirt.estimands.metric import Metric
from bayesirt.estimands.populations import Populations
from bayesirt.estimands.projection import Projection, cycle_contrasts
from bayesirt.estimands.trend_labels import TrendLabel
from bayesirt.model.few_schools import SmallSample, of_sd
from bayesirt.model.regression import Category, Use, Variable
from bayesirt.model.sample import Sample


@dataclass(frozen=True, eq=False)
class Levels:
    """What trends are changes of: the means, and then the log SDs, of each country's cycles and of the groups in them."""

    sample: Sample

    @cached_property
    def populations(self) -> Populations:
        return Populations.groups(self.sample)

    @cached_property
    def estimands(self) -> Estimands:
        return Estimands([Mean(self.sample, self.populations), StandardDeviation(self.sample, self.populations)])

    @property
    def size(self) -> int:
        """The number of populations."""
        return len(self.populations.each)

    @cached_property
    def cycle(self) -> np.ndarray:
        """Each population's."""
        cycle = self.sample.responses.cycle
        return np.array([cycle[self.populations.rows(population)[0]] for population in self.populations.each])

    @cached_property
    def is_whole_cycle(self) -> np.ndarray:
        variables = [population.variable for population in self.populations.each]
        return np.array([variable is not None and variable.use is Use.CYCLE for variable in variables])

    @cached_property
    def of_cycles(self) -> np.ndarray:
        """For each country, the matrix that picks its cycles' means, and then their log SDs, from the levels."""
        cycles, number = len(self.sample.responses.data.cycles), np.flatnonzero(self.is_whole_cycle)
        country, cycle = self.populations.labels.country[number], self.cycle[number]
        picks = np.zeros((len(self.sample.countries), 2 * cycles, 2 * self.size))
        picks[country, cycle, number] = 1
        picks[country, cycles + cycle, self.size + number] = 1
        return picks

    def by_cycles(self, levels: np.ndarray, country: int) -> np.ndarray:
        """d level / d the country's cycles' means and log SDs, when a group shifts and stretches with its cycle."""
        cycles, number = (
            len(self.sample.responses.data.cycles),
            np.flatnonzero(self.populations.labels.country == country),
        )
        cycle = self.cycle[number]
        cycle_mean = (self.of_cycles[country] @ levels)[cycle]
        derivatives = np.zeros((2 * self.size, 2 * cycles))
        derivatives[number, cycle] = 1
        derivatives[number, cycles + cycle] = levels[number] - cycle_mean
        derivatives[self.size + number, cycles + cycle] = 1
        return derivatives


@dataclass(frozen=True, eq=False)
class Trends(Estimand):
    """What trends in means and in spreads share. `unit` is points for a unit of ability."""

    metric = Metric.DIFFERENCE
    unit: float

    @property
    def name(self) -> str:
        return "trend"

    @property
    @abstractmethod
    def labels_by_country(self) -> list[list[TrendLabel]]:
        """The figures that each country has."""

    @cached_property
    def labels(self) -> Labels:
        by_country = self.labels_by_country
        country = np.repeat(np.arange(len(by_country)), list(map(len, by_country)))
        return Labels(country, "figure", [label for labels in by_country for label in labels])

    @abstractmethod
    def by_levels(self, levels: Levels, values: np.ndarray) -> np.ndarray:
        """How the figures move with errors in the `values` of the levels, a row each."""


@dataclass(frozen=True, eq=False)
class MeanTrends(Trends):
    """Trends in the mean, adjusted for `covariates`, with each covariate's part in the adjustment."""

    covariates: Sequence[Variable]

    @cached_property
    def projections(self) -> list[Projection]:
        responses = self.sample.responses
        return [Projection(responses, country, self.covariates) for country in range(len(responses.rows))]

    @property
    def labels_by_country(self) -> list[list[TrendLabel]]:
        return [projection.labels for projection in self.projections]

    @cached_property
    def _loadings(self) -> np.ndarray:
        blocks = []
        for project, regression in zip(self.projections, self.sample.regressions, strict=True):
            on_mean = project(regression.for_mean)
            blocks.append(np.hstack([on_mean, np.zeros((len(on_mean), regression.for_sd.shape[1]))]))
        return self.unit * block_diag(*blocks)

    def latent(self, coefficients: np.ndarray) -> np.ndarray:
        return coefficients @ self._loadings.T

    def influence(self, coefficients: np.ndarray, country: int) -> np.ndarray:
        predicted, _ = self.sample.predictions(coefficients, country)
        return self.unit * self.projections[country].influence(predicted)

    def small_samples(self, country: int) -> list[SmallSample]:
        schools, projection = self.sample.schools[country], self.projections[country]
        contrasts, contrast_of_figure = np.unique(projection.contrasts, axis=0, return_inverse=True)
        by_contrast = []
        for contrast in contrasts:
            cycles = np.flatnonzero(contrast)
            by_contrast.append(schools.of_means([projection.cycle == cycle for cycle in cycles], contrast[cycles]))
        return [by_contrast[number] for number in contrast_of_figure]

    @cached_property
    def empty(self) -> np.ndarray:
        """A covariate that a country lacks in one cycle cannot be held constant: its effect would pass for the trend."""
        return Empty.NO_COVARIATE * np.concatenate([projection.lacks_covariate for projection in self.projections])

    def by_levels(self, levels: Levels, values: np.ndarray) -> np.ndarray:
        cycle_means = levels.of_cycles[:, : len(self.sample.responses.data.cycles)]
        by_country = [
            projection.on_levels @ means for projection, means in zip(self.projections, cycle_means, strict=True)
        ]
        return self.unit * np.vstack(by_country).T


@dataclass(frozen=True, eq=False)
class SpreadTrends(Trends):
    """Trends in the SD and in the gaps between groups."""

    levels: Levels

    @cached_property
    def _contrasts(self) -> list[dict[TrendLabel, np.ndarray]]:
        """For each country and figure, weights on the populations' means and SDs."""
        cycles, by_country = self.sample.responses.data.cycles, []
        for country in range(len(self.sample.countries)):
            contrasts = {}
            for parameter, by_cycle in self._series(country).items():
                present = np.flatnonzero(np.isfinite(by_cycle).all(axis=1))
                for label, contrast in cycle_contrasts(cycles, present, parameter).items():
                    contrasts[label] = contrast @ np.nan_to_num(by_cycle)
            by_country.append(contrasts)
        return by_country

    def _series(self, country: int) -> dict[str, np.ndarray]:
        """The SD and each gap as weights on the means and SDs, a row a cycle. The row is NaN where the cycle lacks it."""
        levels, cycles = self.levels, len(self.sample.responses.data.cycles)
        sds = np.full((cycles, 2 * levels.size), np.nan)
        means: dict[Category, np.ndarray] = {}
        for number, population in enumerate(levels.populations.each):
            if population.country != country or population.category is None:
                continue
            if levels.is_whole_cycle[number]:
                sds[levels.cycle[number]] = np.arange(2 * levels.size) == levels.size + number
            else:
                by_cycle = means.setdefault(population.category._replace(cycle=""), np.full(sds.shape, np.nan))
                by_cycle[levels.cycle[number]] = np.arange(2 * levels.size) == number
        series = {"sd": sds}
        for first, second in combinations(means, 2):
            if first.variable == second.variable:
                series[f"gap in {first.variable}: {second.level} - {first.level}"] = means[second] - means[first]
        return series

    @cached_property
    def _weights(self) -> np.ndarray:
        return np.array([weights for contrasts in self._contrasts for weights in contrasts.values()])

    @property
    def labels_by_country(self) -> list[list[TrendLabel]]:
        return [list(contrasts) for contrasts in self._contrasts]

    def _of_levels(self, values: np.ndarray) -> np.ndarray:
        return self.unit * self.levels.estimands.points(values) @ self._weights.T

    def latent(self, coefficients: np.ndarray) -> np.ndarray:
        return self._of_levels(self.levels.estimands.latent(coefficients))

    def by_levels(self, levels: Levels, values: np.ndarray) -> np.ndarray:
        return jacobian_at(self._of_levels, values)

    def influence(self, coefficients: np.ndarray, country: int) -> np.ndarray:
        levels = self.levels.estimands
        values = levels.latent(coefficients)
        by_level = derivative(self._of_levels, values, np.eye(len(values))[levels.of_country(country)])
        return levels.influence(coefficients, country) @ by_level[:, self.labels.country == country]

    def small_samples(self, country: int) -> list[SmallSample]:
        populations, small_samples = self.levels.populations.each, []
        for weights in self._contrasts[country].values():
            on_means, on_sds = np.split(weights, 2)
            contrast = on_means + on_sds
            members = [populations[number].members for number in np.flatnonzero(contrast).tolist()]
            of_means = self.sample.schools[country].of_means(members, contrast[contrast != 0])
            small_samples.append(of_sd(of_means) if on_sds.any() else of_means)
        return small_samples

    @cached_property
    def empty(self) -> np.ndarray:
        is_extreme = np.tile(self.levels.populations.is_extreme, 2)
        return Empty.EXTREME_GROUP * self._weights[:, is_extreme].any(axis=1)
