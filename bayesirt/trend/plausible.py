"""The ML route to trends in the mean, as in Gebhardt and Adams (2007): plausible values, regression, Rubin's rules."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from bayesirt.data.assessment import Assessment
from bayesirt.inference.estimate import Estimate, design_totals
from bayesirt.inference.imputation import Evidence, impute
from bayesirt.likelihood.threads import in_threads
from bayesirt.model.regression import Regression, read_variables
from bayesirt.model.version import Version
from bayesirt.trend.figures import LATENT, MeanTrends
from bayesirt.trend.linked import Linked, bare_estimate
from bayesirt.trend.panel import cycle_variable


class Imputed:
    """Plausible values in one or more domains, for every student of `data` who answered any of them."""

    def __init__(self, data: Assessment, domains: Sequence[Linked], rng: np.random.Generator) -> None:
        self.domains, self.settings = domains, domains[0].panel.settings
        # The domains' own data sets hold the same students in the same order, less those without answers.
        keys = _keys(data)
        places = [keys.get_indexer(_keys(one.panel.data))[one.panel.version.students] for one in domains]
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
        one_variance = np.zeros(len(rows), np.int64)
        return impute(
            evidence,
            np.hstack(terms),
            weight,
            school,
            one_variance,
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
        starts = np.cumsum([0, *map(len, figures.labels)])
        estimates, deviations, rest = [], [], []
        for country, projection in enumerate(figures.projections):
            values = linked.unit * self.draws[country][..., domain]
            each = projection(values.T)
            places, own = design_totals(version, country, np.hstack([projection.influence(value) for value in values]))
            own = own.reshape(len(own), len(values), len(each))
            scatter = (own - own.mean(axis=1, keepdims=True)).reshape(len(own) * len(values), len(each))
            rest.append(
                scatter.T @ scatter / len(values) + (1 + 1 / len(values)) * np.cov(each).reshape(len(each), len(each))
            )
            estimates.append(each.mean(axis=1))
            deviations.append(
                (places, np.pad(own.mean(axis=1), ((0, 0), (starts[country], starts[-1] - starts[country + 1]))))
            )
        estimate = bare_estimate(np.concatenate(estimates), deviations)
        estimate.other_variance = block_diag(*rest)
        estimate.diagnostics["domains_imputed_together"] = len(self.domains)
        return figures, estimate


def _keys(data: Assessment) -> pd.Index:
    return pd.MultiIndex.from_arrays([data.dataset["cycle"].values, data.dataset["row"].values])
