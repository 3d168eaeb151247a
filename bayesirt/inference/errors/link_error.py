"""Link error, the error from the choice of items: a jackknife over units, less the sampling noise in it."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesirt.model.responses import ScoredResponses

MOST_GROUPS = 60


def jackknife_groups(responses: ScoredResponses) -> np.ndarray:
    """The group in which each item is left out: its unit, or every so many units if there are very many.

    Groups have the same numbers under every scoring.
    """
    return pd.factorize(responses.data.dataset["unit"].values)[0][responses.items] % MOST_GROUPS


class Jackknife(NamedTuple):
    """Some figures' `deviations` by group left out, and the part of their covariance that is students' sampling noise."""

    deviations: np.ndarray
    noise: np.ndarray

    @classmethod
    def of(cls, left_out: np.ndarray, noise: np.ndarray) -> "Jackknife":
        """From a row of estimates for each group, and the sum of the sampling covariances of the rows' changes.

        With G groups the variance is (G - 1) / G times the sum of squares about the rows' mean.
        """
        share = 1 - 1 / len(left_out)
        return cls((left_out - left_out.mean(axis=0)) * np.sqrt(share), noise * share)

    def mapped(self, matrix: np.ndarray) -> "Jackknife":
        """Of linear functions of the figures, one a row."""
        return Jackknife(self.deviations @ matrix.T, matrix @ self.noise @ matrix.T)

    def net(self) -> np.ndarray:
        """The deviations, shrunk so that each figure's sum of squares loses its noise. The SE holds that already."""
        gross = np.square(self.deviations).sum(axis=0)
        return self.deviations * np.sqrt(np.clip(1 - self.noise.diagonal() / np.maximum(gross, 1e-300), 0, 1))
