"""The ML counterpart of `random` and `robust` DIF: national calibrations, linked by Haberman's method."""

from typing import NamedTuple

import numpy as np

from bayesirt.data.links import unlinked
from bayesirt.errors import FitError, listing
from bayesirt.inference.estimate import CountryDeviations, Estimate, country_deviations, summed
from bayesirt.inference.item_links import LEAST_SLOPE, ItemLinks
from bayesirt.inference.link_error import Jackknife, jackknife_groups
from bayesirt.inference.ml import (
    Calibration,
    coefficients_of,
    described,
    dif_errors,
    fit_countries,
    responses,
    student_scores,
)
from bayesirt.inference.optimise import Freedom, Maximum, maximise
from bayesirt.likelihood.logits import DIFFICULTY, SLOPE
from bayesirt.likelihood.threads import in_threads
from bayesirt.model.figures import derivative
from bayesirt.model.problem import Problem

# The DIF SD assumed in weighting cells: well-measured ones weigh alike, as in Haberman's method, and thin ones less.
TYPICAL_DIF = 0.2
CAUCHY_WIDTH = 1.7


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

    def solve(self, robust: bool, own_only: bool) -> tuple[np.ndarray, np.ndarray]:
        """Country effects, and their derivative by each value (effect, country, item), or by the country's own."""
        effects, residuals = self._fit(self.precision)
        curvature = self.precision
        for _ in range(200 if robust else 0):
            width = CAUCHY_WIDTH * max(1.4826 * np.median(np.abs(residuals[self.precision > 0])), 0.1)
            square, last = (residuals / width) ** 2, effects
            effects, residuals = self._fit(self.precision / (1 + square))
            curvature = self.precision * np.maximum(1 - square, 0.01) / (1 + square) ** 2
            if np.abs(effects - last).max() < 1e-7:
                break
        inverse, share = self._influence(curvature)
        if own_only:
            return effects, curvature * self.loading * (inverse.diagonal()[:, None] - inverse @ share)
        return effects, curvature * self.loading * (inverse[:, :, None] - (inverse @ share)[:, None])


def national_calibrations(problem: Problem, calibration: Calibration) -> list[Maximum]:
    """Each country's own items, with its population held where the invariant model puts it. Shapes stay shared."""
    invariant, layout = fit_countries(problem, calibration), problem.layout
    free = problem.may_differ.copy()
    free[:, 2 : len(layout.named)] = False

    def fit(country: int) -> Maximum:
        likelihood = invariant[country].likelihood
        terms = np.ones(likelihood.terms.shape[1], bool)
        terms[[0, likelihood.mean_terms]] = False, layout.curve.common_slope
        freedom = Freedom.of(likelihood, free & (problem.version.answers[country, :, None] > 0), terms)
        return maximise(likelihood, invariant[country].at.point, freedom, grid_factor=problem.options.grid_factor)

    return in_threads(fit, range(len(invariant)))


