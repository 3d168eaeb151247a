"""A posterior by Laplace, ADVI or NUTS, corrected for the survey design."""

import numpy as np
import xarray as xr

from bayesirt.estimands.derivative import derivative
from bayesirt.estimands.estimands import Estimands
from bayesirt.inference.bayes.advi import MOST_ERROR, fit_mean_field
from bayesirt.inference.bayes.coordinates import Coordinates
from bayesirt.inference.bayes.laplace import find_mode
from bayesirt.inference.bayes.nuts import FIRST_DRAWS, sample_chains
from bayesirt.inference.bayes.variables import item_draws, model_variables
from bayesirt.inference.bayes.whitening import Whitening
from bayesirt.inference.errors.correction import standard_draws
from bayesirt.inference.errors.item_forces import flag_forces, unit_errors
from bayesirt.inference.errors.sandwich import Sandwich
from bayesirt.inference.estimate import (
    APPROXIMATE_DRAWS,
    Draws,
    Estimate,
    Fitted,
    HeldLinkError,
    ItemEstimates,
    Outcome,
    PosteriorDraws,
)
from bayesirt.model.hierarchy import Hierarchy

# Along a reported figure, the root mean square gap between the posterior's and the approximation's log-density
# gradients, in units of the approximation's SD. It is 0 if the approximation is exact.
MOST_MISMATCH = 1.5
MOST_SHIFT = 0.2
LAPLACE_CHECKS = 60


