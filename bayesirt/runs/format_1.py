"""Reading results of format 1, which releases 0.1.0 and 0.2.0 wrote. Nothing on disk is changed.

That format kept some structure only in its labels and notes, so this is the one file that parses them.
"""

import re
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesirt.estimands.metric import Metric
from bayesirt.estimands.trend_labels import TrendPart

_PREFIXES = {"shift in ": TrendPart.OBSERVED, "missing values of ": TrendPart.MISSING}
_PARAMETERS = {"mean": Metric.LOCATION, "sd": Metric.SPREAD}


def current_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    plan, (size, sampling_error, *_) = manifest["plan"], manifest["data"]
    if manifest["kind"] == "trend":
        pooled = pd.DataFrame(plan["pooled"])
        levels, cells = {factor: list(pooled[factor].unique()) for factor in pooled}, pooled.to_numpy().tolist()
        several = [domain for domain, has_several in zip(plan["domains"], plan["several"], strict=True) if has_several]
        named = {name: several if name.startswith("hierarchical") else plan["domains"] for name in plan["trends"]}
        parts = [[domain, ""] for domain in plan["domains"]]
        plan = {"methods": plan["methods"], "parts": parts, "levels": levels, "weights": {}, "named": named}
    else:
        cells = list(map(list, product(*plan["levels"].values())))
    return manifest | {
        "plan": plan | {"kind": manifest["kind"], "defaults": {}, "cells": cells, "sampled_from": len(cells)},
        "identity": manifest["identity"] | {"results format": 1},
        "size": size.removeprefix("Assessment: "),
        "sampling_error": sampling_error.removeprefix("Sampling error from "),
        "breaks": [],
    }


def current_tree(tree: xr.DataTree) -> xr.DataTree:
    """With each figure's metric, and its label's fields, in the summary. A tree that has them is returned as it is."""
    if "summary" not in tree.children or all("metric" in array.attrs for array in tree["summary"].data_vars.values()):
        return tree
    summary = tree["summary"].to_dataset().copy()
    for name, array in summary.data_vars.items():
        parameter = str(name).partition("_")[2]
        array.attrs.update(parameter=parameter, metric=_PARAMETERS.get(parameter, Metric.DIFFERENCE).value)
    for dim, fields_of in (("group", _group_fields), ("figure", _trend_fields)):
        if dim in summary.dims:
            fields = pd.DataFrame(map(fields_of, summary[dim].values))
            summary = summary.assign_coords({f"{dim}_{name}": (dim, fields[name].to_numpy(object)) for name in fields})
    tree = tree.copy()
    tree["summary"] = summary
    return tree


def _group_fields(label: str) -> dict[str, str]:
    variable, level = re.split(r"(?<!\\)=", label, maxsplit=1)
    return {"variable": variable.replace("\\=", "="), "level": level}


def _trend_fields(label: str) -> dict[str, str]:
    parameter, start, end = label.split("\t")
    prefix = next((prefix for prefix in _PREFIXES if parameter.startswith(prefix)), "")
    part = _PREFIXES.get(prefix, TrendPart.TREND)
    return {"parameter": parameter.removeprefix(prefix), "start": start, "end": end, "part": part.value}


def current_diagnostics(table: pd.DataFrame) -> pd.DataFrame:
    """With the number of cells that were too thin to flag, where only a note gives it."""
    if "thin_cells" in table or "notes" not in table:
        return table
    counts = table["notes"].str.extract(r"(\d+) cell\(s\) with under 100 answers were not flagged", expand=False)
    return table.assign(thin_cells=counts.astype(np.float64)) if counts.notna().any() else table
