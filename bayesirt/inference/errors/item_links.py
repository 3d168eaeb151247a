"""How items tie countries together, and so how far a change in one country's fit carries once the items follow it.

To first order a cell's answers measure its country's level less its item's difficulty, with a weight w. With the free
items' difficulties profiled out, the levels have the information N, a sum of one part N_g for each group of items.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesirt.inference.errors.link_error import jackknife_groups
from bayesirt.likelihood.logits import SLOPE
from bayesirt.model.problem import Problem

# An item with a flatter curve than this still links.
LEAST_SLOPE = 0.1


@dataclass(frozen=True, eq=False)
class ItemLinks:
    """`weight` is by country and item, and `members` marks each jackknife group's items."""

    weight: np.ndarray
    is_fixed: np.ndarray
    members: np.ndarray

    @classmethod
    def of(cls, problem: Problem, table: np.ndarray) -> "ItemLinks":
        """A flagged cell has separate parameters, and so no weight."""
        responses, group = problem.responses, jackknife_groups(problem.responses)
        answered = responses.answers * ~problem.flagged / np.bincount(responses.country)[:, None]
        # An answer's information about ability grows with the square of the slope.
        information = responses.top_score * np.maximum(np.abs(table[:, SLOPE]), LEAST_SLOPE) ** 2
        return cls(answered * information, problem.is_fixed, group == np.unique(group)[:, None])

    @cached_property
    def _share(self) -> np.ndarray:
        """How far an item's difficulty follows each country."""
        return self.weight / np.maximum(self.weight.sum(axis=0), 1e-300) * ~self.is_fixed

    @cached_property
    def _by_group(self) -> np.ndarray:
        """The weights' sums, by group and country."""
        return self.members @ self.weight.T

    def _information(self, items: np.ndarray | slice) -> np.ndarray:
        weight = self.weight[:, items]
        return np.diag(weight.sum(axis=1)) - weight @ self._share[:, items].T

    @cached_property
    def _root(self) -> np.ndarray:
        """R with R R' = N^-1. Without fixed items N leaves a common shift open, and the levels' weighted mean holds it."""
        total = self.weight.sum(axis=1)
        common = 0 if self.is_fixed.any() else np.outer(total, total) / total.sum()
        return np.linalg.inv(np.linalg.cholesky(self._information(np.s_[:]) + common)).T

    @cached_property
    def _leverages(self) -> tuple[np.ndarray, np.ndarray]:
        """For each group, the eigenvalues and eigenvectors of R' N_g R: the share of a link that rests on it."""
        parts = np.array([self._information(items) for items in self.members])
        return np.linalg.eigh(self._root.T @ parts @ self._root)

    @property
    def can_leave_out(self) -> bool:
        """Whether there is something to link to, and no link rests on one group alone."""
        is_alone = len(self.weight) == 1 and not self.is_fixed.any()
        return not is_alone and self._leverages[0].max() < 1 - 1e-8

    @property
    def magnification(self) -> np.ndarray:
        """A country's change once the items follow, over that with the items held. It is 1 if all take the same."""
        return np.square(self._root).sum(axis=1) * self.weight.sum(axis=1)

    @property
    def residual_share(self) -> np.ndarray:
        """By country and group: the share of the answers' sampling variance that fitted items leave in the residuals."""
        return (self.weight * (1 - self._share)) @ self.members.T / np.maximum(self._by_group.T, 1e-300)

    def carried(self, deviations: np.ndarray, *, common_slope: bool) -> np.ndarray:
        """From jackknife deviations with the items held to those with the items following.

        Both are by country, group, and mean or log SD. The step for a group's score is R (I - R' N_g R)^-1/2 R', which
        is CR2 with the groups as clusters. A common slope links the SDs through every item, and no item follows them.
        """
        rest = self._by_group.sum(axis=0) - self._by_group
        scores = rest[..., None] * deviations.swapaxes(0, 1) / np.sqrt(1 - 1 / len(self.members))
        leverage, directions = self._leverages
        along = directions.mT @ (self._root.T @ scores) / np.sqrt(1 - leverage[..., None])
        carried = (self._root @ (directions @ along)).swapaxes(0, 1)
        return np.where([True, not common_slope], carried, deviations)

    @property
    def degrees_of_freedom(self) -> np.ndarray:
        """For each country: Satterthwaite's number of groups that its link rests on, less one."""
        inverse = self._root @ self._root.T
        # By country, country with the DIF, and group: what a DIF of 1 on the whole group does to the first one's level.
        followed = [inverse @ self._share[:, items] @ self.weight[:, items].T for items in self.members]
        influence = inverse[..., None] * self._by_group.T - np.stack(followed, axis=-1)
        variances = [np.square(influence).sum(axis=1)]
        if self.is_fixed.any():
            variances.append(np.square(influence.sum(axis=1)))  # drift that all countries share
        groups = [variance.sum(axis=1) ** 2 / np.square(variance).sum(axis=1) for variance in variances]
        return np.maximum(np.min(groups, axis=0) - 1, 1)
