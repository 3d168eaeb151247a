"""The Laplace approximation: the effects' mode and curvature, at the scales that maximise their marginal posterior."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

from bayesirt.errors import FitError
from bayesirt.inference.bayes.arrow import Arrow, InverseRoot
from bayesirt.inference.bayes.coordinates import Coordinates
from bayesirt.inference.bayes.sites import Sites
from bayesirt.inference.bfgs import bfgs_change
from bayesirt.likelihood.grid import STARTING_NODES, combined, grid_requirement
from bayesirt.likelihood.group import Evaluation, GroupLikelihood
from bayesirt.likelihood.threads import in_threads

ROUNDS, SCALE_STEPS, LONGEST_SCALE_STEP = 25, 40, 0.7
# In posterior SDs: the last Newton step is taken too, so the error left is far smaller.
LAST_STEP = 0.08


class Informed(NamedTuple):
    """The entries of a country's vector that its answers inform: their numbers, -1 for the rest, and their map."""

    column: np.ndarray
    by_effect: sparse.csr_array


@dataclass(eq=False)
class Laplace:
    """Built by `find_mode`. `root` factors the inverse curvature of the centred effects, with the scales held fixed."""

    coordinates: Coordinates
    nodes: np.ndarray = field(default_factory=lambda: STARTING_NODES)
    converged: bool = False

    def __post_init__(self) -> None:
        coordinates = self.coordinates
        self.hierarchy, self.problem = coordinates.hierarchy, coordinates.hierarchy.problem
        self.centred_effects, self.variance = coordinates.start(), np.zeros(coordinates.size)
        self.log_scales = np.zeros(len(coordinates.scale_prior_sd))
        self.scale_information = np.diag(coordinates.scale_prior_sd**-2)
        self.sites = Sites.normal(coordinates.log_sd(self.log_scales), np.zeros(coordinates.size), self.variance)
        self.scores: list[np.ndarray] = []
        self.information: Arrow
        self.root: InverseRoot

    @property
    def likelihoods(self) -> list[GroupLikelihood]:
        return [likelihood.on(self.nodes) for likelihood in self.problem.likelihoods]

    def parameters(self, centred_effects: np.ndarray) -> list[np.ndarray]:
        """Each country's parameter vector."""
        return np.split(self.coordinates.vectors(centred_effects), self.hierarchy.entries.starts[1:-1])

    @cached_property
    def informed(self) -> list[Informed]:
        """Each country's."""
        starts, by_country = self.hierarchy.entries.starts, []
        for country, likelihood in enumerate(self.problem.likelihoods):
            matrix = self.coordinates.vectors.matrix[starts[country] : starts[country + 1]]
            is_informed = np.diff(matrix.indptr) > 0
            likelihood.view(is_informed).items[self.problem.responses.answers[country] == 0] = False
            column = np.where(is_informed, np.cumsum(is_informed) - 1, -1)
            by_country.append(Informed(column, matrix[np.flatnonzero(is_informed)]))
        return by_country

    @cached_property
    def _maps(self) -> list[tuple[sparse.csr_array, sparse.csr_array]]:
        blocks = self.coordinates.blocks
        return [
            (informed.by_effect[:, blocks.shared].T.tocsr(), informed.by_effect[:, local].T.tocsr())
            for informed, local in zip(self.informed, blocks.local, strict=True)
        ]

    def evaluate(self, centred_effects: np.ndarray) -> list[Evaluation]:
        return in_threads(GroupLikelihood.evaluate, self.likelihoods, self.parameters(centred_effects))

    def gradient(self, evaluations: list[Evaluation]) -> np.ndarray:
        return np.concatenate([at.gradient for at in evaluations]) @ self.coordinates.vectors.matrix

    def arrow(self, by_country: list[np.ndarray]) -> Arrow:
        """Information about the countries' informed entries, carried over to the effects."""
        shared, local, cross = np.zeros((len(self.coordinates.blocks.shared),) * 2), [], []
        for information, (to_shared, to_local) in zip(by_country, self._maps, strict=True):
            right = np.ascontiguousarray((to_shared @ information).T)
            shared += to_shared @ right
            cross.append(to_local @ right)
            local.append(to_local @ (to_local @ information).T)
        return Arrow(self.coordinates.blocks, shared, local, cross)

    def climb(self, tolerance: float) -> list[Evaluation]:
        """L-BFGS on the effects, in the coordinates that the last curvature whitens."""
        start = self.centred_effects
        last: list = []

        def objective(white: np.ndarray) -> tuple[float, np.ndarray]:
            centred_effects = start + self.root.times(white)
            evaluations = self.evaluate(centred_effects)
            last[:] = centred_effects, evaluations
            value = self.sites.energy(centred_effects) - sum(at.value for at in evaluations)
            return value, self.root.transposed_times(self.sites.force(centred_effects) - self.gradient(evaluations))

        options = {"gtol": tolerance, "ftol": 0, "maxiter": 60, "maxcor": 20}
        white = minimize(objective, 0 * start, jac=True, method="L-BFGS-B", options=options).x
        self.centred_effects = start + self.root.times(white)
        return last[1] if np.array_equal(last[0], self.centred_effects) else self.evaluate(self.centred_effects)

    def settle_scales(self, gradient: np.ndarray) -> None:
        """Fisher scoring on the log scales, with the log likelihood taken as quadratic about the current effects.

        The effects are integrated out. At a joint mode a scale would collapse to zero.
        """
        coordinates, centre, heavy = self.coordinates, self.centred_effects, self.coordinates.heavy_tailed
        taken = last_force = np.zeros(len(self.log_scales))
        for attempt in range(SCALE_STEPS + 1):
            self.root = self.information.root(self.sites.precision)
            pull = (
                gradient
                - self.information.times(self.centred_effects - centre)
                - self.sites.force(self.centred_effects)
            )
            change = self.root.solve(pull)
            self.centred_effects = self.centred_effects + change
            self.scale_information = np.diag(coordinates.scale_prior_sd**-2)
            for index, covariance in self.root.covariances():
                self.variance[index] = covariance.diagonal()
                root = np.sqrt(self.sites.precision[index])
                # What the answers add to the prior: 0 for an effect that they do not inform, and 1 where they decide it.
                learned = np.eye(len(index)) - root[:, None] * covariance * root
                loading = coordinates.log_sd.matrix[index].toarray()
                # A t variable tells half as much about its scale as a normal one does.
                self.scale_information += (1 if heavy[index].any() else 2) * loading.T @ learned**2 @ loading
            now = self._sites_at(self.log_scales)
            force = now.scale_force @ coordinates.log_sd.matrix - self.log_scales / coordinates.scale_prior_sd**2
            step = np.linalg.solve(self.scale_information, force)
            moves = [step * np.sqrt(self.scale_information.diagonal()), 2 * change * heavy / np.sqrt(self.variance)]
            if np.abs(np.concatenate(moves)).max() < LAST_STEP / 2 or attempt == SCALE_STEPS:
                self.sites = now._replace(precision=self.sites.precision, shift=self.sites.shift)
                return
            step = np.linalg.solve(_stiffened(self.scale_information, taken, last_force - force), force)
            taken, last_force = step / max(np.abs(step).max(initial=0) / LONGEST_SCALE_STEP, 1), force
            self.log_scales = self.log_scales + taken
            self.sites = self._sites_at(self.log_scales)

    def adopt_if_peak(self, observed: list[np.ndarray]) -> bool:
        """Keep the countries' observed information if it curves down at the present scales, and say whether it does.

        Where a likelihood is not concave, as in guessing, a wider scale brings the curvature near singular, and the
        approximate marginal then grows without limit. The scales come from a safer curvature, but this one certifies.
        """
        information = self.arrow(observed)
        try:
            self.root = information.root(self.sites.precision)
        except np.linalg.LinAlgError:
            return False
        self.information = information
        return True

    def _sites_at(self, log_scales: np.ndarray) -> Sites:
        log_sd = self.coordinates.log_sd(log_scales)
        return self.sites.updated(log_sd, self.centred_effects, self.variance, self.coordinates.heavy_tailed)


