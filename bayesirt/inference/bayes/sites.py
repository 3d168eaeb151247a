"""Normal stand-ins for the centred effects' priors. A t prior's comes from expectation propagation (Minka, 2001).

Matching moments keeps what a mode would lose: an item that may or may not be an outlier tells little about its country.
"""

from typing import NamedTuple

import numpy as np

from bayesirt.spec.priors import ROBUST_TAIL

# A t is a normal whose precision is multiplied by a gamma variable; these are nodes for that variable.
_MIXING = np.exp(np.linspace(-12, 2.4, 25))
_LOG_WEIGHT = ROBUST_TAIL / 2 * (np.log(_MIXING) - _MIXING)
# A site's precision may come out negative, and the whole would then not be positive definite.
LEAST_SHARE = 0.03
DAMPING = 0.7


class Sites(NamedTuple):
    """Each centred effect's prior as exp(`shift` r - `precision` r^2 / 2)."""

    precision: np.ndarray
    shift: np.ndarray
    expected_precision: np.ndarray
    scale_force: np.ndarray  # the log marginal likelihood's derivative by the log of the prior's SD
    softening: np.ndarray  # the derivative of -force by that

    @classmethod
    def normal(cls, log_sd: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> "Sites":
        precision = np.exp(-2 * log_sd)
        return cls(precision, 0 * mean, precision.copy(), precision * (mean**2 + variance) - 1, 2 * precision * mean)

    def energy(self, effects: np.ndarray) -> float:
        return float((self.precision * effects / 2 - self.shift) @ effects)

    def force(self, effects: np.ndarray) -> np.ndarray:
        return self.precision * effects - self.shift

    def updated(self, log_sd: np.ndarray, mean: np.ndarray, variance: np.ndarray, heavy: np.ndarray) -> "Sites":
        """For new prior SDs, given the marginal posteriors that these sites led to."""
        sites = Sites.normal(log_sd, mean, variance)
        if not heavy.any():
            return sites
        # The cavity is the marginal without its site: what the answers and the other priors say.
        cavity = np.maximum(1 / variance - self.precision, 1e-9)[heavy, None]
        pulled = (mean / variance - self.shift)[heavy, None]
        prior = sites.precision[heavy, None] * _MIXING
        # At each node of the mixing variable the tilted distribution is normal.
        node_variance = 1 / (cavity + prior)
        node_mean = pulled * node_variance
        logs = _LOG_WEIGHT + (np.log(prior * node_variance) + pulled * node_mean) / 2
        weight = np.exp(logs - logs.max(axis=1, keepdims=True))
        weight /= weight.sum(axis=1, keepdims=True)

        def expected(values: np.ndarray) -> np.ndarray:
            return (weight * values).sum(axis=1, keepdims=True)

        centre = expected(node_mean)
        tilted_variance = expected(node_variance + (node_mean - centre) ** 2)
        precision = np.maximum(1 / tilted_variance - cavity, LEAST_SHARE * expected(prior))
        shift = centre * (cavity + precision) - pulled
        scale_force = prior * (node_mean**2 + node_variance) - 1
        centre_by_log_sd = expected((node_mean - centre) * scale_force + 2 * prior * node_variance * node_mean)
        sites.precision[heavy] = DAMPING * precision[:, 0] + (1 - DAMPING) * self.precision[heavy]
        sites.shift[heavy] = DAMPING * shift[:, 0] + (1 - DAMPING) * self.shift[heavy]
        sites.expected_precision[heavy] = expected(prior)[:, 0]
        sites.scale_force[heavy] = expected(scale_force)[:, 0]
        sites.softening[heavy] = (centre_by_log_sd * (cavity + precision))[:, 0]
        return sites
