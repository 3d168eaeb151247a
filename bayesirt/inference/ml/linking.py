"""The ML counterpart of `random` and `robust` DIF: national calibrations, linked by Haberman's (2009) method."""

from typing import NamedTuple

import numpy as np

from bayesirt.data.links import unlinked
from bayesirt.errors import FitError, listing
from bayesirt.estimands.derivative import derivative
from bayesirt.estimands.estimands import Estimands
from bayesirt.inference.errors.deviations import CountryDeviations, country_deviations, figure_deviations, summed
from bayesirt.inference.errors.item_links import LEAST_SLOPE, ItemLinks
from bayesirt.inference.errors.link_error import Jackknife, jackknife_groups
from bayesirt.inference.estimate import Estimate, HeldLinkError, Outcome
from bayesirt.inference.ml.calibration import Calibration
from bayesirt.inference.ml.country_fit import coefficients_of, newton_responses
from bayesirt.inference.ml.optimise import FreeParameters, Maximum, maximise
from bayesirt.inference.ml.two_step import departures, dif_errors, fit_countries, fitted, item_estimates, ml_outcome
from bayesirt.likelihood.logits import DIFFICULTY, SLOPE
from bayesirt.likelihood.threads import in_threads
from bayesirt.model.problem import Problem

# The DIF SD assumed in weighting cells: well-measured ones weigh alike, as in Haberman's method, and thin ones less.
TYPICAL_DIF = 0.2
# `robust` reweights a residual r by 1 / (1 + (r / width)^2), with the width so many robust SDs (1.4826 median |r|).
CAUCHY_WIDTH, SD_A_MEDIAN = 1.7, 1.4826


