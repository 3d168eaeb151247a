"""The tidy tables of a run. docs/outputs.md lists their columns."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from bayesirt.inference.intervals import interval
from bayesirt.model.empty import SET_BY_SCALE, Empty, in_words
from bayesirt.multiverse import comparisons
from bayesirt.multiverse.comparisons import by_parameter
from bayesirt.multiverse.components import variance_components
from bayesirt.multiverse.plan import Plan
from bayesirt.multiverse.pool import Pool
from bayesirt.multiverse.store import Key
from bayesirt.spec.factors import FACTORS

TABLES = (
    "estimates", "summary", "variance_components", "ranks", "differences", "groups", "coefficients", "compare",
    "item_fit", "item_curves", "item_parameters", "diagnostics", "checks",
)  # fmt: skip
# How far an approximation may be from NUTS: in posterior SDs for a mean, and as a share for an SD.
MOST_GAP, MOST_RATIO = 0.25, 0.15
Fits = Mapping[Key, xr.DataTree]


def tidy_tables(plan: Plan, fits: Fits) -> dict[str, pd.DataFrame]:
    found = defaultdict(list)
    for part in plan.parts:
        facts = fits[plan.facts(part)]
        for method in plan.methods:
            pool = plan.pool(method, part, fits.__getitem__)
            if pool is None:
                continue
            own = {
                "estimates": _estimates(pool),
                "summary": _summary(pool, facts),
                "variance_components": _components(plan, pool),
                "ranks": comparisons.ranks(pool),
                "differences": comparisons.differences(pool),
                "groups": comparisons.groups(pool),
                "coefficients": comparisons.coefficients(pool),
            }
            if pool.reference is not None:
                own["item_parameters"] = _item_parameters(pool.fits[pool.reference])
                if method in ("advi", "laplace"):
                    own["checks"] = _check(pool.fits[pool.reference], fits[plan.check(part)])
            for name, table in own.items():
                found[name].append(with_keys(table, method, *part))
        if "item_fit" in facts:
            for name, variables in (("item_fit", ["answers", "rmsd", "md"]), ("item_curves", ["expected", "observed"])):
                order = ["country", "item", "ability"][: facts["item_fit"][variables[0]].ndim]
                table = facts["item_fit"].to_dataset()[variables].to_dataframe(order).dropna().reset_index()
                found[name].append(with_keys(table, "ml", *part))
    found["diagnostics"] = [diagnostics({key: fits[key] for key in plan.fits}, plan.methods)]
    tables = {name: stacked(found[name]) for name in TABLES}
    tables["compare"] = _compare(tables["estimates"])
    tables["estimates"] = tables["estimates"].drop(columns="mode", errors="ignore")
    return tables


def with_keys(table: pd.DataFrame, method: str, domain: str, cycle: str) -> pd.DataFrame:
    return table.assign(method=method, domain=domain, cycle=cycle)[["method", "domain", "cycle", *table]]


def stacked(tables: list[pd.DataFrame]) -> pd.DataFrame:
    if not tables:
        return pd.DataFrame(columns=["method", "domain", "cycle"])
    table = pd.concat([table for table in tables if len(table)] or tables, ignore_index=True).infer_objects()
    return table.set_axis(table.columns.astype("str").rename(None), axis="columns")


def _estimates(pool: Pool) -> pd.DataFrame:
    specs = pd.DataFrame([fit.attrs for fit in pool.fits])
    specs = specs.loc[specs.index.repeat(len(pool.countries))]

    def table(parameter: str) -> pd.DataFrame:
        statistics = {
            name: pool.statistic(f"country_{parameter}", name).ravel()
            for name in ("estimate", "se", "lower", "upper", "mode")
        }
        empty = pool.statistic(f"country_{parameter}", "empty").ravel()
        return specs[list(FACTORS)].assign(
            country=np.tile(pool.countries, len(pool.fits)),
            **statistics,
            method_used=specs["method_used"],
            note=in_words(empty * (empty >= Empty.FIXED_BY_SCALE)),
        )

    return by_parameter(table)


def _summary(pool: Pool, facts: xr.DataTree) -> pd.DataFrame:
    def table(parameter: str) -> pd.DataFrame:
        name = f"country_{parameter}"
        own = pool.describe(name)
        for place, size in enumerate(("n_students", "n_schools")):
            own.insert(1 + place, size, pd.array(facts["sample"][size].values, "Int64") if "sample" in facts else pd.NA)
        link = np.nan if pool.reference is None else pool.statistic(name, "link_error")[pool.reference]
        own.insert(list(own).index("total_se"), "link_error", link)
        note = own.pop("note")
        return own.join([comparisons.generalised(pool, name), note])

    return by_parameter(table)


def _components(plan: Plan, pool: Pool) -> pd.DataFrame:
    fitted = [tuple(fit.attrs[factor] for factor in plan.levels) for fit in pool.fits]

    def table(parameter: str) -> pd.DataFrame:
        name = f"country_{parameter}"
        empty = pool.empty(name)
        estimate = np.where(np.isin(empty, SET_BY_SCALE), np.nan, pool.statistic(name, "estimate"))
        components = variance_components(
            plan.levels, fitted, estimate, pool.values("deviations", name), list(pool.countries)
        )
        notes = in_words(np.append(empty.min(), empty) * (np.append(empty.min(), empty) >= Empty.MATCHED))
        return components.assign(note=np.take(notes, components.index))

    return by_parameter(table, after="")


def _item_parameters(reference: xr.DataTree) -> pd.DataFrame:
    """The reference specification's international parameters (no country), and each country's departures."""
    tables = [
        reference["items"][name].to_series().unstack("statistic").dropna(subset="estimate").reset_index()
        for name in ("parameters", "dif")
    ]
    table = pd.concat([tables[0].assign(country=""), tables[1][tables[1]["estimate"] != 0]])
    table = table[["country", "item", "parameter", "estimate", "se"]].rename_axis(columns=None)
    df = reference["items"]["df"].to_series()
    df[""] = len(df) ** 2 / (1 / df).sum()  # every country's schools bear on an international parameter
    lower, upper = interval(table["estimate"].to_numpy(), table["se"].to_numpy(), df[table["country"]].to_numpy())
    note = np.where(table["se"].isna(), "no standard error: fixed, shared or on a bound", "")
    return table.assign(lower=lower, upper=upper, note=note)


def _check(approximate: xr.DataTree, exact: xr.DataTree) -> pd.DataFrame:
    """How the uncorrected draws of the reference specification agree with NUTS's."""
    row: dict[str, object] = {"largest_gap": np.nan, "least_sd_ratio": np.nan, "greatest_sd_ratio": np.nan}
    if exact.attrs["converged"]:
        ours, theirs = (
            np.hstack(
                [
                    own.values.reshape(-1, own[0, 0].size)
                    for name, own in fit["posterior_raw"].to_dataset().items()
                    if name in fit["summary"]
                ]
            )
            for fit in (approximate, exact)
        )
        varies = theirs.std(axis=0) > 1e-3
        if not varies.any():
            return pd.DataFrame(columns=[*row, "agrees"])  # the scale sets the only figures there are
        ours, theirs = ours[:, varies].astype(float), theirs[:, varies].astype(float)
        gap, ratio = (
            np.abs(ours.mean(axis=0) - theirs.mean(axis=0)) / theirs.std(axis=0),
            ours.std(axis=0) / theirs.std(axis=0),
        )
        row = {"largest_gap": gap.max(), "least_sd_ratio": ratio.min(), "greatest_sd_ratio": ratio.max()}
        return pd.DataFrame([row | {"agrees": bool(gap.max() <= MOST_GAP and np.abs(ratio - 1).max() <= MOST_RATIO)}])
    return pd.DataFrame([row | {"agrees": False}])


