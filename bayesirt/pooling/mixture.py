"""The mixture of some figures over specifications, and the pooled statistics of each or of their differences.

With weights w, the composite is sum w x estimate, and the model error the weighted SD of the estimates about it
(Robitzsch, 2022). The total variance adds the mean variance within specifications, as in the law of total variance.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri, stdtrit

from bayesirt.estimands.empty import SET_BY_SCALE, Empty, in_words
from bayesirt.inference.errors.intervals import MOST_DF

MODEL_ERRORS = ["model_error", "model_error_net", "error_ratio"]
ALL_ERRORS = [*MODEL_ERRORS, "reference_se", "composite_se", "total_se", "total_se_net", "lower", "upper"]


class Mixture(NamedTuple):
    """With what any linear contrast of the figures needs. `reference` is that specification's row, if it is here."""

    weights: np.ndarray  # spec, summing to 1
    reference: int | None
    estimate: np.ndarray  # spec, figure
    df: np.ndarray  # spec, figure
    country_df: np.ndarray  # spec, figure: without the other countries' samples
    within: np.ndarray  # spec, figure, figure: the covariance within each specification
    sampling: np.ndarray  # figure, figure: the composite's sampling covariance
    chance: np.ndarray  # figure, figure: the mean sampling covariance of specification less composite
    empty: np.ndarray  # figure: an `Empty`
    on_log_scale: bool  # whether a figure's interval is symmetric in its log

    def describe(self, first: np.ndarray, second: np.ndarray | None = None) -> pd.DataFrame:
        """A row for each figure in `first`, or for each difference `first` - `second`."""

        def variance(covariance: np.ndarray) -> np.ndarray:
            total = covariance[..., first, first]
            if second is not None:
                total = total + covariance[..., second, second] - 2 * covariance[..., first, second]
            return np.maximum(total, 0)

        weights, reference = self.weights, self.reference
        estimate, df, empty = self.estimate[:, first], self.df[:, first], self.empty[first]
        if second is not None:
            estimate, df = estimate - self.estimate[:, second], self._df_of_differences(first, second)
            # A figure that the scale fixes still has a distance from the others.
            either = np.array([empty, self.empty[second]])
            empty = np.where(np.isin(either, SET_BY_SCALE), Empty.NOTHING, either).max(axis=0)
        within, sampling = variance(self.within), variance(self.sampling)
        composite = weights @ estimate
        model = weights @ (estimate - composite) ** 2
        net = np.maximum(model - variance(self.chance), 0)
        # Normals as wide as the t intervals, so that a pool of one returns that specification's interval.
        distinct, index = np.unique(np.nan_to_num(df, nan=1), return_inverse=True)
        width = np.maximum(np.sqrt(within), 1e-9) * (stdtrit(distinct, 0.975) / ndtri(0.975))[index]
        if self.on_log_scale and second is None:
            centre, log_width = np.log(estimate), width / estimate
            lower, upper = (np.exp(_quantile(weights, centre, log_width, level)) for level in (0.025, 0.975))
        else:
            lower, upper = (_quantile(weights, estimate, width, level) for level in (0.025, 0.975))
        missing = np.full(len(first), np.nan)
        table = {
            "n_specs": int((weights > 0).sum()),
            "reference": missing if reference is None else estimate[reference],
            "reference_se": missing if reference is None else np.sqrt(within[reference]),
            "composite": composite,
            "composite_se": np.sqrt(sampling),
            "min": estimate[weights > 0].min(axis=0),
            "max": estimate[weights > 0].max(axis=0),
            "model_error": np.sqrt(model),
            "model_error_net": np.sqrt(net),
            "error_ratio": np.sqrt(model / np.where(sampling > 1e-12, sampling, np.nan)),
            "total_se": np.sqrt(weights @ within + model),
            "total_se_net": np.sqrt(weights @ within + net),
            "lower": lower,
            "upper": upper,
        }
        for name in ALL_ERRORS:
            is_empty = (empty == Empty.FIXED_BY_SCALE) | (empty == Empty.MATCHED) & (name in MODEL_ERRORS)
            table[name] = np.where(is_empty, np.nan, table[name])
        if second is not None:
            table["probability_above"] = weights @ ndtr(estimate / width)
        return pd.DataFrame(table | {"note": in_words(empty)})

    def _df_of_differences(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Welch's, with less gained as the two figures' variances are estimated from the same schools.

        Each variance counts as 1 / (df + 1), as a mean of so many schools has it. With the estimated ones, a variance
        that came out too small would raise the degrees of freedom too.
        """
        df, other_df = (np.nan_to_num(self.country_df[:, figures], nan=MOST_DF) for figures in (first, second))
        product = self.within[:, first, first] * self.within[:, second, second]
        shared = self.within[:, first, second] ** 2 / np.maximum(product, 1e-100)
        variance, other_variance = 1 / (df + 1), 1 / (other_df + 1)
        uncertainty = variance**2 / df + other_variance**2 / other_df
        uncertainty += 2 * shared * variance * other_variance / np.maximum(df, other_df)
        # Rounded, so that few quantiles of t are needed.
        return 1 / np.clip(np.round(uncertainty / (variance + other_variance) ** 2, 4), 1 / MOST_DF, 1)


def _quantile(weights: np.ndarray, centres: np.ndarray, widths: np.ndarray, level: float) -> np.ndarray:
    """Of a mixture of normals, by bisection between its components' quantiles."""
    quantiles = centres + ndtri(level) * widths
    low, high = quantiles.min(axis=0), quantiles.max(axis=0)
    for _ in range(18):
        middle = (low + high) / 2
        below = weights @ ndtr((middle - centres) / widths) < level
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return (low + high) / 2
