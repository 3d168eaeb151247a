"""A run never costs the user results, or files of their own."""

import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import bayesirt as bi
from bayesirt.cli import main
from tests.conftest import small_frame


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small_frame().assign(many=lambda own: own.index % 101).to_csv("a.csv", index=False)
    write_study()
    assert run() == 0
    return tmp_path / "out"


def write_study(data="", model="2PL"):
    with open("study.toml", "w") as file:
        file.write(f'[data]\npath = "a.csv"\ncountry = "cnt"\nitems = "Q*"\n{data}\n')
        file.write(f'[multiverse]\ndif = "none"\nmodel = "{model}"\n')


def run(*options, study="study.toml"):
    return main(["run", study, "--out", "out", "--method", "ml", "--workers", "1", *options])


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file() and "/." not in file.as_posix()}


def test_check_refuses_what_run_does_and_the_results_stay(folder):
    before = contents(folder)
    write_study('groups = "many"')
    assert main(["check", "study.toml"]) == run("--overwrite") == 2
    assert contents(folder) == before


def test_results_stay_until_their_replacement_is_whole_and_it_resumes(folder, monkeypatch):
    before = contents(folder)
    with monkeypatch.context() as patch:
        patch.setattr("bayesirt.runs.runner.tidy_tables", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        assert run("--overwrite", "--seed", "2") == 130
    assert contents(folder) == before and run("--seed", "3") == 2
    monkeypatch.delattr("bayesirt.inference.fitter.result_tree")
    assert run("--seed", "2") == 0
    results = bi.open_results(folder)
    assert results.manifest["seed"] == results.fit().attrs["seed"] == 2 and not (folder / ".replacement").exists()
    assert len(list(folder.glob("fits/*"))) == 2


def test_overwrite_keeps_files_that_no_run_wrote(folder):
    mine = [folder / name for name in ("fits/mine.v2.nc", "tables/mine.parquet", "plausible_values.csv", "trends.csv")]
    for file in mine:
        file.write_text("mine")
    assert run("--overwrite") == 0 and run("--overwrite", "--plausible-values", "2") == 2
    assert all(file.read_text() == "mine" for file in mine)


def test_plausible_values_go_with_their_reference_specification(folder):
    assert run("--plausible-values", "2") == run("--plausible-values", "2") == run() == 0
    assert (folder / "plausible_values.csv").exists()
    write_study(model="1PL")
    assert run() == 0 and not (folder / "plausible_values.csv").exists()


def test_an_edited_study_file_among_the_results_is_kept(folder):
    edited = "# My notes\n" + (folder / "study.toml").read_text().replace('"2PL"', '"1PL"')
    (folder / "study.toml").write_text(edited)
    for options in ((), (), ("--overwrite",)):
        assert run(*options, study="out/study.toml") == 0 and (folder / "study.toml").read_text() == edited
        assert bi.load_study(folder / "study-as-run.toml").multiverse.model == ("1PL",)


def test_files_that_may_hold_a_users_work_are_renamed(folder):
    shutil.rmtree(folder)
    shutil.copytree(Path(__file__).with_name("format_1"), folder)
    for name in ("study.toml", "plausible_values.csv"):
        (folder / name).write_text("mine")
    assert run("--overwrite") == 0 and not (folder / "plausible_values.csv").exists()
    assert [file.read_text() for file in folder.glob("*-earlier-1.*")] == ["mine", "mine"]
    for name in ("study.toml", "study-as-run.toml"):
        (folder / name).write_text("mine")
    assert run() == 0 and bi.load_study(folder / "study-as-run-2.toml").multiverse.dif == ("none",)


@pytest.mark.skipif(not psutil.LINUX, reason="the cap on address space is Linux's")
@pytest.mark.parametrize("kilobytes", [1_000_000, 2_200_000])
def test_too_little_address_space_is_one_message(folder, kilobytes):
    command = f"ulimit -v {kilobytes}; exec {sys.executable} -m bayesirt run study.toml --out other --method ml"
    done = subprocess.run(["bash", "-c", command], capture_output=True, text=True)
    assert done.returncode == 2 and done.stderr.startswith("bayesirt:") and "ulimit -v" in done.stderr
