"""Trends as figures: what the estimators report when the regression holds the cycle. They are in points from the start."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.linalg import block_diag

from bayesirt.model.empty import Empty
from bayesirt.model.few_schools import SmallSample, of_sd
from bayesirt.model.figures import Figures, derivative
from bayesirt.model.problem import Sample
from bayesirt.model.regression import Regression, Variable
from bayesirt.model.scale import PointScale
from bayesirt.model.version import Version
from bayesirt.trend.labels import MISSING, OBSERVED, SEPARATOR, SMOOTHED, figure_label
from bayesirt.trend.panel import CYCLE, cycle_variable

LATENT = PointScale(0.0, 1.0, None, "ability")


def span_contrasts(cycles: Sequence[str], present: np.ndarray, parameter: str = "mean") -> dict[str, np.ndarray]:
    """Weights on the cycles' levels for each pair of cycles and, from three on, for a least-squares line's rise."""
    levels = np.eye(len(cycles))
    spans = {
        figure_label(parameter, cycles[one], cycles[other]): levels[other] - levels[one]
        for one, other in combinations(present, 2)
    }
    if len(present) > 2 and parameter == "mean":
        years = pd.to_numeric(pd.Series(cycles), errors="coerce").to_numpy()
        time = (present if np.isnan(years).any() else years[present]).astype(float)
        time -= time.mean()
        spans[figure_label(SMOOTHED, cycles[present[0]], cycles[present[-1]])] = (
            np.ptp(time) * time / (time @ time) @ levels[present]
        )
    return spans


class Projection:
    """One country's trends as the weighted least-squares regression of an outcome on the cycle and covariates.

    The outcome is a plausible value, or the latent regression's prediction. Booklets and schools are never among
    these terms, so what they add to a student's score stays in it.
    """

    def __init__(self, version: Version, country: int, covariates: Sequence[Variable]) -> None:
        rows, cycles = version.rows[country], version.data.cycles
        self.weight, cycle = version.weight[rows], version.cycle[rows]
        regression = Regression.of([cycle_variable(version.data), *covariates], version.students[rows], self.weight)
        self.regression = regression
        self.terms, present = regression.for_mean, np.unique(cycle)
        self.hat = np.linalg.solve((self.terms.T * self.weight) @ self.terms, self.terms.T)
        # Each term's mean in each cycle; times its coefficient, that is what it adds to the cycle's level.
        self.shares = np.eye(len(cycles))[cycle] / np.maximum(np.bincount(cycle, self.weight, len(cycles)), 1e-300)
        self.means = (self.shares.T * self.weight) @ self.terms
        self.cycle = cycle
        names = ["", *regression.names]
        parts = {"mean": np.array([name.startswith(f"{CYCLE}=") for name in names])}
        for covariate in covariates:
            parts[OBSERVED + covariate.name] = np.array(
                [name == covariate.name or name.startswith(f"{covariate.name}=") for name in names]
            )
            parts[MISSING + covariate.name] = np.array([name == f"{covariate.name} missing" for name in names])
        # A covariate's part is what holding it constant adds to the marginal trend.
        rows_of = {
            label: (contrast, terms * (1 if part == "mean" else -1))
            for part, terms in parts.items()
            if terms.any()
            for label, contrast in span_contrasts(cycles, present, part).items()
        }
        self.labels = list(rows_of)
        self.contrasts = np.array([contrast for contrast, _ in rows_of.values()]).reshape(-1, len(cycles))
        self.chosen = np.array([terms for _, terms in rows_of.values()]).reshape(-1, len(names))
        self.loadings = self.contrasts @ self.means * self.chosen
        self.lacks_covariate = np.zeros(len(self.labels), bool)
        for covariate in covariates:
            is_known = np.bincount(cycle, covariate.is_known[version.students[rows]], len(cycles)) > 0
            self.lacks_covariate |= is_known.any() & self.contrasts[:, ~is_known].any(axis=1)

    def __call__(self, outcome: np.ndarray) -> np.ndarray:
        """The figures, for an outcome by student (first axis)."""
        return self.loadings @ ((self.hat * self.weight) @ outcome)

    def influence(self, outcome: np.ndarray) -> np.ndarray:
        """Each student's influence on each figure, through the coefficients and through the terms' means."""
        coefficients = (self.hat * self.weight) @ outcome
        through_means = (
            (self.terms - self.means[self.cycle]) @ (self.chosen * coefficients).T * (self.shares @ self.contrasts.T)
        )
        return (self.loadings @ self.hat).T * (outcome - self.terms @ coefficients)[:, None] + through_means

    @property
    def on_levels(self) -> np.ndarray:
        """How each figure moves with an error in the cycles' levels: covariates' parts do not."""
        return self.contrasts * (self.chosen.max(axis=1, initial=0) > 0)[:, None]


class Levels(Figures):
    """The means and SDs of each cycle, and of each group in it, without the regression's coefficients."""

    @cached_property
    def _terms(self) -> list[tuple[int, str, int, float]]:
        return []

    @cached_property
    def of_cycles(self) -> np.ndarray:
        """For each country, what picks its cycles' means, and then their log SDs, from the figures."""
        names, size = [f"{CYCLE}={cycle}" for cycle in self.version.data.cycles], len(self.populations)
        picks = np.zeros((self.countries, 2 * len(names), 2 * size))
        for place, (country, group, _) in enumerate(self.populations):
            if group in names:
                picks[country, names.index(group), place] = 1
                picks[country, len(names) + names.index(group), size + place] = 1
        return picks

    def by_cycles(self, raw: np.ndarray, country: int) -> np.ndarray:
        """d figure / d the country's cycles' means and log SDs, when a group shifts and stretches with its cycle."""
        cycles, size = self.version.data.cycles, len(self.populations)
        cycle_mean = self.of_cycles[country] @ raw
        derivatives = np.zeros((2 * size, 2 * len(cycles)))
        for place, population in enumerate(self.populations):
            if population.country == country and population.group:
                cycle = self.version.cycle[self.version.rows[country]][population.members][0]
                derivatives[place, cycle] = 1
                derivatives[place, len(cycles) + cycle] = raw[place] - cycle_mean[cycle]
                derivatives[size + place, len(cycles) + cycle] = 1
        return derivatives


