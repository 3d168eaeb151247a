import runpy
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numba.core.event import install_recorder

import bayesirt as bi
from bayesirt.inference.bayes import posterior
from bayesirt.inference.bayes.advi import fit_mean_field
from bayesirt.inference.fitter import Fitter
from bayesirt.inference.ml import optimise
from benchmarks import shapes, validation
from benchmarks.common import agreement, figures
from tests.conftest import ml, read, small_frame

MODELS = Path(__file__).parents[1] / "models"
NO_DIF = bi.Spec(dif="none")


@pytest.fixture(scope="module")
def trees(data):
    return {method: bi.fit(data, bi.Spec(), method) for method in ("ml", "advi", "nuts")}


@pytest.fixture(scope="module")
def short_test_trees():
    """Few items with many answers each, where Laplace's approximation passes its checks."""
    data = read(small_frame(countries=("ALB", "AUS", "AUT"), students=1200))
    return {method: bi.fit(data, NO_DIF, method) for method in ("ml", "laplace")}


@pytest.mark.parametrize("method", ["ml", "laplace", "advi", "nuts"])
def test_every_method_gives_a_tree_that_arviz_reads_on_the_papers_scale(request, method):
    trees = request.getfixturevalue("short_test_trees" if method == "laplace" else "trees")
    tree = trees[method]
    assert tree.attrs["method"] == tree.attrs["method_used"] == method
    summary = az.summary(tree, var_names=["country_mean", "country_sd"], round_to="none")
    assert summary.index[0] == "country_mean[ALB]"
    np.testing.assert_allclose(summary[["mean", "sd"]].T, figures(tree, "summary")[:2], rtol=1e-3)
    mean, sd = np.split(figures(tree, "posterior"), 2, axis=-1)
    np.testing.assert_allclose(mean.mean(axis=-1), 500, atol=1e-4)
    mixture_variance = (sd**2).mean(axis=-1) + mean.var(axis=-1)
    if method == "ml":
        # Its draws are normal about the estimates, so their squares also hold the sampling variances.
        sampling = np.square(figures(tree, "summary")[1]).sum() / mean.shape[-1]
        assert np.sqrt(mixture_variance.mean() - sampling) == pytest.approx(100, abs=0.001)
    else:
        assert np.sqrt(mixture_variance).mean() == pytest.approx(100, abs=0.2)
    np.testing.assert_allclose(figures(tree, "summary")[0], figures(trees["ml"], "summary")[0], atol=4)


def test_laplace_notices_that_many_thin_items_shift_the_mode(data, trees):
    tree = bi.fit(data, bi.Spec(), "laplace")
    assert (tree.attrs["method"], tree.attrs["method_used"]) == ("laplace", "nuts") and tree.attrs["shift"] > 0.2
    np.testing.assert_allclose(figures(tree, "summary")[0], figures(trees["ml"], "summary")[0], atol=4)


@pytest.mark.parametrize("method", ["laplace", "advi"])
def test_approximations_agree_with_nuts(data, method):
    data, spec = (read(small_frame(students=1200)), NO_DIF) if method == "laplace" else (data, bi.Spec())
    approximate = bi.fit(data, spec, method)
    assert approximate.attrs["method_used"] == method
    found = agreement(approximate, bi.fit(data, spec, "nuts"))
    assert found["largest_gap"] < 0.25 and found["least_sd_ratio"] > 0.85 and found["greatest_sd_ratio"] < 1.15


def test_a_seed_gives_the_same_draws_on_any_number_of_threads(data, trees):
    for method in ("advi", "nuts"):
        np.testing.assert_array_equal(
            figures(bi.fit(data, bi.Spec(), method, threads=1), "posterior"), figures(trees[method], "posterior")
        )


