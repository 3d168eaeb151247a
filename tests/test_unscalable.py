"""Countries whose answers carry no scale, and what the findings say where a figure is undefined. Answers are simulated."""

import re

import numpy as np
import pandas as pd
import pytest

import bayesirt as bi
from bayesirt.cli import main
from bayesirt.data.unscalable import unscalable_countries
from bayesirt.report.findings import model_error_findings, trend_findings
from bayesirt.report.methods import methods_paragraph
from bayesirt.report.page import report_html
from bayesirt.report.terminal import show_results
from bayesirt.runs.scalings import ScalingAnalysis
from tests.conftest import read, small_frame

FRAME = small_frame(countries=("AUT", "BAD", "CAN"), items=12)
ITEMS = [f"Q{item + 1}" for item in range(12)]
CHANCE = (np.random.default_rng(2).random((240, 12)) < 0.25).astype(int)
QUICK = {"methods": ["ml"], "workers": 1, "progress": False}
NO_DIF = bi.Multiverse(dif=["none"])


def spoiled(answers, frame=FRAME, items=ITEMS):
    frame = frame.copy()
    frame.loc[frame["cnt"] == "BAD", items] = answers
    return frame


def test_reliability_is_cronbachs_alpha_for_complete_partial_credit_answers():
    frame = FRAME.assign(Q1=FRAME["Q1"] + FRAME["Q12"]).drop(columns="Q12")
    scores = frame.query("cnt == 'AUT'")[ITEMS[:-1]]
    alpha = 11 / 10 * (1 - scores.var().sum() / scores.sum(axis=1).var())
    statistics = read(frame).score_statistics["AUT", ""]
    assert statistics.reliability == pytest.approx(alpha, abs=1e-6)
    assert statistics.zero_share == (scores.sum(axis=1) == 0).mean()


def test_a_sparse_design_keeps_its_scale():
    frame = small_frame(students=3000, items=12)
    frame[ITEMS] = frame[ITEMS].mask(np.random.default_rng(0).random((len(frame), 12)) < 0.85)
    data = read(frame)
    assert data.score_statistics["AUT", ""].reliability < 0.5 and not unscalable_countries(data)


@pytest.mark.parametrize("seed", range(5))
def test_equally_hard_items_are_no_disagreement(seed):
    rng = np.random.default_rng(seed)
    right = rng.logistic(size=(1000, 100)) < rng.normal(size=(1000, 1))
    frame = pd.DataFrame(right * 1).add_prefix("Q").assign(cnt=np.arange(1000) % 2)
    assert not unscalable_countries(bi.Assessment.from_frame(frame, country="cnt", items="Q*"))


def test_two_items_with_an_ordinary_correlation_keep_their_scale():
    answers = [[0, 0]] * 57 + [[1, 1]] * 57 + [[0, 1]] * 43 + [[1, 0]] * 43
    data = bi.Assessment.from_frame(pd.DataFrame(answers, columns=["Q1", "Q2"]), items="Q*")
    statistics = data.score_statistics["sample", ""]
    assert statistics.reliability < 0.3 and statistics.covariance_z < 3 and not unscalable_countries(data)


@pytest.mark.parametrize(
    ("answers", "cause"),
    [
        (0, "100% of its students have a zero score"),
        (1, "perfect score"),
        (9, "omitted or not reached"),
        ([0, 1] * 6, "do not vary"),
        (CHANCE, "reliability is 0.[01]"),
        (1 - FRAME.query("cnt == 'BAD'")[ITEMS].to_numpy(), "reversed key"),
        (CHANCE * (np.arange(240) % 3 > 0)[:, None], "no easier there"),
        (FRAME.query("cnt == 'CAN'")[ITEMS].to_numpy() * (np.arange(240) % 5 == 0)[:, None], "not tested"),
        # Half of the students stop early. Scored as wrong, that would pass for a scale.
        (np.where((np.arange(240) % 2 == 0)[:, None] & (np.arange(12) > 2), 9, CHANCE), "reliability"),
    ],
)
def test_the_cause_is_named(answers, cause):
    (unscalable,) = unscalable_countries(read(spoiled(answers), omitted=9))
    assert unscalable.country == "BAD" and re.search(cause, unscalable.fault)


@pytest.mark.parametrize("name", ["pisa2006", "pisa2009", "turkey"])
def test_no_real_country_is_caught(request, name):
    assert not any(map(unscalable_countries, request.getfixturevalue(name).data.parts.values()))


@pytest.mark.parametrize("function", [bi.fit, bi.build_model, bi.plausible_values])
def test_a_single_fit_says_how_to_exclude_it(function):
    with pytest.raises(bi.FitError, match=r"BAD.*exclude=\['BAD'\]"):
        function(read(spoiled(CHANCE)))


