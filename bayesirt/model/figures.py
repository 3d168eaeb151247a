"""The reported figures as functions of the regressions' coefficients.

A *population* is a country, or a subgroup of one. Figures lie along one axis: every population's mean, every
population's SD, then every coefficient. *Raw* figures are on the latent scale, with log SDs.
The arithmetic here runs on NumPy arrays with any leading axes, and on PyTensor variables.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy.linalg import block_diag

from bayesirt.data import columns
from bayesirt.likelihood.threads import in_threads
from bayesirt.model.empty import Empty
from bayesirt.model.extreme import is_extreme
from bayesirt.model.few_schools import LEAST_SCHOOLS, CountrySample, SmallSample, of_sd
from bayesirt.model.regression import LEAST_FOR_OWN_SD, Regression, Variable, distinct_rows
from bayesirt.model.scale import PointScale
from bayesirt.model.version import Version

FIGURE_NAMES = ("country_mean", "country_sd", "group_mean", "group_sd", "coefficient")


class Population(NamedTuple):
    """`members` marks the country's students who belong; `group` is '' for the whole country."""

    country: int
    group: str
    members: np.ndarray


class Moments(NamedTuple):
    """Each population's regressors in brief, padded to one size."""

    mean_place: Any  # population, term: where its coefficients are
    mean: Any  # population, term
    covariance: Any  # population, term, term
    sd_place: Any  # population, SD term
    sd_rows: Any  # population, distinct row, SD term
    sd_share: Any  # population, distinct row


def population_moments(coefficients: Any, moments: Moments, xp: ModuleType = np) -> tuple[Any, Any]:
    """Means and log SDs: the variance is the residual variance plus the variance of the regression's predictions."""
    for_mean, for_sd = coefficients[..., moments.mean_place], coefficients[..., moments.sd_place]
    residual = (moments.sd_share * xp.exp(2 * (moments.sd_rows @ for_sd[..., None])[..., 0])).sum(axis=-1)
    explained = ((moments.covariance @ for_mean[..., None])[..., 0] * for_mean).sum(axis=-1)
    return (for_mean * moments.mean).sum(axis=-1), xp.log(residual + explained) / 2


