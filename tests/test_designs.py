"""Replicate designs against the schools from which their weights were made, on one simulated sample."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import hadamard
from scipy.stats import zscore

import bayesirt as bi
from benchmarks.common import figures

COUNTRIES, SCHOOLS, SCHOOL_SIZE, ITEMS = 3, 80, 15, 20
BETWEEN = 0.3


@pytest.fixture(scope="module")
def sample():
    """Rasch answers in like countries with SD 1. Schools are numbered through all countries, and paired in strata."""
    rng = np.random.default_rng(0)
    school = np.repeat(np.arange(COUNTRIES * SCHOOLS), SCHOOL_SIZE)
    school_mean = np.sqrt(BETWEEN) * zscore(rng.normal(size=(COUNTRIES, SCHOOLS)), axis=1, ddof=1).ravel()
    ability = school_mean[school] + rng.normal(0, np.sqrt(1 - BETWEEN), len(school))
    right = rng.logistic(size=(len(school), ITEMS)) < ability[:, None] - np.linspace(-1, 1, ITEMS)
    answers = pd.DataFrame(right.astype(int)).add_prefix("Q")
    weight = rng.uniform(0.8, 1.2, len(school))
    return answers.assign(cnt=school // SCHOOLS, school=school, pair=school // 2, wgt=weight)


def brr_factors():
    """Each replicate doubles one school of every pair and drops the other. No two pairs share a Hadamard column."""
    signs = hadamard(128)[1 : 1 + COUNTRIES * SCHOOLS // 2]
    return np.stack([1 + signs, 1 - signs], axis=1).reshape(COUNTRIES * SCHOOLS, -1)


def jk1_factors():
    """Each replicate drops one school."""
    schools = COUNTRIES * SCHOOLS
    return (1 - np.eye(schools)) * schools / (schools - 1)


def bootstrap_factors():
    """Rao and Wu's: each replicate draws one school fewer than a country has, with replacement."""
    counts = np.random.default_rng(1).multinomial(SCHOOLS - 1, np.full(SCHOOLS, 1 / SCHOOLS), size=(1000, COUNTRIES))
    return counts.reshape(1000, -1).T * SCHOOLS / (SCHOOLS - 1)


def standard_errors(frame, method, **design):
    data = bi.Assessment.from_frame(frame, country="cnt", items="Q*", weight="wgt", **design)
    return figures(bi.fit(data, bi.Spec(dif="none"), method), "summary")[1]


@pytest.mark.parametrize("method", ["ml", "advi"])
@pytest.mark.parametrize(
    ("replicate_method", "factors", "strata", "tolerance"),
    [
        ("brr", brr_factors, {"stratum": "pair"}, 0.03),
        ("jk1", jk1_factors, {}, 0.03),
        # 1,000 replicates leave a Monte Carlo error of 2.2% in an SE.
        ("bootstrap", bootstrap_factors, {}, 0.07),
    ],
    ids=["brr", "jk1", "bootstrap"],
)
def test_replicates_give_the_errors_of_their_schools(sample, method, replicate_method, factors, strata, tolerance):
    weights = pd.DataFrame(factors()[sample["school"]] * sample[["wgt"]].to_numpy()).add_prefix("rw")
    frame = sample.drop(columns=["school", "pair"]).join(weights)
    by_replicates = standard_errors(frame, method, replicate_weights="rw*", replicate_method=replicate_method)
    by_schools = standard_errors(sample, method, school="school", **strata)
    np.testing.assert_allclose(by_replicates, by_schools, rtol=tolerance)


def test_schools_give_the_known_error_of_a_two_stage_sample(sample):
    # Each of these items has a mean information near 0.2.
    error_variance = 1 / (0.2 * ITEMS)
    variance = BETWEEN / SCHOOLS + (1 - BETWEEN + error_variance) / (SCHOOLS * SCHOOL_SIZE)
    # The scale makes a country's mean its distance from the countries' average.
    known = 100 * np.sqrt(variance * (1 - 1 / COUNTRIES))
    np.testing.assert_allclose(standard_errors(sample, "ml", school="school")[:COUNTRIES], known, rtol=0.1)
