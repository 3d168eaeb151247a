"""What the tables of every run share: their keys, the diagnostics, and the check of approximations against NUTS."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from bayesirt.data.assessment import Part
from bayesirt.data.unscalable import Unscalable
from bayesirt.runs.analysis import Analysis, Fits
from bayesirt.runs.keys import Key
from bayesirt.runs.plan import Plan
from bayesirt.spec.options import APPROXIMATIONS
from bayesirt.spec.specification import Target

# How far an approximation may be from NUTS: in posterior SDs for a mean, and as a share for an SD.
MOST_GAP, MOST_RATIO = 0.25, 0.15
_ESTIMANDS_OF_TRENDS = {Target.FIGURES: "means", Target.SPREADS: "SDs and gaps"}


def tidy_tables(analysis: Analysis, fits: Fits) -> dict[str, pd.DataFrame]:
    plan = analysis.plan
    pieces = analysis.tables(fits) | {"checks": _checks(plan, fits)}
    tables = {name: stacked(pieces.get(name, [])) for name in analysis.TABLES}
    tables["diagnostics"] = _with_unscalable(stacked([_diagnostics(plan, fits)]), analysis.prepared.left_out)
    if plan.kind == "trend":
        return {name: table.drop(columns="cycle") for name, table in tables.items()}
    return tables


def with_keys(table: pd.DataFrame, method: str, part: Part, first: Mapping[str, str] | None = None) -> pd.DataFrame:
    keys = {"method": method, **part._asdict(), **(first or {})}
    table = table.reset_index(drop=True)
    return pd.DataFrame(keys, table.index).join(table)


def stacked(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    if not tables:
        return pd.DataFrame(columns=["method", "domain", "cycle"])
    table = pd.concat([table for table in tables if len(table)] or tables, ignore_index=True).infer_objects()
    return table.set_axis(table.columns.astype("str").rename(None), axis="columns")


def _checks(plan: Plan, fits: Fits) -> list[pd.DataFrame]:
    tables = []
    for part in plan.parts:
        for method in (method for method in plan.methods if method in APPROXIMATIONS):
            approximate = fits[Key(method, part, plan.reference)]
            if approximate.attrs["converged"]:
                tables.append(with_keys(_check(approximate, fits[plan.check(part)]), method, part))
    return tables


def _uncorrected_draws(fit: xr.DataTree) -> np.ndarray:
    """By draw and figure."""
    variables = [array for name, array in fit["posterior_raw"].data_vars.items() if name in fit["summary"].data_vars]
    return np.hstack([array.values.reshape(-1, array[0, 0].size) for array in variables]).astype(float)


def _check(approximate: xr.DataTree, exact: xr.DataTree) -> pd.DataFrame:
    """How the uncorrected draws of the reference specification agree with NUTS's."""
    columns = ["largest_gap", "least_sd_ratio", "greatest_sd_ratio", "agrees"]
    if not exact.attrs["converged"]:
        return pd.DataFrame([[np.nan, np.nan, np.nan, False]], columns=columns)
    approximate_draws, exact_draws = _uncorrected_draws(approximate), _uncorrected_draws(exact)
    varies = exact_draws.std(axis=0) > 1e-3
    if not varies.any():
        return pd.DataFrame(columns=columns)  # the scale sets the only figures there are
    approximate_draws, exact_draws = approximate_draws[:, varies], exact_draws[:, varies]
    exact_sd = exact_draws.std(axis=0)
    gap = np.abs(approximate_draws.mean(axis=0) - exact_draws.mean(axis=0)) / exact_sd
    ratio = approximate_draws.std(axis=0) / exact_sd
    agrees = bool(gap.max() <= MOST_GAP and np.abs(ratio - 1).max() <= MOST_RATIO)
    return pd.DataFrame([[gap.max(), ratio.min(), ratio.max(), agrees]], columns=columns)


def _diagnostics(plan: Plan, fits: Fits) -> pd.DataFrame:
    """A diagnostic that has the name of a user's factor, as `students` may, gets the suffix `_of_fit`."""
    key_rows, outcome_rows = [], []
    for key in plan.fits:
        row = {"method": key.method, **key.part._asdict(), **key.spec.levels}
        if plan.kind == "trend":
            row["estimands"] = _ESTIMANDS_OF_TRENDS[key.target]
        key_rows.append(row | {"role": "fit" if key.method in plan.methods else "check"})
        hidden = {"method", "domain", "seed", "scale", "sampling_error", *key.spec.attributes}
        outcome_rows.append({name: value for name, value in fits[key].attrs.items() if name not in hidden})
    outcomes = pd.DataFrame(outcome_rows).astype({"converged": bool})
    # NetCDF does not keep the order of attributes, so the columns are put in one.
    first = [name for name in ("method_used", "converged", "faults", "notes") if name in outcomes]
    outcomes = outcomes[[*first, *sorted(set(outcomes) - set(first))]]
    outcomes = outcomes.fillna({name: "" for name in ("method_used", "notes") if name in outcomes})
    return pd.DataFrame(key_rows).join(outcomes.rename(columns={name: f"{name}_of_fit" for name in plan.levels}))


def _with_unscalable(diagnostics: pd.DataFrame, left_out: Sequence[Unscalable]) -> pd.DataFrame:
    """With a failed row for each country that was left out. Its `role` is 'country', and it belongs to no one fit."""
    if not left_out:
        return diagnostics
    rows = pd.DataFrame(
        {"role": "country", "country": country, **part._asdict(), "converged": False, "faults": fault}
        for country, part, fault in left_out
    )
    names = list(diagnostics)
    names.insert(names.index("role") + 1, "country")
    table = pd.concat([diagnostics, rows], ignore_index=True)[names]
    labels = [*names[: names.index("converged")], "notes"]
    return table.fillna({name: "" for name in labels if name in table})
