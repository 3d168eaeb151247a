"""`Estimands`: all figures of a fit along one axis, on the latent scale and in points."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.linalg import block_diag

from bayesirt.estimands.coefficients import Coefficients
from bayesirt.estimands.derivative import derivative
from bayesirt.estimands.empty import Empty
from bayesirt.estimands.estimand import Estimand
from bayesirt.estimands.figures import POPULATION_FIGURES
from bayesirt.estimands.metric import Metric
from bayesirt.estimands.populations import Populations
from bayesirt.estimands.scale import PointScale
from bayesirt.likelihood.threads import in_threads
from bayesirt.model.few_schools import LEAST_SCHOOLS, SmallSample
from bayesirt.model.responses import ScoredResponses
from bayesirt.model.sample import Sample

# For figures that are in points from the start.
AS_THEY_ARE = PointScale(0.0, 1.0, None, "ability")


@dataclass(frozen=True, eq=False)
class Estimands:
    """The `members`' figures, one after another. A `scale` that is set on some countries needs their means and SDs."""

    members: Sequence[Estimand]
    scale: PointScale = AS_THEY_ARE

    @classmethod
    def of_populations(cls, sample: Sample, scale: PointScale) -> "Estimands":
        """Every figure of the countries and of their groups, and the regressions' coefficients."""
        populations = Populations.countries(sample), Populations.groups(sample)
        members: list[Estimand] = [
            figure(sample, each) for figure in POPULATION_FIGURES for each in populations if each.each
        ]
        coefficients = Coefficients(sample)
        if coefficients.labels.entries:
            members.append(coefficients)
        return cls(members, scale)

    @property
    def sample(self) -> Sample:
        return self.members[0].sample

    @property
    def responses(self) -> ScoredResponses:
        return self.sample.responses

    @property
    def countries(self) -> range:
        return range(len(self.sample.countries))

    @cached_property
    def index(self) -> dict[str, np.ndarray]:
        """Where each member's figures lie."""
        stops = np.cumsum([len(member.labels.country) for member in self.members])
        return dict(
            zip((member.name for member in self.members), np.split(np.arange(stops[-1]), stops[:-1]), strict=True)
        )

    @cached_property
    def country_of(self) -> np.ndarray:
        return np.concatenate([member.labels.country for member in self.members])

    def __len__(self) -> int:
        return len(self.country_of)

    def _by_member(self, values: Sequence[Any]) -> np.ndarray:
        return np.repeat(values, list(map(len, self.index.values())))

    @cached_property
    def is_location(self) -> np.ndarray:
        return self._by_member([member.metric is Metric.LOCATION for member in self.members])

    @cached_property
    def is_spread(self) -> np.ndarray:
        return self._by_member([member.metric is Metric.SPREAD for member in self.members])

    @cached_property
    def is_of_whole_country(self) -> np.ndarray:
        return self._by_member([member.labels.dim is None for member in self.members])

    def of_country(self, country: int) -> np.ndarray:
        """Where a country's figures lie."""
        return np.flatnonzero(self.country_of == country)

    def mean_and_sd_of(self, country: int) -> list[int]:
        """Where a whole country's mean and SD lie."""
        return [self.index["country_mean"][country], self.index["country_sd"][country]]

    def latent(self, coefficients: np.ndarray) -> np.ndarray:
        return np.concatenate([member.latent(coefficients) for member in self.members], axis=-1)

    def jacobian(self, coefficients: np.ndarray) -> np.ndarray:
        """d latent figure / d coefficient. Countries do not interact, so one nudge serves them all."""
        sizes = [len(index.coefficients) for index in self.sample.coefficient_index]
        nudges = np.hstack([np.eye(max(sizes), size) for size in sizes])
        change = derivative(self.latent, coefficients, nudges)
        same_country = block_diag(*map(np.ones, sizes))[self.country_of]
        return change.T @ nudges * same_country

    def influence(self, coefficients: np.ndarray, country: int) -> np.ndarray:
        """Of each of a country's students on its latent figures, through the mix of regressors."""
        return np.hstack([member.influence(coefficients, country) for member in self.members])

    def points(self, latent: np.ndarray) -> np.ndarray:
        origin, unit = self.scale.mean, self.scale.sd
        if self.scale.share is not None:
            origin, unit = self.scale.line(
                latent[..., self.index["country_mean"]], latent[..., self.index["country_sd"]]
            )
        values = latent.copy()
        values[..., self.is_spread] = np.exp(latent[..., self.is_spread])
        return self.is_location * origin + unit * values

    def by_scale(self, points: np.ndarray) -> np.ndarray:
        """d figure in points / d the scale's mean (first row) and SD."""
        return np.array([self.is_location, (points - self.is_location * self.scale.mean) / self.scale.sd])

    def by_country_line(self, latent: np.ndarray, country: int) -> np.ndarray:
        """d latent figure / d a shift (first row) and a log stretch of a country's abilities about their mean."""
        mean = latent[self.mean_and_sd_of(country)[0]]
        by_stretch = np.where(self.is_spread, 1, latent - self.is_location * mean)
        return np.array([self.is_location, by_stretch]) * (self.country_of == country)

    @cached_property
    def small_samples(self) -> list[list[SmallSample]]:
        """For each country, and each of its figures."""
        self.sample.schools  # noqa: B018 - made once, and not by each thread that first needs them

        def of_country(country: int) -> list[SmallSample]:
            return [figure for member in self.members for figure in member.small_samples(country)]

        return in_threads(of_country, self.countries)

    def _in_order(self, by_country: list[list[float]]) -> np.ndarray:
        values = np.empty(len(self))
        values[np.argsort(self.country_of, kind="stable")] = np.concatenate(by_country)
        return values

    @cached_property
    def design_degrees_of_freedom(self) -> np.ndarray:
        """Of the part of each figure's sampling variance that comes from its country's sample."""
        return self._in_order([[figure.df for figure in country] for country in self.small_samples])

    @cached_property
    def empty(self) -> np.ndarray:
        """Why the data do not measure each figure, or its error."""
        schools = self._in_order([[figure.schools for figure in country] for country in self.small_samples])
        reasons = np.concatenate([member.empty for member in self.members])
        reasons = np.maximum(reasons, Empty.FEW_SCHOOLS * (schools < LEAST_SCHOOLS))
        if self.scale.fixed_country is not None:
            fixed = self.mean_and_sd_of(self.scale.fixed_country)
            reasons[fixed] = np.maximum(reasons[fixed], Empty.MATCHED) if self.scale.official else Empty.FIXED_BY_SCALE
        return reasons

    def labelled(self, values: np.ndarray, *dims: str, described: bool = False) -> xr.Dataset:
        """Figures on the last axis as named variables. What a country lacks is NaN.

        If `described`, they carry what a pool needs to know of them: their metric, and their labels' fields.
        """
        countries = self.sample.countries
        variables: dict[str, Any] = {}
        coords: dict[str, Any] = {"country": countries}
        for member in sorted(self.members, key=lambda member: member.labels.dim is not None):
            (country, dim, entries, baselines), figures = member.labels, values[..., self.index[member.name]]
            attrs = {"parameter": member.parameter, "metric": member.metric.value} if described else {}
            if dim is None:
                variables[member.name] = (*dims, "country"), figures, attrs
                continue
            number = {entry: number for number, entry in enumerate(dict.fromkeys(entries))}
            table = np.full((*values.shape[:-1], len(countries), len(number)), np.nan, values.dtype)
            column = [number[entry] for entry in entries]
            table[..., country, column] = figures
            variables[member.name] = (*dims, "country", dim), table, attrs
            coords[dim] = np.array([str(entry) for entry in number], dtype=object)
            if described:
                for field, labels in pd.DataFrame(list(number)).items():
                    coords[f"{dim}_{field}"] = dim, labels.astype(str).to_numpy(object)
            if described and baselines:
                by_country = np.full(table.shape[-2:], "", object)
                by_country[country, column] = baselines
                coords[f"{dim}_baseline"] = ("country", dim), by_country
        return xr.Dataset(variables, coords)
