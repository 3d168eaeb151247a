"""Results folders, resuming, workers and the command line."""

import errno
import json
import os
import random
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pandas as pd
import psutil
import pytest
import xarray as xr

import bayesirt as bi
from bayesirt.cli import main
from bayesirt.runs.store import Store
from tests.conftest import read, small_frame

MULTIVERSE = {
    "model": ["2PL", "1PL", "3PLRH"],
    "dif": ["rmsd:0.08", "none"],
    "missing": ["omitted-wrong", "ignored"],
    "items": ["all", "half"],
}


@pytest.fixture(scope="module")
def study_file(twin, tmp_path_factory):
    return replace(twin, tables=twin.tables | {"multiverse": MULTIVERSE}).write(tmp_path_factory.mktemp("study"))


@pytest.fixture(scope="module")
def unbroken(study_file):
    return bi.run(study_file, ["ml"], workers=1)


@pytest.fixture
def small():
    return bi.Study(read(small_frame()), bi.Multiverse(dif="none"))


def assert_same_tables(results, other):
    for name in other.table_names:
        pd.testing.assert_frame_equal(results.table(name), other.table(name), check_exact=True, check_dtype=False)


def stored(folder):
    return {file.name: file.stat().st_mtime_ns for file in folder.glob("fits/*.nc")}


