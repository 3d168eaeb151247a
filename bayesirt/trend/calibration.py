"""One calibration of a panel's items, and how it would move in each replicate or with some items unlinked."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesirt.errors import FitError, listing
from bayesirt.inference.estimate import summed
from bayesirt.inference.optimise import Freedom, Maximum, maximise
from bayesirt.likelihood.logits import SLOPE
from bayesirt.model.regression import Regression
from bayesirt.trend.panel import Panel

# A replicate is followed for this share of its way, so that whatever is computed from it stays linear.
REPLICATE_STEP = 1e-4


class Untied(NamedTuple):
    """The likelihood about its maximum, with every `active` entry of its vector as a parameter of its own.

    `totals` are the deviations of the scores, and `tie` sums entries into the calibration's free parameters.
    """

    active: np.ndarray
    information: np.ndarray
    gradient: np.ndarray
    totals: np.ndarray
    tie: np.ndarray


class Replicated(NamedTuple):
    """A calibration's item table, and its population's mean and SD: first the estimate, then each replicate's."""

    table: np.ndarray
    mean: np.ndarray
    sd: np.ndarray


@dataclass(frozen=True, eq=False)
class Calibration:
    """Of some `rows` of a panel with their `weight`. `seen` marks the columns that they inform."""

    panel: Panel
    rows: np.ndarray
    weight: np.ndarray
    regression: Regression
    seen: np.ndarray
    fit: Maximum

    @property
    def table(self) -> np.ndarray:
        return np.where(self.seen[:, None], self.fit.likelihood.split(self.fit.at.point)[0], np.nan)

    @cached_property
    def _untied(self) -> Untied:
        likelihood, version, layout = self.fit.likelihood, self.panel.version, self.panel.layout
        entries = layout.used & self.seen[:, None]
        entries[:, SLOPE] &= not layout.curve.common_slope
        active = np.append(entries, np.ones(likelihood.terms.shape[1], bool))
        at = likelihood.evaluate(self.fit.at.point, by_record=True)
        information, _, scores = likelihood.curvature(at, np.where(active, np.cumsum(active) - 1, -1))
        record, country = likelihood.patterns.record_of_student, version.country[self.rows]
        totals = (
            version.deviations(self.rows[own], scores[record[own]], self.weight[own])
            for own in (np.flatnonzero(country == place) for place in np.unique(country))
        )
        tie = self.fit.spread(np.eye(len(self.fit.inverse)))[active]
        return Untied(active, information, at.gradient[active], summed(totals, version.design.size), tie)

    def replicated(self, places: np.ndarray, anchors: np.ndarray | None = None) -> Replicated:
        """By one Newton step at each of some `places` of the design's index. `anchors` are replicated likewise."""
        fit, untied, size = self.fit, self._untied, self.panel.layout.used.size
        change = np.zeros((1 + len(places), len(fit.at.point)))
        if anchors is not None:
            change[:, :size] = np.nan_to_num(anchors - anchors[0]).reshape(len(change), size)
        score = -change[:, untied.active] @ untied.information
        score[1:] += REPLICATE_STEP * untied.totals[places]
        points = fit.at.point + change + score @ untied.tie @ fit.spread(fit.inverse).T
        table = np.where(self.seen[:, None], points[:, :size].reshape(-1, *self.panel.layout.used.shape), np.nan)
        return Replicated(table, points[:, size], np.exp(points[:, size + fit.likelihood.mean_terms]))

    def unlinked_by_refits(self, groups: list[np.ndarray], grid_factor: float = 1.0) -> np.ndarray:
        """The calibration's vector with each group of columns given parameters of its own."""
        fit, points = self.fit, []
        items, terms = fit.likelihood.split(fit.freedom.column >= 0)
        for loose in groups:
            same = np.where(loose, np.arange(len(loose)), self.panel.first_column)
            freedom = Freedom.of(fit.likelihood, items, terms, same)
            refit = maximise(fit.likelihood, fit.at.point, freedom, grid_factor=grid_factor, scores=False)
            if not refit.converged:
                raise FitError(
                    f"The link error's refit without {listing(self.panel.version.item_names[loose])} did not converge."
                )
            points.append(refit.at.point)
        return np.array(points)

    def unlinked_by_one_step(self, groups: list[np.ndarray], figures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same for some linear `figures` of the coefficients, a row each, and their changes' summed sampling covariance.

        The one Newton step is close to the refit only if no slope moves.
        """
        fit, untied = self.fit, self._untied
        cross, totals = untied.information @ untied.tie, untied.totals @ untied.tie
        by_free = fit.spread(np.eye(len(fit.inverse))).T @ figures.T
        values, noise = [], np.zeros((len(figures),) * 2)
        for columns in groups:
            loose = np.zeros(len(fit.at.point), bool)
            fit.likelihood.split(loose)[0][columns] = True
            loose = loose[untied.active]
            follows = cross[loose] @ fit.inverse
            information = untied.information[np.ix_(loose, loose)] - follows @ cross[loose].T
            response = -np.linalg.pinv(information, rcond=1e-8) @ follows @ by_free
            values.append(figures @ fit.at.point + untied.gradient[loose] @ response)
            deviations = (untied.totals[:, loose] - totals @ follows.T) @ response
            noise += deviations.T @ deviations
        return np.array(values), noise
