"""The latent regression's terms: covariates and groups as numbers, country by country."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesirt.data import columns
from bayesirt.data.assessment import Assessment
from bayesirt.data.missing_codes import missing_code
from bayesirt.errors import InputError, listing

MOST_CATEGORIES = 100
# The SD of a smaller group can collapse to 0, so such a group shares another's residual SD.
LEAST_FOR_AN_SD = 30
# The share of a term's SD that the earlier terms leave unexplained. Under the first it is left out; under the second, named.
COLLINEAR, NEARLY_COLLINEAR = 0.01, 0.1


class Use(Enum):
    """What a variable does in the regression."""

    COVARIATE = auto()  # moves the mean, and its coefficient is reported
    GROUP = auto()  # also moves the SD, and its categories are populations
    CYCLE = auto()  # a group whose contrasts are the trends
    NUISANCE = auto()  # moves the mean, and is not reported


class Category(NamedTuple):
    """One level of a variable, and in a trend the cycle that it is taken in."""

    variable: str
    level: str
    cycle: str = ""

    @property
    def level_in_cycle(self) -> str:
        return f"{self.cycle} {self.level}" if self.cycle else self.level

    def __str__(self) -> str:
        """As in sex=girl. A '=' in the variable's name gets a backslash, so that no two categories read alike."""
        return f"{self.variable.replace('=', '\\=')}={self.level_in_cycle}"


class Regressor(NamedTuple):
    """One term of a regression: a number, the dummy of a `level` against a `baseline`, or the indicator that it `is_missing`."""

    name: str
    variable: str
    use: Use
    level: str = ""
    baseline: str = ""
    is_missing: bool = False