def test_a_run_leaves_it_out_of_that_domain_only():
    table = pd.DataFrame({"item": ITEMS, "domain": ["reading"] * 6 + ["science"] * 6})
    frame = spoiled(0, items=ITEMS[6:])
    results, excluded = (
        bi.run(bi.Study(read(frame, item_table=table, exclude=names), NO_DIF), **QUICK) for names in ([], ["BAD"])
    )
    science, expected = (
        run.summary().query("domain == 'science'").reset_index(drop=True) for run in (results, excluded)
    )
    pd.testing.assert_frame_equal(science, expected)
    assert "BAD" in set(results.summary().query("domain == 'reading'")["country"])
    assert results.failures()[["country", "domain"]].to_numpy().tolist() == [["BAD", "science"]]


def test_a_trend_leaves_it_out_of_every_cycle(tmp_path):
    later = spoiled(CHANCE, small_frame(1, ("AUT", "BAD", "CAN"), items=12))
    frame = pd.concat([FRAME.assign(year=2000), later.assign(year=2003)])
    results = bi.run_trends(bi.Study(read(frame, cycle="year")), out=tmp_path, **QUICK)
    excluded = bi.run_trends(bi.Study(read(frame, cycle="year", exclude="BAD")), **QUICK)
    pd.testing.assert_frame_equal(results.trends(), excluded.trends())
    assert "BAD in 2003" in bi.open_results(tmp_path).failures()["faults"].item()
    assert "BAD was left out" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("exclude", [["CAN"], ["AUT", "CAN"]])
def test_a_study_with_too_little_left_is_refused_by_name(exclude):
    with pytest.raises(bi.InputError, match="answers of BAD carry no scale"):
        bi.run(bi.Study(read(spoiled(CHANCE), exclude=exclude)), **QUICK)


def test_the_commands_name_it(tmp_path, capsys):
    spoiled(0).to_csv(tmp_path / "a.csv", index=False)
    (study := tmp_path / "study.toml").write_text(
        '[data]\npath = "a.csv"\ncountry = "cnt"\nitems = "Q*"\n[multiverse]\ndif = ["none"]\n'
    )
    assert main(["check", str(study)]) == 0
    checked = capsys.readouterr().out
    assert re.search(r"AUT +0\.\d\d +\d\.\d\n +BAD +- +100\.0", checked) and "BAD carry no scale" in checked
    assert main(["run", str(study), "--out", str(tmp_path / "out"), "--method", "ml", "--workers", "1"]) == 3
    top = (tmp_path / "out" / "report.html").read_text().partition('<ul id="findings">')[0]
    paragraph = methods_paragraph(bi.open_results(tmp_path / "out"))
    for text in (capsys.readouterr().out, top, paragraph):
        assert "BAD carry no scale" in text and "failed or did not converge" not in text


def test_one_country_may_be_run_on_a_matched_scale():
    data = read(FRAME.assign(PV1=500 + 90 * FRAME["escs"]), exclude=["BAD", "CAN"])
    with pytest.raises(bi.InputError, match="With one country"):
        ScalingAnalysis.of(bi.Study(data), ["ml"])
    ScalingAnalysis.of(bi.Study(data, options=bi.Options(scale={"match": "PV1"})), ["ml"])


@pytest.mark.parametrize(("sampling_error", "words"), [(np.nan, "scale fixes"), (3.2, "sampling error of 3.2")])
def test_findings_for_one_country_print_no_nan(sampling_error, words):
    summary = pd.DataFrame({"n_specs": [2], "composite_se": sampling_error, "model_error": np.nan})
    (sentence,) = model_error_findings(summary, pd.DataFrame())
    assert words in sentence and "nan" not in sentence


def test_an_undefined_link_correlation_is_said_in_words():
    frame = pd.concat([small_frame(seed).assign(year=2000 + 3 * seed) for seed in (0, 1)])
    sentences = " ".join(trend_findings(bi.run_trends(bi.Study(read(frame, cycle="year")), **QUICK)))
    assert "cannot be correlated" in sentences and "nan" not in sentences


@pytest.mark.parametrize(
    ("levels", "words"),
    [
        ("pooled", "on one pooled population."),
        ("concurrent", "with a population for each country."),
        (["pooled", "concurrent"], "on one pooled population in 1 fit(s), and with a population for each country"),
    ],
)
def test_the_calibration_is_said(capsys, levels, words):
    results = bi.run(bi.Study(read(FRAME), bi.Multiverse(model=["2PL", "1PL"], dif=["none"])), **QUICK)
    tables = {name: results.table(name) for name in results.table_names}
    tables["diagnostics"]["calibration"] = levels
    results = bi.Results(results.manifest, None, tables)
    show_results(results)
    top = report_html(results).partition('<div id="controls">')[0]
    for text in (capsys.readouterr().out, top, methods_paragraph(results)):
        assert f"ML calibrated the items {words}" in text
