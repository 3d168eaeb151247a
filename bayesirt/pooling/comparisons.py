"""Ranks, differences, gaps, percentiles and shares, from a pool of fits or from one."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri, stdtrit

from bayesirt.errors import InputError
from bayesirt.estimands.empty import SET_BY_SCALE, Empty, in_words
from bayesirt.pooling.pool import Pool

_BRIEF = [
    "n_specs", "reference", "reference_se", "composite", "composite_se", "min", "max", "model_error", "total_se",
    "lower", "upper",
]  # fmt: skip


def by_parameter(
    names: Mapping[str, str], table_of: Callable[[str], pd.DataFrame], after: str = "country"
) -> pd.DataFrame:
    """The tables of some variables one below another, with a `parameter` column."""
    tables = []
    for parameter, name in names.items():
        table = table_of(name)
        table.insert(list(table).index(after) + 1 if after else 0, "parameter", parameter)
        tables.append(table)
    return pd.concat(tables, ignore_index=True)


def generalised(pool: Pool, name: str, *pairs: np.ndarray) -> pd.DataFrame:
    """The columns about the domain that the items sample: for each country, or for the differences of `pairs`."""
    columns = {"total_se": "generalised_se", "lower": "generalised_lower", "upper": "generalised_upper"}
    if pairs:
        columns["probability_above"] = "generalised_probability"
    if pool.generalised is None:
        return pd.DataFrame(np.nan, range(len(pairs[0] if pairs else pool.countries)), list(columns.values()))
    table = pool.generalised.describe(name, *pairs)[list(columns)].rename(columns=columns)
    return table if pairs else table.where(pd.Series(pool.empty(name) < Empty.MATCHED), axis=0)


def _widened(pool: Pool, name: str, draws: np.ndarray) -> np.ndarray:
    """Draws whose central 95% is as wide as a t interval, which allows for a variance from few schools or units."""
    df = np.nan_to_num(1 / (pool.weights @ (1 / pool.mixture(name).df)), nan=np.inf)
    centre = draws.mean(axis=0)
    return centre + (draws - centre) * stdtrit(df, 0.975) / ndtri(0.975)


def _rank(values: np.ndarray) -> np.ndarray:
    return (-values).argsort(axis=-1).argsort(axis=-1) + 1


def _rank_quantiles(pool: Pool | None, name: str, estimate: np.ndarray) -> list[pd.Series]:
    """The median and the 95% interval. A country without draws stays at its estimate, and has neither."""
    draws = _widened(pool, name, pool.draws(name)) if pool else np.nan * estimate[None]
    is_drawn = pd.Series(np.isfinite(draws).all(axis=0))
    drawn = _rank(np.where(is_drawn, draws, estimate))
    quantiles = np.quantile(drawn, [0.5, 0.025, 0.975], axis=0, method="inverted_cdf")
    return [pd.Series(values).where(is_drawn) for values in quantiles]


def ranks(pool: Pool) -> pd.DataFrame:
    """Rank 1 is the highest. `min` and `max` are over specifications; the interval adds sampling error."""

    def table_of(name: str) -> pd.DataFrame:
        estimate, empty = pool.statistic(name, "estimate"), pool.empty(name)
        by_spec, composite = _rank(estimate), pool.weights @ estimate
        median, lower, upper = _rank_quantiles(pool, name, composite)
        _, generalised_lower, generalised_upper = _rank_quantiles(pool.generalised, name, composite)
        return pd.DataFrame(
            {
                "country": pool.countries,
                "among": len(pool.countries),
                "reference": np.nan if pool.reference is None else by_spec[pool.reference],
                "composite": _rank(composite),
                "min": by_spec[pool.weights > 0].min(axis=0),
                "max": by_spec[pool.weights > 0].max(axis=0),
                "median": median,
                "lower": lower,
                "upper": upper,
                "generalised_lower": generalised_lower,
                "generalised_upper": generalised_upper,
                "note": in_words(np.where(np.isin(empty, SET_BY_SCALE), Empty.NOTHING, empty)),
            }
        )

    return by_parameter(pool.parameters(), table_of)


def differences(pool: Pool) -> pd.DataFrame:
    """`country` less `versus`, for every ordered pair, with the probability that `country` is above."""
    first, second = np.triu_indices(len(pool.countries), 1)
    swapped = {"country": "versus", "min": "max", "lower": "upper", "generalised_lower": "generalised_upper"}
    swapped |= {other: name for name, other in swapped.items()}
    signed = ["reference", "composite", "min", "max", "lower", "upper", "generalised_lower", "generalised_upper"]
    probabilities = ["probability_above", "generalised_probability"]

    def table_of(name: str) -> pd.DataFrame:
        pooled = pool.describe(name, first, second)
        pairs = pd.DataFrame({"country": pool.countries[first], "versus": pool.countries[second]})
        half = pairs.join(
            [pooled[[*_BRIEF, "probability_above"]], generalised(pool, name, first, second), pooled["note"]]
        )
        mirror = half.rename(columns=swapped)
        mirror[signed] *= -1
        mirror[probabilities] = 1 - half[probabilities]
        return pd.concat([half, mirror]).sort_values(["country", "versus"])

    return by_parameter(pool.parameters(), table_of, after="versus")


def groups(pool: Pool) -> pd.DataFrame:
    """Each subgroup's figures, and each gap `group` less `versus` within a country, with their joint design covariance."""
    labels, statistics = ["country", "variable", "group", "versus"], [*_BRIEF, "probability_above", "note"]
    if not pool.parameters("group"):
        return pd.DataFrame(columns=[*labels, "parameter", *statistics])

    def table_of(name: str) -> pd.DataFrame:
        levels = pool.table(name)
        levels = levels.assign(variable=levels["group_variable"], group=levels["group_level"], versus="")
        numbered = levels[["country", "variable", "group"]].reset_index(names="number")
        others = numbered.rename(columns={"group": "versus", "number": "other_number"})
        pairs = numbered.merge(others, on=["country", "variable"]).query("number > other_number").reset_index(drop=True)
        gaps = pairs.join(pool.describe(name, pairs["number"].to_numpy(), pairs["other_number"].to_numpy()))
        gaps = gaps[gaps["composite"].notna() | (gaps["note"] != "")]
        return pd.concat([levels, gaps])[[*labels, *statistics]].sort_values("country", kind="stable")

    return by_parameter(pool.parameters("group"), table_of, after="versus")


