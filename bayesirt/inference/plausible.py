"""Plausible values for one fit, conditioned on its covariates and on each school's mean ability."""

import numpy as np
import pandas as pd

from bayesirt.inference.fitter import Fit
from bayesirt.inference.imputation import Evidence, impute
from bayesirt.likelihood.threads import in_threads
from bayesirt.model.regression import distinct_rows


def plausible_values(fit: Fit, count: int, rng: np.random.Generator) -> np.ndarray:
    """In points, by student of the fit's version of the data and draw. Item parameters are held at their estimates."""
    problem, estimate = fit.problem, fit.estimate
    version, figures = problem.version, problem.figures
    coefficients = np.concatenate(
        [one.split(point)[1] for one, point in zip(problem.likelihoods, estimate.points, strict=True)]
    )
    raw, summary = figures.raw(coefficients), fit.tree["summary"].to_dataset().sel(statistic="estimate")
    mean, sd = raw[figures.kind == "country_mean"], np.exp(raw[figures.kind == "country_sd"])
    schools = version.data.school_index
    values, generators = np.empty((len(version.students), count)), rng.spawn(figures.countries)

    def draw(country: int) -> None:
        rows, regression = version.rows[country], problem.sample.regressions[country]
        evidence = Evidence.of(problem.likelihoods[country].on(estimate.nodes[country]), estimate.points[country])
        school = None if schools is None else pd.factorize(schools[version.students[rows]])[0]
        strata = distinct_rows(regression.for_sd)
        strata = strata if np.bincount(strata).min() >= 30 else np.zeros_like(strata)
        drawn = impute(
            [evidence], regression.for_mean, version.weight[rows], school, strata, count, generators[country]
        )
        standard = (drawn[..., 0].T - mean[country]) / sd[country]
        values[rows] = summary["country_mean"].values[country] + summary["country_sd"].values[country] * standard

    in_threads(draw, range(figures.countries))
    return values


def student_table(fit: Fit, values: np.ndarray, suffix: str) -> pd.DataFrame:
    """Keys, PV1..., the weight and the replicate weights, indexed by the students' rows in the data file."""
    data, students = fit.problem.version.data, fit.problem.version.students
    dataset, settings = data.dataset.isel(student=students), data.settings
    keys = {
        "country": settings.country,
        "cycle": settings.cycle,
        "school": settings.school,
        "student_id": settings.student,
    }
    table = {name: dataset[key].values for key, name in keys.items() if name}
    table |= {f"PV{number + 1}{suffix}": column for number, column in enumerate(values.T)}
    table["W_FSTUWT"] = dataset["weight"].values
    if dataset["replicate_method"].values[0]:
        replicates = dataset["replicate_factor"].values.T * table["W_FSTUWT"]
        table |= {f"W_FSTURWT{number + 1}": column for number, column in enumerate(replicates)}
    return pd.DataFrame(table, index=pd.Index(dataset["row"].values, name="row")).sort_index()
