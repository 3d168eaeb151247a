"""Statistics of plausible values that are already in the data, with the survey design's standard errors."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesirt.data import columns
from bayesirt.data.assessment import Assessment
from bayesirt.data.design import Replicates, variance_factor
from bayesirt.data.missing_codes import MISSING_CODES, missing_code
from bayesirt.errors import InputError


def _statistics(values: np.ndarray, weights: np.ndarray, percentiles: Sequence[float]) -> np.ndarray:
    """For each column of weights: the mean, then the first value whose cumulative weight reaches each percentile."""
    order = np.argsort(values)
    shares = np.cumsum(weights[order], axis=0) / weights.sum(axis=0)
    mean = values @ weights / weights.sum(axis=0)
    ranks = [(shares < level / 100).sum(axis=0) for level in percentiles]
    return np.array([mean, *(values[order][rank] for rank in ranks)])


def _repeated_code(values: np.ndarray) -> float | None:
    """A code such as 999 is no outlier on a scale of points, but drawn values do not pile up at their extreme."""
    known = values[~np.isnan(values)]
    for end in (known.min(initial=0), known.max(initial=0)):
        if abs(end) in MISSING_CODES and np.count_nonzero(known == end) > 2:
            return end
    return None


def read_values(data: Assessment, names: Sequence[str]) -> np.ndarray:
    """By student and plausible value. Cycles differ in their number of values, so an empty column is left out."""
    values = np.column_stack([columns.numbers(data.background[name]) for name in names])
    for name, column in zip(names, values.T, strict=True):
        code = missing_code(column) or _repeated_code(column)
        if code is not None:
            raise InputError(
                f"The plausible value '{name}' has the value {code:.0f}, beyond all others, which looks like a code "
                "for missing. Empty those cells."
            )
    is_given = np.isfinite(values).any(axis=0)
    return values[:, is_given] if is_given.any() else values


def describe_values(data: Assessment, values: str | Sequence[str], percentiles: Sequence[float] = ()) -> pd.DataFrame:
    """Each country's mean and percentiles of plausible values that are in the data, with standard errors.

    By Rubin's (1987) rules, the estimate is the mean of the statistic over the M values, and its variance is
    U + (1 + 1/M) B. U is the mean of the M replicate variances, and B the variance of the statistic between values.

    Parameters
    ----------
    data : Assessment
        One cycle, with replicate weights or jackknife zones. Students without any answer are not in it, and those who
        lack one of the values are left out.
    values : str or sequence of str
        The columns of plausible values, as names or globs such as "PV*MATH".
    percentiles : sequence of float, optional
        Between 0 and 100. Each is the first value whose cumulative weight reaches it.

    Returns
    -------
    pandas.DataFrame
        The columns `country`, `statistic` ("mean", "percentile 10", ...), `estimate` and `se`.

    Raises
    ------
    InputError
        If the data are not one cycle with replicates, or the columns are unknown, are empty for a country, or seem to
        hold a code for missing.

    Examples
    --------
    These simulated data have no plausible values, so their `escs` stands in for one.

    >>> import bayesirt as bi
    >>> data = bi.simulate_pisa2018(students=600, countries=2).assessment()
    >>> table = bi.describe_values(data, "escs", percentiles=[90])
    >>> list(table.columns)
    ['country', 'statistic', 'estimate', 'se']
    >>> table.query("country == 'AUS'")["statistic"].tolist()
    ['mean', 'percentile 90']
    """
    if not all(0 < level < 100 for level in percentiles):
        raise InputError(f"Percentiles lie between 0 and 100, not {list(percentiles)}.")
    design = data.design
    if not isinstance(design, Replicates):
        raise InputError("describe_values needs one cycle with replicate weights or jackknife zones.")
    names = columns.match([values] if isinstance(values, str) else values, data.background)
    table = read_values(data, names)
    is_complete = np.isfinite(table).all(axis=1)
    statistics = ["mean", *(f"percentile {level:g}" for level in percentiles)]
    rows: list[tuple] = []
    for index, country in enumerate(data.countries):
        students = (data.country_index == index) & is_complete
        if not students.any():
            raise InputError(f"The plausible values {names[0]}, ... are empty for {country}.")
        factors = np.column_stack([np.ones(students.sum()), design.factors[students]])
        weights = data.dataset["weight"].values[students, None] * factors
        # By plausible value, statistic and weight; the full weight comes first.
        estimates = np.array([_statistics(column, weights, percentiles) for column in table[students].T])
        full, replicates = estimates[..., 0], estimates[..., 1:]
        sum_of_squares = np.square(replicates - full[..., None]).sum(axis=-1)
        sampling_variance = variance_factor(design.method, design.replicates) * sum_of_squares.mean(axis=0)
        draws = len(full)
        imputation_variance = (1 + 1 / draws) * full.var(axis=0, ddof=1) if draws > 1 else 0
        se = np.sqrt(sampling_variance + imputation_variance)
        rows += zip([country] * len(statistics), statistics, full.mean(axis=0), se, strict=True)
    return pd.DataFrame(rows, columns=["country", "statistic", "estimate", "se"])