def diagnostics(fits: Fits, methods: Sequence[str]) -> pd.DataFrame:
    rows = [
        {
            "method": key.method,
            **key.part._asdict(),
            **key.spec.levels,
            "role": "fit" if key.method in methods else "check",
        }
        | {name: value for name, value in fits[key].attrs.items() if name not in ("seed", "scale", "sampling_error")}
        for key in fits
    ]
    table = pd.DataFrame(rows).astype({"converged": bool})
    # NetCDF does not keep the order of attributes, so the columns after `role` are put in one.
    keys, first = list(table)[: list(table).index("role") + 1], ["method_used", "converged", "faults", "notes"]
    table = table[[*keys, *(name for name in first if name in table), *sorted(set(table) - {*keys, *first})]]
    return table.fillna({name: "" for name in ("method_used", "notes") if name in table})


def _compare(estimates: pd.DataFrame) -> pd.DataFrame:
    """Each Bayesian estimate against ML's, with the concurrent posterior mode between them."""
    keys = ["domain", "cycle", *FACTORS, "country", "parameter"]
    estimates = estimates.reindex(columns=["method", *keys, "estimate", "se", "mode"])
    ml = estimates[estimates["method"] == "ml"].rename(columns={"estimate": "ml", "se": "ml_se"})
    table = estimates[estimates["method"] != "ml"].merge(ml[[*keys, "ml", "ml_se"]], on=keys)
    table = table.assign(
        difference=table["estimate"] - table["ml"],
        concurrent_part=table["mode"] - table["ml"],
        posterior_part=table["estimate"] - table["mode"],
        se_ratio=table["se"] / table["ml_se"],
    )
    return table[
        [
            "method",
            *keys,
            "ml",
            "mode",
            "estimate",
            "difference",
            "concurrent_part",
            "posterior_part",
            "ml_se",
            "se",
            "se_ratio",
        ]
    ]
