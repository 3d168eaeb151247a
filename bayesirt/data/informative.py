"""Leaving out the items and students that tell nothing of ability."""

import numpy as np
import pandas as pd
import xarray as xr

from bayesirt.data.scoring import NOT_GIVEN
from bayesirt.errors import InputError, listing


def informative_part(dataset: xr.Dataset, *, report: bool) -> tuple[xr.Dataset, np.ndarray, list[str]]:
    """The items that vary and the students who answered one, a mask of those students, and notes on the rest.

    Without `report`, the notes omit what any selection is expected to lose: students, and items that nobody was given.
    """
    scores, has_weight = dataset["responses"].values, dataset["weight"].values > 0
    counted = scores if has_weight.all() else scores[has_weight]
    is_given = counted != NOT_GIVEN
    top_score = counted.max(axis=0, initial=0)
    varies = (top_score > 0) & (is_given & (counted < top_score)).any(axis=0)
    is_kept = has_weight.copy()
    is_kept[has_weight] = (is_given & varies).any(axis=1)

    items, country = dataset["item"].values, dataset["country"].values
    countries = sorted(pd.unique(country))
    if varies.sum() < 2:
        whose = f" in {listing(countries)}" if countries else ""
        raise InputError(
            f"Fewer than two items have both right and wrong answers{whose}, so there is nothing to scale."
        )
    is_seen = is_given.any(axis=0)
    reasons = {
        "item(s) that nobody was given": items[~is_seen] if report else [],
        "item(s) on which everybody has the same score": items[is_seen & ~varies],
        "country(ies) with no answers, or no weight": sorted(set(countries) - set(pd.unique(country[is_kept]))),
    }
    notes = [f"Left out {len(names)} {why}: {listing(names)}." for why, names in reasons.items() if len(names)]
    for why, count in (("weight 0", (~has_weight).sum()), ("no answers", (has_weight & ~is_kept).sum())):
        if count and report:
            notes.append(f"Left out {count:,} student(s) with {why}.")
    if not (is_kept.all() and varies.all()):
        dataset = dataset.isel(student=is_kept, item=varies)
    return dataset.assign_coords(top_score=("item", top_score[varies])), is_kept, notes
