"""What an estimator hands on, and the step from students' influence to design-based deviations."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr

from bayesirt.inference.laplace import Laplace
from bayesirt.model.problem import Problem
from bayesirt.model.version import Version

APPROXIMATE_DRAWS = 1000

# One country's places on the design's index, and the deviations of all raw figures there.
Deviations = tuple[np.ndarray, np.ndarray]


@dataclass(eq=False)
class Estimate:
    """An estimator's result on the latent scale.

    `items` and `dif` hold the international item table and each country's departure from it, as (estimate, SE).
    `other_variance` is what the figures' covariance holds besides sampling error, and `link_variance` the part of that
    which comes from the choice of items. Bayesian methods add raw `draws` by chain, their covariance under the
    curvature alone, and draws of the model's other variables.
    """

    raw: np.ndarray
    deviations: list[Deviations]
    items: np.ndarray
    dif: np.ndarray
    points: list[np.ndarray]
    nodes: list[np.ndarray]
    diagnostics: dict[str, Any]
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    other_variance: np.ndarray | float = 0.0
    link_variance: np.ndarray | None = None
    draws: np.ndarray | None = None
    model_variance: np.ndarray | None = None
    variables: xr.Dataset = field(default_factory=xr.Dataset)
    sample_stats: xr.Dataset | None = None
    residual_draws: np.ndarray | None = None
    laplace: Laplace | None = None

    def rescale(self, factor: float) -> None:
        """Multiply figures that are linear in ability."""
        self.deviations = [(places, factor * own) for places, own in self.deviations]
        for name, power in (
            ("raw", 1),
            ("draws", 1),
            ("model_variance", 2),
            ("other_variance", 2),
            ("link_variance", 2),
        ):
            if getattr(self, name) is not None:
                setattr(self, name, getattr(self, name) * factor**power)

    def attributes(self, method: str, seed: int, notes: list[str]) -> dict[str, Any]:
        """What a result's root says about how it was made."""
        words = {"faults": " ".join(self.faults), "notes": " ".join([*notes, *self.notes])}
        return (
            {"method": method, "method_used": method, "seed": seed, "converged": int(not self.faults)}
            | words
            | self.diagnostics
        )


def summed(countries: list[Deviations], size: int) -> np.ndarray:
    """All countries' deviations on the design's whole index."""
    total = np.zeros((size, countries[0][1].shape[1]))
    for places, own in countries:
        total[places] += own
    return total


def design_totals(version: Version, country: int, by_student: np.ndarray) -> Deviations:
    """Deviations of the weighted sum of some values over one country's students.

    Values are centred first: in each cycle a replicate's weights are rescaled to the country's total, as the full ones are.
    """
    rows = version.rows[country]
    weight, weighted = version.weight[rows].astype(by_student.dtype), np.empty_like(by_student)
    for start, stop in pairwise([0, *np.flatnonzero(np.diff(version.cycle[rows])) + 1, len(rows)]):
        values, own = by_student[start:stop], weight[start:stop]
        weighted[start:stop] = (values - own @ values / own.sum()) * own[:, None]
    return version.data.design.deviations(version.students[rows], weighted)


def figure_deviations(
    problem: Problem, country: int, record_scores: np.ndarray, response: np.ndarray, coefficients: np.ndarray
) -> Deviations:
    """One country's deviations of all raw figures; `response` is their change for a unit of each score.

    Further columns of `response` give further columns of deviations.
    """
    figures, record = problem.figures, problem.sample.patterns[country].record_of_student
    moved = np.flatnonzero(response.any(axis=0))
    if len(moved) < len(response):
        record_scores, response = record_scores @ response[:, moved], np.eye(response.shape[1])[moved]
    places, totals = design_totals(problem.version, country, record_scores[record])
    deviations = totals @ response
    if problem.sample.regressions[country].names:
        influence = figures.composition_influence(coefficients, country)
        deviations[:, np.flatnonzero(figures.country_of == country)] += design_totals(
            problem.version, country, influence
        )[1]
    return places, deviations