def test_the_density_is_the_same_when_threads_share_its_blocks(data, monkeypatch):
    monkeypatch.setattr("bayesirt.model.pymc_model.THREADED_ROWS", 0)
    one, two = (bi.fit(data, bi.Spec(), "advi", threads=count)["posterior"]["country_mean"] for count in (1, 2))
    np.testing.assert_array_equal(one, two)


def test_advi_finds_a_normal_that_it_does_not_start_from():
    found = fit_mean_field(lambda x: (0.0, -(x - 1) / 2.25), 5, np.eye(5), np.random.default_rng(1))
    np.testing.assert_allclose([found.mean, found.sd], [[1] * 5, [1.5] * 5], atol=0.1)


def test_the_mode_and_curvature_are_those_of_the_pymc_model(data):
    fitter = Fitter(data, bi.Options())
    whitening = fitter.posterior(fitter.problem(bi.Spec(dif="random").choices)).whitening
    density, white = whitening.density(), np.random.default_rng(0).normal(size=whitening.size)
    assert np.abs(density(0 * white)[1][whitening.scales :]).max() < 0.02
    nudge = 0.01 * white * (np.arange(whitening.size) >= whitening.scales)
    np.testing.assert_allclose(
        (density(nudge)[1] - density(-nudge)[1])[whitening.scales :] / 2, -nudge[whitening.scales :], atol=2e-3
    )
    direction = np.random.default_rng(1).normal(size=whitening.size) * 1e-3
    assert (density(white + direction)[0] - density(white - direction)[0]) / 2 == pytest.approx(
        density(white)[1] @ direction, rel=0.02
    )


def test_pm_sample_works_on_the_built_model():
    data = read(small_frame())
    model = bi.build_model(data, NO_DIF)
    assert isinstance(model, pm.Model)
    draws = pm.sample(400, tune=400, chains=2, model=model, random_seed=1, progressbar=False)
    ours = figures(bi.fit(data, NO_DIF, "nuts"), "posterior_raw")
    assert (
        np.abs(figures(draws, "posterior").mean(axis=(0, 1)) - ours.mean(axis=(0, 1))) < 0.25 * ours.std(axis=(0, 1))
    ).all()


def test_an_unconverged_fit_never_passes(data, monkeypatch):
    with pytest.raises(bi.FitError, match="ESS") as caught:
        bi.fit(data, bi.Spec(), "nuts", draws=30)
    assert caught.value.tree.attrs["converged"] == 0
    monkeypatch.setattr(optimise, "ROUNDS", 1)
    monkeypatch.setattr(optimise, "STEPS_A_ROUND", 1)
    with pytest.raises(bi.FitError, match="optimiser did not converge"):
        ml(data)


def test_a_poor_approximation_goes_on_with_nuts(monkeypatch):
    monkeypatch.setattr(posterior, "MOST_MISMATCH", 1e-3)
    tree = bi.fit(read(small_frame()), NO_DIF, "advi")
    assert (tree.attrs["method"], tree.attrs["method_used"]) == ("advi", "nuts") and tree.attrs["ess"] >= 400


def test_without_its_effects_the_twin_is_recovered():
    twin = bi.simulate_pisa2018(5, effects=validation.PLAIN)
    tree = ml(twin.assessment())
    estimate, se = figures(tree, "summary")[:2]
    items = tree["items"]["parameters"].values.swapaxes(1, 2).reshape(2, -1)
    true_items = twin.truth[twin.truth["parameter"].isin(["slope", "difficulty"])]["value"]
    for z in ((estimate - validation.true_figures(twin)) / se, (items[0] - true_items) / items[1]):
        assert np.abs(z).max() < 4 and 0.75 < np.sqrt(np.mean(z**2)) < 1.25


def test_a_country_with_every_item_flagged_fails_by_name():
    frame = small_frame(students=600)
    odd = frame["cnt"] == "NA"
    frame.loc[odd, "Q1":"Q8"] = frame.loc[odd, "Q1":"Q8"].to_numpy()[:, [2, 3, 0, 1, 6, 7, 4, 5]]
    with pytest.raises(bi.FitError, match=r"No item links .*NA"):
        ml(read(frame), bi.Spec(dif="rmsd:0.02"))


