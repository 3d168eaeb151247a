"""Normal stand-ins for the residuals' priors. A normal prior is its own; a t prior's comes from expectation propagation.

Matching moments keeps what a mode would lose: an item that may or may not be an outlier tells little about its country.
"""

from typing import NamedTuple

import numpy as np

from bayesirt.model.priors import ROBUST_TAIL

# A t is a normal whose precision is multiplied by a gamma variable; these are nodes for that variable.
_MIXING = np.exp(np.linspace(-12, 2.4, 25))
_LOG_WEIGHT = ROBUST_TAIL / 2 * (np.log(_MIXING) - _MIXING)
# A site's precision may come out negative, and the whole would then not be positive definite.
LEAST_SHARE = 0.03
DAMPING = 0.7


class Sites(NamedTuple):
    """Each residual's prior as exp(`shift` r - `stiffness` r^2 / 2)."""

    stiffness: np.ndarray
    shift: np.ndarray
    expected_precision: np.ndarray
    scale_force: np.ndarray  # the log marginal likelihood's derivative by the log of the prior's SD
    softening: np.ndarray  # the derivative of -force by that

    @classmethod
    def normal(cls, log_sd: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> "Sites":
        precision = np.exp(-2 * log_sd)
        return cls(precision, 0 * mean, precision.copy(), precision * (mean**2 + variance) - 1, 2 * precision * mean)

    def energy(self, residuals: np.ndarray) -> float:
        return float((self.stiffness * residuals / 2 - self.shift) @ residuals)

    def force(self, residuals: np.ndarray) -> np.ndarray:
        return self.stiffness * residuals - self.shift

    def updated(self, log_sd: np.ndarray, mean: np.ndarray, variance: np.ndarray, heavy: np.ndarray) -> "Sites":
        """For new prior SDs, given the marginal posteriors that these sites led to."""
        sites = Sites.normal(log_sd, mean, variance)
        if not heavy.any():
            return sites
        cavity = np.maximum(1 / variance - self.stiffness, 1e-9)[heavy, None]
        pulled = (mean / variance - self.shift)[heavy, None]
        prior = sites.stiffness[heavy, None] * _MIXING
        own_variance = 1 / (cavity + prior)
        own_mean = pulled * own_variance
        logs = _LOG_WEIGHT + (np.log(prior * own_variance) + pulled * own_mean) / 2
        weight = np.exp(logs - logs.max(axis=1, keepdims=True))
        weight /= weight.sum(axis=1, keepdims=True)

        def expected(values: np.ndarray) -> np.ndarray:
            return (weight * values).sum(axis=1, keepdims=True)

        centre, scale_force = expected(own_mean), prior * (own_mean**2 + own_variance) - 1
        stiffness = np.maximum(
            1 / expected(own_variance + (own_mean - centre) ** 2) - cavity, LEAST_SHARE * expected(prior)
        )
        drift = expected((own_mean - centre) * scale_force + 2 * prior * own_variance * own_mean)
        new = (
            stiffness,
            centre * (cavity + stiffness) - pulled,
            expected(prior),
            expected(scale_force),
            drift * (cavity + stiffness),
        )
        for place, values in enumerate(new):
            sites[place][heavy] = (
                values[:, 0] if place > 1 else DAMPING * values[:, 0] + (1 - DAMPING) * self[place][heavy]
            )
        return sites
