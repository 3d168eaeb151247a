"""Errors that are easy to get wrong with confidence, against values known by other means. All data are simulated."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import fractional_matrix_power
from scipy.special import expit

import bayesirt as bi
from bayesirt.data.design import Clusters
from bayesirt.inference.errors.sandwich import Sandwich
from bayesirt.inference.fitter import Fitter
from bayesirt.model.few_schools import BETWEEN, CountrySample
from bayesirt.report.page import report_html
from benchmarks.audit.worlds import World
from benchmarks.common import figures
from tests.conftest import ml, read, small_frame

NO_DIF = bi.Spec(dif="none")


def answers(rng, ability, slope, difficulty, **columns):
    right = rng.random((len(ability), np.shape(slope)[-1])) < expit(ability[:, None] * slope - difficulty)
    return pd.DataFrame(right.astype(float)).add_prefix("Q").assign(**columns)


def statistic(tree, name, which):
    return tree["summary"][name].sel(statistic=which).values


def run(data, multiverse=None, method="ml", **options):
    study = bi.Study(data, multiverse or bi.Multiverse(dif="none"), bi.Options(**options))
    return bi.run(study, [method], workers=1, progress=False)


@pytest.fixture(scope="module")
def matched():
    return World(countries=3, zones=True, matched=True).study(0).data


@pytest.mark.parametrize("method", ["ml", "advi"])
def test_on_a_matched_scale_a_country_has_its_official_error_alone_and_among_others(matched, method):
    official = bi.describe_values(matched, "PV*")["se"]
    together = bi.fit(matched, NO_DIF, method, scale={"match": "PV*"})
    np.testing.assert_allclose(statistic(together, "country_mean", "se"), official, rtol=0.1)
    alone = bi.fit(matched.select(countries=["0"]), NO_DIF, method, scale={"match": "PV*"})
    assert statistic(alone, "country_mean", "se") == pytest.approx(official[0], rel=0.02)
    unmatched = bi.differences(bi.fit(matched, NO_DIF, method)).query("parameter == 'mean'")
    gaps = bi.differences(together).query("parameter == 'mean'")
    np.testing.assert_allclose(gaps["se"] / gaps["estimate"], unmatched["se"] / unmatched["estimate"], rtol=0.06)


def test_one_country_on_a_matched_scale_has_no_model_error(matched):
    results = run(matched.select(countries=["0"]), bi.Multiverse(model=["2PL", "1PL"]), scale={"match": "PV*"})
    summary = results.summary()
    assert summary[["model_error", "model_error_net", "link_error", "generalised_se"]].isna().all(axis=None)
    np.testing.assert_allclose(summary[["composite_se", "total_se"]].T, [summary["reference_se"]] * 2, rtol=1e-4)
    assert summary["note"].str.contains("official plausible values").all()
    assert results.variance_components()["srvc"].isna().all() and "official plausible" in report_html(results)


def test_what_the_scale_fixes_has_no_error_but_its_distance_from_others_has():
    results = run(read(small_frame()), bi.Multiverse(dif="none", model=["2PL", "1PL"]), scale={"over": "NA"})
    for table, error in (
        (results.summary(), "total_se"),
        (results.estimates(), "se"),
        (results.percentiles([5]), "se"),
    ):
        fixed = table["country"] == "NA"
        assert table[error].isna().equals(fixed) and table["note"][fixed].str.contains("scale fixes").all()
    means = results.summary().query("parameter == 'mean'").set_index("country")
    for table in (results.differences(), bi.differences(results.pooled()).rename(columns={"se": "total_se"})):
        gaps = table.query("parameter == 'mean' and versus == 'NA'").set_index("country")
        np.testing.assert_allclose(gaps["total_se"], means["total_se"][gaps.index], rtol=1e-3)
        np.testing.assert_allclose(gaps["generalised_se"], means["generalised_se"][gaps.index], rtol=1e-3)


def test_a_small_groups_borrowed_sd_is_empty_with_its_reason():
    frame = small_frame()
    frame.loc[::12, "female"] = 2
    table = run(read(frame, groups=["female"])).groups().query("group == '2'")
    assert table.query("parameter == 'mean'")["total_se"].gt(5).all()
    borrowed = table.query("parameter == 'sd'")
    assert len(borrowed) == 9 and borrowed[["composite", "total_se"]].isna().all(axis=None)
    assert borrowed["note"].str.contains("an SD needs 30 students").all()


@pytest.mark.parametrize("method", ["ml", "laplace"])
@pytest.mark.parametrize("schools", [1, 2, 3])
def test_a_figure_that_rests_on_under_three_schools_has_no_se(method, schools):
    frame = small_frame(students=1200).assign(private=lambda own: (own["school"] < schools) * 1)
    tree = bi.fit(read(frame, groups=["private"]), NO_DIF, method)
    gaps = bi.groups(tree).query("parameter == 'mean' and group == '1'")
    errors = np.append(gaps["se"], statistic(tree, "coefficient", "se"))
    assert gaps["estimate"].notna().all() and np.isfinite(figures(tree, "summary")[1]).all()
    assert np.isnan(errors).all() if schools < 3 else (errors > 0).all()
    assert ("under three schools" in tree.attrs["notes"]) == (schools < 3)
    if schools == 3:
        np.testing.assert_allclose(statistic(tree, "coefficient", "df"), 2.1, atol=0.6 if method == "ml" else 2)


def test_a_country_of_two_schools_has_no_error_and_leaves_the_others_theirs():
    frame = small_frame().assign(school=lambda own: own["school"].where(own["cnt"] != "NA", own["school"] % 2))
    results = run(read(frame))
    for table, column in ((results.summary(), "total_se"), (results.ranks(), "lower")):
        assert table[column].isna().equals(table["country"] == "NA")
        assert table["note"].str.contains("three schools").equals(table["country"] == "NA")


@given(st.integers(0, 10**6), st.integers(1, 4))
def test_the_reduced_variance_is_unbiased_and_has_satterthwaites_df_under_the_working_model(seed, strata):
    rng = np.random.default_rng(seed)
    school = np.sort(np.append(np.arange(12), rng.integers(12, size=48)))
    design, weight = (
        Clusters(school, np.arange(12) % strata, np.zeros(12, int), "schools", np.empty(0)),
        rng.uniform(0.3, 3, 60),
    )
    terms = np.column_stack([np.ones(60), school < 4, rng.normal(size=60)])
    found = CountrySample(weight, school, design.units(np.arange(60))).of_coefficients(terms, [1])[0]
    hat = np.linalg.solve(terms.T * weight @ terms, terms.T * weight)
    covariance = BETWEEN * (school[:, None] == school) + (1 - BETWEEN) * np.eye(60)
    by_outcome = design.deviations(
        np.arange(60), (found.factor[school] * hat[1])[:, None] * (np.eye(60) - terms @ hat)
    )[1]
    gram = by_outcome @ covariance @ by_outcome.T
    assert np.trace(gram) == pytest.approx(hat[1] @ covariance @ hat[1])
    assert found.df == pytest.approx(np.trace(gram) ** 2 / np.square(gram).sum())


def test_with_equal_schools_the_reduced_variance_is_bell_and_mccaffreys():
    rng, school = np.random.default_rng(0), np.arange(40).repeat(5)
    terms, outcome = np.column_stack([np.ones(200), school < 3]), rng.normal(size=40)[school] + rng.normal(size=200)
    design, hat = Clusters(school, np.zeros(40, int), np.zeros(40, int), "schools", np.empty(0)), np.linalg.pinv(terms)
    residual, maker = outcome - terms @ hat @ outcome, np.eye(200) - terms @ hat
    theirs = [
        hat[1, own] @ fractional_matrix_power(maker[np.ix_(own, own)], -0.5) @ residual[own]
        for own in school == np.arange(40)[:, None]
    ]
    found = CountrySample(np.ones(200), school, design.units(np.arange(200))).of_coefficients(terms, [1])[0]
    ours = design.deviations(np.arange(200), (found.factor[school] * hat[1] * residual)[:, None])[1]
    assert np.linalg.norm(ours) == pytest.approx(np.linalg.norm(theirs), rel=0.015)


def test_renumbering_one_countrys_replicates_changes_no_error(twin):
    frame = twin.responses.copy()
    replicates, is_first = frame.filter(like="weight_r").columns, frame["country"] == "ALB"
    frame.loc[is_first, replicates] = frame.loc[is_first, replicates[::-1]].to_numpy()
    one, other = (bi.differences(ml(own.assessment(), bi.Spec())) for own in (twin, replace(twin, responses=frame)))
    np.testing.assert_allclose(
        one[["se", "lower", "generalised_se"]], other[["se", "lower", "generalised_se"]], rtol=1e-4
    )


@pytest.fixture(scope="module")
def with_background():
    study = World(countries=4, schools=100, background=True, dif=0.2).study(0)
    return study.data, {"covariates": ["ses"]}


@pytest.mark.parametrize("method", ["ml", "advi"])
def test_any_function_of_the_draws_has_its_design_error(with_background, method):
    data, options = with_background
    tree = bi.fit(data, NO_DIF, method, **options)
    for function in (
        lambda own: own["group_mean"].sel(group="female=1") - own["country_mean"],
        lambda own: (
            own["group_mean"].sel(group=["private=0", "private=1"]).diff("group")[..., 0]
            - own["coefficient"].sel(term="private")
        ),
    ):
        design = np.linalg.norm(function(tree["deviations"]), axis=0)
        np.testing.assert_allclose(function(tree["posterior"]).std(["chain", "draw"]), design, rtol=0.08)


def test_nothing_in_the_posterior_is_uncorrected(with_background):
    tree = bi.fit(with_background[0], NO_DIF, "advi")
    corrected, raw = (
        tree[group].to_dataset().stack(sample=["chain", "draw"]) for group in ("posterior", "posterior_raw")
    )
    assert not any(np.allclose(corrected[name], raw[name]) for name in corrected)
    assert np.corrcoef(corrected["location"][0], corrected["country_mean"][0])[0, 1] > 0.93
    ratios = corrected.std("sample") / raw.std("sample")
    np.testing.assert_allclose(ratios["mean_effect"], ratios["coefficient"].values.ravel(), rtol=0.05)
    assert ratios["location"].min() > 1.8 and ratios["difficulty"].mean() > 1.1


@pytest.mark.parametrize("dif", ["rmsd:0.05", "random"])
def test_the_corrected_draws_have_the_sandwich_covariance(dif):
    fitter = Fitter(World(countries=3, schools=60, dif=0.3, weight_cv=0.6).study(0).data, bi.Options())
    posterior, rng = fitter.posterior(fitter.problem(bi.Spec(dif=dif).choices)), np.random.default_rng(0)
    sandwich, identity = (
        Sandwich(posterior.laplace, posterior.estimands, posterior.jacobian, posterior.coefficients),
        np.eye(posterior.coordinates.size),
    )
    inverse, scores = sandwich.root.solve(identity), sandwich.score_variance.times(identity)
    design = inverse @ (scores + np.diag(sandwich.precision)) @ inverse
    draws = sandwich.corrected(sandwich.root.times(rng.standard_normal((20_000, len(identity)))), rng)[0]
    scale = np.outer(*[design.diagonal() ** -0.5] * 2)
    np.testing.assert_allclose(np.cov(draws.T) * scale, design * scale, atol=0.06)
    assert sandwich.root.trace_with(sandwich.score_variance) == pytest.approx(np.trace(inverse @ scores))


@pytest.mark.parametrize("method", ["ml", "advi"])
def test_dif_errors_grow_where_schools_differ_by_item(method):
    rng, school = np.random.default_rng(0), np.arange(6 * 80).repeat(25)
    slope, difficulty = np.exp(rng.normal(0.2, 0.2, 12)), rng.normal(0, 0.7, 12)
    ability, by_school = rng.normal(size=len(school)), rng.normal(0, 0.6, (6 * 80, 12))[school]
    frame = answers(rng, ability, slope, difficulty + by_school, cnt=school // 80, school=school, wgt=1.0)
    clustered, independent = (
        bi.fit(read(frame, school=named), bi.Spec(dif="random"), method)["items"]["dif"]
        .sel(parameter="difficulty")
        .values
        for named in ("school", False)
    )
    assert 1.15 < clustered[1].mean() / independent[1].mean() < 1.8
    assert method != "ml" or np.sqrt(np.mean((clustered[0] / clustered[1]) ** 2)) == pytest.approx(1, abs=0.2)


def test_where_booklets_depend_on_the_country_ml_calibrates_concurrently():
    world = World(countries=6, schools=600, booklets_by_country=True)
    data = world.study(0).data
    truth = figures(ml(replace(world, booklets_by_country=False).study(0).data), "summary")[0, :6]
    results = run(data, bi.Multiverse(dif="none", calibration=["concurrent", "pooled"]))
    by_level = (
        results.estimates()
        .query("parameter == 'mean'")
        .pivot(index="country", columns="calibration", values="estimate")
    )
    assert np.abs(by_level["concurrent"] - truth).max() < 1.5 < 3 < np.abs(by_level["pooled"] - truth).max()
    assert "calibration" in set(results.variance_components()["component"])
    default = run(data)
    assert set(default.estimates()["calibration"]) == {"concurrent"} and "for each country" in report_html(default)
    np.testing.assert_allclose(default.summary()["composite"][:6], by_level["concurrent"])
    assert (
        results.fit(NO_DIF).attrs["calibration"] == "concurrent"
        and ml(read(small_frame())).attrs["calibration"] == "pooled"
    )


@pytest.mark.parametrize("method", ["ml", "laplace"])
def test_flags_are_judged_against_the_fixed_items(method):
    rng = np.random.default_rng(0)
    slope, difficulty, ability = np.exp(rng.normal(0.2, 0.2, 30)), rng.normal(0, 0.8, 30), rng.normal(size=5000)
    frame = answers(rng, (ability - ability.mean()) / ability.std(), slope, difficulty + 1.5 * (np.arange(30) < 6))
    fixed = pd.DataFrame({"item": frame.columns, "slope": slope, "difficulty": difficulty})
    results = run(bi.Assessment.from_frame(frame, items="Q*"), bi.Multiverse(), method, fixed_items=fixed)
    assert results.fit()["items"]["flagged"].values[0].tolist() == (np.arange(30) < 6).tolist()
    assert results.summary()["composite"][0] == pytest.approx(500, abs=2)
    assert (results.table("item_fit")["rmsd"][:6] > 0.1).all()
    assert results.table("item_parameters").query("country == ''")["se"].isna().all()


def test_guessing_as_a_probability_sets_the_scale():
    rng, slope, difficulty = np.random.default_rng(1), np.linspace(0.8, 1.8, 16), np.resize([-1.2, 0.4, -0.4, 1.1], 16)
    guessing = np.resize([0.2, 0.2, 0], 16)
    frame = answers(rng, rng.normal(size=6000), slope, difficulty).mask(rng.random((6000, 16)) < guessing, 1)
    fixed = pd.DataFrame(
        {"item": frame.columns, "slope": slope, "difficulty": difficulty, "guessing_probability": guessing}
    )
    estimate, se = figures(
        ml(bi.Assessment.from_frame(frame, items="Q*"), bi.Spec(model="3PL"), fixed_items=fixed), "summary"
    )[:2]
    assert (np.abs(estimate - [500, 100]) < 3 * se).all()


def test_the_default_se_holds_the_noise_of_the_flags():
    """Without schools the flags' noise is a large share. The same students under `none` take out most of the chance."""
    rng, country = np.random.default_rng(0), np.arange(8).repeat(1500)
    slope, difficulty = (
        np.exp(rng.normal(0.1, 0.2, 16)),
        (rng.normal(0, 0.7, 16) + rng.normal(0, 0.3, (8, 16)))[country],
    )
    found = []
    for _ in range(40):
        frame = answers(rng, rng.normal(size=len(country)), slope, difficulty, cnt=country)
        fitter = Fitter(read(frame, school=False, weight=None), bi.Options())
        trees = [fitter.fit(spec, "ml", 1).tree for spec in (bi.Spec(), NO_DIF)]
        gap, deviations = (
            np.subtract(*(figures(tree, group) for tree in trees)) for group in ("summary", "deviations")
        )
        found.append([gap[0, :8], np.square(deviations[:, :8]).sum(axis=0)])
    gap, variance = np.swapaxes(found, 0, 1)
    assert np.sqrt(variance.mean() / gap.var(axis=0, ddof=1).mean()) == pytest.approx(1, abs=0.15)