def coefficients(pool: Pool) -> pd.DataFrame:
    """The latent regression's, in points for a unit of each term."""
    columns = ["country", "term", "baseline", *_BRIEF, "note"]
    if "coefficient" not in pool.variables:
        return pd.DataFrame(columns=columns)
    return pool.table("coefficient").assign(baseline=pd.Series(pool.baselines("coefficient")))[columns]


def percentiles(pool: Pool, levels: Sequence[float]) -> pd.DataFrame:
    """Percentiles of a normal distribution with each country's mean and SD."""
    if not all(0 < level < 100 for level in levels):
        raise InputError(f"Percentiles lie between 0 and 100, not {list(levels)}.")
    return _of_normal(pool, "percentile", levels, lambda mean, sd, level: mean + sd * ndtri(level / 100))


def shares_above(pool: Pool, cuts: Sequence[float]) -> pd.DataFrame:
    """Shares above cut scores, under a normal distribution with each country's mean and SD."""
    return _of_normal(pool, "cut", cuts, lambda mean, sd, cut: ndtr((mean - cut) / sd))


def _of_normal(pool: Pool, name: str, values: Sequence[float], function: Callable[..., np.ndarray]) -> pd.DataFrame:
    mean, sd = pool.draws("country_mean").astype(float), pool.draws("country_sd").astype(float)
    wide_mean, wide_log_sd = _widened(pool, "country_mean", mean), _widened(pool, "country_sd", np.log(sd))
    empty = pool.empty("country_mean")
    empty = np.where(empty >= Empty.FIXED_BY_SCALE, empty, Empty.NOTHING)
    tables = []
    for value in values:
        draws = function(mean, sd, value)
        lower, upper = np.quantile(function(wide_mean, np.exp(wide_log_sd), value), [0.025, 0.975], axis=0)
        statistics = {"estimate": draws.mean(axis=0), "se": draws.std(axis=0, ddof=1), "lower": lower, "upper": upper}
        statistics = {key: np.where(empty, np.nan, column) for key, column in statistics.items()}
        tables.append(pd.DataFrame({"country": pool.countries, name: value, **statistics, "note": in_words(empty)}))
    return pd.concat(tables).sort_index(kind="stable").reset_index(drop=True)