class _Link:
    """Slopes give each country's log unit, and intercepts its origin: theta = origin + unit x national theta."""

    def __init__(self, problem: Problem, estimate: Estimate, fits: list[Maximum]) -> None:
        self.problem, self.fits, self.national = problem, fits, coefficients_of(fits)
        slope, departure = estimate.items[0, :, SLOPE], estimate.dif[0]
        error = np.array([fit.likelihood.split(fit.spread(np.sqrt(fit.inverse.diagonal())))[0] for fit in fits])
        self.slopes = np.maximum(slope + departure[..., SLOPE], LEAST_SLOPE)
        anchored = problem.is_fixed
        usable = error[..., DIFFICULTY] > 0
        by_intercept = usable / (TYPICAL_DIF**2 + error[..., DIFFICULTY] ** 2)
        self.tables = {DIFFICULTY: TwoWay(departure[..., DIFFICULTY], by_intercept, -slope, anchored)}
        if not problem.spec.curve.common_slope:
            base = np.maximum(slope, LEAST_SLOPE)
            usable = usable & (error[..., SLOPE] > 0) & (slope > LEAST_SLOPE)
            by_slope = usable / (TYPICAL_DIF**2 + (error[..., SLOPE] / base) ** 2)
            self.tables[SLOPE] = TwoWay(np.log(self.slopes / base), by_slope, np.ones(len(slope)), anchored)
        if len(lost := unlinked(usable)):
            raise FitError(
                f"No item with usable national parameters links {listing(problem.countries[lost])} to the rest."
            )

    def solve(self, kept: np.ndarray | bool = True, *, own_only: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Log units and origins (kind, country), and their derivatives by the slope or intercept of each cell."""
        links = np.zeros((2, len(self.fits)))
        derivatives = np.zeros((*(links.shape[:1] if own_only else links.shape), *self.slopes.shape))
        for kind, table in self.tables.items():
            links[kind], derivatives[kind] = table._replace(precision=table.precision * kept).solve(
                self.problem.spec.dif == "robust", own_only
            )
        derivatives[SLOPE] /= self.slopes
        return links, derivatives

    def coefficients(self, links: np.ndarray, national: np.ndarray) -> np.ndarray:
        """National coefficients on the common scale; both arguments may have leading axes."""
        shape = np.broadcast_shapes(links.shape[:-2], national.shape[:-1])
        linked = np.broadcast_to(national, (*shape, national.shape[-1])).copy()
        for country, (start, fit) in enumerate(zip(self.problem.figures.starts, self.fits, strict=False)):
            cut = start + fit.likelihood.mean_terms
            linked[..., start:cut] *= np.exp(links[..., SLOPE, country, None])
            linked[..., start] += links[..., DIFFICULTY, country]
            linked[..., cut] += links[..., SLOPE, country]
        return linked

    def responses(self, derivatives: np.ndarray, country: int) -> np.ndarray:
        """The links' derivatives by one country's free parameters (kind, ..., parameter)."""
        fit = self.fits[country]
        column = fit.likelihood.split(fit.freedom.column)[0]
        chosen = derivatives[..., country, :]
        result = np.zeros((*chosen.shape[:-1], len(fit.inverse) + 1))
        for kind in self.tables:
            result[kind][..., column[:, kind]] = chosen[kind]
        return result[..., :-1]


def linked_estimate(problem: Problem, calibration: Calibration) -> Estimate:
    """Linked national calibrations, with sampling deviations and the link error of a jackknife over units."""
    fits, figures = national_calibrations(problem, calibration), problem.figures
    estimate = described(problem, calibration, fits, np.empty(0), np.empty(0))
    link = _Link(problem, estimate, fits)
    links, derivatives = link.solve()
    coefficients = link.coefficients(links, link.national)
    estimate.raw = figures.raw(coefficients)
    nudges = np.eye(links.size).reshape(-1, *links.shape)
    by_link = derivative(lambda moved: figures.raw(link.coefficients(moved, link.national)), links, nudges)
    units = derivative(lambda moved: link.coefficients(links, moved), link.national, np.ones_like(link.national))
    direct = responses(figures, fits, figures.jacobian(coefficients) * units)

    def deviations(country: int) -> tuple[CountryDeviations, np.ndarray]:
        """Of the figures, and of the links."""
        fit = fits[country]
        of_links = fit.inverse @ link.responses(derivatives, country).reshape(links.size, -1).T
        response = direct[country] + of_links @ by_link
        sampled = country_deviations(figures, country, student_scores(fit), response, coefficients)
        return sampled, sampled.scores @ of_links

    sampled, of_links = zip(*in_threads(deviations, range(len(fits))), strict=True)
    size = problem.version.design.size
    estimate.deviations = summed((own.of_figures for own in sampled), size)
    line = summed(zip((own.places for own in sampled), of_links, strict=True), size).reshape(size, *links.shape)
    for country, fit in enumerate(fits):
        origin, log_unit = line[:, DIFFICULTY, country], line[:, SLOPE, country]
        estimate.dif[1, country] = dif_errors(fit, sampled[country], calibration, origin, log_unit)

    group, item_links = jackknife_groups(problem.version), ItemLinks.of(problem, calibration.table)
    if not item_links.can_leave_out:
        raise FitError("A link error needs at least two units of items that tie each country to the rest.")
    left_out, moved = zip(*(link.solve(group != one, own_only=True) for one in np.unique(group)), strict=True)
    noise, moves = np.zeros(links.shape), np.stack(moved, axis=1) - np.einsum("kcci->kci", derivatives)[:, None]
    for country, fit in enumerate(fits):
        changes = link.responses(moves, country) @ (sampled[country].scores @ fit.inverse).T
        noise[:, country] = np.square(changes).sum(axis=(1, 2))
    net = Jackknife.of(np.reshape(left_out, (len(left_out), -1)), np.diag(noise.ravel())).net() @ by_link
    estimate.other_variance = estimate.link_variance = net.T @ net
    estimate.link_df = item_links.degrees_of_freedom[figures.country_of]
    estimate.diagnostics["link_units"] = len(left_out)
    slopes = estimate.items[0, :, SLOPE] + estimate.dif[0, ..., SLOPE]
    on_common_scale = slopes * np.exp(-links[SLOPE, :, None])
    seen = problem.version.answers > 0
    estimate.dif[0, ..., SLOPE] += (on_common_scale - slopes) * seen
    estimate.dif[0, ..., DIFFICULTY] += on_common_scale * links[DIFFICULTY, :, None] * seen
    return estimate