def test_generalised_errors_pool_all_items_and_add_link_error_once():
    data = World(countries=4, dif=0.3).study(0).data
    results = run(data, bi.Multiverse(dif=["none", "random"], items=["all", "half"]))
    none, random = (figures(results.fit(bi.Spec(dif=dif)), "summary") for dif in ("none", "random"))
    row = list(results.fit()["summary"]["statistic"].values).index("link_error")
    variance = (none[1] ** 2 + none[row] ** 2 + random[1] ** 2) / 2 + (none[0] - random[0]) ** 2 / 4
    np.testing.assert_allclose(results.summary()["generalised_se"], np.sqrt(variance), rtol=1e-5)
    pooled = bi.differences(results.pooled())
    np.testing.assert_allclose(pooled["generalised_se"], results.differences()["generalised_se"], rtol=0.05)
    alone = run(data, bi.Multiverse(dif="random")).summary()
    np.testing.assert_allclose(alone[["total_se_net", "generalised_se"]].T, [alone["total_se"]] * 2, rtol=1e-6)
    assert run(data, bi.Multiverse(dif="none", items="half")).summary()["generalised_se"].isna().all()


def test_school_covariates_of_pure_noise_lose_to_the_true_model():
    winners = []
    for rng in map(np.random.default_rng, range(10)):
        school = np.arange(180).repeat(25)
        noise = {f"z{number}": rng.normal(size=180)[school] for number in range(5)}
        ability = 0.6 * rng.normal(size=180)[school] + 0.8 * rng.normal(size=len(school))
        real = {"real": ability + 2 * rng.normal(size=len(school))}
        data = read(
            answers(
                rng, ability, np.full(12, 1.2), np.linspace(-1, 1, 12), cnt=school // 60, school=school, **noise | real
            ),
            weight=None,
        )
        models = {"plain": [], "true": ["real"], "noise": ["real", *noise]}
        table = bi.predictive_weights(
            {name: bi.fit(data, NO_DIF, "advi", covariates=terms) for name, terms in models.items()}
        )
        winners.append(table.index[0])
        assert table["p"]["noise"] - table["p"]["true"] > 3 * 15 and table["weight"].sum() == pytest.approx(1)
    assert winners.count("true") >= 8 and "plain" not in winners


