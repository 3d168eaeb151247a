"""One domain under one choice of item parameters: its latent regressions, its scale and its link errors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.linalg import block_diag

from bayesirt.errors import FitError
from bayesirt.inference.estimate import Estimate
from bayesirt.inference.link_error import jackknife_covariance, jackknife_groups, without_each_group
from bayesirt.inference.ml import coefficients_of, linearised, record_outcomes
from bayesirt.inference.optimise import Freedom, Maximum, maximise
from bayesirt.likelihood.logits import SLOPE
from bayesirt.likelihood.threads import in_threads
from bayesirt.model.figures import Figures
from bayesirt.model.hierarchy import Hierarchy
from bayesirt.model.problem import Problem
from bayesirt.model.regression import Variable, read_variables
from bayesirt.model.scale import PointScale
from bayesirt.spec.factors import Spec
from bayesirt.spec.options import Options
from bayesirt.spec.trend import SPREAD, TrendSpec
from bayesirt.trend.drift import drifting_hierarchy
from bayesirt.trend.figures import SEPARATOR, MeanTrends, SpreadTrends, TrendFigures, TrendSample
from bayesirt.trend.panel import CYCLE, Panel, cycle_variable
from bayesirt.trend.scaling import Scalings, mean_slope


@dataclass(frozen=True, eq=False)
class Linked:
    """Hierarchical fits estimate their own items, and take only their unit from the international joint calibration."""

    scalings: Scalings
    scaling: TrendSpec
    options: Options

    @property
    def panel(self) -> Panel:
        return self.scalings.panel

    @cached_property
    def tables(self) -> np.ndarray:
        """An item without parameters, such as one given only in a special booklet, gets slope 0 and tells nothing."""
        parameters = "national" if self.scaling.parameters == "national" else "international"
        return np.nan_to_num(self.scalings.tables(parameters, self.scaling.link))

    def covariates(self, adjustment: str) -> list[Variable]:
        return read_variables(self.panel.data, self.panel.settings.covariates) if adjustment == "conditional" else []

    def problem(self, adjustment: str, unit: float) -> Problem:
        panel, data = self.panel, self.panel.data
        if adjustment == SPREAD:
            cycle = cycle_variable(data, is_group=True)
            groups = read_variables(data, (), data.settings.groups)
            within = [
                replace(one, values=np.where(one.values == "", "", cycle.values + SEPARATOR + one.values))
                for one in groups
            ]
            sample = TrendSample(
                panel.version, [cycle, *within, panel.booklets], self.options, partial(SpreadTrends, unit=unit)
            )
        else:
            covariates = self.covariates(adjustment)
            figures = partial(MeanTrends, unit=unit, covariates=covariates)
            sample = TrendSample(
                panel.version, [cycle_variable(data), *covariates, panel.booklets], self.options, figures
            )
        unflagged = np.zeros(panel.version.answers.shape, bool)
        if self.scaling.parameters == "hierarchical" and adjustment != SPREAD:
            return Problem(sample, Spec(model=panel.settings.model, dif="random"), unflagged)
        return Problem(sample, Spec(model=panel.settings.model, dif="none"), unflagged, self.tables)

    @cached_property
    def _latent(self) -> tuple[Problem, list[Maximum]]:
        """Each country's regression with an SD for each cycle, by ML."""
        problem = self.problem(SPREAD, 1.0)

        def fit(country: int) -> Maximum:
            likelihood = problem.likelihoods[country]
            freedom = Freedom.of(likelihood, np.zeros_like(problem.may_differ), True)
            start = np.append(self.tables[country], np.zeros(likelihood.terms.shape[1]))
            return maximise(likelihood, start, freedom, grid_factor=self.options.grid_factor)

        return problem, in_threads(fit, range(len(self.tables)))

    @property
    def latent_fits(self) -> list[Maximum]:
        return self._latent[1]

    @property
    def _levels(self) -> Figures:
        figures = self._latent[0].figures
        assert isinstance(figures, SpreadTrends)
        return figures.levels

    @cached_property
    def _first_cycle_scale(self) -> tuple[float, str]:
        fits = self.latent_fits
        levels, first = self._levels, self.panel.data.cycles[0]
        raw = levels.raw(coefficients_of(fits))
        own = np.flatnonzero([population.group == f"{CYCLE}={first}" for population in levels.populations])
        scale = PointScale.of(self.panel.data.select(cycle=first), self.options)
        if scale.share is None or len(own) != len(scale.share):
            raise FitError(f"Some country has no answers left in {first}, on which the scale is set.")
        return float(scale.line(raw[own], raw[own + len(levels.populations)])[1][0]), f"{scale.label} (set on {first})"

    @property
    def unit(self) -> float:
        """Points for a unit of ability."""
        return self._first_cycle_scale[0]

    @property
    def scale_label(self) -> str:
        return self._first_cycle_scale[1]

    @cached_property
    def _level_errors(self) -> tuple[list[np.ndarray], int]:
        """Each country's link covariance of the cycles' levels, and the fewest units that one rests on."""
        scalings, data = self.scalings, self.panel.data
        if self.scaling.parameters == "national" or len(data.countries) == 1:
            found = in_threads(
                lambda own: scalings.drift_covariance(*own), zip(data.countries, scalings.national, strict=True)
            )
            units = mean_slope([one.table for one in scalings.national])
            return [own * (unit / units.mean()) ** 2 for (own, _), unit in zip(found, units, strict=True)], min(
                count for _, count in found
            )
        # With international parameters, a country's DIF on any item that only one cycle gave enters its trend.
        fits = self.latent_fits
        group, never = jackknife_groups(self.panel.version), np.zeros(len(self.panel.cycle_of), bool)
        left_out = np.hstack(
            in_threads(lambda fit: without_each_group(fit.likelihood, fit.at.point, group, never), fits)
        )
        levels = self._levels
        means = levels.raw(left_out)
        by_cycle = np.zeros((len(fits), len(means), len(data.cycles)))
        names = [f"{CYCLE}={cycle}" for cycle in data.cycles]
        for place, population in enumerate(levels.populations):
            if population.group in names:
                by_cycle[population.country, :, names.index(population.group)] = means[:, place]
        # Parameters calibrated cycle by cycle absorb the drift that all countries share, so it is added.
        shared = (
            scalings.drift_covariance("all countries", scalings.international)[0]
            if self.scaling.link == "linear"
            else 0
        )
        return [jackknife_covariance(own) + shared for own in by_cycle], len(
            set(self.panel.version.units[0][self.panel.is_link])
        )

    def add_link_error(self, estimate: Estimate, figures: MeanTrends) -> None:
        """The jackknife's, or the published value where the study gives one."""
        covariances, units = self._level_errors
        blocks, published = [], False
        for projection, covariance in zip(figures.projections, covariances, strict=True):
            block = self.unit**2 * projection.on_levels @ covariance @ projection.on_levels.T
            for place, (parameter, *span) in enumerate(label.split(SEPARATOR) for label in projection.labels):
                value = self.panel.settings.published_link_error(self.panel.data.domains[0], *span)
                if parameter == "mean" and value is not None:
                    block[place] = block[:, place] = 0
                    block[place, place], published = value**2, True
            blocks.append(block)
        estimate.link_variance = block_diag(*blocks)
        estimate.other_variance = estimate.other_variance + estimate.link_variance
        if not published:
            estimate.diagnostics["link_units"] = max(units, 2)

    def record(self, estimate: Estimate) -> None:
        """Add the outcomes of the ML fits that an estimate rests on."""
        regressions = {
            f"the regression of {name}": fit
            for name, fit in zip(self.panel.data.countries, self.latent_fits, strict=True)
        }
        record_outcomes(estimate, dict(sorted(self.scalings.fits.items())) | regressions, self.panel.version.item_names)

    def by_latent_regression(
        self, adjustment: str, method: str, rng: np.random.Generator
    ) -> tuple[TrendFigures, Estimate]:
        """Trends read off the regression: a posterior, or for `ml` the maximum with an SD for each cycle."""
        problem = self.problem(adjustment, self.unit)
        if method == "ml":
            return problem.sample.figures, bare_estimate(*linearised(problem, self.latent_fits))  # type: ignore[return-value]
        from bayesirt.inference.bayes import Posterior  # PyMC takes seconds to import, and ML does not need it

        hierarchy = Hierarchy(problem) if problem.tables is not None else drifting_hierarchy(problem, self.panel)
        estimate = Posterior(hierarchy).estimate(method, rng, self_check=True, brief=True)
        if problem.tables is None:
            # This model's unit of ability is the countries' typical residual SD; the calibration's sets the points.
            estimate.rescale(float(estimate.items[0, :, SLOPE].mean() / mean_slope(self.scalings.international.table)))
        return problem.sample.figures, estimate  # type: ignore[return-value]


def bare_estimate(raw: np.ndarray, deviations: Sequence[tuple[np.ndarray, np.ndarray]]) -> Estimate:
    """An estimate of figures alone."""
    return Estimate(raw, list(deviations), np.empty(0), np.empty(0), [], [], {})
