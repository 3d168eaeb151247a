"""Maximising one group's likelihood within bounds, on a grid that is good enough for the answer."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv, dpotrf, dpotri

from bayesirt.inference.bfgs import bfgs_change
from bayesirt.likelihood.grid import grid_requirement
from bayesirt.likelihood.group import Curvature, Evaluation, GroupLikelihood
from bayesirt.likelihood.logits import DIFFICULTY, SLOPE
from bayesirt.likelihood.vector import Parameters

# Twice the log likelihood still to gain: at this, every estimate is within 0.002 SE of the maximum.
TOLERANCE = 3e-6
NEAR, SMALL_STEP, FAR = 3e-3, 0.03, 100
ROUNDS, STEPS_A_ROUND, GRIDS = 60, 25, 5
# A grid is replaced before the first step if the spacing needed is under this share of its present one.
COARSE = 0.7
SLOPE_BOUND, INTERCEPT_BOUND = 10.0, 30.0
LOG_SD_BOUND = 3.0
# The effect of a category whose few students got everything wrong has no maximum.
CATEGORY_BOUND = 5.0


class FreeParameters(NamedTuple):
    """Which entries of a likelihood's vector are estimated: entries that share a `column` are tied, and -1 is fixed."""

    column: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def of(
        cls,
        likelihood: GroupLikelihood,
        is_free: np.ndarray,
        same: np.ndarray | None = None,
        category_bound: float = CATEGORY_BOUND,
    ) -> "FreeParameters":
        """Free the marked entries. A common slope is one parameter.

        `same` gives each item the first item whose parameters it shares.
        """
        # Each entry's owner is the entry that it is tied to.
        owner = np.arange(len(is_free))
        item_owner = likelihood.view(owner).items
        if same is not None:
            item_owner[:] = item_owner[same]
        if likelihood.layout.common_slope:
            first_free = np.argmax(likelihood.view(is_free).items[:, SLOPE])
            item_owner[:, SLOPE] = likelihood.vector.index.items[first_free, SLOPE]
        entries, numbers = np.unique(owner[is_free], return_inverse=True)
        column = np.full(len(is_free), -1)
        column[is_free] = numbers
        lower, upper = _bounds(likelihood, category_bound)
        return cls(column, lower[entries], upper[entries])


def _bounds(likelihood: GroupLikelihood, category_bound: float) -> tuple[np.ndarray, np.ndarray]:
    upper = np.empty(likelihood.vector.size)
    bound = likelihood.view(upper)
    bound.for_mean[:], bound.for_sd[:] = INTERCEPT_BOUND, LOG_SD_BOUND
    bound.items[:] = INTERCEPT_BOUND
    bound.items[:, SLOPE] = SLOPE_BOUND
    for term, values in enumerate(likelihood.mean_regressors.T[1:], start=1):
        if len(np.unique(values)) <= 3:
            bound.for_mean[term] = category_bound / np.ptp(values)
    lower, layout = -upper, likelihood.layout
    likelihood.view(lower).items[:, layout.shape_columns] = [shape.lower for shape in layout.shapes]
    bound.items[:, layout.shape_columns] = [shape.upper for shape in layout.shapes]
    return lower, upper


@dataclass(frozen=True, eq=False)
class Maximum:
    """Where the search ended. `inverse` is the inverse information, zero for parameters that are `on_bound`."""

    likelihood: GroupLikelihood
    free: FreeParameters
    at: Evaluation
    curvature: Curvature
    inverse: np.ndarray
    on_bound: np.ndarray
    converged: bool

    def laid_out(self, values: np.ndarray) -> np.ndarray:
        """Values for the free parameters (first axis) laid out as the likelihood's vector, zero where it is fixed."""
        return np.concatenate([values, np.zeros_like(values[:1])])[self.free.column]

    @property
    def estimates(self) -> Parameters:
        return self.likelihood.view(self.at.parameters)

    @property
    def standard_errors(self) -> Parameters:
        """From the information alone, without the survey design."""
        return self.likelihood.view(self.laid_out(np.sqrt(self.inverse.diagonal())))

    @property
    def student_scores(self) -> np.ndarray:
        """The gradient of each student's log likelihood by the free parameters."""
        return self.curvature.scores[self.likelihood.patterns.record_of_student]


