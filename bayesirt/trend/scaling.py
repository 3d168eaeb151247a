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
from bayesirt.inference.estimate import Deviations
from bayesirt.inference.link_error import Jackknife
from bayesirt.inference.optimise import Freedom, Maximum, maximise
from bayesirt.likelihood.grid import STARTING_NODES
from bayesirt.likelihood.group import GroupLikelihood
from bayesirt.likelihood.logits import DIFFICULTY, SLOPE
from bayesirt.likelihood.patterns import tabulate
from bayesirt.likelihood.threads import in_threads
from bayesirt.model.calibration_choice import default_calibration
from bayesirt.model.problem import starting_items
from bayesirt.model.regression import Regression, Variable
from bayesirt.trend.calibration import REPLICATE_STEP, Calibration
from bayesirt.trend.panel import CYCLE, Panel, cycle_variable

# Beyond this a difficulty says only that everybody, or nobody, solved the item.
EXTREME = 8.0


class ItemTables(NamedTuple):
    """Each country's item table, NaN where it has no parameters, and the deviations of its entries."""

    values: np.ndarray
    deviations: list[Deviations]


def rescaled(tables: np.ndarray, origin: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """The same curves on the scale origin + unit x ability, for each of a stack of tables."""
    tables = tables.copy()
    tables[..., SLOPE] /= unit[:, None]
    tables[..., DIFFICULTY] += tables[..., SLOPE] * origin[:, None]
    return tables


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

    @cached_property
    def _populations(self) -> list[Variable]:
        """What has a mean and an SD of its own: each cycle, and each country if its booklets differ from the others'."""
        data = self.panel.data
        countries = Variable("country", data.dataset["country"].values, data.cycle_index, is_group=True)
        return [cycle_variable(data), *[countries] * (default_calibration(data) == "concurrent")]

    def _places(self, rows: np.ndarray) -> np.ndarray:
        """Where the design's index holds some students' countries."""
        version = self.panel.version
        return np.flatnonzero(np.isin(version.design.country_of_place, version.country[rows]))

    def _calibrate(self, name: str, rows: np.ndarray, anchors: np.ndarray | None = None) -> Calibration:
        """Every country weighs the same in every cycle. Without `anchors` the mean is 0, and the slope or the SD is 1."""
        panel, version, layout = self.panel, self.panel.version, self.panel.layout
        sample = pd.factorize(version.country[rows] * len(panel.data.cycles) + version.cycle[rows])[0]
        weight = version.weight[rows]
        if np.ptp(version.country[rows]):
            weight = weight / np.bincount(sample, weight)[sample] * len(rows) / (sample.max() + 1)
        regression = Regression.of([*self._populations, panel.booklets], version.students[rows], weight)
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
        return Calibration(panel, rows, weight, regression, seen, self.fits[name])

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
        The result is a stack of tables: the estimate, then each replicate's.
        """
        panel, cycle, places = self.panel, self.panel.version.cycle[rows], self._places(rows)
        alone = {
            one: self._calibrate(f"{name} in {panel.data.cycles[one]}", rows[cycle == one]) for one in np.unique(cycle)
        }
        replicated = {one: calibration.replicated(places) for one, calibration in alone.items()}
        table = replicated[cycle.min()].table.copy()
        origin, unit = np.zeros(len(table)), np.ones(len(table))
        for earlier, later in pairwise(alone):
            seen, new = alone[later].seen, replicated[later].table
            anchors = np.full_like(table, np.nan)
            anchors[:, panel.first_column[seen]] = new[:, seen]
            anchors = anchors[:, panel.first_column]
            usable = alone[earlier].seen & (np.abs(anchors[0, :, DIFFICULTY]) < EXTREME)
            if not usable.any():
                raise FitError(
                    f"A linear link needs common items in {panel.data.cycles[earlier]} and {panel.data.cycles[later]} ({name})."
                )
            anchors[:, ~usable] = np.nan
            anchored = self._calibrate(
                f"{name} anchored to {panel.data.cycles[later]}", rows[cycle == earlier], anchors[0]
            )
            _, mean, sd = anchored.replicated(places, anchors)
            origin, unit = origin - unit * replicated[earlier].sd / sd * mean, unit * replicated[earlier].sd / sd
            table[:, seen] = rescaled(new, origin, unit)[:, seen]
        return table

    def tables(self, parameters: str, link: str) -> ItemTables:
        is_national = parameters == "national"
        groups = self._national_rows if is_national else self._all_rows
        if link == "linear":
            stacks = in_threads(lambda name: self._linear(name, groups[name]), groups)
        else:
            calibrations = self.national if is_national else [self.international]
            stacks = in_threads(lambda one: one.replicated(self._places(one.rows)).table, calibrations)
        stacks, copies = (self._on_one_scale(stacks), 1) if is_national else (stacks, len(self._national_rows))
        deviations = [
            Deviations(
                self._places(rows), np.nan_to_num(stack[1:] - stack[0]).reshape(len(stack) - 1, -1) / REPLICATE_STEP
            )
            for rows, stack in zip(groups.values(), stacks, strict=True)
        ]
        return ItemTables(np.array([stack[0] for stack in stacks] * copies), deviations * copies)

    def _on_one_scale(self, stacks: list[np.ndarray]) -> list[np.ndarray]:
        """National scales share the mean difficulty, and the mean slope, of the items that all countries used."""
        tables = np.array([stack[0] for stack in stacks])
        items = np.unique(self.panel.first_column)
        # By country, item and column: an item has a column for each cycle, and a country may lack the earliest.
        usable = (np.abs(tables[:, None, :, DIFFICULTY]) < EXTREME) & (self.panel.first_column == items[:, None])
        common = usable.argmax(axis=2)[:, usable.any(axis=2).all(axis=0)]
        if not common.size:
            raise FitError("No item was used by all countries, so their national scales cannot be set side by side.")
        # An error in these two would move all countries' scales alike, which no figure in points shows.
        shared_slope, shared_difficulty = np.take_along_axis(tables[..., :2], common[..., None], 1).mean(axis=(0, 1))
        moved = []
        for stack, columns in zip(stacks, common, strict=True):
            slope, difficulty = stack[:, columns, :2].mean(axis=1).T
            unit = np.ones(len(stack)) if self.panel.layout.curve.common_slope else slope / shared_slope
            moved.append(rescaled(stack, (shared_difficulty - difficulty) * unit / slope, unit))
        return moved

    def drift(self, name: str, calibration: Calibration) -> Jackknife:
        """Of the cycles' means and then their log SDs, with each link unit unlinked in turn from a joint calibration."""
        panel, fit, regression = self.panel, calibration.fit, calibration.regression
        repeated = (
            calibration.seen & pd.Series(np.where(calibration.seen, panel.first_column, -1)).duplicated().to_numpy()
        )
        unit = panel.version.units[0]
        unit = unit if unit.any() else panel.first_column  # one unit for the whole test says nothing of its parts
        units = np.unique(unit[repeated])
        if len(units) < 2:
            raise FitError(
                f"A link error needs link items in at least two units, and {name} has only "
                f"{listing(panel.version.item_names[repeated])}."
            )
        cycles = [f"{CYCLE}={cycle}" for cycle in panel.data.cycles]
        to_levels = np.zeros((2, len(cycles), len(fit.at.point)))
        intercepts = panel.layout.used.size + np.array([0, fit.likelihood.mean_terms])
        for rows, intercept, terms in zip(to_levels, intercepts, (regression.names, regression.sd_names), strict=True):
            for term in set(terms) & set(cycles):
                term_sd = regression.spreads[regression.names.index(term)]
                rows[cycles.index(term), intercept + 1 + terms.index(term)] = 1 / term_sd
        to_levels = np.vstack(list(to_levels))
        groups = [repeated & (unit == one) for one in units]
        levels, noise = calibration.unlinked_by_one_step(groups, to_levels)
        if not panel.layout.curve.common_slope:
            levels = calibration.unlinked_by_refits(groups, self.grid_factor) @ to_levels.T
        return Jackknife.of(levels, noise)


def mean_slope(tables: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    return np.nanmean(np.asarray(tables)[..., SLOPE], axis=-1)
