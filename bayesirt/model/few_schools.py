"""What few schools do to a variance: Bell and McCaffrey's (2002) bias reduction, CR2, and its degrees of freedom.

Residuals are smaller than errors, most of all in the schools that a figure leans on. Each figure is taken as a contrast
in a weighted linear regression, under a working model of school effects plus student noise. Each sampling unit's part is
then multiplied by the factor that undoes its shrinkage, and the whole by the one that makes the design's formula
(strata, pairs or replicates) unbiased. The degrees of freedom are Satterthwaite's under the same model.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bayesirt.data.design import SamplingUnits, sum_by
from bayesirt.model.responses import ScoredResponses

LEAST_SCHOOLS = 3
# The working model's share of variance between schools. It decides only how schools of unequal size are weighed.
BETWEEN = 0.3
# Up to this many entries, a dense matrix is faster than a sparse one.
DENSE = 200_000


class SmallSample(NamedTuple):
    """For one figure: each unit's factor, the degrees of freedom, and the schools that it rests on, up to three.

    `effective_units` is Kish's number of sampling units behind a mean.
    """

    factor: np.ndarray
    df: float
    schools: int
    effective_units: float = np.inf


def of_sd(mean: SmallSample) -> SmallSample:
    """An SD rests on squares, whose heavier tails cost it up to a third of the mean's degrees of freedom.

    The squares of G schools' centred means vary (G - 2) / (G - 1) as much as they should. They are about half the variance.
    """
    factor = mean.factor * np.sqrt(1 + 0.5 / max(mean.effective_units - 2, 1))
    return mean._replace(factor=factor, df=max(2 * mean.df / 3, min(mean.df, 5)))


@dataclass(frozen=True, eq=False)
class CountrySample:
    """One country's students. Without named schools, `school` is the sampling unit."""

    weight: np.ndarray
    school: np.ndarray
    units: SamplingUnits

    @classmethod
    def of(cls, responses: ScoredResponses, rows: np.ndarray) -> "CountrySample":
        units, schools = responses.design.units(responses.sampled[rows]), responses.data.school_index
        if sparse.issparse(units.loadings) and np.prod(units.loadings.shape) < DENSE:
            units = units._replace(loadings=units.loadings.toarray())
        school = units.unit if schools is None else schools[responses.students[rows]]
        return cls(responses.weight[rows], school, units)

    @cached_property
    def df(self) -> float:
        """Of the whole country's mean."""
        return self.of_means([np.ones(len(self.weight), bool)], np.ones(1)).df

    def of_means(self, members: Sequence[np.ndarray], contrast: np.ndarray) -> SmallSample:
        """For a contrast of the means of some sets of students that do not overlap."""
        schools = min(len(np.unique(labels[mask])) for mask in members for labels in (self.school, self.units.unit))
        factor, df, _ = _WorkingModel(self, np.column_stack(members).astype(float)).reduce_bias(contrast)
        totals = [np.bincount(self.units.unit, self.weight * mask) for mask in members]
        effective_units = min(total.sum() ** 2 / (total @ total) for total in totals)
        return SmallSample(factor, df, min(schools, LEAST_SCHOOLS), effective_units)

    def of_coefficients(self, terms: np.ndarray, places: Iterable[int]) -> list[SmallSample]:
        """A coefficient rests on two schools if it is lost without the two that it leans on most."""
        model, small_samples = _WorkingModel(self, terms), []
        for place in places:
            factor, df, variance = model.reduce_bias(np.eye(terms.shape[1])[place])
            leaned_on = np.isin(self.units.unit, np.argsort(variance)[1 - LEAST_SCHOOLS :])
            values, vectors = np.linalg.eigh(model.gram - model.weighted[leaned_on].T @ terms[leaned_on])
            is_lost = np.linalg.norm(vectors[place, values < 1e-9 * model.gram[0, 0]]) > 1e-4
            small_samples.append(SmallSample(factor, df, LEAST_SCHOOLS - int(is_lost)))
        return small_samples


@dataclass(frozen=True, eq=False)
class _WorkingModel:
    """The regression of an outcome on `terms`, with coefficients b = (X'WX)^-1 X'W y."""

    sample: CountrySample
    terms: np.ndarray

    @cached_property
    def weighted(self) -> np.ndarray:
        return self.sample.weight[:, None] * self.terms

    @cached_property
    def gram(self) -> np.ndarray:
        return self.weighted.T @ self.terms

    @cached_property
    def _hat(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each student's weight in b, the units' sums of those, and b's covariance."""
        by_student = self.weighted @ np.linalg.inv(self.gram)
        by_unit = self._sums(by_student)
        return by_student, by_unit, BETWEEN * by_unit.T @ by_unit + (1 - BETWEEN) * by_student.T @ by_student

    def _sums(self, values: np.ndarray) -> np.ndarray:
        return sum_by(self.sample.units.unit, values, len(self.sample.units.diagonal))

    def reduce_bias(self, contrast: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
        """Each unit's factor, the degrees of freedom, and each unit's part in the true variance of `contrast`' b."""
        by_student, by_unit, covariance = self._hat
        influence, total = by_student @ contrast, by_unit @ contrast
        # A unit's total of influence x residual is its total of influence x error, less `fitted` times b's error.
        fitted, within = np.hsplit(self._sums(influence[:, None] * np.hstack([self.terms, by_student])), 2)
        with_b = BETWEEN * total[:, None] * by_unit + (1 - BETWEEN) * within
        variance = with_b @ contrast
        shrunk = variance + ((fitted @ covariance - 2 * with_b) * fitted).sum(axis=1)
        is_seen = shrunk > 1e-6 * variance + 1e-12 * variance.max()
        factor = np.sqrt(np.divide(np.maximum(variance, 0), shrunk, out=np.ones_like(shrunk), where=is_seen))

        # The adjusted totals have the covariance diag(factor^2 variance) + Y K Y'.
        identity = np.eye(len(covariance))
        low_rank = factor[:, None] * np.hstack([fitted, with_b])
        middle = np.block([[covariance, -identity], [-identity, 0 * identity]])
        form = _QuadraticForm(self.sample.units)
        mean, half_variance = form.traces(factor**2 * variance, low_rank, middle)
        wanted = form.diagonal @ variance
        if not mean > 1e-6 * wanted:
            return np.ones_like(factor), 1.0, variance
        return factor * np.sqrt(wanted / mean), max(mean**2 / half_variance, 1.0), variance


class _QuadraticForm:
    """The design's variance formula W, as a matrix on the units' totals that is never written out."""

    def __init__(self, units: SamplingUnits) -> None:
        self.units = units
        self.low_rank_diagonal = (units.loadings * units.loadings) @ units.sign
        self.diagonal = units.diagonal + self.low_rank_diagonal

    def traces(self, diagonal: np.ndarray, low_rank: np.ndarray, middle: np.ndarray) -> tuple[float, float]:
        """tr(WS) and tr(WSWS), for S = diag(`diagonal`) + `low_rank` `middle` `low_rank`'."""
        _, plain, loadings, sign = self.units
        mapped = plain[:, None] * low_rank + loadings @ (sign[:, None] * (loadings.T @ low_rank))
        inner = middle @ (low_rank.T @ mapped)
        gram: Any = (loadings.T * diagonal) @ loadings
        of_diagonal = (plain * diagonal**2) @ (plain + 2 * self.low_rank_diagonal) + sign @ ((gram * gram) @ sign)
        mixed = 2 * (middle * ((mapped.T * diagonal) @ mapped)).sum()
        return self.diagonal @ diagonal + np.trace(inner), of_diagonal + mixed + (inner * inner.T).sum()
