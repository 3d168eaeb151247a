"""Whole commands on the simulated PISA 2018 twin. Run `python -m benchmarks.full_size [ml] [advi] [nuts]`.

With R and TAM on the PATH, `ml` is set against TAM's time for the same job on the same cores.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import pandas as pd
import psutil

import bayesirt as bi
from bayesirt.model.version import data_version
from benchmarks.common import run_r


def command(*arguments: object) -> tuple[float, float]:
    """Seconds, and the peak memory of all its processes in GB."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, "-m", "bayesirt", *map(str, arguments)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        try:
            peak = max(peak, sum(one.memory_info().rss for one in [process, *process.children(recursive=True)]))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.2)
    if process.returncode:
        print(f"exit status {process.returncode}")
    return time.perf_counter() - start, peak / 1e9


def tam_seconds(study: bi.Study, folder: Path) -> float:
    """A calibration for each curve and version, and 81 fits a country for each specification, all at the 2PL's cost."""
    data, levels = study.data, study.multiverse
    full = data_version(data, *levels.reference.version)
    students = data.dataset.isel(student=full.students)
    frame = pd.DataFrame({"country": full.country, "weight": students["weight"]})
    frame["replicate"] = students["weight"] * students["replicate_factor"][:, 0]
    frame.join(pd.DataFrame(full.scores).where(full.scores >= 0).astype("Int8")).to_csv(folder / "tam.csv", index=False)
    calibration, countries = run_r("tam_multiverse.R", folder / "tam.csv")
    versions = product(levels.missing, levels.items, levels.positions)
    size = sum(data_version(data, *version).answers.sum() for version in versions) / full.answers.sum()
    print(
        f"TAM, one core: calibration {calibration:.0f} s, all countries once {countries:.1f} s; 18 versions weigh {size:.1f}"
    )
    return size * len(levels.model) * (calibration + len(levels.dif) * 81 * countries) / os.cpu_count()


def main(methods: list[str]) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        study = bi.simulate_pisa2018().write(folder / "twin")
        reference = study.with_name("reference.toml")
        reference.write_text(study.read_text().replace('use = "robitzsch-2022"', ""))
        for method in methods:
            seconds, memory = command(
                "run", reference if method == "nuts" else study, "--method", method, "--out", folder / method
            )
            size = sum(file.stat().st_size for file in (folder / method).rglob("*")) / 1e9
            results = bi.open_results(folder / method)
            print(f"{method} (simulated): {seconds:.0f} s, {memory:.1f} GB of memory, {size:.2f} GB stored")
            print(
                results.diagnostics().filter(["r_hat", "ess", "mismatch"]).max().to_dict(),
                results.diagnostics()["method_used"].value_counts().to_dict(),
            )
            print(
                results.variance_components()
                .query("country == 'all'")
                .pivot(index="component", columns="parameter", values="srvc")
                .round(2)
                .T.to_string()
            )
            if method == "ml" and shutil.which("Rscript"):
                theirs = tam_seconds(bi.load_study(study), folder)
                print(f"TAM, extrapolated: {theirs / 3600:.1f} hours, {theirs / seconds:.0f}x")


if __name__ == "__main__":
    main(sys.argv[1:] or ["ml", "advi", "nuts"])
