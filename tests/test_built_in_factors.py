"""The levels `propensity`, `other-half` and `by-item`, the factor `weighting`, and adding a factor or a figure.

All data are simulated.
"""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bayesirt as bi
from bayesirt.estimands import figures as population_figures
from bayesirt.estimands.metric import Metric
from bayesirt.estimands.populations import population_log_sd, population_mean
from bayesirt.spec.factor import Level
from bayesirt.spec.factors import FACTORS
from benchmarks.common import figures
from tests.conftest import ml, read, small_frame


@pytest.mark.parametrize("method", ["ml", "advi"])
def test_without_weighting_the_figures_are_those_of_unweighted_data(method):
    frame = small_frame()
    unweighted = bi.fit(read(frame), bi.Spec(dif="none", weighting="none"), method)
    expected = bi.fit(read(frame, weight=None), bi.Spec(dif="none"), method)
    np.testing.assert_allclose(figures(unweighted, "summary"), figures(expected, "summary"), rtol=1e-9)
    with pytest.raises(bi.InputError, match="needs 'weight'"):
        bi.Study(read(frame, weight=None), bi.Multiverse(weighting=["student", "none"]))


def test_without_weighting_replicates_still_give_the_schools_error(data):
    tree = ml(data, bi.Spec(dif="none", weighting="none"))
    np.testing.assert_allclose(figures(tree, "summary")[1], figures(ml(data), "summary")[1], rtol=0.3)
    assert "80 replicates" in tree.attrs["sampling_error"]


def test_the_other_half_has_the_other_units():
    frame = small_frame(items=12)
    tree = ml(read(frame), bi.Spec(dif="none", items="other-half"))
    expected = ml(read(frame, items=[f"Q{item}" for item in range(2, 13, 2)]))
    assert list(tree["item"].values) == list(expected["item"].values)
    np.testing.assert_allclose(figures(tree, "summary")[:2], figures(expected, "summary")[:2], rtol=1e-6)


def omitting(seed, students):
    """Weaker students omit more, and much more so in C, where some omit everything. Answers that are given obey the 2PL."""
    rng = np.random.default_rng(seed)
    country, escs = np.repeat([0, 1, 2], students), rng.normal(size=3 * students)
    ability = 0.3 * country + 0.5 * escs + rng.normal(0, 0.87, len(country))
    right = rng.random((len(country), 8)) < expit(ability[:, None] - np.linspace(-1, 1, 8))
    omitted = rng.random(right.shape) < np.array([0.05, 0.3, 1])[country, None] * expit(-0.5 - 1.5 * ability[:, None])
    frame = pd.DataFrame(np.where(omitted, 9, right)).add_prefix("Q")
    frame = frame.assign(cnt=np.array(list("ABC"))[country], escs=escs)
    truth = 500 + 100 * np.array([-0.3, 0, 0.3]) / np.sqrt(0.25 + 0.87**2 + 0.06)
    return bi.Assessment.from_frame(frame, country="cnt", items="Q*", omitted=[9]), truth


@pytest.mark.parametrize("method", ["ml", "advi"])
def test_propensity_removes_the_bias_of_ignoring_answers_that_weak_students_omit(method):
    data, truth = omitting(0, 20_000)
    trees = {
        missing: bi.fit(data, bi.Spec(dif="none", missing=missing, calibration="concurrent"), method, covariates="escs")
        for missing in ("ignored", "propensity")
    }
    bias = {missing: np.abs(figures(tree, "summary")[0, :3] - truth).max() for missing, tree in trees.items()}
    assert bias["ignored"] > 5 and bias["propensity"] < 2.5
    # The shares are not reported, and the slope is still that of ability on escs alone.
    slopes = trees["propensity"]["summary"]["coefficient"]
    assert list(slopes["term"].values) == ["escs"]
    np.testing.assert_allclose(slopes[0], 100 * 0.5 / np.sqrt(0.25 + 0.87**2 + 0.06), atol=3)
    assert trees["propensity"].attrs["students"] == 60_000 > trees["ignored"].attrs["students"]


def test_propensitys_standard_errors_are_those_of_repeated_samples():
    spec = bi.Spec(dif="none", missing="propensity")
    summaries = [ml(omitting(seed, 1000)[0], spec, covariates="escs")["summary"] for seed in range(150)]
    for name in ("country_mean", "country_sd", "coefficient"):
        estimate, se = np.array([summary[name].values[:2].reshape(2, -1) for summary in summaries]).swapaxes(0, 1)
        np.testing.assert_allclose(np.sqrt((se**2).mean(axis=0)), estimate.std(axis=0), rtol=0.16, err_msg=name)


