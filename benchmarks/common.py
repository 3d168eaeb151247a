"""What the benchmarks and validation studies share."""

import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import xarray as xr

DATA = Path(os.environ.get("BAYESIRT_DATA", Path(__file__).parents[2] / "shared" / "data"))


def timed[T](work: Callable[[], T], repeats: int = 1) -> tuple[float, T]:
    """The least time of some calls, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def run_r(script: str, *arguments: object) -> list[float]:
    """The numbers that an R script beside this file prints, on one thread."""
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    command = ["Rscript", Path(__file__).with_name(script), *map(str, arguments)]
    return [float(word) for word in subprocess.check_output(command, env=one_thread).splitlines()[-1].split()]


def figures(tree: xr.DataTree, group: str) -> np.ndarray:
    """Means, then SDs, along the last axis."""
    return np.concatenate([tree[group]["country_mean"], tree[group]["country_sd"]], axis=-1)


def agreement(approximate: xr.DataTree, exact: xr.DataTree) -> dict[str, float]:
    """Of the uncorrected draws: the largest gap in NUTS's SDs, and the range of the ratio of SDs."""
    ours, theirs = (figures(tree, "posterior_raw") for tree in (approximate, exact))
    ratio = ours.std(axis=(0, 1)) / theirs.std(axis=(0, 1))
    gap = np.abs(ours.mean(axis=(0, 1)) - theirs.mean(axis=(0, 1))) / theirs.std(axis=(0, 1))
    return {"largest_gap": gap.max(), "least_sd_ratio": ratio.min(), "greatest_sd_ratio": ratio.max()}
