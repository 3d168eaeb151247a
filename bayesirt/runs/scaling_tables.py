"""The tidy tables of a multiverse of scalings. docs/outputs.md lists their columns."""

from collections import defaultdict

import numpy as np
import pandas as pd
import xarray as xr

from bayesirt.estimands.empty import Empty, in_words
from bayesirt.inference.errors.intervals import interval
from bayesirt.pooling import comparisons
from bayesirt.pooling.comparisons import by_parameter
from bayesirt.pooling.components import variance_components
from bayesirt.pooling.pool import Pool
from bayesirt.runs.analysis import Fits
from bayesirt.runs.plan import Plan, Pooled
from bayesirt.runs.tables import stacked, with_keys
from bayesirt.spec.factors import FACTORS

TABLES = (
    "estimates", "summary", "variance_components", "ranks", "differences", "groups", "coefficients", "compare",
    "item_fit", "item_curves", "item_parameters", "diagnostics", "checks",
)  # fmt: skip


def scaling_tables(plan: Plan, fits: Fits) -> dict[str, list[pd.DataFrame]]:
    # `calibration` is shown even where the test's design decided it.
    factors = [name for name in FACTORS if name in plan.levels or name == "calibration"]
    factors += plan.reference.user_levels
    (question,), pieces = plan.questions, defaultdict(list)
    for part in plan.parts:
        facts = fits[plan.facts(part)]
        for method in plan.methods:
            if pooled := plan.pooled(question, method, part, fits.__getitem__):
                for name, table in _pooled_tables(pooled, factors, facts).items():
                    pieces[name].append(with_keys(table, method, part))
        if "item_fit" in facts:
            for name, table in _item_fit_tables(facts["item_fit"].to_dataset()).items():
                pieces[name].append(with_keys(table, "ml", part))
    pieces["compare"] = [_compare(stacked(pieces["estimates"]), factors)]
    pieces["estimates"] = [table.drop(columns="mode") for table in pieces["estimates"]]
    return pieces


def _pooled_tables(pooled: Pooled, factors: list[str], facts: xr.DataTree) -> dict[str, pd.DataFrame]:
    pool, decomposition = pooled.pool, pooled.decomposition()
    tables = {
        "estimates": _estimates(pooled, factors),
        "summary": _summary(pool, facts),
        "variance_components": by_parameter(
            pool.parameters(), lambda name: pd.concat(variance_components(decomposition, pool, name)), after=""
        ),
        "ranks": comparisons.ranks(pool),
        "differences": comparisons.differences(pool),
        "groups": comparisons.groups(pool),
        "coefficients": comparisons.coefficients(pool),
    }
    if pool.reference is not None:
        tables["item_parameters"] = _item_parameters(pool.fits[pool.reference])
    return tables


def _item_fit_tables(item_fit: xr.Dataset) -> dict[str, pd.DataFrame]:
    cells = item_fit[["answers", "rmsd", "md"]].to_dataframe(["country", "item"])
    curves = item_fit[["expected", "observed"]].to_dataframe(["country", "item", "ability"])
    return {"item_fit": cells.dropna().reset_index(), "item_curves": curves.dropna().reset_index()}


def _estimates(pooled: Pooled, factors: list[str]) -> pd.DataFrame:
    pool, countries = pooled.pool, len(pooled.pool.countries)
    levels = pd.DataFrame(
        {"calibration": fit.attrs["calibration"]} | spec.levels
        for spec, fit in zip(pooled.specs, pool.fits, strict=True)
    )
    rows = levels.loc[levels.index.repeat(countries), factors]

    def table_of(name: str) -> pd.DataFrame:
        statistics = {key: pool.statistic(name, key).ravel() for key in ("estimate", "se", "lower", "upper", "mode")}
        empty = pool.statistic(name, "empty").ravel()
        return rows.assign(
            country=np.tile(pool.countries, len(pool.fits)),
            **statistics,
            method_used=np.repeat([fit.attrs["method_used"] for fit in pool.fits], countries),
            note=in_words(np.where(empty >= Empty.FIXED_BY_SCALE, empty, Empty.NOTHING)),
        )

    return by_parameter(pool.parameters(), table_of)


def _summary(pool: Pool, facts: xr.DataTree) -> pd.DataFrame:
    sizes = pd.DataFrame({"country": pool.countries})
    for size in ("n_students", "n_schools"):
        sizes[size] = pd.array(facts["sample"][size].values, "Int64") if "sample" in facts else pd.NA

    def table_of(name: str) -> pd.DataFrame:
        table = sizes.join(pool.describe(name))
        link_error = np.nan if pool.reference is None else pool.statistic(name, "link_error")[pool.reference]
        table.insert(list(table).index("total_se"), "link_error", link_error)
        note = table.pop("note")
        return table.join([comparisons.generalised(pool, name), note])

    return by_parameter(pool.parameters(), table_of)


def _item_parameters(reference: xr.DataTree) -> pd.DataFrame:
    """The reference specification's international parameters (no country), and each country's departures."""
    international, dif = (
        reference["items"][name].to_series().unstack("statistic").dropna(subset="estimate").reset_index()
        for name in ("parameters", "dif")
    )
    table = pd.concat([international.assign(country=""), dif[dif["estimate"] != 0]])
    table = table[["country", "item", "parameter", "estimate", "se"]].rename_axis(columns=None)
    df = reference["items"]["df"].to_series()
    df[""] = len(df) ** 2 / (1 / df).sum()  # every country's schools bear on an international parameter
    lower, upper = interval(table["estimate"].to_numpy(), table["se"].to_numpy(), df[table["country"]].to_numpy())
    note = np.where(table["se"].isna(), "no standard error: fixed, shared or on a bound", "")
    return table.assign(lower=lower, upper=upper, note=note)


def _compare(estimates: pd.DataFrame, factors: list[str]) -> pd.DataFrame:
    """Each Bayesian estimate against ML's, with the concurrent posterior mode between them."""
    keys = ["domain", "cycle", *factors, "country", "parameter"]
    estimates = estimates.reindex(columns=["method", *keys, "estimate", "se", "mode"])
    ml = estimates[estimates["method"] == "ml"].rename(columns={"estimate": "ml", "se": "ml_se"})
    table = estimates[estimates["method"] != "ml"].merge(ml[[*keys, "ml", "ml_se"]], on=keys)
    table = table.assign(
        difference=table["estimate"] - table["ml"],
        concurrent_part=table["mode"] - table["ml"],
        posterior_part=table["estimate"] - table["mode"],
        se_ratio=table["se"] / table["ml_se"],
    )
    estimates_and_parts = ["ml", "mode", "estimate", "difference", "concurrent_part", "posterior_part"]
    return table[["method", *keys, *estimates_and_parts, "ml_se", "se", "se_ratio"]]
