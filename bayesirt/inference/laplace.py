"""The Laplace approximation: the effects' mode and curvature, at the scales that maximise their marginal posterior."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

from bayesirt.errors import FitError
from bayesirt.inference.arrow import Arrow, InverseRoot
from bayesirt.inference.coordinates import Coordinates
from bayesirt.inference.sites import Sites
from bayesirt.likelihood.grid import STARTING_NODES, combined, grid_need
from bayesirt.likelihood.group import Evaluation, GroupLikelihood
from bayesirt.likelihood.threads import in_threads

ROUNDS, SCALE_STEPS = 25, 40
# In posterior SDs: the last Newton step is taken too, so the error left is far smaller.
LAST_STEP = 0.08


@dataclass(eq=False)
class Laplace:
    """Built by `find_mode`. `root` factors the inverse curvature of the residuals, with the scales held fixed."""

    coordinates: Coordinates
    nodes: np.ndarray = field(default_factory=lambda: STARTING_NODES)
    converged: bool = False

    def __post_init__(self) -> None:
        coordinates = self.coordinates
        self.hierarchy, self.problem = coordinates.hierarchy, coordinates.hierarchy.problem
        self.residuals, self.variance = np.zeros(coordinates.size), np.zeros(coordinates.size)
        self.log_scales = np.zeros(len(coordinates.scale_spread))
        self.scale_information = np.diag(coordinates.scale_spread**-2)
        self.sites = Sites.normal(coordinates.log_sd(self.log_scales), self.residuals, self.variance)
        self.scores: list[np.ndarray] = []
        self.information: Arrow
        self.root: InverseRoot
        for effect in self.hierarchy.effects:
            if effect.term.name == "difficulty":
                table = np.zeros(self.hierarchy.starts[-1])
                table[self.hierarchy.item_entries] = self.problem.starting_items
                self.residuals[coordinates.residual_places["difficulty"][effect.source]] = table[effect.target]

    @property
    def likelihoods(self) -> list[GroupLikelihood]:
        return [likelihood.on(self.nodes) for likelihood in self.problem.likelihoods]

    def points(self, residuals: np.ndarray) -> list[np.ndarray]:
        """Each country's likelihood vector."""
        return np.split(self.coordinates.vectors(residuals), self.hierarchy.starts[1:-1])

    @cached_property
    def active(self) -> list[tuple[np.ndarray, sparse.csr_array]]:
        """For each country, the numbers of the entries that its answers inform, and their map from the residuals."""
        found = []
        for country, likelihood in enumerate(self.problem.likelihoods):
            matrix = self.coordinates.vectors.matrix[
                self.hierarchy.starts[country] : self.hierarchy.starts[country + 1]
            ]
            informed = np.diff(matrix.indptr) > 0
            likelihood.split(informed)[0][self.problem.version.answers[country] == 0] = False
            found.append((np.where(informed, np.cumsum(informed) - 1, -1), matrix[np.flatnonzero(informed)]))
        return found

    @cached_property
    def _maps(self) -> list[tuple[sparse.csr_array, sparse.csr_array]]:
        blocks = self.coordinates.blocks
        return [
            (matrix[:, blocks.shared].T.tocsr(), matrix[:, own].T.tocsr())
            for (_, matrix), own in zip(self.active, blocks.local, strict=True)
        ]

    def evaluate(self, residuals: np.ndarray) -> list[Evaluation]:
        return in_threads(
            lambda pair: pair[0].evaluate(pair[1]), zip(self.likelihoods, self.points(residuals), strict=True)
        )

    def gradient(self, evaluations: list[Evaluation]) -> np.ndarray:
        return np.concatenate([at.gradient for at in evaluations]) @ self.coordinates.vectors.matrix

    def arrow(self, by_country: list[np.ndarray]) -> Arrow:
        """Information about the countries' active entries, carried over to the residuals."""
        shared, local, cross = np.zeros((len(self.coordinates.blocks.shared),) * 2), [], []
        for information, (to_shared, to_local) in zip(by_country, self._maps, strict=True):
            right = np.ascontiguousarray((to_shared @ information).T)
            shared += to_shared @ right
            cross.append(to_local @ right)
            local.append(to_local @ (to_local @ information).T)
        return Arrow(self.coordinates.blocks, shared, local, cross)

    def climb(self, tolerance: float) -> list[Evaluation]:
        """L-BFGS on the residuals, in the coordinates that the last curvature whitens."""
        start = self.residuals
        last: list = []

        def objective(white: np.ndarray) -> tuple[float, np.ndarray]:
            residuals = start + self.root.times(white)
            last[:] = residuals, (evaluations := self.evaluate(residuals))
            value = self.sites.energy(residuals) - sum(at.value for at in evaluations)
            return value, self.root.transposed_times(self.sites.force(residuals) - self.gradient(evaluations))

        options = {"gtol": tolerance, "ftol": 0, "maxiter": 60, "maxcor": 20}
        self.residuals = start + self.root.times(
            minimize(objective, 0 * start, jac=True, method="L-BFGS-B", options=options).x
        )
        return last[1] if np.array_equal(last[0], self.residuals) else self.evaluate(self.residuals)

    def settle_scales(self, gradient: np.ndarray) -> None:
        """Fisher scoring on the log scales, with the log likelihood taken as quadratic about the current residuals.

        The residuals are integrated out. At a joint mode a scale would collapse to zero.
        """
        coordinates, centre, heavy = self.coordinates, self.residuals, self.coordinates.heavy_tailed
        taken = last_force = np.zeros(len(self.log_scales))
        for attempt in range(SCALE_STEPS + 1):
            self.root = self.information.root(self.sites.stiffness)
            pull = gradient - self.information.times(self.residuals - centre) - self.sites.force(self.residuals)
            change = self.root.solve(pull)
            self.residuals = self.residuals + change
            self.scale_information = np.diag(coordinates.scale_spread**-2)
            for places, covariance in self.root.covariances():
                self.variance[places] = covariance.diagonal()
                root = np.sqrt(self.sites.stiffness[places])
                learned = np.eye(len(places)) - root[:, None] * covariance * root
                loading = coordinates.log_sd.matrix[places].toarray()
                # A t variable tells half as much about its scale as a normal one does.
                self.scale_information += (1 if heavy[places].any() else 2) * loading.T @ learned**2 @ loading
            now = self._sites_at(self.log_scales)
            force = now.scale_force @ coordinates.log_sd.matrix - self.log_scales / coordinates.scale_spread**2
            step = np.linalg.solve(self.scale_information, force)
            moves = [step * np.sqrt(self.scale_information.diagonal()), 2 * change * heavy / np.sqrt(self.variance)]
            if np.abs(np.concatenate(moves)).max() < LAST_STEP / 2 or attempt == SCALE_STEPS:
                self.sites = now._replace(stiffness=self.sites.stiffness, shift=self.sites.shift)
                return
            step = np.linalg.solve(_stiffened(self.scale_information, taken, last_force - force), force)
            taken, last_force = step / max(np.abs(step).max(initial=0) / 0.7, 1), force
            self.log_scales = self.log_scales + taken
            self.sites = self._sites_at(self.log_scales)

    def _sites_at(self, log_scales: np.ndarray) -> Sites:
        log_sd = self.coordinates.log_sd(log_scales)
        return self.sites.updated(log_sd, self.residuals, self.variance, self.coordinates.heavy_tailed)


