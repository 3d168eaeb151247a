"""Making an `Assessment` from a table, a file or one file a cycle, with every check that needs the whole of it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from bayesirt.data import columns
from bayesirt.data.cycle_order import order_of_cycles
from bayesirt.data.evident import evident_design
from bayesirt.data.items import first_item_names
from bayesirt.data.joining import join_cycles
from bayesirt.data.links import items_seen, unlinked
from bayesirt.data.reading import notes_on_words_taken_as_missing, read_dataset, with_categories
from bayesirt.data.scoring import NOT_GIVEN
from bayesirt.data.settings import DESIGN_KEYS, DataSettings
from bayesirt.data.tables import read_table
from bayesirt.data.where import meets_conditions
from bayesirt.errors import InputError, listing

if TYPE_CHECKING:
    from bayesirt.data.assessment import Assessment


def load_table[A: Assessment](kind: type[A], frame: pd.DataFrame, settings: DataSettings, *, whole: bool = True) -> A:
    """A table that is not the `whole` study is one cycle, and may lack some of what the settings name."""
    if frame.empty:
        raise InputError("The table has no students.")
    # pandas copies a frame's attrs into each column that is taken from it.
    notes, labelled = frame.attrs.pop("notes", []), frame.attrs.pop("value_labels", {})
    if settings.cycle and not settings.cycle_order:
        dtype = frame[columns.find(settings.cycle, frame)].dtype
        if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
            settings = settings.replace(cycle_order=list(map(str, dtype.categories)))
    evident = evident_design(frame, settings)
    settings = settings.replace(**evident.keys)
    dataset, background, excluded = read_dataset(frame, settings, evident, whole=whole)
    settings = settings.replace(exclude=excluded)
    adopted = {"": evident.description} if evident.keys else {}
    notes = (*notes, *evident.notes, *notes_on_words_taken_as_missing(background, settings.groups))
    value_labels = {"": {name.casefold(): labelled[name] for name in background if name in labelled}}
    data = _where(kind(dataset, background, settings, notes, adopted, value_labels), whole=whole).tidied()
    if whole:
        _refuse_unknown_domains(settings, data.domains)
    data = replace(data, notes=(*data.notes, *_notes_on_keys(data))).with_weights_of_domain()
    for part in data.parts.values():
        check_links(part.dataset)
        with evident.explaining_faults():
            part.design  # noqa: B018 - building it checks it
    return data


def _refuse_unknown_domains(settings: DataSettings, domains: list[str]) -> None:
    adaptive = () if isinstance(settings.adaptive, bool) else settings.adaptive
    for key, names in (("domain_weights", settings.domain_weights), ("adaptive", adaptive)):
        for name in names:
            columns.find(name, domains, f"domain in '{key}'")


def _notes_on_keys(data: "Assessment") -> Iterator[str]:
    """Whom a domain's weight leaves out; and special booklets that are misspelt, or that these countries did not use."""
    for domain in data.domains:
        if (column := data.domain_weight(domain, data.cycles[0])) is not None:
            answers = data.dataset["responses"].values[:, data.dataset["domain"].values == domain]
            if count := ((columns.numbers(column) == 0) & (answers != NOT_GIVEN).any(axis=1)).sum():
                yield f"Left out {count:,} student(s) with weight 0 in {domain}."
    booklets = {label.casefold() for label in pd.unique(data.dataset["booklet"].values)}
    if absent := [name for name in data.settings.special_booklets if columns.code(name).casefold() not in booklets]:
        yield f"No student has the booklet {listing(absent)}, which 'special_booklets' lists."


def _where[A: Assessment](data: A, *, whole: bool) -> A:
    """It comes after the weights are read, so that a subpopulation keeps the whole sample's replicates."""
    if not data.settings.where:
        return data
    is_chosen = meets_conditions(data.background, data.settings.where, whole=whole)
    if not is_chosen.any():
        raise InputError("No student meets the conditions of 'where'.")
    note = f"Left out {(~is_chosen).sum():,} student(s) by 'where'"
    if emptied := sorted(set(data.countries) - set(data.dataset["country"].values[is_chosen])):
        note += f", among them all of {listing(emptied)}"
    dataset, background = data.dataset.isel(student=is_chosen), data.background[is_chosen]
    return replace(data, dataset=dataset, background=background, notes=(*data.notes, f"{note}."))