def test_small_cells_are_never_flagged_and_that_is_said():
    tree = ml(read(small_frame(students=96)), bi.Spec(dif="rmsd:0.01"))
    assert not tree["items"]["flagged"].any() and "under 100 answers" in tree.attrs["notes"]


def test_covariates_leave_the_means_and_their_errors_much_as_they_are():
    frame = small_frame(students=1200)
    frame = frame.assign(
        school=frame.groupby("cnt")["escs"].rank(method="first") // 30, Q1=frame["Q1"] + frame["Q2"]
    ).drop(columns="Q2")
    frame.loc[::20, "escs"] = np.nan
    data = read(frame, groups=["female"])
    plain = figures(ml(read(frame)), "summary")
    for method in ("ml", "advi"):
        tree = bi.fit(data, NO_DIF, method, covariates=["escs"])
        np.testing.assert_allclose(figures(tree, "summary")[0], plain[0], atol=2.5)
        # Schools differ here only through escs, so this error is right only if it counts the mix of covariates.
        np.testing.assert_allclose(figures(tree, "summary")[1, :3], plain[1, :3], rtol=0.12)
        slope = tree["summary"]["coefficient"].sel(term="escs")
        assert (np.abs(slope[0] - 100 * 0.4 / np.sqrt(1.16 + 0.107)) < 3 * slope[1]).all()
        gaps = bi.groups(tree).query("versus != ''")
        assert len(gaps) == 6 and (gaps["estimate"].abs() < 3.5 * gaps["se"]).all()


def test_the_scale_can_be_set_or_matched():
    frame = small_frame()
    frame = frame.assign(PV1=400 + 50 * frame["escs"], PV2=400 + 50 * frame["escs"])
    data = read(frame, weight=None)
    own = figures(ml(data, scale={"mean": 0, "sd": 1, "over": ["NA"]}), "summary")[0]
    np.testing.assert_allclose(own[[1, 4]], [0, 1], atol=1e-9)
    matched, default = (figures(ml(data, scale=scale), "summary")[0] for scale in ({"match": "PV*"}, {}))
    np.testing.assert_allclose(matched[:3], frame["PV1"].mean() + frame["PV1"].std(ddof=0) * (default[:3] - 500) / 100)


def test_priors_change_by_name(data):
    tight = bi.fit(data, NO_DIF, "laplace", priors={"slope_mean": {"centre": 3, "spread": 0.01}})
    assert tight["posterior"]["slope_mean"].mean() == pytest.approx(3, abs=0.02)
    with pytest.raises(bi.InputError, match="Did you mean 'slope_sd'"):
        bi.fit(data, priors={"slope_sdd": {"spread": 1}})


def test_a_users_curve_works_in_every_method():
    runpy.run_path(MODELS / "own_curve.py")
    data = read(small_frame(students=1200, items=12))
    plain = figures(ml(data), "summary")[0]
    for method in ("ml", "laplace", "advi", "nuts"):
        tree = bi.fit(data, bi.Spec(model="slipping", dif="none"), method)
        assert "slip" in tree["items"]["parameter"]
        np.testing.assert_allclose(figures(tree, "summary")[0], plain, atol=3)


def test_fixed_items_set_one_countrys_scale():
    example = runpy.run_path(MODELS / "fixed_items.py")
    truth = example["twin"].truth.query("country == 'ALB' and parameter in ('mean', 'sd')")["value"]
    fixed = example["published"][["item", "slope", "difficulty"]].head(40)
    for tree in (example["tree"], bi.fit(example["albania"], NO_DIF, "laplace", fixed_items=fixed)):
        estimate, se = figures(tree, "summary")[:2]
        assert (np.abs(estimate - truth) < 3 * se).all() and se.min() > 1
        np.testing.assert_allclose(tree["items"]["parameters"][0, :40], fixed[["slope", "difficulty"]])


