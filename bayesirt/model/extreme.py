"""Categories whose students all have a zero score, or all a perfect one. No finite effect fits them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesirt.errors import FitError
from bayesirt.model.regression import Use, Variable
from bayesirt.model.responses import ScoredResponses

# Joined to a category of n, m such students move its mean by about m / sqrt(n) of its SE. Three are always let in.
FEW, MOST_SHIFT = 3, 1 / 6


def is_extreme(responses: ScoredResponses, rows: np.ndarray) -> bool:
    """Whether some students' answers are all wrong, or all right."""
    return abs(int(responses.extreme[rows].sum())) == len(rows)


def without_extreme_categories(
    variable: Variable, responses: ScoredResponses, rows: np.ndarray
) -> tuple[Variable, list[str]]:
    """The variable with such categories joined to the largest one, in one country and cycle; and a note on each."""
    students, weight = responses.students[rows], responses.weight[rows]
    values = variable.values[students]
    if values.dtype != object and not np.isin(np.nan_to_num(values), (0, 1)).all():
        # A number's only category with an effect is the missing one.
        values = np.where(np.isnan(values), np.nan, np.nanmedian(values))
    category, labels = pd.factorize(values, use_na_sentinel=False)
    totals = np.bincount(category, weight)
    largest, notes = totals.argmax(), []
    cycle = f"{variable.cycle_names[responses.cycle[rows[0]]]} " if variable.cycle_names else ""
    for number, label in enumerate(labels):
        members = np.flatnonzero(category == number)
        if len(labels) == 1 or not is_extreme(responses, rows[members]):
            continue
        is_missing = pd.isna(label) or label == ""
        name = f"'{variable.name}' missing" if is_missing else f"'{variable.name}' = {cycle}{label}"
        shift = totals[number] / np.sqrt(totals[largest])  # weights average 1
        would_distort = len(members) > FEW and shift > MOST_SHIFT and variable.use is not Use.NUISANCE
        if number == largest or would_distort:
            country = responses.data.countries[responses.country[rows[0]]]
            raise FitError(
                f"All {len(members)} students with {name} in {country} have a zero score, or all a perfect one, so no "
                "model can place them. Check that they took the test, or merge the category."
            )
        joined = variable.values.copy()
        joined[students[members]] = labels[largest]
        variable = replace(variable, values=joined)
        notes.append(
            f"the students with {name} have only zero or only perfect scores, so they get no effect of their own"
        )
    return variable, notes
