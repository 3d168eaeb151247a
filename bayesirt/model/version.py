"""A version of the data: the responses after `missing`, `items` and `positions`."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesirt.data.assessment import Assessment
from bayesirt.data.links import items_seen
from bayesirt.data.scoring import NOT_GIVEN, NOT_REACHED, OMITTED
from bayesirt.errors import FitError, listing
from bayesirt.likelihood.patterns import ItemTree, item_tree

SCORED_WRONG = {"omitted-wrong": [OMITTED], "all-wrong": [OMITTED, NOT_REACHED], "ignored": []}
LAST_POSITION = {"1-2": 2, "1": 1}


@dataclass(frozen=True, eq=False)
class Version:
    """`students` and `items` are places in `data`. A score is -1 where there is no answer to use."""

    data: Assessment
    students: np.ndarray
    items: np.ndarray
    scores: np.ndarray
    top_score: np.ndarray
    notes: tuple[str, ...]

    @property
    def item_names(self) -> np.ndarray:
        return self.data.items[self.items]

    @cached_property
    def units(self) -> tuple[np.ndarray, np.ndarray]:
        """Each item's unit as a number, and the units' names."""
        return pd.factorize(self.data.dataset["unit"].to_numpy().astype(object)[self.items])

    @cached_property
    def country(self) -> np.ndarray:
        return self.data.country_index[self.students]

    @cached_property
    def cycle(self) -> np.ndarray:
        return self.data.cycle_index[self.students]

    @cached_property
    def rows(self) -> list[np.ndarray]:
        """Each country's rows of `scores`."""
        return np.split(np.argsort(self.country, kind="stable"), np.cumsum(np.bincount(self.country))[:-1])

    @cached_property
    def weight(self) -> np.ndarray:
        """Weights that sum to the number of students of each country in each cycle."""
        weight, sample = (
            self.data.dataset["weight"].values[self.students],
            self.country * (self.cycle.max() + 1) + self.cycle,
        )
        return weight * np.bincount(sample)[sample] / np.bincount(sample, weight)[sample]

    @cached_property
    def answers(self) -> np.ndarray:
        """The number of answers by country and item."""
        return items_seen(self.country, self.scores >= 0, len(self.data.countries))

    @cached_property
    def tree(self) -> ItemTree:
        return item_tree(self.scores)

    @cached_property
    def mean_score(self) -> np.ndarray:
        """Each item's mean score as a share of its top score."""
        return np.maximum(self.scores, 0).sum(axis=0) / self.answers.sum(axis=0) / self.top_score


def data_version(data: Assessment, missing: str, items: str, positions: str) -> Version:
    """Apply three levels, then leave out items that no longer vary and students with no answer left."""
    chosen = np.arange(len(data.items))
    if items == "half":
        chosen = chosen[pd.factorize(data.dataset["unit"].values)[0] % 2 == 0]
    scores = data.dataset["responses"].values.take(chosen, axis=1)
    for kind in SCORED_WRONG[missing]:
        scores *= scores != kind
    np.maximum(scores, NOT_GIVEN, out=scores)
    if positions != "all":
        late = data.dataset["position"].values.take(chosen, axis=1) > LAST_POSITION[positions]
        scores |= -late.view(np.int8)
    top = scores.max(axis=0)
    varies = scores.view(np.uint8).min(axis=0) < top
    if varies.sum() < 2:
        raise FitError("Fewer than two items with both right and wrong answers are left.")
    constant = data.items[chosen[~varies & (top >= 0)]]
    notes = (
        (f"Left out item(s) on which everybody now has the same score: {listing(constant)}.",) if len(constant) else ()
    )
    scores = scores if varies.all() else scores[:, varies]
    students = np.flatnonzero(scores.max(axis=1) >= 0)
    empty = np.bincount(data.country_index[students], minlength=len(data.countries)) == 0
    if empty.any():
        raise FitError(f"No answers are left for {listing(data.countries[empty])}.")
    return Version(data, students, chosen[varies], scores[students], top[varies].astype(np.int64), notes)
