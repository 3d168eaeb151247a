"""`ScoredResponses`: the answers that a specification uses, as it scores them."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd
from numba import njit

from bayesirt.data.assessment import Assessment
from bayesirt.data.design import Design
from bayesirt.data.scoring import NOT_GIVEN
from bayesirt.errors import FitError, listing
from bayesirt.likelihood.patterns import ItemTree, item_tree
from bayesirt.spec.factors import Scoring


@dataclass(frozen=True, eq=False)
class ScoredResponses:
    """`students` and `items` are places in `data`. A score is -1 where there is no answer to use.

    For a trend, `items` repeats an item for each cycle that gave it. `regressors` are those that the scoring made, by
    student of `data`. `within` is a larger data set that holds these students, if deviations are to lie on its index.
    """

    data: Assessment
    students: np.ndarray
    items: np.ndarray
    scores: np.ndarray
    top_score: np.ndarray
    notes: tuple[str, ...] = ()
    regressors: dict[str, np.ndarray] = field(default_factory=dict)
    within: Assessment | None = None

    @cached_property
    def first_column(self) -> np.ndarray:
        """For each column of `scores`, the first column of the same item."""
        _, first, item = np.unique(self.items, return_index=True, return_inverse=True)
        return first[item]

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
        weight = self.data.dataset["weight"].values[self.students]
        sample = self.country * (self.cycle.max() + 1) + self.cycle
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
        cycle_starts = np.flatnonzero(np.diff(self.cycle[rows])) + 1
        for start, stop in pairwise([0, *cycle_starts, len(rows)]):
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
        row, answers, points = scores[student], sums[country[student], 0], sums[country[student], 1]
        for item in range(len(row)):
            answers[item] += row[item] >= 0
            points[item] += max(row[item], 0)
    return sums


@njit(cache=True, nogil=True)
def _extremes(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each item's least and greatest score, and each student's greatest. NumPy is slow along such short rows."""
    least, top = np.full(scores.shape[1], 255, np.uint8), np.full(scores.shape[1], -1, np.int8)
    best = np.empty(len(scores), np.int8)
    for student in range(len(scores)):
        row, most = scores[student], np.int8(-1)
        for item in range(len(row)):
            least[item], top[item] = min(least[item], np.uint8(row[item])), max(top[item], row[item])
            most = max(most, row[item])
        best[student] = most
    return least, top, best


def score_responses(data: Assessment, scoring: Scoring) -> ScoredResponses:
    """Apply a scoring, then leave out the items that no longer vary and the students with nothing left."""
    scores = data.dataset["responses"].values.copy()
    for omission in scoring.left_out:
        scores |= -omission(data).view(np.int8)  # -1 has every bit set, and is NOT_GIVEN
    regressors = {name: values for make in scoring.regressors for name, values in make(data, scores).items()}
    has_regressors = (scores != NOT_GIVEN).any(axis=1) if regressors else False
    for kind in scoring.wrong:
        scores *= scores != kind
    scores |= scores >> 7  # every negative code becomes -1
    least, top, best = _extremes(scores)
    varies = least < top
    if varies.sum() < 2:
        raise FitError("Fewer than two items with both right and wrong answers are left.")
    notes = []
    if len(constant := data.items[~varies & (top >= 0)]):
        notes.append(f"Left out item(s) on which everybody now has the same score: {listing(constant)}.")
    if not varies.all():
        scores = scores.compress(varies, axis=1)
        best = _extremes(scores)[2]
    has_answers = best >= 0
    is_empty = np.bincount(data.country_index[has_answers], minlength=len(data.countries)) == 0
    if is_empty.any():
        raise FitError(f"No answers are left for {listing(data.countries[is_empty])}.")
    students, top_score = np.flatnonzero(has_answers | has_regressors), top[varies].astype(np.int64)
    scores = scores.take(students, axis=0)
    return ScoredResponses(data, students, np.flatnonzero(varies), scores, top_score, tuple(notes), regressors)
