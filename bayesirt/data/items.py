"""The item table and the booklet table."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from bayesirt.data import columns
from bayesirt.data.settings import DataSettings, Table
from bayesirt.data.tables import read_table
from bayesirt.errors import InputError, listing


def read_side_table(source: Table, key: str, required: list[str], optional: list[str]) -> pd.DataFrame:
    """A small table's known columns, under the names asked for."""
    frame = read_table(source, required + optional)
    present = [name for name in optional if name in frame.columns.str.casefold()]
    try:
        return pd.DataFrame({name: frame[columns.find(name, frame)] for name in required + present})
    except InputError as error:
        raise InputError(f"In '{key}': {error}") from None


def item_table(settings: DataSettings, available: list[str], *, whole: bool = True) -> pd.DataFrame:
    """The items in order, with their `column` in the data, `unit`, `domain` and `curve`.

    Unless the data are the `whole` study, the item table may list items that they lack.
    """
    picked, renamed = columns.match(settings.items, available), _renaming(settings)
    if settings.item_table is None:
        in_order = sorted(picked, key=columns.natural_order)
        names = [renamed(name) for name in in_order]
        table = pd.DataFrame({"item": names, "column": in_order, "unit": names, "domain": "", "curve": ""})
        return _without_repeats(table)
    given = read_side_table(settings.item_table, "item_table", ["item"], ["unit", "domain", "curve"])
    table = pd.DataFrame({"item": [renamed(name) for name in columns.required_labels(given["item"], verbatim=True)]})
    unit = columns.labels(given["unit"]) if "unit" in given else np.full(len(table), "")
    table["unit"] = np.where(unit == "", table["item"], unit)
    table["domain"] = columns.required_labels(given["domain"]) if "domain" in given else ""
    table["curve"] = columns.labels(given["curve"]) if "curve" in given else ""
    table, names = _without_repeats(table), [renamed(name) for name in available]
    if picked:
        table = table[
            table["item"].isin([columns.find(renamed(name), table["item"], "item in the table") for name in picked])
        ]
    if not whole:
        table = table[table["item"].str.casefold().isin([name.casefold() for name in names])]
    return table.assign(
        column=[available[names.index(columns.find(name, names, "item column"))] for name in table["item"]]
    )


def first_item_names(settings: DataSettings) -> list[str]:
    """A few names or globs of items, by which the header is found."""
    if settings.items or settings.item_table is None:
        return list(settings.items[:20])
    names = read_side_table(settings.item_table, "item_table", ["item"], [])["item"]
    return list(columns.labels(names.head(20), verbatim=True))


def _renaming(settings: DataSettings) -> Callable[[str], str]:
    """From any cycle's name for an item to its name in the table's first column."""
    names: dict[str, str] = {}
    if settings.renamed_items is not None:
        table = read_table(settings.renamed_items, ["item*"])
        if table.shape[1] < 2:
            raise InputError("'renamed_items' needs a column of names for each cycle, and a row for each item.")
        for row in zip(*(columns.labels(table[name], verbatim=True) for name in table), strict=True):
            spellings = [name for name in row if name]
            names |= {name.casefold(): spellings[0] for name in spellings}
    return lambda name: names.get(name.casefold(), name)


def _without_repeats(table: pd.DataFrame) -> pd.DataFrame:
    if table["item"].duplicated().any():
        raise InputError(f"The item {listing(table['item'][table['item'].duplicated()])} is listed twice.")
    return table


def item_positions(
    source: Table, booklet: np.ndarray, cycle: np.ndarray, items: list[str], given: np.ndarray
) -> np.ndarray:
    """The position of each answer in its student's booklet; `given` marks the answers that need one."""
    table = read_side_table(source, "booklet_table", ["booklet", "item", "position"], ["cycle"])
    position = columns.numbers(table["position"])
    if not np.isin(position, np.arange(1, 128)).all():
        raise InputError("Each 'position' in the booklet table must be a whole number from 1 to 127.")
    rows = pd.DataFrame(
        {
            "cycle": columns.required_labels(table["cycle"]) if "cycle" in table else "",
            "booklet": [name.casefold() for name in columns.required_labels(table["booklet"])],
            "item": [name.casefold() for name in columns.required_labels(table["item"], verbatim=True)],
            "position": position,
        }
    ).drop_duplicates()
    twice = rows[rows.duplicated(["cycle", "booklet", "item"])]
    if len(twice):
        raise InputError(
            f"The booklet table gives {twice['item'].iloc[0]} two positions in booklet {twice['booklet'].iloc[0]}."
        )
    wide = rows.pivot(index=["cycle", "booklet"], columns="item", values="position")
    forms = pd.MultiIndex.from_arrays(
        [cycle if "cycle" in table else [""] * len(cycle), pd.Index(booklet).str.casefold()]
    )
    form, distinct = forms.factorize()
    positions = (
        wide.reindex(index=distinct, columns=[item.casefold() for item in items]).fillna(0).to_numpy(np.int8)[form]
    )
    lost = np.argwhere(given & (positions == 0))
    if len(lost):
        student, item = lost[0]
        raise InputError(
            f"Students with booklet {booklet[student]} answered '{items[item]}', but the booklet table has no "
            f"position for it there ({len(lost):,} such answers). Add the row, or correct the booklet numbers."
        )
    return positions
