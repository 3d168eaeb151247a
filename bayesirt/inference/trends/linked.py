"""One domain under one choice of item parameters: its latent regressions, its scale and its link errors."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from bayesirt.errors import FitError
from bayesirt.estimands.derivative import jacobian_at
from bayesirt.estimands.estimands import Estimands
from bayesirt.estimands.scale import PointScale
from bayesirt.estimands.trends import Levels, MeanTrends, SpreadTrends, Trends
from bayesirt.inference.errors.deviations import figure_deviations
from bayesirt.inference.estimate import Estimate, Outcome
from bayesirt.inference.ml.country_fit import coefficients_of, fit_country, linearised, through_items
from bayesirt.inference.ml.optimise import Maximum
from bayesirt.inference.ml.outcomes import outcome_of
from bayesirt.inference.trends.link_error import LinkErrors
from bayesirt.inference.trends.scalings import ItemTables, Scalings, mean_slope
from bayesirt.likelihood.threads import in_threads
from bayesirt.model.components.drift import drift
from bayesirt.model.hierarchy import Hierarchy
from bayesirt.model.panel import Panel, cycle_variable
from bayesirt.model.problem import Problem
from bayesirt.model.regression import Variable, country_notes, read_variables
from bayesirt.model.sample import Sample
from bayesirt.spec.factors import Choices
from bayesirt.spec.options import Options

# The largest R-hat decides when NUTS stops. A trend has few figures, so it passes at half a scaling's draws.
FIRST_DRAWS = 300


@dataclass(frozen=True, eq=False)
class Linked:
    """Hierarchical fits estimate their items, and take only their unit from the international joint calibration."""

    scalings: Scalings
    choices: Choices
    options: Options

    @property
    def panel(self) -> Panel:
        return self.scalings.panel

    @property
    def is_hierarchical(self) -> bool:
        return self.choices.item_parameters == "hierarchical"

    @cached_property
    def _item_tables(self) -> ItemTables:
        return self.scalings.tables(national=self.choices.item_parameters == "national", link=self.choices.link)

    @cached_property
    def tables(self) -> np.ndarray:
        """An item without parameters, such as one given only in a special booklet, gets slope 0 and tells nothing."""
        return np.nan_to_num(self._item_tables.values)

    def _sample(self, variables: list[Variable]) -> Sample:
        return Sample(self.panel.responses, [cycle_variable(self.panel.data), *variables, self.panel.booklets])

    def _problem(self, sample: Sample, *, items_held: bool) -> Problem:
        choices = Choices(model=self.panel.settings.model, dif="none" if items_held else "random")
        unflagged = np.zeros(sample.responses.answers.shape, bool)
        return Problem(sample, choices, self.options, unflagged, self.tables if items_held else None)

    @cached_property
    def levels(self) -> Levels:
        """Of the regression in which each cycle, and each group in it, has a mean and an SD."""
        data = self.panel.data
        groups = read_variables(data, (), data.settings.groups)
        return Levels(self._sample([replace(group, cycle_names=tuple(data.cycles)) for group in groups]))

    @cached_property
    def latent_fits(self) -> list[Maximum]:
        """That regression in each country, by ML."""
        likelihoods = self._problem(self.levels.sample, items_held=True).likelihoods
        return in_threads(partial(fit_country, grid_factor=self.options.grid_factor), likelihoods, self.tables)

    @cached_property
    def _level_values(self) -> np.ndarray:
        return self.levels.estimands.latent(coefficients_of(self.latent_fits))

    @cached_property
    def _scale(self) -> PointScale:
        return PointScale.of(self.panel.data.select(cycle=self.panel.data.cycles[0]), self.options)

    def _unit_of(self, values: np.ndarray) -> np.ndarray:
        """Points for a unit of ability, from values of the levels."""
        levels = self.levels
        first_cycle = np.flatnonzero(levels.is_whole_cycle & (levels.cycle == 0))
        if self._scale.share is None or len(first_cycle) != len(self._scale.share):
            raise FitError(
                f"Some country has no answers left in {self.panel.data.cycles[0]}, on which the scale is set."
            )
        _, unit = self._scale.line(values[..., first_cycle], values[..., levels.size + first_cycle])
        return unit[..., 0]

    @cached_property
    def unit(self) -> float:
        """Points for a unit of ability."""
        return float(self._unit_of(self._level_values))

    @property
    def scale_label(self) -> str:
        return f"{self._scale.label} (set on {self.panel.data.cycles[0]})"

    def spread_trends(self) -> SpreadTrends:
        return SpreadTrends(self.levels.sample, self.unit, self.levels)

    def mean_trends(self, *, conditional: bool) -> MeanTrends:
        covariates = read_variables(self.panel.data, self.panel.settings.covariates) if conditional else []
        return MeanTrends(self._sample(covariates), self.unit, covariates)

    def maximum(self, estimands: Estimands) -> Estimate:
        """Some figures of the latent fits, with the items held."""
        deviations = figure_deviations(linearised(estimands, self.latent_fits), estimands.responses.design.size)
        return Estimate(estimands.latent(coefficients_of(self.latent_fits)), deviations)

    def posterior(self, estimands: Estimands, method: str, rng: np.random.Generator) -> Estimate:
        """Of the estimands' regression, with the items held unless they are hierarchical."""
        from bayesirt.inference.bayes.posterior import (
            Posterior,  # PyMC takes seconds to import, and ML does not need it
        )

        problem = self._problem(estimands.sample, items_held=not self.is_hierarchical)
        further = [partial(drift, panel=self.panel)] if self.is_hierarchical else []
        posterior = Posterior(Hierarchy.of(problem, *further), estimands)
        estimate = posterior.estimate(method, rng, self_check=True, brief=True, first_draws=FIRST_DRAWS)
        if not self.is_hierarchical:
            return estimate
        # This model's unit of ability is the countries' typical residual SD; the calibration's sets the points.
        assert estimate.fitted
        calibrated = self.scalings.international.calibration.table
        return estimate.rescaled(float(mean_slope(estimate.fitted.table) / mean_slope(calibrated)))

    @cached_property
    def _scale_deviations(self) -> tuple[np.ndarray, np.ndarray]:
        """The levels' deviations through the item parameters, and those of the log of the unit."""
        by_items = through_items(self.levels.estimands, self.latent_fits, self._item_tables.deviations)
        # The official values' SD rises and falls with that of the same students here, and leaves the unit as it is.
        of_levels = by_items if self._scale.official else by_items + self.maximum(self.levels.estimands).deviations
        return by_items, of_levels @ jacobian_at(self._unit_of, self._level_values) / self.unit

    @cached_property
    def _link_errors(self) -> LinkErrors:
        return LinkErrors(self.scalings, self.choices.item_parameters == "national", self.levels, self.latent_fits)

    def with_errors_of_items(self, estimate: Estimate, trends: Trends) -> Estimate:
        """With the sampling error of what the regression held (the items, and the points for a logit), and link error."""
        by_items, log_unit = self._scale_deviations
        through_levels = by_items @ trends.by_levels(self.levels, self._level_values)
        deviations = estimate.deviations + (through_levels + np.outer(log_unit, estimate.latent))
        return self._link_errors.added_to(replace(estimate, deviations=deviations), trends)

    def outcome(self) -> Outcome:
        """Of the ML fits that have been made so far, on which an estimate rests."""
        countries = self.panel.data.countries
        regressions = {f"the regression of {name}": fit for name, fit in zip(countries, self.latent_fits, strict=True)}
        # The regressions' other notes are of the cycle's groups, which add up to the cycle.
        joined = country_notes([regression.joined for regression in self.levels.sample.regressions], countries)
        fits = dict(sorted(self.scalings.fits.items())) | regressions
        return Outcome(notes=tuple(joined)) + outcome_of(fits, self.panel.responses.item_names)
