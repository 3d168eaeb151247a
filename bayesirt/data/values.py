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
    return np.array(
        [
            values @ weights / weights.sum(axis=0),
            *(values[order][(shares < level / 100).sum(axis=0)] for level in percentiles),
        ]
    )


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
        if (code := missing_code(column) or _repeated_code(column)) is not None:
            raise InputError(
                f"The plausible value '{name}' has the value {code:.0f}, beyond all others, which looks like a code "
                "for missing. Empty those cells."
            )
    is_given = np.isfinite(values).any(axis=0)
    return values[:, is_given] if is_given.any() else values


def describe_values(data: Assessment, values: str | Sequence[str], percentiles: Sequence[float] = ()) -> pd.DataFrame:
    """Each country's mean and percentiles of some plausible values (a glob or a list), by Rubin's rules.

    It needs one cycle, and replicate weights or jackknife zones. Students without any answer are not in `data`.
    """
    design = data.design
    if not isinstance(design, Replicates):
        raise InputError("describe_values needs one cycle with replicate weights or jackknife zones.")
    names = columns.match([values] if isinstance(values, str) else values, data.background)
    table = read_values(data, names)
    rows: list[tuple] = []
    for place, country in enumerate(data.countries):
        own = (data.country_index == place) & np.isfinite(table).all(axis=1)
        if not own.any():
            raise InputError(f"The plausible values {names[0]}, ... are empty for {country}.")
        weights = data.dataset["weight"].values[own, None] * np.column_stack([np.ones(own.sum()), design.factors[own]])
        each = np.array([_statistics(column, weights, percentiles) for column in table[own].T])
        sampling = variance_factor(design.method, design.replicates) * np.square(each[..., 1:] - each[..., :1]).sum(
            axis=-1
        ).mean(axis=0)
        imputation = (1 + 1 / len(each)) * each[..., 0].var(axis=0, ddof=1) if len(each) > 1 else 0
        statistics = ["mean", *(f"percentile {level:g}" for level in percentiles)]
        rows += zip(
            [country] * len(statistics),
            statistics,
            each[..., 0].mean(axis=0),
            np.sqrt(sampling + imputation),
            strict=True,
        )
    return pd.DataFrame(rows, columns=["country", "statistic", "estimate", "se"])