def _stiffened(information: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    """BFGS's update, where a step met more curvature than expected. In thin cells scoring would swing to and fro."""
    pushed = information @ step
    if step @ change <= step @ pushed:
        return information
    return information + np.outer(change, change) / (step @ change) - np.outer(pushed, pushed) / (step @ pushed)


def find_mode(coordinates: Coordinates) -> Laplace:
    """Alternate between the effects' mode, the curvature there, and the scales."""
    fit = Laplace(coordinates)
    columns = [column for column, _ in fit.active]
    start = zip(fit.likelihoods, fit.evaluate(fit.residuals), columns, strict=True)
    fit.root = fit.arrow([one.complete_information(at, column) for one, at, column in start]).root(fit.sites.stiffness)
    grid_factor = fit.problem.options.grid_factor
    for attempt in range(ROUNDS):
        evaluations = fit.climb(0.02 if attempt else 0.1)
        need = combined(map(grid_need, fit.likelihoods, evaluations)).finer(grid_factor)
        regrid = attempt == 0 or not need.is_met_by(fit.nodes)
        fit.nodes = need.nodes() if regrid else fit.nodes

        def curvature(own: tuple[GroupLikelihood, np.ndarray, np.ndarray]) -> tuple[np.ndarray, ...]:
            likelihood, point, column = own
            at = likelihood.evaluate(point, by_record=True)
            return at.gradient, *likelihood.curvature(at, column)

        own = zip(fit.likelihoods, fit.points(fit.residuals), columns, strict=True)
        gradients, observed, complete, scores = zip(*in_threads(curvature, own), strict=True)
        fit.scores = list(scores)
        gradient = np.concatenate(gradients) @ coordinates.vectors.matrix
        before = fit.residuals, fit.log_scales, fit.sites
        # Away from the mode the observed information can be indefinite; the complete-data one never is.
        for blend in (0.0, 0.02, 0.2, 1.0):
            fit.information = fit.arrow(
                [one + blend * (other - one) for one, other in zip(observed, complete, strict=True)]
            )
            try:
                fit.settle_scales(gradient)
                break
            except np.linalg.LinAlgError:
                fit.residuals, fit.log_scales, fit.sites = before
        else:
            raise FitError("The posterior's curvature could not be found.")
        if blend == 0 and (np.abs(fit.residuals - before[0]) < LAST_STEP * np.sqrt(fit.variance)).all():
            fit.converged = True
            break
    return fit
