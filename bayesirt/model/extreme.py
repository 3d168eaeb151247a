"""Categories whose students all have a zero score, or all a perfect one. No finite effect fits them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesirt.errors import FitError
from bayesirt.model.regression import Variable
from bayesirt.model.version import Version

# Joined to a category of n, m such students move its mean by about m / sqrt(n) of its SE. Three are always let in.
FEW, MOST_SHIFT = 3, 1 / 6
JOINED = "have only zero or only perfect scores, so they get no effect of their own"


def is_extreme(version: Version, rows: np.ndarray) -> bool:
    """Whether some students' answers are all wrong, or all right."""
    return abs(int(version.extreme[rows].sum())) == len(rows)


def without_extreme_categories(variable: Variable, version: Version, rows: np.ndarray) -> tuple[Variable, list[str]]:
    """The variable with such categories joined to the largest one, in one country and cycle; and a note on each."""
    students, weight = version.students[rows], version.weight[rows]
    values = variable.values[students]
    is_numeric = values.dtype != object and not np.isin(np.nan_to_num(values), (0, 1)).all()
    # A number's only category with an effect of its own is the missing one.
    values = np.where(np.isnan(values), np.nan, np.nanmedian(values)) if is_numeric else values
    category, labels = pd.factorize(values, use_na_sentinel=False)
    totals = np.bincount(category, weight)
    largest, notes = totals.argmax(), []
    for place, label in enumerate(labels):
        members = np.flatnonzero(category == place)
        if len(labels) == 1 or not is_extreme(version, rows[members]):
            continue
        name = f"'{variable.name}' missing" if pd.isna(label) or label == "" else f"'{variable.name}' = {label}"
        name = name.expandtabs(1)  # a trend's labels hold their cycle
        shift = totals[place] / np.sqrt(totals[largest])  # weights average 1
        if place == largest or (len(members) > FEW and shift > MOST_SHIFT and variable.is_reported):
            raise FitError(
                f"All {len(members)} students with {name} in {version.data.countries[version.country[rows[0]]]} have a zero score, or "
                "all a perfect one, so no model can place them. Check that they took the test, or merge the category."
            )
        joined = variable.values.copy()
        joined[students[members]] = labels[largest]
        variable = replace(variable, values=joined)
        notes.append(f"the students with {name} {JOINED}")
    return variable, notes
