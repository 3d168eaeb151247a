"""The survey design: from students' contributions to a figure's deviations by replicate or sampling unit.

Deviations carry the design's variance factor, so a sampling variance is always a plain sum of their squares.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from bayesirt.errors import InputError, listing, unknown

RANDOM_GROUPS = 200
REPLICATE_METHODS = ("fay:0.5", "brr", "jk1", "jk2-half", "jk2-full", "bootstrap")


def variance_factor(method: str, replicates: int) -> float:
    """The number that multiplies the sum of squared replicate deviations."""
    name, _, argument = method.strip().lower().partition(":")
    if name == "fay":
        fay = pd.to_numeric(argument or "nan", errors="coerce")
        if not 0 <= fay < 1:
            raise InputError(f"'{method}' needs a Fay factor from 0 to below 1, as in 'fay:0.5'.")
        return 1 / (replicates * (1 - fay) ** 2)
    factors = {
        "brr": 1 / replicates,
        "jk1": (replicates - 1) / replicates,
        "jk2-half": 1.0,
        "jk2-full": 0.5,
        "bootstrap": 1 / replicates,
    }
    if name not in factors or argument:
        raise unknown("replicate_method", method, REPLICATE_METHODS)
    return factors[name]


def jackknife_factors(zone: np.ndarray, half: np.ndarray, method: str) -> np.ndarray:
    """Replicate weights over full weights for paired jackknife zones; `half` is 0 or 1."""
    if method not in ("jk2-half", "jk2-full"):
        raise InputError(f"With 'jk_zone', replicate_method is 'jk2-full' or 'jk2-half', not '{method}'.")
    index, zones = pd.factorize(zone, sort=True)
    factors = np.ones((len(zone), len(zones)), np.float32)
    factors[np.arange(len(zone)), index] = 2 * half
    return factors if method == "jk2-half" else np.hstack([factors, 2 - factors])


@dataclass(frozen=True, eq=False)
class Replicates:
    """A design given by replicate weights. All countries share one replicate index."""

    factors: np.ndarray
    method: str

    @property
    def size(self) -> int:
        return self.factors.shape[1]

    @property
    def label(self) -> str:
        return f"{self.size} replicates ({self.method})"

    def deviations(self, students: np.ndarray, weighted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Places on the index, and deviations there, of the column sums of one country's `weighted` values."""
        change = (self.factors[students] - 1).astype(weighted.dtype, copy=False)
        return np.arange(self.size), np.sqrt(variance_factor(self.method, self.size)) * (change.T @ weighted)

    def degrees_of_freedom(self, students: np.ndarray, weight: np.ndarray) -> float:
        """Satterthwaite's, for a mean of these students. 80 replicates of 5 pairs of schools have 5, not 80."""
        change = (self.factors[students] - 1) * weight[:, None].astype(np.float32)
        gram = (change.T @ change).astype(float)
        return max(np.trace(gram) ** 2 / max(np.square(gram).sum(), 1e-300), 1.0)


