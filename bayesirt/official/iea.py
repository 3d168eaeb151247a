"""TIMSS and PIRLS: one achievement file a country, which holds everything."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesirt.data import columns
from bayesirt.data.scoring import NOT_GIVEN
from bayesirt.errors import InputError, listing
from bayesirt.official.credit import scored
from bayesirt.official.iea_items import item_columns, item_credit, top_score
from bayesirt.official.imported import NO_ANSWERS, NOT_CHOSEN, Imported, ScoredFile, Selection, stack_files, table
from bayesirt.official.sources import Source
from bayesirt.official.workbooks import Workbook, add_information, item_information
from bayesirt.progress import Advance

_FILE = re.compile(r"(?P<population>[abmp])(?P<kind>[a-z]{2})(?P<country>[a-z0-9]{3})(?P<cycle>[a-z][1-9])\.\w+")
_PLAUSIBLE = {"mathematics": "?SMMAT0?", "science": "?SSSCI0?", "reading": "?S[RE]REA0?", "physics": "PSPPHY0?"}
_KEYS = {"IDSCHOOL": "school", "IDSTUD": "student", "IDBOOK": "booklet"}
_DESIGN = ("TOTWGT", "JKZONE", "JKREP")
UPPER_GRADE = 2
# A country has its three-digit ISO number. A region or another grade adds digits to that.
LAST_COUNTRY_NUMBER = 999
FIRST_WITH_BOTH_HALVES, FIRST_WITH_INDICATORS = 2015, 2021


class FileName(NamedTuple):
    """`sample` is '' for a country's main sample."""

    study: str
    year: str
    country: str
    sample: str
    is_achievement: bool


def parse_file_name(name: str) -> FileName | None:
    match = _FILE.fullmatch(name.lower())
    if not match:
        return None
    key, facts = match["population"] + match["cycle"], table("iea")
    if key in facts["others"]:
        study, year, *sample = facts["others"][key]
    elif key[:2] in facts["series"]:
        study, first, step = facts["series"][key[:2]]
        year, sample = first + step * (int(key[2]) - 1), []
    else:
        return None
    return FileName(study, str(year), match["country"].upper(), "".join(sample), match["kind"] == "sa")


def iea_cycle(source: Source) -> tuple[str, str] | None:
    name = parse_file_name(source.name)
    return (name.study, name.year) if name and name.is_achievement else None


def _students(source: Source, raw_columns: dict[str, pd.Series], background: list[str]) -> pd.DataFrame:
    name = parse_file_name(source.name)
    assert name
    students: dict[str, Any] = {"country": name.country, "sample": name.sample}
    students |= {key: columns.labels(raw_columns[column]) for column, key in _KEYS.items()}
    students |= {column: columns.numbers(raw_columns[column]) for column in _DESIGN}
    for column in background:
        values = source.numbers(raw_columns[column])
        if column == "ITSEX":
            students["female"] = np.where(np.isin(values, (1, 2)), values == 1, np.nan)
        elif column.endswith("DAGE"):
            students["age_months"] = 12 * values
        else:
            students[column] = values
    return pd.DataFrame(students)


def _read_file(source: Source, selection: Selection, information: pd.DataFrame) -> ScoredFile:
    if lacking := [name for name in (*_KEYS, *_DESIGN) if name not in source.labels]:
        raise InputError(f"{source.name} has no column {listing(lacking)}, so it is no achievement file.")
    listed = item_columns(source, information).set_index("item", drop=False)
    listed.loc[(listed["reason"] == "") & ~listed["domain"].isin(selection.domain_names), "reason"] = NOT_CHOSEN
    wanted = "|".join([*_PLAUSIBLE.values(), "ITSEX", "?SDAGE", "IDCNTRY", "IDGRADER"]).replace("?", ".")
    background = [name for name in source.labels if re.fullmatch(wanted, name)]
    items = listed.index[listed["reason"] == ""]
    raw_columns = dict(source.read([*_KEYS, *_DESIGN, *background, *items]))
    students, scores = _students(source, raw_columns, background), {}
    for item in items:
        values = source.values.get(item, {})
        credit, is_multiple_choice = item_credit(source.labels[item], values, information["key"].get(item, ""))
        item_scores = scored(raw_columns[item], credit, source.name)
        if (item_scores != NOT_GIVEN).any():
            scores[item] = item_scores
            listed.loc[item, "top"] = max(top_score(credit, values), item_scores.max())
            listed.loc[item, "curve"] = "3PL" if is_multiple_choice else "2PL"
        else:
            listed.loc[item, "reason"] = NO_ANSWERS
    answers = np.array(list(scores.values()), np.int8).reshape(len(scores), len(students)).T
    # The items' names tell the mode in every cycle. A student with no answers counts with the majority.
    is_digital = ~listed.loc[list(scores), "on_paper"].to_numpy(bool)
    on_computer = (answers[:, is_digital] != NOT_GIVEN).any(axis=1)
    on_paper = (answers[:, ~is_digital] != NOT_GIVEN).any(axis=1)
    on_computer |= ~on_paper & (on_computer.sum() > on_paper.sum())
    return ScoredFile(students.assign(mode=np.where(on_computer, "computer", "paper")), listed, answers)


