"""Item fit by country: RMSD and MD between each curve and the answers, and the flags that follow."""

import numpy as np
import xarray as xr

from bayesirt.likelihood.grid import grid_need
from bayesirt.likelihood.group import GroupLikelihood
from bayesirt.likelihood.threads import in_threads
from bayesirt.model.problem import Problem
from bayesirt.spec.factors import LEAST_ANSWERS

# One flipped flag can move a mean by 2 points, and a squared gap is rougher than a likelihood.
FINER = 3.0
# Where the curves are kept for plotting, if a few students lie near.
ABILITIES, LEAST_SHOWN = np.arange(-3, 3.1, 0.75), 3


def _one_country(coarse: GroupLikelihood, point: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each item's RMSD, its MD, and its expected and observed curves."""
    likelihood = coarse.on(grid_need(coarse, coarse.evaluate(point)).finer(FINER).nodes())
    at, nodes = likelihood.evaluate(point), likelihood.nodes
    share = np.arange(at.probabilities.shape[1]) / likelihood.layout.top_score[:, None]
    students = at.counts.sum(axis=1)
    expected = np.einsum("isq,is->iq", at.probabilities, share)
    observed = np.einsum("isq,is->iq", at.counts, share) / np.maximum(students, 1e-300)
    gap = np.where(students > 0, observed - expected, 0)
    offset = (nodes - at.mean[:, None]) / np.exp(at.log_sd)[:, None]
    density = likelihood.patterns.run_weight / np.exp(at.log_sd) @ np.exp(-(offset**2) / 2)
    # Linear interpolation as a matrix, by node and ability.
    between = np.maximum(1 - np.abs(ABILITIES - nodes[:, None]) / (nodes[1] - nodes[0]), 0)
    near = students @ between * (ABILITIES[1] - ABILITIES[0]) / (nodes[1] - nodes[0])
    shown = (near >= LEAST_SHOWN) & (nodes[0] <= ABILITIES) & (nodes[-1] >= ABILITIES)
    curves = np.where(shown, [expected @ between, observed @ between], np.nan)
    return np.sqrt(gap**2 @ density / density.sum()), gap @ density / density.sum(), curves


def item_fit(problem: Problem, points: list[np.ndarray], nodes: list[np.ndarray]) -> xr.Dataset:
    """RMSD and MD by country and item, at each country's parameters, with the curves that they compare."""
    each = zip(problem.likelihoods, nodes, points, strict=True)
    rmsd, md, curves = zip(*in_threads(lambda own: _one_country(own[0].on(own[1]), own[2]), each), strict=True)
    answers, dims = problem.version.answers, ("country", "item")
    return xr.Dataset(
        {
            "answers": (dims, answers),
            "rmsd": (dims, np.where(answers > 0, rmsd, np.nan)),
            "md": (dims, np.where(answers > 0, md, np.nan)),
            "expected": ((*dims, "ability"), np.array(curves, np.float32)[:, 0]),
            "observed": ((*dims, "ability"), np.array(curves, np.float32)[:, 1]),
        },
        {"country": problem.countries, "item": problem.version.item_names, "ability": ABILITIES},
    )


def flags(fit: xr.Dataset, cutoff: float) -> xr.DataArray:
    """Cells over the cutoff. Chance alone passes it in small cells, so those are never flagged."""
    return (fit["rmsd"] > cutoff) & (fit["answers"] >= LEAST_ANSWERS)
