"""Putting cycles that were read from separate files side by side."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
import xarray as xr

from bayesirt.data.scoring import NOT_GIVEN
from bayesirt.errors import InputError, listing


def join_cycles(cycles: Mapping[str, xr.Dataset]) -> xr.Dataset:
    """Students one cycle after another. Items are matched by name, in any case."""
    keys = ["item", "unit", "domain", "curve", "top_score"]
    listed = pd.concat(pd.DataFrame({key: dataset[key].values for key in keys}) for dataset in cycles.values())
    listed["key"] = listed["item"].str.casefold()
    # A cycle that does not say an item's unit or domain takes another's word.
    described = listed[["unit", "domain"]]
    is_unsaid = described.isin([""]) | described.eq(listed["item"], axis=0)
    listed[["unit", "domain"]] = described.mask(is_unsaid)
    grouped = listed.groupby("key", sort=False)
    items = grouped.agg({"item": "first", "unit": "first", "domain": "first", "curve": _curve, "top_score": "max"})
    unplaced = (grouped["domain"].nunique() > 1) | (items["domain"].isna() & items["domain"].notna().any())
    if unplaced.any():
        raise InputError(f"The cycles' item tables do not give {listing(items['item'][unplaced])} one domain.")
    items = items.fillna({"unit": items["item"], "domain": ""})
    replicates = max(dataset.sizes.get("replicate", 0) for dataset in cycles.values())
    pieces = []
    for name, dataset in cycles.items():
        piece = dataset.drop_vars([*keys[1:], "full_credit"], errors="ignore")
        piece = piece.assign_coords(item=[item.casefold() for item in dataset["item"].values])
        piece = piece.reindex(
            item=items.index.to_numpy(object), fill_value={"responses": np.int8(NOT_GIVEN), "position": np.int8(0)}
        )
        factors = np.full((piece.sizes["student"], replicates), np.nan, np.float32)
        if "replicate_factor" in piece:
            factors[:, : piece.sizes["replicate"]] = piece["replicate_factor"]
        piece = piece.drop_vars("replicate_factor", errors="ignore").assign(
            replicate_factor=(("student", "replicate"), factors)
        )
        pieces.append(piece.assign_coords(cycle=("student", np.full(len(factors), name, dtype=object))))
    if not all("position" in piece for piece in pieces):
        pieces = [piece.drop_vars("position", errors="ignore") for piece in pieces]
    labels = {key: ("item", items[key].to_numpy(np.int8 if key == "top_score" else object)) for key in keys}
    if rescored := _differing_in_full_credit(cycles.values()):
        labels["full_credit_differs"] = "item", items.index.isin(rescored)
    return xr.concat(pieces, "student").assign_coords(labels)


def _differing_in_full_credit(cycles: Iterable[xr.Dataset]) -> list[str]:
    """The items whose top score differed between files, before `top-only` made it 1 in each."""
    top_scores = defaultdict(set)
    for dataset in cycles:
        if "full_credit" in dataset:
            for item, score in zip(dataset["item"].values, dataset["full_credit"].values, strict=True):
                top_scores[item.casefold()].add(score)
    return [item for item, scores in top_scores.items() if len(scores) > 1]


def _curve(by_cycle: pd.Series) -> str:
    """Curves that differ between cycles are all kept, so that a fit by them is refused."""
    return " or ".join(sorted(set(by_cycle) - {""}))
