import runpy
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import zscore

import bayesirt as bi
from bayesirt.cli import main
from bayesirt.inference.trends.scalings import Scalings
from bayesirt.model.panel import Panel
from benchmarks import trend_validation
from benchmarks.common import DATA
from tests.conftest import small_frame

KEYS = {"country": "cnt", "items": "Q*", "school": "school", "weight": "wgt"}


@pytest.fixture(scope="module")
def twin():
    return bi.simulate_pisa2000_2003(2, 16_000, 4, domains=["reading", "science"])


@pytest.fixture(scope="module")
def results(twin, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trend")
    assert (
        main(
            [
                "trend",
                str(twin.write(folder / "data")),
                "--out",
                str(folder / "out"),
                "--method",
                "ml",
                "--method",
                "laplace",
            ]
        )
        == 0
    )
    return bi.open_results(folder / "out")


def cycles_frame(rises=(0, 0.3, 0.6), stretch=(1, 1, 1.3), gaps=(0, 0, 0.5), students=6000):
    """Simulated Rasch answers in three cycles, each of which drops two items and adds two."""
    rng, frames = np.random.default_rng(0), []
    for place, (rise, sd, gap) in enumerate(zip(rises, stretch, gaps, strict=True)):
        female = rng.integers(2, size=students)
        ability = rise + gap * (female - 0.5) + rng.normal(0, sd, students)
        answers = {
            f"Q{item}": (rng.logistic(size=students) < ability - np.sin(item)).astype(int)
            for item in range(2 * place, 2 * place + 14)
        }
        frames.append(
            pd.DataFrame(answers).assign(
                cnt="A", year=2000 + 3 * place, school=np.arange(students) // 20, wgt=1.0, female=female
            )
        )
    return pd.concat(frames, ignore_index=True)


def test_turkey_matches_tam(turkey):
    data = turkey.data.select("mathematics")
    ours = bi.run_trends(replace(turkey, data=data), ["ml", "nuts"]).trends()
    both = ours.merge(pd.read_csv(DATA / "pisa-turkey-trend/expected/trends.csv"), on="trend")
    assert len(both) == 4
    np.testing.assert_allclose(both["logits_x"], both["logits_y"], atol=0.025, rtol=0)
    np.testing.assert_allclose(both["se_logits_x"], both["se_logits_y"], rtol=0.15)


def test_the_twins_trends_are_recovered(twin, results):
    table = results.trends()
    assert set(table.query("method == 'laplace'")["trend"]) - set(table.query("method == 'ml'")["trend"]) == {
        "hierarchical-marginal",
        "hierarchical-conditional",
    }
    kind = np.where(table["trend"].str.endswith("conditional"), "conditional", "marginal")
    both = table.assign(trend=kind).merge(twin.truth, on=["trend", "domain", "country"])
    z = (both["logits_x"] - both["logits_y"]) * both["se"] / both["se_logits"] / both["total_se"]
    assert len(z) == 64 and z.abs().max() < 3.3 and np.sqrt((z**2).mean()) < 1.4
    by_method = table.query("trend == 'marginal'").pivot(index=["domain", "country"], columns="method", values="logits")
    np.testing.assert_allclose(by_method["ml"], by_method["laplace"], atol=0.06)


@pytest.mark.parametrize("method", ["ml", "laplace"])
def test_planted_drift_gives_a_link_error_and_a_total_error_of_the_known_size(method):
    rng = np.random.default_rng(0)
    units, drift_sd, schools, students, between = 12, 0.25, 200, 6000, 0.25
    items = pd.DataFrame({"item": [f"Q{item}" for item in range(3 * units)], "unit": np.repeat(range(units), 3)})
    drift = drift_sd * zscore(rng.normal(size=units), ddof=1)
    school = np.arange(students) % schools
    frames = []
    for year, difficulty in ((2000, np.zeros(len(items))), (2003, drift[items["unit"]])):
        school_mean = np.sqrt(between) * zscore(rng.normal(size=schools), ddof=1)
        ability = school_mean[school] + rng.normal(0, np.sqrt(1 - between), students)
        right = rng.logistic(size=(students, len(items))) < ability[:, None] - difficulty
        answers = pd.DataFrame(right.astype(int), columns=items["item"])
        frames.append(answers.assign(cnt="A", year=year, school=school, wgt=1.0))
    data = bi.Assessment.from_frame(pd.concat(frames, ignore_index=True), **KEYS, cycle="year", item_table=items)
    trend = bi.run_trends(bi.Study(data), [method], workers=1).trends().set_index("trend").loc["marginal"]
    # Ability has SD 1, so a logit is 100 points. An item of middling difficulty has a mean information of 0.2.
    link_error = 100 * drift_sd / np.sqrt(units)
    error_variance = 1 / (0.2 * len(items))
    se = 100 * np.sqrt(2 * (between / schools + (1 - between + error_variance) / students))
    assert trend["link_error"] == pytest.approx(link_error, rel=0.1)
    assert trend["se"] == pytest.approx(se, rel=0.1)
    assert trend["total_se"] == pytest.approx(np.hypot(se, link_error), rel=0.1)


def test_the_covariates_parts_add_up_to_conditional_less_marginal(results):
    split = results.table("covariate_split").query("trend == 'conditional'")
    rest = split.query("part == 'remainder'").groupby("method")["estimate"].agg(lambda own: own.abs().max())
    assert rest["ml"] < 1e-6 and rest["laplace"] < 1.5
    assert set(split.query("part == 'missing'")["covariate"]) == {"hisei"}


def test_relative_difficulty_predicts_original_less_marginal(results):
    table = results.table("link_difficulty")
    assert table["relative_difficulty"].corr(table["original_less_marginal"]) > 0.7
    assert set(table.query("domain == 'reading'")["n_link"]) <= {27, 28}


def test_one_step_unlinking_equals_full_refits(twin):
    scalings = Scalings(Panel.of(twin.assessment().select("reading", countries=["AUS"]), bi.TrendSettings()))
    panel, calibration = scalings.panel, scalings.national[0]
    groups = [panel.is_link & (panel.cycle_of == 1) & (panel.responses.units[0] == unit) for unit in range(7)]
    cycle = np.eye(1, len(calibration.calibration.fit.at.parameters), panel.layout.used.size + 1)
    quick, full = calibration.unlinked_by_one_step(groups, cycle)[0], calibration.unlinked_by_refits(groups) @ cycle.T
    np.testing.assert_allclose(quick, full, atol=0.05 * full.std())


def test_intervals_cover_without_drift():
    assert trend_validation.coverage(1, ["ml"], countries=14).drop(columns="original", level=1).min().min() >= 78


def test_three_cycles_with_trends_in_the_sd_and_a_gap():
    data = bi.Assessment.from_frame(cycles_frame(), **KEYS, cycle="year", groups=["female"])
    results = bi.run_trends(bi.Study(data, trend=bi.TrendSettings(link_error=1.5)), ["ml"])
    table = (
        results.estimates()
        .query("parameters == 'national' and `from` == '2000' and to == '2006'")
        .set_index("parameter")
    )
    truth = {"mean": 0.6, "smoothed mean": 0.6, "sd": np.hypot(1.3, 0.25) - 1, "gap in female: 1 - 0": 0.5}
    for name, value in truth.items():
        assert abs(table["logits"][name] - value) < 3 * table["se_logits"][name] < 0.2
    assert len(results.trends()) == 6 and np.allclose(results.trends()["link_error"], 1.5)
    assert any("no independent check" in line for line in results.manifest["data"])


def test_the_papers_multiverse_under_the_2pl(tmp_path):
    cycles_frame(students=2500).query("year < 2006").to_csv(tmp_path / "a.csv", index=False)
    study = '[data]\npath = "a.csv"\ncountry = "cnt"\ncycle = "year"\nitems = "Q*"\n'
    study += '[trend]\nuse = "gebhardt-adams-2007"\nmodel = "2PL"\ncovariates = ["female"]'
    (tmp_path / "study.toml").write_text(study)
    results = bi.run_trends(tmp_path, ["ml"], workers=1)
    means = results.estimates().query("parameter == 'mean'")
    assert len(means) == 16 and (abs(means["estimate"] - 30) < 3 * means["total_se"]).all()
    summary = pd.concat([results.summary(), results.summary("conditional")])
    summary = summary.query("parameter == 'mean'").set_index("adjustment")
    assert list(summary.index) == ["marginal", "conditional"] and list(summary["n_specs"]) == [8, 8]
    np.testing.assert_allclose(summary["composite"], means.groupby("adjustment")["estimate"].mean()[summary.index])
    for adjustment in (None, "conditional"):
        pooled = results.pooled(adjustment=adjustment)["posterior"]["trend"]
        assert list(pooled["figure"].values) == ["mean, 2000 to 2003"]
        assert pooled[..., 0].std().item() == pytest.approx(summary["total_se"][adjustment or "marginal"], rel=0.01)


def test_one_file_a_cycle_with_renamed_items_equals_the_joined_file(tmp_path):
    frame = cycles_frame(students=800).query("year < 2006")
    early, late = (own.dropna(axis="columns", how="all").drop(columns="year") for _, own in frame.groupby("year"))
    early.to_csv(tmp_path / "early.csv", index=False)
    late.rename(columns={"Q5": "QX", "cnt": "country"}).to_parquet(tmp_path / "late.parquet")
    cycles = {2000: {"path": tmp_path / "early.csv"}, 2003: {"path": tmp_path / "late.parquet", "country": "country"}}
    apart = bi.Assessment.from_cycles(
        cycles, **KEYS, renamed_items=pd.DataFrame({"item_2000": ["Q5"], "item_2003": ["QX"]})
    )
    joined = bi.Assessment.from_frame(frame, **KEYS, cycle="year")
    ours, theirs = (bi.run_trends(bi.Study(data), ["laplace"], workers=1).trends() for data in (apart, joined))
    np.testing.assert_allclose(ours[["estimate", "total_se"]], theirs[["estimate", "total_se"]], atol=0.02)


def test_an_ml_trend_follows_weights_that_vary_within_schools():
    """The weights of the second cycle favour the abler students of every school, for a reason that no column holds."""
    rng, frames, school = np.random.default_rng(0), [], np.arange(8000) // 20
    for year in (2000, 2003):
        advantage = rng.normal(size=len(school))
        ability = 0.5 * advantage + rng.normal(0, 0.4, 400)[school] + rng.normal(0, 0.77, len(school))
        answers = rng.logistic(size=(len(school), 12)) < ability[:, None] - np.linspace(-1.5, 1.5, 12)
        weight = np.where((advantage > 0) & (year == 2003), 4.0, 1.0)
        frame = pd.DataFrame(answers.astype(int)).add_prefix("Q")
        frames.append(frame.assign(cnt="A", year=year, school=school, wgt=weight, ability=ability))
    before, after = (np.average(frame["ability"], weights=frame["wgt"]) for frame in frames)
    data = bi.Assessment.from_frame(pd.concat(frames), **KEYS, cycle="year")
    trends = bi.run_trends(bi.Study(data), ["ml"], workers=1).trends()
    np.testing.assert_allclose(trends["logits"], after - before, atol=0.035)


def test_a_sampled_trend_has_enough_of_each_adjustment_and_no_false_reference():
    frame = cycles_frame(students=600).query("year < 2006").dropna(axis="columns", how="all")
    data = bi.Assessment.from_frame(frame, **KEYS, cycle="year")
    levels = {"parameters": ["national", "international"], "link": ["joint", "linear"], "covariates": ["female"]}
    levels["adjustment"] = ["marginal", "conditional"]
    with pytest.raises(bi.InputError, match="cannot tell these factors apart"):
        bi.TrendSettings(**levels, sample=7).multiverse()
    skip = [{"parameters": "national", "link": "joint", "adjustment": "conditional"}]
    results = bi.run_trends(bi.Study(data, trend=bi.TrendSettings(**levels, skip=skip)), ["ml"], workers=1)
    assert results.summary("conditional").query("parameter == 'mean'")["reference"].isna().all()
    assert results.summary("marginal")["reference"].notna().all()


def test_a_domains_own_weights_are_used():
    frame = small_frame().assign(maths=lambda own: own["wgt"] * (1 + own["female"]))
    items = pd.DataFrame({"item": [f"Q{item}" for item in range(1, 9)], "domain": ["maths", "reading"] * 4})
    data = bi.Assessment.from_frame(frame, **KEYS, item_table=items, domain_weights={"maths": "maths"})
    totals = [data.select(domain).dataset["weight"].sum() for domain in ("maths", "reading")]
    np.testing.assert_allclose(totals, frame[["maths", "wgt"]].sum())


@pytest.mark.parametrize(
    ("change", "settings", "keys", "message"),
    [
        (
            lambda own: own.assign(**{f"Q{item}": own[f"Q{item}"].where(own["year"] == 2000) for item in range(14)}),
            {},
            {},
            "No item links the cycle",
        ),
        (
            lambda own: own.assign(female=own["female"].where(own["year"] == 2000)),
            {"covariates": ["female"]},
            {},
            "'female' is empty in the cycle 2003",
        ),
        (
            lambda own: own.assign(Q5=own["Q5"] * (1 + (own["year"] == 2003) * own["Q6"])),
            {},
            {},
            "link item Q5 has a lower top score in 2000",
        ),
        (lambda own: own, {"items": ["link"]}, {"adaptive": True}, "adaptive"),
        (lambda own: own.assign(year=2000), {}, {}, "two cycles"),
    ],
)
def test_what_cannot_give_a_trend_is_refused_by_name(change, settings, keys, message):
    data = bi.Assessment.from_frame(
        change(cycles_frame(students=400).query("year < 2006")), **KEYS | keys, cycle="year"
    )
    with pytest.raises(bi.InputError, match=message):
        bi.run_trends(bi.Study(data, trend=bi.TrendSettings(**settings)), ["ml"])


def test_the_papers_script_writes_its_tables_and_figures(results, monkeypatch, capsys):
    study = results.folder.parent / "data" / "study.toml"
    monkeypatch.setattr(sys, "argv", ["", str(study), "--out", str(results.folder)])
    assert runpy.run_path(Path(__file__).parents[1] / "analyses" / "gebhardt_adams_2007.py")["main"]() == 0
    assert "SIMULATED" in capsys.readouterr().out
    assert len(list(results.folder.glob("table-*.csv"))) == 7 and len(list(results.folder.glob("figure-*.png"))) == 8