@dataclass(frozen=True, eq=False)
class Variable:
    """A background column: numbers with NaN, or labels with '', where it is missing.

    `cycle` numbers each student's cycle. With `cycle_names`, a level is a different category in each cycle.
    """

    name: str
    values: np.ndarray
    cycle: np.ndarray
    use: Use = Use.COVARIATE
    cycle_names: tuple[str, ...] = ()

    @cached_property
    def is_known(self) -> np.ndarray:
        return self.values != "" if self.values.dtype == object else ~np.isnan(self.values)

    @property
    def is_group(self) -> bool:
        return self.use in (Use.GROUP, Use.CYCLE)

    def categories(self, students: np.ndarray) -> dict[Category, np.ndarray]:
        """Those that some students have, in order, each with a mask of its members."""
        values = self.values[students]
        members = {level: values == level for level in sorted(set(values) - {""}, key=columns.natural_order)}
        if not self.cycle_names:
            return {Category(self.name, level): mask for level, mask in members.items()}
        by_cycle: dict[Category, np.ndarray] = {}
        for cycle in sorted(self.cycle_names, key=columns.natural_order):
            in_cycle = self.cycle[students] == self.cycle_names.index(cycle)
            by_cycle |= {Category(self.name, level, cycle): mask & in_cycle for level, mask in members.items()}
        return {category: mask for category, mask in by_cycle.items() if mask.any()}

    def terms(self, students: np.ndarray, weight: np.ndarray) -> dict[Regressor, np.ndarray]:
        """Its regressors for some students. The first category is the reference, and missing values get an indicator."""
        missing = ~self.is_known[students]
        if self.values.dtype == object:
            categories = self.categories(students)
            is_dummy = [category.level_in_cycle for category in categories] == ["0", "1"]
            terms = {}
            for category, members in list(categories.items())[1:]:
                name = self.name if is_dummy else f"{self.name}={category.level_in_cycle}"
                terms[Regressor(name, self.name, self.use, category.level, next(iter(categories)).level)] = members
        else:
            terms = {Regressor(self.name, self.name, self.use): self._filled(students, weight)}
        if missing.any():
            terms[Regressor(f"{self.name} missing", self.name, self.use, is_missing=True)] = missing
        return terms

    def _filled(self, students: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """A missing number takes its cycle's weighted mean, or 0 for a 0/1 variable."""
        is_known, values = self.is_known[students], np.nan_to_num(self.values[students])
        if np.isin(values, (0, 1)).all():
            return values
        cycle, known_weight = self.cycle[students], weight * is_known
        totals, sums = np.bincount(cycle, known_weight), np.bincount(cycle, known_weight * values)
        means = np.where(totals > 0, sums / np.maximum(totals, 1e-300), sums.sum() / totals.sum())
        return np.where(is_known, values, means[cycle])


def read_variables(data: Assessment, covariates: Sequence[str], groups: Sequence[str] = ()) -> list[Variable]:
    """Groups, then the other covariates. A column of text, or a pandas category, is categorical."""
    grouping = {data.column(name).name: name for name in groups}
    others = {data.column(name).name: name for name in covariates}
    variables = [
        Variable(name, columns.labels(data.column(name)), data.cycle_index, Use.GROUP) for name in grouping.values()
    ]
    variables += [
        Variable(name, _covariate(data.column(name)), data.cycle_index)
        for column, name in others.items()
        if column not in grouping
    ]
    for variable in variables:
        if not variable.is_known.any():
            raise InputError(
                f"'{variable.name}' is empty for every student here, so it cannot be a covariate or group."
            )
        if variable.values.dtype == object:
            known = variable.is_known
            categories = pd.Series(variable.values[known]).groupby(data.country_index[known]).nunique()
            if categories.max() > MOST_CATEGORIES:
                raise InputError(
                    f"'{variable.name}' has {categories.max()} categories in {data.countries[categories.idxmax()]}; "
                    f"the limit is {MOST_CATEGORIES}."
                )
    return variables


def _covariate(column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return columns.labels(column)
    try:
        values = columns.numbers(column)
    except columns.NotNumbersError:
        labels = columns.labels(column)
        # Many different numbers with a stray word among them are a faulty number column, not categories.
        if pd.to_numeric(pd.Series(list(set(labels))).str.replace(",", "."), errors="coerce").notna().sum() > 20:
            raise
        return labels
    if np.isinf(values).any():
        raise InputError(f"The covariate '{column.name}' has an infinite value.")
    if (code := missing_code(values)) is not None:
        raise InputError(
            f"The covariate '{column.name}' has the value {code:.0f}, far from all others, which looks like a code for "
            "missing. Empty those cells. If the numbers are labels, list the column under 'categorical'; if they are "
            "real, rescale it."
        )
    return values


@dataclass(frozen=True, eq=False)
class Regression:
    """One country's regressors: an intercept, then terms with weighted mean 0 and SD 1.

    `for_mean` has the `regressors`, whose SDs were `regressor_sd`; `for_sd` has the `sd_regressors`, those of groups.
    Students with the same `prior` number have the same regressors. `notes` name the terms that were left out or are
    nearly collinear, and `joined` the categories that have no effect for being extreme.
    """

    for_mean: np.ndarray
    for_sd: np.ndarray
    regressors: tuple[Regressor, ...]
    sd_regressors: tuple[Regressor, ...]
    regressor_sd: np.ndarray
    prior: np.ndarray
    notes: tuple[str, ...] = ()
    joined: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        variables: Sequence[Variable],
        students: np.ndarray,
        weight: np.ndarray,
        in_range: np.ndarray | slice = np.s_[:],
    ) -> "Regression":
        """Terms that are constant in this country, or all but follow from earlier ones, are left out and named.

        Only the students `in_range`, whose score is neither zero nor perfect, count towards a group's SD.
        """
        share = weight / weight.sum()
        root_share = np.sqrt(share)
        kept, basis = [np.ones(len(students))], root_share[:, None]
        regressors: list[Regressor] = []
        regressor_sd, moves_sd, notes = [], [True], []
        for variable in variables:
            for regressor, values in variable.terms(students, weight).items():
                centred = values - share @ values
                if np.ptp(centred) == 0:
                    notes.append(f"'{regressor.name}' is constant, so it was left out")
                    continue
                sd = np.sqrt(share @ centred**2)
                # Gram-Schmidt: what the earlier terms leave of this one.
                rest = root_share * centred
                rest -= basis @ (basis.T @ rest)
                unexplained = np.linalg.norm(rest) / sd
                if unexplained < NEARLY_COLLINEAR:
                    slopes = np.linalg.lstsq(root_share[:, None] * np.column_stack(kept), root_share * centred)[0]
                    others = compress(regressors, np.abs(slopes[1:]) > 0.1 * sd)
                    notes.append(_collinearity_note(regressor, list(others), is_left_out=unexplained < COLLINEAR))
                if unexplained < COLLINEAR:
                    continue
                basis = np.column_stack([basis, rest / np.linalg.norm(rest)])
                earlier = [term[in_range] for term in compress(kept, moves_sd)]
                moves_sd.append(variable.is_group and _may_move_sd(values[in_range], earlier))
                kept.append(centred / sd)
                regressors.append(regressor)
                regressor_sd.append(sd)
        terms = np.column_stack(kept)
        prior = distinct_rows(terms) if regressors else np.zeros(len(students), np.int64)
        sd_regressors = tuple(compress(regressors, moves_sd[1:]))
        return cls(
            terms, terms[:, moves_sd], tuple(regressors), sd_regressors, np.array(regressor_sd), prior, tuple(notes)
        )

    @property
    def terms(self) -> np.ndarray:
        return np.hstack([self.for_mean, self.for_sd])

    @property
    def all_notes(self) -> tuple[str, ...]:
        return *self.joined, *self.notes


def _collinearity_note(regressor: Regressor, others: list[Regressor], *, is_left_out: bool) -> str:
    names = listing(f"'{other.name}'" for other in others)
    outcome = "it was left out" if is_left_out else "their coefficients are hard to tell apart"
    return f"'{regressor.name}' is nearly or wholly collinear with {names}, so {outcome}"


def _may_move_sd(dummy: np.ndarray, earlier: list[np.ndarray]) -> bool:
    """Not for a small group, nor for a large one that would leave a small one, such as the reference, alone.

    A term that singles out m students adds about 1 / m to the leverage of each.
    """
    if np.count_nonzero(dummy) < LEAST_FOR_AN_SD:
        return False
    terms = np.column_stack(earlier)
    fitted = terms @ np.linalg.solve(terms.T @ terms, terms.T @ dummy)
    squares = (dummy - fitted) ** 2
    return bool(1e-6 < squares.max() <= squares.sum() / LEAST_FOR_AN_SD)


def country_notes(notes: Sequence[Sequence[str]], countries: Sequence[str] | np.ndarray) -> list[str]:
    """Each country's notes as sentences, each with the countries that it holds for."""
    countries_of = defaultdict(list)
    for notes_of_country, country in zip(notes, countries, strict=True):
        for note in notes_of_country:
            countries_of[note].append(country)
    return [f"In {listing(names)}, {note}." for note, names in countries_of.items()]


def distinct_rows(values: np.ndarray) -> np.ndarray:
    """Number the rows, so that equal rows get equal numbers."""
    return pd.factorize(pd.util.hash_pandas_object(pd.DataFrame(values), index=False))[0]