def load_file[A: Assessment](kind: type[A], settings: DataSettings, *, whole: bool = True) -> A:
    assert settings.path
    expected = [*settings.named_columns(), *first_item_names(settings), settings.item_column or ""]
    frame = read_table(settings.path, expected, "rows" if settings.item_column else "students", settings.sheets)
    try:
        return load_table(kind, frame, settings, whole=whole)
    except InputError as error:
        raise InputError(f"{settings.path.name}: {error}") from None


def load_cycles[A: Assessment](kind: type[A], cycles: dict[str, dict[str, Any]], keys: dict[str, Any]) -> A:
    """Each cycle is read with the study's `keys`, as changed by its table in `cycles`."""
    settings = DataSettings(cycles=cycles, **keys)
    by_cycle = {name: settings.of_cycle(name) for name in settings.cycles}
    if settings.cycle or not all(cycle.path for cycle in by_cycle.values()):
        raise InputError("With [data.cycles], each cycle needs its own 'path', and there is no 'cycle' column.")
    read = {}
    for name in sorted(by_cycle):
        try:
            read[name] = load_file(kind, by_cycle[name].replace(categorical=()), whole=False)
        except InputError as error:
            raise InputError(f"Cycle {name}: {error}") from None
    dataset = join_cycles({name: data.dataset for name, data in read.items()})
    _refuse_unknown_names(by_cycle, read)
    categorical = {name for cycle in by_cycle.values() for name in cycle.categorical}
    background = with_categories(columns.stack([data.background for data in read.values()]), categorical)
    notes = tuple(f"{name}: {note}" for name, data in read.items() for note in data.notes)
    adopted = {name: data.adopted[""] for name, data in read.items() if data.adopted}
    cycle_keys = dict(settings.cycles)
    for name in adopted:
        used = read[name].settings
        design_keys = {key: getattr(used, key) for key in DESIGN_KEYS if getattr(used, key)}
        cycle_keys[name] = cycle_keys[name] | design_keys
    order_of_cycles(read, settings)  # it refuses an order that lacks a cycle
    settings = settings.replace(cycles=cycle_keys)
    value_labels = {name: data.value_labels[""] for name, data in read.items()}
    return kind(dataset, background, settings, notes, adopted, value_labels)


def _refuse_unknown_names(asked: Mapping[str, DataSettings], read: Mapping[str, "Assessment"]) -> None:
    """One cycle may lack a country, item or domain that the keys name, but not all."""
    countries = {country.casefold() for data in read.values() for country in data.countries}
    domains = sorted({domain for data in read.values() for domain in data.domains})
    excluded = [entry for data in read.values() for entry in data.settings.exclude]
    for settings in asked.values():
        if absent := [name for name in settings.countries if columns.tidy_text(name).casefold() not in countries]:
            raise InputError(f"No cycle has answers of {listing(absent)}, which 'countries' lists.")
        if absent := [str(entry) for entry in settings.exclude if entry not in excluded]:
            raise InputError(f"'exclude' lists {listing(absent)}, which is in none of the cycles that it applies to.")
        _refuse_unknown_domains(settings, domains)


def check_links(dataset: xr.Dataset) -> None:
    """Refuse a country or booklet that no item ties to the rest, in one domain and cycle."""
    is_given = dataset["responses"].values != NOT_GIVEN
    part = f"{dataset['domain'].values[0]} {dataset['cycle'].values[0]}".strip()
    where = f" in {part}" if part else ""
    for kind in ("country", "booklet"):
        group, names = pd.factorize(dataset[kind].values)
        lost = unlinked(items_seen(group, is_given, len(names)))
        if len(lost):
            raise InputError(
                f"The {kind} {listing(names[lost])} has no item in common with the rest{where}, so it cannot be put "
                "on their scale. Remove it, or check that its items have the same names as the others'."
            )
