"""What a factor's level does to the data: reading them with other keys, and checking what a function made of them."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesirt.data import columns
from bayesirt.data.assessment import Assessment
from bayesirt.data.design import random_groups
from bayesirt.data.loading import check_links
from bayesirt.data.settings import changed_keys
from bayesirt.errors import InputError, listing

# Of the students that two sets could share, so many must be found in both.
LEAST_MATCHED = 0.9


def read_again(data: Assessment, changes: Iterable[Mapping[str, Any]]) -> Assessment:
    """What the data's source gives, with each table of `changes` made to the keys of [data]."""
    assert data.source
    frame, keys, selections = data.source
    for table in changes:
        if ("path" if keys.get("cycles") else "cycles") in table:
            raise InputError("A level can give 'cycles' only where the study does, and 'path' only where it does not.")
        keys = changed_keys(keys, table)
    if "path" in keys:
        if not isinstance(keys["path"], str | Path):
            raise InputError(f"'path' must name a file, not {keys['path']!r}.")
        changed = Assessment.from_file(**keys)
    elif keys.get("cycles"):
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
    groups = {data.column(name).name for name in data.settings.groups}
    for name in background.select_dtypes(["str", "object"]):
        with suppress(InputError):
            numbers = pd.Series(columns.numbers(background[name]), background.index)
            # The groups 1.1 and 1.10 are two.
            if name not in groups or np.array_equal(columns.labels(numbers), columns.labels(background[name])):
                background[name] = numbers
    return replace(data, dataset=data.dataset.copy(deep=True), background=background)


def checked(data: Assessment) -> Assessment:
    """Data from a user's function, as reading them would leave them."""
    if len(data.background) != data.dataset.sizes["student"]:
        raise InputError("Its `dataset` and `background` differ in their students. Use `select` to choose students.")
    data = data.fresh().tidied()
    for part in data.parts.values():
        check_links(part.dataset)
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
    match = _same_students(changed, data)
    here, there = changed.dataset.isel(student=match >= 0), data.dataset.isel(student=match[match >= 0])
    is_same = int((match >= 0).sum()) >= LEAST_MATCHED * min(len(changed.background), len(data.background))
    is_same &= all(np.array_equal(here[key], there[key]) for key in ("school", "stratum", "replicate_method"))
    if is_same and "replicate_factor" in here and "replicate_factor" in there:
        factors, others = here["replicate_factor"].values, there["replicate_factor"].values
        is_same = factors.shape == others.shape and np.allclose(factors, others, atol=0.01, equal_nan=True)
    if not is_same:
        raise InputError(
            "It changes the survey design, or who the students are. Every level must keep their replicates, schools and "
            "strata. Students are matched by 'student', or without that by their row."
        )
    if not changed.cycles_without_design:
        return changed
    groups = np.where(match >= 0, random_groups(data.dataset)[match], random_groups(changed.dataset))
    return replace(changed, dataset=changed.dataset.assign_coords(random_group=("student", groups)))


def _same_students(changed: Assessment, data: Assessment) -> np.ndarray:
    """Each student's number in `data`, or -1."""
    has_ids = changed.dataset["student_id"].values[0] and data.dataset["student_id"].values[0]
    keys = ("cycle", "country", "school", "student_id") if has_ids else ("cycle", "country", "row")
    wanted, known = (pd.MultiIndex.from_arrays([each.dataset[key].values for key in keys]) for each in (changed, data))
    return known.get_indexer(wanted)
