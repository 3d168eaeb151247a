"""Fitting the trends that share one choice of item parameters."""

from collections.abc import Mapping

import xarray as xr

from bayesirt.data.assessment import Assessment, Part
from bayesirt.estimands.estimands import Estimands
from bayesirt.estimands.trends import MeanTrends, Trends
from bayesirt.inference.estimate import Outcome
from bayesirt.inference.seeds import generator
from bayesirt.inference.tree import figure_groups
from bayesirt.inference.trends.diagnostics import covariate_shifts, link_difficulty
from bayesirt.inference.trends.imputed import Imputed
from bayesirt.inference.trends.linked import Linked
from bayesirt.inference.trends.scalings import Scalings
from bayesirt.model.panel import Panel
from bayesirt.model.regression import country_notes
from bayesirt.spec.options import Options
from bayesirt.spec.specification import Spec, Target
from bayesirt.spec.trend import TrendSettings


class TrendFitter:
    """Keeps each domain's calibrations and plausible values. Its specifications differ from `spec` in `adjustment` alone.

    With `together`, which is the data of all `domains`, ML imputes them together.
    """

    def __init__(
        self,
        domains: Mapping[Part, Assessment],
        together: Assessment | None,
        settings: TrendSettings,
        options: Options,
        spec: Spec,
    ) -> None:
        self.domains, self.together, self.settings, self.options, self.spec = domains, together, settings, options, spec
        self._linked: dict[Part, Linked] = {}
        self._imputed: dict[Part | None, Imputed] = {}

    def linked(self, part: Part) -> Linked:
        if part not in self._linked:
            choices = self.spec.choices
            panel = Panel.of(
                self.domains[part], self.settings, link_items_only=choices.link_items_only, within=self.together
            )
            self._linked[part] = Linked(Scalings(panel, self.options.grid_factor), choices, self.options)
        return self._linked[part]

    def imputed(self, part: Part, seed: int) -> Imputed:
        parts, key = (list(self.domains), None) if self.together else ([part], part)
        if key not in self._imputed:
            # Marginal and conditional trends share their plausible values, so the seed names neither.
            rng = generator(seed, self.spec, f"plausible {key}", Target.SPREADS)
            self._imputed[key] = Imputed(self.together or self.domains[part], list(map(self.linked, parts)), rng)
        return self._imputed[key]

    def fit(self, part: Part, spec: Spec, target: Target, method: str, seed: int) -> xr.DataTree:
        """The trends in the mean, or with the target `SPREADS` those in the SD and in gaps."""
        linked, conditional = self.linked(part), spec.choices.is_conditional
        rng = generator(seed, spec, f"{method} {part}", target)
        trends: Trends
        if method == "ml" and target is Target.FIGURES:
            trends, estimands, estimate = self.imputed(part, seed).trends(linked, conditional=conditional)
        else:
            trends = linked.spread_trends() if target is Target.SPREADS else linked.mean_trends(conditional=conditional)
            estimands = Estimands([trends])
            estimate = linked.maximum(estimands) if method == "ml" else linked.posterior(estimands, method, rng)
        if not linked.is_hierarchical:
            estimate = linked.with_errors_of_items(estimate, trends)
        notes = list(linked.panel.responses.notes)
        if isinstance(trends, MeanTrends):
            by_country = [projection.regression.notes for projection in trends.projections]
            notes += country_notes(by_country, trends.sample.countries)
        outcome = Outcome(notes=tuple(notes)) + estimate.outcome + linked.outcome()
        attrs = spec.attributes | outcome.attributes(method, seed)
        attrs |= {
            "scale": linked.scale_label,
            "sampling_error": estimands.responses.data.design.label,
            "points_per_logit": linked.unit,
        }
        groups = figure_groups(estimands, self.options, estimate, rng, brief=True)
        return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs)} | groups)

    def facts(self, part: Part) -> dict[str, xr.Dataset]:
        """The tables that say why a domain's trends differ."""
        linked = self.linked(part)
        tables = {
            "link_difficulty": link_difficulty(linked.scalings),
            "covariate_shifts": covariate_shifts(linked.panel),
        }
        return {
            name: xr.Dataset.from_dataframe(table.reset_index(drop=True))
            for name, table in tables.items()
            if len(table)
        }
