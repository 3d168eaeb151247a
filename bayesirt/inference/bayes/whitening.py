"""Coordinates in which the posterior is close to N(0, I): the log scales first, then the centred effects.

Given the scales, the effects follow the Laplace approximation. As a scale moves, their mean shifts and their SD
stretches as far as the prior, and not the data, decides them. That straightens the funnel of a hierarchical model.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from bayesirt.inference.bayes.laplace import Laplace
from bayesirt.model.pymc_model import log_density

Density = Callable[[np.ndarray], tuple[float, np.ndarray]]


class Whitening:
    def __init__(self, laplace: Laplace) -> None:
        self.laplace, coordinates, sites = laplace, laplace.coordinates, laplace.sites
        self.scales = len(laplace.log_scales)
        self.size = self.scales + coordinates.size
        self.scale_root = np.linalg.cholesky(np.linalg.inv(laplace.scale_information))
        loading = coordinates.log_sd.matrix
        self.shift = laplace.root.solve(loading.T.toarray() * sites.softening)
        prior_share = sites.precision / (sites.precision + np.maximum(laplace.information.diagonal(), 0))
        self.stretch = sparse.csr_array(sparse.diags_array(prior_share) @ loading)
        self.root = laplace.root.in_single_precision()

    def _forward(self, white: np.ndarray) -> tuple[np.ndarray, ...]:
        scale_change = white[..., : self.scales] @ self.scale_root.T
        log_stretch = (self.stretch @ scale_change.T).T
        stretch = np.exp(log_stretch)
        scatter = stretch * self.root.times(white[..., self.scales :])
        centred_effects = self.laplace.centred_effects + scale_change @ self.shift + scatter
        return self.laplace.log_scales + scale_change, centred_effects, scatter, stretch, log_stretch

    def __call__(self, white: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Log scales and centred effects, along the last axis."""
        log_scales, centred_effects, *_ = self._forward(white)
        return log_scales, centred_effects

    def directions(self, by_effect: np.ndarray) -> np.ndarray:
        """The gradient at the origin of some linear functions of the centred effects, one a row."""
        return np.hstack([by_effect @ self.shift.T @ self.scale_root, self.laplace.root.transposed_times(by_effect)])

    def density(self) -> Density:
        """The PyMC model's log density and gradient in these coordinates."""
        coordinates = self.laplace.coordinates
        model_density = log_density(self.laplace.hierarchy, self.laplace.nodes)
        scales, effects = coordinates.scale_values, coordinates.effect_values
        matrix = sparse.block_diag([scales.matrix, effects.matrix], format="csr")
        offset = np.concatenate([scales.offset, effects.offset])
        back, stretch_back = matrix.T.tocsr(), self.stretch.T.tocsr()

        def density(white: np.ndarray) -> tuple[float, np.ndarray]:
            with np.errstate(all="ignore"):
                log_scales, centred_effects, scatter, stretch, log_stretch = self._forward(white)
                value, gradient = model_density(matrix @ np.concatenate([log_scales, centred_effects]) + offset)
                gradient = back @ gradient
                by_effect = gradient[self.scales :]
                # The log of the map's Jacobian is the sum of the log stretches, which gives the 1.
                through_stretch = stretch_back @ (by_effect * scatter + 1)
                by_scale = gradient[: self.scales] + self.shift @ by_effect + through_stretch
                by_white = by_scale @ self.scale_root, self.root.transposed_times(stretch * by_effect)
                return value + log_stretch.sum(), np.concatenate(by_white, dtype=float)

        return density
