"""PISA: a cycle's item files, scored and joined to its student files."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesirt.data import columns
from bayesirt.errors import InputError, listing
from bayesirt.official.credit import scored
from bayesirt.official.imported import NOT_CHOSEN, Imported, ScoredFile, Selection, stack_files, table
from bayesirt.official.pisa_items import is_scored_file, item_columns, item_credit, settle_doubtful_keys
from bayesirt.official.pisa_students import KEYS, WEIGHT, add_background, is_student_file, key_columns, student_keys
from bayesirt.official.positions import booklet_positions
from bayesirt.official.sources import Source
from bayesirt.progress import Advance

# The official zips also hold files of schools, teachers, times and optional tests, some with items or weights.
OTHER_FILES = re.compile(
    r"(?i)^CY0?\d.*_(FLT|CRT|CPS|SCH|TCH|TIM|TTM|QTM|QQ2)[_.]|^INT_?(SCH|SCQ|PAR|PAQ)|^\d{4}_escs\."
)
SUPPLEMENT = re.compile(r"(?i)_(CM2|VNM|QMC)_")
# Parts of countries that are reported apart from the main tables. Others, such as QCI and QAZ, stand in those tables.
REGIONS = {"QES", "QAR", "QUA", "QUB", "QUC", "QUD", "QUE", "QRS", "QMR", "QRT", "QMC"}
# In 2015 a number beside the booklet picks its science clusters.
FORM_COLUMNS = ("BOOKID", "CBASCI")


def pisa_cycle(source: Source) -> tuple[str, str] | None:
    """By the file's name or, from 2015, by its column CYC."""
    if not (is_student_file(source) or "BOOKID" in source.labels):
        return None
    is_recent = "CNTSTUID" in source.labels
    cycles = {year: facts for year, facts in table("cycles").items() if (int(year) >= 2015) == is_recent}
    named = [year for year, facts in cycles.items() if re.search(facts["files"], source.names, re.IGNORECASE)]
    if not named and is_recent and "CYC" in source.labels:
        ((_, column),) = source.read(["CYC"])
        codes = {label[:2] for label in set(columns.labels(column))}
        # CYC starts with the cycle's number: 01 in 2000, and one more every three years.
        named = [year for year in cycles if codes == {f"{(int(year) - 1997) // 3:02}"}]
    return ("PISA", named[0]) if named else None


def _item_files(sources: Sequence[Source], year: int) -> list[Source]:
    files = [
        source
        for source in sources
        if not is_student_file(source) and (item_columns(source, year)["reason"] == "").any()
    ]
    if not files:
        raise InputError(
            f"PISA {year} needs a cognitive item file with its labels, and there is none among "
            f"{listing(source.name for source in sources)}."
        )
    # Only the unscored file tells omitted from wrong.
    return [source for source in files if not is_scored_file(source)] or files


def _read_file(source: Source, year: int, selection: Selection) -> tuple[ScoredFile, list[str]]:
    """With notes on its keys."""
    listed = item_columns(source, year)
    is_chosen = listed["domain"].isin(selection.domain_names)
    if selection.mode and year >= 2015:
        is_chosen &= listed["on_paper"] == (selection.mode == "paper")
    listed.loc[(listed["reason"] == "") & ~is_chosen, "reason"] = NOT_CHOSEN
    credit = item_credit(source, year, list(listed["item"][listed["reason"] == ""]))
    student_columns = [name for name in (*key_columns(year), *FORM_COLUMNS, "ADMINMODE") if name in source.labels]
    file_columns: dict[str, Any] = {}
    for column, values in source.read([*student_columns, *credit]):
        file_columns[column] = scored(values, credit[column], source.name) if column in credit else values
    students = student_keys(source, file_columns, year)
    students = students.assign(booklet=columns.labels(file_columns["BOOKID"]), mode="paper")
    scores = np.array([file_columns.pop(item) for item in credit], np.int8).reshape(len(credit), len(students)).T
    if "ADMINMODE" in file_columns:
        students["mode"] = np.where(columns.labels(file_columns["ADMINMODE"]) == "1", "paper", "computer")
    students["science_form"] = columns.labels(file_columns["CBASCI"]) if "CBASCI" in file_columns else ""
    if is_scored_file(source):
        tops = scores.max(axis=0)
    else:
        tops = np.array([max(score_of_code.values(), default=1) for score_of_code in credit.values()])
    listed["top"] = listed["item"].map(dict(zip(credit, np.maximum(tops, 1), strict=True)))
    return ScoredFile(students, listed, scores), settle_doubtful_keys(source, year, list(credit), scores)


