"""How a trend's calibration would move in each replicate, or with some items unlinked."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesirt.errors import FitError, listing
from bayesirt.inference.errors.deviations import Deviations
from bayesirt.inference.ml.calibration import Calibration, score_deviations
from bayesirt.inference.ml.optimise import FreeParameters, maximise
from bayesirt.likelihood.logits import SLOPE
from bayesirt.model.regression import Regression, Use

# A replicate is followed for this share of its way, so that whatever is computed from it stays linear.
REPLICATE_STEP = 1e-4


class Untied(NamedTuple):
    """The likelihood about its maximum, with every `active` entry of its vector as a separate parameter.

    `tie` sums entries into the calibration's free parameters.
    """

    active: np.ndarray
    information: np.ndarray
    gradient: np.ndarray
    score_deviations: Deviations
    tie: np.ndarray


class Replicated(NamedTuple):
    """A calibration's item table, and its population's mean and SD: first the estimate, then each replicate's."""

    table: np.ndarray
    mean: np.ndarray
    sd: np.ndarray


@dataclass(frozen=True, eq=False)
class CycleCalibration:
    """A calibration whose populations are those of a `regression` on the cycle and the booklet."""

    calibration: Calibration
    regression: Regression

    @property
    def seen(self) -> np.ndarray:
        return self.calibration.sample.seen

    @cached_property
    def _untied(self) -> Untied:
        fit = self.calibration.fit
        likelihood, layout = fit.likelihood, fit.likelihood.layout
        active = np.ones(likelihood.vector.size, bool)
        active_items = likelihood.view(active).items
        active_items[:] = layout.used & self.seen[:, None]
        active_items[:, SLOPE] &= not layout.common_slope
        at = likelihood.evaluate(fit.at.parameters, by_record=True)
        information, _, scores = likelihood.curvature(at, np.where(active, np.cumsum(active) - 1, -1))
        tie = fit.laid_out(np.eye(len(fit.inverse)))[active]
        return Untied(active, information, at.gradient[active], score_deviations(self.calibration.sample, scores), tie)

    def replicated(self, places: np.ndarray, anchors: np.ndarray | None = None) -> Replicated:
        """By one Newton step at each of its countries' `places` on the design's index. `anchors` are replicated likewise."""
        fit, untied, deviations = self.calibration.fit, self._untied, self._untied.score_deviations
        anchors_change = np.zeros((1 + len(places), fit.likelihood.vector.size))
        if anchors is not None:
            fit.likelihood.view(anchors_change).items[:] = np.nan_to_num(anchors - anchors[0])
        score = -anchors_change[:, untied.active] @ untied.information
        score[1 + np.searchsorted(places, deviations.places)] += REPLICATE_STEP * deviations.values
        newton_step = score @ untied.tie @ fit.laid_out(fit.inverse).T
        moved = fit.likelihood.view(fit.at.parameters + anchors_change + newton_step)
        table = np.where(self.seen[:, None], moved.items, np.nan)
        return Replicated(table, moved.for_mean[:, 0], np.exp(moved.for_sd[:, 0]))

    def unlinked_by_refits(self, groups: list[np.ndarray], grid_factor: float = 1.0) -> np.ndarray:
        """The calibration's vector with each group of columns given separate parameters, a row each."""
        fit, responses, vectors = self.calibration.fit, self.calibration.sample.responses, []
        for loose in groups:
            same = np.where(loose, np.arange(len(loose)), responses.first_column)
            free = FreeParameters.of(fit.likelihood, fit.free.column >= 0, same)
            refit = maximise(fit.likelihood, fit.at.parameters, free, grid_factor=grid_factor, scores=False)
            if not refit.converged:
                raise FitError(
                    f"The link error's refit without {listing(responses.item_names[loose])} did not converge."
                )
            vectors.append(refit.at.parameters)
        return np.array(vectors)

    def unlinked_by_one_step(self, groups: list[np.ndarray], figures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same for some linear `figures` of the vector, a row each, and their changes' summed sampling covariance.

        With the loosened entries u beside the free parameters v, u moves by (H_uu - H_uv H_vv^-1 H_vu)^-1 times its
        score, and v by -H_vv^-1 H_vu times that. This is close to the refit only if no slope moves.
        """
        fit, untied = self.calibration.fit, self._untied
        untied_deviations = untied.score_deviations.values
        cross, tied_deviations = untied.information @ untied.tie, untied_deviations @ untied.tie
        by_free = fit.laid_out(np.eye(len(fit.inverse))).T @ figures.T
        values, noise = [], np.zeros((len(figures),) * 2)
        for columns in groups:
            loose = np.zeros(fit.likelihood.vector.size, bool)
            fit.likelihood.view(loose).items[columns] = True
            loose = loose[untied.active]
            follows = cross[loose] @ fit.inverse
            information = untied.information[np.ix_(loose, loose)] - follows @ cross[loose].T
            response = -np.linalg.pinv(information, rcond=1e-8) @ follows @ by_free
            values.append(figures @ fit.at.parameters + untied.gradient[loose] @ response)
            deviations = (untied_deviations[:, loose] - tied_deviations @ follows.T) @ response
            noise += deviations.T @ deviations
        return np.array(values), noise

    def cycle_effects(self, cycles: list[str]) -> np.ndarray:
        """The matrix from its vector to each cycle's mean, and then log SD, less the first cycle's."""
        regression, vector = self.regression, self.calibration.fit.likelihood.vector
        regressor_sd = dict(zip(regression.regressors, regression.regressor_sd, strict=True))
        effects = np.zeros((2, len(cycles), vector.size))
        for rows, regressors, index in (
            (effects[0], regression.regressors, vector.index.for_mean),
            (effects[1], regression.sd_regressors, vector.index.for_sd),
        ):
            for regressor, entry in zip(regressors, index[1:], strict=True):
                if regressor.use is Use.CYCLE:
                    rows[cycles.index(regressor.level), entry] = 1 / regressor_sd[regressor]
        return effects.reshape(-1, vector.size)