def wait_until(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def start_run(study_file, out, *more):
    arguments = ["run", study_file, "--out", out, "--method", "ml", *more]
    return psutil.Popen(
        [sys.executable, "-m", "bayesirt", *arguments],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


@pytest.mark.parametrize("ending", ["kill the run", "Ctrl-C", "kill a worker"])
def test_a_run_cut_short_resumes_to_the_unbroken_numbers(study_file, unbroken, tmp_path, ending):
    moment, run = random.Random(ending), start_run(study_file, tmp_path, "--workers", "2")
    count = moment.randint(1, 6)
    wait_until(lambda: len(stored(tmp_path)) >= count)
    time.sleep(moment.random() / 20)
    children = run.children(recursive=True)
    if ending == "kill a worker":
        next(child for child in children if "popen_loky" in " ".join(child.cmdline())).kill()
    else:
        run.send_signal(signal.SIGINT if ending == "Ctrl-C" else signal.SIGKILL)
    message = run.communicate()[1]
    assert run.returncode == {"kill the run": -9, "Ctrl-C": 130, "kill a worker": 1}[ending]
    assert ending == "kill the run" or ("again" in message and "Traceback" not in message)
    assert not [child for child in psutil.wait_procs(children, timeout=10)[1] if child.status() != "zombie"]
    finished = stored(tmp_path)
    bi.run(study_file, ["ml"], tmp_path, workers=1)
    assert finished.items() <= stored(tmp_path).items()
    assert_same_tables(bi.open_results(tmp_path), unbroken)


def test_dask_gives_the_local_numbers_even_when_every_worker_is_replaced(study_file, unbroken, tmp_path):
    import distributed

    def dask(*arguments):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": tmp_path}
        return subprocess.Popen(
            [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard"], **quiet
        )

    address_file = tmp_path / "scheduler.json"
    cluster = [dask("scheduler", "--port", "0", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", address_file)]
    try:
        wait_until(lambda: address_file.exists() and address_file.read_text().endswith("}"))
        address = json.loads(address_file.read_text())["address"]
        cluster += [dask("worker", address, "--nthreads", "1", "--no-nanny") for _ in range(2)]
        with distributed.Client(address) as client:
            client.wait_for_workers(2)
        assert_same_tables(bi.run(study_file, ["ml"], scheduler=address), unbroken)
        levels = {"all": {}, "girls": {"where": {"female": 1}}, "few": lambda data: data.select(items=data.items[:40])}
        study = bi.Study(bi.load_study(study_file).data, bi.Multiverse(factors={"part": levels}))
        assert_same_tables(bi.run(study, ["ml"], scheduler=address), bi.run(study, ["ml"], workers=1))
        run = start_run(study_file, tmp_path / "out", "--scheduler", address)
        wait_until(lambda: stored(tmp_path / "out"))
        for worker in cluster[1:]:
            worker.kill()
        assert len(stored(tmp_path / "out")) < 25
        cluster.append(dask("worker", address, "--nthreads", "1", "--no-nanny"))
        assert run.wait() == 0, run.stderr.read()
        assert_same_tables(bi.open_results(tmp_path / "out"), unbroken)
    finally:
        for process in cluster:
            process.kill()
            process.wait()


def test_adding_a_level_or_a_method_fits_only_what_is_new(small, tmp_path):
    bi.run(small, ["ml"], tmp_path)
    first = stored(tmp_path)
    bi.run(replace(small, multiverse=bi.Multiverse(dif="none", model=["2PL", "1PL"])), ["ml"], tmp_path)
    assert first.items() < stored(tmp_path).items() and len(stored(tmp_path)) == len(first) + 1
    assert set(bi.run(small, ["laplace"], tmp_path, workers=1).summary()["method"]) == {"ml", "laplace"}


def test_another_analysis_neither_reuses_nor_overwrites(small, tmp_path):
    before = bi.run(small, ["ml"], tmp_path)
    other_data = replace(small, data=read(small_frame(seed=1)))
    for study, seed, cause in (
        (other_data, 1, "data set"),
        (replace(small, options=bi.Options(priors={"slope_sd": {"spread": 2}})), 1, "priors or settings"),
        (small, 2, "seed"),
    ):
        with pytest.raises(bi.InputError, match=cause):
            bi.run(study, ["ml"], tmp_path, seed=seed)
    assert_same_tables(bi.open_results(tmp_path), before)
    assert_same_tables(bi.run(other_data, ["ml"], tmp_path, overwrite=True), bi.run(other_data, ["ml"]))


def test_a_users_own_files_are_never_overwritten(study_file):
    with pytest.raises(bi.InputError, match=r"overwrite its study\.toml"):
        bi.run(study_file, ["ml"], study_file.parent, overwrite=True)


def test_two_runs_cannot_share_a_folder(small, tmp_path):
    with Store(tmp_path).writing(), pytest.raises(bi.InputError, match="Another run"):
        bi.run(small, ["ml"], tmp_path)


@pytest.mark.parametrize(
    "damage", [lambda own: own[:-100], lambda own: own[:-1] + bytes([own[-1] ^ 1])], ids=["cut", "altered"]
)
def test_a_damaged_fit_is_named_and_then_made_again(small, tmp_path, damage):
    before = bi.run(small, ["ml"], tmp_path)
    (file,) = tmp_path.glob("fits/ml*.nc")
    xr.testing.assert_equal(xr.load_datatree(file), before.fit())
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(bi.InputError, match="cut short or was altered"):
        bi.open_results(tmp_path).fit()
    bi.run(small, ["ml"], tmp_path)
    xr.testing.assert_equal(bi.open_results(tmp_path).fit(), before.fit())


def test_a_newer_format_is_refused(small, tmp_path):
    manifest = bi.run(small, ["ml"], tmp_path).manifest
    (tmp_path / "manifest.json").write_text(json.dumps(manifest | {"format_version": 3}))
    with pytest.raises(bi.InputError, match="format 3"):
        bi.open_results(tmp_path)


def test_names_stay_text_and_come_back_unchanged(tmp_path):
    names = ["</script><b>", "=1+1", "NA", "Türkiye"]
    bi.run(bi.Study(read(small_frame(countries=names)), bi.Multiverse(dif="none")), ["ml"], tmp_path)
    results = bi.open_results(tmp_path)
    assert list(results.summary()["country"][:4]) == list(results.fit()["country"].values) == names
    assert pd.read_csv(tmp_path / "summary.csv", keep_default_na=False)["country"][1] == "'=1+1"


def test_a_failed_fit_is_named_left_out_and_gives_status_3(tmp_path, capsys):
    small_frame(students=600).to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "s.toml").write_text(
        '[data]\npath = "a.csv"\ncountry = "cnt"\nitems = "Q*"\n[multiverse]\ndif = ["none", "rmsd:0.0001"]'
    )
    arguments = [
        "run",
        str(tmp_path / "s.toml"),
        "--out",
        str(tmp_path / "out"),
        "--method",
        "ml",
        "--plausible-values",
        "3",
    ]
    assert main(arguments) == 3
    assert "dif=rmsd:0.0001" in capsys.readouterr().out
    results = bi.open_results(tmp_path / "out")
    assert set(results.estimates()["dif"]) == {"none"} and (results.summary()["n_specs"] == 1).all()
    assert pd.read_csv(tmp_path / "out" / "plausible_values.csv").filter(like="PV").shape == (1800, 3)
    with pytest.raises(bi.FitError, match="No item links"):
        results.fit(bi.Spec(dif="rmsd:0.0001"))


def test_bad_input_gives_status_2_and_one_message(tmp_path, capsys):
    assert main(["run", str(tmp_path / "none.toml"), "--out", str(tmp_path / "out")]) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1 and not (tmp_path / "out").exists()


def test_the_demo_says_that_its_data_are_simulated(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path), "--method", "ml"]) == 0
    printed = capsys.readouterr().out
    assert "Country means by ml (simulated data)" in printed
    summary = pd.read_csv(tmp_path / "summary.csv")
    assert list(summary)[:5] == ["method", "domain", "cycle", "country", "parameter"] and set(summary["data"]) == {
        "simulated"
    }


def test_a_full_disk_loses_no_finished_fit(small, tmp_path, monkeypatch):
    write = Path.write_bytes

    def until_full(path, content):
        if len(stored(tmp_path)) == 1:
            write(path, content[:10])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    with monkeypatch.context() as patch, pytest.raises(bi.RunError, match="No space left"):
        patch.setattr(Path, "write_bytes", until_full)
        bi.run(small, ["ml"], tmp_path)
    finished = stored(tmp_path)
    assert_same_tables(bi.run(small, ["ml"], tmp_path), bi.run(small, ["ml"]))
    assert len(finished) == 1 and finished.items() < stored(tmp_path).items()


def test_a_full_disk_leaves_no_half_written_data_file(twin, tmp_path, monkeypatch):
    def cut_short(path, content, write=Path.write_bytes):
        write(path, content[:10])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(bi.RunError, match="No space left"):
        patch.setattr(Path, "write_bytes", cut_short)
        twin.write(tmp_path)
    assert not list(tmp_path.iterdir()) and twin.write(tmp_path).exists()


@pytest.mark.skipif(os.name != "posix", reason="Windows has no read-only folders of this kind")
def test_a_read_only_folder_opens_is_not_written_to_and_resumes(tmp_path):
    small_frame().to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "s.toml").write_text(
        '[data]\npath = "a.csv"\ncountry = "cnt"\nitems = "Q*"\n[multiverse]\ndif = "none"'
    )
    out = tmp_path / "out"
    before, fits = bi.run(tmp_path / "s.toml", ["ml"], out), stored(out)
    # Root ignores permissions until it gives up that right.
    python = [*(["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)), sys.executable]
    script = (
        "import bayesirt as bi, bayesirt.cli; print(len(bi.open_results('out').summary())); exit(bayesirt.cli.main())"
    )
    subprocess.run(["chmod", "-R", "a-w", out], check=True)
    arguments = ["run", "s.toml", "--out", "out", "--method", "ml", "--overwrite"]
    run = subprocess.run([*python, "-c", script, *arguments], cwd=tmp_path, capture_output=True, text=True)
    subprocess.run(["chmod", "-R", "u+w", out], check=True)
    assert (run.returncode, run.stdout) == (2, "6\n")
    assert run.stderr == "bayesirt: Cannot write to out: Permission denied. Choose another folder.\n"
    assert_same_tables(bi.run(tmp_path / "s.toml", ["ml"], out), before)
    assert stored(out) == fits


def test_without_dask_a_scheduler_names_the_install_command(small, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(bi.InputError, match="pip install"):
        bi.run(small, ["ml"], scheduler="tcp://127.0.0.1:1")


def test_no_result_holds_a_figure_for_each_student(tmp_path):
    data = read(small_frame(students=239), school=None)
    bi.run(bi.Study(data, bi.Multiverse(dif="none"), bi.Options(covariates="escs")), ["ml"], tmp_path)
    dims = {
        own
        for file in tmp_path.glob("fits/*.nc")
        for node in xr.load_datatree(file).subtree
        for own in node.sizes.items()
    }
    assert dims and not [own for own in dims if own[0] == "student" or own[1] % 239 == 0]
    assert max(len(pd.read_csv(file)) for file in tmp_path.glob("*.csv")) < 239
