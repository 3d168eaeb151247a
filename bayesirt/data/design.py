"""The survey design: from students' contributions to a figure's deviations by replicate or sampling unit.

Deviations carry the design's variance factor, so a sampling variance is always a plain sum of their squares.
Countries and cycles are independent samples, so each has a stretch of the index on which deviations lie.
Each place on the index has a key, which is the same in any part of the sample, so that fits to different parts line up.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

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


class SamplingUnits(NamedTuple):
    """Some students' sampling units, and the design's variance as a quadratic form in the units' totals t.

    The variance is t' (diag(`diagonal`) + `loadings` diag(`sign`) `loadings`') t. `loadings` may be sparse.
    """

    unit: np.ndarray
    diagonal: np.ndarray
    loadings: Any
    sign: np.ndarray


@dataclass(frozen=True, eq=False)
class Replicates:
    """A design given by replicate weights. `country` numbers each student's country."""

    factors: np.ndarray
    method: str
    country: np.ndarray
    keys: np.ndarray

    @property
    def replicates(self) -> int:
        return self.factors.shape[1]

    @cached_property
    def country_of_place(self) -> np.ndarray:
        # Replicate 7 of one country has nothing to do with replicate 7 of another: their product would be noise.
        return np.repeat(np.unique(self.country), self.replicates)

    @property
    def size(self) -> int:
        return len(self.country_of_place)

    @property
    def label(self) -> str:
        return f"{self.replicates} replicates ({self.method})"

    def deviations(self, students: np.ndarray, weighted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Places on the index, and deviations there, of the column sums of one country's `weighted` values."""
        change = (self.factors[students] - 1).astype(weighted.dtype, copy=False)
        places = np.flatnonzero(self.country_of_place == self.country[students[0]])
        return places, np.sqrt(variance_factor(self.method, self.replicates)) * (change.T @ weighted)

    def units(self, students: np.ndarray) -> SamplingUnits:
        """Students whose weights rise and fall in the same replicates are one unit."""
        change = self.factors[students] - 1
        size = np.abs(change)
        # Adjustments for non-response move a weight a little in every replicate.
        moves = np.sign(change) * (size > np.maximum(0.4 * size.max(axis=1, keepdims=True), 0.02))
        keys = np.random.default_rng(0).integers(2**40, size=self.replicates).astype(float)
        unit = pd.factorize(moves @ keys)[0]
        mean_change = sum_by(unit, change, unit.max() + 1) / np.bincount(unit)[:, None]
        loadings = np.sqrt(variance_factor(self.method, self.replicates)) * mean_change
        return SamplingUnits(unit, np.zeros(len(loadings)), loadings, np.ones(self.replicates))


@dataclass(frozen=True, eq=False)
class Clusters:
    """A design given by sampling units in strata. Each unit has a place on the index."""

    unit: np.ndarray
    stratum_of_unit: np.ndarray
    country_of_place: np.ndarray
    kind: str
    keys: np.ndarray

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
        totals = sum_by(np.searchsorted(places, unit), weighted, len(places))
        _, stratum, sizes = np.unique(self.stratum_of_unit[places], return_inverse=True, return_counts=True)
        size = sizes[stratum, None]
        # A stratum's only unit is set against the country's mean, which errs on the large side.
        centre = np.where(size > 1, sum_by(stratum, totals, len(sizes))[stratum] / size, 0)
        return places, (totals - centre) * np.sqrt(size / np.maximum(size - 1, 1))

    def units(self, students: np.ndarray) -> SamplingUnits:
        """In a stratum of n units the form is (n I - 11') / (n - 1)."""
        places, unit = np.unique(self.unit[students], return_inverse=True)
        size = np.bincount(self.stratum_of_unit)[self.stratum_of_unit[places]]
        stratum = np.unique(self.stratum_of_unit[places], return_inverse=True)[1]
        others = np.maximum(size - 1, 1)
        loadings = sparse.csr_array(((size > 1) / np.sqrt(others), (np.arange(len(places)), stratum)))
        return SamplingUnits(unit, size / others, loadings, -np.ones(loadings.shape[1]))


@dataclass(frozen=True, eq=False)
class Cycles:
    """Independent samples, each with a design. Students are in cycle order."""

    designs: list[Replicates | Clusters]
    starts: np.ndarray

    @cached_property
    def country_of_place(self) -> np.ndarray:
        return np.concatenate([design.country_of_place for design in self.designs])

    @cached_property
    def keys(self) -> np.ndarray:
        return np.concatenate([design.keys for design in self.designs])

    @property
    def size(self) -> int:
        return len(self.country_of_place)

    @property
    def label(self) -> str:
        return f"{' and '.join(dict.fromkeys(design.label for design in self.designs))}, cycle by cycle"

    def _by_cycle(self, students: np.ndarray) -> Iterator[tuple[Replicates | Clusters, int, np.ndarray, np.ndarray]]:
        offset = 0
        for design, start, stop in zip(self.designs, self.starts[:-1], self.starts[1:], strict=True):
            in_cycle = (students >= start) & (students < stop)
            if in_cycle.any():
                yield design, offset, in_cycle, students[in_cycle] - start
            offset += design.size

    def deviations(self, students: np.ndarray, weighted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        all_places, all_deviations = [], []
        for design, offset, in_cycle, cycle_students in self._by_cycle(students):
            places, deviations = design.deviations(cycle_students, weighted[in_cycle])
            all_places.append(offset + places)
            all_deviations.append(deviations)
        return np.concatenate(all_places), np.vstack(all_deviations)

    def units(self, students: np.ndarray) -> SamplingUnits:
        unit, diagonal, loadings, sign = zip(
            *(design.units(inner) for design, _, _, inner in self._by_cycle(students)), strict=True
        )
        offsets = np.cumsum([0, *map(len, diagonal)])
        return SamplingUnits(
            np.concatenate([numbers + offset for numbers, offset in zip(unit, offsets, strict=False)]),
            np.concatenate(diagonal),
            sparse.block_diag([sparse.csr_array(block) for block in loadings], format="csr"),
            np.concatenate(sign),
        )


Design = Replicates | Clusters | Cycles


def sum_by(index: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """Sums of the rows that share an index."""
    return sparse.csc_array((np.ones(len(index)), index, np.arange(len(index) + 1)), (size, len(index))) @ values


def survey_design(students: xr.Dataset) -> Design:
    """For each cycle: replicate weights if there are any, else schools, else random groups of students."""
    cycle, country = students["cycle"].values, pd.factorize(students["country"].values, sort=True)[0]
    starts = np.flatnonzero(np.r_[True, cycle[1:] != cycle[:-1], True])
    designs = [
        _one_sample(students.isel(student=slice(start, stop)), country[start:stop]) for start, stop in pairwise(starts)
    ]
    return Cycles(designs, starts) if len(designs) > 1 else designs[0]


def place_keys(labels: pd.DataFrame) -> np.ndarray:
    """A number for each row of labels that name a place on the index."""
    return pd.util.hash_pandas_object(labels, index=False).to_numpy().view(np.int64)


def _one_sample(students: xr.Dataset, country_index: np.ndarray) -> Replicates | Clusters:
    if method := students["replicate_method"].values[0]:
        factors = students["replicate_factor"].values
        count = np.isfinite(factors[0]).sum()
        countries = students["country"].values[np.unique(country_index, return_index=True)[1]]
        places = pd.MultiIndex.from_product([countries, range(count)]).to_frame(index=False)
        places = places.assign(cycle=students["cycle"].values[0], design=f"{count} {method}")
        return Replicates(factors[:, :count], method, country_index, place_keys(places))
    labels = _strata(students)
    stratum = labels.groupby(list(labels), sort=False).ngroup().to_numpy()
    has_schools = bool(students["school"].values[0])
    unit_label = students["school"].values if has_schools else random_groups(students)
    within = pd.factorize(unit_label)[0] if has_schools else unit_label
    _, first, unit = np.unique(stratum * (within.max() + 1) + within, return_index=True, return_inverse=True)
    places = labels.iloc[first].assign(unit=unit_label[first])
    counts = places.groupby(["cycle", "country"]).size()
    if (counts < 2).any():
        raise InputError(
            f"{listing(country for _, country in counts.index[counts < 2])} has one "
            f"{'school' if has_schools else 'student'}, so no sampling error can be found. List it under 'exclude'."
        )
    kind = "schools" if has_schools else "random groups of students"
    return Clusters(unit, stratum[first], country_index[first], kind, place_keys(places))


def _strata(students: xr.Dataset) -> pd.DataFrame:
    return pd.DataFrame({key: students[key].values for key in ("cycle", "country", "stratum")})


def random_groups(students: xr.Dataset) -> np.ndarray:
    """The groups that stand in for schools: those that the students were given, or else new ones in each stratum."""
    if "random_group" in students:
        return students["random_group"].values
    labels = _strata(students)
    groups = np.empty(len(labels), int)
    for rows in labels.groupby(list(labels)).indices.values():
        groups[rows] = np.random.default_rng(0).permutation(len(rows)) % RANDOM_GROUPS
    return groups