@dataclass(frozen=True, eq=False)
class TrendFigures(Figures):
    """What trends in means and in spreads share. `unit` is points for a unit of ability."""

    unit: float

    @property
    def labels(self) -> list[list[str]]:
        """Each country's."""
        raise NotImplementedError

    @cached_property
    def country_of(self) -> np.ndarray:
        return np.repeat(np.arange(self.countries), [len(own) for own in self.labels])

    @cached_property
    def kind(self) -> np.ndarray:
        return np.full(len(self.country_of), "coefficient")

    def by_levels(self, levels: Levels, raw: np.ndarray) -> np.ndarray:
        """How the figures move with errors in the `raw` means and log SDs of each cycle and group (a row each)."""
        raise NotImplementedError

    def points(self, raw: np.ndarray) -> np.ndarray:
        return raw.copy()

    def labelled(self, values: np.ndarray, *dims: str) -> xr.Dataset:
        place, labels = pd.factorize(np.array([label for own in self.labels for label in own], dtype=object))
        table = np.full((*values.shape[:-1], self.countries, len(labels)), np.nan, values.dtype)
        table[..., self.country_of, place] = values
        return xr.Dataset(
            {"trend": ((*dims, "country", "figure"), table)}, {"country": self.version.data.countries, "figure": labels}
        )


@dataclass(frozen=True, eq=False)
class MeanTrends(TrendFigures):
    """Trends in the mean, adjusted for `covariates`, with each covariate's part in the adjustment."""

    covariates: Sequence[Variable]

    @cached_property
    def projections(self) -> list[Projection]:
        return [Projection(self.version, country, self.covariates) for country in range(self.countries)]

    @property
    def labels(self) -> list[list[str]]:
        return [projection.labels for projection in self.projections]

    @cached_property
    def _loadings(self) -> np.ndarray:
        each = zip(self.projections, self.regressions, strict=True)
        return self.unit * block_diag(
            *(np.pad(project(own.for_mean), ((0, 0), (0, own.for_sd.shape[1]))) for project, own in each)
        )

    @cached_property
    def empty(self) -> np.ndarray:
        """A covariate that a country lacks in one cycle cannot be held constant: its effect would pass for the trend."""
        lacks_covariate = np.concatenate([projection.lacks_covariate for projection in self.projections])
        return np.where(lacks_covariate, Empty.NO_COVARIATE, super().empty)

    def raw(self, coefficients: np.ndarray) -> np.ndarray:
        return coefficients @ self._loadings.T

    def by_levels(self, levels: Levels, raw: np.ndarray) -> np.ndarray:
        each = zip(self.projections, levels.of_cycles[:, : len(self.version.data.cycles)], strict=True)
        return self.unit * np.vstack([projection.on_levels @ means for projection, means in each]).T

    def _small_samples(self, country: int) -> list[SmallSample]:
        sample, projection = self.samples[country], self.projections[country]
        spans, span = np.unique(projection.contrasts, axis=0, return_inverse=True)
        found = [
            sample.of_means([projection.cycle == at for at in np.flatnonzero(row)], row[row != 0]) for row in spans
        ]
        return [found[place] for place in span]

    def composition_influence(self, coefficients: np.ndarray, country: int) -> np.ndarray:
        terms, start = self.regressions[country].for_mean, self.starts[country]
        return self.unit * self.projections[country].influence(terms @ coefficients[start : start + terms.shape[1]])


