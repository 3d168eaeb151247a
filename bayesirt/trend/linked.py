"""One domain under one choice of item parameters: its latent regressions, its scale and its link errors."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from bayesirt.errors import FitError
from bayesirt.inference.estimate import Estimate, summed
from bayesirt.inference.ml import coefficients_of, linearised, record_outcomes, through_items
from bayesirt.inference.optimise import Freedom, Maximum, maximise
from bayesirt.likelihood.threads import in_threads
from bayesirt.model.extreme import JOINED
from bayesirt.model.figures import Figures, derivative
from bayesirt.model.hierarchy import Hierarchy
from bayesirt.model.problem import Problem
from bayesirt.model.regression import Variable, read_variables, regression_notes
from bayesirt.model.scale import PointScale
from bayesirt.spec.factors import Spec
from bayesirt.spec.options import Options
from bayesirt.spec.trend import SPREAD, TrendSpec
from bayesirt.trend.drift import drifting_hierarchy
from bayesirt.trend.figures import Levels, MeanTrends, SpreadTrends, TrendFigures, TrendSample
from bayesirt.trend.labels import SEPARATOR
from bayesirt.trend.link_error import LinkErrors
from bayesirt.trend.panel import CYCLE, Panel, cycle_variable
from bayesirt.trend.scaling import ItemTables, Scalings, mean_slope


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
    def _item_tables(self) -> ItemTables:
        return self.scalings.tables(
            "national" if self.scaling.parameters == "national" else "international", self.scaling.link
        )

    @cached_property
    def tables(self) -> np.ndarray:
        """An item without parameters, such as one given only in a special booklet, gets slope 0 and tells nothing."""
        return np.nan_to_num(self._item_tables.values)

    def covariates(self, adjustment: str) -> list[Variable]:
        return read_variables(self.panel.data, self.panel.settings.covariates) if adjustment == "conditional" else []

    def problem(self, adjustment: str, unit: float) -> Problem:
        panel, data = self.panel, self.panel.data
        if adjustment == SPREAD:
            cycle = cycle_variable(data)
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
    def _levels(self) -> Levels:
        figures = self._latent[0].figures
        assert isinstance(figures, SpreadTrends)
        return figures.levels

    @cached_property
    def _raw_levels(self) -> np.ndarray:
        return self._levels.raw(coefficients_of(self.latent_fits))

    @cached_property
    def _scale(self) -> PointScale:
        return PointScale.of(self.panel.data.select(cycle=self.panel.data.cycles[0]), self.options)

    def _unit_of(self, raw: np.ndarray) -> np.ndarray:
        """Points for a unit of ability, from the levels' raw figures."""
        populations, first = self._levels.populations, self.panel.data.cycles[0]
        own = np.flatnonzero([population.group == f"{CYCLE}={first}" for population in populations])
        if self._scale.share is None or len(own) != len(self._scale.share):
            raise FitError(f"Some country has no answers left in {first}, on which the scale is set.")
        return self._scale.line(raw[..., own], raw[..., own + len(populations)])[1][..., 0]

    @cached_property
    def unit(self) -> float:
        """Points for a unit of ability."""
        return float(self._unit_of(self._raw_levels))

    @property
    def scale_label(self) -> str:
        return f"{self._scale.label} (set on {self.panel.data.cycles[0]})"

    def _maximum(self, figures: Figures) -> Estimate:
        """Some figures of the latent fits, with the items held."""
        figures.small_samples  # noqa: B018 - made here, and not by each thread that first needs them
        deviations = summed(
            (own.of_figures for own in linearised(figures, self.latent_fits)), figures.version.design.size
        )
        return Estimate(figures.raw(coefficients_of(self.latent_fits)), deviations)

    @cached_property
    def _scale_deviations(self) -> tuple[np.ndarray, np.ndarray]:
        """The levels' deviations through the item parameters, and those of the log of the unit."""
        raw = self._raw_levels
        by_items = through_items(self._levels, self.latent_fits, self._item_tables.deviations)
        # The official values' SD rises and falls with that of the same students here, and leaves the unit as it is.
        of_first_cycle = by_items if self._scale.official else by_items + self._maximum(self._levels).deviations
        return by_items, of_first_cycle @ derivative(self._unit_of, raw, np.eye(len(raw))) / self.unit

    def add_scale_error(self, estimate: Estimate, figures: TrendFigures) -> None:
        """Add the sampling error of what the regression held fixed: the item parameters, and the points for a logit."""
        by_items, log_unit = self._scale_deviations
        added = by_items @ figures.by_levels(self._levels, self._raw_levels) + np.outer(log_unit, estimate.raw)
        estimate.deviations = estimate.deviations + added

    @cached_property
    def link_errors(self) -> LinkErrors:
        return LinkErrors(self.scalings, self.scaling, self._levels, self.latent_fits)

    def record(self, estimate: Estimate) -> None:
        """Add the outcomes of the ML fits that an estimate rests on."""
        regressions = {
            f"the regression of {name}": fit
            for name, fit in zip(self.panel.data.countries, self.latent_fits, strict=True)
        }
        # Its other notes are of the cycle's groups, which add up to the cycle.
        notes = regression_notes(self._latent[0].sample.regressions, self.panel.data.countries)
        estimate.notes += [note for note in notes if JOINED in note]
        record_outcomes(estimate, dict(sorted(self.scalings.fits.items())) | regressions, self.panel.version.item_names)

    def by_latent_regression(
        self, adjustment: str, method: str, rng: np.random.Generator
    ) -> tuple[TrendFigures, Estimate]:
        """Trends read off the regression: a posterior, or for `ml` the maximum with an SD for each cycle."""
        problem = self.problem(adjustment, self.unit)
        if method == "ml":
            return problem.sample.figures, self._maximum(problem.figures)  # type: ignore[return-value]
        from bayesirt.inference.bayes import Posterior  # PyMC takes seconds to import, and ML does not need it

        hierarchy = Hierarchy(problem) if problem.tables is not None else drifting_hierarchy(problem, self.panel)
        estimate = Posterior(hierarchy).estimate(method, rng, self_check=True, brief=True)
        if problem.tables is None:
            # This model's unit of ability is the countries' typical residual SD; the calibration's sets the points.
            estimate.rescale(float(mean_slope(estimate.table) / mean_slope(self.scalings.international.table)))
        return problem.sample.figures, estimate  # type: ignore[return-value]
