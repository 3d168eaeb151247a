"""One cycle as an importer hands it on, and the steps that all importers share."""

import tomllib
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from bayesirt.data import columns
from bayesirt.data.links import items_seen, unlinked
from bayesirt.data.scoring import NOT_GIVEN
from bayesirt.data.settings import Names, Settings
from bayesirt.errors import InputError, listing
from bayesirt.official.blanks import recover_blanks
from bayesirt.official.derived import derived_items

DOMAINS = {"M": "mathematics", "R": "reading", "S": "science", "P": "physics"}
# The levels of `missing` that only say how missing answers are scored.
SCORING_RULES = ("omitted-wrong", "all-wrong", "ignored")
LEAST_TO_SHOW_ALL_SCORES = 5_000
NOT_CHOSEN, NO_ANSWERS = "outside the chosen domains or mode", "no student here has an answer"


@cache
def table(name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(f"{name}.toml").read_text("utf-8"))


class Selection(Settings):
    """What to import; an empty list means all. `calibration` goes into the study's multiverse."""

    domains: Names = ()
    countries: Names = ()
    booklets: Names = ()
    regions: bool = False
    mode: Literal["computer", "paper"] | None = None
    partial_credit: Literal["keep", "top-only"] = "keep"
    calibration: Names = ()

    @property
    def domain_names(self) -> list[str]:
        """A domain may be named by its start, as in 'math'."""
        short = {name[:4]: name for name in DOMAINS.values()}
        chosen = [columns.find(short.get(name.lower()[:4], name), DOMAINS.values(), "domain") for name in self.domains]
        return chosen or list(DOMAINS.values())


class ScoredFile(NamedTuple):
    """`listed` has every column that could be an item, and `scores` those with no `reason` against them."""

    students: pd.DataFrame
    listed: pd.DataFrame
    scores: np.ndarray

    @property
    def items(self) -> list[str]:
        return list(self.listed["item"][self.listed["reason"] == ""])


def stack_files(files: Sequence[ScoredFile]) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray, pd.DataFrame]:
    """The students, items, scores and ledger of files one below another. A column is an item if it is one in any."""
    listed = pd.concat([file.listed for file in files], ignore_index=True)
    ledger = listed.sort_values("reason", kind="stable").drop_duplicates("item").set_index("item")
    ledger = ledger.loc[listed["item"].unique()]
    items = ledger[ledger["reason"] == ""].drop(columns=["label", "reason"]).reset_index()
    students = pd.concat([file.students for file in files], ignore_index=True)
    if len(items):
        items["top"] = items["item"].map(listed.groupby("item")["top"].max())
    scores = files[0].scores
    if len(files) > 1:
        scores = np.full((len(students), len(items)), NOT_GIVEN, np.int8, order="F")
        start = 0
        for file in files:
            item_index = pd.Index(items["item"]).get_indexer(file.items)
            scores[start : start + len(file.scores), item_index] = file.scores
            start += len(file.scores)
    return students, items, scores, ledger[["label", "reason"]]


