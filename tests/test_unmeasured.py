"""Tiny, extreme and absent categories: what they do not measure is empty, and the rest is unharmed. Data are simulated."""

import numpy as np
import pandas as pd
import pytest

import bayesirt as bi
from bayesirt.report.page import report_html
from bayesirt.report.terminal import show_trends
from tests.conftest import ml, read, small_frame

FRAME = small_frame(countries=("AUT", "BEL", "CAN"), students=600, items=12)
ITEMS = [f"Q{item + 1}" for item in range(12)]
QUICK = {"workers": 1, "progress": False}


def with_group(label, rows, scores=None):
    frame = FRAME.assign(kind="main")
    frame.loc[rows, "kind"] = label
    if scores is not None:
        frame.loc[rows, ITEMS] = scores
    return frame


def countries(tree):
    return tree["summary"].to_dataset()[["country_mean", "country_sd"]].sel(statistic=["estimate", "se"]).to_dataarray()


@pytest.mark.parametrize("rows", [[0], [13], [26], [0, 25, 50], [7, 70, 140]])
def test_a_tiny_group_gives_the_same_figures_wherever_its_label_sorts(rows):
    first, last = (ml(read(with_group(label, rows), groups=["kind"])) for label in "az")
    np.testing.assert_allclose(countries(first), countries(last), atol=0.02)
    means = [tree["summary"]["group_mean"].sel(group=f"kind={label}") for tree, label in ((first, "a"), (last, "z"))]
    np.testing.assert_allclose(*(mean.sel(statistic=["estimate", "se"]) for mean in means), rtol=0.01)


@pytest.mark.parametrize("method", ["ml", "laplace"])
@pytest.mark.parametrize(("label", "score"), [("a", 0), ("z", 0), ("z", 1)])
def test_a_group_of_extreme_scores_has_no_figures_and_moves_no_country(label, score, method):
    frame, spec = with_group(label, [0, 25, 50], score), bi.Spec(dif="none")
    grouped, plain = (bi.fit(read(frame, groups=groups), spec, method) for groups in (["kind"], []))
    np.testing.assert_allclose(countries(grouped), countries(plain), atol=0.1)
    rows = bi.groups(grouped).query("country == 'AUT' and (group == @label or versus == @label)")
    assert len(rows) == 4 and rows["estimate"].isna().all() and rows["note"].str.contains("zero score").all()


def test_a_missing_covariate_of_one_zero_scorer_gets_no_effect():
    frame = with_group("main", [0], 0)
    complete = ml(read(frame.assign(escs=frame["escs"].mask(frame.index == 0, 0))), covariates=["escs"])
    lacking = ml(read(frame.assign(escs=frame["escs"].mask(frame.index == 0))), covariates=["escs"])
    np.testing.assert_allclose(countries(lacking), countries(complete), atol=0.05)
    assert "'escs' missing have only zero" in lacking.attrs["notes"]


def test_a_group_of_zero_scores_that_would_move_another_fails_by_name():
    with pytest.raises(bi.FitError, match="All 8 students with 'kind' = z in AUT"):
        ml(read(with_group("z", np.arange(8) * 12, 0), groups=["kind"]))


@pytest.mark.parametrize("method", ["ml", "advi"])
def test_a_group_at_the_floor_has_a_wide_error_and_no_sd(method):
    scores = np.eye(40, 12, dtype=int) * (np.arange(12) < 8)  # 8 of its 40 students have one point
    data = read(with_group("z", np.arange(40) * 12, scores), groups=["kind"])
    summary = bi.fit(data, bi.Spec(dif="none"), method)["summary"].to_dataset().sel(country="AUT", group="kind=z")
    assert np.isnan(summary["group_sd"].sel(statistic="estimate"))
    assert summary["group_mean"].sel(statistic="se") > 15


