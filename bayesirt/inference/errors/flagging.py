"""Flags: the fit from which they come, and what their being estimated adds to a figure's errors.

A cell whose RMSD is near the cutoff is flagged in some samples and not in others, and the country's figures jump with
it. With p = Phi(z) its chance of a flag, the jump's variance is p (1 - p). The part phi(z)^2 of that is linear in the
RMSD, and so has deviations by replicate; the rest is uncorrelated with everything else.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import ndtr

from bayesirt.inference.errors.item_links import ItemLinks
from bayesirt.inference.errors.link_error import MOST_GROUPS, jackknife_groups
from bayesirt.inference.errors.sensitivity import Sensitivity
from bayesirt.inference.item_fit import item_fit, rmsd_derivatives
from bayesirt.inference.ml.optimise import Maximum
from bayesirt.likelihood.threads import in_threads
from bayesirt.model.problem import Problem
from bayesirt.spec.factors import LEAST_ANSWERS

# The density of RMSDs at the cutoff is smoothed over this share of the cutoff.
BANDWIDTH = 1 / 3


class FlagNoise(NamedTuple):
    """For one country and some figures.

    `deviations` lie at `places`, and `rest` is the covariance that they miss. `gain` is the figures' change, through
    flags that come and go, for a unit of link error in the flagging fit's mean (first row) and log SD.
    """

    places: np.ndarray
    deviations: np.ndarray
    rest: np.ndarray
    gain: np.ndarray


def _normal_density(z: np.ndarray) -> np.ndarray:
    return np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)


class RmsdErrors(NamedTuple):
    """One country's RMSDs, for all items of the data: deviations at its `places`, and derivatives by its scale."""

    places: np.ndarray
    deviations: np.ndarray
    by_scale: np.ndarray

    def distance(self, items: np.ndarray, rmsd: np.ndarray, cutoff: float) -> tuple[np.ndarray, np.ndarray]:
        """How far some `items`' RMSDs lie above the cutoff, in their SEs; and those SEs."""
        se = np.maximum(np.linalg.norm(self.deviations[:, items], axis=0), 1e-9)
        return np.where(rmsd > 0, (rmsd - cutoff) / se, -np.inf), se

    def noise(self, items: np.ndarray, rmsd: np.ndarray, cutoff: float, jumps: np.ndarray) -> FlagNoise:
        """`jumps` are the effects of flagging each of the `items` (a row each) on some figures."""
        deviations, jumps = self.deviations[:, items], jumps * (rmsd > 0)[:, None]
        z, se = self.distance(items, rmsd, cutoff)
        density, chance = _normal_density(z), ndtr(z)
        rest = (jumps.T * np.maximum(chance * (1 - chance) - density**2, 0)) @ jumps
        crowding = _normal_density((rmsd / cutoff - 1) / BANDWIDTH) / (BANDWIDTH * cutoff)
        gain = self.by_scale[:, items] * crowding @ jumps
        return FlagNoise(self.places, deviations * (density / se) @ jumps, rest, gain)


@dataclass(frozen=True, eq=False)
class Flags:
    """Each country's fit with no DIF and no regressors, to all answers."""

    problem: Problem
    fits: list[Maximum]

    @cached_property
    def item_fit(self) -> xr.Dataset:
        return item_fit(
            self.problem, [fit.at.parameters for fit in self.fits], [fit.likelihood.nodes for fit in self.fits]
        )

    def rmsd(self, items: np.ndarray) -> np.ndarray:
        """By country and each of some items of the data. It is 0 where chance alone would pass a cutoff."""
        by_item = np.zeros((len(self.fits), len(self.problem.responses.data.items)))
        enough = self.item_fit["answers"].values >= LEAST_ANSWERS
        by_item[:, self.problem.responses.items] = np.where(enough, self.item_fit["rmsd"].values, 0)
        return by_item[:, items]

    def variance(self, items: np.ndarray, cutoff: float) -> np.ndarray:
        """Of each cell's flag between samples, by country and each of some items of the data."""
        countries = zip(self.errors, self.rmsd(items), strict=True)
        chance = ndtr([errors.distance(items, rmsd, cutoff)[0] for errors, rmsd in countries])
        return chance * (1 - chance)

    @cached_property
    def errors(self) -> list[RmsdErrors]:
        responses = self.problem.responses

        def errors(country: int) -> RmsdErrors:
            fit, rows = self.fits[country], responses.rows[country]
            by_record, by_population, by_scale = rmsd_derivatives(fit.likelihood, fit.at.parameters)
            influence = by_record[fit.likelihood.patterns.record_of_student]
            influence += fit.student_scores @ fit.inverse @ by_population
            places, deviations = responses.deviations(rows, influence)
            to_all_items = np.eye(len(responses.data.items))[responses.items]
            return RmsdErrors(places, deviations @ to_all_items, by_scale @ to_all_items)

        return in_threads(errors, range(len(self.fits)))

    @cached_property
    def link(self) -> np.ndarray:
        """This fit's link error with the items held, and following; by country, group's number, and mean or log SD."""
        problem, link = self.problem, np.zeros((2, len(self.fits), MOST_GROUPS, 2))
        links = ItemLinks.of(problem, self.fits[0].estimates.items)
        group, residual_share = jackknife_groups(problem.responses), links.residual_share

        def jackknife(country: int) -> np.ndarray:
            fit, unflagged = self.fits[country], problem.flagged[country]
            sensitivity = Sensitivity(
                problem.responses, country, fit.likelihood, fit.at.parameters, unflagged, np.eye(2)
            )
            return sensitivity.jackknife(group, residual_share=residual_share[country]).net()

        if links.can_leave_out:
            held = np.array(in_threads(jackknife, range(len(self.fits))))
            link[:, :, np.unique(group)] = held, links.carried(held, common_slope=problem.layout.common_slope)
        return link
