"""Coordinates in which the posterior is close to N(0, I): the log scales first, then the residuals.

Given the scales, residuals follow the Laplace approximation. As a scale moves, their mean shifts and their spread
stretches as far as the prior, and not the data, decides them. That straightens the funnel of a hierarchical model.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from bayesirt.inference.laplace import Laplace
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
        prior_share = sites.stiffness / (sites.stiffness + np.maximum(laplace.information.diagonal(), 0))
        self.stretch = sparse.csr_array(sparse.diags_array(prior_share) @ loading)
        self.root = laplace.root.in_single_precision()

    def _forward(self, white: np.ndarray) -> tuple[np.ndarray, ...]:
        change = white[..., : self.scales] @ self.scale_root.T
        log_stretch = (self.stretch @ change.T).T
        stretch = np.exp(log_stretch)
        spread = stretch * self.root.times(white[..., self.scales :])
        return (
            self.laplace.log_scales + change,
            self.laplace.residuals + change @ self.shift + spread,
            spread,
            stretch,
            log_stretch,
        )

    def __call__(self, white: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Log scales and residuals, along the last axis."""
        log_scales, residuals, *_ = self._forward(white)
        return log_scales, residuals

    def directions(self, by_residual: np.ndarray) -> np.ndarray:
        """The gradient at the origin of some linear functions of the residuals, one a row."""
        return np.hstack(
            [by_residual @ self.shift.T @ self.scale_root, self.laplace.root.transposed_times(by_residual)]
        )

    def density(self) -> Density:
        """The PyMC model's log density and gradient in these coordinates."""
        coordinates = self.laplace.coordinates
        model_density = log_density(self.laplace.hierarchy, self.laplace.nodes)
        maps = coordinates.scale_values, coordinates.effect_values
        matrix = sparse.block_diag([one.matrix for one in maps], format="csr")
        offset, back, stretch_back = (
            np.concatenate([one.offset for one in maps]),
            matrix.T.tocsr(),
            self.stretch.T.tocsr(),
        )

        def density(white: np.ndarray) -> tuple[float, np.ndarray]:
            with np.errstate(all="ignore"):
                log_scales, residuals, spread, stretch, log_stretch = self._forward(white)
                value, gradient = model_density(matrix @ np.concatenate([log_scales, residuals]) + offset)
                gradient = back @ gradient
                by_residual = gradient[self.scales :]
                by_scale = (
                    gradient[: self.scales] + self.shift @ by_residual + stretch_back @ (by_residual * spread + 1)
                )
                by_white = by_scale @ self.scale_root, self.root.transposed_times(stretch * by_residual)
                return value + log_stretch.sum(), np.concatenate(by_white, dtype=float)

        return density
