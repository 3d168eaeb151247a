"""From a table and its settings to labelled arrays."""

from collections.abc import Iterable
from contextlib import nullcontext, suppress

import numpy as np
import pandas as pd
import xarray as xr

from bayesirt.data import columns
from bayesirt.data.evident import EvidentDesign
from bayesirt.data.items import item_positions, item_table
from bayesirt.data.long import widened
from bayesirt.data.scoring import NOT_GIVEN, score_items
from bayesirt.data.settings import Cell, DataSettings
from bayesirt.data.students import read_students, replicate_columns
from bayesirt.data.tables import without_missing_codes
from bayesirt.errors import InputError
from bayesirt.limits import check_limit


def read_dataset(
    frame: pd.DataFrame, settings: DataSettings, evident: EvidentDesign, *, whole: bool
) -> tuple[xr.Dataset, pd.DataFrame, list[str | Cell]]:
    """The students' scores, labels and weights; the table's other columns; and the entries of `exclude` that it has."""
    listed = settings
    if settings.item_column:
        frame, names = widened(frame, settings, evident)
        listed = settings if settings.items or settings.item_table is not None else settings.replace(items=names)
    check_limit("students", len(frame), "The table")
    replicates = replicate_columns(frame, settings)
    taken = {columns.find(name, frame) for name in settings.named_columns()} | set(replicates)
    items = item_table(listed, [name for name in frame if name not in taken], whole=whole)
    check_limit("items", len(items), "The table")
    declared = frame.attrs.get("missing", {})
    frame = without_missing_codes(frame, but=items["column"])
    background = frame.drop(columns=[*items["column"], *replicates])
    if items.empty:
        raise InputError("The item table lists none of its columns.")
    frame, items, cells, excluded = _apply_exclusions(frame, items, settings, whole=whole)
    dataset = read_students(frame, settings, evident)
    scores = score_items(frame[items["column"]], settings, declared, dataset)
    if settings.partial_credit == "top-only":
        full_credit = scores.max(axis=0, initial=1)
        scores = np.where(scores >= 0, scores == full_credit, scores)
        if not whole:
            dataset = dataset.assign_coords(full_credit=("item", full_credit))  # for comparing the cycles
    for cell in cells:
        scores[dataset["country"].values == cell.country, list(items["item"]).index(cell.item)] = NOT_GIVEN
    dataset = dataset.assign(responses=(("student", "item"), scores)).assign_coords(
        {key: ("item", items[key].to_numpy(object)) for key in ("item", "unit", "domain", "curve")}
    )
    if settings.booklet_table is not None:
        labels = dataset["booklet"].values, dataset["cycle"].values
        positions = item_positions(settings.booklet_table, *labels, list(items["item"]), scores != NOT_GIVEN)
        dataset["position"] = ("student", "item"), positions
    return dataset, with_categories(background.loc[frame.index], settings.categorical), excluded


def with_categories(background: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    categorical = {}
    for name in (columns.find(name, background) for name in names):
        categorical[name] = pd.Categorical(columns.labels(background[name].astype("category")))
    return background.assign(**categorical)


def notes_on_words_taken_as_missing(background: pd.DataFrame, names: Iterable[str]) -> list[str]:
    """For columns of words in which a word such as NA could have been a category."""
    notes = []
    for name in names:
        column = background[columns.find(name, background)]
        labels = columns.labels(column)
        words = [word for word in column[labels == ""].dropna() if str(word).strip().casefold() in columns.WORDS]
        if words and any(label[:1].isalpha() for label in set(labels)):
            notes.append(
                f"In '{name}', {len(words):,} cell(s) of '{words[0]}' are taken as missing. If that is a category, "
                "list the column under 'categorical'."
            )
    return notes


def _apply_exclusions(
    frame: pd.DataFrame, items: pd.DataFrame, settings: DataSettings, *, whole: bool
) -> tuple[pd.DataFrame, pd.DataFrame, list[Cell], list[str | Cell]]:
    """Drop excluded items and countries before anything can refuse them, and resolve the excluded cells.

    The last result is the entries of `exclude` that apply: one cycle of a study may lack some.
    """
    if not (settings.exclude or settings.countries):
        return frame, items, [], []
    country = np.full(len(frame), "", dtype=object)
    if settings.country:
        country = columns.labels(frame[columns.find(settings.country, frame)], verbatim=True)
    countries = sorted(set(country) - {""})
    known, names, cells, excluded = [*items["item"], *countries], [], [], []
    for entry in settings.exclude:
        with nullcontext() if whole else suppress(InputError):
            if isinstance(entry, Cell):
                of_country = columns.find(entry.country, countries, "country")
                cells.append(Cell(country=of_country, item=columns.find(entry.item, items["item"], "item")))
            else:
                names.append(columns.find(entry, known, "item or country"))
            excluded.append(entry)
    is_kept = ~np.isin(country, names)
    if settings.countries:
        is_kept &= np.isin(country, _chosen_countries(settings, countries, whole=whole))
    frame, items = frame[is_kept], items[~items["item"].isin(names)]
    if frame.empty or items.empty:
        raise InputError(f"'{'countries' if settings.countries else 'exclude'}' leaves no data.")
    return frame, items, [cell for cell in cells if cell.item not in names], excluded


def _chosen_countries(settings: DataSettings, present: list[str], *, whole: bool) -> list[str]:
    """One cycle of a study may lack some of them."""
    spellings = {name.casefold() for name in present}
    chosen = [name for name in settings.countries if whole or columns.tidy_text(name).casefold() in spellings]
    return [columns.find(name, present, "country") for name in chosen]


def fixed_order(dataset: xr.Dataset) -> np.ndarray:
    """An order of students set by their contents, so that shuffling a file changes no random group or seed."""
    by_name = np.argsort([name.casefold() for name in dataset["item"].values])
    answers = pd.util.hash_pandas_object(pd.DataFrame(dataset["responses"].values[:, by_name]), index=False)
    labels = [pd.factorize(dataset[key].values, sort=True)[0] for key in ("student_id", "school", "country", "cycle")]
    return np.lexsort([dataset["weight"].values, answers.to_numpy(), *labels])
