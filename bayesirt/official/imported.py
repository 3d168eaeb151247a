"""One cycle as an importer hands it on, and the selections that all importers share."""

import tomllib
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesirt.data import columns
from bayesirt.data.links import items_seen, unlinked
from bayesirt.data.scoring import NOT_GIVEN
from bayesirt.data.settings import Names, Settings
from bayesirt.errors import InputError, listing

DOMAINS = {"M": "mathematics", "R": "reading", "S": "science"}


@cache
def table(name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(f"{name}.toml").read_text("utf-8"))


class Selection(Settings):
    """What to import; an empty list means all. `calibration` goes into the study's multiverse."""

    domains: Names = ()
    countries: Names = ()
    booklets: Names = ()
    mode: Literal["computer", "paper"] | None = None
    partial_credit: Literal["keep", "top-only"] = "keep"
    calibration: Names = ()

    @property
    def letters(self) -> str:
        """The chosen domains' first letters. A domain may be named by its start, as in 'math'."""
        short = {name[:4]: name for name in DOMAINS.values()}
        chosen = [columns.find(short.get(name.lower()[:4], name), DOMAINS.values(), "domain") for name in self.domains]
        return "".join(letter for letter, name in DOMAINS.items() if name in chosen or not chosen)


@dataclass(eq=False)
class Imported:
    """`students` has `country`, `school`, `student`, `booklet`, weights and background.

    `items` has `item`, `unit`, `domain`, `top` and the `link` name by which cycles are matched; `scores` has a column
    for each. `keys` are this cycle's own [data] keys, `rules` its official choices, and `match` its plausible values.
    """

    cycle: str
    credit: str
    students: pd.DataFrame
    items: pd.DataFrame
    scores: np.ndarray
    keys: dict[str, Any]
    rules: dict[str, str]
    match: dict[str, str]
    notes: list[str] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)

    def keep_students(self, kept: np.ndarray, why: str) -> None:
        if kept.all():
            return
        country = self.students["country"]
        gone = sorted(set(country) - set(country[kept]))
        self.notes.append(
            f"Left out {(~kept).sum():,} student(s) {why}" + (f", and so all of {listing(gone, 200)}." if gone else ".")
        )
        if not kept.any():
            raise InputError(f"No student of {self.cycle} is left: all are {why}.")
        self.students, self.scores = self.students[kept].reset_index(drop=True), self.scores[kept]

    def keep_items(self, kept: np.ndarray) -> None:
        self.items, self.scores = self.items[kept].reset_index(drop=True), self.scores[:, kept]

    def select(self, selection: Selection) -> None:
        for key, chosen in (
            ("country", selection.countries),
            ("booklet", tuple(map(columns.code, selection.booklets))),
        ):
            if chosen:
                present = self.students[key].str.casefold()
                if absent := [name for name in chosen if name.casefold() not in set(present.unique())]:
                    self.notes.append(f"The files have no {key} {listing(absent, 200)}.")
                self.keep_students(
                    present.isin([name.casefold() for name in chosen]).to_numpy(), f"outside the chosen {key} list"
                )
        if selection.mode:
            if "mode" not in self.students:
                self.students["mode"] = "paper"
            self.keep_students((self.students["mode"] == selection.mode).to_numpy(), f"not tested on {selection.mode}")
        for domain, own in self.items.groupby("domain").indices.items():
            for key in ("booklet", "country"):
                group, names = pd.factorize(self.students[key])
                seen = items_seen(group, self.scores[:, own] != NOT_GIVEN, len(names))
                lost = [place for place in unlinked(seen) if seen[place].any()] if seen.any() else []
                if lost:
                    self.notes.append(
                        f"Left out the {domain} answers of {key} {listing(names[lost], 200)}, which shares no item with the rest."
                    )
                    self.scores[np.ix_(np.isin(group, lost), own)] = NOT_GIVEN
        answered = (self.scores != NOT_GIVEN).any(axis=1)
        self.keep_students(
            answered | self.students["country"].isin(self.students["country"][answered].unique()).to_numpy(),
            "in countries without answers",
        )