def test_a_country_of_three_schools_does_not_widen_the_others_difference():
    tiny = FRAME[(FRAME["cnt"] != "CAN") | (FRAME["school"] < 3)]
    row = bi.differences(ml(read(tiny))).query("country == 'AUT' and versus == 'BEL' and parameter == 'mean'").iloc[0]
    assert (row["upper"] - row["estimate"]) / row["se"] == pytest.approx(1.99, abs=0.02)  # t with two samples of 50


@pytest.mark.parametrize("code", [9997, 999, -9])
def test_a_code_for_missing_is_no_plausible_value(code):
    frame = FRAME.assign(PV1=(500 + 90 * FRAME["escs"]).mask(FRAME.index % 50 == 0, code))
    with pytest.raises(bi.InputError, match=f"PV1.*{code}"):
        ml(read(frame), scale={"match": "PV1"})


def cycles(*years):
    frames = [small_frame(year, ("AUT", "BEL", "CAN"), items=12).assign(year=year) for year in years]
    return pd.concat(frames, ignore_index=True)


def run_trends(frame, method="ml", groups=(), out=None, **settings):
    trend = bi.TrendSettings(plausible_values=4, hierarchical=False, **settings)
    return bi.run_trends(bi.Study(read(frame, cycle="year", groups=groups), trend=trend), [method], out, **QUICK)


@pytest.mark.parametrize("method", ["ml", "laplace"])
@pytest.mark.parametrize("covariate", ["female", "escs"])
def test_a_conditional_trend_is_empty_where_a_country_lacks_a_covariate(covariate, method, tmp_path, capsys):
    frame = cycles(2000, 2003, 2006)
    frame[covariate] = frame[covariate].mask((frame["cnt"] == "BEL") & (frame["year"] == 2006))
    run_trends(frame, method, out=tmp_path, covariates=[covariate])
    results = bi.open_results(tmp_path)
    table = results.trends()
    is_lost = (table["trend"] == "conditional") & (table["country"] == "BEL") & (table["to"] == "2006")
    assert is_lost.sum() == 2 and (table["estimate"].isna() == is_lost).all()
    assert table.loc[is_lost, "note"].str.contains("lacks a covariate").all()
    show_trends(results)
    printed = capsys.readouterr().out
    assert "BEL: not measured" in printed and "nan" not in printed and "lacks a covariate" in report_html(results)


def test_a_gap_trend_of_a_group_of_extreme_scores_is_empty():
    frame = cycles(2000, 2003).assign(kind=lambda frame: np.where(frame.index % 80 == 0, "rare", "usual"))
    frame.loc[(frame["kind"] == "rare") & (frame["cnt"] == "BEL") & (frame["year"] == 2003), ITEMS] = 0
    gaps = run_trends(frame, groups=["kind"]).table("trend_estimates").query("parameter.str.startswith('gap')")
    assert (gaps["estimate"].isna() == (gaps["country"] == "BEL")).all() and len(gaps) == 6


def test_a_country_may_lack_the_first_cycle():
    frame = cycles(2000, 2003, 2006)
    whole, lacking = (
        run_trends(own).trends().query("trend == 'marginal' and country == 'BEL' and `from` == '2003'")
        for own in (frame, frame[(frame["cnt"] != "BEL") | (frame["year"] > 2000)])
    )
    assert lacking["logits"].item() == pytest.approx(whole["logits"].item(), abs=0.1)


@pytest.mark.parametrize("label", "az")
def test_in_a_trend_no_tiny_group_has_an_sd_of_its_own(label):
    frame = cycles(2000, 2003)
    frame["kind"] = np.where(frame.index % np.where(frame["year"] == 2000, 240, 4) == 0, label, "main")
    grouped, plain = (run_trends(frame, groups=groups).table("trend_estimates") for groups in (["kind"], []))
    errors = [table.query("parameter == 'sd'")["se"].to_numpy() for table in (grouped, plain)]
    np.testing.assert_allclose(*errors, rtol=0.15)
