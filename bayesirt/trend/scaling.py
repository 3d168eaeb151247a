"""Item parameters for trends: international or national, calibrated jointly or linked linearly."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesirt.data.links import items_seen, unlinked
from bayesirt.errors import FitError, listing
from bayesirt.inference.link_error import jackknife_covariance
from bayesirt.inference.optimise import Freedom, Maximum, maximise
from bayesirt.likelihood.grid import STARTING_NODES
from bayesirt.likelihood.group import GroupLikelihood
from bayesirt.likelihood.logits import DIFFICULTY, SLOPE
from bayesirt.likelihood.patterns import tabulate
from bayesirt.likelihood.threads import in_threads
from bayesirt.model.problem import starting_items
from bayesirt.model.regression import Regression
from bayesirt.trend.panel import CYCLE, Panel, cycle_variable

# Beyond this a difficulty says only that everybody, or nobody, solved the item.
EXTREME = 8.0


class Calibration(NamedTuple):
    """`seen` marks the columns that these students inform; `population` is their mean and SD."""

    fit: Maximum
    regression: Regression
    seen: np.ndarray

    @property
    def table(self) -> np.ndarray:
        return np.where(self.seen[:, None], self.fit.likelihood.split(self.fit.at.point)[0], np.nan)

    @property
    def population(self) -> tuple[float, float]:
        coefficients = self.fit.likelihood.split(self.fit.at.point)[1]
        return coefficients[0], np.exp(coefficients[self.fit.likelihood.mean_terms])


def rescaled(table: np.ndarray, origin: float, unit: float) -> np.ndarray:
    """The same curves on the scale origin + unit x ability."""
    table = table.copy()
    table[:, SLOPE] /= unit
    table[:, DIFFICULTY] += table[:, SLOPE] * origin
    return table


@dataclass(eq=False)
class Scalings:
    """The calibrations of one panel. Each is made once, without the special booklets, and kept in `fits` by name."""

    panel: Panel
    grid_factor: float = 1.0
    fits: dict[str, Maximum] = field(default_factory=dict)

    @cached_property
    def _national_rows(self) -> dict[str, np.ndarray]:
        version = self.panel.version
        return {
            name: rows[self.panel.is_ordinary[rows]]
            for name, rows in zip(version.data.countries, version.rows, strict=True)
        }

    @cached_property
    def _all_rows(self) -> dict[str, np.ndarray]:
        return {"all countries": np.flatnonzero(self.panel.is_ordinary)}

    def _calibrate(self, name: str, rows: np.ndarray, anchors: np.ndarray | None = None) -> Calibration:
        """Every country weighs the same in every cycle. Without `anchors` the mean is 0, and the slope or the SD is 1."""
        panel, version, layout = self.panel, self.panel.version, self.panel.layout
        sample = pd.factorize(version.country[rows] * len(panel.data.cycles) + version.cycle[rows])[0]
        weight = version.weight[rows]
        if np.ptp(version.country[rows]):
            weight = weight / np.bincount(sample, weight)[sample] * len(rows) / (sample.max() + 1)
        regression = Regression.of([cycle_variable(panel.data), panel.booklets], version.students[rows], weight)
        scores = version.scores[rows]
        patterns = tabulate(scores, version.top_score, weight, regression.prior, version.tree)
        likelihood = GroupLikelihood(
            patterns, layout, regression.terms[patterns.student_of_run], regression.for_mean.shape[1], STARTING_NODES
        )
        seen = scores.max(axis=0) >= 0
        self._check_linked(
            name, items_seen(pd.factorize(version.cycle[rows])[0], scores >= 0, len(set(version.cycle[rows])))
        )
        free, terms = layout.used & seen[:, None], np.ones(likelihood.terms.shape[1], bool)
        free[:, SLOPE] &= not layout.curve.common_slope
        start = starting_items(layout, version.mean_score)[panel.first_column]
        if anchors is None:
            terms[[0, likelihood.mean_terms]] = False, layout.curve.common_slope
        else:
            free &= np.isnan(anchors)
            start = np.where(np.isnan(anchors), start, anchors)
        freedom = Freedom.of(likelihood, free, terms, panel.first_column)
        self.fits[name] = maximise(
            likelihood, np.append(start, 0 * terms), freedom, grid_factor=self.grid_factor, scores=False
        )
        return Calibration(self.fits[name], regression, seen)

    def _check_linked(self, name: str, by_column: np.ndarray) -> None:
        if len(unlinked(by_column @ np.eye(by_column.shape[1])[self.panel.first_column])):
            raise FitError(f"No item links the cycles of {name}.")

    def _joint(self, groups: dict[str, np.ndarray]) -> list[Calibration]:
        return in_threads(lambda name: self._calibrate(name, groups[name]), groups)

    @cached_property
    def national(self) -> list[Calibration]:
        return self._joint(self._national_rows)

    @cached_property
    def international(self) -> Calibration:
        return self._joint(self._all_rows)[0]

    def _linear(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Calibrate each cycle alone, then rescale the cycle before with the link items anchored at the new values.

        The line that takes that rescaling back to the earlier cycle's own scale takes the new cycle there too.
        """
        panel, cycle = self.panel, self.panel.version.cycle[rows]
        alone = {
            one: self._calibrate(f"{name} in {panel.data.cycles[one]}", rows[cycle == one]) for one in np.unique(cycle)
        }
        table, origin, unit = alone[cycle.min()].table, 0.0, 1.0
        for earlier, later in pairwise(alone):
            anchors, new = np.full_like(table, np.nan), alone[later]
            anchors[panel.first_column[new.seen]] = new.table[new.seen]
            anchors = anchors[panel.first_column]
            usable = alone[earlier].seen & (np.abs(anchors[:, DIFFICULTY]) < EXTREME)
            if not usable.any():
                raise FitError(
                    f"A linear link needs common items in {panel.data.cycles[earlier]} and {panel.data.cycles[later]} ({name})."
                )
            anchors[~usable] = np.nan
            mean, sd = self._calibrate(
                f"{name} anchored to {panel.data.cycles[later]}", rows[cycle == earlier], anchors
            ).population
            unit *= alone[earlier].population[1] / sd
            origin -= unit * mean
            table[new.seen] = rescaled(new.table, origin, unit)[new.seen]
        return table

    def tables(self, parameters: str, link: str) -> np.ndarray:
        """Each country's item table, NaN where it has no parameters."""
        groups = self._national_rows if parameters == "national" else self._all_rows
        if link == "linear":
            tables = in_threads(lambda name: self._linear(name, groups[name]), groups)
        else:
            tables = [one.table for one in (self.national if parameters == "national" else [self.international])]
        if parameters == "national":
            return self._on_one_scale(np.array(tables))
        return np.repeat(tables, len(self._national_rows), axis=0)

    def _on_one_scale(self, tables: np.ndarray) -> np.ndarray:
        """National scales share the mean difficulty, and the mean slope, of the items that all countries used."""
        common = (np.abs(tables[..., DIFFICULTY]) < EXTREME).all(axis=0) & (
            self.panel.first_column == np.arange(tables.shape[1])
        )
        if not common.any():
            raise FitError("No item was used by all countries, so their national scales cannot be set side by side.")
        slope, difficulty = tables[:, common, :2].mean(axis=1).T
        units = np.ones(len(tables)) if self.panel.layout.curve.common_slope else slope / slope.mean()
        origins = (difficulty.mean() - difficulty) * units / slope
        return np.array([rescaled(*own) for own in zip(tables, origins, units, strict=True)])

    def drift_covariance(self, name: str, calibration: Calibration) -> tuple[np.ndarray, int]:
        """The link error of the cycles' levels, and the number of units it rests on.

        It is a jackknife over link units: each is unlinked in turn from the joint calibration.
        """
        panel, fit, regression = self.panel, calibration.fit, calibration.regression
        repeated = (
            calibration.seen & pd.Series(np.where(calibration.seen, panel.first_column, -1)).duplicated().to_numpy()
        )
        unit = panel.version.units[0]
        unit = unit if len(set(unit[repeated])) > 1 else panel.first_column
        units = np.unique(unit[repeated])
        if len(units) < 2:
            raise FitError(
                f"A link error needs at least two link items, and {name} has {listing(panel.version.item_names[repeated])}."
            )
        cycles = [f"{CYCLE}={cycle}" for cycle in panel.data.cycles]
        to_levels = np.zeros((len(cycles), len(fit.at.point)))
        for place, term in enumerate(regression.names):
            if term in cycles:
                to_levels[cycles.index(term), panel.layout.used.size + 1 + place] = 1 / regression.spreads[place]
        unlink = self.unlinked_by_one_step if panel.layout.curve.common_slope else self.unlinked_by_refits
        points = unlink(fit, [repeated & (unit == one) for one in units])
        return jackknife_covariance(points @ to_levels.T), len(units)

    def unlinked_by_refits(self, fit: Maximum, groups: list[np.ndarray]) -> np.ndarray:
        """The calibration's vector with each group of columns given parameters of its own."""
        items, terms = fit.likelihood.split(fit.freedom.column >= 0)
        points = []
        for loose in groups:
            same = np.where(loose, np.arange(len(loose)), self.panel.first_column)
            freedom = Freedom.of(fit.likelihood, items, terms, same)
            refit = maximise(fit.likelihood, fit.at.point, freedom, grid_factor=self.grid_factor, scores=False)
            if not refit.converged:
                raise FitError(
                    f"The link error's refit without {listing(self.panel.version.item_names[loose])} did not converge."
                )
            points.append(refit.at.point)
        return np.array(points)

    def unlinked_by_one_step(self, fit: Maximum, groups: list[np.ndarray]) -> np.ndarray:
        """The same for the regression's coefficients, by one Newton step. That is close only if no slope moves."""
        likelihood, tied = fit.likelihood, fit.freedom.column
        free = tied >= 0
        at = likelihood.evaluate(fit.at.point, by_record=True)
        information = likelihood.curvature(at, np.where(free, np.cumsum(free) - 1, -1), scores=False).observed
        cross = information @ np.eye(len(fit.inverse))[tied[free]]
        points = []
        for columns in groups:
            loose = np.append(np.repeat(columns, self.panel.layout.used.shape[1]), [False] * likelihood.terms.shape[1])[
                free
            ]
            follows = cross[loose] @ fit.inverse
            own = information[np.ix_(loose, loose)] - follows @ cross[loose].T
            drift = np.linalg.pinv(own, rcond=1e-8) @ at.gradient[free][loose]
            points.append(fit.at.point - fit.spread(drift @ follows))
        return np.array(points)


def mean_slope(tables: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    return np.nanmean(np.asarray(tables)[..., SLOPE], axis=-1)
