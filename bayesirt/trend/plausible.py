"""The ML route to trends in the mean, as in Gebhardt and Adams (2007): plausible values, regression, Rubin's rules."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesirt.data.assessment import Assessment
from bayesirt.inference.estimate import Estimate
from bayesirt.inference.imputation import Evidence, impute
from bayesirt.likelihood.threads import in_threads
from bayesirt.model.regression import Regression, read_variables
from bayesirt.model.version import Version
from bayesirt.trend.figures import LATENT, MeanTrends
from bayesirt.trend.linked import Linked
from bayesirt.trend.panel import cycle_variable


class Imputed:
    """Plausible values in one or more domains, for every student of `data` who answered any of them.

    The domains' panels hold the students of `data`, or lie within it.
    """

    def __init__(self, data: Assessment, domains: Sequence[Linked], rng: np.random.Generator) -> None:
        self.domains, self.settings = domains, domains[0].panel.settings
        places = [one.panel.version.sampled for one in domains]
        students = np.unique(np.concatenate(places))
        nothing = np.empty(0, int)
        self.version = Version(data, students, nothing, np.empty((len(students), 0), np.int8), nothing, ())
        self.covariates = read_variables(data, self.settings.covariates)
        self._places = [np.searchsorted(students, own) for own in places]
        for one in domains:
            one.latent_fits  # noqa: B018 - fitted here, on all threads
        generators = rng.spawn(len(data.countries))
        self.draws = in_threads(lambda country: self._draw(country, generators[country]), range(len(generators)))

    def _draw(self, country: int, rng: np.random.Generator) -> np.ndarray:
        version, data = self.version, self.version.data
        rows = version.rows[country]
        students, weight = version.students[rows], version.weight[rows]
        shared = Regression.of([cycle_variable(data), *self.covariates], students, weight).for_mean
        terms, acts, evidence = [shared], [np.ones((shared.shape[1], len(self.domains)), bool)], []
        for place, (linked, places) in enumerate(zip(self.domains, self._places, strict=True)):
            own, fit = linked.panel.version.rows[country], linked.latent_fits[country]
            answered = np.searchsorted(rows, places[own])
            evidence.append(Evidence.of(fit.likelihood, fit.at.point).among(answered, len(rows)))
            # A student whose booklet lacks the domain gets the average booklet's effect, which is 0.
            booklets = linked.panel.booklets.terms(linked.panel.version.students[own], weight[answered])
            terms.append(np.zeros((len(rows), len(booklets))))
            terms[-1][answered] = np.array(list(booklets.values())).T if booklets else 0
            acts.append(np.tile(np.arange(len(self.domains)) == place, (len(booklets), 1)))
        school = None if data.school_index is None else pd.factorize(data.school_index[students])[0]
        cycle = pd.factorize(version.cycle[rows])[0]
        return impute(
            evidence,
            np.hstack(terms),
            weight,
            school,
            cycle,
            self.settings.plausible_values,
            rng,
            np.vstack(acts),
        )

    def trends(self, linked: Linked, adjustment: str) -> tuple[MeanTrends, Estimate]:
        """The variance is the mean sampling variance of the values, plus (1 + 1/M) times the variance between them."""
        version, domain = self.version, self.domains.index(linked)
        intercepts = [Regression.of([], rows[:1], np.ones(1)) for rows in version.rows]
        figures = MeanTrends(
            version, [], intercepts, LATENT, linked.unit, self.covariates if adjustment == "conditional" else []
        )
        estimates, deviations = [], np.zeros((version.design.size, len(figures.kind)))
        for country, projection in enumerate(figures.projections):
            values = linked.unit * self.draws[country][..., domain]
            each, count = projection(values.T), len(values)
            influence = np.hstack([projection.influence(value) for value in values])
            factor = np.tile(figures.bias_factors(country), count)
            places, by_value = version.deviations(version.rows[country], influence, factor=factor)
            by_value = by_value.reshape(len(places), count, len(each))
            variance = np.square(by_value).sum(axis=0).mean(axis=0) + (1 + 1 / count) * each.var(axis=1, ddof=1)
            # The values' mean deviations are stretched to hold it all, so that pools and contrasts see the whole of it.
            mean = by_value.mean(axis=1)
            stretch = np.sqrt(variance / np.maximum(np.square(mean).sum(axis=0), 1e-300))
            deviations[np.ix_(places, figures.of_country(country))] = mean * stretch
            estimates.append(each.mean(axis=1))
        diagnostics = {"domains_imputed_together": len(self.domains)}
        return figures, Estimate(np.concatenate(estimates), deviations, diagnostics=diagnostics)
