"""The tidy tables of a trend run. docs/trends.md lists their columns."""

from collections import defaultdict

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import stdtr

from bayesirt.data.assessment import Part
from bayesirt.model.empty import in_words
from bayesirt.multiverse.comparisons import present
from bayesirt.multiverse.store import Key
from bayesirt.multiverse.tables import Fits, diagnostics, stacked, with_keys
from bayesirt.spec.trend import SPREAD
from bayesirt.trend.labels import MISSING, OBSERVED, SEPARATOR
from bayesirt.trend.plan import TrendPlan

TABLES = (
    "trends",
    "trend_estimates",
    "trend_summary",
    "significance",
    "covariate_split",
    "link_difficulty",
    "covariate_shifts",
    "diagnostics",
)
SPAN = ["country", "from", "to"]
ERRORS = ["estimate", "se", "link_error", "total_se", "lower", "upper", "logits", "se_logits"]
LEVELS = (0.10, 0.05, 0.01)


def _with_spans(table: pd.DataFrame) -> pd.DataFrame:
    labels = pd.DataFrame(
        [label.split(SEPARATOR) for label in table["figure"]], table.index, ["parameter", "from", "to"]
    )
    return table[["country"]].join(labels).join(table.drop(columns=["country", "figure"]))


def figure_table(fit: xr.DataTree) -> pd.DataFrame:
    """A trend fit's figures. `se` is sampling and imputation error; `total_se` and the interval add the link error."""
    summary = fit["summary"].to_dataset()["trend"]
    index = pd.MultiIndex.from_product(
        [summary["country"].values, summary["figure"].values], names=["country", "figure"]
    )
    table = pd.DataFrame(summary.values.reshape(len(summary), -1).T, index, summary["statistic"].values)
    table = table[table["estimate"].notna() | (table["empty"] > 0)]
    table = _with_spans(table.reset_index()).rename(columns={"se": "total_se"})
    table["se"] = np.sqrt(np.maximum(table["total_se"] ** 2 - table["link_error"].fillna(0) ** 2, 0))
    unit = fit.attrs["points_per_logit"]
    return table.assign(logits=table["estimate"] / unit, se_logits=table["se"] / unit, note=in_words(table["empty"]))


def _marks(estimate: pd.Series, p: np.ndarray) -> list[str]:
    """'up .05' is a rise that is significant at 0.05 but not at 0.01."""
    passed = (np.asarray(p)[:, None] < LEVELS).sum(axis=1)
    return [
        f"{'up' if rise > 0 else 'down'} {LEVELS[count - 1]:.2f}".replace("0.", ".") if count else ""
        for rise, count in zip(estimate, passed, strict=True)
    ]


def _significance(table: pd.DataFrame) -> pd.DataFrame:
    result = table[SPAN].copy()
    for suffix, error, df in (("", "total_se", table["df"]), ("_without_link_error", "se", table["sampling_df"])):
        z = table["estimate"] / table[error]
        p = 2 * stdtr(df, -z.abs())
        result[[f"z{suffix}", f"p{suffix}"]] = np.column_stack([z, p])
        result[f"level{suffix}"] = _marks(table["estimate"], p)
    return result


def _split(conditional: pd.DataFrame, marginal: pd.DataFrame) -> pd.DataFrame:
    """Conditional less marginal, by covariate. Separate latent regressions leave a small remainder."""
    parts = conditional[conditional["parameter"].str.startswith((OBSERVED, MISSING))]
    is_missing = parts["parameter"].str.startswith(MISSING)
    covariate = (
        parts["parameter"].str.removeprefix(OBSERVED).where(~is_missing, parts["parameter"].str.removeprefix(MISSING))
    )
    parts = parts[SPAN].assign(
        covariate=covariate,
        part=np.where(is_missing, "missing", "observed"),
        estimate=parts["estimate"],
        se=parts["se"],
        lower=parts["lower"],
        upper=parts["upper"],
    )
    both, one = (table[table["parameter"] == "mean"].set_index(SPAN)["estimate"] for table in (conditional, marginal))
    rest = (
        (both - one - parts.groupby(SPAN)["estimate"].sum().reindex(both.index, fill_value=0))
        .reset_index()
        .assign(covariate="", part="remainder")
    )
    return pd.concat([parts, rest]).sort_values(SPAN, kind="stable")


