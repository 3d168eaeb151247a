"""One domain over several cycles, with a column for each item in each cycle."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesirt.data import columns
from bayesirt.data.assessment import Assessment
from bayesirt.data.links import items_seen, unlinked
from bayesirt.errors import InputError, listing
from bayesirt.likelihood.logits import ItemLayout
from bayesirt.model.regression import Variable
from bayesirt.model.version import Version, data_version
from bayesirt.spec.curves import CURVES
from bayesirt.spec.trend import TrendSettings

CYCLE = "cycle"


@dataclass(frozen=True, eq=False)
class Booklets(Variable):
    """Booklet effects that sum to zero, weighted, over each cycle's ordinary booklets.

    `values` are booklets' labels, '' where no effect applies. A special booklet has a free effect.
    """

    special: tuple[str, ...] = ()
    is_reported = False

    def terms(self, students: np.ndarray, weight: np.ndarray) -> dict[str, np.ndarray]:
        number, labels = pd.factorize(self.values[students], sort=True)
        terms = {}
        for cycle in np.unique(self.cycle[students]):
            own = self.cycle[students] == cycle
            totals = np.bincount(number, weight * own)
            present = [place for place in np.flatnonzero(totals) if labels[place]]
            ordinary = [place for place in present if labels[place].casefold() not in self.special]
            base = max(ordinary, key=totals.__getitem__, default=None)
            for place in (place for place in present if place != base):
                contrast = (number == place) - (
                    totals[place] / totals[base] * (number == base) if place in ordinary else 0.0
                )
                terms[f"{self.name} {labels[place]} of cycle {cycle + 1}"] = own * contrast
        return terms


def cycle_variable(data: Assessment) -> Variable:
    """A group, so that every cycle has an SD of its own."""
    return Variable(CYCLE, data.dataset["cycle"].values, data.cycle_index, is_group=True)


def special_booklets(data: Assessment) -> tuple[str, ...]:
    listed = [
        data.settings.special_booklets,
        *(own.get("special_booklets", ()) for own in data.settings.cycles.values()),
    ]
    return tuple(columns.code(name).casefold() for names in listed for name in np.atleast_1d(names))


@dataclass(frozen=True, eq=False)
class Panel:
    """`version.items` repeats an item for each cycle that gave it; `cycle_of` says which cycle a column is."""

    version: Version
    cycle_of: np.ndarray
    settings: TrendSettings

    @classmethod
    def of(
        cls, data: Assessment, settings: TrendSettings, items: str = "all", within: Assessment | None = None
    ) -> "Panel":
        plain = data_version(data, settings.missing, "all", "all")
        seen = items_seen(plain.cycle, plain.scores >= 0, len(data.cycles)) > 0
        if items == "link":
            seen &= seen.sum(axis=0) > 1
        item, cycle = np.nonzero(seen.T)
        scores = np.where(plain.cycle[:, None] == cycle, plain.scores[:, item], np.int8(-1))
        kept = scores.max(axis=1) >= 0
        version = Version(
            data,
            plain.students[kept],
            plain.items[item],
            np.ascontiguousarray(scores[kept]),
            plain.top_score[item],
            plain.notes,
            within,
        )
        return cls(version, cycle, settings)

    @property
    def data(self) -> Assessment:
        return self.version.data

    @cached_property
    def layout(self) -> ItemLayout:
        return ItemLayout(CURVES[self.settings.model], self.version.top_score)

    @cached_property
    def first_column(self) -> np.ndarray:
        """For each column, the first column of the same item."""
        _, first, item = np.unique(self.version.items, return_index=True, return_inverse=True)
        return first[item]

    @cached_property
    def is_link(self) -> np.ndarray:
        return np.bincount(self.first_column)[self.first_column] > 1

    @cached_property
    def booklets(self) -> Booklets:
        """With no labels where booklet effects are off, or the test is adaptive. Special booklets always keep theirs."""
        data, special = self.data, special_booklets(self.data)
        labels = data.dataset["booklet"].values
        applies = (self.settings.booklet_effects and not data.is_adaptive) | pd.Index(labels).str.casefold().isin(
            special
        )
        return Booklets("booklet", np.where(applies, labels, ""), data.cycle_index, special=special)

    @cached_property
    def is_ordinary(self) -> np.ndarray:
        """The rows that calibration uses."""
        return ~pd.Index(self.booklets.values[self.version.students]).str.casefold().isin(self.booklets.special)

    def check_links(self) -> None:
        """Refuse cycles that no item links, and link items whose scoring changed."""
        data, version = self.data, self.version
        where = f" in {data.domains[0]}" if data.domains[0] else ""
        seen = np.zeros((len(data.cycles), len(version.items)))
        seen[self.cycle_of, self.first_column] = 1
        if len(lost := unlinked(seen)):
            raise InputError(
                f"No item links the cycle {listing(np.array(data.cycles)[lost])} to the rest{where}. If items were "
                "renamed between cycles, pair their names in 'renamed_items'."
            )
        tops, answers = (version.scores == version.top_score).sum(axis=0), version.answers.sum(axis=0)
        expected = (
            answers
            * (np.bincount(self.first_column, tops) / np.maximum(np.bincount(self.first_column, answers), 1))[
                self.first_column
            ]
        )
        rescored = (tops == 0) & (expected > 20)
        if rescored.any():
            raise InputError(
                f"The link item {listing(version.item_names[rescored])} has a lower top score in "
                f"{data.cycles[self.cycle_of[rescored][0]]} than in another cycle. "
                "Score it alike, rename it in one cycle, or exclude it."
            )
