"""The tidy tables of a multiverse of trends. docs/trends.md lists their columns."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import stdtr

from bayesirt.data.assessment import Part
from bayesirt.estimands.empty import in_words
from bayesirt.estimands.trend_labels import TrendPart
from bayesirt.pooling.components import variance_components
from bayesirt.pooling.pool import Pool
from bayesirt.runs.analysis import Fits
from bayesirt.runs.keys import Key
from bayesirt.runs.plan import Plan, Pooled
from bayesirt.runs.tables import stacked, with_keys

TABLES = (
    "trends", "trend_estimates", "trend_summary", "variance_components", "significance", "covariate_split",
    "link_difficulty", "covariate_shifts", "diagnostics", "checks",
)  # fmt: skip
SPAN = ["country", "from", "to"]
LABELS = ["country", "parameter", "from", "to"]
ERRORS = ["estimate", "se", "link_error", "total_se", "lower", "upper", "logits", "se_logits"]
SIGNIFICANCE_LEVELS = (0.10, 0.05, 0.01)
_COLUMN_OF_FIELD = {"figure_parameter": "parameter", "figure_start": "from", "figure_end": "to", "figure_part": "part"}


def trend_tables(plan: Plan, fits: Fits) -> dict[str, list[pd.DataFrame]]:
    pieces = defaultdict(list)
    for part in plan.parts:
        for name, group in fits[plan.facts(part)].children.items():
            pieces[name].append(with_keys(group.to_dataset().to_dataframe(), "ml", part))
        for method in plan.methods:
            for name, table, first in _tables_of_method(plan, fits, method, part):
                pieces[name].append(with_keys(table, method, part, first))
    difficulty = _with_original_less_marginal(stacked(pieces["link_difficulty"]), stacked(pieces["trends"]))
    return pieces | {"link_difficulty": [difficulty]}


def _tables_of_method(
    plan: Plan, fits: Fits, method: str, part: Part
) -> Iterator[tuple[str, pd.DataFrame, dict[str, str]]]:
    """Each piece, with its table's name and its leading columns."""
    figures = {key: _figure_table(fits[key]) for key in plan.keys(method, part) if fits[key].attrs["converged"]}
    for key, table in figures.items():
        trends = _trends_only(table).assign(method_used=fits[key].attrs["method_used"])
        yield "trend_estimates", trends[[*LABELS, *ERRORS, "method_used", "note"]], key.spec.levels
    named_keys = {name: Key(method, part, spec) for name, spec in plan.named_specs(method, part).items()}
    for name, key in named_keys.items():
        if key not in figures:
            continue
        means = _means(figures[key])
        yield "trends", means[[*SPAN, *ERRORS, "note"]], {"trend": name}
        yield "significance", _significance(means), {"trend": name}
        marginal = key._replace(spec=key.spec.replace(adjustment="marginal"))
        if key != marginal and marginal in figures:
            yield "covariate_split", _covariate_split(figures[key], figures[marginal]), {"trend": name}
    for question in plan.questions:
        if pooled := plan.pooled(question, method, part, fits.__getitem__):
            adjustment = {"adjustment": question.specs[0].adjustment}
            summary = _trends_only(pooled.pool.table("trend").rename(columns=_COLUMN_OF_FIELD))
            yield "trend_summary", summary.drop(columns=["figure", "part"]), adjustment
            yield "variance_components", _components(pooled), adjustment


def _trends_only(table: pd.DataFrame) -> pd.DataFrame:
    """Without the covariates' parts."""
    return table[table["part"] == TrendPart.TREND]


def _means(table: pd.DataFrame) -> pd.DataFrame:
    return _trends_only(table).query("parameter == 'mean'")