def mixed_formats(students=12_000, curves=("3PL", "2PL") * 8):
    rng = np.random.default_rng(0)
    country = np.repeat([0, 1, 2], students)
    ability = 0.7 * (country - 1) + rng.normal(size=len(country))
    guessing = 0.25 * (np.arange(16) % 2 == 0)
    right = guessing + (1 - guessing) * expit(1.6 * ability[:, None] - np.linspace(-1, 2, 16))
    frame = pd.DataFrame((rng.random(right.shape) < right).astype(int)).add_prefix("Q").assign(cnt=country)
    items = pd.DataFrame({"item": frame.columns[:16], "curve": curves})
    return bi.Assessment.from_frame(frame, country="cnt", item_table=items)


@pytest.mark.parametrize("method", ["ml", "advi"])
def test_by_item_gives_each_item_its_curve(method):
    tree = bi.fit(mixed_formats(), bi.Spec(model="by-item", dif="none", calibration="concurrent"), method)
    guessing = tree["items"]["parameters"].sel(parameter="guessing").values[0]
    assert np.isnan(guessing[1::2]).all()
    np.testing.assert_allclose(expit(guessing[::2]), 0.25, atol=0.05)
    unit = 100 / np.sqrt(1 + 2 / 3 * 0.49)
    truth = [500 - 0.7 * unit, 500, 500 + 0.7 * unit, unit, unit, unit]
    np.testing.assert_allclose(figures(tree, "summary")[0], truth, atol=2.5)


def test_by_item_with_one_curve_is_that_curve_and_bad_curves_are_named():
    spec = bi.Spec(model="by-item", dif="none")
    data = mixed_formats(300, ("2pl", "GPCM") * 8)
    np.testing.assert_array_equal(figures(ml(data, spec), "summary"), figures(ml(data), "summary"))
    for curves, message in (
        (("3PL", "") * 8, "none for Q1, Q3"),
        (("3PL", "4PL") * 8, "Unknown curve of Q1"),
        (("3PL", "1PL") * 8, "one common slope with free slopes"),
    ):
        with pytest.raises(bi.InputError, match=message):
            bi.Study(mixed_formats(100, curves), bi.Multiverse(model=["2PL", "by-item"]))


def test_a_built_in_factor_is_one_row_of_its_table(monkeypatch):
    assert all(isinstance(factor, bi.Factor) for factor in FACTORS.values())
    without_first = Level(choices={"left_out": (lambda data: np.arange(len(data.items)) == 0,)})
    monkeypatch.setitem(FACTORS, "opener", bi.Factor("opener", {"kept": {}, "dropped": without_first}))
    frame = small_frame()
    results = bi.run(bi.Study(read(frame), bi.Multiverse(dif="none", opener=["kept", "dropped"])), ["ml"], workers=1)
    for level, data in (("kept", read(frame)), ("dropped", read(frame, exclude="Q1"))):
        rows = results.estimates().query(f"opener == '{level}'")
        np.testing.assert_allclose(rows["estimate"], figures(ml(data), "summary")[0], rtol=1e-6)
    assert "opener" in set(results.variance_components()["component"])


class UpperQuartile(population_figures.PopulationFigure):
    """Of a normal distribution: the example of docs/architecture.md."""

    parameter, metric = "q3", Metric.LOCATION

    def latent(self, coefficients):
        moments = self.populations.moments
        return population_mean(coefficients, moments) + 0.6745 * np.exp(population_log_sd(coefficients, moments))

    def influence_function(self, predicted, variance, share):
        offset = predicted - share @ predicted
        sd = np.sqrt(share @ (variance + offset**2))
        return offset + 0.6745 * (variance + offset**2 - sd**2) / (2 * sd)


def test_a_figure_is_one_class_and_reaches_every_table(monkeypatch, tmp_path):
    listed = population_figures.POPULATION_FIGURES
    monkeypatch.setattr("bayesirt.estimands.estimands.POPULATION_FIGURES", [*listed, UpperQuartile])
    data = read(small_frame(items=16), groups="female")
    study = bi.Study(data, bi.Multiverse(model=["2PL", "1PL"], dif="none"), bi.Options(covariates="escs"))
    results = bi.run(study, ["ml", "advi"], tmp_path, workers=1)
    for name in ("estimates", "summary", "variance_components", "ranks", "differences", "groups", "compare"):
        assert list(results.table(name)["parameter"].unique()) == ["mean", "sd", "q3"], name
    assert results.summary()[["total_se", "model_error", "generalised_se"]].notna().all(axis=None)
    tree = results.fit()
    for group, rtol in (("summary", 1e-9), ("deviations", 0.02), ("link_deviations", 1e-6)):
        mean, sd, quartile = (tree[group][f"country_{name}"].values for name in ("mean", "sd", "q3"))
        rows = slice(1) if group == "summary" else slice(None)
        gap = np.linalg.norm((quartile - mean - 0.6745 * sd)[rows])
        assert gap < rtol * np.linalg.norm(quartile[rows]), group
    bi.plot_specification_curve(bi.open_results(tmp_path), parameter="q3").save(tmp_path / "q3.svg")
