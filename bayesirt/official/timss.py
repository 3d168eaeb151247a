"""TIMSS and PIRLS: one achievement file a country, which holds everything."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesirt.data import columns
from bayesirt.data.scoring import NOT_GIVEN, NOT_REACHED
from bayesirt.errors import InputError, listing
from bayesirt.official.credit import credit_by_label, meaning, scored
from bayesirt.official.imported import DOMAINS, Imported, Selection
from bayesirt.official.sources import Source
from bayesirt.progress import Advance

_FILE = re.compile(
    r"(?P<population>[abmp])sa(?P<country>[a-z0-9]{3})(?P<study>[mbr])(?P<number>[1-9])\.\w+", re.IGNORECASE
)
_PLAUSIBLE = {"mathematics": "?SMMAT0?", "science": "?SSSCI0?", "reading": "?SRREA0?"}
# The first cycle, the years between cycles, and the first that has two replicates for each zone.
_SERIES = {"m": ("TIMSS", 1995, 4, 2015), "b": ("TIMSS", 1995, 4, 2015), "r": ("PIRLS", 2001, 5, 2016)}
_KEYS = {"IDSCHOOL": "school", "IDSTUD": "student", "IDBOOK": "booklet"}
_DESIGN = ("TOTWGT", "JKZONE", "JKREP")


def iea_cycle(source: Source) -> tuple[str, str] | None:
    """The study with its population, and the year."""
    if not (found := _FILE.fullmatch(source.name)):
        return None
    study, first, step, _ = _SERIES[found["study"].lower()]
    population = {"a": "grade 4", "b": "grade 8"}.get(found["population"].lower(), "Advanced")
    return f"{study} {population}", str(first + step * (int(found["number"]) - 1))


def _credit(label: str, values: dict[str, str]) -> dict[str, int]:
    """Multiple choice has a starred option, or its key in the item's label. A two-digit code's first digit is its score."""
    missing = {value: score for value, text in values.items() if (score := meaning(text)) is not None and score < 0}
    valid = {value: text.strip() for value, text in values.items() if value not in missing}
    if any(text.endswith("*") for text in valid.values()):
        return missing | {value: int(text.endswith("*")) for value, text in valid.items()}
    if any(len(value) == 2 for value in missing) and any(len(value) == 2 and value[0] in "123" for value in valid):
        return {str(value): value // 10 * (value < 40) for value in range(10, 91)} | missing
    if key := re.search(r"\(([A-E])\)\s*$", label):
        return {str(value): int(value == " ABCDE".index(key[1])) for value in range(1, 8)} | missing
    return credit_by_label(values)


def _items(source: Source, letters: str) -> dict[str, dict[str, int]]:
    """An item has a code for not reached. A derived item replaces its parts."""
    names = [
        name
        for name, values in source.values.items()
        if name[0] in letters
        and NOT_REACHED in map(meaning, values.values())
        and not re.search(r"\(EXCLUDED\)|NONRESPONSE IND", source.labels[name].upper())
    ]
    derived = tuple(name for name, label in source.labels.items() if "(DERIVED)" in label.upper())
    whole = [name for name in names if not any(name.startswith(other) and name != other for other in derived)]
    return {name: _credit(source.labels[name], source.values[name]) for name in whole}


def _country(source: Source, selection: Selection) -> tuple[pd.DataFrame, pd.DataFrame]:
    if lacking := [name for name in (*_KEYS, *_DESIGN) if name not in source.labels]:
        raise InputError(f"{source.name} has no column {listing(lacking)}, so it is no achievement file.")
    credit = _items(source, selection.letters)
    plausible = [name for name in source.labels if re.fullmatch("|".join(_PLAUSIBLE.values()).replace("?", "."), name)]
    others = [name for name in ("ITSEX", "ASDAGE", "BSDAGE", "ITASSESS") if name in source.labels]
    found = dict(source.read([*_KEYS, *_DESIGN, *plausible, *others, *credit]))
    students = {"country": source.name[3:6].upper()} | {key: columns.labels(found[name]) for name, key in _KEYS.items()}
    for name in (*_DESIGN, *plausible, *others):
        values = columns.numbers(found[name])
        values = np.where(np.isnan(values), np.nan, values)  # R's NA is a signalling NaN
        values = np.where(
            np.isin(values, [float(own) for own in source.missing.get(name, ())]) & (name not in _DESIGN),
            np.nan,
            values,
        )
        if name == "ITSEX":
            students["female"] = np.where(np.isin(values, (1, 2)), values == 1, np.nan)
        elif name == "ITASSESS":
            students["mode"] = np.where(values == 1, "computer", "paper")
        else:
            students["age_months" if name.endswith("DAGE") else name] = values * (12 if name.endswith("DAGE") else 1)
    scores = {item: scored(found[item], own, source.name) for item, own in credit.items()}
    return pd.DataFrame(students), pd.DataFrame({item: own for item, own in scores.items() if (own != NOT_GIVEN).any()})


def import_iea(study: str, year: str, sources: Sequence[Source], selection: Selection, advance: Advance) -> Imported:
    read: list[tuple[pd.DataFrame, pd.DataFrame]] = []
    for source in sources:
        advance(f"Scoring {source.name}", len(read), len(sources))
        read.append(_country(source, selection))
    students = pd.concat([own for own, _ in read], ignore_index=True)
    if students.duplicated(["country", "student"]).any():
        raise InputError(f"Some country's file is given twice among {listing(source.name for source in sources)}.")
    names = list(dict.fromkeys(item for _, own in read for item in own))
    if not names:
        raise InputError(f"The {study} files have no answers in the chosen domain.")
    scores = np.vstack(
        [own.reindex(range(len(people)), columns=names, fill_value=NOT_GIVEN).to_numpy(np.int8) for people, own in read]
    )
    items = pd.DataFrame(
        {
            "item": names,
            "unit": [re.sub(r"(?<=\d)[A-Z]+$", "", name) for name in names],
            "domain": [DOMAINS[name[0]] for name in names],
        }
    )
    items = items.assign(top=scores.max(axis=0), link=items["item"])
    both_halves = int(year) >= next(first for name, _, _, first in _SERIES.values() if study.startswith(name))
    keys = {
        "weight": "TOTWGT",
        "jk_zone": "JKZONE",
        "jk_rep": "JKREP",
        "replicate_method": "jk2-full" if both_halves else "jk2-half",
    }
    match = {
        domain: pattern
        for domain, pattern in _PLAUSIBLE.items()
        if students.columns.str.fullmatch(pattern.replace("?", ".")).any()
    }
    # In 2023 the official means are far nearer to ours with not-reached answers left out than scored wrong.
    rules = {"model": "2PL", "dif": "none", "missing": "omitted-wrong" if int(year) >= 2023 else "all-wrong"}
    cycle = Imported(year, f"{study} {year}, by the IEA", students, items, scores, keys, rules, match)
    cycle.select(selection)
    return cycle
