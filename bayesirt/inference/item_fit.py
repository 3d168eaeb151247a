"""Item fit by country: RMSD and MD between each curve and the answers, and the flags that follow.

With f the population's density, MD is the integral of (observed - expected) f, and RMSD^2 that of its square.
"""

from typing import NamedTuple

import numpy as np
import xarray as xr

from bayesirt.likelihood.grid import grid_requirement
from bayesirt.likelihood.group import NUDGE, Evaluation, GroupLikelihood
from bayesirt.likelihood.threads import in_threads
from bayesirt.model.problem import Problem

# One flipped flag can move a mean by 2 points, and a squared gap is rougher than a likelihood.
FINER = 3.0
# Where the curves are kept for plotting, if a few students lie near.
ABILITIES, LEAST_SHOWN = np.arange(-3, 3.1, 0.75), 3


class _Curves(NamedTuple):
    """By item and node: the expected and observed share of the top score, and the students behind the second."""

    expected: np.ndarray
    observed: np.ndarray
    students: np.ndarray
    density: np.ndarray  # the population's, by node

    @classmethod
    def at(cls, likelihood: GroupLikelihood, at: Evaluation) -> "_Curves":
        share = np.arange(at.probabilities.shape[1]) / likelihood.layout.top_score[:, None]
        students = at.counts.sum(axis=1)
        expected = np.einsum("isq,is->iq", at.probabilities, share)
        observed = np.einsum("isq,is->iq", at.counts, share) / np.maximum(students, 1e-300)
        offset = (likelihood.nodes - at.mean[:, None]) / np.exp(at.log_sd)[:, None]
        density = likelihood.patterns.run_weight / np.exp(at.log_sd) @ np.exp(-(offset**2) / 2)
        return cls(expected, observed, students, density / density.sum())

    @property
    def gap(self) -> np.ndarray:
        return np.where(self.students > 0, self.observed - self.expected, 0)

    @property
    def rmsd(self) -> np.ndarray:
        return np.sqrt(self.gap**2 @ self.density)


def _on_fine_grid(coarse: GroupLikelihood, parameters: np.ndarray) -> GroupLikelihood:
    return coarse.on(grid_requirement(coarse, coarse.evaluate(parameters)).finer(FINER).nodes())


def _country_item_fit(coarse: GroupLikelihood, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each item's RMSD, its MD, and its expected and observed curves."""
    likelihood = _on_fine_grid(coarse, parameters)
    curves, nodes = _Curves.at(likelihood, likelihood.evaluate(parameters)), likelihood.nodes
    # Linear interpolation as a matrix, by node and ability.
    between = np.maximum(1 - np.abs(ABILITIES - nodes[:, None]) / (nodes[1] - nodes[0]), 0)
    near = curves.students @ between * (ABILITIES[1] - ABILITIES[0]) / (nodes[1] - nodes[0])
    shown = (near >= LEAST_SHOWN) & (nodes[0] <= ABILITIES) & (nodes[-1] >= ABILITIES)
    plotted = np.where(shown, [curves.expected @ between, curves.observed @ between], np.nan)
    return curves.rmsd, curves.gap @ curves.density, plotted


class RmsdDerivatives(NamedTuple):
    """Of each item's RMSD (last axis), in a fit without regressors."""

    by_record: np.ndarray  # by a record's weight
    by_population: np.ndarray  # by the population's mean and log SD, which only shrink abilities
    by_scale: np.ndarray  # by a shift and a log stretch of every student's ability, as other items' DIF would give


def rmsd_derivatives(coarse: GroupLikelihood, parameters: np.ndarray) -> RmsdDerivatives:
    likelihood = _on_fine_grid(coarse, parameters)
    at, scores = likelihood.evaluate(parameters, by_record=True), likelihood.patterns.scores
    curves = _Curves.at(likelihood, at)
    # A record moves the observed curve at a node by its posterior there x (score - observed) / students.
    kernel = curves.density * curves.gap / np.maximum(curves.rmsd[:, None] * curves.students, 1e-200)
    by_record = scores / likelihood.layout.top_score * (at.sums.posterior @ kernel.T)
    by_record -= at.sums.posterior @ (kernel * curves.observed).T
    nudged = parameters + NUDGE * np.eye(len(parameters))[likelihood.vector.intercepts]
    moved = np.array([_Curves.at(likelihood, likelihood.evaluate(other)).rmsd for other in nudged])
    # Where abilities are overstated, the observed curve falls behind by the curve's slope.
    falling = -curves.density * curves.gap * np.gradient(curves.expected, likelihood.nodes, axis=1)
    by_shift, by_stretch = falling.sum(axis=1), falling @ (likelihood.nodes - at.mean[0])
    by_scale = np.array([by_shift, by_stretch]) / np.maximum(curves.rmsd, 1e-9)
    return RmsdDerivatives(by_record * (scores >= 0), (moved - curves.rmsd) / NUDGE, by_scale)


def item_fit(problem: Problem, parameters: list[np.ndarray], nodes: list[np.ndarray]) -> xr.Dataset:
    """RMSD and MD by country and item, at each country's parameters, with the curves that they compare."""
    likelihoods = map(GroupLikelihood.on, problem.likelihoods, nodes)
    rmsd, md, curves = zip(*in_threads(_country_item_fit, likelihoods, parameters), strict=True)
    answers, dims = problem.responses.answers, ("country", "item")
    return xr.Dataset(
        {
            "answers": (dims, answers),
            "rmsd": (dims, np.where(answers > 0, rmsd, np.nan)),
            "md": (dims, np.where(answers > 0, md, np.nan)),
            "expected": ((*dims, "ability"), np.array(curves, np.float32)[:, 0]),
            "observed": ((*dims, "ability"), np.array(curves, np.float32)[:, 1]),
        },
        {"country": problem.countries, "item": problem.responses.item_names, "ability": ABILITIES},
    )
