"""What a factor's level does to the data: reading them with other keys, and checking what a function made of them."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from bayesirt.data import columns
from bayesirt.data.assessment import Assessment
from bayesirt.data.design import in_random_groups_of
from bayesirt.data.settings import changed_keys
from bayesirt.errors import InputError, listing


def read_again(data: Assessment, changes: Iterable[Mapping[str, Any]]) -> Assessment:
    """What the data's source gives, with each table of `changes` made to the keys of [data]."""
    assert data.source
    frame, keys, selections = data.source
    for table in changes:
        keys = changed_keys(keys, table)
    if "path" in keys:
        changed = Assessment.from_file(**keys)
    elif "cycles" in keys:
        changed = Assessment.from_cycles(**keys)
    else:
        changed = Assessment.from_frame(frame, **keys)
    for selection in selections:
        changed = changed.select(**selection)
    return changed


def check_as_read(data: Assessment) -> None:
    """Refuse data that their source no longer gives. Reading it again would undo whatever was done to them."""
    again = read_again(data, ()) if data.source else None
    if not (again and again.fingerprint() == data.fingerprint() and again.background.equals(data.background)):
        raise InputError(
            "Keys of [data] read the data again, but these data, or their file, have changed since they were read. "
            "Make the change before reading them, or make this level a function."
        )


def copy_for_function(data: Assessment) -> Assessment:
    """One that a user's function may change in place. Numbers that a text file gave are numbers, so that comparing works."""
    background = data.background.copy()
    for name in background.select_dtypes(["str", "object"]):
        with suppress(InputError):
            background[name] = columns.numbers(background[name])
    return replace(data, dataset=data.dataset.copy(deep=True), background=background)


def checked(data: Assessment) -> Assessment:
    """Data from a user's function, as reading them would leave them."""
    if len(data.background) != data.dataset.sizes["student"]:
        raise InputError("Its `dataset` and `background` differ in their students. Use `select` to choose students.")
    data = replace(data).tidied()  # a new object, with nothing cached from before the function
    for part in data.parts.values():
        part.check_links()
    return data


def check_same_samples(changed: Assessment, data: Assessment) -> None:
    """Refuse changed data that lack or add a country, a domain or a cycle: their figures could not be pooled."""
    before, after = _samples(data), _samples(changed)
    if emptied := before - after:
        raise InputError(
            f"It leaves no answers for {listing(sorted(emptied))}. Every level must keep the same countries, domains "
            "and cycles; choose them with 'countries' or 'exclude' in [data]."
        )
    if added := after - before:
        raise InputError(
            f"It adds {listing(sorted(added))}. Every level must keep the same countries, domains and cycles."
        )


def _samples(data: Assessment) -> set[str]:
    samples = set()
    for part in data.parts.values():
        name = f"{part.domains[0]} {part.cycles[0]}".strip()
        samples |= {f"{country} in {name}" if name else country for country in part.countries}
    return samples


def on_index_of(changed: Assessment, data: Assessment) -> Assessment:
    """Changed data whose deviations line up with those of `data`, as the pool's sampling error needs."""
    if changed is data:
        return changed
    if changed.cycles_without_design:
        changed = replace(changed, dataset=in_random_groups_of(changed.dataset, data.dataset))
    is_shared = np.isin(changed.design.keys, data.design.keys)
    if len(np.unique(changed.design.country_of_place[is_shared])) < len(changed.countries):
        raise InputError(
            f"It changes the survey design: {changed.design.label}, where the study has {data.design.label}. "
            "Every level must keep the same replicates, schools and strata."
        )
    return changed