def import_pisa(study: str, name: str, sources: Sequence[Source], selection: Selection, advance: Advance) -> Imported:
    year, facts = int(name), table("cycles")[name]
    sources = sorted(sources, key=lambda source: bool(SUPPLEMENT.search(source.name)))
    item_files = _item_files(sources, year)
    cycle, asked = _read_item_files(study, name, item_files, selection, advance)
    is_of_this_cycle_only = cycle.items["item"].str.contains(facts.get("own_items", "$^"))
    cycle.items.loc[is_of_this_cycle_only, "link"] += f" of {year}"
    cycle.keep_students((cycle.students["booklet"] != "").to_numpy(), "without a booklet")
    cycle.select_mode(selection.mode)
    cycle.leave_out_parts(cycle.items["unit"])
    if year >= 2015:
        cycle.join_twins()
    cycle.select(selection, REGIONS - asked)
    if year >= 2015:
        cycle.leave_out_unanswered()
    cycle.close_gaps_in_scores()
    if any(map(is_scored_file, item_files)):
        cycle.missing_levels = ("all-wrong", "omitted-wrong")
    else:
        cycle.recover_blanked_answers(["booklet", "science_form", "mode"], facts.get("adaptive", ()))
    del cycle.students["science_form"]
    if student_files := [source for source in sources if is_student_file(source)]:
        advance(f"Joining {student_files[0].name}", 0, None)
        add_background(cycle, student_files, facts)
    else:
        cycle.notes.append(
            "No student file was given, so there are no weights, and the study will not run until it is imported with one."
        )
    domains = list(cycle.items["domain"].unique())
    on_computer = (cycle.students["mode"] == "computer").any()
    cycle.keys["special_booklets"] = facts["special_booklets"]
    cycle.keys["adaptive"] = [domain for domain in facts.get("adaptive", ()) if domain in domains and on_computer]
    if len(domains) == 1 and domains[0] in facts.get("forms", {}):
        booklets, notes = booklet_positions(cycle, facts["forms"][domains[0]])
        cycle.notes += notes
        if booklets is not None:
            cycle.tables["booklets"] = booklets
    return cycle


def _read_item_files(
    study: str, name: str, sources: Sequence[Source], selection: Selection, advance: Advance
) -> tuple[Imported, set[str]]:
    """The main file with any supplements, whose countries are taken from there alone; and the regions asked for."""
    year, files, notes = int(name), [], []
    for source in sources:
        advance(f"Scoring {source.name}", 0, None)
        file, key_notes = _read_file(source, year, selection)
        files.append(file)
        notes += key_notes
    students, items, scores, ledger = stack_files(files)
    if items.empty:
        raise InputError(f"{sources[0].name} has no items of the chosen domain and mode.")
    first_reason = pd.concat(file.listed for file in files).groupby("item")["reason"].first()
    if differing := set(items["item"]) & set(first_reason.index[first_reason != ""]):
        raise InputError(f"The item files of PISA {year} disagree on whether {listing(sorted(differing))} is an item.")
    keys = {"weight": WEIGHT, "replicate_method": "fay:0.5"}
    if year >= 2015:
        keys["replicate_weights"] = "W_FSTURWT*"
        rules = {"model": "2PL", "dif": "rmsd:0.08", "missing": "omitted-wrong"}
    else:
        keys["replicate_weights"] = "W_FSTR*"
        rules = {"model": "1PL", "dif": "none", "missing": "all-wrong"}
    credit = f"{study} {year}, by the OECD"
    cycle = Imported(name, credit, students, items, scores, ledger, keys, rules, notes=notes)
    file_is_supplement = [bool(SUPPLEMENT.search(source.name)) for source in sources]
    is_supplement = np.repeat(file_is_supplement, [len(file.students) for file in files])
    is_replaced = ~is_supplement & students["country"].isin(students["country"][is_supplement]).to_numpy()
    cycle.keep_students(~is_replaced, "whose country has a supplementary file")
    if len(files) > 1 and cycle.students.duplicated(KEYS).any():
        raise InputError(
            f"Some students are in more than one of {listing(source.name for source in sources)}. Give each once."
        )
    # Giving a file that holds only regions is asking for them.
    countries_by_file = [set(file.students["country"].unique()) for file in files]
    return cycle, {region for countries in countries_by_file if countries <= REGIONS for region in countries}
