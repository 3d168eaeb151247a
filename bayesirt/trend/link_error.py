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
from bayesirt.trend.labels import SEPARATOR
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

    def _national(self) -> tuple[list[list[Jackknife]], int]:
        scalings, panel = self.scalings, self.scalings.panel
        drifts = in_threads(lambda job: scalings.drift(*job), zip(panel.data.countries, scalings.national, strict=True))
        fewest_units = min(len(drift.deviations) for drift in drifts)
        slopes = mean_slope([calibration.table for calibration in scalings.national])
        is_mean = np.repeat([1.0, 0.0], len(panel.data.cycles))
        means, sds = np.diag(is_mean), np.diag(1 - is_mean)
        # A national logit is as long as its slopes are steep; a log SD has no unit.
        to_one_scale = [means * slope / slopes.mean() for slope in slopes]
        if not panel.layout.curve.common_slope:
            return [[drift.mapped(line + sds)] for drift, line in zip(drifts, to_one_scale, strict=True)], fewest_units
        # A common slope links the SDs through every item, so each unit counts and not only those that both cycles gave.
        each = zip(drifts, to_one_scale, self._without_each_unit(), strict=True)
        return [[drift.mapped(line), misfit.mapped(sds)] for drift, line, misfit in each], fewest_units

    @cached_property
    def _jackknives(self) -> tuple[list[list[Jackknife]], int]:
        """Each country's independent parts, and the fewest link units that one rests on."""
        scalings, panel = self.scalings, self.scalings.panel
        if self.scaling.parameters == "national" or len(panel.data.countries) == 1:
            return self._national()
        # Parameters calibrated cycle by cycle absorb the drift that all countries share, so it is added.
        shared = [scalings.drift("all countries", scalings.international)] if self.scaling.link == "linear" else []
        parts = [[misfit, *shared] for misfit in self._without_each_unit()]
        return parts, len(set(panel.version.units[0][panel.is_link]))

    def add_to(self, estimate: Estimate, figures: TrendFigures) -> None:
        """The jackknife's link error, or for a mean the published value where the study gives one."""
        (jackknives, units), panel = self._jackknives, self.scalings.panel
        raw = self.levels.raw(self._coefficients)
        by_levels = figures.by_levels(self.levels, raw)
        blocks, is_published = [], []
        for country, parts in enumerate(jackknives):
            by_cycles = by_levels[:, figures.of_country(country)].T @ self.levels.by_cycles(raw, country)
            deviations = np.vstack([part.mapped(by_cycles).net() for part in parts])
            block = deviations.T @ deviations
            for place, (parameter, *span) in enumerate(label.split(SEPARATOR) for label in figures.labels[country]):
                value = panel.settings.published_link_error(panel.data.domains[0], *span)
                is_published.append(parameter == "mean" and value is not None)
                if parameter == "mean" and value is not None:
                    block[place] = block[:, place] = 0
                    block[place, place] = value**2
            blocks.append(block)
        estimate.other_variance = estimate.link_variance = block_diag(*blocks)
        estimate.link_df = np.where(is_published, np.inf, max(units - 1, 1))
        if not any(is_published):
            estimate.diagnostics["link_units"] = max(units, 2)
