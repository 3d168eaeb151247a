"""Ranks, differences, gaps, percentiles and shares, from a pool of fits or from one."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from bayesirt.errors import InputError
from bayesirt.multiverse.pool import Pool

PARAMETERS = ("mean", "sd")
_BRIEF = [
    "n_specs",
    "reference",
    "reference_se",
    "composite",
    "composite_se",
    "min",
    "max",
    "model_error",
    "total_se",
    "lower",
    "upper",
]


def by_parameter(table: Callable[[str], pd.DataFrame], after: str = "country") -> pd.DataFrame:
    """A table for means above the same for SDs, with a `parameter` column."""
    tables = []
    for parameter in PARAMETERS:
        own = table(parameter)
        own.insert(list(own).index(after) + 1 if after else 0, "parameter", parameter)
        tables.append(own)
    return pd.concat(tables, ignore_index=True)


def _rank(values: np.ndarray) -> np.ndarray:
    return (-values).argsort(axis=-1).argsort(axis=-1) + 1


def ranks(pool: Pool) -> pd.DataFrame:
    """Rank 1 is the highest. `min` and `max` are over specifications; the interval adds sampling error."""

    def table(parameter: str) -> pd.DataFrame:
        estimate = pool.statistic(f"country_{parameter}", "estimate")
        by_spec, drawn = _rank(estimate), _rank(pool.draws(f"country_{parameter}"))
        lower, median, upper = np.quantile(drawn, [0.025, 0.5, 0.975], axis=0, method="inverted_cdf")
        return pd.DataFrame(
            {
                "country": pool.countries,
                "among": len(pool.countries),
                "reference": np.nan if pool.reference is None else by_spec[pool.reference],
                "composite": _rank(pool.weights @ estimate),
                "min": by_spec[pool.weights > 0].min(axis=0),
                "max": by_spec[pool.weights > 0].max(axis=0),
                "median": median,
                "lower": lower,
                "upper": upper,
            }
        )

    return by_parameter(table)


def differences(pool: Pool) -> pd.DataFrame:
    """`country` less `versus`, for every ordered pair, with the probability that `country` is above."""
    first, second = np.triu_indices(len(pool.countries), 1)

    def table(parameter: str) -> pd.DataFrame:
        half = pool.spread(f"country_{parameter}").describe(pool.reference, first, second)[
            [*_BRIEF, "probability_above"]
        ]
        half = pd.DataFrame({"country": pool.countries[first], "versus": pool.countries[second]}).join(half)
        mirror = half.rename(
            columns={
                "country": "versus",
                "versus": "country",
                "min": "max",
                "max": "min",
                "lower": "upper",
                "upper": "lower",
            }
        )
        mirror[["reference", "composite", "min", "max", "lower", "upper"]] *= -1
        mirror["probability_above"] = 1 - half["probability_above"]
        return pd.concat([half, mirror]).sort_values(["country", "versus"])

    return by_parameter(table, after="versus")


def groups(pool: Pool) -> pd.DataFrame:
    """Each subgroup's figures, and each gap `group` less `versus` within a country, with their joint design covariance."""
    if "group_mean" not in pool.names:
        return pd.DataFrame(
            columns=["country", "variable", "group", "versus", "parameter", *_BRIEF, "probability_above"]
        )

    def table(parameter: str) -> pd.DataFrame:
        name = f"group_{parameter}"
        own = pool.describe(name).dropna(subset="composite")
        own[["variable", "group"]] = own["group"].str.split("=", n=1, expand=True)
        keys = own[["country", "variable", "group"]]
        pairs = keys.reset_index().merge(keys.reset_index(), on=["country", "variable"], suffixes=("", "_versus"))
        pairs = pairs[pairs["index"] > pairs["index_versus"]].reset_index(drop=True)
        gaps = pool.spread(name).describe(pool.reference, pairs["index"].to_numpy(), pairs["index_versus"].to_numpy())
        both = pd.concat([own.assign(versus=""), pairs.rename(columns={"group_versus": "versus"}).join(gaps)])
        return both[["country", "variable", "group", "versus", *_BRIEF, "probability_above"]].sort_values(
            "country", kind="stable"
        )

    return by_parameter(table, after="versus")


def coefficients(pool: Pool) -> pd.DataFrame:
    """The latent regression's, in points for a unit of each term."""
    if "coefficient" not in pool.names:
        return pd.DataFrame(columns=["country", "term", *_BRIEF])
    return pool.describe("coefficient").dropna(subset="composite")[["country", "term", *_BRIEF]]


def percentiles(pool: Pool, levels: Sequence[float]) -> pd.DataFrame:
    """Percentiles of a normal distribution with each country's mean and SD."""
    if not all(0 < level < 100 for level in levels):
        raise InputError(f"Percentiles lie between 0 and 100, not {list(levels)}.")
    return _of_normal(pool, "percentile", levels, lambda mean, sd, level: mean + sd * ndtri(level / 100))


def shares_above(pool: Pool, cuts: Sequence[float]) -> pd.DataFrame:
    """Shares above cut scores, under a normal distribution with each country's mean and SD."""
    return _of_normal(pool, "cut", cuts, lambda mean, sd, cut: ndtr((mean - cut) / sd))


def _of_normal(pool: Pool, name: str, values: Sequence[float], function: Callable[..., np.ndarray]) -> pd.DataFrame:
    mean, sd = (pool.draws(f"country_{parameter}").astype(float) for parameter in PARAMETERS)
    tables = []
    for value in values:
        draws = function(mean, sd, value)
        lower, upper = np.quantile(draws, [0.025, 0.975], axis=0)
        statistics = {"estimate": draws.mean(axis=0), "se": draws.std(axis=0, ddof=1), "lower": lower, "upper": upper}
        tables.append(pd.DataFrame({"country": pool.countries, name: value} | statistics))
    return pd.concat(tables).sort_index(kind="stable").reset_index(drop=True)
