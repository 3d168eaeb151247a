"""From an estimate's deviations and link error to standard errors, degrees of freedom and intervals, in points."""

import numpy as np
import pandas as pd

from bayesirt.data.design import place_keys, sum_by
from bayesirt.estimands.empty import Empty
from bayesirt.estimands.estimands import Estimands
from bayesirt.inference.errors.correction import symmetric_power
from bayesirt.inference.errors.intervals import degrees_of_freedom, interval
from bayesirt.inference.estimate import Estimate, HeldLinkError, SeparateLinkError

ERRORS = ("se", "lower", "upper", "df", "sampling_df")
LINK_ERRORS = ("link_error", "generalised_se", "generalised_lower", "generalised_upper", "generalised_df")
# Those of the part of a variance that the figure's country alone gives.
COUNTRY_DF = ("own_df", "generalised_own_df")
STATISTICS = ("estimate", "se", "lower", "upper", "df", "mode", *LINK_ERRORS, "sampling_df", *COUNTRY_DF, "empty")


def all_deviations(estimands: Estimands, estimate: Estimate, to_points: np.ndarray) -> np.ndarray:
    """In points: the design's index, two rows a country for its flags, and two for a matched scale's imputation."""
    size = len(estimate.deviations)
    deviations = np.zeros((size + 2 * len(estimands.countries) + 2, len(estimands)))
    deviations[:size] = estimate.deviations @ to_points
    if estimate.flag_deviations is not None:
        deviations[size:-2] = estimate.flag_deviations @ to_points
    if estimands.scale.official:
        sampled, imputed = estimands.scale.official.errors
        by_scale = estimands.by_scale(estimands.points(estimate.latent))
        deviations[:size] += sampled @ by_scale
        deviations[-2:] = symmetric_power(imputed, 0.5) @ by_scale
    return deviations


def deviation_keys(estimands: Estimands) -> np.ndarray:
    """What each row of `all_deviations` is, so that a pool can line up fits to different parts of a sample."""
    sources = [*(f"flags of {country}" for country in estimands.sample.countries), "imputation"]
    further = pd.MultiIndex.from_product([sources, range(2)]).to_frame(index=False)
    return np.concatenate([estimands.responses.design.keys, place_keys(further)])


def _sampling_parts(estimands: Estimands, deviations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The part of each figure's variance that its country's sample gives; and the sum of v^2 / df over all parts v."""
    country = estimands.responses.design.country_of_place
    parts = sum_by(country, np.square(deviations[: len(country)]), len(estimands.countries))
    is_its_country = estimands.country_of == np.array(estimands.countries)[:, None]
    of_country_mean = [[schools.df] for schools in estimands.sample.schools]
    df = np.where(is_its_country, estimands.design_degrees_of_freedom, of_country_mean)
    return (parts * is_its_country).sum(axis=0), (parts**2 / df).sum(axis=0)


def _link_variances(estimands: Estimands, estimate: Estimate, to_points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each figure's link variance, NaN where it is not known, and the part of it that the SE holds."""
    match estimate.link:
        case HeldLinkError(covariance, _, _):
            variance = np.maximum((covariance @ to_points * to_points).sum(axis=0), 0)
            return variance, variance
        case SeparateLinkError(deviations, df):
            is_known = estimands.is_of_whole_country & ~np.isnan(df)
            variance = np.square(deviations @ to_points).sum(axis=0)
            return np.where(is_known, variance, np.nan), np.zeros(len(estimands))
    return np.full(len(estimands), np.nan), np.zeros(len(estimands))


def errors(
    estimands: Estimands,
    estimate: Estimate,
    to_points: np.ndarray,
    deviations: np.ndarray,
    centre: np.ndarray,
    se: np.ndarray,
) -> dict[str, np.ndarray]:
    """The fit's interval, and the generalised one, which adds the link error unless the first holds it."""
    link, held = _link_variances(estimands, estimate, to_points)
    link_df = np.nan_to_num(estimate.link.df, nan=np.inf) if estimate.link else np.inf
    from_country, uncertainty = _sampling_parts(estimands, deviations)
    sampling = se**2 - held
    statistics = {"link_error": np.sqrt(link), "sampling_df": degrees_of_freedom(sampling, uncertainty)}
    for prefix, from_items in (("", held), ("generalised_", link)):
        variance = sampling + from_items
        df = degrees_of_freedom(variance, uncertainty + from_items**2 / link_df)
        lower, upper = interval(centre, np.sqrt(variance), df, estimands.is_spread)
        # In a difference, what other countries' samples do to the scale cancels, and so do their degrees of freedom.
        link_share = np.where(from_items > 1e-9, from_items / np.maximum(from_items + from_country, 1e-100), 0)
        country_uncertainty = (1 - link_share) ** 2 / estimands.design_degrees_of_freedom + link_share**2 / link_df
        statistics |= {
            f"{prefix}own_df": degrees_of_freedom(np.ones(len(se)), country_uncertainty),
            f"{prefix}se": np.sqrt(variance),
            f"{prefix}lower": lower,
            f"{prefix}upper": upper,
            f"{prefix}df": df,
        }
    return statistics


def emptied(summary: dict[str, np.ndarray], estimands: Estimands) -> dict[str, np.ndarray]:
    """NaN in place of what the data do not measure, and the reason as the statistic `empty`."""
    reason = estimands.empty
    summary = {name: np.where(reason >= Empty.SMALL_GROUP, np.nan, values) for name, values in summary.items()}
    for name in ERRORS:
        summary[name][reason >= Empty.FIXED_BY_SCALE] = np.nan
    for name in LINK_ERRORS:
        summary[name][reason >= Empty.MATCHED] = np.nan
    lacks_link = estimands.is_of_whole_country & np.isnan(summary["link_error"])
    return summary | {"empty": np.maximum(reason, Empty.NO_LINK_ERROR * lacks_link)}