def trend_tables(plan: TrendPlan, fits: Fits) -> dict[str, pd.DataFrame]:
    found = defaultdict(list)

    def add(name: str, table: pd.DataFrame, method: str, domain: str, **first: str) -> None:
        found[name].append(with_keys(table.assign(**first)[[*first, *table]], method, domain, ""))

    for domain in plan.domains:
        for name, group in fits[plan.facts(domain)].children.items():
            add(name, group.to_dataset().to_dataframe().reset_index(drop=True), "ml", domain)
        for method in plan.methods:
            converged = [key for key in plan.keys(method, domain) if fits[key].attrs["converged"]]
            tables = {key.spec: figure_table(fits[key]) for key in converged}
            for spec, table in tables.items():
                own = table[~table["parameter"].str.startswith((OBSERVED, MISSING))][
                    ["country", "parameter", "from", "to", *ERRORS, "note"]
                ]
                levels = spec.levels | ({"adjustment": "marginal"} if spec == spec.scaling else {})
                add(
                    "trend_estimates",
                    own.drop(columns="note").assign(
                        method_used=fits[Key(method, Part(domain), spec)].attrs["method_used"], note=own["note"]
                    ),
                    method,
                    domain,
                    **levels,
                )
            named = {name: tables[spec] for name, spec in plan.named(method, domain).items() if spec in tables}
            for name, table in named.items():
                means = table[table["parameter"] == "mean"]
                add("trends", means[[*SPAN, *ERRORS, "note"]], method, domain, trend=name)
                add("significance", _significance(means), method, domain, trend=name)
                if name.endswith("conditional") and (marginal := name.replace("conditional", "marginal")) in named:
                    add("covariate_split", _split(table, named[marginal]), method, domain, trend=name)
            for adjustment in (*plan.adjustments, SPREAD):
                if pool := plan.pool(method, domain, adjustment, fits.__getitem__):
                    pooled = _with_spans(present(pool.describe("trend")))
                    add(
                        "trend_summary",
                        pooled[~pooled["parameter"].str.startswith((OBSERVED, MISSING))],
                        method,
                        domain,
                        adjustment="marginal" if adjustment == SPREAD else adjustment,
                    )
    found["diagnostics"] = [diagnostics({key: fits[key] for key in plan.fits}, plan.methods)]
    tables_by_name = {name: stacked(found[name]).drop(columns="cycle") for name in TABLES}
    return tables_by_name | {
        "link_difficulty": _with_original_less_marginal(tables_by_name["link_difficulty"], tables_by_name["trends"])
    }


def _with_original_less_marginal(difficulty: pd.DataFrame, trends: pd.DataFrame) -> pd.DataFrame:
    """The link difficulties beside each method's original less marginal trend, in points and as the paper's z-scores."""
    if difficulty.empty or not {"original", "marginal"} <= set(trends.get("trend", ())):
        return difficulty
    wide = trends.assign(z=trends["estimate"] / trends["se"]).pivot(
        index=["method", "domain", *SPAN], columns="trend", values=["estimate", "z"]
    )
    gaps = pd.DataFrame(
        {
            f"original_less_marginal{suffix}": wide[name]["original"] - wide[name]["marginal"]
            for name, suffix in (("estimate", ""), ("z", "_z"))
        }
    )
    table = gaps.reset_index().merge(difficulty.drop(columns="method"), on=["domain", *SPAN])
    return table[[*difficulty, *gaps]]