def maximise(
    likelihood: GroupLikelihood,
    start: np.ndarray,
    free: FreeParameters,
    *,
    grid_factor: float = 1.0,
    scores: bool = True,
) -> Maximum:
    """Quasi-Newton steps, restarted from the observed information, which also certifies the end."""
    search = _Search(likelihood, start, free)
    required = grid_requirement(likelihood, search.at)
    if required.spacing < COARSE * (likelihood.nodes[1] - likelihood.nodes[0]):
        search.move_to(required.nodes())
    hessian = _first_information(search.likelihood, search.at, free.column)
    grids, converged = 0, False
    for attempt in range(ROUNDS):
        search.climb(hessian, TOLERANCE / 10 if attempt else NEAR / 5, afresh=not attempt)
        while grids < GRIDS:
            required = grid_requirement(search.likelihood, search.at).finer(grid_factor)
            if required.is_met_by(search.likelihood.nodes):
                break
            grids += 1
            search.move_to(required.nodes())
            search.climb(search.hessian, NEAR / 5)
        at = search.likelihood.evaluate(search.at.parameters, by_record=True)
        curvature = search.likelihood.curvature(at, free.column, scores=scores)
        inside = ~search.blocked(search.gradient)
        hessian, inverse, is_peak = _made_positive(curvature, inside)
        if (pushed := search.blocked(inverse @ search.gradient) & inside).any():
            inside &= ~pushed
            hessian, inverse, is_peak = _made_positive(curvature, inside)
        step = inverse @ search.gradient
        gain = step @ search.gradient
        if is_peak and gain < NEAR and np.abs(step).max() < SMALL_STEP:
            # Newton's error is the square of so small a step, so it is taken unseen.
            at = at._replace(parameters=search.vector_at(search.values + step), value=at.value + gain / 2)
            converged = True
        elif gain < TOLERANCE:
            converged = is_peak or not search.leave_saddle(curvature, inside)
        if converged:
            break
    # The records' posteriors have served the curvature, and would be most of what a kept fit holds.
    at = at._replace(sums=at.sums._replace(posterior=np.empty((0, 0))))
    return Maximum(search.likelihood, free, at, curvature, inverse, ~inside, converged)


def _first_information(likelihood: GroupLikelihood, at: Evaluation, column: np.ndarray) -> np.ndarray:
    """The complete-data information, less what is missing where all items shift or stretch together.

    Only a fixed population resists such a move. These are the two directions in which EM crawls.
    """
    information = likelihood.complete_information(at, column)
    item_column, slopes = likelihood.view(column).items, likelihood.view(at.parameters).items[:, SLOPE]
    weight = likelihood.patterns.run_weight
    # The complete-data information about the population's mean, and about its log SD.
    resistances = weight @ np.exp(-2 * at.log_sd), 2 * weight.sum()
    for parameter, intercept, resistance in zip(
        (DIFFICULTY, SLOPE), likelihood.vector.intercepts, resistances, strict=True
    ):
        if column[intercept] < 0:
            direction = np.zeros(len(information) + 1)
            direction[item_column[:, parameter]] = slopes
            pushed = information @ direction[:-1]
            information -= np.outer(pushed, pushed / (pushed @ direction[:-1] + resistance))
    return information


