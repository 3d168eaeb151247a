import os
import re
import runpy
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import bayesirt as bi
from bayesirt.cli import main
from tests.conftest import read, small_frame

ROOT = Path(__file__).parents[1]
NAMES = {"ALB": "</script><b>", "AUS": "=1+1", "AUT": "Türkiye"}
LEVELS = {"model": ["2PL", "1PL"], "dif": ["rmsd:0.08", "none"], "positions": ["all", "1-2"]}


@pytest.fixture(scope="module")
def results(twin, tmp_path_factory):
    data = replace(twin, responses=twin.responses.replace({"country": NAMES})).assessment()
    study = replace(
        bi.Study(data, bi.Multiverse(**LEVELS)), report=bi.Study(data).report.replace(focus="Türkiye", simulated=True)
    )
    return bi.open_results(bi.run(study, ["ml", "advi"], tmp_path_factory.mktemp("report"), workers=1).folder)


@pytest.fixture
def page():
    browser_path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser_path:
        assert not os.environ.get("CI"), "CI must install Chromium"
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser_path).new_context(offline=True).new_page()
        problems = []
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", problems.append)
        page.on("request", lambda request: request.url.startswith("http") and problems.append(request.url))
        yield page
    assert not problems


def drawn(page):
    page.wait_for_selector("body[data-drawn=yes]")


def league(page, column):
    cells = (page.locator(f"#league td[data-column={name}]").all_text_contents() for name in ("country", column))
    return pd.Series(dict(zip(*cells, strict=True))).sort_index()


def test_a_users_factor_is_a_switch_and_a_row_of_the_curve(page, tmp_path):
    levels = {"all": {}, "<b>girls": {"where": {"female": 1}}}
    multiverse = bi.Multiverse(model=["2PL", "1PL"], dif="none", factors={"who is in": levels})
    results = bi.run(bi.Study(read(small_frame()), multiverse), ["ml"], tmp_path)
    page.goto((tmp_path / "report.html").as_uri())
    drawn(page)
    assert "who is in" in page.text_content("#curve") and page.locator("b").count() == 0
    page.uncheck("input[name='who is in'][value=all]")
    drawn(page)
    girls = (
        results.estimates().query("parameter == 'mean' and `who is in` != 'all'").groupby("country")["estimate"].mean()
    )
    np.testing.assert_allclose(league(page, "composite").astype(float), girls, atol=0.051)


def test_a_component_that_is_not_determined_does_not_look_like_zero(page, tmp_path):
    multiverse = bi.Multiverse(model=["2PL", "1PL"], dif=["none", "random"], skip=[{"model": "1PL", "dif": "random"}])
    bi.run(bi.Study(read(small_frame()), multiverse), ["ml"], tmp_path)
    page.goto((tmp_path / "report.html").as_uri())
    drawn(page)
    chart = page.text_content("#components")
    assert "model:dif (not determined)" in chart and "model (not" not in chart


def test_the_page_shows_the_tables_numbers_and_follows_the_switches(results, page):
    page.goto((results.folder / "report.html").as_uri())
    drawn(page)
    summary = results.summary().query("method == 'ml' and parameter == 'mean'").set_index("country")
    assert page.inner_text("#about-country").startswith(f"Türkiye's mean is {summary['composite']['Türkiye']:.1f}")
    assert "simulated" in page.title() and page.locator("b").count() == 0
    for column in ("composite", "composite_se", "model_error", "total_se"):
        pd.testing.assert_series_equal(
            league(page, column).astype(float), summary[column], atol=0.051, check_names=False, check_index_type=False
        )

    page.select_option("#choose-country", "</script><b>")
    page.uncheck("input[name=model][value='1PL']")
    drawn(page)
    kept = results.estimates().query("method == 'ml' and parameter == 'mean' and model == '2PL'").groupby("country")
    np.testing.assert_allclose(league(page, "composite").astype(float), kept["estimate"].mean(), atol=0.051, rtol=0)
    np.testing.assert_allclose(
        league(page, "model_error").astype(float), kept["estimate"].std(ddof=0), atol=0.051, rtol=0
    )
    points = page.locator("#curve .mark-symbol path[aria-label*=estimate]").evaluate_all(
        "marks => marks.map(mark => mark.ariaLabel)"
    )
    shown = sorted(float(re.search(r"estimate: ([\d.]+)", label)[1]) for label in points)
    np.testing.assert_allclose(shown, sorted(kept.get_group("</script><b>")["estimate"]), atol=0.051, rtol=0)

    page.click("#league th:has-text('model error') button")
    errors = page.locator("#league td[data-column=model_error]").all_text_contents()
    assert errors == sorted(errors, key=float, reverse=True)
    page.click("#every-fit summary")
    page.wait_for_selector("#diagnostics tbody tr")
    assert page.locator("#diagnostics tbody tr").count() == 17
    page.set_viewport_size({"width": 390, "height": 800})
    drawn(page)
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_trend_report_draws(tmp_path, page):
    twin = bi.simulate_pisa2000_2003(1, 4800, 4, domains=["reading"])
    trends = bi.run_trends(twin.write(tmp_path / "data"), ["ml"], tmp_path / "out", workers=1).trends()
    (tmp_path / "out" / "report.html").unlink()
    assert main(["report", str(tmp_path / "out")]) == 0
    page.goto((tmp_path / "out" / "report.html").as_uri())
    drawn(page)
    first = trends.query("trend == 'marginal'").iloc[0]
    assert (
        page.locator("#trends td[data-column=marginal]")
        .first.inner_text()
        .startswith(f"{first['estimate']:.1f} ({first['total_se']:.1f})")
    )
    assert all(page.locator(f"#{name} svg").is_visible() for name in ("z", "link", "split"))


