"""One domain over several cycles: scored responses with a column for each item in each cycle."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bayesirt.data import columns
from bayesirt.data.assessment import Assessment
from bayesirt.data.links import items_seen, unlinked
from bayesirt.errors import InputError, listing
from bayesirt.likelihood.logits import ItemLayout
from bayesirt.model.problem import item_layout
from bayesirt.model.regression import Regressor, Use, Variable
from bayesirt.model.responses import ScoredResponses, score_responses
from bayesirt.spec.specification import Spec
from bayesirt.spec.trend import TrendSettings

# With this many top scores expected of a link item in a cycle, none at all is no chance.
EXPECTED_TOP_SCORES = 20


@dataclass(frozen=True, eq=False)
class Booklets(Variable):
    """Booklet effects that sum to zero, weighted, over each cycle's ordinary booklets.

    `values` are booklets' labels, '' where no effect applies. A booklet that is `special` in its cycle has a free
    effect.
    """

    special: Sequence[Sequence[str]] = ()

    def terms(self, students: np.ndarray, weight: np.ndarray) -> dict[Regressor, np.ndarray]:
        booklet, labels = pd.factorize(self.values[students], sort=True)
        terms = {}
        for cycle in np.unique(self.cycle[students]):
            in_cycle = self.cycle[students] == cycle
            totals = np.bincount(booklet, weight * in_cycle)
            present = [number for number in np.flatnonzero(totals) if labels[number]]
            ordinary = [number for number in present if labels[number].casefold() not in self.special[cycle]]
            largest = max(ordinary, key=totals.__getitem__, default=None)
            for number in present:
                if number == largest:
                    continue
                contrast = (booklet == number).astype(float)
                if number in ordinary:
                    contrast -= totals[number] / totals[largest] * (booklet == largest)
                name = f"{self.name} {labels[number]} of cycle {cycle + 1}"
                terms[Regressor(name, self.name, self.use, labels[number])] = in_cycle * contrast
        return terms


def cycle_variable(data: Assessment) -> Variable:
    """Like a group, so that the cycles differ in their SDs too."""
    return Variable("cycle", data.dataset["cycle"].values, data.cycle_index, Use.CYCLE)


def special_booklets(data: Assessment) -> list[list[str]]:
    """Each cycle's. The same label may be an ordinary booklet's in another."""
    by_cycle = (data.settings.of_cycle(cycle).special_booklets for cycle in data.cycles)
    return [[columns.code(name).casefold() for name in names] for names in by_cycle]


@dataclass(frozen=True, eq=False)
class Panel:
    """`cycle_of` says which cycle each column of the responses is."""

    responses: ScoredResponses
    cycle_of: np.ndarray
    settings: TrendSettings

    @classmethod
    def of(
        cls,
        data: Assessment,
        settings: TrendSettings,
        *,
        link_items_only: bool = False,
        within: Assessment | None = None,
    ) -> "Panel":
        by_item = score_responses(data, Spec(missing=settings.missing).choices.scoring)
        seen = items_seen(by_item.cycle, by_item.scores >= 0, len(data.cycles)) > 0
        if link_items_only:
            seen &= seen.sum(axis=0) > 1
        item, cycle = np.nonzero(seen.T)
        scores = np.where(by_item.cycle[:, None] == cycle, by_item.scores[:, item], np.int8(-1))
        has_answers = scores.max(axis=1) >= 0
        responses = replace(
            by_item,
            students=by_item.students[has_answers],
            items=by_item.items[item],
            scores=np.ascontiguousarray(scores[has_answers]),
            top_score=by_item.top_score[item],
            within=within,
        )
        return cls(responses, cycle, settings)

    @property
    def data(self) -> Assessment:
        return self.responses.data

    @cached_property
    def layout(self) -> ItemLayout:
        return item_layout(self.responses, self.settings.model)

    @property
    def first_column(self) -> np.ndarray:
        return self.responses.first_column

    @cached_property
    def is_link(self) -> np.ndarray:
        return np.bincount(self.first_column)[self.first_column] > 1

    @cached_property
    def booklets(self) -> Booklets:
        """With no labels where booklet effects are off, or the test is adaptive. Special booklets always keep theirs."""
        data, special = self.data, special_booklets(self.data)
        labels = data.dataset["booklet"].values
        all_have_effects = self.settings.booklet_effects and not data.is_adaptive
        has_effect = all_have_effects | self._is_special
        return Booklets("booklet", np.where(has_effect, labels, ""), data.cycle_index, Use.NUISANCE, special=special)

    @cached_property
    def _is_special(self) -> np.ndarray:
        """For each student of the data."""
        data = self.data
        booklet, labels = pd.factorize(data.dataset["booklet"].values)
        by_cycle = np.array([[label.casefold() in names for label in labels] for names in special_booklets(data)])
        return by_cycle[data.cycle_index, booklet]

    @cached_property
    def is_ordinary(self) -> np.ndarray:
        """The rows that calibration uses."""
        return ~self._is_special[self.responses.students]

    def check_links(self) -> None:
        """Refuse cycles that no item links, and link items whose scoring changed."""
        data, responses, item = self.data, self.responses, self.first_column
        where = f" in {data.domains[0]}" if data.domains[0] else ""
        seen = np.zeros((len(data.cycles), len(item)))
        seen[self.cycle_of, item] = 1
        if len(lost := unlinked(seen)):
            raise InputError(
                f"No item links the cycle {listing(np.array(data.cycles)[lost])} to the rest{where}. If items were "
                "renamed between cycles, pair their names in 'renamed_items'."
            )
        if "full_credit_differs" in data.dataset:
            differs = data.dataset["full_credit_differs"].values[responses.items] & self.is_link
            if differs.any():
                raise InputError(
                    f"The link item {listing(dict.fromkeys(responses.item_names[differs]))} has another top score in each "
                    "cycle's file, so 'top-only' may not score it alike. Exclude it; or, if one file already has 1 for "
                    "full credit alone, give that cycle partial_credit = 'keep'."
                )
        top_scores, answers = (responses.scores == responses.top_score).sum(axis=0), responses.answers.sum(axis=0)
        share_in_all_cycles = np.bincount(item, top_scores) / np.maximum(np.bincount(item, answers), 1)
        is_rescored = (top_scores == 0) & (answers * share_in_all_cycles[item] > EXPECTED_TOP_SCORES)
        if is_rescored.any():
            raise InputError(
                f"The link item {listing(responses.item_names[is_rescored])} has a lower top score in "
                f"{data.cycles[self.cycle_of[is_rescored][0]]} than in another cycle. "
                "Score it alike, rename it in one cycle, or exclude it."
            )
