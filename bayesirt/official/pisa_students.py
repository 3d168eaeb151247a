"""PISA's student files: weights, plausible values and background, joined to the responses."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesirt.data import columns
from bayesirt.errors import InputError, listing
from bayesirt.official.imported import Imported, table
from bayesirt.official.sources import Source

WEIGHT = "W_FSTUWT"
PLAUSIBLE = {"mathematics": "MATH", "reading": "READ", "science": "SCIE"}
ESCS: dict[str, Any] = {"column": "ESCS", "missing": 95}
KEYS = ["country", "school", "student"]


def key_columns(cycle: int) -> dict[str, str]:
    names = ("CNT", "CNTSCHID", "CNTSTUID") if cycle >= 2015 else ("CNT", "SCHOOLID", "STIDSTD")
    return dict(zip(names, KEYS, strict=True))


def student_keys(source: Source, found: dict[str, pd.Series], cycle: int) -> pd.DataFrame:
    names = key_columns(cycle)
    if lacking := [name for name in names if name not in found]:
        raise InputError(f"{source.name} has no column {listing(lacking)}, by which PISA {cycle}'s files are joined.")
    keys = pd.DataFrame({key: columns.labels(found[name], verbatim=key == "country") for name, key in names.items()})
    if keys.duplicated().any():
        raise InputError(f"{source.name} lists the student {' '.join(keys[keys.duplicated()].iloc[0])} twice.")
    return keys


def is_student_file(source: Source) -> bool:
    return "CNT" in source.labels and (WEIGHT in source.labels or "PV1READ" in source.labels)


def _student_file(source: Source, cycle: int, students: pd.DataFrame, wanted: Callable[[str], Any]) -> pd.DataFrame:
    """Some columns of a student file, in the order of the responses. It has none if it holds none of the students."""
    file_columns = dict(source.read([name for name in source.labels if name in key_columns(cycle) or wanted(name)]))
    keys = student_keys(source, file_columns, cycle)
    if keys["country"].nunique() == students["country"].nunique() == 1 and len(keys["country"][0]) > 3:
        keys["country"] = students["country"][0]  # a table of one country may give its name in place of its code
    rows = pd.MultiIndex.from_frame(keys).get_indexer(pd.MultiIndex.from_frame(students[KEYS]))
    if (rows < 0).all():
        return pd.DataFrame()
    return pd.DataFrame(
        {name: column.reindex(rows).reset_index(drop=True) for name, column in file_columns.items() if wanted(name)}
    )


def _numbers(source: Source, column: pd.Series, missing: float) -> np.ndarray:
    values = source.numbers(column)
    return np.where(values >= missing, np.nan, values)


def _flag(column: pd.Series, yes: str, missing: float) -> np.ndarray:
    """1 where a code, or its label in a table of labels, matches; NaN where it is missing."""
    text = pd.Series(columns.labels(column)).str.casefold()
    has_missing_label = text.str.fullmatch(r"|miss\w*|invalid|n/a|no response")
    has_missing_code = pd.to_numeric(text, errors="coerce") >= missing
    return np.where(has_missing_label | has_missing_code, np.nan, text.str.fullmatch(yes))


def _background(source: Source, cycle: Imported, facts: dict[str, Any]) -> dict[str, np.ndarray]:
    named = {facts["female"], "UH", "ESCS", *(facts[key]["column"] for key in ("language", "age", "hisei"))}
    values = "|".join(PLAUSIBLE[domain] for domain in cycle.items["domain"].unique())
    pattern = re.compile(rf"{WEIGHT}|W_FSTU?R(WT)?\d+|PV\d+({values})")
    raw = _student_file(source, int(cycle.cycle), cycle.students, lambda name: name in named or pattern.fullmatch(name))
    background: dict[str, np.ndarray] = {}
    if facts["female"] in raw:
        background["female"] = _flag(raw[facts["female"]], "1|female", 3)
    language = facts["language"]
    if language["column"] in raw:
        speaks_test_language = _flag(raw[language["column"]], "1|language of (the )?test", language["missing"])
        background["other_language"] = 1 - speaks_test_language
    for name, variable in {"age_months": facts["age"], "hisei": facts["hisei"], "escs": ESCS}.items():
        if variable["column"] in raw:
            in_file_units = _numbers(source, raw[variable["column"]], variable["missing"])
            background[name] = in_file_units * variable.get("months", 1)
    if "UH" in raw:
        cycle.students.loc[columns.labels(raw["UH"]) == "1", "booklet"] = "UH"
    for name in filter(pattern.fullmatch, list(raw)):
        column = raw.pop(name)
        numbers = _numbers(source, column, 9997) if name.startswith("PV") else columns.numbers(column)
        background[name] = numbers if name == WEIGHT else numbers.astype(np.float32)
    return background


def add_background(cycle: Imported, sources: Sequence[Source], facts: dict[str, Any]) -> None:
    """From the main student file. Supplementary ones come after it, and replace its values where they have any."""
    year, domains = int(cycle.cycle), cycle.items["domain"].unique()
    by_domain = {
        domain: source
        for domain, word in facts.get("domain_files", {}).items()
        for source in sources
        if word in source.name.lower()
    }
    general = [by_domain.get("reading", sources[0])] if by_domain else sources
    background: dict[str, np.ndarray] = {}
    for source in general:
        for name, values in _background(source, cycle, facts).items():
            background[name] = np.where(np.isnan(values), background[name], values) if name in background else values
    names = listing(source.name for source in general)
    if WEIGHT not in background:
        raise InputError(
            f"{names} holds no weights of the students who have responses. Check that the files are of one cycle."
        )
    for domain, source in by_domain.items():
        if domain in domains and source not in general:
            wanted = re.compile(rf"{WEIGHT}|PV\d+{PLAUSIBLE[domain]}")
            domain_columns = _student_file(source, year, cycle.students, wanted.fullmatch)
            if domain_columns.empty:
                raise InputError(f"{source.name} holds none of the students who have responses.")
            background[f"weight_{domain}"] = columns.numbers(domain_columns.pop(WEIGHT))
            background |= {name: _numbers(source, column, 9997) for name, column in domain_columns.items()}
            cycle.keys.setdefault("domain_weights", {})[domain] = f"weight_{domain}"
    cycle.students = cycle.students.join(pd.DataFrame(background))
    for name in cycle.keys.get("domain_weights", {}).values():
        # A student who is not in a domain's file, though the country is, is not of that domain's sample.
        has_file = cycle.students[name].groupby(cycle.students["country"]).transform("count") > 0
        cycle.students[name] = cycle.students[name].mask(has_file & cycle.students[name].isna(), 0.0)
    cycle.match = {domain: f"PV*{PLAUSIBLE[domain]}" for domain in domains if f"PV1{PLAUSIBLE[domain]}" in background}
    cycle.keep_students(np.isfinite(background[WEIGHT]), f"who are not in {names}")


def add_escs_trend(cycle: Imported, source: Source) -> None:
    """The OECD's ESCS of earlier cycles on the 2022 scale. Its identifiers may lack the country's prefix."""
    facts = table("cycles")[cycle.cycle]
    if "escs_trend_cycle" not in facts:
        if cycle.cycle == "2022" and "escs" in cycle.students:
            cycle.students["escs_trend"] = cycle.students["escs"]
        return
    names = ["CYCLE", "CNT", "SCHOOLID", "STUDENTID", "ESCS_TREND"]
    if lacking := [name for name in names if name not in source.labels]:
        raise InputError(f"{source.name} has no column {listing(lacking)}.")
    trend = pd.DataFrame(dict(source.read(names)))
    trend = trend[np.isin(columns.numbers(trend["CYCLE"]), (facts["escs_trend_cycle"], int(cycle.cycle)))]

    def keys(country: pd.Series, *numbers: pd.Series) -> pd.MultiIndex:
        without_prefix = [columns.numbers(identifier) % 100_000 for identifier in numbers]
        return pd.MultiIndex.from_arrays([country.to_numpy(object), *without_prefix])

    values = pd.Series(columns.numbers(trend["ESCS_TREND"]), keys(trend["CNT"], trend["SCHOOLID"], trend["STUDENTID"]))
    unambiguous = values[~values.index.duplicated(keep=False)]
    joined = unambiguous.reindex(keys(*(cycle.students[name] for name in KEYS)))
    if joined.isna().all():
        raise InputError(f"{source.name} holds none of the students of PISA {cycle.cycle}.")
    cycle.students["escs_trend"] = joined.to_numpy()
    cycle.notes.append(f"escs_trend was found for {joined.notna().mean():.1%} of the students.")
