"""Item fit by country: RMSD and MD between each curve and the answers, and the flags that follow."""

import numpy as np
import xarray as xr

from bayesirt.likelihood.grid import grid_need
from bayesirt.model.problem import Problem

LEAST_ANSWERS = 100
# One flipped flag can move a mean by 2 points, and a squared gap is rougher than a likelihood.
FINER = 3.0
# Where the curves are kept for plotting, if a few students lie near.
ABILITIES, LEAST_SHOWN = np.arange(-3, 3.1, 0.75), 3


def item_fit(problem: Problem, points: list[np.ndarray], nodes: list[np.ndarray]) -> xr.Dataset:
    """RMSD and MD by country and item, at each country's parameters, with the curves that they compare."""
    rmsd, md, curves = [], [], []
    for likelihood, point, own_nodes in zip(problem.likelihoods, points, nodes, strict=True):
        coarse = likelihood.on(own_nodes)
        likelihood = likelihood.on(grid_need(coarse, coarse.evaluate(point)).finer(FINER).nodes())
        at = likelihood.evaluate(point)
        share = np.arange(at.probabilities.shape[1]) / problem.layout.top_score[:, None]
        students = at.counts.sum(axis=1)
        expected = np.einsum("isq,is->iq", at.probabilities, share)
        observed = np.einsum("isq,is->iq", at.counts, share) / np.maximum(students, 1e-300)
        gap = np.where(students > 0, observed - expected, 0)
        offset = (likelihood.nodes - at.mean[:, None]) / np.exp(at.log_sd)[:, None]
        density = likelihood.patterns.run_weight / np.exp(at.log_sd) @ np.exp(-(offset**2) / 2)
        rmsd.append(np.sqrt(gap**2 @ density / density.sum()))
        md.append(gap @ density / density.sum())
        near = (
            np.array([np.interp(ABILITIES, likelihood.nodes, row, 0, 0) for row in students])
            * 0.75
            / np.diff(likelihood.nodes)[0]
        )
        shown = [[np.interp(ABILITIES, likelihood.nodes, row) for row in curve] for curve in (expected, observed)]
        curves.append(np.where(near >= LEAST_SHOWN, shown, np.nan))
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
