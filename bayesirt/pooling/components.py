"""How much each factor, and each pair of factors, moves a figure: a two-way analysis of variance, as in Robitzsch (2022).

The estimates are regressed on contrasts that are orthonormal over all combinations of levels. A component's variance is
then the sum of its squared coefficients, whichever combinations were fitted: a factor that does nothing gets nothing,
even if `skip` ties it to one that does. Where the fits leave an interaction open, it is taken to be as small as they allow.
"""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.linalg import helmert, pinv

from bayesirt.estimands.empty import SET_BY_SCALE, Empty, in_words
from bayesirt.pooling.pool import Pool
from bayesirt.spec.fraction import FITS_A_COEFFICIENT

UNDETERMINED = "not determined: the specifications that would tell it were skipped, not sampled, or failed"
# With fewer residual degrees of freedom, a sample's errors were at times a third of the true ones.
LEAST_RESIDUAL_DF = 10
_ZERO = 1e-8


class Decomposition:
    """For the `planned` combinations of some factors' `levels`, of which a mask marks those that were `fitted`."""

    def __init__(
        self,
        levels: Mapping[str, Sequence[str]],
        planned: Sequence[Mapping[str, str]],
        fitted: np.ndarray,
        *,
        is_sample: bool = False,
    ) -> None:
        self.n_filled, self._is_sample = int((~fitted).sum()), is_sample
        contrasts = _contrasts(levels, planned)
        self.names = ["total", *(":".join(factors) for factors in contrasts)]
        design = np.hstack([np.ones((len(planned), 1)), *contrasts.values()])
        # The component of each column, by its number among the names. The intercept has the total's.
        self._component = np.repeat(np.arange(len(self.names)), [1, *(block.shape[1] for block in contrasts.values())])
        self._belongs = self._component == np.arange(len(self.names))[:, None]
        is_main = np.array([0, *map(len, contrasts)])[self._component] < 2
        main, interactions = design[fitted][:, is_main], design[fitted][:, ~is_main]
        if is_sample and len(planned) < FITS_A_COEFFICIENT * design.shape[1]:
            interactions = 0 * interactions

        # Least squares in two stages (Frisch and Waugh): interactions get only what main effects cannot explain.
        main_solver = _pseudoinverse(main)
        beyond_main = interactions - main @ (main_solver @ interactions)
        interaction_solver = _pseudoinverse(beyond_main)
        main_given_interactions = main_solver - main_solver @ interactions @ interaction_solver
        self._solver = np.vstack([main_given_interactions, interaction_solver])

        # Projections on the directions of the coefficients that the fits leave open.
        open_main = np.eye(main.shape[1]) - main_solver @ main
        open_interactions = np.eye(interactions.shape[1]) - interaction_solver @ beyond_main
        self.is_determined = self._determined(list(contrasts), is_main, open_main, open_interactions)
        can_be_filled = ~fitted & (np.abs(design[:, is_main] @ open_main).max(axis=1) < _ZERO)
        self._fitted, self._filling = design[fitted], design[can_be_filled]

    def _determined(
        self, effects: list[tuple[str, ...]], is_main: np.ndarray, open_main: np.ndarray, open_interactions: np.ndarray
    ) -> np.ndarray:
        """A main effect must be known whole. An interaction must be known in part, and confounded with no other."""
        is_determined: dict[tuple[str, ...], bool] = {}
        for number, factors in enumerate(effects, start=1):
            if len(factors) == 1:
                is_determined[factors] = np.abs(open_main[self._component[is_main] == number]).max() < _ZERO
                continue
            block = self._component[~is_main] == number
            is_partly_known = np.trace(open_interactions[np.ix_(block, block)]) < block.sum() - 0.5
            is_confounded = np.abs(open_interactions[np.ix_(block, ~block)]).max(initial=0) > _ZERO
            has_main_effects = all(is_determined[factor,] for factor in factors)
            is_determined[factors] = has_main_effects and is_partly_known and not is_confounded
        return np.array([True, *is_determined.values()])

    def variances(self, values: np.ndarray) -> np.ndarray:
        """Each component's, for each column of `values` by fit. The total is over the planned combinations."""
        coefficients = self._solver @ values
        variances = self._belongs @ coefficients**2
        variances[0] = np.vstack([values, self._filling @ coefficients]).var(axis=0)
        return np.where(self.is_determined[:, None], variances, np.nan)

    def fraction_variances(self, values: np.ndarray) -> np.ndarray:
        """The mean squared error that fitting only a sample leaves in the root of each of the `variances`.

        A root is the length of its coefficients, so it errs by no more than the length of their errors. Those come
        from what the regression leaves unexplained, as if the sample were random: White's (1980) variance, as HC2.
        """
        if not self._is_sample:
            return np.where(self.is_determined[:, None], 0 * values[0], np.nan)
        residuals = values - self._fitted @ (self._solver @ values)
        leverage = np.einsum("fc,cf->f", self._fitted, self._solver)
        residuals /= np.sqrt(np.maximum(1 - leverage, _ZERO))[:, None]
        errors = self._belongs @ self._solver**2 @ residuals**2
        # The total is a mean of squares. The part of them that depends on the residuals is what a sample can miss.
        centred = values - values.mean(axis=0)
        missed = centred**2 - (centred - residuals) ** 2
        errors[0] = missed.var(axis=0) / len(values) / np.maximum(4 * centred.var(axis=0), _ZERO)
        has_residuals = len(values) - round(leverage.sum()) >= LEAST_RESIDUAL_DF
        return np.where(self.is_determined[:, None] & has_residuals, errors, np.nan)