@pytest.mark.parametrize(("digits", "terms", "words"), [(5, 1, "left out"), (1, 2, "hard to tell apart")])
def test_nearly_collinear_covariates_are_named(digits, terms, words):
    frame = small_frame().assign(z=lambda own: (own["escs"] / 0.93).round(digits))
    tree = ml(read(frame), covariates=["escs", "z"])
    assert "'z' is nearly or wholly collinear with 'escs'" in tree.attrs["notes"] and words in tree.attrs["notes"]
    assert tree["summary"].sizes["term"] == terms
    assert np.abs(statistic(tree, "coefficient", "estimate") / statistic(tree, "coefficient", "se")).max() < 8


def two_cycles(rng, students, later_sd=1.0, rise=0.0):
    """30 items a cycle, of which 8 link."""
    cycle = np.arange(2).repeat(students)
    slope, difficulty = np.exp(0.25 * np.sin(np.arange(52))), np.cos(3 * np.arange(52))
    ability = rng.normal(cycle * rise, later_sd**cycle)
    frame = answers(rng, ability, slope, difficulty).mask(np.abs(np.arange(52) - 14.5 - 22 * cycle[:, None]) > 15)
    return bi.Assessment.from_frame(frame.assign(year=2015 + 3 * cycle), items="Q*", cycle="year")


