"""A posterior by Laplace, ADVI or NUTS, corrected for the survey design."""

from typing import Any

import numpy as np
import xarray as xr

from bayesirt.inference.advi import MOST_ERROR, fit_mean_field
from bayesirt.inference.coordinates import Coordinates
from bayesirt.inference.correction import standard_draws
from bayesirt.inference.estimate import APPROXIMATE_DRAWS, Draws, Estimate
from bayesirt.inference.item_forces import flag_forces, unit_errors
from bayesirt.inference.laplace import find_mode
from bayesirt.inference.nuts import sample_chains
from bayesirt.inference.sandwich import Sandwich
from bayesirt.inference.whitening import Whitening
from bayesirt.likelihood.logits import DIFFICULTY, SLOPE
from bayesirt.model.figures import derivative
from bayesirt.model.hierarchy import Hierarchy

# Along a reported figure, the root mean square gap between the posterior's and the approximation's log-density
# gradients, in units of the approximation's SD. It is 0 if the approximation is exact.
MOST_MISMATCH = 1.5
MOST_SHIFT = 0.2
LAPLACE_CHECKS = 60


class Posterior:
    """One problem's mode and whitening, from which each Bayesian method starts."""

    def __init__(self, hierarchy: Hierarchy) -> None:
        self.problem, self.figures = hierarchy.problem, hierarchy.problem.figures
        self.coordinates = Coordinates(hierarchy)
        self.laplace = find_mode(self.coordinates)
        self.whitening = Whitening(self.laplace)
        self.coefficients = self.coordinates.coefficients(self.laplace.residuals)
        self.mode = self.figures.raw(self.coefficients)
        self.jacobian = self.figures.jacobian(self.coefficients) @ self.coordinates.coefficients.matrix

    def estimate(
        self,
        method: str,
        rng: np.random.Generator,
        flag_variance: np.ndarray | None = None,
        *,
        self_check: bool,
        brief: bool,
    ) -> Estimate:
        """With `self_check`, an approximation that its own diagnostics find poor gives way to NUTS.

        `flag_variance` is that of each cell's flag between samples. A `brief` estimate keeps no draws of item and DIF parameters.
        """
        options, notes = self.problem.options, []
        diagnostics: dict[str, Any] = {"nodes": len(self.laplace.nodes), "method_used": method}
        stats = None
        if method != "nuts":
            white, own, faults = self._approximate(method, rng)
            diagnostics |= own
            if faults and self_check:
                notes = [f"{' '.join(faults)} NUTS was used instead."]
        if method == "nuts" or notes:
            white, stats, own, faults = sample_chains(
                self.whitening.density(), self.whitening.size, self._monitored, options, rng
            )
            diagnostics |= own | {"method_used": "nuts"}
        if not self.laplace.converged:
            faults = [
                *faults,
                "The search for the posterior mode, on which the design correction rests, did not converge.",
            ]
        estimate = self._summarised(white, diagnostics, flag_variance, brief, rng)
        estimate.faults, estimate.notes, estimate.sample_stats = faults, notes, stats
        return estimate

    def _approximate(self, method: str, rng: np.random.Generator) -> tuple[np.ndarray, dict[str, Any], list[str]]:
        whitening, options = self.whitening, self.problem.options
        directions = whitening.directions(self.jacobian)
        in_points = derivative(self.figures.points, self.mode, directions.T).T
        lengths = np.linalg.norm(in_points, axis=1)
        unit = in_points[lengths > 1e-6] / lengths[lengths > 1e-6, None]
        faults = []
        if method == "advi":
            # With DIF on every cell, mean-field SDs are up to a quarter too small, and the whitening's are not.
            spreads = not self.problem.spec.dif_everywhere
            mean, sd, mismatch, steps, error = fit_mean_field(
                whitening.density(), whitening.size, unit, rng, spreads=spreads
            )
            diagnostics: dict[str, Any] = {"steps": steps, "monte_carlo_error": error}
            if not error < 2 * MOST_ERROR:
                faults.append(f"ADVI did not settle: a mean is uncertain by {error:.2f} posterior SD.")
        else:
            mean, sd, density = np.zeros(whitening.size), np.ones(whitening.size), whitening.density()
            half = rng.standard_normal((LAPLACE_CHECKS // 2, whitening.size))
            mismatch = np.array([unit @ (density(white)[1] + white) for white in (*half, *-half)])
            # The mean gradient is the step that ADVI would take from here; its noise is not held against the fit.
            pairs = (mismatch[: len(half)] + mismatch[len(half) :]) / 2
            shift = (np.abs(pairs.mean(axis=0)) - 2 * pairs.std(axis=0) / np.sqrt(len(half))).max(initial=0)
            diagnostics = {"shift": float(shift)}
            if not shift < MOST_SHIFT:
                faults.append(f"The mode is {shift:.2f} posterior SD from the mean of a reported figure.")
        diagnostics["mismatch"] = worst = float(mismatch.std(axis=0).max(initial=0))
        if not worst < MOST_MISMATCH:
            faults.append(f"The posterior is too far from normal for {method} (gradient mismatch {worst:.2f}).")
        per_chain = options.draws or APPROXIMATE_DRAWS // options.chains
        white = mean + sd * standard_draws(options.chains * per_chain, whitening.size, rng, directions * sd)
        return white.reshape(options.chains, per_chain, -1), diagnostics, faults

    def _monitored(self, white: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_scales, residuals = self.whitening(white.reshape(-1, white.shape[-1]))
        points = self.figures.points(self.figures.raw(self.coordinates.coefficients(residuals)))
        # Item parameters as each country's answers see them: how DIF splits into unit and item is never reported.
        hierarchy = self.coordinates.hierarchy
        cells = (
            hierarchy.own_curve | (np.arange(len(hierarchy.own_curve)) == hierarchy.own_curve.argmin(axis=0)[:, None]).T
        )
        entries = hierarchy.item_entries[cells[:, :, None] & self.problem.layout.used]
        others = np.hstack(
            [log_scales, self.coordinates.vectors.part(np.append(entries, hierarchy.coefficient_entries))(residuals)]
        )
        return points.reshape(*white.shape[:2], -1), others.reshape(*white.shape[:2], -1)

    def _summarised(
        self,
        white: np.ndarray,
        diagnostics: dict[str, Any],
        flag_variance: np.ndarray | None,
        brief: bool,
        rng: np.random.Generator,
    ) -> Estimate:
        laplace, chains = self.laplace, white.shape[:2]
        log_scales, residuals = self.whitening(white.reshape(-1, white.shape[-1]))
        sandwich = Sandwich(laplace, self.jacobian, self.coefficients)
        forces = None if flag_variance is None else flag_forces(laplace, flag_variance, len(residuals), rng)
        corrected, drawn_error = sandwich.corrected(residuals, rng, forces)
        figures = self._figure_draws(corrected, chains)
        if not self.problem.is_anchored:
            corrected += unit_errors(laplace, corrected, sandwich.overfit(), rng)
        corrected_scales = log_scales + sandwich.scale_shifts(corrected - residuals)
        international, departures = self._item_draws(self.coordinates.effects(corrected))
        own_curve = self.coordinates.hierarchy.own_curve
        dif = np.zeros((2, len(own_curve), *international.shape[1:]))
        dif[:, own_curve] = departures.mean(axis=0), departures.std(axis=0)
        estimate = Estimate(
            raw=self.mode,
            deviations=sandwich.deviations,
            items=np.array([international.mean(axis=0), international.std(axis=0)]),
            dif=dif,
            table=self._item_draws(self.coordinates.effects(residuals.mean(axis=0, keepdims=True)))[0][0],
            points=laplace.points(residuals.mean(axis=0)),
            nodes=[laplace.nodes] * len(own_curve),
            diagnostics=diagnostics
            if brief
            else diagnostics | {"effective_parameters": sandwich.effective_parameters()},
            draws=Draws(figures, self._variables(corrected_scales, corrected, chains, brief)),
            uncorrected=Draws(
                self._figure_draws(residuals, chains), self._variables(log_scales, residuals, chains, brief)
            ),
            drawn_error=drawn_error,
            residual_draws=residuals,
            laplace=laplace,
        )
        if self.problem.spec.dif_everywhere:
            estimate.link_variance = sandwich.prior_variance(self.coordinates.random_dif)
            estimate.link_df = sandwich.prior_df(self.coordinates.random_dif)
        return estimate

    def _item_draws(self, effects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The international item table, and the departures from it of the cells with their own curve, by draw."""
        hierarchy = self.coordinates.hierarchy
        is_shared = np.concatenate([effect.country < 0 for effect in hierarchy.effects])
        table, cells = hierarchy.item_entries[0], hierarchy.item_entries[hierarchy.own_curve]
        international = (hierarchy.loadings[table.ravel()] * is_shared @ effects.T).T + hierarchy.offset[table.ravel()]
        departures = (hierarchy.loadings[cells.ravel()] * ~is_shared @ effects.T).T
        return international.reshape(len(effects), *table.shape), departures.reshape(len(effects), *cells.shape)

    def _figure_draws(self, residuals: np.ndarray, chains: tuple[int, ...]) -> np.ndarray:
        return self.figures.raw(self.coordinates.coefficients(residuals)).reshape(*chains, -1)

    def _variables(
        self, log_scales: np.ndarray, residuals: np.ndarray, chains: tuple[int, ...], brief: bool
    ) -> xr.Dataset:
        coordinates, hierarchy = self.coordinates, self.coordinates.hierarchy
        scales, effects = np.exp(coordinates.scale_values(log_scales)), coordinates.effects(residuals)
        variables = {}
        for term in hierarchy.terms:
            source, places = (
                (scales, coordinates.scale_places)
                if term.family == "log-normal"
                else (effects, coordinates.effect_places)
            )
            if len(places[term.name]) and not (brief and set(term.dims) - {"country"}):
                values = source[:, places[term.name]].reshape(*chains, *hierarchy.shape(term)).astype(np.float32)
                variables[term.name] = ("chain", "draw", *term.dims), values
        coords = {dim: hierarchy.coords[dim] for dims, _ in variables.values() for dim in dims[2:]}
        own_curve = hierarchy.own_curve
        if not brief and own_curve.any():
            departures = self._item_draws(effects)[1]
            for column in (column for column in (SLOPE, DIFFICULTY) if self.problem.may_differ[0, column]):
                values = np.zeros((len(effects), *own_curve.shape), np.float32)
                values[:, own_curve] = departures[:, :, column]
                name = f"dif_{self.problem.layout.names[column]}"
                variables[name] = ("chain", "draw", "country", "item"), values.reshape(*chains, *own_curve.shape)
        return xr.Dataset(variables, coords)