class TwoWay(NamedTuple):
    """`values[g, i]` = item effect + `loading[i]` x country effect + DIF. Anchored items' effects are 0."""

    values: np.ndarray
    precision: np.ndarray
    loading: np.ndarray
    anchored: np.ndarray

    def _influence(self, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With the item effects profiled out: the inverse of the countries' normal equations, and each cell's share."""
        totals = weight.sum(axis=0)
        share = np.divide(weight, totals, out=np.zeros_like(weight), where=~self.anchored & (np.abs(totals) > 1e-9))
        loaded = weight * self.loading**2
        return np.linalg.pinv(np.diag(loaded.sum(axis=1)) - loaded @ share.T, rcond=1e-10, hermitian=True), share

    def _fit(self, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inverse, share = self._influence(weight)
        centred = self.values - (share * self.values).sum(axis=0)
        effects = inverse @ (weight * centred @ self.loading)
        rest = self.values - np.outer(effects, self.loading)
        return effects, (rest - (share * rest).sum(axis=0)) * np.sqrt(self.precision)

    def solve(self, robust: bool, diagonal: bool) -> tuple[np.ndarray, np.ndarray]:
        """Country effects, and their derivative by each value (effect, country, item), or on the `diagonal` by the country's alone."""
        effects, residuals = self._fit(self.precision)
        curvature = self.precision
        for _ in range(200 if robust else 0):
            width = CAUCHY_WIDTH * max(SD_A_MEDIAN * np.median(np.abs(residuals[self.precision > 0])), 0.1)
            square, last = (residuals / width) ** 2, effects
            effects, residuals = self._fit(self.precision / (1 + square))
            curvature = self.precision * np.maximum(1 - square, 0.01) / (1 + square) ** 2
            if np.abs(effects - last).max() < 1e-7:
                break
        inverse, share = self._influence(curvature)
        if diagonal:
            return effects, curvature * self.loading * (inverse.diagonal()[:, None] - inverse @ share)
        return effects, curvature * self.loading * (inverse[:, :, None] - (inverse @ share)[:, None])


def national_calibrations(problem: Problem, calibration: Calibration) -> list[Maximum]:
    """Each country's items, with its population held where the invariant model puts it. Shapes stay shared."""
    layout, may_differ = problem.layout, problem.may_differ.copy()
    may_differ[:, layout.shape_columns] = False

    def fit(invariant: Maximum, answers: np.ndarray) -> Maximum:
        likelihood = invariant.likelihood
        is_free = np.ones(likelihood.vector.size, bool)
        free = likelihood.view(is_free)
        free.items[:] = may_differ & (answers[:, None] > 0)
        free.for_mean[0], free.for_sd[0] = False, layout.common_slope
        parameters = FreeParameters.of(likelihood, is_free)
        return maximise(likelihood, invariant.at.parameters, parameters, grid_factor=problem.options.grid_factor)

    return in_threads(fit, fit_countries(problem, calibration), problem.responses.answers)


class _Link:
    """Slopes give each country's log unit, and intercepts its origin: theta = origin + unit x national theta.

    `links` are by kind, which is SLOPE for the log unit and DIFFICULTY for the origin, and country.
    """

    def __init__(self, problem: Problem, calibration: Calibration, fits: list[Maximum]) -> None:
        self.problem, self.fits, self.national = problem, fits, coefficients_of(fits)
        slope, departure = calibration.table[:, SLOPE], departures(fits, calibration)
        error = np.array([fit.standard_errors.items for fit in fits])
        self.slopes = np.maximum(slope + departure[..., SLOPE], LEAST_SLOPE)
        usable = error[..., DIFFICULTY] > 0
        precision = usable / (TYPICAL_DIF**2 + error[..., DIFFICULTY] ** 2)
        # national d = d - a x origin + DIF
        self.tables = {DIFFICULTY: TwoWay(departure[..., DIFFICULTY], precision, -slope, problem.is_fixed)}
        if not problem.layout.common_slope:
            international = np.maximum(slope, LEAST_SLOPE)
            usable = usable & (error[..., SLOPE] > 0) & (slope > LEAST_SLOPE)
            precision = usable / (TYPICAL_DIF**2 + (error[..., SLOPE] / international) ** 2)
            # log national a = log a + log unit + DIF
            log_ratio = np.log(self.slopes / international)
            self.tables[SLOPE] = TwoWay(log_ratio, precision, np.ones(len(slope)), problem.is_fixed)
        if len(lost := unlinked(usable)):
            raise FitError(
                f"No item with usable national parameters links {listing(problem.countries[lost])} to the rest."
            )

    def solve(self, kept: np.ndarray | bool = True, *, diagonal: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The links by the `kept` items, and their derivatives by the slope or intercept of each cell."""
        links = np.zeros((2, len(self.fits)))
        derivatives = np.zeros((*(links.shape[:1] if diagonal else links.shape), *self.slopes.shape))
        for kind, table in self.tables.items():
            of_kept = table._replace(precision=table.precision * kept)
            links[kind], derivatives[kind] = of_kept.solve(self.problem.choices.dif == "robust", diagonal)
        derivatives[SLOPE] /= self.slopes
        return links, derivatives

    def coefficients(self, links: np.ndarray, national: np.ndarray) -> np.ndarray:
        """National coefficients on the common scale; both arguments may have leading axes."""
        shape = np.broadcast_shapes(links.shape[:-2], national.shape[:-1])
        linked = np.broadcast_to(national, (*shape, national.shape[-1])).copy()
        for country, index in enumerate(self.problem.sample.coefficient_index):
            linked[..., index.for_mean] *= np.exp(links[..., SLOPE, country, None])
            linked[..., index.for_mean[0]] += links[..., DIFFICULTY, country]
            linked[..., index.for_sd[0]] += links[..., SLOPE, country]
        return linked

    def by_parameter(self, derivatives: np.ndarray, country: int) -> np.ndarray:
        """The links' derivatives by one country's free parameters (kind, ..., parameter)."""
        fit = self.fits[country]
        column = fit.likelihood.view(fit.free.column).items
        by_cell = derivatives[..., country, :]
        # Fixed parameters fall into a last column, which is dropped.
        by_parameter = np.zeros((*by_cell.shape[:-1], len(fit.inverse) + 1))
        for kind in self.tables:
            by_parameter[kind][..., column[:, kind]] = by_cell[kind]
        return by_parameter[..., :-1]

    def jackknife(self, derivatives: np.ndarray, sampled: list[CountryDeviations]) -> Jackknife:
        """Of the links, end to end, with each unit of items left out in turn."""
        group = jackknife_groups(self.problem.responses)
        solutions = [self.solve(group != left_out, diagonal=True) for left_out in np.unique(group)]
        without_group, their_derivatives = zip(*solutions, strict=True)
        # Leaving a group out changes how a country's sampling error reaches its link: that part of the change is noise.
        change = np.stack(their_derivatives, axis=1) - np.einsum("kcci->kci", derivatives)[:, None]
        noise = np.zeros((2, len(self.fits)))
        for country, fit in enumerate(self.fits):
            deviations = self.by_parameter(change, country) @ (sampled[country].scores @ fit.inverse).T
            noise[:, country] = np.square(deviations).sum(axis=(1, 2))
        return Jackknife.of(np.reshape(without_group, (len(solutions), -1)), np.diag(noise.ravel()))


def linked_estimate(problem: Problem, estimands: Estimands, calibration: Calibration) -> Estimate:
    """Linked national calibrations, with sampling deviations and the link error of a jackknife over units."""
    fits, size = national_calibrations(problem, calibration), problem.responses.design.size
    link = _Link(problem, calibration, fits)
    links, derivatives = link.solve()
    coefficients = link.coefficients(links, link.national)

    # A country's scores reach the figures through its coefficients, and through every country's link.
    nudges = np.eye(links.size).reshape(-1, *links.shape)
    by_link = derivative(lambda moved: estimands.latent(link.coefficients(moved, link.national)), links, nudges)
    units = derivative(lambda moved: link.coefficients(links, moved), link.national, np.ones_like(link.national))
    direct = newton_responses(estimands, fits, estimands.jacobian(coefficients) * units)
    links_by_score = [
        fit.inverse @ link.by_parameter(derivatives, country).reshape(links.size, -1).T
        for country, fit in enumerate(fits)
    ]
    sampled = country_deviations(
        estimands,
        coefficients,
        lambda country: fits[country].student_scores,
        lambda country: direct[country] + links_by_score[country] @ by_link,
    )
    by_country = [(each.places, each.scores @ by_score) for each, by_score in zip(sampled, links_by_score, strict=True)]
    link_deviations = summed(by_country, size).reshape(size, *links.shape)
    dif_se = []
    for country, fit in enumerate(fits):
        origin, log_unit = link_deviations[:, DIFFICULTY, country], link_deviations[:, SLOPE, country]
        dif_se.append(dif_errors(fit, sampled[country], calibration, origin, log_unit))

    item_links = ItemLinks.of(problem, calibration.table)
    if not item_links.can_leave_out:
        raise FitError("A link error needs at least two units of items that tie each country to the rest.")
    by_unit = link.jackknife(derivatives, sampled).net() @ by_link
    return Estimate(
        estimands.latent(coefficients),
        figure_deviations(sampled, size),
        ml_outcome(problem, calibration, fits) + Outcome({"link_units": len(by_unit)}),
        item_estimates(calibration, _linked_departures(problem, calibration, fits, links), np.array(dif_se)),
        fitted(calibration, fits),
        link=HeldLinkError(by_unit.T @ by_unit, item_links.degrees_of_freedom[estimands.country_of]),
    )


def _linked_departures(
    problem: Problem, calibration: Calibration, fits: list[Maximum], links: np.ndarray
) -> np.ndarray:
    """The national items on the common scale, less the international ones."""
    dif, seen = departures(fits, calibration), problem.responses.answers > 0
    national_slope = calibration.table[:, SLOPE] + dif[..., SLOPE]
    linked_slope = national_slope * np.exp(-links[SLOPE, :, None])
    dif[..., SLOPE] += (linked_slope - national_slope) * seen
    dif[..., DIFFICULTY] += linked_slope * links[DIFFICULTY, :, None] * seen
    return dif