@pytest.mark.parametrize("method", ["ml", "laplace"])
def test_a_change_in_the_sd_is_recovered(method):
    study = bi.Study(
        two_cycles(np.random.default_rng(0), 20_000, 1.2, 0.3), trend=bi.TrendSettings(model="2PL", plausible_values=5)
    )
    table = bi.run_trends(study, [method], workers=1, progress=False).estimates()
    assert (np.abs(table["estimate"] - table["parameter"].map({"mean": 30, "sd": 20})) < 3 * table["se"]).all()
    assert len(table) == 4 and table["se"].max() < 2


def test_a_trends_se_holds_the_item_parameters_error_and_its_link_error_does_not():
    settings, rng = bi.TrendSettings(model="2PL", plausible_values=5), np.random.default_rng(0)
    runs = (
        bi.run_trends(bi.Study(two_cycles(rng, 1000), trend=settings), ["ml"], workers=1, progress=False)
        for _ in range(50)
    )
    table = pd.concat(results.estimates() for results in runs)
    ratio = np.sqrt((table[["se", "estimate"]] ** 2).groupby([table["parameter"], table["link"]]).mean())
    np.testing.assert_allclose(ratio["se"], ratio["estimate"], rtol=0.2)
    # Nothing drifts, so only the floor at 0 keeps the link error from adding nothing.
    assert (table["total_se"] / table["se"])[table["parameter"] == "mean"].mean() < 1.1


