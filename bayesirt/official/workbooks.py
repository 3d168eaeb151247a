"""The IEA's workbooks of item information and of item parameters."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesirt.data.tables import read_sheets
from bayesirt.data.text import TITLE_LINES
from bayesirt.errors import InputError, listing
from bayesirt.official.iea_items import parse_name
from bayesirt.official.imported import Imported

# Our name for a column, and the start of its headings in TIMSS and PIRLS.
_INFORMATION = {
    "item": "item id",
    "unit": "(passage|text) name",
    "format": "item type",
    "subscale": "content domain|reading purpose|purposes? for reading",
    "process": "cognitive domain|comprehension process|process(es)? of comprehension",
    "status": "scaling status",
    "key": "key",
}
_PARAMETERS = {"a": "slope", "b": "location", "c": "guessing", "d1": "step 1", "d2": "step 2", "d3": "step 3"}
# The IEA writes a logit as 1.7 a (theta - b).
SCALING_CONSTANT = 1.7


class Workbook(NamedTuple):
    """Both tables are indexed by item, and either may be empty."""

    name: str
    information: pd.DataFrame
    parameters: pd.DataFrame

    def is_of(self, year: str) -> bool:
        """The official names start with the study and year, as in P21_. Any other name suits every year."""
        match = re.match(r"e?[PT]A?(\d\d)", self.name, re.IGNORECASE)
        return not match or match[1] == year[2:]


def read_workbook(path: Path) -> Workbook:
    try:
        sheets = read_sheets(path)[0].values()
    except Exception as error:  # the library raises many kinds on a damaged file
        raise InputError(f"Cannot read {path.name}: {error}") from None
    information = [_table(sheet, _INFORMATION, "item") for sheet in sheets]
    parameters = [_table(sheet, _PARAMETERS, "a") for sheet in sheets]
    return Workbook(path.name, _joined(information, _INFORMATION), _joined(parameters, _PARAMETERS))


def _table(sheet: pd.DataFrame, headings: dict[str, str], needed: str) -> pd.DataFrame | None:
    """The rows of items. Of several columns under a heading, the first holds the value and the next its error."""
    for row in range(min(len(sheet), TITLE_LINES)):
        header = [" ".join(str(cell).split()).casefold() for cell in sheet.iloc[row]]
        column_of = {}
        for name, start in headings.items():
            matching = [index for index, cell in enumerate(header) if re.match(start, cell) and len(cell) < 40]
            if matching:
                column_of[name] = matching[0]
        if needed in column_of and len(column_of) > 1:
            names = sheet.iloc[:, :3].map(lambda cell: str(cell).strip(" *").upper())
            is_item = names.map(lambda name: parse_name(name) is not None)
            item_column = is_item.sum().idxmax()
            table = sheet.iloc[:, list(column_of.values())].set_axis(list(column_of), axis="columns")
            return table.set_axis(names[item_column].to_numpy())[is_item[item_column].to_numpy()]
    return None


def _joined(tables: Sequence[pd.DataFrame | None], names: dict[str, str]) -> pd.DataFrame:
    present = [table for table in tables if table is not None]
    return (pd.concat(present) if present else pd.DataFrame()).reindex(columns=list(names))


def item_information(workbooks: Sequence[Workbook]) -> pd.DataFrame:
    """`unit`, `format`, `subscale`, `process`, `key` and `is_scaled`, by item."""
    table = _joined([book.information for book in workbooks], _INFORMATION)
    table = table[~table.index.duplicated()].map(lambda cell: "" if pd.isna(cell) else str(cell).strip()).astype("str")
    is_scaled = table.pop("status").str.casefold().map({"yes": True, "no": False})
    return table.assign(is_scaled=is_scaled, key=table["key"].where(table["key"].str.fullmatch("[A-F]"), ""))


def add_information(cycle: Imported, information: pd.DataFrame) -> None:
    described = _by_item(information, cycle.items).fillna("")
    cycle.items["unit"] = described["unit"].where(described["unit"] != "", cycle.items["unit"])
    cycle.items[["format", "subscale", "process"]] = described[["format", "subscale", "process"]]
    lacking = described["item"] == ""
    if lacking.any():
        cycle.notes.append(f"The item information does not list {listing(cycle.items['item'][lacking])}.")


def _by_item(table: pd.DataFrame, items: pd.DataFrame) -> pd.DataFrame:
    """A row for each item: that of its name, or else that of its first other spelling."""
    parsed_names = {name: parse_name(name) for name in table.index[::-1]}
    spelling = {parsed.link: name for name, parsed in parsed_names.items() if parsed}
    names = items["item"].where(items["item"].isin(table.index), items["link"].map(spelling))
    return table.reindex(names).reset_index(drop=True)


def add_fixed_items(cycle: Imported, workbooks: Sequence[Workbook]) -> None:
    """The published parameters on our curves, as the table `fixed_items`."""
    published = pd.concat(book.parameters for book in workbooks).apply(pd.to_numeric, errors="coerce")
    published = published.dropna(subset=["a", "b"]).reset_index(names="item").drop_duplicates().set_index("item")
    if published.index.has_duplicates:
        raise InputError(
            f"{listing(book.name for book in workbooks)} give different parameters for "
            f"{listing(published.index[published.index.duplicated()], 3)}. Give the one calibration that suits these files."
        )
    iea = _by_item(published, cycle.items)
    steps = iea[["d1", "d2", "d3"]].to_numpy(float)
    top = np.maximum(np.isfinite(steps).sum(axis=1), 1)
    # The log odds of score k against 0 are the sum over v <= k of 1.7 a (theta - b + d_v).
    slope = SCALING_CONSTANT * iea["a"]
    mean_step = np.nansum(steps, axis=1) / top
    table = pd.DataFrame(
        {
            "item": cycle.items["item"],
            "slope": slope,
            "difficulty": slope * (iea["b"] - mean_step),
            "guessing_probability": iea["c"].fillna(0),
        }
    )
    cumulative_steps = np.cumsum(steps - mean_step[:, None], axis=1)
    for score in (1, 2):
        table[f"step{score}"] = (-slope * cumulative_steps[:, score - 1]).where(score < top)
    is_usable = slope.notna() & (top == cycle.scores.max(axis=0))
    if not is_usable.any():
        raise InputError(f"{listing(book.name for book in workbooks)} holds none of the items of {cycle.credit}.")
    cycle.tables["fixed_items"] = table[is_usable].dropna(axis="columns", how="all")
    published_curve = np.where(table["guessing_probability"] > 0, "3PL", "2PL")
    cycle.items["curve"] = cycle.items["curve"].mask(is_usable & (top == 1), published_curve)
    cycle.notes.append(f"{is_usable.sum()} items are fixed at the IEA's parameters, under its curves.")
    if not is_usable.all():
        cycle.notes.append(
            f"Estimated, having no published parameters or another top score: {listing(table['item'][~is_usable])}."
        )