@dataclass(frozen=True, eq=False)
class Clusters:
    """A design given by sampling units in strata. Each unit has its own place on the index."""

    unit: np.ndarray
    stratum_of_unit: np.ndarray
    kind: str

    @property
    def size(self) -> int:
        return len(self.stratum_of_unit)

    @property
    def label(self) -> str:
        return f"{self.size:,} {self.kind}"

    def deviations(self, students: np.ndarray, weighted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Places on the index, and deviations there, of the column sums of one country's `weighted` values."""
        unit = self.unit[students]
        # A unit that this version of the data leaves empty is still part of its stratum.
        places = np.flatnonzero(np.isin(self.stratum_of_unit, self.stratum_of_unit[unit]))
        totals = _sum_by(np.searchsorted(places, unit), weighted, len(places))
        _, stratum, sizes = np.unique(self.stratum_of_unit[places], return_inverse=True, return_counts=True)
        size = sizes[stratum, None]
        # A stratum's only unit is set against the country's mean, which errs on the large side.
        centre = np.where(size > 1, _sum_by(stratum, totals, len(sizes))[stratum] / size, 0)
        return places, (totals - centre) * np.sqrt(size / np.maximum(size - 1, 1))

    def degrees_of_freedom(self, students: np.ndarray, weight: np.ndarray) -> float:
        """Satterthwaite's, for a mean of these students, less the share that the strata's means use up."""
        units, unit = np.unique(self.unit[students], return_inverse=True)
        sizes = np.unique(self.stratum_of_unit[units], return_counts=True)[1]
        variance = np.bincount(unit, weight**2)
        return max(variance.sum() ** 2 / (variance @ variance) * np.maximum(sizes - 1, 1).sum() / len(units), 1.0)


@dataclass(frozen=True, eq=False)
class Cycles:
    """Independent samples, each with its own design and its own stretch of the index. Students are in cycle order."""

    designs: list[Replicates | Clusters]
    starts: np.ndarray

    @property
    def size(self) -> int:
        return sum(design.size for design in self.designs)

    @property
    def label(self) -> str:
        return f"{' and '.join(dict.fromkeys(design.label for design in self.designs))}, cycle by cycle"

    def _split(self, students: np.ndarray) -> Iterator[tuple[Replicates | Clusters, int, np.ndarray, np.ndarray]]:
        offset = 0
        for design, start, stop in zip(self.designs, self.starts[:-1], self.starts[1:], strict=True):
            own = (students >= start) & (students < stop)
            if own.any():
                yield design, offset, own, students[own] - start
            offset += design.size

    def deviations(self, students: np.ndarray, weighted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = [
            (offset, *design.deviations(inner, weighted[own])) for design, offset, own, inner in self._split(students)
        ]
        return np.concatenate([offset + places for offset, places, _ in found]), np.vstack([own for *_, own in found])

    def degrees_of_freedom(self, students: np.ndarray, weight: np.ndarray) -> float:
        each = [design.degrees_of_freedom(inner, weight[own]) for design, _, own, inner in self._split(students)]
        return len(each) ** 2 / sum(1 / one for one in each)


Design = Replicates | Clusters | Cycles


def _sum_by(index: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    rows = np.arange(len(index))
    return sparse.csr_array((np.ones(len(index)), (index, rows)), shape=(size, len(index))) @ values


def survey_design(students: xr.Dataset) -> Design:
    """For each cycle: replicate weights if there are any, else schools, else random groups of students."""
    cycle = students["cycle"].values
    starts = np.flatnonzero(np.r_[True, cycle[1:] != cycle[:-1], True])
    designs = [_one_sample(students.isel(student=slice(start, stop))) for start, stop in pairwise(starts)]
    return Cycles(designs, starts) if len(designs) > 1 else designs[0]


def _one_sample(students: xr.Dataset) -> Replicates | Clusters:
    if method := students["replicate_method"].values[0]:
        factors = students["replicate_factor"].values
        return Replicates(factors[:, : np.isfinite(factors[0]).sum()], method)
    keys = pd.DataFrame({key: students[key].values for key in ("cycle", "country", "stratum")})
    stratum = keys.groupby(list(keys), sort=False).ngroup().to_numpy()
    has_schools = bool(students["school"].values[0])
    within = pd.factorize(students["school"].values)[0] if has_schools else _random_groups(stratum)
    _, first, unit = np.unique(stratum * (within.max() + 1) + within, return_index=True, return_inverse=True)
    counts = keys.iloc[first].groupby(["cycle", "country"]).size()
    if (counts < 2).any():
        raise InputError(
            f"{listing(country for _, country in counts.index[counts < 2])} has one "
            f"{'school' if has_schools else 'student'}, so no sampling error can be found. List it under 'exclude'."
        )
    return Clusters(unit, stratum[first], "schools" if has_schools else "random groups of students")


def _random_groups(stratum: np.ndarray) -> np.ndarray:
    groups = np.empty(len(stratum), int)
    for rows in pd.Series(stratum).groupby(stratum).indices.values():
        groups[rows] = np.random.default_rng(0).permutation(len(rows)) % RANDOM_GROUPS
    return groups