def test_the_design_correction_leaves_every_estimate_where_the_posterior_has_it():
    tree = bi.fit(World(countries=3, schools=16, background=True).study(0).data, NO_DIF, "advi", covariates=["ses"])
    for name in ("country_mean", "country_sd", "group_sd", "coefficient"):
        uncorrected = tree["posterior_raw"][name].mean(["chain", "draw"])
        np.testing.assert_allclose(statistic(tree, name, "estimate"), uncorrected, atol=1e-6)
        np.testing.assert_allclose(tree["posterior"][name].mean(["chain", "draw"]), uncorrected, atol=1e-6)


def test_a_barely_determined_item_or_regressor_does_not_blow_up_the_errors():
    """In the first fit a flagged 3PLRH item has run to a step; in the second, few students have not-reached items."""
    data = bi.simulate_pisa2018(students=16_000, countries=8).assessment()
    fitter, first = Fitter(data, bi.Options()), {"positions": "1", "calibration": "concurrent"}
    halved = {"model": "1PL", "dif": "rmsd:0.05", "items": "other-half", "positions": "1", "calibration": "pooled"}
    for spec, like in (
        (bi.Spec(model="3PLRH", missing="ignored", **first), bi.Spec(missing="ignored", **first)),
        (bi.Spec(missing="propensity", **halved), bi.Spec(missing="ignored", **halved)),
    ):
        se, expected = (fitter.fit(each, "ml", 1).tree["summary"]["country_mean"][1] for each in (spec, like))
        np.testing.assert_allclose(se, expected, rtol=0.25)
