"""Item columns to scores, with the three kinds of missing answer kept apart."""

import numpy as np
import pandas as pd

from bayesirt.data.columns import EMPTY, code
from bayesirt.data.settings import DataSettings
from bayesirt.errors import InputError, listing

NOT_GIVEN, OMITTED, NOT_REACHED = -1, -2, -3
TOP_SCORE = 19
_DECLARE = "If it marks a missing answer, list it under 'omitted' or 'not_reached'"


def score_items(frame: pd.DataFrame, settings: DataSettings) -> np.ndarray:
    """Scores by student and item, from a frame of item columns."""
    omitted = {code(value).casefold() for value in settings.omitted}
    not_reached = {code(value).casefold() for value in settings.not_reached}
    if both := omitted & not_reached:
        raise InputError(f"The code {listing(sorted(both))} is listed under both 'omitted' and 'not_reached'.")
    meaning = dict.fromkeys(EMPTY, NOT_GIVEN) | {str(score): score for score in range(TOP_SCORE + 1)}
    meaning |= {"false": 0, "true": 1} | dict.fromkeys(omitted, OMITTED) | dict.fromkeys(not_reached, NOT_REACHED)
    scores = np.empty(frame.shape, np.int8, order="F")
    for place, (item, column) in enumerate(frame.items()):
        index, values = pd.factorize(column)
        codes = [code(value).casefold() for value in values]
        for value, text in zip(values, codes, strict=True):
            if text not in meaning:
                raise InputError(
                    f"Item '{item}' has the value '{value}' (data row {column.index[column == value][0]}), which is "
                    f"no score: scores go up to {TOP_SCORE}. {_DECLARE}; if it is a raw answer, score the item first."
                )
        table = np.array([meaning[text] for text in codes] + [NOT_GIVEN], np.int8)
        _check_scores(str(item), np.unique(table[table >= 0]))
        if settings.partial_credit == "top-only" and table.max() > 1:
            table = np.where(table >= 0, table == table.max(), table)
        scores[:, place] = table[index]
    return scores


def _check_scores(item: str, seen: np.ndarray) -> None:
    if len(seen) > 1 and seen[0] > 0 and seen[0] + len(seen) - 1 == seen[-1]:
        raise InputError(
            f"Item '{item}' has the scores {listing(seen)} and no 0. Scores must start at 0: these may be raw "
            "answers, or coded from 1. Recode the item, or list it under 'exclude'."
        )
    gaps = np.flatnonzero(np.diff(seen, prepend=0) > 1)
    if len(gaps):
        raise InputError(
            f"Item '{item}' has the scores {listing(seen)}, with a gap before {seen[gaps[0]]}. {_DECLARE}; "
            "otherwise recode the item as 0, 1, 2, ..."
        )
