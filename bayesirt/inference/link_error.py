"""Link error, the error from the choice of items, by a jackknife over units."""

import numpy as np

from bayesirt.inference.ml import Calibration, fit_countries
from bayesirt.inference.optimise import Freedom
from bayesirt.likelihood.group import GroupLikelihood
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


def without_each_group(
    likelihood: GroupLikelihood, start: np.ndarray, group: np.ndarray, never: np.ndarray
) -> np.ndarray:
    """The regression's coefficients with items fixed and each group of items left out in turn; NaN if they do not settle."""
    column = Freedom.of(likelihood, np.zeros_like(likelihood.layout.used), True).column
    at, free = likelihood.evaluate(start, by_record=True, muted=never), column >= 0
    inverse = np.linalg.pinv(likelihood.curvature(at, column, scores=False).observed)
    found = np.full((group.max() + 1, free.sum()), np.nan)
    for one in range(len(found)):
        point = start.copy()
        for _ in range(MOST_STEPS):
            gradient = likelihood.evaluate(point, muted=never | (group == one)).gradient[free]
            point[free] += (step := inverse @ gradient)
            if step @ gradient < SETTLED:
                found[one] = point[free]
                break
    return found


def invariant_link_error(problem: Problem, calibration: Calibration) -> np.ndarray:
    """Each figure's link error in points, for a model whose unflagged items are taken as invariant.

    Flagged items link nothing, so they stay out. It is NaN if some country rests on a single unit.
    """
    group, fits = jackknife_groups(problem.version), fit_countries(problem, calibration)
    linking = (problem.version.answers > 0) & ~problem.flagged
    if min(len(set(group[own])) for own in linking) < 2:
        return np.full(len(problem.figures.kind), np.nan)

    def refits(country: int) -> np.ndarray:
        return without_each_group(fits[country].likelihood, fits[country].at.point, group, problem.flagged[country])

    by_country = in_threads(refits, range(len(fits)))
    points = problem.figures.points(problem.figures.raw(np.hstack(by_country)))
    return np.sqrt(jackknife_covariance(points).diagonal())