def _contrasts(
    levels: Mapping[str, Sequence[str]], planned: Sequence[Mapping[str, str]]
) -> dict[tuple[str, ...], np.ndarray]:
    """The columns of each main effect, then of each pair. Each has the mean square 1 over all combinations."""
    main = {}
    for factor, names in levels.items():
        if len(names) > 1:
            by_level = helmert(len(names)).T * np.sqrt(len(names))
            main[factor] = by_level[[names.index(cell[factor]) for cell in planned]]
    contrasts: dict[tuple[str, ...], np.ndarray] = {(factor,): columns for factor, columns in main.items()}
    for first, second in combinations(main, 2):
        contrasts[first, second] = (main[first][:, :, None] * main[second][:, None]).reshape(len(planned), -1)
    return contrasts


def _pseudoinverse(matrix: np.ndarray) -> np.ndarray:
    """With an absolute tolerance, since the whole of a matrix of residuals can be rounding."""
    return pinv(matrix, atol=1e-7, rtol=0) if matrix.size else matrix.T


def variance_components(decomposition: Decomposition, pool: Pool, name: str) -> list[pd.DataFrame]:
    """For each figure of a variable: root variance components on average and by country, raw and net of sampling noise.

    A country without estimates has none, and the average omits it.
    """
    countries, empty = list(pool.countries), pool.empty(name)
    estimate = np.where(np.isin(empty, SET_BY_SCALE), np.nan, pool.statistic(name, "estimate"))
    raw, by_fit = decomposition.variances(estimate), pool.deviations(name)
    of_fraction = decomposition.fraction_variances(estimate)
    # A component of the deviations, summed over the index, is what sampling alone adds to that of the estimates.
    chance = np.zeros_like(raw)
    for figure in np.flatnonzero(np.isfinite(estimate).all(axis=0)):
        deviations = np.array([of_fit[:, figure] for of_fit in by_fit], float)
        chance[:, figure] = decomposition.variances(deviations[:, deviations.any(axis=0)]).sum(axis=1)
    tables = []
    for figures in np.arange(len(empty)).reshape(len(countries), -1).T:
        reasons = np.append(empty[figures].min(), empty[figures])
        notes = np.array(in_words(np.where(reasons >= Empty.MATCHED, reasons, Empty.NOTHING)), object)
        table = pd.MultiIndex.from_product([["all", *countries], decomposition.names], names=["country", "component"])
        columns = {
            "srvc": _roots(raw[:, figures]),
            "srvc_net": _roots(raw[:, figures] - chance[:, figures]),
            "fraction_error": _roots(of_fraction[:, figures]),
            "n_filled": decomposition.n_filled,
            "note": np.where(decomposition.is_determined, notes[:, None], UNDETERMINED).ravel(),
        }
        tables.append(table.to_frame(index=False).assign(**columns))
    return tables


def _roots(variances: np.ndarray) -> np.ndarray:
    """From variances by component and country to one column: the root of their average first, then each country's."""
    average = pd.DataFrame(variances).mean(axis=1).to_numpy()
    return np.sqrt(np.maximum(np.vstack([average, variances.T]), 0)).ravel()
