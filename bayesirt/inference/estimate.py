"""What an estimator hands on, and the step from students' scores to design-based deviations."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from bayesirt.inference.laplace import Laplace
from bayesirt.model.figures import Figures

APPROXIMATE_DRAWS = 1000


class Deviations(NamedTuple):
    """Deviations that are zero but at some `places` of the design's index."""

    places: np.ndarray
    values: np.ndarray


class Draws(NamedTuple):
    """Draws of the raw figures, by chain, draw and figure, and of the model's other variables."""

    figures: np.ndarray
    variables: xr.Dataset


class DrawnError(NamedTuple):
    """The sampling error that corrected draws hold, so that further errors can be drawn in step with it.

    `white` are the draws with unit covariance, and `white_deviations` the deviations on that scale.
    """

    deviations: np.ndarray
    white: np.ndarray
    white_deviations: np.ndarray


@dataclass(eq=False)
class Estimate:
    """An estimator's result on the latent scale.

    Attributes
    ----------
    deviations
        Of the raw figures, on the design's index.
    items, dif
        The international item table and each country's departure from it, as (estimate, SE). An SE of 0 means that
        the parameter was not estimated.
    table, points, nodes
        The international item table, and each country's likelihood vector and grid, all in the unit that was fitted.
    flag_deviations
        Two rows a country for the noise of its flags that no replicate shows.
    link_variance
        The part of the figures' covariance that comes from the choice of items, where the SE holds it.
    link_deviations
        Where it does not: the link error by unit of items, whose sum of squares is its variance.
    link_df
        The link error's degrees of freedom; NaN where too few units tell its size.
    other_variance
        Covariance that neither the deviations nor the draws hold.
    draws, uncorrected, drawn_error
        Of a Bayesian method.
    """

    raw: np.ndarray
    deviations: np.ndarray
    items: np.ndarray = field(default_factory=lambda: np.empty(0))
    dif: np.ndarray = field(default_factory=lambda: np.empty(0))
    table: np.ndarray = field(default_factory=lambda: np.empty(0))
    points: list[np.ndarray] = field(default_factory=list)
    nodes: list[np.ndarray] = field(default_factory=list)
    diagnostics: dict[str, Any] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    flag_deviations: np.ndarray | None = None
    link_variance: np.ndarray | None = None
    link_deviations: np.ndarray | None = None
    link_df: np.ndarray | float = np.inf
    other_variance: np.ndarray | float = 0.0
    draws: Draws | None = None
    uncorrected: Draws | None = None
    drawn_error: DrawnError | None = None
    sample_stats: xr.Dataset | None = None
    residual_draws: np.ndarray | None = None
    laplace: Laplace | None = None

    def rescale(self, factor: float) -> None:
        """Multiply a posterior's figures, which must be linear in ability."""
        assert self.draws and self.uncorrected and self.drawn_error and self.link_variance is not None
        self.raw, self.deviations = factor * self.raw, factor * self.deviations
        self.draws = self.draws._replace(figures=factor * self.draws.figures)
        self.uncorrected = self.uncorrected._replace(figures=factor * self.uncorrected.figures)
        self.drawn_error = self.drawn_error._replace(deviations=factor * self.drawn_error.deviations)
        self.link_variance = factor**2 * self.link_variance

    def attributes(self, method: str, seed: int, notes: list[str]) -> dict[str, Any]:
        """What a result's root says about how it was made."""
        words = {"faults": " ".join(self.faults), "notes": " ".join([*notes, *self.notes])}
        return (
            {"method": method, "method_used": method, "seed": seed, "converged": int(not self.faults)}
            | words
            | self.diagnostics
        )


def summed(parts: Iterable[tuple[np.ndarray, np.ndarray]], size: int) -> np.ndarray:
    """Deviations on the design's whole index."""
    parts = list(parts)
    total = np.zeros((size, parts[0][1].shape[1]))
    for places, values in parts:
        total[places] += values
    return total


class CountryDeviations(NamedTuple):
    """One country's sampling error: of its summed scores, and of all raw figures by the two ways it reaches them."""

    places: np.ndarray
    scores: np.ndarray
    through_scores: np.ndarray
    through_mix: np.ndarray

    @property
    def of_figures(self) -> Deviations:
        return Deviations(self.places, self.through_scores + self.through_mix)


def country_deviations(
    figures: Figures, country: int, scores: np.ndarray, response: np.ndarray, coefficients: np.ndarray
) -> CountryDeviations:
    """From each student's `scores`; `response` is the figures' change for a unit of each score.

    The mix of covariates varies between samples too, and moves the figures with the coefficients held.
    """
    version, own = figures.version, figures.of_country(country)
    rows, factor = version.rows[country], figures.bias_factors(country)
    places, totals = version.deviations(rows, scores)
    through_scores = totals @ response
    through_scores[:, own] = version.deviations(rows, scores @ response[:, own], factor=factor)[1]
    through_mix = np.zeros_like(through_scores)
    if figures.regressions[country].names:
        influence = figures.composition_influence(coefficients, country)
        through_mix[:, own] = version.deviations(rows, influence, factor=factor)[1]
    return CountryDeviations(places, totals.astype(float), through_scores, through_mix)
