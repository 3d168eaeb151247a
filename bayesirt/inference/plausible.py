"""Plausible values for one fit, conditioned on its covariates and on each school's mean ability."""

from functools import reduce

import numpy as np
import pandas as pd

from bayesirt.inference.fitter import Fit
from bayesirt.inference.imputation import Evidence, impute
from bayesirt.likelihood.threads import in_threads
from bayesirt.model.regression import LEAST_FOR_AN_SD, distinct_rows


def plausible_values(fit: Fit, count: int, rng: np.random.Generator) -> np.ndarray:
    """In points, by student of the fit's responses and draw. Item parameters are held at their estimates."""
    problem, estimands, fitted = fit.problem, fit.estimands, fit.estimate.fitted
    assert fitted
    responses, schools = problem.responses, problem.responses.data.school_index
    latent = estimands.latent(problem.coefficients_of(fitted.parameters))
    mean, sd = latent[estimands.index["country_mean"]], np.exp(latent[estimands.index["country_sd"]])
    reported = fit.tree["summary"].to_dataset().sel(statistic="estimate")
    values = np.empty((len(responses.students), count))

    def draw(country: int, country_rng: np.random.Generator) -> None:
        rows, regression = responses.rows[country], problem.sample.regressions[country]
        evidence = Evidence.of(problem.likelihoods[country].on(fitted.nodes[country]), fitted.parameters[country])
        school = None if schools is None else pd.factorize(schools[responses.students[rows]])[0]
        strata = distinct_rows(regression.for_sd)
        if np.bincount(strata).min() < LEAST_FOR_AN_SD:
            strata = np.zeros_like(strata)
        drawn = impute([evidence], regression.for_mean, responses.weight[rows], school, strata, count, country_rng)
        standard = (drawn[..., 0].T - mean[country]) / sd[country]
        values[rows] = reported["country_mean"].values[country] + reported["country_sd"].values[country] * standard

    in_threads(draw, estimands.countries, rng.spawn(len(estimands.countries)))
    return values


def student_table(fit: Fit, values: np.ndarray, suffix: str, weight_suffix: str) -> pd.DataFrame:
    """Keys, PV1..., the weight and the replicate weights, indexed by the students' rows in the data file."""
    data, students = fit.problem.responses.data, fit.problem.responses.students
    dataset = data.dataset.isel(student=students)
    labels = {key: dataset[key].values for key in ("country", "cycle", "school", "student_id")}
    table = {key: column for key, column in labels.items() if column[0]}
    if not data.settings.of_cycle(data.cycles[0]).country:
        del table["country"]
    table |= {f"PV{number + 1}{suffix}": column for number, column in enumerate(values.T)}
    weight = dataset["weight"].values
    table[f"W_FSTUWT{weight_suffix}"] = weight
    if dataset["replicate_method"].values[0]:
        replicates = dataset["replicate_factor"].values.T * weight
        table |= {f"W_FSTURWT{number + 1}{weight_suffix}": column for number, column in enumerate(replicates)}
    return pd.DataFrame(table, index=pd.Index(dataset["row"].values, name="row")).sort_index()


def joined(by_cycle: list[list[pd.DataFrame]]) -> pd.DataFrame:
    """A cycle's domains side by side, and the cycles one below another. With a file for each, their rows' numbers repeat."""
    table = pd.concat(reduce(pd.DataFrame.combine_first, domains) for domains in by_cycle)
    names = dict.fromkeys(name for domains in by_cycle for domain in domains for name in domain)
    weights_last = sorted(names, key=lambda name: name.startswith("W_FSTU"))
    return (table.sort_index() if table.index.is_unique else table)[weights_last]
