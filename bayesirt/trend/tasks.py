"""The pieces of a trend run. Each holds the fits that share one choice of item parameters."""

from dataclasses import dataclass
from functools import cache

import xarray as xr

from bayesirt.data.assessment import Assessment, Part
from bayesirt.inference.fitter import generator
from bayesirt.inference.tree import figure_groups
from bayesirt.model.regression import regression_notes
from bayesirt.multiverse.store import FACTS, Key
from bayesirt.multiverse.tasks import Outcome, attempt_each
from bayesirt.spec.options import Options
from bayesirt.spec.trend import SPREAD, TrendSettings
from bayesirt.trend.diagnostics import covariate_shifts, link_difficulty
from bayesirt.trend.figures import MeanTrends
from bayesirt.trend.linked import Linked
from bayesirt.trend.panel import Panel
from bayesirt.trend.plausible import Imputed
from bayesirt.trend.scaling import Scalings


@dataclass(frozen=True, eq=False)
class TrendJob:
    """`data` has every domain; `domains` has each one that can have a trend."""

    data: Assessment
    domains: dict[Part, Assessment]
    settings: TrendSettings
    options: Options
    seed: int
    stored: bool

    @property
    def joint(self) -> bool:
        """Whether the domains are imputed together, which needs them all in every country and cycle."""
        samples = {
            frozenset(zip(own.dataset["country"].values, own.dataset["cycle"].values, strict=True))
            for own in (self.data, *self.domains.values())
        }
        return self.settings.joint_domains and len(self.domains) > 1 and len(samples) == 1


def perform(job: TrendJob, keys: list[Key], threads: int = 1) -> list[Outcome]:
    """The keys share their method and their item parameters."""
    scaling, method, joint = keys[0].spec.scaling, keys[0].method, job.joint

    @cache
    def linked(part: Part) -> Linked:
        panel = Panel.of(job.domains[part], job.settings, scaling.items, job.data if joint and method == "ml" else None)
        return Linked(Scalings(panel, job.options.grid_factor), scaling, job.options)

    @cache
    def imputed(part: Part | None) -> Imputed:
        rng = generator(job.seed, scaling, f"plausible {part}")
        return (
            Imputed(job.domains[part], [linked(part)], rng)
            if part
            else Imputed(job.data, [*map(linked, job.domains)], rng)
        )

    def fit(key: Key) -> xr.DataTree:
        own, adjustment, rng = (
            linked(key.part),
            key.spec.adjustment,
            generator(job.seed, key.spec, f"{method} {key.part}"),
        )
        if method == FACTS:
            tables = {"link_difficulty": link_difficulty(own.scalings), "covariate_shifts": covariate_shifts(own.panel)}
            groups = {
                name: xr.Dataset.from_dataframe(table.reset_index(drop=True))
                for name, table in tables.items()
                if len(table)
            }
            return xr.DataTree.from_dict({"/": xr.Dataset(attrs={"converged": 1}), **groups})
        by_plausible_values = method == "ml" and adjustment != SPREAD
        figures, estimate = (
            imputed(None if joint else key.part).trends(own, adjustment)
            if by_plausible_values
            else own.by_latent_regression(adjustment, method, rng)
        )
        notes = list(own.panel.version.notes)
        if scaling.parameters != "hierarchical":
            own.add_scale_error(estimate, figures)
            own.link_errors.add_to(estimate, figures)
        if isinstance(figures, MeanTrends):
            regressions = [projection.regression for projection in figures.projections]
            notes += regression_notes(regressions, figures.version.data.countries)
        own.record(estimate)
        attrs = key.spec.levels | estimate.attributes(method, job.seed, notes)
        attrs |= {
            "scale": own.scale_label,
            "sampling_error": figures.version.data.design.label,
            "points_per_logit": own.unit,
        }
        return xr.DataTree.from_dict(
            {"/": xr.Dataset(attrs=attrs)} | figure_groups(figures, job.options, estimate, rng, brief=True)
        )

    return attempt_each(fit, keys, threads, stored=job.stored)