@dataclass(frozen=True, eq=False)
class SpreadTrends(TrendFigures):
    """Trends in the SD and in the gaps between groups. The variables make each cycle, and each group in it, a population."""

    @cached_property
    def levels(self) -> Levels:
        return Levels(self.version, self.variables, self.regressions, self.scale)

    @cached_property
    def _contrasts(self) -> list[dict[str, np.ndarray]]:
        """For each country and label, weights on the populations' means and SDs."""
        populations, cycles = self.levels.populations, self.version.data.cycles
        size = len(populations)
        found: list[dict[str, np.ndarray]] = []
        for country in range(self.countries):
            place = {own.group: at for at, own in enumerate(populations) if own.country == country}

            def level(group: str, sd: bool = False, place: dict[str, int] = place) -> np.ndarray:
                return np.eye(1, 2 * size, place[group] + sd * size)[0] if group in place else np.full(2 * size, np.nan)

            series = {"sd": [level(f"{CYCLE}={cycle}", sd=True) for cycle in cycles]}
            for variable in (own for own in self.variables if own.is_group and own.name != CYCLE):
                prefix = variable.group_label("")
                groups = dict.fromkeys(group.split(SEPARATOR)[1] for group in place if group.startswith(prefix))
                for one, other in combinations(groups, 2):
                    gaps = [
                        level(f"{prefix}{cycle}{SEPARATOR}{other}") - level(f"{prefix}{cycle}{SEPARATOR}{one}")
                        for cycle in cycles
                    ]
                    series[f"gap in {variable.name}: {other} - {one}"] = gaps
            found.append({})
            for parameter, weights in series.items():
                spans = span_contrasts(cycles, np.flatnonzero(np.isfinite(weights).all(axis=1)), parameter)
                found[-1] |= {label: contrast @ np.nan_to_num(weights) for label, contrast in spans.items()}
        return found

    @property
    def labels(self) -> list[list[str]]:
        return [list(own) for own in self._contrasts]

    @cached_property
    def empty(self) -> np.ndarray:
        weights = np.array([row for contrasts in self._contrasts for row in contrasts.values()])
        return np.where(weights[:, np.tile(self.levels.is_extreme, 2)].any(axis=1), Empty.EXTREME_GROUP, super().empty)

    def _of_levels(self, raw: np.ndarray) -> np.ndarray:
        size = len(self.levels.populations)
        weights = np.array([row for own in self._contrasts for row in own.values()])
        return self.unit * np.concatenate([raw[..., :size], np.exp(raw[..., size : 2 * size])], axis=-1) @ weights.T

    def raw(self, coefficients: np.ndarray) -> np.ndarray:
        return self._of_levels(self.levels.raw(coefficients))

    def by_levels(self, levels: Levels, raw: np.ndarray) -> np.ndarray:
        return derivative(self._of_levels, raw, np.eye(len(raw)))

    def _small_samples(self, country: int) -> list[SmallSample]:
        populations, found = self.levels.populations, []
        for weights in self._contrasts[country].values():
            on_means, on_sds = np.split(weights, 2)
            contrast = on_means + on_sds
            members = [populations[place].members for place in np.flatnonzero(contrast)]
            small_sample = self.samples[country].of_means(members, contrast[contrast != 0])
            found.append(of_sd(small_sample) if on_sds.any() else small_sample)
        return found

    def composition_influence(self, coefficients: np.ndarray, country: int) -> np.ndarray:
        raw = self.levels.raw(coefficients)
        response = derivative(self._of_levels, raw, np.eye(len(raw))[self.levels.country_of == country])
        return self.levels.composition_influence(coefficients, country) @ response[:, self.country_of == country]


@dataclass(frozen=True, eq=False)
class TrendSample(Sample):
    """A sample whose figures are trends."""

    make_figures: Callable[..., TrendFigures]

    @cached_property
    def figures(self) -> Any:
        return self.make_figures(self.version, self.variables, self.regressions, LATENT)
