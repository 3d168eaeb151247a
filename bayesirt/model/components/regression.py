"""Each country's latent regression: of ability's mean, and of its log residual SD."""

import numpy as np

from bayesirt.model.components.component import Component, Entries, Role, Term


def latent_regressions(entries: Entries) -> Component:
    """Unless items fix the scale, the countries' intercepts sum to zero, and their SD is estimated."""
    problem, component = entries.problem, Component(Role.POPULATIONS, entries)
    regressions = problem.sample.regressions
    of_mean = [country.for_mean for country in entries.by_country], [each.regressors for each in regressions]
    of_sd = [country.for_sd for country in entries.by_country], [each.sd_regressors for each in regressions]
    for intercept, slopes, (index, regressors) in (
        ("location", "mean_effect", of_mean),
        ("log_spread", "log_spread_effect", of_sd),
    ):
        intercepts = np.array([coefficients[0] for coefficients in index])
        if problem.is_anchored:
            component.add_effect(Term(intercept, ("country",), prior=entries.priors[intercept]), intercepts)
        elif len(regressions) > 1:
            scales = (component.add_scale(f"{intercept}_sd"),)
            component.add_effect(Term(intercept, ("country",), "zero-sum", scales=scales), intercepts)
        labels = [
            f"{country}:{regressor.name}"
            for country, of_country in zip(problem.countries, regressors, strict=True)
            for regressor in of_country
        ]
        if labels:
            component.coords[f"{slopes}_term"] = np.array(labels, dtype=object)
            term = Term(slopes, (f"{slopes}_term",), prior=entries.priors[slopes])
            target = np.concatenate([coefficients[1:] for coefficients in index])
            country = np.repeat(np.arange(len(regressors)), list(map(len, regressors)))
            component.add_effect(term, target, country=country)
    return component
