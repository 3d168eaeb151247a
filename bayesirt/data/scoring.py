"""Item columns to scores, with the three kinds of missing answer kept apart."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesirt.data.columns import EMPTY, code
from bayesirt.data.links import items_seen
from bayesirt.data.settings import DataSettings
from bayesirt.data.tables import is_declared_missing
from bayesirt.errors import InputError, listing

NOT_GIVEN, OMITTED, NOT_REACHED = -1, -2, -3
TOP_SCORE = 19
KINDS = {"not_given": NOT_GIVEN, "omitted": OMITTED, "not_reached": NOT_REACHED}
# Stands in a long table's wide form where a student has no row for an item.
NO_ROW = "(no row)"
# Keeps empty cells that are listed as answers apart from the codes of their kind, for a while.
_EMPTY_SHIFT = -10
_DECLARE = (
    "If it marks a missing answer, list it under 'not_given' (not administered, so never counted), 'omitted' or "
    "'not_reached'"
)


def _listed_codes(settings: DataSettings) -> dict[str, int]:
    keys: dict[str, str] = {}
    for key in KINDS:
        for text in (code(value).casefold() for value in getattr(settings, key)):
            if keys.setdefault(text, key) != key:
                raise InputError(f"The code '{text}' is listed under both '{keys[text]}' and '{key}'.")
    return {text: KINDS[key] for text, key in keys.items()}


def score_items(
    frame: pd.DataFrame,
    settings: DataSettings,
    declared: Mapping[str, list[tuple[Any, Any]]],
    students: xr.Dataset,
) -> np.ndarray:
    """Scores by student and item, from a frame of item columns and the ranges that its file declares missing.

    Where empty cells are listed as answers, an item that is empty throughout a booklet or country was still not given.
    """
    listed = _listed_codes(settings)
    listed |= {text: kind + _EMPTY_SHIFT for text, kind in listed.items() if text in EMPTY and kind != NOT_GIVEN}
    blank = listed.get("", NOT_GIVEN)
    meaning = dict.fromkeys((*EMPTY, "none"), blank) | {str(score): score for score in range(TOP_SCORE + 1)}
    meaning |= {"false": 0, "true": 1, NO_ROW: NOT_GIVEN} | listed
    scores = np.empty(frame.shape, np.int8, order="F")
    seen, has_blanks = {""}, False
    for item_index, (item, column) in enumerate(frame.items()):
        index, values = pd.factorize(column)
        codes = [code(value).casefold() for value in values]
        for value, text in zip(values, codes, strict=True):
            if text not in meaning:
                _refuse_value(column, value)
        score_of_code = np.array([meaning[text] for text in codes] + [blank], np.int8)
        scored = pd.Series(np.asarray(values, object)[score_of_code[:-1] >= 0]).infer_objects()
        undeclared = scored[is_declared_missing(scored, declared.get(str(item), ()))]
        if len(undeclared):
            raise InputError(
                f"Item '{item}' has the code {listing(map(code, undeclared))}, which the file declares missing. "
                f"{_DECLARE}; if it is a score in other items, recode it here."
            )
        _check_scores(str(item), np.unique(score_of_code[score_of_code >= 0]))
        scores[:, item_index] = score_of_code[index]
        seen |= set(codes)
        has_blanks |= bool((index < 0).any())
    absent = [text for text in listed if text in EMPTY and text not in seen and listed[text] != blank]
    if absent and has_blanks:
        raise InputError(
            f"The code '{absent[0].upper()}' is listed, but no item holds it as text: here it cannot be told from an "
            'empty cell. If all empty cells are such answers, list "" in its place; otherwise give them a number.'
        )
    if min(listed.values(), default=0) < NOT_REACHED:
        is_empty = scores < NOT_REACHED
        is_filled = ~is_empty & (scores != NOT_GIVEN)
        scores[is_empty] -= _EMPTY_SHIFT
        for key in ("country", "booklet"):
            sample, names = pd.MultiIndex.from_arrays([students["cycle"].values, students[key].values]).factorize()
            is_empty_throughout = items_seen(sample, is_filled, len(names)) == 0
            scores[is_empty_throughout[sample]] = NOT_GIVEN
    return scores


def _refuse_value(column: pd.Series, value: object) -> None:
    where = f"Item '{column.name}' has the value '{value}' (data row {column.index[column == value][0]})"
    if re.fullmatch(r"\d*[.,]\d+|\d+/\d+", code(value)):
        raise InputError(f"{where}, a fraction. Scores are whole numbers: recode 0, 0.5 and 1 as 0, 1 and 2.")
    raise InputError(
        f"{where}, which is no score: scores go up to {TOP_SCORE}. {_DECLARE}; if it is a raw "
        "answer, score the item first."
    )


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