@dataclass(eq=False)
class Imported:
    """`students` has `country`, `school`, `student`, `booklet`, `mode`, weights and background.

    `items` has `item`, `unit`, `domain`, `top`, `on_paper`, and the `link` name that an item keeps in every mode and
    cycle; `scores` has a column for each. `ledger` has a `label` for every column that could be an item, and the `reason`
    why it is none. `keys` are this cycle's [data] keys, `rules` its official choices, and `match` its plausible
    values. `missing_levels` are the levels of `missing` whose names are true of these data.
    """

    cycle: str
    credit: str
    students: pd.DataFrame
    items: pd.DataFrame
    scores: np.ndarray
    ledger: pd.DataFrame
    keys: dict[str, Any]
    rules: dict[str, str]
    match: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    missing_levels: tuple[str, ...] = SCORING_RULES
    # The countries that some step has left out, in lower case.
    _left_out: set[str] = field(default_factory=set)

    def keep_students(self, kept: np.ndarray, why: str) -> None:
        if kept.all():
            return
        country = self.students["country"]
        gone = sorted(set(country) - set(country[kept]))
        self._left_out |= {name.casefold() for name in gone}
        ending = f", and so all of {listing(gone, 200)}." if gone else "."
        self.notes.append(f"Left out {(~kept).sum():,} student(s) {why}{ending}")
        if not kept.any():
            raise InputError(f"No student of {self.cycle} is left: all are {why}.")
        self.students, self.scores = self.students[kept].reset_index(drop=True), self.scores[kept]

    def leave_out(self, reasons: dict[str, str]) -> None:
        """Items by name, each with its reason for the ledger."""
        if reasons:
            self.ledger.loc[list(reasons), "reason"] = list(reasons.values())
            kept = ~self.items["item"].isin(reasons).to_numpy()
            self.items, self.scores = self.items[kept].reset_index(drop=True), self.scores[:, kept]

    def leave_out_unanswered(self) -> None:
        is_empty = (self.scores.min(axis=0) == NOT_GIVEN) & (self.scores.max(axis=0) == NOT_GIVEN)
        self.leave_out(dict.fromkeys(self.items["item"][is_empty], NO_ANSWERS))
        if self.items.empty:
            raise InputError(f"The files of {self.credit} have no answers in the chosen domain and mode.")

    def leave_out_parts(self, families: pd.Series) -> None:
        """The parts of any item that the answers show to be derived from others of its family."""
        reasons: dict[str, str] = {}
        names = self.items["item"].to_numpy()
        for family in self.items.groupby(families).indices.values():
            if len(family) <= 2:
                continue
            for whole, parts in derived_items(self.scores[:, family]):
                reasons |= dict.fromkeys(names[family[parts]], f"part of {names[family[whole]]}, as the answers show")
        self.leave_out(reasons)

    def join_twins(self) -> None:
        """Move the answers to an item's other spellings into one column, the computer's if there is one."""
        pairs, names = [], self.items["item"].to_numpy()
        for _, twins in self.items.sort_values("on_paper", kind="stable").groupby(["link", "top"], sort=False):
            first, *other_spellings = twins.index
            for spelling in other_spellings:
                has_answer = self.scores[:, spelling] != NOT_GIVEN
                if (self.scores[has_answer, first] == NOT_GIVEN).all():
                    self.scores[has_answer, first] = self.scores[has_answer, spelling]
                    pairs.append((names[first], names[spelling]))
        self.leave_out({twin: f"joined to {item}" for item, twin in pairs})
        if pairs:
            self.tables["paper_items"] = pd.DataFrame(pairs, columns=["item", "item_paper"])

    def select(self, selection: Selection, regions: Collection[str]) -> None:
        """`regions` are samples that are no country, and are kept only if asked for or alone."""
        booklets = tuple(map(columns.code, selection.booklets))
        for key, chosen in (("country", selection.countries), ("booklet", booklets)):
            if chosen:
                present = self.students[key].str.casefold()
                known = {*present.unique(), *self._left_out}
                if absent := [name for name in chosen if name.casefold() not in known]:
                    self.notes.append(f"The files have no {key} {listing(absent, 200)}.")
                is_chosen = present.isin([name.casefold() for name in chosen]).to_numpy()
                self.keep_students(is_chosen, f"outside the chosen {key} list")
        is_country = ~self.students["country"].isin(regions).to_numpy()
        if is_country.any() and not (selection.regions or selection.countries):
            self.keep_students(is_country, "of regions and extra samples, which --regions keeps")
        for domain, domain_items in self.items.groupby("domain").indices.items():
            for key in ("booklet", "country"):
                group, names = pd.factorize(self.students[key])
                seen = items_seen(group, self.scores[:, domain_items] != NOT_GIVEN, len(names))
                lost = [row for row in unlinked(seen) if seen[row].any()] if seen.any() else []
                if lost:
                    self.notes.append(
                        f"Left out the {domain} answers of {key} {listing(names[lost], 200)}, which shares no item with the rest."
                    )
                    self.scores[np.ix_(np.isin(group, lost), domain_items)] = NOT_GIVEN
        answered = (self.scores != NOT_GIVEN).any(axis=1)
        country = self.students["country"]
        country_has_answers = country.isin(country[answered].unique()).to_numpy()
        self.keep_students(answered | country_has_answers, "in countries without answers")

    def close_gaps_in_scores(self) -> None:
        """Labels can list partial credit that nobody earned. With many answers, the scores that occur set the top one."""
        recoded = []
        for item in np.flatnonzero(self.items["top"] > 1):
            scores = self.scores[:, item]
            valid = scores[scores >= 0]
            earned = np.flatnonzero(np.bincount(valid))
            if earned.max(initial=0) >= max(len(earned), 2):
                scores[scores >= 0] = np.searchsorted(earned, valid) if len(earned) > 1 else 1
                recoded.append(self.items.loc[item, "item"])
            elif len(valid) < LEAST_TO_SHOW_ALL_SCORES:
                continue
            self.items.loc[item, "top"] = max(len(earned) - 1, 1)
        if recoded:
            self.notes.append(f"Nobody earned some score of {listing(recoded)}, so the higher ones were moved down.")

    def select_mode(self, mode: str | None) -> None:
        if mode:
            self.keep_students((self.students["mode"] == mode).to_numpy(), f"not tested on {mode}")

    def recover_blanked_answers(self, form_columns: list[str], adaptive: Collection[str] = ()) -> None:
        """Country by country, since each may have come in a separate file. The levels of `missing` follow what is known."""
        form = self.students.groupby(form_columns, dropna=False).ngroup().to_numpy()
        on_computer = (self.students["mode"] == "computer").to_numpy()
        outcomes = defaultdict(list)
        for domain, items in self.items.groupby("domain").indices.items():
            of_domain = self.scores[:, items]
            for country, students in self.students.groupby("country").indices.items():
                scores = of_domain[students]
                is_adaptive = domain in adaptive and on_computer[students].any()
                recovery = recover_blanks(scores, form[students], is_adaptive=is_adaptive)
                if recovery.is_recovered:
                    self.scores[np.ix_(students, items)] = scores
                if recovery.was_blanked:
                    outcomes[recovery].append(f"{country} {domain}")
        for recovery, where in outcomes.items():
            if not recovery.is_recovered:
                levels, outcome = ["ignored"], "The booklet does not tell which items were given, so they stay empty"
            elif recovery.holds_not_reached:
                levels = ["all-wrong", "ignored"]
                outcome = "They were recovered from the booklets, but cannot be told from not-reached ones"
            else:
                levels, outcome = list(SCORING_RULES), "They were recovered from the booklets"
            self.missing_levels = tuple(level for level in self.missing_levels if level in levels)
            self.notes.append(
                f"Omitted answers are blank in the files ({listing(where)}), as R's haven leaves them without "
                f"user_na = TRUE. {outcome}; 'missing' can be {listing(levels)}."
            )
