"""Maximising one group's likelihood within bounds, on a grid that is good enough for the answer."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv, dpotrf, dpotri

from bayesirt.likelihood.grid import grid_need
from bayesirt.likelihood.group import Curvature, Evaluation, GroupLikelihood
from bayesirt.likelihood.logits import DIFFICULTY, SLOPE, ItemLayout

# Twice the log likelihood still to gain: at this, every estimate is within 0.002 SE of the maximum.
TOLERANCE = 3e-6
NEAR, SMALL_STEP, FAR = 3e-3, 0.03, 100
ROUNDS, STEPS_A_ROUND, GRIDS = 60, 25, 5
# A grid is replaced before the first step if the spacing needed is under this share of its own.
COARSE = 0.7
SLOPE_BOUND, INTERCEPT_BOUND = 10.0, 30.0
LOG_SD_BOUND = 3.0
# The effect of a category whose few students got everything wrong has no maximum.
CATEGORY_BOUND = 5.0


class Freedom(NamedTuple):
    """Which entries of a likelihood's vector are estimated: entries that share a number are tied, and -1 is fixed."""

    column: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def of(
        cls,
        likelihood: GroupLikelihood,
        items: np.ndarray,
        terms: np.ndarray | bool,
        same: np.ndarray | None = None,
        category_bound: float = CATEGORY_BOUND,
    ) -> "Freedom":
        """Free the marked items' entries and terms. A common slope is one parameter.

        `same` gives each item the first item whose parameters it shares.
        """
        layout = likelihood.layout
        free = np.concatenate([items.ravel(), np.broadcast_to(terms, likelihood.terms.shape[1])])
        owner = np.arange(len(free))
        if same is not None:
            likelihood.split(owner)[0][:] = likelihood.split(owner)[0][same]
        if layout.curve.common_slope:
            likelihood.split(owner)[0][:, 0] = np.argmax(items[:, 0]) * items.shape[1]
        entries, numbers = np.unique(owner[free], return_inverse=True)
        column = np.full(len(free), -1)
        column[free] = numbers
        regressors, cut = likelihood.terms[:, 1 : likelihood.mean_terms], likelihood.mean_terms
        for_terms = np.where(np.arange(likelihood.terms.shape[1]) < cut, INTERCEPT_BOUND, LOG_SD_BOUND)
        for place, values in enumerate(regressors.T, start=1):
            if len(np.unique(values)) <= 3:
                for_terms[place] = category_bound / np.ptp(values)
        lower, upper = (
            np.concatenate([np.tile(bound, len(items)), sign * for_terms])[entries]
            for sign, bound in zip((-1, 1), _item_bounds(layout), strict=True)
        )
        return cls(column, lower, upper)


def _item_bounds(layout: ItemLayout) -> tuple[list[float], list[float]]:
    shapes, steps = layout.curve.shapes, [INTERCEPT_BOUND] * layout.steps
    return (
        [-SLOPE_BOUND, -INTERCEPT_BOUND, *(shape.lower for shape in shapes), *(-step for step in steps)],
        [SLOPE_BOUND, INTERCEPT_BOUND, *(shape.upper for shape in shapes), *steps],
    )


@dataclass(frozen=True, eq=False)
class Maximum:
    """Where the search ended. `inverse` is the inverse information, zero for parameters that are `on_bound`."""

    likelihood: GroupLikelihood
    freedom: Freedom
    at: Evaluation
    curvature: Curvature
    inverse: np.ndarray
    on_bound: np.ndarray
    converged: bool

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Values for the free parameters (first axis) laid out as the likelihood's vector, zero where it is fixed."""
        return np.concatenate([values, np.zeros_like(values[:1])])[self.freedom.column]


def maximise(
    likelihood: GroupLikelihood,
    start: np.ndarray,
    freedom: Freedom,
    *,
    grid_factor: float = 1.0,
    scores: bool = True,
) -> Maximum:
    """Quasi-Newton steps, restarted from the observed information, which also certifies the end."""
    search = _Search(likelihood, start, freedom)
    if (need := grid_need(likelihood, search.at)).spacing < COARSE * (likelihood.nodes[1] - likelihood.nodes[0]):
        search.move_to(need.nodes())
    hessian = _first_information(search.likelihood, search.at, freedom.column)
    grids, converged = 0, False
    for attempt in range(ROUNDS):
        search.climb(hessian, TOLERANCE / 10 if attempt else NEAR / 5, afresh=not attempt)
        while grids < GRIDS and not (need := grid_need(search.likelihood, search.at).finer(grid_factor)).is_met_by(
            search.likelihood.nodes
        ):
            grids += 1
            search.move_to(need.nodes())
            search.climb(search.hessian, NEAR / 5)
        at = search.likelihood.evaluate(search.at.point, by_record=True)
        curvature = search.likelihood.curvature(at, freedom.column, scores=scores)
        inside = ~search.blocked(search.gradient)
        hessian, inverse, is_peak = _made_positive(curvature, inside)
        if (pushed := search.blocked(inverse @ search.gradient) & inside).any():
            inside &= ~pushed
            hessian, inverse, is_peak = _made_positive(curvature, inside)
        step = inverse @ search.gradient
        gain = step @ search.gradient
        if is_peak and gain < NEAR and np.abs(step).max() < SMALL_STEP:
            # Newton's error is the square of so small a step, so it is taken unseen.
            at, converged = at._replace(point=search.point_at(search.free + step), value=at.value + gain / 2), True
        elif gain < TOLERANCE:
            converged = is_peak or not search.leave_saddle(curvature, inside)
        if converged:
            break
    return Maximum(search.likelihood, freedom, at, curvature, inverse, ~inside, converged)


