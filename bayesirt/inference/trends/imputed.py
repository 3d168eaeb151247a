"""The ML route to trends in the mean, as in Gebhardt and Adams (2007): plausible values, regression, Rubin's rules."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesirt.data.assessment import Assessment
from bayesirt.estimands.estimands import Estimands
from bayesirt.estimands.trends import MeanTrends
from bayesirt.inference.errors.deviations import bias_factors
from bayesirt.inference.estimate import Estimate, Outcome
from bayesirt.inference.imputation import Evidence, impute
from bayesirt.inference.trends.linked import Linked
from bayesirt.likelihood.threads import in_threads
from bayesirt.model.panel import cycle_variable
from bayesirt.model.regression import Regression, read_variables
from bayesirt.model.responses import ScoredResponses
from bayesirt.model.sample import Sample


class Imputed:
    """Plausible values in one or more domains, for every student of `data` who answered any of them.

    The domains' panels hold the students of `data`, or lie within it.
    """

    def __init__(self, data: Assessment, domains: Sequence[Linked], rng: np.random.Generator) -> None:
        self.domains, self.settings = domains, domains[0].panel.settings
        answered = [linked.panel.responses.sampled for linked in domains]
        students, no_items = np.unique(np.concatenate(answered)), np.empty(0, int)
        self.sample = Sample(
            ScoredResponses(data, students, no_items, np.empty((len(students), 0), np.int8), no_items), []
        )
        self.covariates = read_variables(data, self.settings.covariates)
        self._rows_of_domain = [np.searchsorted(students, of_domain) for of_domain in answered]
        self._fits = [linked.latent_fits for linked in domains]
        countries = len(data.countries)
        self.draws = in_threads(self._draw, range(countries), rng.spawn(countries))

    def _draw(self, country: int, rng: np.random.Generator) -> np.ndarray:
        """The cycle and the covariates act on every domain, and a domain's booklet effects on it alone."""
        responses, data = self.sample.responses, self.sample.responses.data
        rows = responses.rows[country]
        students, weight = responses.students[rows], responses.weight[rows]
        shared = Regression.of([cycle_variable(data), *self.covariates], students, weight).for_mean
        terms, acts, evidence = [shared], [np.ones((shared.shape[1], len(self.domains)), bool)], []
        for domain, linked in enumerate(self.domains):
            panel, fit = linked.panel, self._fits[domain][country]
            panel_rows = panel.responses.rows[country]
            answered = np.searchsorted(rows, self._rows_of_domain[domain][panel_rows])
            evidence.append(Evidence.of(fit.likelihood, fit.at.parameters).among(answered, len(rows)))
            # A student whose booklet lacks the domain gets the average booklet's effect, which is 0.
            booklets = panel.booklets.terms(panel.responses.students[panel_rows], weight[answered])
            booklet_terms = np.zeros((len(rows), len(booklets)))
            for column, values in enumerate(booklets.values()):
                booklet_terms[answered, column] = values
            terms.append(booklet_terms)
            acts.append(np.tile(np.arange(len(self.domains)) == domain, (len(booklets), 1)))
        school = None if data.school_index is None else pd.factorize(data.school_index[students])[0]
        cycle, count = pd.factorize(responses.cycle[rows])[0], self.settings.plausible_values
        return impute(evidence, np.hstack(terms), weight, school, cycle, count, rng, np.vstack(acts))

    def trends(self, linked: Linked, *, conditional: bool) -> tuple[MeanTrends, Estimands, Estimate]:
        """The variance is the mean sampling variance of the values, plus (1 + 1/M) times the variance between them."""
        responses, domain = self.sample.responses, self.domains.index(linked)
        trends = MeanTrends(self.sample, linked.unit, self.covariates if conditional else [])
        estimands = Estimands([trends])
        estimates, deviations = [], np.zeros((responses.design.size, len(estimands)))
        for country, projection in enumerate(trends.projections):
            values = linked.unit * self.draws[country][..., domain]
            by_value, count = projection(values.T), len(values)
            influence = np.hstack([projection.influence(value) for value in values])
            factor = np.tile(bias_factors(estimands, country), count)
            places, sampled = responses.deviations(responses.rows[country], influence, factor=factor)
            sampled = sampled.reshape(len(places), count, len(by_value))
            within = np.square(sampled).sum(axis=0).mean(axis=0)
            variance = within + (1 + 1 / count) * by_value.var(axis=1, ddof=1)
            # The values' mean deviations are stretched to hold it all, so that pools and contrasts see the whole of it.
            mean_deviations = sampled.mean(axis=1)
            stretch = np.sqrt(variance / np.maximum(np.square(mean_deviations).sum(axis=0), 1e-300))
            deviations[np.ix_(places, estimands.of_country(country))] = mean_deviations * stretch
            estimates.append(by_value.mean(axis=1))
        outcome = Outcome({"domains_imputed_together": len(self.domains)})
        return trends, estimands, Estimate(np.concatenate(estimates), deviations, outcome)
