"""The link error of trends: how each cycle's mean and log SD would move with other items, carried to the figures."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from bayesirt.inference.estimate import Estimate
from bayesirt.inference.link_error import Jackknife, jackknife_groups
from bayesirt.inference.ml import coefficients_of
from bayesirt.inference.optimise import Maximum
from bayesirt.inference.sensitivity import Sensitivity
from bayesirt.likelihood.threads import in_threads
from bayesirt.spec.trend import TrendSpec
from bayesirt.trend.figures import Levels, TrendFigures
from bayesirt.trend.labels import MISSING, OBSERVED, SEPARATOR
from bayesirt.trend.scaling import Scalings, mean_slope


@dataclass(frozen=True, eq=False)
class LinkErrors:
    """`fits` are the countries' latent regressions, which give the `levels`.

    Every jackknife here is of one country's cycles: all their means, then all their log SDs.
    """

    scalings: Scalings
    scaling: TrendSpec
    levels: Levels
    fits: Sequence[Maximum]

    @cached_property
    def _coefficients(self) -> np.ndarray:
        return coefficients_of(self.fits)

    def _without_each_unit(self) -> list[Jackknife]:
        """With the item parameters held, the misfit of any item that only one cycle gave enters the trend."""
        levels, version = self.levels, self.scalings.panel.version
        jacobians = np.hsplit(levels.jacobian(self._coefficients), levels.starts[1:-1])
        unflagged = np.zeros(len(version.items), bool)

        def jackknife(country: int) -> Jackknife:
            fit, jacobian = self.fits[country], levels.of_cycles[country] @ jacobians[country]
            sensitivity = Sensitivity(version, country, fit.likelihood, fit.at.point, unflagged, jacobian)
            return sensitivity.jackknife(jackknife_groups(version))

        return in_threads(jackknife, range(len(self.fits)))

    def _drifts(self) -> list[Jackknife]:
        """Of each country's own calibration, on the common scale."""
        scalings, panel = self.scalings, self.scalings.panel
        drifts = in_threads(lambda job: scalings.drift(*job), zip(panel.data.countries, scalings.national, strict=True))
        slopes = mean_slope([calibration.table for calibration in scalings.national])
        # A national logit is as long as its slopes are steep; a log SD has no unit.
        units = (np.repeat([slope / slopes.mean(), 1], len(panel.data.cycles)) for slope in slopes)
        return [drift.mapped(np.diag(unit)) for drift, unit in zip(drifts, units, strict=True)]

    @cached_property
    def _jackknives(self) -> tuple[list[list[Jackknife]], int]:
        """Each country's independent parts, and the fewest link units that one rests on."""
        scalings, panel = self.scalings, self.scalings.panel
        common_slope = panel.layout.curve.common_slope
        # A common slope links the SDs through every item, so there all units count, and not only the link's.
        by_link = np.repeat([True, not common_slope], len(panel.data.cycles))
        if self.scaling.parameters == "national" or len(panel.data.countries) == 1:
            drifts = self._drifts()
            parts = [[drift.mapped(np.diag(by_link))] for drift in drifts]
            if common_slope:
                for country, misfit in enumerate(self._without_each_unit()):
                    parts[country].append(misfit.mapped(np.diag(~by_link)))
            return parts, min(len(drift.deviations) for drift in drifts)
        # The parameters absorb some or all of the drift that countries share, so their own calibration measures that.
        shared, misfits = scalings.drift("all countries", scalings.international), self._without_each_unit()
        has_cycle = self.levels.of_cycles.any(axis=2)
        average = sum(misfit.deviations for misfit in misfits) / has_cycle.sum(axis=0) * by_link
        parts = [
            [misfit._replace(deviations=misfit.deviations - average * present), shared.mapped(np.diag(by_link))]
            for misfit, present in zip(misfits, has_cycle, strict=True)
        ]
        return parts, len(shared.deviations)

    def add_to(self, estimate: Estimate, figures: TrendFigures) -> None:
        """The jackknife's link error, or for a mean the published value where the study gives one."""
        panel = self.scalings.panel
        labels = [label.split(SEPARATOR) for labels in figures.labels for label in labels]
        published = np.array(
            [
                panel.settings.published_link_error(panel.data.domains[0], *span) if parameter == "mean" else None
                for parameter, *span in labels
            ],
            float,
        )
        is_published = ~np.isnan(published)
        variance, units = np.zeros((len(labels),) * 2), 0
        # Covariates' parts have no link error, so published values may leave the jackknife nothing to do.
        if any(
            not (given or label[0].startswith((OBSERVED, MISSING)))
            for given, label in zip(is_published, labels, strict=True)
        ):
            variance, units = self._variance(figures)
        variance[is_published] = variance[:, is_published] = 0
        estimate.other_variance = estimate.link_variance = variance + np.diag(np.nan_to_num(published) ** 2)
        estimate.link_df = np.where(is_published, np.inf, max(units - 1, 1))
        if not is_published.any():
            estimate.diagnostics["link_units"] = units

    def _variance(self, figures: TrendFigures) -> tuple[np.ndarray, int]:
        (jackknives, units), raw = self._jackknives, self.levels.raw(self._coefficients)
        by_levels, blocks = figures.by_levels(self.levels, raw), []
        for country, parts in enumerate(jackknives):
            by_cycles = by_levels[:, figures.of_country(country)].T @ self.levels.by_cycles(raw, country)
            deviations = np.vstack([part.mapped(by_cycles).net() for part in parts])
            blocks.append(deviations.T @ deviations)
        return block_diag(*blocks), units
