"""Results folders of simulated data, as earlier releases wrote them. They must go on opening, so never remake them.

`format_1` is from release 0.1.0; `format_1_bayesian` and `format_1_trend` are from 0.2.0.
"""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import bayesirt as bi
from bayesirt.report.page import report_html
from benchmarks.common import figures

HERE = Path(__file__).parent
METHODS = ["advi", "ml"]
STATISTICS = ["estimate", "se", "lower", "upper"]
MEAN_TREND = "mean\t2000\t2003"


@pytest.fixture(scope="module")
def multiverse():
    """The 2PL and the 1PL in two countries, with the group `female` and the covariate `escs`."""
    return bi.open_results(HERE / "format_1_bayesian")


@pytest.fixture(scope="module")
def trend():
    """Science from 2000 to 2003 in three countries, with the covariate `hisei`."""
    return bi.open_results(HERE / "format_1_trend")


def stored_rows(results, name, method):
    table = results.table(name)
    return table[table["method"] == method]


def test_a_folder_of_format_1_opens_whole():
    results = bi.open_results(HERE / "format_1")
    assert all(results.table(name).columns[0] == "method" for name in results.table_names)
    assert results.simulated and len(results.estimates()) == 12
    means = results.summary().query("parameter == 'mean'")
    np.testing.assert_allclose(results.fit()["summary"]["country_mean"][0], means["reference"])
    np.testing.assert_allclose(
        results.pooled()["posterior"]["country_mean"].mean(["chain", "draw"]), means["composite"], atol=1e-3
    )
    assert json.dumps("Türkiye") in report_html(results)


@pytest.mark.parametrize(("folder", "count"), [("format_1_bayesian", 13), ("format_1_trend", 8)])
def test_every_table_opens_with_all_that_was_stored(folder, count):
    results = bi.open_results(HERE / folder)
    files = list((HERE / folder).glob("tables/*.parquet"))
    assert len(files) == count
    assert results.simulated and results.failures().empty
    for file in files:
        stored = pd.read_parquet(file)
        assert set(stored["data"]) == {"simulated"}, file.name
        pd.testing.assert_frame_equal(results.table(file.stem)[stored.columns], stored, obj=file.name)


@pytest.mark.parametrize("folder", ["format_1_bayesian", "format_1_trend"])
def test_the_report_opens_and_names_the_countries(folder):
    results = bi.open_results(HERE / folder)
    page = report_html(results)
    assert "simulated" in page.lower()
    assert all(json.dumps(country) in page for country in results.summary()["country"])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("model", ["2PL", "1PL"])
def test_every_fit_agrees_with_the_stored_estimates(multiverse, model, method):
    tree = multiverse.fit(bi.Spec(model=model, dif="none"), method)
    rows = stored_rows(multiverse, "estimates", method).query("model == @model")
    assert tree.attrs["method_used"] == method and len(rows) == 4
    np.testing.assert_allclose(figures(tree, "summary")[:4].T, rows[STATISTICS])
    np.testing.assert_allclose(figures(tree, "posterior").mean(axis=(0, 1), dtype=float), rows["estimate"], atol=0.01)


def test_the_stored_check_by_nuts_opens(multiverse):
    tree = multiverse.fit(method="nuts")
    rows = stored_rows(multiverse, "estimates", "advi").query("model == '2PL'")
    assert tree.attrs["method_used"] == "nuts"
    assert (np.abs(figures(tree, "summary")[0] - rows["estimate"]) < 0.25 * rows["se"]).all()


