"""Whole commands on the simulated twins."""

import os
import shutil
from pathlib import Path

import pandas as pd
from playwright.sync_api import sync_playwright

import bayesirt as bi
from bayesirt.model.responses import score_responses
from benchmarks.common import Rows, command, peer, rounded, timed
from benchmarks.large_import import write_files


def tam_seconds(study: bi.Study, folder: Path) -> float:
    """A calibration for each curve and scoring, and 81 fits a country for each specification, all at the 2PL's cost."""
    data, levels = study.data, study.multiverse
    full = score_responses(data, levels.reference.choices)
    students = data.dataset.isel(student=full.students)
    frame = pd.DataFrame({"country": full.country, "weight": students["weight"]})
    frame["replicate"] = students["weight"] * students["replicate_factor"][:, 0]
    frame.join(pd.DataFrame(full.scores).where(full.scores >= 0).astype("Int8")).to_csv(folder / "tam.csv", index=False)
    calibration, countries = peer("tam_multiverse.R", folder / "tam.csv")
    scorings = {spec.choices.scoring for spec in levels}
    size = sum(score_responses(data, scoring).answers.sum() for scoring in scorings) / full.answers.sum()
    return size * len(levels.model) * (calibration + len(levels.dif) * 81 * countries) / os.cpu_count()


def _row(job: str, *arguments: object) -> dict[str, str]:
    seconds, memory = command(*arguments)
    return {"Job (simulated data)": job, "Seconds": rounded(seconds), "Peak GB": f"{memory:.1f}", "Ratio": ""}


def multiverse(folder: Path) -> Rows:
    """162 specifications of 167,092 students in 45 countries, with 80 replicates."""
    study = bi.simulate_pisa2018().write(folder / "twin")
    (two, memory), (one, _) = (
        command("run", study, "--method", "ml", "--workers", workers, "--out", folder / f"ml{workers}")
        for workers in (2, 1)
    )
    tables = [bi.open_results(folder / name).summary() for name in ("ml1", "ml2")]
    pd.testing.assert_frame_equal(*tables, check_exact=True)
    theirs = tam_seconds(bi.load_study(study), folder)
    for job, seconds, peak, ratio in (
        ("`run` by `ml`, two workers", two, f"{memory:.1f}", ""),
        ("The same, one worker", one, "", f"{one / two:.2f}x"),
        ("The same in TAM, extrapolated", theirs, "", f"{theirs / two:.0f}x"),
    ):
        yield {"Job (simulated data)": job, "Seconds": rounded(seconds), "Peak GB": peak, "Ratio": ratio}
    yield _row("`demo --full`: `advi` and `ml`, with the NUTS check", "demo", "--full", "--out", folder / "demo")
    row, report = _row("`report` on it", "report", folder / "demo"), folder / "demo" / "report.html"
    yield row | {"Job (simulated data)": f"`report` on it, {report.stat().st_size / 1e6:.1f} MB"}
    yield {"Job (simulated data)": "Drawing that page in Chromium", "Seconds": rounded(_drawing_seconds(report))}


def _drawing_seconds(report: Path) -> float:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_context(offline=True).new_page()
        return timed(lambda: (page.goto(report.as_uri()), page.wait_for_selector("body[data-drawn=yes]")))[0]


def trends(folder: Path) -> Rows:
    """28 countries x 10,000 students x 3 domains, with 80 replicates."""
    study = bi.simulate_pisa2000_2003().write(folder / "twin")
    for method in ("ml", "advi"):
        yield _row(f"`trend` by `{method}`", "trend", study, "--method", method, "--out", folder / method)


def importing(folder: Path) -> Rows:
    """Zipped SPSS files of PISA 2018's shape: 600,000 x 3,589 and 600,000 x 1,118."""
    yield _row("`import`, 804 items of three domains", "import", *write_files(folder), "--out", folder / "study")