def _figure_table(fit: xr.DataTree) -> pd.DataFrame:
    """A trend fit's figures. `se` is sampling and imputation error; `total_se` and the interval add the link error."""
    pool = Pool.of(fit)
    (values,) = pool.values("summary", "trend")
    table = pool.labels("trend").join(pd.DataFrame(values.T, columns=fit["summary"]["statistic"].values))
    table = table[table["estimate"].notna() | (table["empty"] > 0)].rename(
        columns=_COLUMN_OF_FIELD | {"se": "total_se"}
    )
    se = np.sqrt(np.maximum(table["total_se"] ** 2 - table["link_error"].fillna(0) ** 2, 0))
    unit = fit.attrs["points_per_logit"]
    return table.assign(se=se, logits=table["estimate"] / unit, se_logits=se / unit, note=in_words(table["empty"]))


def _components(pooled: Pooled) -> pd.DataFrame:
    figures = pooled.pool.entries["figure"].rename(columns=_COLUMN_OF_FIELD).to_dict("records")
    by_figure = variance_components(pooled.decomposition(), pooled.pool, "trend")
    table = pd.concat(table.assign(**labels) for labels, table in zip(figures, by_figure, strict=True))
    table = _trends_only(table[table["srvc"].notna() | (table["note"] != "")])
    return table[["parameter", "from", "to", *by_figure[0]]]


def _marks(estimate: pd.Series, p: np.ndarray) -> list[str]:
    """'up .05' is a rise that is significant at 0.05 but not at 0.01."""
    marks = []
    for rise, p_value in zip(estimate, p, strict=True):
        passed = [f"{level:.2f}".removeprefix("0") for level in SIGNIFICANCE_LEVELS if p_value < level]
        marks.append(f"{'up' if rise > 0 else 'down'} {passed[-1]}" if passed else "")
    return marks


def _significance(table: pd.DataFrame) -> pd.DataFrame:
    result = table[SPAN].copy()
    for suffix, error, df in (("", "total_se", table["df"]), ("_without_link_error", "se", table["sampling_df"])):
        z = table["estimate"] / table[error]
        p = 2 * stdtr(df, -z.abs())
        result[[f"z{suffix}", f"p{suffix}"]] = np.column_stack([z, p])
        result[f"level{suffix}"] = _marks(table["estimate"], p)
    return result


def _covariate_split(conditional: pd.DataFrame, marginal: pd.DataFrame) -> pd.DataFrame:
    """Conditional less marginal, by covariate. Separate latent regressions leave a small remainder."""
    parts = conditional[conditional["part"] != TrendPart.TREND].rename(columns={"parameter": "covariate"})
    parts = parts[[*SPAN, "covariate", "part", "estimate", "se", "lower", "upper"]]
    adjusted, unadjusted = (_means(table).set_index(SPAN)["estimate"] for table in (conditional, marginal))
    explained = parts.groupby(SPAN)["estimate"].sum().reindex(adjusted.index, fill_value=0)
    remainder = (adjusted - unadjusted - explained).reset_index().assign(covariate="", part="remainder")
    return pd.concat([parts, remainder]).sort_values(SPAN, kind="stable")


def _with_original_less_marginal(difficulty: pd.DataFrame, trends: pd.DataFrame) -> pd.DataFrame:
    """The link difficulties beside each method's original less marginal trend, in points and as the paper's z-scores."""
    if difficulty.empty or not {"original", "marginal"} <= set(trends.get("trend", ())):
        return difficulty
    with_z = trends.assign(z=trends["estimate"] / trends["se"])
    wide = with_z.pivot(index=["method", "domain", *SPAN], columns="trend", values=["estimate", "z"])
    gaps = pd.DataFrame(
        {
            "original_less_marginal": wide["estimate"]["original"] - wide["estimate"]["marginal"],
            "original_less_marginal_z": wide["z"]["original"] - wide["z"]["marginal"],
        }
    )
    table = gaps.reset_index().merge(difficulty.drop(columns="method"), on=["domain", *SPAN])
    return table[[*difficulty, *gaps]]
