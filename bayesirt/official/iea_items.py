"""Which columns of a TIMSS or PIRLS achievement file are items, and their scores."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from bayesirt.data.scoring import NOT_REACHED
from bayesirt.official.credit import credit_by_label, meaning
from bayesirt.official.imported import DOMAINS
from bayesirt.official.sources import Source

# One item is M052024 up to 2015, and then MP52024 on paper and ME52024 on computer. MQ71R03 and MN11001 have no twins.
_TIMSS = re.compile(r"(?P<subject>[MSP])(?P<version>[0A-Z])(?P<number>\d\d[0-9A-Z]\d\d)(?P<part>[A-Z]*)")
# One item is R031M17C or R31M17C up to 2016, with its format last, and then RP31M17 and RE31M17. ePIRLS has E041R01.
_PIRLS = re.compile(r"(?P<version>R[PE0]?|L|E0?)(?P<passage>\d\d[A-Z])(?P<number>\d\d)(?P<part>[A-Z]*)")


class Name(NamedTuple):
    """`stem` is the question, to which a part adds letters. `link` is the same in every mode and cycle."""

    domain: str
    unit: str
    stem: str
    link: str
    on_paper: bool


def parse_name(name: str) -> Name | None:
    if match := _TIMSS.fullmatch(name):
        subject, version, number, part = match.groups()
        stem = subject + ("" if version in "0PE" else version) + number
        unit = name.removesuffix(part)
        return Name(DOMAINS[subject], unit, stem, stem + part.removesuffix("Z"), on_paper=version not in "EQ")
    if match := _PIRLS.fullmatch(name):
        version, passage, number, part = match.groups()
        if version not in ("RP", "RE", "E0"):
            part = re.sub("^[MC]", "", part)
        unit = version[0] + passage
        on_paper = version not in ("RE", "E", "E0")
        return Name("reading", unit, unit + number, unit + number + part.removesuffix("Z"), on_paper)
    return None


def item_columns(source: Source, information: pd.DataFrame) -> pd.DataFrame:
    """Every column that could be an item, with the `reason` why it is none. `information` is the IEA's, by item."""
    rows = []
    for name, label in source.labels.items():
        has_code = NOT_REACHED in map(meaning, source.values.get(name, {}).values())
        parsed, reason = parse_name(name), ""
        if "_" in name and parse_name(name.split("_")[0]):
            reason = "no score, but a time or a count"
        elif "NONRESPONSE IND" in label.upper().replace("-", ""):
            reason = "a non-response indicator"
        elif not (parsed or has_code):
            continue
        elif "(EXCLUDED)" in label.upper():
            reason = "the IEA excluded it from scaling"
        elif not parsed and name[0] in "MRS" and "_" not in name:
            parsed = Name(DOMAINS[name[0]], name, name, name, on_paper=True)
        elif not parsed:
            reason = "its name is not that of a test item"
        rows.append({"item": name, "label": label, "reason": reason} | (parsed._asdict() if parsed else {}))
    listed = pd.DataFrame(rows, columns=["item", "label", "reason", *Name._fields]).set_index("item", drop=False)
    for _, family in listed.dropna(subset="stem").groupby(["stem", "on_paper"]):
        if len(family) > 1:
            for whole, parts in _parts_by_name(family).items():
                listed.loc[parts, "reason"] = f"part of {whole}"
    is_scaled = information["is_scaled"].reindex(listed.index)
    listed.loc[is_scaled.eq(True), "reason"] = ""
    listed.loc[is_scaled.eq(False) & (listed["reason"] == ""), "reason"] = "the item information says it is not scaled"
    return listed.reset_index(drop=True)


def _parts_by_name(family: pd.DataFrame) -> dict[str, list[str]]:
    """A whole is named as its parts are, without their last letter or with a Z in its place."""
    links = family["link"]
    return {
        whole: [part for part, part_link in links.items() if part_link.startswith(link) and part_link != link]
        for whole, link in links.items()
    }


class Credit(NamedTuple):
    """What each code earns, and whether the codes are a multiple-choice item's options."""

    by_code: dict[str, int]
    is_multiple_choice: bool = False


def item_credit(label: str, values: Mapping[str, str], key: str = "") -> Credit:
    """Multiple choice has a starred option, or its key in the item's label or the item information.

    A constructed response's first digit is its score, and from 7 on it is wrong. Its labels' words vary, and are not used.
    """
    meanings = {value: meaning(text) for value, text in values.items()}
    missing = {value: score for value, score in meanings.items() if score is not None and score < 0}
    valid = {value: text.strip() for value, text in values.items() if value not in missing}
    if any(text.endswith("*") for text in valid.values()):
        return Credit(missing | {value: int(text.endswith("*")) for value, text in valid.items()}, True)
    if any(len(value) == 2 for value in missing) and any(len(value) == 2 and value[0] in "123" for value in valid):
        return Credit({str(value): value // 10 if value < 40 else 0 for value in range(10, 91)} | missing)
    if "0" in valid and set(valid) <= {"0", "1", "2", "3", "7"}:
        return Credit({value: 0 if value == "7" else int(value) for value in valid} | missing)
    key_in_label = "".join(re.findall(r"\(([A-F])\)\s*$", label))
    key = key_in_label or key
    if key:
        return Credit({str(value): int(value == " ABCDEF".index(key)) for value in range(1, 8)} | missing, True)
    return Credit(credit_by_label(values))


def top_score(credit: Mapping[str, int], values: Mapping[str, str]) -> int:
    """The highest that a labelled code earns. A small sample may not reach it."""
    return max(1, *(credit.get(value, 0) for value in values), 0)
