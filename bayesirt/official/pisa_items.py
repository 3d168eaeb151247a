"""Which columns of a PISA response file are test items, and their scores."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from bayesirt.data.scoring import NOT_GIVEN, NOT_REACHED, OMITTED
from bayesirt.errors import InputError, listing
from bayesirt.official.credit import credit_by_label, meaning, scored
from bayesirt.official.imported import DOMAINS, table
from bayesirt.official.sources import Source

# CM033Q01S and R219Q01E; and on paper in 2022, PM604P505A, PR302PC02S, PR930D004S and PRPML003.
_NAME = re.compile(
    r"(?P<mode>[CDP]?)(?P<unit>[MRSGFX][0-9A-Z]{3,4}(?=Q\d)|[MRS]\d{3}(?=[PD]C?\d)|RPMB?L)"
    r"(?P<letters>Q|PC?|D|)(?P<number>\d+)(?P<suffix>[A-Z]{0,3})"
)
_RESEMBLES_AN_ITEM = re.compile(r"[CDP]?[MRSGFX]\d[0-9A-Z]{2,3}[QR]\w+")
_SCORE_LABEL = re.compile(r"\((Paper )?Scored Response\)$|\(Coded (Paper )?Response\)$")
READING_FLUENCY = "R590"
# From 2015 the files also hold the four fields of a form that together give R219Q01. Its part E is an item.
_FIELDS_OF_R219Q01 = ("R219Q01A", "R219Q01B", "R219Q01C", "R219Q01D")
_COLUMNS = ["item", "label", "reason", "unit", "domain", "on_paper", "question", "part"]


def item_columns(source: Source, cycle: int) -> pd.DataFrame:
    """Every column that could be an item, with the `reason` why it is none.

    An item has its unit, its domain, whether it is on paper, and the `link` name that other modes and cycles share.
    """
    rows = []
    for name, label in source.labels.items():
        values = source.values.get(name, {})
        if match := _NAME.fullmatch(name):
            rows.append({"item": name, "label": label} | _described(match, label.strip(), values, cycle))
        elif _gives_credit(values) or _RESEMBLES_AN_ITEM.fullmatch(name):
            rows.append({"item": name, "label": label, "reason": "its name is not that of a test item"})
    listed = pd.DataFrame(rows, columns=_COLUMNS)
    items = listed[listed["reason"] == ""]
    # A part letter can come and go between cycles, so it counts only where a question has several items.
    has_letter = items.duplicated(["on_paper", "question"], keep=False)
    if cycle >= 2022:
        # The new paper test marks with A the items that it adapted, which are not their namesakes.
        has_letter |= items["item"].str.startswith("P") & (items["part"] == "A")
    link = items["question"] + items["part"].where(has_letter, "")
    return listed.assign(link=link).drop(columns=["question", "part"])


def _described(name: re.Match[str], label: str, values: Mapping[str, str], cycle: int) -> dict[str, object]:
    unit, suffix = name["unit"], name["suffix"]
    question = f"{unit}{name['letters']}{name['number']:0>2}"
    on_paper = cycle < 2015 or name["mode"] not in ("C", "D")
    if cycle < 2015:
        part = re.sub("[TD]$", "", suffix)
        if suffix.endswith("R"):
            return {"reason": "the original response of a recoded item"}
        if str(cycle) not in table("keys") and _earns_nothing(values):
            return {"reason": "none of its codes earns credit"}
    else:
        if "(Raw" in label or not (_SCORE_LABEL.search(label) or _gives_credit(values)):
            return {"reason": "no score, but a raw answer, a time or a count"}
        if re.fullmatch("S[A-Z]", suffix):
            return {"reason": f"part of {question}"}
        part = suffix.removesuffix("S") if on_paper else re.sub("[SC]$", "", suffix)
        if question + part in _FIELDS_OF_R219Q01:
            return {"reason": f"part of {question}"}
    if unit[0] not in "MRS":
        return {"reason": "of a domain that is not imported"}
    if unit == READING_FLUENCY:
        return {"reason": "the reading fluency task, which is no reading text"}
    where = {"unit": unit, "domain": DOMAINS[unit[0]], "on_paper": on_paper}
    return {"reason": "", "question": question, "part": part} | where


def _gives_credit(values: Mapping[str, str]) -> bool:
    return any("full credit" in label.casefold() for label in values.values())


def is_scored_file(source: Source) -> bool:
    """Up to 2012 the OECD also gives a file of scores, in which omitted is 0 and every item's labels go up to 2 or 3."""
    return any(re.match(r"score.0", labels.get("0", ""), re.IGNORECASE) for labels in source.values.values())


def _earns_nothing(labels: Mapping[str, str]) -> bool:
    valid = {score for score in map(meaning, labels.values()) if score is None or score >= 0}
    return valid == {0}


def _keyed(key: str) -> dict[str, int]:
    full, partial = (codes.split() for codes in key.split("/"))
    credit = dict.fromkeys("012345678", 0) | {"9": OMITTED, "r": NOT_REACHED, "n": NOT_GIVEN}
    return credit | dict.fromkeys(partial, 1) | dict.fromkeys(full, 2 if partial else 1)


def item_credit(source: Source, cycle: int, items: list[str]) -> dict[str, Mapping[str, int]]:
    """Each item's codes with their scores: from its labels, or in 2000 and 2003 from the table of keys."""
    if str(cycle) not in table("keys"):
        credit = {item: credit_by_label(source.values.get(item, {})) for item in items}
    else:
        credit = {item: _keyed(key) for key, listed in table("keys")[str(cycle)].items() for item in listed.split()}
    if cycle < 2015:
        if unkeyed := [item for item in items if max(credit.get(item, {}).values(), default=0) < 1]:
            raise InputError(f"{source.name}: nothing says which codes of {listing(unkeyed)} earn credit.")
        # The fixed-width files use these codes alike for all items, and do not always label them.
        usual = {"7": NOT_GIVEN, "8": 0, "9": OMITTED, "r": NOT_REACHED}
        return {item: usual | credit[item] for item in items}
    return {item: credit[item] for item in items}


def settle_doubtful_keys(source: Source, cycle: int, items: list[str], scores: np.ndarray) -> list[str]:
    """Score each item whose printed key may be reversed by the key under which it goes better with the other items."""
    doubtful = {item: key for item, key in table("keys")["doubtful"].get(str(cycle), {}).items() if item in items}
    if not doubtful:
        return []
    other_scores = scores[:, ~np.isin(items, list(doubtful))]
    items_given = np.maximum((other_scores != NOT_GIVEN).sum(axis=1), 1)
    share_right = (other_scores > 0).sum(axis=1) / items_given
    notes = []
    for item, column in source.read(list(doubtful)):
        by_printed_key = scores[:, items.index(item)]
        by_reversed_key = scored(column, _keyed(doubtful[item]), source.name)
        valid = by_printed_key >= 0
        if valid.sum() < 2:
            continue
        printed_covariance = np.cov(by_printed_key[valid], share_right[valid])[0, 1]
        reversed_covariance = np.cov(by_reversed_key[valid], share_right[valid])[0, 1]
        if reversed_covariance > printed_covariance:
            scores[:, items.index(item)] = by_reversed_key
            notes.append(f"The codebook's key for {item} goes against the other answers, so it was reversed.")
    return notes
