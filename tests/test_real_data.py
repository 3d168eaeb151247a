"""Against results from R's sirt and TAM on the OECD's PISA data."""

import runpy
import sys
from dataclasses import replace
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest

import bayesirt as bi
from bayesirt.estimands.derivative import jacobian_at
from bayesirt.inference.fitter import Fitter
from bayesirt.inference.ml.country_fit import coefficients_of
from bayesirt.inference.ml.two_step import calibrate_items, fit_countries, two_step_estimate
from bayesirt.model.calibration_sample import CalibrationSample
from benchmarks.common import DATA, agreement, figures
from benchmarks.validation import shuffled_booklets
from tests.conftest import ml

FIGURE = ["model", "dif", "missing", "items", "positions", "country", "parameter"]


def expected(data_set, name):
    return pd.read_csv(DATA / data_set / "expected" / f"{name}.csv", dtype={"positions": str})


def with_shared_replicates(deviations):
    """The SEs of refits that give all 26 countries their replicate number r at once, as the reference's do."""
    return np.linalg.norm(deviations[: 26 * 80].reshape(26, 80, -1).sum(axis=0), axis=0)


def assert_estimates_match(results, data_set):
    theirs = expected(data_set, "estimates")
    both = theirs.merge(results.estimates().query("method == 'ml'"), on=FIGURE)
    assert len(both) == len(theirs) and results.failures().empty
    np.testing.assert_allclose(both["estimate_y"], both["estimate_x"], atol=0.1, rtol=0)


def test_2006_ml_estimates_flags_and_standard_errors(pisa2006):
    results = bi.run(pisa2006, ["ml"], workers=1)
    assert_estimates_match(results, "pisa2006-reading")
    fit = expected("pisa2006-reading", "rmsd").merge(results.table("item_fit"), on=["country", "item"])
    assert len(fit) == 26 * 28 - 4
    np.testing.assert_allclose(fit[["rmsd_y", "md_y"]], fit[["rmsd_x", "md_x"]], atol=5e-5, rtol=0)
    for cutoff in (0.05, 0.08):
        flagged = results.fit(bi.Spec(dif=f"rmsd:{cutoff}"))["items"]["flagged"].to_series()
        assert set(flagged.index[flagged]) == set(fit[fit["rmsd_x"] > cutoff].set_index(["country", "item"]).index)
    errors = with_shared_replicates(figures(results.fit(bi.Spec(dif="none")), "deviations"))
    np.testing.assert_allclose(errors, expected("pisa2006-reading", "standard_errors")["se"], rtol=0.03)


def test_2006_nuts_and_advi(pisa2006):
    nuts, advi = (bi.fit(pisa2006.data, bi.Spec(dif="none"), method) for method in ("nuts", "advi"))
    np.testing.assert_allclose(
        figures(nuts, "summary")[0], expected("pisa2006-reading", "concurrent")["estimate"], atol=0.7, rtol=0
    )
    summary = az.summary(nuts, round_to="none")
    assert summary["r_hat"].max() <= 1.01 and summary["ess_bulk"].min() >= 400
    found = agreement(advi, nuts)
    assert found["largest_gap"] <= 0.25 and found["least_sd_ratio"] >= 0.85 and found["greatest_sd_ratio"] <= 1.15
    ratio = figures(advi, "posterior").std(axis=(0, 1)) / expected("pisa2006-reading", "standard_errors")["se"]
    assert 0.92 <= ratio.median() <= 1.10


@pytest.mark.parametrize("dif", ["none", "rmsd:0.05"])
def test_2006_one_step_replicates_equal_full_refits(pisa2006, dif):
    data = pisa2006.data
    fitter = Fitter(data, bi.Options())
    problem = fitter.problem(bi.Spec(dif=dif).choices)
    estimands, concurrent = fitter.estimands(problem), problem.choices.calibration == "concurrent"
    estimate, points = two_step_estimate(problem, estimands, fitter.calibration(problem)), estimands.points
    refits = []
    for factor in data.dataset["replicate_factor"].values.T:
        reweighted = replace(data, dataset=data.dataset.assign(weight=data.dataset["weight"] * factor))
        again = replace(problem, sample=replace(problem.sample, responses=replace(problem.responses, data=reweighted)))
        calibration = calibrate_items(
            again, CalibrationSample.of_countries(again.responses, None, concurrent=concurrent)
        )
        refits.append(points(estimands.latent(coefficients_of(fit_countries(again, calibration)))))
    se = with_shared_replicates(estimate.deviations @ jacobian_at(points, estimate.latent))
    np.testing.assert_allclose(se, np.sqrt(np.square(refits - points(estimate.latent)).sum(axis=0) / 20), rtol=0.02)


@pytest.mark.parametrize("spec", [bi.Spec(), bi.Spec(model="3PLRH", dif="rmsd:0.05", items="half")])
def test_2006_doubling_the_grid_moves_nothing(pisa2006, spec):
    coarse, fine = (figures(ml(pisa2006.data, spec, grid_factor=factor), "summary")[0] for factor in (1, 2))
    np.testing.assert_allclose(coarse, fine, atol=0.05, rtol=0)


def test_2009_all_162_specifications(pisa2009):
    results = bi.run(pisa2009, ["ml", "advi"])
    assert_estimates_match(results, "pisa2009-reading")
    assert (results.summary()["n_specs"] == 162).all()
    assert results.table("checks")["agrees"].all()


@pytest.mark.usefixtures("pisa2009")
def test_2009_shuffled_booklets_leave_little_net_model_error():
    assert shuffled_booklets(8).loc["shuffled", "variance_kept"] < 0.5


def test_turkeys_gap_has_the_joint_design_error(turkey):
    data = bi.Assessment.from_file(**dict(turkey.data.settings) | {"groups": ["female"]})
    results = bi.run(bi.Study(data), ["ml"], workers=1)
    assert len(results.diagnostics()) == 6 and results.failures().empty
    gap = results.groups().query(
        "domain == 'mathematics' and cycle == '2012' and parameter == 'mean' and versus == '0'"
    )
    # The official SE of 4.7 is on a scale on which Turkey's SD is 91; here it is 100.
    assert gap["reference_se"].item() * 0.91 == pytest.approx(4.7, rel=0.12)


def test_the_turkish_trend_script_runs(monkeypatch):
    """Its multiverse has both adjustments, and it reads one pooled row a domain."""
    study = DATA / "pisa-turkey-trend" / "study.toml"
    if not study.is_file():
        pytest.skip("the real data set pisa-turkey-trend is not here")
    monkeypatch.setattr(sys, "argv", ["", str(study)])
    script = runpy.run_path(Path(__file__).parents[1] / "analyses" / "turkey_2009_2012.py")
    for domain in ("reading", "science"):
        assert script["marginal"]["the full procedure"][domain] == pytest.approx(
            script["official"][domain]["official"], abs=2
        )
