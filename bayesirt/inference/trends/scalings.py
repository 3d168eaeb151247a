"""Item parameters for trends: international or national, calibrated jointly or linked linearly.

These are the choices of Gebhardt and Adams (2007).
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesirt.data.links import items_seen, unlinked
from bayesirt.errors import FitError, listing
from bayesirt.inference.errors.deviations import Deviations
from bayesirt.inference.errors.link_error import Jackknife
from bayesirt.inference.ml.calibration import calibrate
from bayesirt.inference.ml.optimise import Maximum
from bayesirt.inference.trends.replicates import REPLICATE_STEP, CycleCalibration
from bayesirt.likelihood.logits import DIFFICULTY, SLOPE
from bayesirt.likelihood.threads import in_threads
from bayesirt.model.calibration_choice import default_calibration
from bayesirt.model.calibration_sample import CalibrationSample
from bayesirt.model.panel import Panel, cycle_variable
from bayesirt.model.regression import Regression, Use, Variable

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
        responses = self.panel.responses
        return {
            name: rows[self.panel.is_ordinary[rows]]
            for name, rows in zip(responses.data.countries, responses.rows, strict=True)
        }

    @cached_property
    def _all_rows(self) -> dict[str, np.ndarray]:
        return {"all countries": np.flatnonzero(self.panel.is_ordinary)}

    @cached_property
    def _populations(self) -> list[Variable]:
        """What has a mean and an SD: each cycle, and each country if its booklets differ from the others'."""
        data = self.panel.data
        if default_calibration(data) == "pooled":
            return [cycle_variable(data)]
        return [cycle_variable(data), Variable("country", data.dataset["country"].values, data.cycle_index, Use.GROUP)]

    def _places(self, rows: np.ndarray) -> np.ndarray:
        """Where the design's index holds some students' countries."""
        responses = self.panel.responses
        return np.flatnonzero(np.isin(responses.design.country_of_place, responses.country[rows]))

    def _calibrate(self, name: str, rows: np.ndarray, anchors: np.ndarray | None = None) -> CycleCalibration:
        """Every country weighs the same in every cycle. Without `anchors` the mean is 0, and the slope or the SD is 1."""
        panel, responses, layout = self.panel, self.panel.responses, self.panel.layout
        country, cycle, weight = responses.country[rows], responses.cycle[rows], responses.weight[rows]
        if np.ptp(country):
            group = pd.factorize(country * len(panel.data.cycles) + cycle)[0]
            weight = weight / np.bincount(group, weight)[group] * len(rows) / (group.max() + 1)
        by_column = items_seen(pd.factorize(cycle)[0], responses.scores[rows] >= 0, len(np.unique(cycle)))
        by_item = by_column @ np.eye(by_column.shape[1])[panel.first_column]
        if len(unlinked(by_item)):
            raise FitError(f"No item links the cycles of {name}.")
        regression = Regression.of([*self._populations, panel.booklets], responses.students[rows], weight)
        sample = CalibrationSample.of_regression(responses, rows, weight, regression)
        calibration = calibrate(sample, layout, anchors, unit_slope=layout.common_slope, grid_factor=self.grid_factor)
        self.fits[name] = calibration.fit
        return CycleCalibration(calibration, regression)

    def _joint(self, groups: dict[str, np.ndarray]) -> list[CycleCalibration]:
        return in_threads(self._calibrate, groups, groups.values())

    @cached_property
    def national(self) -> list[CycleCalibration]:
        return self._joint(self._national_rows)

    @cached_property
    def international(self) -> CycleCalibration:
        return self._joint(self._all_rows)[0]

    def _linear(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Calibrate each cycle alone, then rescale the cycle before with the link items anchored at the new values.

        The line that takes that rescaling back to the earlier cycle's scale takes the new cycle there too.
        The result is a stack of tables: the estimate, then each replicate's.
        """
        panel, cycle, places = self.panel, self.panel.responses.cycle[rows], self._places(rows)
        names = panel.data.cycles
        alone = {
            number: self._calibrate(f"{name} in {names[number]}", rows[cycle == number]) for number in np.unique(cycle)
        }
        replicated = {number: calibration.replicated(places) for number, calibration in alone.items()}
        table = replicated[cycle.min()].table.copy()
        origin, unit = np.zeros(len(table)), np.ones(len(table))
        for earlier, later in pairwise(alone):
            seen, new = alone[later].seen, replicated[later].table
            anchors = np.full_like(table, np.nan)
            anchors[:, panel.first_column[seen]] = new[:, seen]
            anchors = anchors[:, panel.first_column]
            usable = alone[earlier].seen & (np.abs(anchors[0, :, DIFFICULTY]) < EXTREME)
            if not usable.any():
                raise FitError(f"A linear link needs common items in {names[earlier]} and {names[later]} ({name}).")
            anchors[:, ~usable] = np.nan
            anchored = self._calibrate(f"{name} anchored to {names[later]}", rows[cycle == earlier], anchors[0])
            _, mean, sd = anchored.replicated(places, anchors)
            # The earlier cycle has the mean 0 alone, and `mean` on the later one's scale.
            unit = unit * replicated[earlier].sd / sd
            origin = origin - unit * mean
            table[:, seen] = rescaled(new, origin, unit)[:, seen]
        return table

    def _replicated_table(self, joint: CycleCalibration) -> np.ndarray:
        return joint.replicated(self._places(joint.calibration.sample.rows)).table

    def tables(self, *, national: bool, link: str = "joint") -> ItemTables:
        groups = self._national_rows if national else self._all_rows
        if link == "linear":
            stacks = in_threads(self._linear, groups, groups.values())
        else:
            stacks = in_threads(self._replicated_table, self.national if national else [self.international])
        if national:
            stacks = self._on_one_scale(stacks)
        deviations = []
        for rows, stack in zip(groups.values(), stacks, strict=True):
            change = np.nan_to_num(stack[1:] - stack[0]).reshape(len(stack) - 1, -1)
            deviations.append(Deviations(self._places(rows), change / REPLICATE_STEP))
        copies = 1 if national else len(self._national_rows)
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
            unit = np.ones(len(stack)) if self.panel.layout.common_slope else slope / shared_slope
            moved.append(rescaled(stack, (shared_difficulty - difficulty) * unit / slope, unit))
        return moved

    def drift(self, name: str, joint: CycleCalibration) -> Jackknife:
        """Of the cycles' means and then their log SDs, with each link unit unlinked in turn from a joint calibration."""
        panel = self.panel
        seen_item = pd.Series(np.where(joint.seen, panel.first_column, -1))
        is_repeat = joint.seen & seen_item.duplicated().to_numpy()
        unit = panel.responses.units[0]
        if not unit.any():
            unit = panel.first_column  # one unit for the whole test says nothing of its parts
        link_units = np.unique(unit[is_repeat])
        if len(link_units) < 2:
            raise FitError(
                f"A link error needs link items in at least two units, and {name} has only "
                f"{listing(panel.responses.item_names[is_repeat])}."
            )
        groups = [is_repeat & (unit == link_unit) for link_unit in link_units]
        to_levels = joint.cycle_effects(panel.data.cycles)
        levels, noise = joint.unlinked_by_one_step(groups, to_levels)
        if not panel.layout.common_slope:
            levels = joint.unlinked_by_refits(groups, self.grid_factor) @ to_levels.T
        return Jackknife.of(levels, noise)


def mean_slope(tables: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    return np.nanmean(np.asarray(tables)[..., SLOPE], axis=-1)
