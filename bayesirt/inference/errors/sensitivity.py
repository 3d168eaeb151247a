"""How a country's figures would move without some of its items: one Newton step from its fit, with the items held.

A flagged item has separate parameters, so it tells nothing about the country's level and counts as left out.
"""

import numpy as np
from scipy.linalg import eigh

from bayesirt.inference.errors.link_error import Jackknife
from bayesirt.likelihood.deletion import scores_by_set
from bayesirt.likelihood.group import Curvature, GroupLikelihood
from bayesirt.likelihood.kernel import category_probabilities
from bayesirt.model.responses import ScoredResponses

# A prior SD of 2 on every coefficient holds one that its few students do not determine.
RIDGE = 0.25
# The least share of the complete-data information that the answers are taken to hold, in any direction.
LEAST_INFORMATION = 0.03


def _floored(curvature: Curvature) -> np.ndarray:
    """The observed information. Without the flagged items the fit is no maximum, so it can be next to 0, or below."""
    share, directions = eigh(curvature.observed, curvature.complete + RIDGE * np.eye(len(curvature.complete)))
    loadings = np.linalg.inv(directions)
    return curvature.observed + (loadings.T * np.maximum(LEAST_INFORMATION - share, 0)) @ loadings


class Sensitivity:
    """`parameters` has the shared ones for all items; `jacobian` is d figure / d coefficient."""

    def __init__(
        self,
        responses: ScoredResponses,
        country: int,
        likelihood: GroupLikelihood,
        parameters: np.ndarray,
        flagged: np.ndarray,
        jacobian: np.ndarray,
    ) -> None:
        self.responses, self.rows, self.patterns = responses, responses.rows[country], likelihood.patterns
        self.nodes, self.flagged = likelihood.nodes, flagged
        self.at = likelihood.evaluate(parameters, by_record=True, muted=flagged)
        logits = likelihood.layout.evaluate(likelihood.view(parameters).items, self.nodes)[0]
        self.probabilities = np.maximum(category_probabilities(logits, responses.top_score), 1e-12)
        column = np.full(len(parameters), -1)
        likelihood.view(column).coefficients[:] = np.arange(likelihood.terms.shape[1])
        information = _floored(likelihood.curvature(self.at, column, scores=False))
        response = np.linalg.solve(information + RIDGE * np.eye(len(information)), jacobian.T)
        numbers = likelihood.view(column)
        by_mean = likelihood.mean_regressors @ response[numbers.for_mean]
        by_log_sd = likelihood.sd_regressors @ response[numbers.for_sd]
        # By kind of score, record and figure: the figure's change for a unit of that score.
        self.leverage = np.array([by_mean, by_log_sd], np.float32)[:, self.patterns.run_of_record]

    def _changes(self, group: np.ndarray, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With each group's answers multiplied by `factors`: the figures' changes, and each record's part in them."""
        patterns, at, run = self.patterns, self.at, self.patterns.run_of_record
        starts = np.append(0, np.cumsum(np.unique(group, return_counts=True)[1]))
        scores, information = scores_by_set(
            at.sums.posterior, patterns.tables.weight, patterns.scores, factors, np.argsort(group), starts,
            self.nodes, at.mean[run], np.exp(at.log_sd[run]),
        )  # fmt: skip
        # Fewer answers hold less information, so the same score asks for a longer step.
        changed, whole = scores[..., :-1], scores[..., -1:]
        information_kept = np.clip(information[:, None, :-1] / information[:, None, -1:], 0.1, 10)
        longer = 1 / information_kept.astype(np.float32)
        weighted = patterns.tables.weight[:, None].astype(np.float32) * self.leverage
        changes = (((changed - whole) * longer).mT @ weighted).sum(axis=0)
        return changes.astype(float), changed * longer - whole

    def jackknife(
        self, group: np.ndarray, figures: np.ndarray | slice = np.s_[:], residual_share: np.ndarray | float = 1.0
    ) -> Jackknife:
        """Of some figures, with each group of items left out in turn, in the order of the groups' numbers.

        `residual_share` is the part of each group's sampling variance that the items' parameters have not absorbed.
        """
        changes, scores = self._changes(group, np.where(self.flagged[:, None, None], 1, 1 / self.probabilities))
        influence = np.einsum("krg,krf->rfg", scores, self.leverage[..., figures]).reshape(scores.shape[1], -1)
        deviations = self.responses.deviations(self.rows, influence[self.patterns.record_of_student])[1]
        deviations = deviations.reshape(len(deviations), -1, len(changes)) * np.sqrt(residual_share)
        return Jackknife.of(changes[:, figures], np.einsum("pfg,peg->fe", deviations, deviations, dtype=float))

    def flag_effects(self) -> np.ndarray:
        """By item and figure: with the item flagged, less with it not."""
        factors = np.where(self.flagged[:, None, None], self.probabilities, 1 / self.probabilities)
        return self._changes(np.arange(len(factors)), factors)[0] * np.where(self.flagged, -1, 1)[:, None]