def import_iea(
    study: str,
    year: str,
    sources: Sequence[Source],
    selection: Selection,
    advance: Advance,
    workbooks: Sequence[Workbook] = (),
) -> Imported:
    information = item_information(workbooks)
    files: list[ScoredFile] = []
    for source in sources:
        advance(f"Scoring {source.name}", len(files), len(sources))
        files.append(_read_file(source, selection, information))
    students, items, scores, ledger = stack_files(files)
    if students.duplicated(["country", "sample", "student"]).any():
        raise InputError(f"Some country's file is given twice among {listing(source.name for source in sources)}.")
    if items.empty:
        raise InputError(f"The {study} files have no answers in the chosen domain.")
    method = "jk2-full" if int(year) >= FIRST_WITH_BOTH_HALVES else "jk2-half"
    keys = {"weight": "TOTWGT", "jk_zone": "JKZONE", "jk_rep": "JKREP", "replicate_method": method}
    rules = {"model": "2PL", "dif": "none", "missing": "all-wrong"}
    credit = f"{study} {year}, by the IEA"
    cycle = Imported(year, credit, students, items, scores, ledger, keys, rules)
    if int(year) >= FIRST_WITH_INDICATORS:
        cycle.rules["missing"] = "omitted-wrong"
        cycle.notes.append(
            "The IEA leaves omitted and not-reached answers missing, as 'ignored' does, but also scales indicators of "
            "non-response. No level of 'missing' is that rule; 'omitted-wrong' comes nearest to its results."
        )
    patterns = _PLAUSIBLE | {"reading": "?SEREA0?" if study == "ePIRLS" else "?SRREA0?"}
    cycle.match = {
        domain: pattern
        for domain, pattern in patterns.items()
        if students.columns.str.fullmatch(pattern.replace("?", ".")).any()
    }
    cycle.keep_students((students["booklet"] != "").to_numpy(), "without a booklet")
    _keep_the_upper_grade(cycle)
    cycle.select_mode(selection.mode)
    regions = _name_extra_samples(cycle)
    cycle.leave_out_parts(cycle.items["stem"])
    cycle.leave_out_unanswered()
    cycle.join_twins()
    cycle.select(selection, regions)
    cycle.leave_out_unanswered()
    cycle.close_gaps_in_scores()
    cycle.recover_blanked_answers(["booklet", "mode"])
    # The IEA's curves: the 3PL for multiple choice, the 2PL for other items of one point, and partial credit for the rest.
    cycle.items["curve"] = cycle.items["curve"].mask(cycle.scores.max(axis=0) > 1, "GPCM")
    if len(information):
        add_information(cycle, information)
    return cycle


def _keep_the_upper_grade(cycle: Imported) -> None:
    """TIMSS 1995 tested two adjacent grades. Its results, and every later cycle, are of the upper one."""
    if "IDGRADER" not in cycle.students:
        return
    is_upper = cycle.students.pop("IDGRADER") == UPPER_GRADE
    if cycle.cycle == "1995" and is_upper.any():
        cycle.keep_students(is_upper.to_numpy(), "outside the upper grade")


def _name_extra_samples(cycle: Imported) -> set[str]:
    """A sample beside a country's main one is named apart, as in TUR-bridge. Returns those, and the regions."""
    students = cycle.students
    sample = students.pop("sample")
    is_extra = (sample != "") & (sample.groupby(students["country"]).transform("nunique") > 1)
    for (country, name), _ in students[(sample != "") & ~is_extra].groupby(["country", sample]):
        cycle.notes.append(f"{country} is its {name} sample, not the one whose results were published.")
    students["country"] = students["country"].mask(is_extra, students["country"] + "-" + sample)
    is_region = students.pop("IDCNTRY") > LAST_COUNTRY_NUMBER if "IDCNTRY" in students else False
    return set(students["country"][is_extra | is_region])
