"""From students' scores to design-based deviations of the figures: Binder's (1983) linearisation."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from bayesirt.estimands.estimands import Estimands
from bayesirt.likelihood.threads import in_threads


class Deviations(NamedTuple):
    """Deviations that are zero but at some `places` of the design's index."""

    places: np.ndarray
    values: np.ndarray


def summed(parts: Iterable[tuple[np.ndarray, np.ndarray]], size: int) -> np.ndarray:
    """Deviations on the design's whole index."""
    parts = list(parts)
    total = np.zeros((size, parts[0][1].shape[1]))
    for places, values in parts:
        total[places] += values
    return total


class CountryDeviations(NamedTuple):
    """One country's sampling error: of its summed scores, and of all latent figures by the two ways it reaches them."""

    places: np.ndarray
    scores: np.ndarray
    through_scores: np.ndarray
    through_mix: np.ndarray


def figure_deviations(countries: Iterable[CountryDeviations], size: int) -> np.ndarray:
    return summed(((country.places, country.through_scores + country.through_mix) for country in countries), size)


def bias_factors(estimands: Estimands, country: int) -> np.ndarray:
    """By student and each of a country's figures: what undoes the shrinkage of the student's residual."""
    by_unit = np.column_stack([figure.factor for figure in estimands.small_samples[country]])
    return by_unit[estimands.sample.schools[country].units.unit]


def country_deviations(
    estimands: Estimands,
    coefficients: np.ndarray,
    scores_of: Callable[[int], np.ndarray],
    response_of: Callable[[int], np.ndarray],
) -> list[CountryDeviations]:
    """Each country's, from its students' scores and from the figures' response to a unit of each score, f' H^-1.

    The mix of regressors varies between samples too, and moves the figures with the coefficients held.
    """
    responses = estimands.responses
    estimands.small_samples  # noqa: B018 - made once, and not by each thread that first needs them

    def deviations(country: int) -> CountryDeviations:
        rows, scores, response = responses.rows[country], scores_of(country), response_of(country)
        figures, factor = estimands.of_country(country), bias_factors(estimands, country)
        places, totals = responses.deviations(rows, scores)
        through_scores = totals @ response
        through_scores[:, figures] = responses.deviations(rows, scores @ response[:, figures], factor=factor)[1]
        through_mix = np.zeros_like(through_scores)
        if estimands.sample.regressions[country].regressors:
            influence = estimands.influence(coefficients, country)
            through_mix[:, figures] = responses.deviations(rows, influence, factor=factor)[1]
        return CountryDeviations(places, totals.astype(float), through_scores, through_mix)

    return in_threads(deviations, estimands.countries)
