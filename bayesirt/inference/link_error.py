"""Link error, the error from the choice of items, by a jackknife over units."""

import numpy as np

from bayesirt.inference.ml import fit_countries
from bayesirt.inference.optimise import Freedom, Maximum
from bayesirt.likelihood.threads import in_threads
from bayesirt.model.problem import Problem
from bayesirt.model.version import Version

MOST_GROUPS = 60
# Steps use the information of all units, so they fall short, never overshoot, and end within 0.03 SE.
MOST_STEPS, SETTLED = 500, 1e-3


def jackknife_groups(version: Version) -> np.ndarray:
    """The group in which each item is left out: its unit, or every so many units if there are very many."""
    return version.units[0] % MOST_GROUPS


def jackknife_covariance(left_out: np.ndarray) -> np.ndarray:
    """From one row of estimates for each group left out."""
    centred = left_out - left_out.mean(axis=0)
    return centred.T @ centred * (1 - 1 / len(left_out))


def invariant_link_error(problem: Problem, calibration: Maximum) -> np.ndarray:
    """Each figure's link error in points, for a model whose unflagged items are taken as invariant.

    Flagged items link nothing, so they stay out. It is NaN if some country rests on a single unit.
    """
    group, fits = jackknife_groups(problem.version), fit_countries(problem, calibration)
    linking = (problem.version.answers > 0) & ~problem.flagged
    if min(len(set(group[own])) for own in linking) < 2:
        return np.full(len(problem.figures.kind), np.nan)

    def refits(country: int) -> list[np.ndarray]:
        likelihood, start = fits[country].likelihood, fits[country].at.point
        column = Freedom.of(likelihood, np.zeros_like(problem.may_differ), True).column
        at = likelihood.evaluate(start, by_record=True, muted=problem.flagged[country])
        inverse = np.linalg.pinv(likelihood.curvature(at, column, scores=False).observed)
        found = []
        for one in range(group.max() + 1):
            point = start.copy()
            for _ in range(MOST_STEPS):
                gradient = likelihood.evaluate(point, muted=problem.flagged[country] | (group == one)).gradient[
                    column >= 0
                ]
                point[column >= 0] += (step := inverse @ gradient)
                if step @ gradient < SETTLED:
                    break
            else:
                point[:] = np.nan
            found.append(point[column >= 0])
        return found

    by_country = in_threads(refits, range(len(fits)))
    points = problem.figures.points(problem.figures.raw(np.hstack(by_country)))
    return np.sqrt(jackknife_covariance(points).diagonal())