def _stiffened(information: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    """BFGS's update, where a step met more curvature than expected. In thin cells scoring would swing to and fro."""
    expected = information @ step
    return information + bfgs_change(step, expected, change) if step @ change > step @ expected else information


def _curvature(likelihood: GroupLikelihood, parameters: np.ndarray, column: np.ndarray) -> tuple[np.ndarray, ...]:
    at = likelihood.evaluate(parameters, by_record=True)
    return at.gradient, *likelihood.curvature(at, column)


def find_mode(coordinates: Coordinates) -> Laplace:
    """Alternate between the effects' mode, the curvature there, and the scales."""
    fit = Laplace(coordinates)
    columns = [informed.column for informed in fit.informed]
    at_start = map(GroupLikelihood.complete_information, fit.likelihoods, fit.evaluate(fit.centred_effects), columns)
    fit.root = fit.arrow(list(at_start)).root(fit.sites.precision)
    for attempt in range(ROUNDS):
        evaluations = fit.climb(0.02 if attempt else 0.1)
        required = combined(map(grid_requirement, fit.likelihoods, evaluations)).finer(fit.problem.options.grid_factor)
        if attempt == 0 or not required.is_met_by(fit.nodes):
            fit.nodes = required.nodes()
        by_country = in_threads(_curvature, fit.likelihoods, fit.parameters(fit.centred_effects), columns)
        gradients, observed, complete, scores = zip(*by_country, strict=True)
        fit.scores = list(scores)
        gradient = np.concatenate(gradients) @ coordinates.vectors.matrix
        effects, log_scales, sites = fit.centred_effects, fit.log_scales, fit.sites
        # Away from the mode the observed information can be indefinite; the complete-data one never is.
        for blend in (0.0, 0.02, 0.2, 1.0):
            pairs = zip(observed, complete, strict=True)
            fit.information = fit.arrow([exact + blend * (safe - exact) for exact, safe in pairs])
            try:
                fit.settle_scales(gradient)
                break
            except np.linalg.LinAlgError:
                fit.centred_effects, fit.log_scales, fit.sites = effects, log_scales, sites
        else:
            raise FitError("The posterior's curvature could not be found.")
        moved = np.abs(fit.centred_effects - effects)
        if (moved < LAST_STEP * np.sqrt(fit.variance)).all() and (blend == 0 or fit.adopt_if_peak(list(observed))):
            fit.converged = True
            break
    return fit
