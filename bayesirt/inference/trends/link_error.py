"""The link error of trends: how each cycle's mean and log SD would move with other items, carried to the figures."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from bayesirt.estimands.trend_labels import TrendLabel, TrendPart
from bayesirt.estimands.trends import Levels, Trends
from bayesirt.inference.errors.link_error import Jackknife, jackknife_groups
from bayesirt.inference.errors.sensitivity import Sensitivity
from bayesirt.inference.estimate import Estimate, HeldLinkError, Outcome
from bayesirt.inference.ml.country_fit import coefficients_of
from bayesirt.inference.ml.optimise import Maximum
from bayesirt.inference.trends.scalings import Scalings, mean_slope
from bayesirt.likelihood.threads import in_threads


@dataclass(frozen=True, eq=False)
class LinkErrors:
    """`fits` are the countries' latent regressions, which give the `levels`.

    Every jackknife here is of one country's cycles: all their means, then all their log SDs.
    """

    scalings: Scalings
    is_national: bool
    levels: Levels
    fits: Sequence[Maximum]

    @cached_property
    def _coefficients(self) -> np.ndarray:
        return coefficients_of(self.fits)

    def _without_each_unit(self) -> list[Jackknife]:
        """With the item parameters held, the misfit of any item that only one cycle gave enters the trend."""
        levels, responses = self.levels, self.scalings.panel.responses
        jacobian, unflagged = levels.estimands.jacobian(self._coefficients), np.zeros(len(responses.items), bool)

        def jackknife(country: int) -> Jackknife:
            fit, coefficients = self.fits[country], levels.sample.coefficient_index[country].coefficients
            by_coefficient = levels.of_cycles[country] @ jacobian[:, coefficients]
            sensitivity = Sensitivity(responses, country, fit.likelihood, fit.at.parameters, unflagged, by_coefficient)
            return sensitivity.jackknife(jackknife_groups(responses))

        return in_threads(jackknife, range(len(self.fits)))

    def _drifts(self) -> list[Jackknife]:
        """Of each country's calibration, on the common scale."""
        scalings, panel = self.scalings, self.scalings.panel
        drifts = in_threads(scalings.drift, panel.data.countries, scalings.national)
        slopes = mean_slope([joint.calibration.table for joint in scalings.national])
        # A national logit is as long as its slopes are steep; a log SD has no unit.
        units = (np.repeat([slope / slopes.mean(), 1], len(panel.data.cycles)) for slope in slopes)
        return [drift.mapped(np.diag(unit)) for drift, unit in zip(drifts, units, strict=True)]

    @cached_property
    def _jackknives(self) -> tuple[list[list[Jackknife]], int]:
        """Each country's independent parts, and the fewest link units that one rests on."""
        scalings, panel = self.scalings, self.scalings.panel
        common_slope = panel.layout.common_slope
        # A common slope links the SDs through every item, so there all units count, and not only the link's.
        by_link = np.repeat([True, not common_slope], len(panel.data.cycles))
        if self.is_national or len(panel.data.countries) == 1:
            drifts = self._drifts()
            parts = [[drift.mapped(np.diag(by_link))] for drift in drifts]
            if common_slope:
                for country, misfit in enumerate(self._without_each_unit()):
                    parts[country].append(misfit.mapped(np.diag(~by_link)))
            return parts, min(len(drift.deviations) for drift in drifts)
        # The parameters absorb some or all of the drift that countries share, so their calibration measures that.
        shared, misfits = scalings.drift("all countries", scalings.international), self._without_each_unit()
        has_cycle = self.levels.of_cycles.any(axis=2)
        average = sum(misfit.deviations for misfit in misfits) / has_cycle.sum(axis=0) * by_link
        parts = [
            [misfit._replace(deviations=misfit.deviations - average * present), shared.mapped(np.diag(by_link))]
            for misfit, present in zip(misfits, has_cycle, strict=True)
        ]
        return parts, len(shared.deviations)

    def _published(self, label: TrendLabel) -> float | None:
        panel = self.scalings.panel
        if (label.parameter, label.part) != ("mean", TrendPart.TREND):
            return None
        return panel.settings.published_link_error(panel.data.domains[0], label.start, label.end)

    def added_to(self, estimate: Estimate, trends: Trends) -> Estimate:
        """With the jackknife's link error, or for a mean the published value where the study gives one."""
        labels = trends.labels.entries
        published = np.array([self._published(label) for label in labels], float)
        is_published = ~np.isnan(published)
        is_trend = np.array([label.part is TrendPart.TREND for label in labels])
        covariance, units = np.zeros((len(labels),) * 2), 0
        # Covariates' parts have no link error, so published values may leave the jackknife nothing to do.
        if (is_trend & ~is_published).any():
            covariance, units = self._covariance(trends)
        covariance[is_published] = covariance[:, is_published] = 0
        covariance += np.diag(np.nan_to_num(published) ** 2)
        link = HeldLinkError(covariance, np.where(is_published, np.inf, max(units - 1, 1)))
        diagnostics = {} if is_published.any() else {"link_units": units}
        return replace(estimate, link=link, outcome=estimate.outcome + Outcome(diagnostics))

    def _covariance(self, trends: Trends) -> tuple[np.ndarray, int]:
        (jackknives, units), values = self._jackknives, self.levels.estimands.latent(self._coefficients)
        by_levels, blocks = trends.by_levels(self.levels, values), []
        for country, parts in enumerate(jackknives):
            by_cycles = by_levels[:, trends.labels.country == country].T @ self.levels.by_cycles(values, country)
            deviations = np.vstack([part.mapped(by_cycles).net() for part in parts])
            blocks.append(deviations.T @ deviations)
        return block_diag(*blocks), units
