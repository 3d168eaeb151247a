"""A version of the data: the responses after `missing`, `items` and `positions`."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd
from numba import njit

from bayesirt.data.assessment import Assessment
from bayesirt.data.design import Design
from bayesirt.errors import FitError, listing
from bayesirt.likelihood.patterns import ItemTree, item_tree
from bayesirt.spec.factors import LAST_POSITION, SCORED_WRONG


@dataclass(frozen=True, eq=False)
class Version:
    """`students` and `items` are places in `data`. A score is -1 where there is no answer to use.

    `within` is a larger data set that holds these students, if deviations are to lie on the index of its design.
    """

    data: Assessment
    students: np.ndarray
    items: np.ndarray
    scores: np.ndarray
    top_score: np.ndarray
    notes: tuple[str, ...]
    within: Assessment | None = None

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

    @property
    def design(self) -> Design:
        return (self.within or self.data).design

    @cached_property
    def sampled(self) -> np.ndarray:
        """Each student's place in the design."""
        if self.within is None:
            return self.students
        whole, part = (
            pd.MultiIndex.from_arrays([data.dataset["cycle"].values, data.dataset["row"].values])
            for data in (self.within, self.data)
        )
        return whole.get_indexer(part)[self.students]

    def deviations(
        self, rows: np.ndarray, values: np.ndarray, weight: np.ndarray | None = None, factor: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Places on the design's index, and deviations there, of the weighted sums of one country's values.

        Values are centred first: in each cycle a replicate's weights are rescaled to the country's total, as the full
        ones are. Then they are multiplied by `factor`, if there is one.
        """
        weight = (self.weight[rows] if weight is None else weight).astype(values.dtype)
        weighted = np.empty_like(values)
        for start, stop in pairwise([0, *np.flatnonzero(np.diff(self.cycle[rows])) + 1, len(rows)]):
            cycle = slice(start, stop)
            mean = weight[cycle] @ values[cycle] / max(weight[cycle].sum(), 1e-30)
            np.subtract(values[cycle], mean, out=weighted[cycle])
        weighted *= weight[:, None] if factor is None else weight[:, None] * factor
        return self.design.deviations(self.sampled[rows], weighted)

    @cached_property
    def answers(self) -> np.ndarray:
        """The number of answers by country and item."""
        return self._tally[:, :, 0]

    @cached_property
    def _tally(self) -> np.ndarray:
        return _answers_and_points(self.scores, self.country, len(self.data.countries)).astype(np.int64).swapaxes(1, 2)

    @cached_property
    def extreme(self) -> np.ndarray:
        """By student: -1 for a zero score, 1 for a perfect one, and else 0."""
        is_perfect = ((self.scores < 0) | (self.scores == self.top_score.astype(np.int8))).all(axis=1)
        return is_perfect.astype(np.int8) - (self.scores <= 0).all(axis=1)

    @cached_property
    def tree(self) -> ItemTree:
        return item_tree(self.scores)

    @cached_property
    def mean_score(self) -> np.ndarray:
        """Each item's mean score as a share of its top score."""
        return self._tally[:, :, 1].sum(axis=0) / self.answers.sum(axis=0) / self.top_score


@njit(cache=True, nogil=True)
def _answers_and_points(scores: np.ndarray, country: np.ndarray, countries: int) -> np.ndarray:
    """Their sums by country, which of the two, and item."""
    sums = np.zeros((countries, 2, scores.shape[1]), np.int32)
    for student in range(len(scores)):
        own, answers, points = scores[student], sums[country[student], 0], sums[country[student], 1]
        for item in range(len(own)):
            answers[item] += own[item] >= 0
            points[item] += max(own[item], 0)
    return sums


@njit(cache=True, nogil=True)
def _extremes(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each item's least and greatest score, and each student's greatest. NumPy is slow along such short rows."""
    least, top = np.full(scores.shape[1], 255, np.uint8), np.full(scores.shape[1], -1, np.int8)
    best = np.empty(len(scores), np.int8)
    for student in range(len(scores)):
        own, most = scores[student], np.int8(-1)
        for item in range(len(own)):
            least[item], top[item] = min(least[item], np.uint8(own[item])), max(top[item], own[item])
            most = max(most, own[item])
        best[student] = most
    return least, top, best


def data_version(data: Assessment, missing: str, items: str, positions: str) -> Version:
    """Apply three levels, then leave out items that no longer vary and students with no answer left."""
    chosen, responses = np.arange(len(data.items)), data.dataset["responses"].values
    if items == "half":
        chosen = chosen[pd.factorize(data.dataset["unit"].values)[0] % 2 == 0]
    scores = responses.take(chosen, axis=1) if items == "half" else responses.copy()
    for kind in SCORED_WRONG[missing]:
        scores *= scores != kind
    scores |= scores >> 7  # every negative code becomes -1
    if positions != "all":
        late = data.dataset["position"].values.take(chosen, axis=1) > LAST_POSITION[positions]
        scores |= -late.view(np.int8)
    least, top, best = _extremes(scores)
    varies = least < top
    if varies.sum() < 2:
        raise FitError("Fewer than two items with both right and wrong answers are left.")
    constant = data.items[chosen[~varies & (top >= 0)]]
    notes = (
        (f"Left out item(s) on which everybody now has the same score: {listing(constant)}.",) if len(constant) else ()
    )
    if not varies.all():
        scores = scores.compress(varies, axis=1)
        best = _extremes(scores)[2]
    students = np.flatnonzero(best >= 0)
    empty = np.bincount(data.country_index[students], minlength=len(data.countries)) == 0
    if empty.any():
        raise FitError(f"No answers are left for {listing(data.countries[empty])}.")
    return Version(data, students, chosen[varies], scores.take(students, axis=0), top[varies].astype(np.int64), notes)
