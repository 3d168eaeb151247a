"""The calibration of items by marginal maximum likelihood (Bock and Aitkin, 1981), for scalings and trends alike."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesirt.inference.errors.deviations import Deviations, summed
from bayesirt.inference.ml.optimise import CATEGORY_BOUND, FreeParameters, Maximum, maximise
from bayesirt.likelihood.logits import SLOPE, ItemLayout
from bayesirt.likelihood.threads import in_threads
from bayesirt.model.calibration_sample import CalibrationSample
from bayesirt.model.problem import starting_items


@dataclass(frozen=True, eq=False)
class Calibration:
    """`deviations` are those of the item table's entries on the design's index, if they were asked for."""

    sample: CalibrationSample
    fit: Maximum
    deviations: np.ndarray

    @cached_property
    def table(self) -> np.ndarray:
        """NaN for the items that nobody in the sample answered."""
        return np.where(self.sample.seen[:, None], self.fit.estimates.items, np.nan)

    @property
    def populations(self) -> np.ndarray:
        """Each population's mean and log SD."""
        estimates = self.fit.estimates
        return np.column_stack([self.sample.for_mean @ estimates.for_mean, self.sample.for_sd @ estimates.for_sd])


def calibrate(
    sample: CalibrationSample,
    layout: ItemLayout,
    anchors: np.ndarray | None = None,
    *,
    unit_slope: bool = False,
    category_bound: float = CATEGORY_BOUND,
    grid_factor: float = 1.0,
    with_deviations: bool = False,
) -> Calibration:
    """Estimate the items that have no `anchors`, and the populations. An item's columns in several cycles are tied.

    Without anchors the populations' means average 0, and so do their log SDs unless a `unit_slope` of 1 sets the unit.
    """
    anchors = np.full(layout.used.shape, np.nan) if anchors is None else anchors
    likelihood, is_anchored = sample.likelihood(layout), not np.isnan(anchors).all()
    is_free = np.ones(likelihood.vector.size, bool)
    free = likelihood.view(is_free)
    free.items[:] = layout.used & sample.seen[:, None] & np.isnan(anchors)
    free.items[:, SLOPE] &= not unit_slope
    free.for_mean[0] = is_anchored
    free.for_sd[0] = is_anchored or unit_slope
    same = sample.responses.first_column
    parameters = FreeParameters.of(likelihood, is_free, same, category_bound)
    start = likelihood.vector.join(starting_items(layout, sample.responses.mean_score[same], anchors))
    fit = maximise(likelihood, start, parameters, grid_factor=grid_factor, scores=with_deviations)
    slopes = fit.estimates.items[:, SLOPE]
    if slopes.sum() < 0 and not is_anchored:
        # The mirror image fits as well and reverses every ranking.
        likelihood.view(start).items[:, SLOPE] = -slopes
        fit = maximise(likelihood, start, parameters, grid_factor=grid_factor, scores=with_deviations)
    if not with_deviations:
        return Calibration(sample, fit, np.empty(0))
    # One Newton step: each replicate's change in the score, times H^-1.
    by_score = fit.laid_out(fit.inverse)[likelihood.vector.index.items.ravel()]
    places, of_scores = score_deviations(sample, fit.curvature.scores)
    deviations = summed([(places, of_scores @ by_score.T)], sample.responses.design.size)
    without_scores = replace(fit, curvature=fit.curvature._replace(scores=np.empty(0)))
    return Calibration(sample, without_scores, deviations)


def score_deviations(sample: CalibrationSample, scores: np.ndarray) -> Deviations:
    """The deviations of the weighted sum of each record's `scores`."""
    responses, record = sample.responses, sample.patterns.record_of_student
    country = responses.country[sample.rows]

    def of_country(number: int) -> tuple[np.ndarray, np.ndarray]:
        students = np.flatnonzero(country == number)
        return responses.deviations(sample.rows[students], scores[record[students]], sample.weight[students])

    places, values = zip(*in_threads(of_country, np.unique(country)), strict=True)
    return Deviations(np.concatenate(places), np.vstack(values, dtype=float))
