"""One country's trends in the mean, as contrasts of a regression on the cycle and the covariates."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from bayesirt.estimands.trend_labels import TrendLabel, TrendPart
from bayesirt.model.panel import cycle_variable
from bayesirt.model.regression import Regression, Regressor, Use, Variable
from bayesirt.model.responses import ScoredResponses


def cycle_contrasts(
    cycles: Sequence[str], present: np.ndarray, parameter: str, part: TrendPart = TrendPart.TREND
) -> dict[TrendLabel, np.ndarray]:
    """Weights on the cycles' levels, for each pair of the cycles that are `present`."""
    levels = np.eye(len(cycles))
    return {
        TrendLabel(parameter, cycles[earlier], cycles[later], part): levels[later] - levels[earlier]
        for earlier, later in combinations(present, 2)
    }


def smoothed_contrast(cycles: Sequence[str], present: np.ndarray) -> dict[TrendLabel, np.ndarray]:
    """From three cycles on, the weights for the rise of a least-squares line: its slope times the whole period."""
    if len(present) < 3:
        return {}
    years = pd.to_numeric(pd.Series(cycles), errors="coerce").to_numpy()
    time = (present if np.isnan(years).any() else years[present]).astype(float)
    time -= time.mean()
    weights = np.zeros(len(cycles))
    weights[present] = np.ptp(time) * time / (time @ time)
    return {TrendLabel("smoothed mean", cycles[present[0]], cycles[present[-1]]): weights}


class Projection:
    """The weighted least-squares regression of an outcome: a plausible value, or the latent regression's prediction.

    Booklets and schools are never among these terms, so what they add to a student's score stays in it.
    A figure is sum over cycles of contrast x (sum over its chosen terms of the term's mean in the cycle x coefficient).
    """

    def __init__(self, responses: ScoredResponses, country: int, covariates: Sequence[Variable]) -> None:
        rows, cycles = responses.rows[country], responses.data.cycles
        students, self.weight, self.cycle = responses.students[rows], responses.weight[rows], responses.cycle[rows]
        self.regression = Regression.of([cycle_variable(responses.data), *covariates], students, self.weight)
        self.terms = self.regression.for_mean
        self.hat = np.linalg.solve((self.terms.T * self.weight) @ self.terms, self.terms.T)
        cycle_weight = np.maximum(np.bincount(self.cycle, self.weight, len(cycles)), 1e-300)
        self.shares = np.eye(len(cycles))[self.cycle] / cycle_weight
        self.means = (self.shares.T * self.weight) @ self.terms

        figures = _figures(self.regression.regressors, cycles, np.unique(self.cycle))
        self.labels = list(figures)
        self.contrasts = np.reshape([contrast for contrast, _ in figures.values()], (-1, len(cycles)))
        self.chosen = np.reshape([terms for _, terms in figures.values()], (-1, self.terms.shape[1]))
        self.loadings = self.contrasts @ self.means * self.chosen
        self.lacks_covariate = np.zeros(len(self.labels), bool)
        for covariate in covariates:
            is_known = np.bincount(self.cycle, covariate.is_known[students], len(cycles)) > 0
            self.lacks_covariate |= is_known.any() & self.contrasts[:, ~is_known].any(axis=1)

    def __call__(self, outcome: np.ndarray) -> np.ndarray:
        """The figures, for an outcome by student (first axis)."""
        return self.loadings @ ((self.hat * self.weight) @ outcome)

    def influence(self, outcome: np.ndarray) -> np.ndarray:
        """Each student's influence on each figure, through the coefficients and through the terms' means."""
        coefficients = (self.hat * self.weight) @ outcome
        residual = outcome - self.terms @ coefficients
        through_coefficients = (self.loadings @ self.hat).T * residual[:, None]
        centred_terms = self.terms - self.means[self.cycle]
        through_means = centred_terms @ (self.chosen * coefficients).T * (self.shares @ self.contrasts.T)
        return through_coefficients + through_means

    @property
    def on_levels(self) -> np.ndarray:
        """How each figure moves with an error in the cycles' levels: covariates' parts do not."""
        is_trend = np.array([label.part is TrendPart.TREND for label in self.labels], bool)
        return self.contrasts * is_trend[:, None]


def _figures(
    regressors: Sequence[Regressor], cycles: Sequence[str], present: np.ndarray
) -> dict[TrendLabel, tuple[np.ndarray, np.ndarray]]:
    """Each figure's weights on the cycles, and its sign on each term, the intercept first."""
    terms_of: dict[tuple[str, TrendPart], np.ndarray] = {}
    for column, regressor in enumerate(regressors, start=1):
        if regressor.use is Use.CYCLE:
            key, sign = ("mean", TrendPart.TREND), 1
        else:
            # A covariate's part is what holding it constant adds to the marginal trend.
            key, sign = (regressor.variable, TrendPart.MISSING if regressor.is_missing else TrendPart.OBSERVED), -1
        terms_of.setdefault(key, np.zeros(1 + len(regressors)))[column] = sign
    figures: dict[TrendLabel, tuple[np.ndarray, np.ndarray]] = {}
    for (parameter, part), terms in terms_of.items():
        contrasts = cycle_contrasts(cycles, present, parameter, part)
        if part is TrendPart.TREND:
            contrasts |= smoothed_contrast(cycles, present)
        figures |= {label: (contrast, terms) for label, contrast in contrasts.items()}
    return figures
