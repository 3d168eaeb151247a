"""The survey design that a table's column names make evident, for a study that names none."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayesirt.data import columns
from bayesirt.data.settings import DataSettings
from bayesirt.errors import InputError

# Official identifiers come first: a column called 'school' beside one of them may be a type of school.
SCHOOL_COLUMNS = ("CNTSCHID", "SCHOOLID", "IDSCHOOL", "school")
PISA_REPLICATES = ("W_FSTURWT", "W_FSTR")
PISA_WEIGHT, TIMSS_WEIGHT = "W_FSTUWT", "TOTWGT"
# The relative error that rounding may leave in a rescaled weight.
ROUNDING = 0.01


@dataclass(frozen=True)
class EvidentDesign:
    """The `keys` of [data] to adopt, their columns in words, and a note on replicates or zones that were passed over."""

    keys: dict[str, Any] = field(default_factory=dict)
    description: str = ""
    passed_over: str = ""

    @property
    def notes(self) -> tuple[str, ...]:
        adopted = (
            f"The study names no survey design, so the one evident in the data is used: {self.description}. "
            "'school = false' declines it."
        )
        return tuple(filter(None, [adopted if self.keys else "", self.passed_over]))

    @contextmanager
    def explaining_faults(self, key: str | None = None) -> Iterator[None]:
        """Say where the design came from if it is refused, since the user never named it. `key` narrows that to one key."""
        try:
            yield
        except InputError as error:
            if not self.keys or (key and key not in self.keys):
                raise
            raise InputError(
                f"The survey design evident in the data ({self.description}) cannot be used. {error} "
                "Or name another design; 'school = false' in [data] declines this one."
            ) from None


def evident_design(frame: pd.DataFrame, settings: DataSettings) -> EvidentDesign:
    """Replicate weights or jackknife zones if the weight is theirs, and with or without them the schools."""
    if settings.school is not None or settings.replicate_weights or settings.jk_zone:
        return EvidentDesign()
    table = _Candidates(frame, settings)
    keys: dict[str, Any] = {}
    words, passed_over = [], ""
    for replication, official_name in ((_pisa_replicates(table), PISA_WEIGHT), (_timss_zones(table), TIMSS_WEIGHT)):
        if not replication.keys:
            continue
        official = table.spelling(official_name)
        if settings.weight:
            usable = official is not None and table.proportional(settings.weight, official)
        else:
            usable = official is not None or "jk_zone" in replication.keys  # zones can do without weights
        if not usable:
            reason = f"the weight '{settings.weight}' is not proportional to" if official else "the data lack"
            passed_over = f"Not used: {replication.description}. They belong to {official_name}, which {reason}."
            continue
        keys, words, passed_over = dict(replication.keys), [replication.description], ""
        if official and not settings.weight:
            keys["weight"] = official
            words.append(f"the student weight '{official}'")
        break
    if school := next(filter(None, map(table.varying, SCHOOL_COLUMNS)), None):
        keys["school"] = school
        words.append(f"the schools in '{school}'")
    return EvidentDesign(keys, ", ".join(words), passed_over)


def schools_ignored(cycles: list[str]) -> str:
    """The warning for samples without a design. The cycle is '' where the data name none."""
    where = f" in {', '.join(cycles)}" if any(cycles) else ""
    return (
        f"Schools were ignored{where}: no school, replicate weights or jackknife zones were used. "
        "If students were sampled in schools, the standard errors are too small."
    )


class _Candidates:
    """The columns that have no other role, in the rows of the countries that the study keeps."""

    def __init__(self, frame: pd.DataFrame, settings: DataSettings) -> None:
        self.frame, self.settings = frame, settings
        roles = ("country", "cycle", "student", "stratum", "item_column", "score_column")
        named = [getattr(settings, role) for role in roles]
        taken = {columns.find(name, frame) for name in named if name}
        self.names = [name for name in frame if name not in taken]
        excluded = {columns.tidy_text(name).casefold() for name in settings.exclude if isinstance(name, str)}
        self.kept = np.ones(len(frame), bool)
        if excluded:
            self.kept = ~pd.Index(self._sample_labels(settings.country)).str.casefold().isin(excluded)

    def spelling(self, name: str) -> str | None:
        """The table's spelling of a column's name, if it has the column."""
        spellings = [column for column in self.names if column.casefold() == name.casefold()]
        return columns.find(spellings[0], self.names) if spellings else None

    def varying(self, name: str) -> str | None:
        """`spelling`, if the column holds more than one value."""
        spelling = self.spelling(name)
        labels = set(columns.labels(self.frame[spelling])[self.kept]) if spelling else set()
        return spelling if len(labels - {""}) > 1 else None

    def proportional(self, weight: str, official: str) -> bool:
        """Whether a weight is a multiple of the official one within each country and cycle, as senate weights are."""
        weight = columns.find(weight, self.frame)
        if weight == official:
            return True
        weights = pd.DataFrame(
            {name: columns.numbers(self.frame[name], in_any_unit=True)[self.kept] for name in (weight, official)}
        )
        samples = [self._sample_labels(name)[self.kept] for name in (self.settings.country, self.settings.cycle)]
        shares = (weights / weights.groupby(samples).transform("sum")).fillna(0)
        return np.allclose(shares[weight], shares[official], rtol=ROUNDING, atol=0)

    def _sample_labels(self, name: str | None) -> np.ndarray:
        if not name:
            return np.full(len(self.frame), "", dtype=object)
        return columns.labels(self.frame[columns.find(name, self.frame)], verbatim=True)


def _pisa_replicates(table: _Candidates) -> EvidentDesign:
    for prefix in PISA_REPLICATES:
        names = [name for name in table.names if re.fullmatch(rf"{prefix}\d+", name, re.IGNORECASE)]
        if len(names) < 2 or not table.varying(names[0]):
            continue
        glob = f"{names[0][: len(prefix)]}*"
        patterns = [glob] if columns.match([glob], table.frame) == names else names
        return EvidentDesign(
            {"replicate_weights": patterns, "replicate_method": "fay:0.5"},
            f"PISA's replicate weights '{names[0]}' to '{names[-1]}' (fay:0.5)",
        )
    return EvidentDesign()


def _timss_zones(table: _Candidates) -> EvidentDesign:
    zone, half = table.varying("JKZONE"), table.varying("JKREP")
    if not (zone and half):
        return EvidentDesign()
    return EvidentDesign({"jk_zone": zone, "jk_rep": half}, f"the jackknife zones '{zone}' with '{half}'")
