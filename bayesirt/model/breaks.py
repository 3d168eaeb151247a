"""Covariates and groups that do not mean the same in every cycle. A conditional trend would take that for a change."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from bayesirt.data import columns
from bayesirt.data.assessment import Assessment
from bayesirt.errors import InputError, listing
from bayesirt.model.regression import Variable

# Numbers with no more values than this may be codes.
MOST_CODES = 10
# A category does not vanish by chance if it has this share of students, in so many schools.
LEAST_SHARE, LEAST_SCHOOLS, LEAST_STUDENTS = 0.05, 6, 20
# Populations seldom change so much between cycles: the ratio of SDs, and the move of the mean in SDs.
SD_RATIO, MEAN_SHIFT = 1.3, 0.8


def covariate_breaks(data: Assessment, variables: Sequence[Variable]) -> list[str]:
    """Notes on suspect changes, country by country. Categories that were renamed are refused."""
    school = np.arange(len(data.country_index)) if data.school_index is None else data.school_index
    countries = defaultdict(list)
    for variable in variables:
        _refuse_recoded_labels(data, variable.name)
        students = pd.DataFrame(
            {"value": variable.values, "school": school, "country": data.country_index, "cycle": data.cycle_index}
        )
        for country, in_country in students[variable.is_known].groupby("country"):
            for (first, earlier), (second, later) in pairwise(in_country.groupby("cycle")):
                where = f"'{variable.name}' between {data.cycles[first]} and {data.cycles[second]}"
                for change in _changes(earlier, later, f"{where} in {data.countries[country]}"):
                    countries[f"There may be a break in {where}: {change}"].append(data.countries[country])
    return [
        f"{note} ({listing(names)}). If its coding changed, conditional trends hold that change."
        for note, names in countries.items()
    ]


def _refuse_recoded_labels(data: Assessment, name: str) -> None:
    """SPSS and Stata files say what their codes mean. Only codes in use count, since those for missing often move."""
    first: dict[str, tuple[str, str]] = {}
    for cycle, labelled in data.value_labels.items():
        labels = labelled.get(name.casefold())
        if not labels:
            continue
        in_use = set(columns.labels(data.column(name)[data.dataset["cycle"].values == cycle]))
        for value, label in labels.items():
            code = columns.code(value)
            if code not in in_use:
                continue
            first_code, first_cycle = first.setdefault(label.casefold(), (code, cycle))
            if first_code != code:
                raise InputError(
                    f"In '{name}', '{label}' is {first_code} in {first_cycle} but {code} in {cycle}, by the files' "
                    "value labels. Code them alike."
                )


def _changes(earlier: pd.DataFrame, later: pd.DataFrame, where: str) -> Iterator[str]:
    is_text = not pd.api.types.is_numeric_dtype(earlier["value"])
    if is_text or max(earlier["value"].nunique(), later["value"].nunique()) <= MOST_CODES:
        gone, new = _only_in(earlier, later), _only_in(later, earlier)
        if gone and new:
            raise InputError(
                f"The categories of {where} differ: {listing(gone)} only in the first, and {listing(new)} only in the "
                "second. Label them alike, or leave the column out of the trend."
            )
        if gone or new:
            yield f"{listing(gone or new)} occurs in the {'first' if gone else 'second'} alone"
    if is_text or min(len(earlier), len(later)) < LEAST_STUDENTS:
        return
    values = [earlier["value"], later["value"]]
    least_sd, most_sd = sorted(cycle.std() for cycle in values)
    least_whole, most_whole = sorted((cycle % 1 == 0).mean() for cycle in values)
    if most_whole == 1 and least_whole < 0.5:
        yield "it has whole numbers in one and decimals in the other"
    elif most_sd > SD_RATIO * least_sd and max(cycle.nunique() for cycle in values) > 2:
        yield f"its SD changes by a factor of over {SD_RATIO}"
    elif abs(values[1].mean() - values[0].mean()) > MEAN_SHIFT * most_sd:
        yield f"its mean moves by over {MEAN_SHIFT} SD"


def _only_in(cycle: pd.DataFrame, other: pd.DataFrame) -> list[str]:
    """The sizeable categories of one cycle that another lacks. All count, if the two share none."""
    unshared = cycle[~cycle["value"].isin(other["value"].unique())].groupby("value")["school"]
    students, schools = unshared.size(), unshared.nunique()
    is_sizeable = (students >= max(LEAST_SHARE * len(cycle), LEAST_STUDENTS)) & (schools >= LEAST_SCHOOLS)
    shares_none = students.sum() == len(cycle)
    return [f"'{columns.code(value)}'" for value in students.index[is_sizeable | shares_none]]