def test_loo_and_predictive_checks():
    data = read(small_frame())
    tree = bi.fit(data, NO_DIF, "laplace", log_likelihood=True, predictive_checks=True)
    assert az.loo(tree).n_data_points == 720
    observed, drawn = tree["observed_data"]["item_mean"], tree["posterior_predictive"]["item_mean"]
    assert (abs(drawn.mean(["chain", "draw"]) - observed) < 3.5 * drawn.std(["chain", "draw"])).all()
    assert tree["prior_predictive"]["item_mean"].std("draw").mean() > 3 * drawn.std(["chain", "draw"]).mean()
    wrong = bi.fit(
        data, NO_DIF, "laplace", log_likelihood=True, priors={"difficulty_sd": {"centre": 0.03, "spread": 0.01}}
    )
    assert bi.predictive_weights({"wrong": wrong, "free": tree}).index[0] == "free"
    with pytest.raises(bi.InputError, match="same answers"):
        bi.predictive_weights(
            {"all": tree, "half": bi.fit(data, bi.Spec(dif="none", items="half"), "laplace", log_likelihood=True)}
        )


def test_plausible_values_give_the_fits_means_and_design_errors():
    twin = bi.simulate_pisa2018(2, 12_000, 4, validation.PLAIN, between=0.4)
    data = twin.assessment()
    values = bi.plausible_values(data, NO_DIF)
    pd.testing.assert_frame_equal(
        values[["country"]].reset_index(drop=True), twin.responses[["country"]], check_dtype=False
    )
    means, errors = [], []
    for _, own in values.groupby("country"):
        weights, drawn = own.filter(like="W_FSTU").to_numpy(), own.filter(like="PV").to_numpy()
        estimates = weights.T @ drawn / weights.sum(axis=0)[:, None]
        means.append(estimates[0].mean())
        errors.append(
            np.sqrt(np.square(estimates[1:] - estimates[0]).sum(axis=0).mean() / 20 + 1.1 * estimates[0].var(ddof=1))
        )
    tree = ml(data, scale={"over": "AUS"})
    np.testing.assert_allclose(means, figures(ml(data), "summary")[0, :4], atol=1.5)
    # On Australia's scale, a country's error is that of its difference from Australia.
    unit = figures(ml(data), "summary")[0, 5] / 100
    np.testing.assert_allclose(np.hypot(errors[2:], errors[1]), figures(tree, "summary")[1, 2:4] * unit, rtol=0.15)


def test_a_ridge_that_runs_into_a_bound_converges():
    data = bi.simulate_pisa2018(students=4000, countries=3).assessment()
    tree = ml(data, bi.Spec(model="3PLRH", dif="rmsd:0.05", positions="1"))
    assert tree.attrs["converged"] and "ran to their bounds" in tree.attrs["notes"]


@pytest.mark.parametrize(
    ("size", "model", "seed"), [((2000, 5, 4), "3PLRH", 5), ((2000, 5, 4), "3PLRH", 6), ((600, 600, 3), "2PL", 1)]
)
def test_doubling_the_grid_moves_nothing_on_very_short_and_very_long_tests(size, model, seed):
    data = shapes.simulated(*size, shapes.complete, seed).assessment()
    one, two = (figures(ml(data, bi.Spec(model=model), grid_factor=factor), "summary")[:2] for factor in (1, 2))
    np.testing.assert_allclose(one, two, atol=0.05, rtol=0)


def test_a_second_fit_of_other_sizes_compiles_nothing(trees):
    with install_recorder("numba:compile") as compiled:
        bi.fit(bi.simulate_pisa2018(4, 5000, 3).assessment(), bi.Spec(), "advi")
    assert not compiled.buffer
