"""`where`: choosing students by their background columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesirt.data import columns
from bayesirt.data.missing_codes import missing_code
from bayesirt.data.settings import as_list
from bayesirt.errors import InputError, unknown

COMPARISONS = {"min": np.greater_equal, "max": np.less_equal}
NOT = "not"


def meets_conditions(background: pd.DataFrame, tables: Sequence[Mapping[str, Any]], *, whole: bool) -> np.ndarray:
    """Which students meet every condition of every table. A student with an empty cell meets only one that lists "".

    Unless the data are the `whole` study, a condition may list values that they lack.
    """
    is_chosen = np.ones(len(background), bool)
    for table in tables:
        for name, condition in table.items():
            column = background[columns.find(name, background, "column in 'where'")]
            if isinstance(condition, Mapping | list | tuple) and not condition:
                raise InputError(f"In 'where', the condition on '{name}' is empty.")
            if isinstance(condition, Mapping):
                is_chosen &= _meets_comparisons(column, condition, whole=whole)
            else:
                is_chosen &= _is_among(column, condition, whole=whole)
    return is_chosen


def _meets_comparisons(column: pd.Series, condition: Mapping[str, Any], *, whole: bool) -> np.ndarray:
    is_chosen = np.ones(len(column), bool)
    for key, value in condition.items():
        if key == NOT:
            is_chosen &= ~_is_among(column, value, whole=whole) & (columns.labels(column) != "")
        elif key not in COMPARISONS:
            raise unknown(f"condition on '{column.name}' in 'where'", key, [*COMPARISONS, NOT])
        elif not isinstance(value, int | float | np.number):
            raise InputError(f"In 'where', the '{key}' of '{column.name}' must be a number, not {value!r}.")
        else:
            is_chosen &= COMPARISONS[key](_numbers(column), value)
    return is_chosen


def _numbers(column: pd.Series) -> np.ndarray:
    values = columns.numbers(column)
    if (code := missing_code(values)) is not None:
        raise InputError(
            f"In 'where', '{column.name}' has the value {code:.0f}, far from all others, which looks like a code for "
            "missing. Empty those cells, or list the values to keep."
        )
    return values


def _is_among(column: pd.Series, values: Any, *, whole: bool) -> np.ndarray:
    wanted = [columns.code(value).casefold() for value in np.atleast_1d(np.array(as_list(values), object))]
    index, labels = pd.factorize(columns.labels(column))
    present = [label.casefold() for label in labels]
    absent = [value for value in wanted if value and value not in present]
    if absent and (whole or len(absent) == len(wanted)):
        raise unknown(f"value of '{column.name}' in 'where'", absent[0], sorted(filter(None, labels)))
    return np.isin(present, wanted)[index]