def test_a_run_in_which_every_fit_fails_still_reports(tmp_path):
    results = bi.run(bi.Study(read(small_frame(students=600)), bi.Multiverse(dif="rmsd:0.0001")), ["ml"], tmp_path)
    assert results.summary().empty and "No item links" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("name", ["league", "specification_curve", "variance_components", "dif", "item", "methods"])
def test_every_chart_saves(results, tmp_path, name):
    chart = getattr(bi, f"plot_{name}")(results)
    for suffix, start in (("svg", b"<svg"), ("png", b"\x89PNG"), ("pdf", b"%PDF")):
        chart.save(tmp_path / f"chart.{suffix}")
        assert (tmp_path / f"chart.{suffix}").read_bytes().startswith(start)
    assert "simulated data" in (tmp_path / "chart.svg").read_text("utf-8")


def test_exported_tables_and_displays_keep_text_as_text(results, tmp_path):
    table = results.summary()[["country", "composite_se"]]
    for suffix in ("xlsx", "md", "tex"):
        bi.save_table(table, tmp_path / f"t.{suffix}")
    assert list(pd.read_excel(tmp_path / "t.xlsx", engine="calamine")["country"]) == list(table["country"])
    assert "&lt;/script&gt;" in (tmp_path / "t.md").read_text("utf-8") and r"composite\_se" in (
        tmp_path / "t.tex"
    ).read_text("utf-8")
    for shown in (results, read(small_frame(countries=list(NAMES.values())))):
        assert "&lt;/script&gt;" in shown._repr_html_() and "<b>" not in shown._repr_html_()
    assert "rmsd:0.08" in bi.Multiverse()._repr_html_()


def test_arviz_reads_a_tree_that_plain_xarray_read_back(tmp_path):
    data, spec, names = read(small_frame()), bi.Spec(dif="none"), ["country_mean", "country_sd"]
    bi.fit(data, spec, "nuts", log_likelihood=True, predictive_checks=True).to_netcdf(tmp_path / "fit.nc")
    tree = xr.load_datatree(tmp_path / "fit.nc")
    plt.switch_backend("agg")
    plots = [plot(tree, var_names=names) for plot in (az.plot_trace, az.plot_rank, az.plot_forest)]
    plots += [
        az.plot_energy(tree),
        az.plot_ppc_dist(tree, var_names="score"),
        az.plot_loo_pit(tree, var_names="score"),
        az.plot_khat(az.loo(tree, pointwise=True)),
    ]
    assert all(plot.viz["figure"].item().axes for plot in plots)
    plt.close("all")
    assert "country_mean" in pm.model_to_graphviz(bi.build_model(data, spec)).source


@pytest.mark.parametrize("tutorial", sorted((ROOT / "docs" / "tutorials").glob("*.md")), ids=lambda path: path.stem)
def test_tutorials_run(tutorial, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    exec("\n".join(re.findall(r"```python\n(.*?)```", tutorial.read_text("utf-8"), re.DOTALL)), {})
    assert re.search(r"\d\.\d", capsys.readouterr().out)


def test_robitzschs_script_writes_its_tables_and_figures(twin, tmp_path, monkeypatch, capsys):
    study = replace(twin, tables=twin.tables | {"multiverse": LEVELS}).write(tmp_path / "data")
    monkeypatch.setattr(
        sys, "argv", ["", str(study), "--out", str(tmp_path / "out"), "--method", "ml", "--calibration-sample", "500"]
    )
    assert runpy.run_path(ROOT / "analyses" / "robitzsch_2022.py")["main"]() == 0
    assert "SIMULATED" in capsys.readouterr().out and len(list(tmp_path.glob("out/figure-*.png"))) == 2
    table = pd.read_csv(tmp_path / "out" / "table-1.csv").set_index("component")
    assert table.loc["Pos", "mean published"] == 1.83 and table.loc["Pos", "mean ml"] > 0
