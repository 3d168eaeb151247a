"""The latent regression's terms: covariates and groups as numbers, country by country."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import ClassVar

import numpy as np
import pandas as pd

from bayesirt.data import columns
from bayesirt.data.assessment import Assessment
from bayesirt.data.missing_codes import missing_code
from bayesirt.errors import InputError, listing

MOST_CATEGORIES = 100
# The SD of a smaller group can collapse to 0, so such a group shares another's residual SD.
LEAST_FOR_OWN_SD = 30
# The share of a term's SD that the earlier terms leave unexplained. Under the first it is left out; under the second, named.
COLLINEAR, NEARLY_COLLINEAR = 0.01, 0.1


@dataclass(frozen=True, eq=False)
class Variable:
    """A background column: numbers with NaN, or labels with '', where it is missing."""

    name: str
    values: np.ndarray
    cycle: np.ndarray
    is_group: bool = False
    is_reported: ClassVar[bool] = True

    @cached_property
    def is_known(self) -> np.ndarray:
        return self.values != "" if self.values.dtype == object else ~np.isnan(self.values)

    def group_label(self, level: str) -> str:
        """As in sex=girl. A '=' in the variable's own name gets a backslash, so that `split_group_labels` can undo this."""
        return f"{self.name.replace('=', '\\=')}={level}"

    def terms(self, students: np.ndarray, weight: np.ndarray) -> dict[str, np.ndarray]:
        """Its regressors for some students. The first category is the reference.

        A missing number takes its cycle's weighted mean, or 0 for a 0/1 variable, and gets an indicator.
        """
        values = self.values[students]
        if values.dtype == object:
            missing = values == ""
            levels = sorted(set(values) - {""}, key=columns.natural_order)
            is_flag = levels == ["0", "1"]
            terms = {self.name if is_flag else f"{self.name}={level}": values == level for level in levels[1:]}
        else:
            missing, filled = np.isnan(values), np.nan_to_num(values)
            if not np.isin(filled, (0, 1)).all():
                cycle, known = self.cycle[students], weight * ~missing
                totals, sums = np.bincount(cycle, known), np.bincount(cycle, known * filled)
                means = np.where(totals > 0, sums / np.maximum(totals, 1e-300), sums.sum() / totals.sum())
                filled = np.where(missing, means[cycle], filled)
            terms = {self.name: filled}
        return terms | ({f"{self.name} missing": missing} if missing.any() else {})


def split_group_labels(labels: pd.Series) -> pd.DataFrame:
    parts = labels.astype(object).str.split(r"(?<!\\)=", n=1, expand=True, regex=True).astype("str")
    return pd.DataFrame({"variable": parts[0].str.replace("\\=", "="), "group": parts[1]})


def read_variables(data: Assessment, covariates: Sequence[str], groups: Sequence[str] = ()) -> list[Variable]:
    """Groups, then its other covariates. A column of text, or a pandas category, is categorical."""
    grouping = {data.column(name).name: name for name in groups}
    others = {data.column(name).name: name for name in covariates}
    variables = [
        Variable(name, columns.labels(data.column(name)), data.cycle_index, is_group=True) for name in grouping.values()
    ]
    variables += [
        Variable(name, _covariate(data.column(name)), data.cycle_index)
        for key, name in others.items()
        if key not in grouping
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

    `for_mean` has the terms `names`, whose own SDs are `spreads`; `for_sd` has those of the groups.
    Students with the same `prior` number have the same regressors.
    """

    for_mean: np.ndarray
    for_sd: np.ndarray
    names: tuple[str, ...]
    sd_names: tuple[str, ...]
    spreads: np.ndarray
    prior: np.ndarray
    notes: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        variables: Sequence[Variable],
        students: np.ndarray,
        weight: np.ndarray,
        in_range: np.ndarray | slice = np.s_[:],
    ) -> "Regression":
        """Terms that are constant in this country, or all but follow from earlier ones, are left out and named.

        Only the students `in_range`, whose score is neither zero nor perfect, count towards a group's own SD.
        """
        share = weight / weight.sum()
        kept, basis = [np.ones(len(students))], np.sqrt(share)[:, None]
        names: list[str] = []
        spreads, in_sd, notes = [], [True], []
        for variable in variables:
            for name, values in variable.terms(students, weight).items():
                centred = values - share @ values
                spread = np.sqrt(share @ centred**2)
                rest = np.sqrt(share) * centred
                rest -= basis @ (basis.T @ rest)
                if np.ptp(centred) == 0:
                    notes.append(f"'{name}' is constant, so it was left out")
                    continue
                if (unexplained := np.linalg.norm(rest) / spread) < NEARLY_COLLINEAR:
                    slopes = np.linalg.lstsq(np.sqrt(share)[:, None] * np.column_stack(kept), np.sqrt(share) * centred)[
                        0
                    ]
                    others = listing(f"'{other}'" for other in compress(names, np.abs(slopes[1:]) > 0.1 * spread))
                    outcome = (
                        "it was left out" if unexplained < COLLINEAR else "their coefficients are hard to tell apart"
                    )
                    notes.append(f"'{name}' is nearly or wholly collinear with {others}, so {outcome}")
                    if unexplained < COLLINEAR:
                        continue
                basis = np.column_stack([basis, rest / np.linalg.norm(rest)])
                earlier = [term[in_range] for term in compress(kept, in_sd)]
                in_sd.append(variable.is_group and _may_have_own_sd(values[in_range], earlier))
                kept.append(centred / spread)
                names.append(name)
                spreads.append(spread)
        terms = np.column_stack(kept)
        prior = distinct_rows(terms) if names else np.zeros(len(students), np.int64)
        sd_names = tuple(compress(names, in_sd[1:]))
        return cls(terms, terms[:, in_sd], tuple(names), sd_names, np.array(spreads), prior, tuple(notes))

    @property
    def terms(self) -> np.ndarray:
        return np.hstack([self.for_mean, self.for_sd])


def _may_have_own_sd(dummy: np.ndarray, earlier: list[np.ndarray]) -> bool:
    """Not for a small group, nor for a large one that would leave a small one, such as the reference, on its own.

    A term that singles out m students adds about 1 / m to the leverage of each.
    """
    if np.count_nonzero(dummy) < LEAST_FOR_OWN_SD:
        return False
    terms = np.column_stack(earlier)
    squares = (dummy - terms @ np.linalg.solve(terms.T @ terms, terms.T @ dummy)) ** 2
    return bool(1e-6 < squares.max() <= squares.sum() / LEAST_FOR_OWN_SD)


def regression_notes(regressions: Sequence[Regression], countries: Sequence[str] | np.ndarray) -> list[str]:
    """The regressions' notes as sentences, each with the countries that it holds for."""
    where = defaultdict(list)
    for regression, country in zip(regressions, countries, strict=True):
        for note in regression.notes:
            where[note].append(country)
    return [f"In {listing(names)}, {note}." for note, names in where.items()]


def distinct_rows(values: np.ndarray) -> np.ndarray:
    """Number the rows, so that equal rows get equal numbers."""
    return pd.factorize(pd.util.hash_pandas_object(pd.DataFrame(values), index=False))[0]