@pytest.mark.parametrize("method", METHODS)
def test_the_pool_agrees_with_the_stored_summary(multiverse, method):
    draws = figures(multiverse.pooled(method), "posterior").astype(float)
    summary = stored_rows(multiverse, "summary", method)
    np.testing.assert_allclose(draws.mean(axis=(0, 1)), summary["composite"], atol=0.01)
    np.testing.assert_allclose(draws.std(axis=(0, 1)), summary["total_se"], rtol=0.01)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("source", "estimate", "se"), [("fit", "reference", "reference_se"), ("pooled", "composite", "total_se")]
)
def test_ranks_differences_and_groups_of_a_tree_agree_with_the_stored_tables(multiverse, method, source, estimate, se):
    tree = getattr(multiverse, source)(method=method)
    ranks = bi.ranks(tree).merge(stored_rows(multiverse, "ranks", method), on=["country", "parameter"])
    assert len(ranks) == 4
    np.testing.assert_array_equal(ranks["rank"], ranks[estimate])
    for name, keys, count in (
        ("differences", ["country", "versus", "parameter"], 4),
        ("groups", ["country", "variable", "group", "versus", "parameter"], 12),
    ):
        both = getattr(bi, name)(tree).merge(stored_rows(multiverse, name, method), on=keys)
        assert len(both) == count
        np.testing.assert_allclose(both["estimate"], both[estimate], atol=0.01, err_msg=name)
        np.testing.assert_allclose(both["se"], both[se], rtol=0.01, err_msg=name)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("source", "estimate"), [("fit", "reference"), ("pooled", "composite")])
def test_percentiles_of_a_tree_follow_from_the_stored_means_and_sds(multiverse, method, source, estimate):
    tree = getattr(multiverse, source)(method=method)
    stored = stored_rows(multiverse, "summary", method).pivot(index="country", columns="parameter", values=estimate)
    # These fits hold no shape of the ability distribution, so it is normal.
    expected = norm.ppf(0.9, stored["mean"], stored["sd"])
    np.testing.assert_allclose(bi.percentiles(tree, [90])["estimate"], expected, atol=0.01)


@pytest.mark.parametrize(
    ("folder", "plot"),
    [
        ("format_1_bayesian", "plot_league"),
        ("format_1_bayesian", "plot_specification_curve"),
        ("format_1_bayesian", "plot_variance_components"),
        ("format_1_bayesian", "plot_dif"),
        ("format_1_bayesian", "plot_item"),
        ("format_1_bayesian", "plot_methods"),
        ("format_1_trend", "plot_trend_z_scores"),
        ("format_1_trend", "plot_link_difficulty"),
        ("format_1_trend", "plot_covariate_split"),
    ],
)
def test_every_plot_is_drawn_and_says_that_its_data_are_simulated(folder, plot):
    chart = getattr(bi, plot)(bi.open_results(HERE / folder))
    drawing = io.StringIO()
    chart.save(drawing, format="svg")
    assert "role-mark" in drawing.getvalue()
    assert "simulated data" in drawing.getvalue()


@pytest.mark.parametrize(("method", "count"), [("ml", 3), ("advi", 5)])
def test_every_named_trend_agrees_with_the_stored_trends(trend, method, count):
    by_name = stored_rows(trend, "trends", method).groupby("trend")
    assert len(by_name) == count
    for name, rows in by_name:
        summary = trend.fit(name, method)["summary"]["trend"].sel(figure=MEAN_TREND, country=list(rows["country"]))
        found = summary.sel(statistic=[*STATISTICS, "link_error"]).T
        np.testing.assert_allclose(found, rows[["estimate", "total_se", "lower", "upper", "link_error"]], err_msg=name)


@pytest.mark.parametrize("method", METHODS)
def test_the_fits_of_the_sd_agree_with_the_stored_estimates(trend, method):
    by_cell = stored_rows(trend, "trend_estimates", method).query("parameter == 'sd'").groupby(["parameters", "link"])
    assert len(by_cell) == 2
    for (parameters, link), rows in by_cell:
        summary = trend.fit(bi.TrendSpec(parameters, link), method, spreads=True)["summary"]["trend"]
        found = summary.sel(figure="sd\t2000\t2003", country=list(rows["country"]), statistic=STATISTICS).T
        np.testing.assert_allclose(found, rows[STATISTICS])


@pytest.mark.parametrize("method", METHODS)
def test_the_pooled_trend_lies_within_an_se_of_the_stored_marginal_ones(trend, method):
    pooled = trend.pooled(method)["posterior"]["trend"].sel(figure=MEAN_TREND).mean(["chain", "draw"]).to_series()
    rows = stored_rows(trend, "trend_estimates", method).query("parameter == 'mean' and adjustment == 'marginal'")
    least = (rows["estimate"] - rows["se"]).groupby(rows["country"]).min()
    greatest = (rows["estimate"] + rows["se"]).groupby(rows["country"]).max()
    assert list(pooled.index) == ["AUS", "AUT", "BEL"]
    assert pooled.between(least, greatest).all()
