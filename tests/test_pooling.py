import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import binom, norm

import bayesirt as bi
from benchmarks.common import figures

MULTIVERSE = bi.Multiverse(model=["2PL", "1PL"], dif=["rmsd:0.08", "none"], positions=["all", "1-2"])


@pytest.fixture(scope="module")
def results(data):
    return bi.run(bi.Study(data, MULTIVERSE), ["ml", "advi"], workers=1)


def test_the_summary_follows_its_definitions(results):
    summary = results.summary().query("method == 'advi'")
    fits = [results.fit(spec, "advi") for spec in MULTIVERSE]
    estimate, se = np.array([figures(fit, "summary")[:2] for fit in fits]).swapaxes(0, 1)
    deviations = np.array([figures(fit, "deviations") for fit in fits])
    sampling = np.square(deviations.mean(axis=0)).sum(axis=0)
    net = np.maximum(estimate.var(axis=0) - deviations.var(axis=0).sum(axis=0), 0)
    for column, values in {
        "reference": estimate[0],
        "composite": estimate.mean(axis=0),
        "composite_se": np.sqrt(sampling),
        "model_error": estimate.std(axis=0),
        "error_ratio": estimate.std(axis=0) / np.sqrt(sampling),
        "total_se": np.sqrt((se**2).mean(axis=0) + estimate.var(axis=0)),
        "model_error_net": np.sqrt(net),
        "total_se_net": np.sqrt((se**2).mean(axis=0) + net),
    }.items():
        np.testing.assert_allclose(summary[column], values, atol=1e-3, err_msg=column)
    assert (summary["link_error"] > 0).all()


def test_the_pooled_posterior_is_the_mixture(results):
    summary = results.summary().query("method == 'advi'")
    pooled = az.summary(results.pooled("advi"), round_to="none")
    np.testing.assert_allclose(pooled[["mean", "sd"]], summary[["composite", "total_se"]], rtol=2e-3)


def test_pooling_one_specification_returns_it(data):
    results = bi.run(bi.Study(data), ["ml"])
    columns = results.summary()[["composite", "total_se", "lower", "upper"]]
    np.testing.assert_allclose(columns, results.estimates()[["estimate", "se", "lower", "upper"]], rtol=1e-6)
    assert (results.summary()["model_error"] == 0).all()


def test_a_users_weights(data, results):
    weighted = bi.run(bi.Study(data, MULTIVERSE, weights={"model": {"1PL": 3}}), ["ml"], workers=1)
    by_model = results.estimates().query("method == 'ml'").pivot_table("estimate", ["parameter", "country"], "model")
    np.testing.assert_allclose(weighted.summary()["composite"], 0.25 * by_model["2PL"] + 0.75 * by_model["1PL"])
    assert (weighted.pooled()["sample_stats"]["specification"] >= 4).mean() == pytest.approx(0.75, abs=0.01)


def test_compare_has_a_row_for_each_figure_of_each_specification(results):
    assert len(results.compare()) == 8 * 8


def compared_on_like_items(location_sd, students=5000, items=12):
    """`compare()` for simulated countries with SD 1, whose items all have slope 1 and difficulty 0."""
    rng = np.random.default_rng(0)
    ability = np.repeat([-0.2, 0, 0.2], students) + rng.normal(size=3 * students)
    right = rng.logistic(size=(3 * students, items)) < ability[:, None]
    frame = pd.DataFrame(right.astype(int)).add_prefix("Q").assign(cnt=np.repeat(["A", "B", "C"], students))
    data = bi.Assessment.from_frame(frame, country="cnt", items="Q*")
    priors = {"location_sd": {"centre": location_sd, "spread": 0.001}, "log_spread_sd": {"centre": 3, "spread": 0.001}}
    study = bi.Study(data, bi.Multiverse(dif="none"), bi.Options(priors=priors))
    return bi.run(study, ["ml", "laplace"], workers=1).compare()


def information_on_the_mean(items=12):
    """One student's Fisher information on the mean of a N(0, 1) population, from the total score on such items."""
    ability = np.linspace(-6, 6, 241)
    density = norm.pdf(ability) / norm.pdf(ability).sum()
    likelihood = binom.pmf(np.arange(items + 1)[:, None], items, expit(ability))
    probability = likelihood @ density
    derivative = likelihood @ (density * ability)
    return np.sum(derivative**2 / probability)


def test_with_flat_priors_and_many_students_both_parts_of_the_difference_vanish():
    table = compared_on_like_items(location_sd=10)
    assert len(table) == 6
    np.testing.assert_allclose(table[["concurrent_part", "posterior_part", "difference"]], 0, atol=0.25)


def test_under_a_tight_prior_the_concurrent_part_is_the_known_shrinkage():
    sampling_variance = 1 / (5000 * information_on_the_mean())
    # A prior with three times the sampling variance takes a normal mean a quarter of the way to the centre.
    means = compared_on_like_items(location_sd=np.sqrt(3 * sampling_variance)).query("parameter == 'mean'")
    shrinkage = (500 - means["ml"]) / 4
    assert shrinkage.abs().max() > 4
    np.testing.assert_allclose(means["concurrent_part"], shrinkage, atol=0.25)
    np.testing.assert_allclose(means["difference"], shrinkage, atol=0.25)
    np.testing.assert_allclose(means["posterior_part"], 0, atol=0.25)


def test_ranks_differences_percentiles_and_shares(results):
    tree = results.fit(method="advi")
    mean, sd = np.split(figures(tree, "posterior").reshape(-1, 8).astype(float), 2, axis=1)
    assert bi.ranks(tree).query("country == 'ALB' and parameter == 'mean'")[
        ["among", "rank", "lower", "upper"]
    ].values.tolist() == [[4] * 4]
    pairs = bi.differences(tree).query("parameter == 'mean'").set_index(["country", "versus"])
    assert pairs.loc[("AUS", "AUT"), "se"] == pytest.approx((mean[:, 1] - mean[:, 2]).std(ddof=1), rel=1e-4)
    assert pairs.loc[("AUT", "AUS"), "probability_above"] == pytest.approx((mean[:, 2] > mean[:, 1]).mean(), abs=0.03)
    np.testing.assert_allclose(bi.percentiles(tree, [90])["estimate"], (mean + 1.28155 * sd).mean(axis=0), atol=0.01)
    np.testing.assert_allclose(bi.shares_above(tree, [420])["estimate"], norm.sf(420, mean, sd).mean(axis=0), atol=1e-4)
    assert len(bi.differences(results.pooled("ml"))) == 24 and len(results.percentiles([10, 90], "ml")) == 8