def _first_information(likelihood: GroupLikelihood, at: Evaluation, column: np.ndarray) -> np.ndarray:
    """The complete-data information, less what is missing where all items shift or stretch together.

    Only a fixed population resists such a move. These are the two directions in which EM crawls.
    """
    information = likelihood.complete_information(at, column)
    (item_column, term_column), slopes = likelihood.split(column), likelihood.split(at.point)[0][:, SLOPE]
    weight = likelihood.patterns.run_weight
    moves = (DIFFICULTY, 0, weight @ np.exp(-2 * at.log_sd)), (SLOPE, likelihood.mean_terms, 2 * weight.sum())
    for parameter, intercept, resistance in moves:
        if term_column[intercept] < 0:
            direction = np.zeros(len(information) + 1)
            direction[item_column[:, parameter]] = slopes
            pushed = information @ direction[:-1]
            information -= np.outer(pushed, pushed / (pushed @ direction[:-1] + resistance))
    return information


def _made_positive(curvature: Curvature, inside: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """A positive definite stand-in for the information, its inverse, and whether the point can be a peak."""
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

    def __init__(self, likelihood: GroupLikelihood, start: np.ndarray, freedom: Freedom) -> None:
        self.likelihood, self.freedom, self.start = likelihood, freedom, start
        self.entries = np.flatnonzero(freedom.column >= 0)
        self.columns = freedom.column[self.entries]
        self.free = np.empty(len(freedom.lower))
        self.free[self.columns] = start[self.entries]
        self.free = np.clip(self.free, freedom.lower, freedom.upper)
        self.at, self.gradient = self._evaluate(self.free)
        self.damping = 0.3

    def point_at(self, free: np.ndarray) -> np.ndarray:
        point = self.start.copy()
        point[self.entries] = np.clip(free, self.freedom.lower, self.freedom.upper)[self.columns]
        return point

    def _evaluate(self, free: np.ndarray) -> tuple[Evaluation, np.ndarray]:
        at = self.likelihood.evaluate(self.point_at(free))
        return at, np.bincount(self.columns, at.gradient[self.entries])

    def move_to(self, nodes: np.ndarray) -> None:
        self.likelihood = self.likelihood.on(nodes)
        self.at, self.gradient = self._evaluate(self.free)

    def blocked(self, direction: np.ndarray) -> np.ndarray:
        """The parameters on a bound that a move in this direction would cross."""
        return np.where(direction > 0, self.free >= self.freedom.upper, self.free <= self.freedom.lower)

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
            free = self._within_bounds(step)
            step = free - self.free
            at, gradient = self._evaluate(free)
            pushed, change = hessian @ step, self.gradient - gradient
            bend = step @ pushed
            ratio = (at.value - self.at.value) / max(step @ self.gradient - bend / 2, 1e-300)
            if not (np.isfinite(gradient).all() and ratio > 0):
                self.damping = max(self.damping * 5, 0.3 * (step @ self.gradient) / max(step @ step, 1e-300), 1e-7)
                continue
            self.damping *= 0.2 if ratio > 0.6 else 1 if ratio > 0.2 else 3
            far = afresh and at.value - self.at.value > FAR
            self.free, self.at, self.gradient = free, at, gradient
            if far:
                self.hessian = hessian = _first_information(self.likelihood, at, self.freedom.column)
                continue
            # Powell's damping keeps the update positive definite.
            if step @ change < 0.2 * bend:
                change = pushed + (change - pushed) * 0.8 * bend / (bend - step @ change)
            if bend > 0:
                update = np.array([change, pushed])
                hessian += (update.T / [step @ change, -bend]) @ update

    def _within_bounds(self, step: np.ndarray) -> np.ndarray:
        """Clip a step, or stop it at its first bound if that promises more: clipping can throw it off a ridge."""
        lower, upper = self.freedom.lower, self.freedom.upper
        clipped = np.clip(self.free + step, lower, upper)
        if not (over := clipped != self.free + step).any():
            return clipped
        share = ((clipped - self.free)[over] / step[over]).min()
        stopped = np.clip(self.free + step * share * (1 + 1e-9), lower, upper)

        def promise(free: np.ndarray) -> float:
            return (free - self.free) @ (self.gradient - self.hessian @ (free - self.free) / 2)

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
            free = np.clip(self.free + length * direction, self.freedom.lower, self.freedom.upper)
            at, gradient = self._evaluate(free)
            if at.value > self.at.value + TOLERANCE:
                self.free, self.at, self.gradient = free, at, gradient
                return True
        return False