class Posterior:
    """One model's mode and whitening, from which each Bayesian method starts."""

    def __init__(self, hierarchy: Hierarchy, estimands: Estimands) -> None:
        self.problem, self.estimands = hierarchy.problem, estimands
        self.coordinates = Coordinates(hierarchy)
        self.laplace = find_mode(self.coordinates)
        self.whitening = Whitening(self.laplace)
        self.coefficients = self.coordinates.coefficients(self.laplace.centred_effects)
        self.mode = estimands.latent(self.coefficients)
        self.jacobian = estimands.jacobian(self.coefficients) @ self.coordinates.coefficients.matrix

    def estimate(
        self,
        method: str,
        rng: np.random.Generator,
        flag_variance: np.ndarray | None = None,
        *,
        self_check: bool,
        brief: bool,
        first_draws: int = FIRST_DRAWS,
    ) -> Estimate:
        """With `self_check`, an approximation whose diagnostics are poor gives way to NUTS.

        `flag_variance` is that of each cell's flag between samples. A `brief` estimate keeps no draws of item and DIF
        parameters. NUTS looks for convergence when each chain has its `first_draws`.
        """
        outcome, stats, needs_nuts = Outcome({"nodes": len(self.laplace.nodes)}), None, method == "nuts"
        if not needs_nuts:
            white, approximation = self._approximate(method, rng)
            needs_nuts = self_check and bool(approximation.faults)
            if needs_nuts:
                note = f"{' '.join(approximation.faults)} NUTS was used instead."
                approximation = Outcome(approximation.diagnostics, notes=(note,))
            outcome += approximation
        if needs_nuts:
            density, size = self.whitening.density(), self.whitening.size
            white, stats, sampling = sample_chains(
                density, size, self._monitored, self.problem.options, rng, first_draws
            )
            outcome += sampling + Outcome({"method_used": "nuts"})
        if not self.laplace.converged:
            fault = "The search for the posterior mode, on which the design correction rests, did not converge."
            outcome += Outcome(faults=(fault,))
        return self._corrected(white, stats, outcome, flag_variance, brief, rng)

    def _approximate(self, method: str, rng: np.random.Generator) -> tuple[np.ndarray, Outcome]:
        """Draws from a normal in the whitened coordinates, and how well it fits along the figures."""
        whitening, options = self.whitening, self.problem.options
        directions = whitening.directions(self.jacobian)
        in_points = derivative(self.estimands.points, self.mode, directions.T).T
        lengths = np.linalg.norm(in_points, axis=1)
        unit_directions = in_points[lengths > 1e-6] / lengths[lengths > 1e-6, None]
        fit = self._mean_field if method == "advi" else self._at_mode
        mean, sd, mismatch, outcome = fit(unit_directions, rng)
        worst = float(mismatch.std(axis=0).max(initial=0))
        fault = f"The posterior is too far from normal for {method} (gradient mismatch {worst:.2f})."
        outcome += Outcome({"mismatch": worst}, () if worst < MOST_MISMATCH else (fault,))
        per_chain = options.draws or APPROXIMATE_DRAWS // options.chains
        white = mean + sd * standard_draws(options.chains * per_chain, whitening.size, rng, directions * sd)
        return white.reshape(options.chains, per_chain, -1), outcome

    def _mean_field(
        self, directions: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, Outcome]:
        # With DIF on every cell, mean-field SDs are up to a quarter too small, and the whitening's are not.
        fit_sds = not self.problem.choices.dif_everywhere
        fit = fit_mean_field(self.whitening.density(), self.whitening.size, directions, rng, fit_sds=fit_sds)
        fault = f"ADVI did not settle: a mean is uncertain by {fit.error:.2f} posterior SD."
        diagnostics = {"steps": fit.steps, "monte_carlo_error": fit.error}
        return fit.mean, fit.sd, fit.mismatch, Outcome(diagnostics, () if fit.error < 2 * MOST_ERROR else (fault,))

    def _at_mode(
        self, directions: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, Outcome]:
        size, density = self.whitening.size, self.whitening.density()
        half = rng.standard_normal((LAPLACE_CHECKS // 2, size))
        mismatch = np.array([directions @ (density(white)[1] + white) for white in (*half, *-half)])
        # The mean gradient is the step that ADVI would take from here; its noise is not held against the fit.
        pairs = (mismatch[: len(half)] + mismatch[len(half) :]) / 2
        noise = pairs.std(axis=0) / np.sqrt(len(half))
        shift = float((np.abs(pairs.mean(axis=0)) - 2 * noise).max(initial=0))
        fault = f"The mode is {shift:.2f} posterior SD from the mean of a reported figure."
        return (
            np.zeros(size),
            np.ones(size),
            mismatch,
            Outcome({"shift": shift}, () if shift < MOST_SHIFT else (fault,)),
        )

    def _latent(self, centred_effects: np.ndarray) -> np.ndarray:
        return self.estimands.latent(self.coordinates.coefficients(centred_effects))

    def _monitored(self, white: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The figures, and the other parameters as the answers see them: how DIF splits is never reported."""
        chains, hierarchy = white.shape[:2], self.coordinates.hierarchy
        log_scales, centred_effects = self.whitening(white.reshape(-1, white.shape[-1]))
        points = self.estimands.points(self._latent(centred_effects))
        is_distinct_curve = hierarchy.country_with_curve == np.arange(len(self.problem.countries))[:, None]
        item_entries = hierarchy.entries.items[is_distinct_curve[:, :, None] & self.problem.layout.used]
        parameters = self.coordinates.vectors.part(np.append(item_entries, hierarchy.entries.coefficients))
        others = np.hstack([log_scales, parameters(centred_effects)])
        return points.reshape(*chains, -1), others.reshape(*chains, -1)

    def _corrected(
        self,
        white: np.ndarray,
        stats: xr.Dataset | None,
        outcome: Outcome,
        flag_variance: np.ndarray | None,
        brief: bool,
        rng: np.random.Generator,
    ) -> Estimate:
        laplace, coordinates, chains = self.laplace, self.coordinates, white.shape[:2]
        log_scales, uncorrected = self.whitening(white.reshape(-1, white.shape[-1]))
        sandwich = Sandwich(laplace, self.estimands, self.jacobian, self.coefficients)
        forces = None if flag_variance is None else flag_forces(laplace, flag_variance, len(uncorrected), rng)
        corrected, drawn_error = sandwich.corrected(uncorrected, rng, forces)
        corrected_figures = self._latent(corrected).reshape(*chains, -1)
        if not self.problem.is_anchored:
            corrected += unit_errors(laplace, corrected, sandwich.overfit(), rng)
        corrected_scales = log_scales + sandwich.scale_shifts(corrected - uncorrected)
        posterior = PosteriorDraws(
            Draws(corrected_figures, model_variables(coordinates, corrected_scales, corrected, chains, brief=brief)),
            Draws(
                self._latent(uncorrected).reshape(*chains, -1),
                model_variables(coordinates, log_scales, uncorrected, chains, brief=brief),
            ),
            drawn_error,
            stats,
            uncorrected,
            laplace,
        )
        if not brief:
            outcome += Outcome({"effective_parameters": sandwich.effective_parameters()})
        link, is_link_error = None, coordinates.is_link_error
        if is_link_error.any():
            link = HeldLinkError(
                sandwich.prior_variance(is_link_error), sandwich.prior_df(is_link_error), is_drawn=True
            )
        items, fitted = self._item_estimates(corrected), self._fitted(uncorrected.mean(axis=0))
        return Estimate(self.mode, sandwich.deviations, outcome, items, fitted, posterior, link)

    def _item_estimates(self, centred_effects: np.ndarray) -> ItemEstimates:
        hierarchy = self.coordinates.hierarchy
        international, departures = item_draws(hierarchy, self.coordinates.effects(centred_effects))
        dif, dif_se = np.zeros((2, *hierarchy.entries.items.shape))
        dif[hierarchy.has_dif], dif_se[hierarchy.has_dif] = departures.mean(axis=0), departures.std(axis=0)
        return ItemEstimates(international.mean(axis=0), international.std(axis=0), dif, dif_se)

    def _fitted(self, centred_effects: np.ndarray) -> Fitted:
        international, _ = item_draws(self.coordinates.hierarchy, self.coordinates.effects(centred_effects[None]))
        parameters = self.laplace.parameters(centred_effects)
        return Fitted(international[0], parameters, [self.laplace.nodes] * len(parameters))
