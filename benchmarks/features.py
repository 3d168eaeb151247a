"""Our own times on every shape, through Python and the command line, and how they grow."""

import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
from numba.core.event import install_recorder

import bayesirt as bi
from benchmarks.common import DATA, Rows, command, figures, rounded, timed
from benchmarks.shapes import SHAPES, described, shape, simulated, written

NO_DIF = bi.Spec(dif="none")


def shapes(folder: Path) -> Rows:
    """Seconds for the reference specification on two cores, and the most that doubling the grid moves a mean, SD or SE."""
    for name in SHAPES:
        study = written(name, folder / name)
        data, seconds, moved = bi.load_study(study).data, {}, []
        for method in ("ml", "advi"):
            fit = partial(bi.fit, data, bi.Spec(), method)
            seconds[f"`fit`, {method}"], tree = timed(fit, 1 if data.dataset.sizes["student"] > 200_000 else 2)
            moved.append(np.abs(figures(fit(grid_factor=2), "summary") - figures(tree, "summary"))[:2].max())
        seconds["`plausible_values`"] = timed(partial(bi.plausible_values, data))[0]
        seconds["`bayesirt check`"] = command("check", study)[0]
        seconds["`bayesirt run`, ml"], memory = command("run", study, "--method", "ml", "--out", folder / name / "out")
        times = {label: rounded(value) for label, value in seconds.items()}
        yield described(name, data) | times | {"Its GB": f"{memory:.1f}", "Grid, points": f"{max(moved):.3f}"}


def growth(folder: Path) -> Rows:
    """Time and memory over those for 16,000 simulated students, 8 countries and 60 items in booklets, on one core."""
    sizes = {"students": (160_000, 60, 8), "countries": (160_000, 60, 80), "items": (16_000, 600, 8)}
    base = simulated(16_000, 60, 8).assessment()
    larger = {name: simulated(*size).assessment() for name, size in sizes.items()}

    def cost(data: bi.Assessment, method: str, dif: str) -> np.ndarray:
        fit = partial(bi.fit, data, bi.Spec(dif=dif), method, threads=1)
        seconds = timed(fit, 3 if data is base else 1)[0]
        tracemalloc.start()
        fit()
        memory = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return np.array([seconds, memory])

    for method, dif in (("ml", "rmsd:0.08"), ("advi", "rmsd:0.08"), ("ml", "random"), ("advi", "random")):
        first = cost(base, method, dif)
        row = {"Fit": f"`{method}`, `{dif}`", "Base": f"{rounded(first[0])} s, {first[1] / 1e6:.0f} MB"}
        for name, data in larger.items():
            row[f"10x {name}"] = ", ".join(f"{rounded(ratio)}x" for ratio in cost(data, method, dif) / first)
        yield row


def threads(folder: Path) -> Rows:
    """Seconds for one fit of simulated data."""
    sets = {"the twin": bi.simulate_pisa2018().assessment(), "`90-countries`": shape("90-countries")}
    jobs = [*((method, name, 3) for name in sets for method in ("ml", "advi")), ("nuts", "the twin", 1)]
    for method, name, repeats in jobs:
        (one, first), (two, second) = (
            timed(partial(bi.fit, sets[name], bi.Spec(), method, threads=count), repeats) for count in (1, 2)
        )
        np.testing.assert_array_equal(figures(first, "summary"), figures(second, "summary"))
        times = {"One thread": rounded(one), "Two": rounded(two)}
        yield {"Fit": f"`{method}`, {name}", **times, "Ratio": f"{one / two:.2f}x"}


def start(folder: Path) -> Rows:
    """What a user waits for at the start."""
    cold = {"NUMBA_CACHE_DIR": str(folder / "numba"), "PYTENSOR_FLAGS": f"base_compiledir={folder / 'pytensor'}"}
    jobs = {"`bayesirt --help`": lambda: min(command("--help")[0] for _ in range(3))}
    if DATA.is_dir():
        jobs["`check` on `pisa2006`"] = lambda: min(command("check", DATA / "pisa2006-reading")[0] for _ in range(3))
    for name in ("empty", "warm"):
        jobs[f"`demo`, {name} compile caches"] = lambda name=name: command("demo", "--out", folder / name, **cold)[0]
    for job, seconds in jobs.items():
        yield {"Job": job, "Result": f"{rounded(seconds())} s"}
    bi.fit(shape("small"), NO_DIF, "advi")
    with install_recorder("numba:compile") as compiled:
        bi.fit(simulated(900, 36, 3).assessment(), NO_DIF, "advi")
    yield {"Job": "A second `fit`, of other sizes", "Result": f"{len(compiled.buffer) // 2} compilations"}
