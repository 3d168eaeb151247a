"""The public functions that read fits. They need none of the libraries that fitting does."""

from collections.abc import Sequence

import pandas as pd
import xarray as xr

from bayesirt.errors import InputError
from bayesirt.pooling import comparisons
from bayesirt.pooling.pool import Pool
from bayesirt.pooling.pooled_tree import pool_of_fits, pooled_tree
from bayesirt.runs.format_1 import current_tree


def _pool_of(tree: xr.DataTree) -> Pool:
    if not (isinstance(tree, xr.DataTree) and "summary" in tree.children and "country_mean" in tree["summary"]):
        raise InputError("This needs the tree of a scaling: one from fit, pool, Results.fit or Results.pooled.")
    return Pool.of(current_tree(tree))


def _of_one(table: pd.DataFrame) -> pd.DataFrame:
    across_specs = ["n_specs", "composite", "composite_se", "min", "max", "model_error", "total_se"]
    return table.drop(columns=across_specs).rename(columns={"reference": "estimate", "reference_se": "se"})


def pool(trees: Sequence[xr.DataTree], weights: Sequence[float] | None = None) -> xr.DataTree:
    """Pool fits that were made one by one, as a run pools its specifications.

    Parameters
    ----------
    trees
        Converged fits to one sample, with the same countries and on the same scale of points.
    weights
        One for each; by default equal.

    Returns
    -------
    xarray.DataTree
        The mixture of their posteriors. In its `summary`, `se` is the total error, and `model_error` a part of it.

    Raises
    ------
    InputError
        If a fit did not converge, or they differ in their countries, domain, cycle, scale or survey design.

    Examples
    --------
    The data are simulated.

    >>> import bayesirt as bi
    >>> data = bi.simulate_pisa2018(students=900, countries=3).assessment()
    >>> pooled = bi.pool([bi.fit(data, bi.Spec(model=model, dif="none"), "ml") for model in ("2PL", "1PL")])
    >>> pooled.attrs["specifications"]
    2
    """
    return pooled_tree(pool_of_fits(list(trees), weights))


def ranks(tree: xr.DataTree) -> pd.DataFrame:
    """Rank the countries, with 95% intervals on these items and on the domain.

    Parameters
    ----------
    tree
        A fit, or a pooled posterior.

    Returns
    -------
    pandas.DataFrame
        A row for each country and parameter. Rank 1 is the highest.

    Examples
    --------
    The data are simulated.

    >>> import bayesirt as bi
    >>> tree = bi.fit(bi.simulate_pisa2018(students=900, countries=3).assessment(), bi.Spec(dif="none"), "ml")
    >>> bi.ranks(tree).query("country == 'ALB' and parameter == 'mean'")["rank"].item()
    3
    """
    table = comparisons.ranks(_pool_of(tree))
    return table.drop(columns=["reference", "min", "max", "median"]).rename(columns={"composite": "rank"})


def differences(tree: xr.DataTree) -> pd.DataFrame:
    """Compare every pair of countries.

    Parameters
    ----------
    tree
        A fit, or a pooled posterior.

    Returns
    -------
    pandas.DataFrame
        `country` less `versus`, with its interval and the probability that it is above 0.

    Examples
    --------
    The data are simulated.

    >>> import bayesirt as bi
    >>> tree = bi.fit(bi.simulate_pisa2018(students=900, countries=3).assessment(), bi.Spec(dif="none"), "ml")
    >>> len(bi.differences(tree).query("parameter == 'mean'"))
    6
    """
    return _of_one(comparisons.differences(_pool_of(tree)))


def groups(tree: xr.DataTree) -> pd.DataFrame:
    """Give subgroups' means and SDs, and the gaps between them.

    Parameters
    ----------
    tree
        A fit or a pooled posterior, of data that were read with `groups`.

    Returns
    -------
    pandas.DataFrame
        A row with `versus` is the gap `group` less `versus`.

    Examples
    --------
    The data are simulated.

    >>> import bayesirt as bi
    >>> data = bi.simulate_pisa2018(students=900, countries=3).assessment(groups=["female"])
    >>> bi.groups(bi.fit(data, bi.Spec(dif="none"), "ml"))[["group", "versus"]].head(3).to_numpy().tolist()
    [['0', ''], ['1', ''], ['1', '0']]
    """
    return _of_one(comparisons.groups(_pool_of(tree)))


def percentiles(tree: xr.DataTree, levels: Sequence[float] = (5, 10, 25, 75, 90, 95)) -> pd.DataFrame:
    """Give percentiles of each country's ability, taken as normal.

    Parameters
    ----------
    tree
        A fit, or a pooled posterior.
    levels
        Between 0 and 100.

    Returns
    -------
    pandas.DataFrame
        In points, with standard errors and 95% intervals.

    Examples
    --------
    The data are simulated.

    >>> import bayesirt as bi
    >>> tree = bi.fit(bi.simulate_pisa2018(students=900, countries=3).assessment(), bi.Spec(dif="none"), "ml")
    >>> bi.percentiles(tree, [10, 90])["percentile"].tolist()
    [10, 90, 10, 90, 10, 90]
    """
    return comparisons.percentiles(_pool_of(tree), levels)


def shares_above(tree: xr.DataTree, cuts: Sequence[float]) -> pd.DataFrame:
    """Give each country's share of students above some cut scores, with ability taken as normal.

    Parameters
    ----------
    tree
        A fit, or a pooled posterior.
    cuts
        In points.

    Returns
    -------
    pandas.DataFrame
        Shares from 0 to 1, with standard errors and 95% intervals.

    Examples
    --------
    The data are simulated.

    >>> import bayesirt as bi
    >>> tree = bi.fit(bi.simulate_pisa2018(students=900, countries=3).assessment(), bi.Spec(dif="none"), "ml")
    >>> bool(bi.shares_above(tree, [420])["estimate"].between(0, 1).all())
    True
    """
    return comparisons.shares_above(_pool_of(tree), cuts)