def _made_positive(curvature: Curvature, inside: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """A positive definite stand-in for the information, its inverse, and whether this can be a peak."""
    both = np.s_[:, :] if inside.all() else np.ix_(inside, inside)
    hessian, inverse = np.diag(curvature.complete.diagonal() + 1e-4), np.zeros_like(curvature.observed)
    hessian[both] = curvature.observed[both] + 1e-6 * np.eye(inside.sum())
    if not inside.any():
        return hessian, inverse, True
    root, failed = dpotrf(hessian[both].T)
    if not failed:
        upper = dpotri(root, overwrite_c=True)[0]
        inverse[both] = upper + np.triu(upper, 1).T
        return hessian, inverse, True
    values, vectors = np.linalg.eigh(hessian[both])
    sizes = np.maximum(np.abs(values), 1e-6)
    hessian[both], inverse[both] = (vectors * sizes) @ vectors.T, (vectors / sizes) @ vectors.T
    return hessian, inverse, bool(values[0] > -1e-4)


class _Search:
    """BFGS with Levenberg-Marquardt damping, which holds back the directions in which a parameter runs away."""

    def __init__(self, likelihood: GroupLikelihood, start: np.ndarray, free: FreeParameters) -> None:
        self.likelihood, self.free, self.start = likelihood, free, start
        self.entries = np.flatnonzero(free.column >= 0)
        self.columns = free.column[self.entries]
        self.values = np.empty(len(free.lower))
        self.values[self.columns] = start[self.entries]
        self.values = np.clip(self.values, free.lower, free.upper)
        self.at, self.gradient = self._evaluate(self.values)
        self.damping = 0.3

    def vector_at(self, values: np.ndarray) -> np.ndarray:
        vector = self.start.copy()
        vector[self.entries] = np.clip(values, self.free.lower, self.free.upper)[self.columns]
        return vector

    def _evaluate(self, values: np.ndarray) -> tuple[Evaluation, np.ndarray]:
        at = self.likelihood.evaluate(self.vector_at(values))
        return at, np.bincount(self.columns, at.gradient[self.entries])

    def move_to(self, nodes: np.ndarray) -> None:
        self.likelihood = self.likelihood.on(nodes)
        self.at, self.gradient = self._evaluate(self.values)

    def blocked(self, direction: np.ndarray) -> np.ndarray:
        """The parameters on a bound that a move in this direction would cross."""
        return np.where(direction > 0, self.values >= self.free.upper, self.values <= self.free.lower)

    def climb(self, hessian: np.ndarray, tolerance: float, *, afresh: bool = False) -> None:
        """With `afresh`, the information is found anew after each long step, which teaches BFGS little."""
        self.hessian = hessian = hessian.copy()
        least_damping = tolerance * 3
        for _ in range(STEPS_A_ROUND):
            step = self._damped_step()
            if step @ self.gradient < tolerance:
                if self.damping < least_damping:
                    return
                self.damping /= 1e4
                continue
            values = self._within_bounds(step)
            step = values - self.values
            at, gradient = self._evaluate(values)
            pushed, change = hessian @ step, self.gradient - gradient
            bend = step @ pushed
            # The gain, over what the quadratic model promised.
            ratio = (at.value - self.at.value) / max(step @ self.gradient - bend / 2, 1e-300)
            if not (np.isfinite(gradient).all() and ratio > 0):
                self.damping = max(self.damping * 5, 0.3 * (step @ self.gradient) / max(step @ step, 1e-300), 1e-7)
                continue
            if ratio > 0.6:
                self.damping *= 0.2
            elif ratio <= 0.2:
                self.damping *= 3
            far = afresh and at.value - self.at.value > FAR
            self.values, self.at, self.gradient = values, at, gradient
            if far:
                self.hessian = hessian = _first_information(self.likelihood, at, self.free.column)
                continue
            # Powell's damping keeps the update positive definite.
            if step @ change < 0.2 * bend:
                change = pushed + (change - pushed) * 0.8 * bend / (bend - step @ change)
            if bend > 0:
                hessian += bfgs_change(step, pushed, change)

    def _within_bounds(self, step: np.ndarray) -> np.ndarray:
        """Clip a step, or stop it at its first bound if that promises more: clipping can throw it off a ridge."""
        lower, upper = self.free.lower, self.free.upper
        clipped = np.clip(self.values + step, lower, upper)
        if not (over := clipped != self.values + step).any():
            return clipped
        share = ((clipped - self.values)[over] / step[over]).min()
        stopped = np.clip(self.values + step * share * (1 + 1e-9), lower, upper)

        def promise(values: np.ndarray) -> float:
            return (values - self.values) @ (self.gradient - self.hessian @ (values - self.values) / 2)

        return max(clipped, stopped, key=promise)

    def _damped_step(self) -> np.ndarray:
        blocked = self.blocked(self.gradient)
        for _ in range(40):
            system = self.hessian.copy()
            if blocked.any():
                system[blocked] = system[:, blocked] = 0
            system.flat[:: len(system) + 1] += self.damping + 1e-9 + blocked
            _, step, failed = dposv(system.T, self.gradient * ~blocked, overwrite_a=True)
            # A parameter on its bound that the others' moves would push through it stays where it is.
            pushed = self.blocked(step) & ~blocked
            if failed or np.abs(step).max() > 2:
                self.damping = max(self.damping * 4, 1e-6)
            elif pushed.any():
                blocked = blocked | pushed
            else:
                break
        return step

    def leave_saddle(self, curvature: Curvature, inside: np.ndarray) -> bool:
        """Step along the direction in which the likelihood curves upwards; False if that gains nothing."""
        direction = np.zeros(len(inside))
        direction[inside] = np.linalg.eigh(curvature.observed[np.ix_(inside, inside)])[1][:, 0]
        for length in (0.5, -0.5, 0.05, -0.05):
            values = np.clip(self.values + length * direction, self.free.lower, self.free.upper)
            at, gradient = self._evaluate(values)
            if at.value > self.at.value + TOLERANCE:
                self.values, self.at, self.gradient = values, at, gradient
                return True
        return False