@dataclass(frozen=True, eq=False)
class Figures:
    """The figures of one version of the data. `coefficients` are all countries' side by side."""

    version: Version
    variables: Sequence[Variable]
    regressions: Sequence[Regression]
    scale: PointScale

    @property
    def countries(self) -> int:
        return len(self.regressions)

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each country's coefficients start."""
        return np.cumsum([0, *(one.for_mean.shape[1] + one.for_sd.shape[1] for one in self.regressions)])

    @cached_property
    def populations(self) -> list[Population]:
        rows = self.version.rows
        found = [Population(country, "", np.ones(len(own), bool)) for country, own in enumerate(rows)]
        for variable in (variable for variable in self.variables if variable.is_group):
            for country, own in enumerate(rows):
                labels = variable.values[self.version.students[own]]
                levels = sorted(set(labels) - {""}, key=columns.natural_order)
                found += [Population(country, variable.group_label(level), labels == level) for level in levels]
        return found

    @cached_property
    def _terms(self) -> list[tuple[int, str, int, float]]:
        """Each reported coefficient's country, name, place and regressor's SD."""
        return [
            (country, name, self.starts[country] + 1 + place, regression.spreads[place])
            for country, regression in enumerate(self.regressions)
            for place, name in enumerate(regression.names)
        ]

    @cached_property
    def country_of(self) -> np.ndarray:
        """The country of each figure."""
        return np.array([population.country for population in self.populations] * 2 + [term[0] for term in self._terms])

    @cached_property
    def kind(self) -> np.ndarray:
        """Which of `FIGURE_NAMES` each figure belongs to."""
        who = ["group" if population.group else "country" for population in self.populations]
        return np.array(
            [f"{one}_{what}" for what in ("mean", "sd") for one in who] + ["coefficient"] * len(self._terms)
        )

    @cached_property
    def moments(self) -> Moments:
        each = []
        for country, _, members in self.populations:
            regression, start = self.regressions[country], self.starts[country]
            share = self.version.weight[self.version.rows[country]][members]
            share = share / share.sum()
            for_mean, for_sd = regression.for_mean[members], regression.for_sd[members]
            centred = for_mean - share @ for_mean
            row = distinct_rows(for_sd) if for_sd.shape[1] > 1 else np.zeros(len(share), int)
            places = start + np.arange(for_mean.shape[1] + for_sd.shape[1])
            each.append(
                Moments(
                    places[: for_mean.shape[1]], share @ for_mean, (centred.T * share) @ centred,
                    places[for_mean.shape[1] :], for_sd[np.unique(row, return_index=True)[1]], np.bincount(row, share),
                )
            )  # fmt: skip
        return Moments(*(_padded(arrays) for arrays in zip(*each, strict=True)))

    def of_country(self, country: int) -> np.ndarray:
        """The places of a country's figures."""
        return np.flatnonzero(self.country_of == country)

    def mean_and_sd_of(self, country: int) -> list[int]:
        """The places of a whole country's mean and SD."""
        return [country, len(self.populations) + country]

    @cached_property
    def samples(self) -> list[CountrySample]:
        return in_threads(lambda rows: CountrySample.of(self.version, rows), self.version.rows)

    @cached_property
    def small_samples(self) -> list[list[SmallSample]]:
        """For each country, and each of its figures."""
        return in_threads(self._small_samples, range(self.countries))

    def _small_samples(self, country: int) -> list[SmallSample]:
        sample, terms = self.samples[country], self.regressions[country].for_mean
        members = [population.members for population in self.populations if population.country == country]
        means = [sample.of_means([mask], np.ones(1)) for mask in members]
        coefficients = len(self.of_country(country)) - 2 * len(means)
        return [*means, *map(of_sd, means), *sample.of_coefficients(terms, range(1, 1 + coefficients))]

    def bias_factors(self, country: int) -> np.ndarray:
        """By student and each of the country's figures: what undoes the shrinkage of the student's residual."""
        by_unit = np.column_stack([figure.factor for figure in self.small_samples[country]])
        return by_unit[self.samples[country].units.unit]

    def _by_figure(self, name: str) -> np.ndarray:
        values = [getattr(figure, name) for country in self.small_samples for figure in country]
        return np.array(values)[np.argsort(np.argsort(self.country_of, kind="stable"))]

    @cached_property
    def design_degrees_of_freedom(self) -> np.ndarray:
        """Of the part of each figure's sampling variance that comes from its own country."""
        return self._by_figure("df")

    @cached_property
    def is_extreme(self) -> np.ndarray:
        """Which populations have only zero scores, or only perfect ones."""
        rows = self.version.rows
        return np.array([is_extreme(self.version, rows[country][members]) for country, _, members in self.populations])

    @cached_property
    def empty(self) -> np.ndarray:
        """Why the data do not measure each figure, or its error."""
        reasons = np.where(self._by_figure("schools") < LEAST_SCHOOLS, Empty.FEW_SCHOOLS, Empty.NOTHING)
        for place, population in enumerate(self.populations if "group_sd" in self.kind else ()):
            rows = self.version.rows[population.country][population.members]
            if population.group and np.count_nonzero(self.version.extreme[rows] == 0) < LEAST_FOR_OWN_SD:
                reasons[len(self.populations) + place] = Empty.SMALL_GROUP
            if self.is_extreme[place]:
                reasons[[place, len(self.populations) + place]] = Empty.EXTREME_GROUP
        if (country := self.scale.fixed_country) is not None:
            places = self.mean_and_sd_of(country)
            matched = np.where(reasons[places], reasons[places], Empty.MATCHED)
            reasons[places] = matched if self.scale.official else Empty.FIXED_BY_SCALE
        return reasons

    def raw(self, coefficients: np.ndarray) -> np.ndarray:
        slopes = coefficients[..., [term[2] for term in self._terms]] / [term[3] for term in self._terms]
        return np.concatenate([*population_moments(coefficients, self.moments), slopes], axis=-1)

    def jacobian(self, coefficients: np.ndarray) -> np.ndarray:
        """d raw figure / d coefficient. Countries do not interact, so one nudge serves them all."""
        sizes = np.diff(self.starts)
        nudges = np.hstack([np.eye(sizes.max(), size) for size in sizes])
        change = derivative(self.raw, coefficients, nudges)
        own = block_diag(*(np.ones(size) for size in sizes))[self.country_of]
        return change.T @ nudges * own

    def line(self, raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.scale.line(raw[..., self.kind == "country_mean"], raw[..., self.kind == "country_sd"])

    def points(self, raw: np.ndarray) -> np.ndarray:
        origin, unit = self.line(raw)
        mean, log_sd, slopes = np.split(raw, [len(self.populations), 2 * len(self.populations)], axis=-1)
        return np.concatenate([origin + unit * mean, unit * np.exp(log_sd), unit * slopes], axis=-1)

    def by_scale(self, points: np.ndarray) -> np.ndarray:
        """d figure in points / d the scale's mean (first row) and SD."""
        is_mean = np.char.endswith(self.kind, "_mean")
        return np.array([is_mean, (points - is_mean * self.scale.mean) / self.scale.sd])

    def composition_influence(self, coefficients: np.ndarray, country: int) -> np.ndarray:
        """How each student moves the country's raw figures through the mix of covariates, coefficients held fixed."""
        regression, weight = self.regressions[country], self.version.weight[self.version.rows[country]]
        own = self.of_country(country)
        influence = np.zeros((len(weight), len(own)))
        if not regression.names:
            return influence
        for_mean, for_sd = np.split(
            coefficients[self.starts[country] : self.starts[country + 1]], [1 + len(regression.names)]
        )
        predicted, residual = regression.for_mean @ for_mean, np.exp(2 * regression.for_sd @ for_sd)
        populations = [population for population in self.populations if population.country == country]
        for place, (_, _, members) in enumerate(populations):
            scale = members / (weight @ members)
            offset = predicted - (weight * scale) @ predicted
            square = residual + offset**2
            influence[:, place] = scale * offset
            influence[:, len(populations) + place] = scale * (square / ((weight * scale) @ square) - 1) / 2
        return influence

    def labelled(self, values: np.ndarray, *dims: str) -> xr.Dataset:
        """Figures on the last axis as named variables. What a country lacks is NaN."""
        labels = np.array([population.group for population in self.populations] * 2 + [term[1] for term in self._terms])
        variables: dict[str, Any] = {}
        coords = {"country": self.version.data.countries}
        for name in FIGURE_NAMES:
            own = self.kind == name
            if name.startswith("country"):
                variables[name] = (*dims, "country"), values[..., own]
            elif own.any():
                dim = "term" if name == "coefficient" else "group"
                order = list(dict.fromkeys(labels[own].tolist()))
                table = np.full((*values.shape[:-1], self.countries, len(order)), np.nan, values.dtype)
                table[..., self.country_of[own], [order.index(label) for label in labels[own]]] = values[..., own]
                variables[name], coords[dim] = ((*dims, "country", dim), table), np.array(order, dtype=object)
        return xr.Dataset(variables, coords)


def derivative(function: Any, point: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Directional derivatives of a smooth function that maps over leading axes, by central differences."""
    step = 1e-5 / max(np.abs(directions).max(initial=0), 1e-300)
    return (function(point + step * directions) - function(point - step * directions)) / (2 * step)


def _padded(arrays: Sequence[np.ndarray]) -> np.ndarray:
    stacked = np.zeros((len(arrays), *np.max([array.shape for array in arrays], axis=0)), arrays[0].dtype)
    for target, array in zip(stacked, arrays, strict=True):
        target[tuple(map(slice, array.shape))] = array
    return stacked
