"""Which columns of a PISA response file are test items, and their scores."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from bayesirt.data.scoring import NOT_GIVEN, NOT_REACHED, OMITTED
from bayesirt.errors import InputError
from bayesirt.official.credit import credit_by_label, meaning, scored
from bayesirt.official.imported import DOMAINS, table
from bayesirt.official.sources import Source

_NAME = re.compile(r"(?P<mode>[CDP]?)(?P<unit>[MRS][0-9A-Z]{3,4})Q(?P<question>\d+)(?P<suffix>[A-Z]{0,3})")
_KINDS = {
    "(Scored Response)": "S",
    "(Coded Response)": "C",
    "(Paper Scored Response)": "",
    "(Coded Paper Response)": "",
}
READING_FLUENCY = "R590"


def item_columns(source: Source, cycle: int, letters: str = "MRS") -> pd.DataFrame:
    """With each item's unit, domain, whether it is on paper, and the `link` name that other modes and cycles share."""
    rows = []
    for name, label in source.labels.items():
        found = _NAME.fullmatch(name)
        if not found or found["unit"][0] not in letters or found["unit"] == READING_FLUENCY:
            continue
        suffix, on_paper = found["suffix"], cycle < 2015
        if cycle >= 2015:
            ending = next((own for words, own in _KINDS.items() if label.strip().endswith(words)), None)
            if ending is None or not suffix.endswith(ending) or re.fullmatch("S[A-Z]", suffix):
                continue  # raw answers, timings, and the parts of a scored item
            part, on_paper = suffix.removesuffix(ending or "S"), not ending
        elif suffix.endswith("R") or (str(cycle) not in table("keys") and _earns_nothing(source.values.get(name, {}))):
            continue  # the original response of a recoded item, or a part that earns no credit of its own
        else:
            part = re.sub("[TD]$", "", suffix)
        rows.append(
            (name, found["unit"], DOMAINS[found["unit"][0]], on_paper, f"{found['unit']}Q{found['question']:0>2}", part)
        )
    items = pd.DataFrame(rows, columns=["item", "unit", "domain", "on_paper", "question", "part"])
    # A part letter can come and go between cycles, so it counts only where a question has several items.
    several = items.duplicated(["on_paper", "question"], keep=False)
    return items.assign(link=items["question"].where(~several, items["question"] + items["part"])).drop(
        columns=["question", "part"]
    )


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
    if unkeyed := [item for item in items if max(credit.get(item, {}).values(), default=0) < 1]:
        raise InputError(f"{source.name}: nothing says which codes of {', '.join(unkeyed[:8])} earn credit.")
    if cycle < 2015:
        # The fixed-width files use these codes alike for all items, and do not always label them.
        usual = {"7": NOT_GIVEN, "8": 0, "9": OMITTED, "r": NOT_REACHED}
        return {item: usual | credit[item] for item in items}
    return {item: credit[item] for item in items}


def settle_doubtful_keys(source: Source, cycle: int, items: list[str], scores: np.ndarray) -> list[str]:
    """Score each item whose printed key may be reversed by the key under which it goes better with the other items."""
    doubtful = {item: key for item, key in table("keys")["doubtful"].get(str(cycle), {}).items() if item in items}
    if not doubtful:
        return []
    others = scores[:, ~np.isin(items, list(doubtful))]
    ability, notes = (others > 0).sum(axis=1) / np.maximum((others != NOT_GIVEN).sum(axis=1), 1), []
    for item, column in source.read(list(doubtful)):
        printed, other = scores[:, items.index(item)], scored(column, _keyed(doubtful[item]), source.name)
        valid = printed >= 0
        if (
            valid.sum() > 1
            and np.cov(other[valid], ability[valid])[0, 1] > np.cov(printed[valid], ability[valid])[0, 1]
        ):
            scores[:, items.index(item)] = other
            notes.append(f"The codebook's key for {item} goes against the other answers, so it was reversed.")
    return notes


def merge_modes(items: pd.DataFrame, scores: np.ndarray) -> tuple[np.ndarray, pd.DataFrame]:
    """Move each paper item's answers to its computer twin's column, if both have one top score.

    Returns which columns remain, and the table of pairs.
    """
    numbered = items.reset_index()
    pairs = numbered[~items["on_paper"]].merge(numbered[items["on_paper"]], on=["link", "top"], suffixes=("", "_paper"))
    pairs = pairs.drop_duplicates("index", keep=False).drop_duplicates("index_paper", keep=False)
    for computer, paper in zip(pairs["index"], pairs["index_paper"], strict=True):
        scores[:, computer] = np.where(scores[:, paper] != NOT_GIVEN, scores[:, paper], scores[:, computer])
    return ~numbered["index"].isin(pairs["index_paper"]).to_numpy(), pairs[["item", "item_paper"]]
