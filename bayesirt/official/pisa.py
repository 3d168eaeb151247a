"""PISA: joining a cycle's responses to its student file."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesirt.data import columns
from bayesirt.data.scoring import NOT_GIVEN
from bayesirt.errors import InputError, listing
from bayesirt.official.credit import scored
from bayesirt.official.imported import Imported, Selection, table
from bayesirt.official.pisa_items import item_columns, item_credit, merge_modes, settle_doubtful_keys
from bayesirt.official.positions import booklet_positions
from bayesirt.official.sources import Source
from bayesirt.progress import Advance

WEIGHT = "W_FSTUWT"
PLAUSIBLE = {"mathematics": "MATH", "reading": "READ", "science": "SCIE"}
ESCS: dict[str, Any] = {"column": "ESCS", "missing": 95}
KEYS = ["country", "school", "student"]


def pisa_cycle(source: Source) -> tuple[str, str] | None:
    cycles = table("cycles").items()
    return next(
        (("PISA", cycle) for cycle, own in cycles if re.search(own["files"], source.names, re.IGNORECASE)), None
    )


def _key_columns(cycle: int) -> dict[str, str]:
    return dict(
        zip(("CNT", "CNTSCHID", "CNTSTUID") if cycle >= 2015 else ("CNT", "SCHOOLID", "STIDSTD"), KEYS, strict=True)
    )


def _keys(source: Source, found: dict[str, pd.Series], cycle: int) -> pd.DataFrame:
    names = _key_columns(cycle)
    if lacking := [name for name in names if name not in found]:
        raise InputError(f"{source.name} has no column {listing(lacking)}, by which PISA {cycle}'s files are joined.")
    keys = pd.DataFrame({key: columns.labels(found[name], verbatim=key == "country") for name, key in names.items()})
    if keys.duplicated().any():
        raise InputError(f"{source.name} lists the student {' '.join(keys[keys.duplicated()].iloc[0])} twice.")
    return keys


def _student_file(source: Source, cycle: int, students: pd.DataFrame, wanted: Callable[[str], Any]) -> pd.DataFrame:
    """Some columns of a student file, in the order of the responses."""
    found = dict(source.read([name for name in source.labels if name in _key_columns(cycle) or wanted(name)]))
    keys = _keys(source, found, cycle)
    if keys["country"].nunique() == students["country"].nunique() == 1 and len(keys["country"][0]) > 3:
        keys["country"] = students["country"][0]  # a table of one country may give its name in place of its code
    place = pd.MultiIndex.from_frame(keys).get_indexer(pd.MultiIndex.from_frame(students[KEYS]))
    if (place < 0).all():
        raise InputError(
            f"{source.name} holds none of the students who have responses. Check that the files are of one cycle."
        )
    return pd.DataFrame(
        {name: own.reindex(place).reset_index(drop=True) for name, own in found.items() if wanted(name)}
    )


def _numbers(source: Source, column: pd.Series, missing: float = np.inf) -> np.ndarray:
    values = columns.numbers(column)
    declared = pd.to_numeric(list(source.missing.get(str(column.name), ())), errors="coerce")
    return np.where(np.isin(values, declared) | (values >= missing), np.nan, values)


def _flag(column: pd.Series, yes: str, missing: float) -> np.ndarray:
    """1 where a code, or its label in a table of labels, matches; NaN where it is missing."""
    text = pd.Series(columns.labels(column)).str.casefold()
    absent = text.str.fullmatch(r"|miss\w*|invalid|n/a|no response") | (pd.to_numeric(text, errors="coerce") >= missing)
    return np.where(absent, np.nan, text.str.fullmatch(yes))


def _add_background(cycle: Imported, sources: list[Source], facts: dict[str, Any]) -> None:
    year, students, domains = int(cycle.cycle), cycle.students, cycle.items["domain"].unique()
    by_domain = {
        domain: own
        for domain, word in facts.get("domain_files", {}).items()
        for own in sources
        if word in own.name.lower()
    }
    if len(sources) > max(len(by_domain), 1):
        raise InputError(f"Give one student file for PISA {year}, not {listing(own.name for own in sources)}.")
    main = by_domain.get("reading", sources[0])
    named = {facts["female"], "UH", "ESCS", *(facts[key]["column"] for key in ("language", "age", "hisei"))}
    values = "|".join(PLAUSIBLE[domain] for domain in domains)
    pattern = re.compile(rf"{WEIGHT}|W_FSTU?R(WT)?\d+|PV\d+({values})")
    found = _student_file(main, year, students, lambda name: name in named or pattern.fullmatch(name))
    new: dict[str, Any] = {}
    if facts["female"] in found:
        new["female"] = _flag(found[facts["female"]], "1|female", 3)
    if (language := facts["language"])["column"] in found:
        new["other_language"] = 1 - _flag(found[language["column"]], "1|language of (the )?test", language["missing"])
    for name, own in {"age_months": facts["age"], "hisei": facts["hisei"], "escs": ESCS}.items():
        if own["column"] in found:
            new[name] = _numbers(main, found[own["column"]], own["missing"]) * own.get("months", 1)
    if "UH" in found:
        students.loc[columns.labels(found["UH"]) == "1", "booklet"] = "UH"
    for name in filter(pattern.fullmatch, found):
        own_values = (
            _numbers(main, found.pop(name), 9997) if name.startswith("PV") else columns.numbers(found.pop(name))
        )
        new[name] = own_values if name == WEIGHT else own_values.astype(np.float32)
    for domain, source in by_domain.items():
        if domain in domains and source is not main:
            own_found = _student_file(
                source, year, students, re.compile(rf"{WEIGHT}|PV\d+{PLAUSIBLE[domain]}").fullmatch
            )
            new[f"weight_{domain}"] = columns.numbers(own_found.pop(WEIGHT))
            new |= {name: _numbers(source, column, 9997) for name, column in own_found.items()}
            cycle.keys.setdefault("domain_weights", {})[domain] = f"weight_{domain}"
    cycle.students = students.join(pd.DataFrame(new))
    cycle.match = {domain: f"PV*{PLAUSIBLE[domain]}" for domain in domains if f"PV1{PLAUSIBLE[domain]}" in new}
    cycle.keep_students(np.isfinite(new[WEIGHT]), f"who are not in {main.name}")


def add_escs_trend(cycle: Imported, source: Source) -> None:
    """The OECD's ESCS of earlier cycles on the 2022 scale. Its identifiers may lack the country's prefix."""
    if "escs_trend_cycle" not in (facts := table("cycles")[cycle.cycle]):
        if cycle.cycle == "2022" and "escs" in cycle.students:
            cycle.students["escs_trend"] = cycle.students["escs"]
        return
    names = ["CYCLE", "CNT", "SCHOOLID", "STUDENTID", "ESCS_TREND"]
    if lacking := [name for name in names if name not in source.labels]:
        raise InputError(f"{source.name} has no column {listing(lacking)}.")
    found = pd.DataFrame(dict(source.read(names)))
    found = found[np.isin(columns.numbers(found["CYCLE"]), (facts["escs_trend_cycle"], int(cycle.cycle)))]

    def keys(country: pd.Series, *numbers: pd.Series) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays(
            [country.to_numpy(object), *(columns.numbers(own) % 100_000 for own in numbers)]
        )

    values = pd.Series(columns.numbers(found["ESCS_TREND"]), keys(*(found[name] for name in names[1:4])))
    joined = values[~values.index.duplicated(keep=False)].reindex(keys(*(cycle.students[name] for name in KEYS)))
    if joined.isna().all():
        raise InputError(f"{source.name} holds none of the students of PISA {cycle.cycle}.")
    cycle.students["escs_trend"] = joined.to_numpy()
    cycle.notes.append(f"escs_trend was found for {joined.notna().mean():.1%} of the students.")


def import_pisa(study: str, name: str, sources: Sequence[Source], selection: Selection, advance: Advance) -> Imported:
    year, facts = int(name), table("cycles")[name]
    with_items = [
        source
        for source in sources
        if len(item_columns(source, year)) and "BOOKID" in source.labels and WEIGHT not in source.labels
    ]
    # Only the unscored file tells omitted from wrong.
    with_items = [
        source for source in with_items if any("r" in labels for labels in source.values.values())
    ] or with_items
    if len(with_items) != 1:
        raise InputError(
            f"PISA {year} needs one cognitive item file; found {listing(source.name for source in with_items) or 'none'}."
        )
    source, items = with_items[0], item_columns(with_items[0], year, selection.letters)
    if selection.mode and year >= 2015:
        items = items[items["on_paper"] == (selection.mode == "paper")].reset_index(drop=True)
    if items.empty:
        raise InputError(f"{source.name} has no items of the chosen domain and mode.")
    advance(f"Scoring {source.name}", 0, None)
    credit = item_credit(source, year, list(items["item"]))
    found: dict[str, Any] = {}
    for column, values in source.read(
        [*(own for own in (*_key_columns(year), "BOOKID", "ADMINMODE") if own in source.labels), *credit]
    ):
        found[column] = scored(values, credit[column], source.name) if column in credit else values
    scores = np.array([found.pop(item) for item in credit]).T
    students = _keys(source, found, year).assign(booklet=columns.labels(found["BOOKID"]))
    if "ADMINMODE" in found:
        students["mode"] = np.where(columns.labels(found["ADMINMODE"]) == "1", "paper", "computer")
    items["top"] = [max(credit[item].values()) for item in items["item"]]
    notes = settle_doubtful_keys(source, year, list(credit), scores)
    own_only = items["item"].str.contains(re.sub(r"\(", "(?:", facts.get("own_items", "$^")))
    items.loc[own_only, "link"] += f" of {year}"

    keys = {
        "weight": WEIGHT,
        "replicate_weights": "W_FSTURWT*" if year >= 2015 else "W_FSTR*",
        "replicate_method": "fay:0.5",
    }
    rules = (
        {"model": "2PL", "dif": "rmsd:0.08", "missing": "omitted-wrong"}
        if year >= 2015
        else {"model": "1PL", "dif": "none", "missing": "all-wrong"}
    )
    cycle = Imported(name, f"{study} {year}, by the OECD", students, items, scores, dict(keys), rules, {}, notes)
    if year >= 2015:
        kept, pairs = merge_modes(items, scores)
        cycle.keep_items(kept)
        if len(pairs):
            cycle.tables["paper_items"] = pairs
    cycle.keep_students((students["booklet"] != "").to_numpy(), "without a booklet")
    cycle.select(selection)
    if year >= 2015:
        cycle.keep_items((cycle.scores != NOT_GIVEN).any(axis=0))
    if student_files := [source for source in sources if WEIGHT in source.labels]:
        advance(f"Joining {student_files[0].name}", 0, None)
        _add_background(cycle, student_files, facts)
    else:
        cycle.notes.append(
            "No student file was given, so there are no weights, and the study will not run until it is imported with one."
        )
    domains = list(cycle.items["domain"].unique())
    on_computer = "mode" in cycle.students and (cycle.students["mode"] == "computer").any()
    cycle.keys["special_booklets"] = facts["special_booklets"]
    cycle.keys["adaptive"] = [domain for domain in facts.get("adaptive", ()) if domain in domains and on_computer]
    if len(domains) == 1 and domains[0] in facts.get("forms", {}):
        booklets, notes = booklet_positions(cycle, facts["forms"][domains[0]])
        cycle.notes += notes
        cycle.tables |= {} if booklets is None else {"booklets": booklets}
    return cycle
