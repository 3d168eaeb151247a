"""What the benchmarks and validation studies share."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import xarray as xr

DATA = Path(os.environ.get("BAYESIRT_DATA", Path(__file__).parents[2] / "shared" / "data"))
Rows = Iterator[dict[str, str]]


def timed[T](work: Callable[[], T], repeats: int = 1) -> tuple[float, T]:
    """The least time of some calls, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def peer(script: str, *arguments: object, limit: float | None = None) -> list[float] | None:
    """The numbers on the last line of a script in peers/, run on one thread; None if it runs past the limit.

    The clock starts at its first line, which it prints when it has read its data.
    """
    one_thread = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"), "1")
    program = "Rscript" if script.endswith(".R") else sys.executable
    words = [program, Path(__file__).parent / "peers" / script, *map(str, arguments)]
    with tempfile.TemporaryFile() as output, subprocess.Popen(words, env=one_thread, stdout=output) as process:
        while process.poll() is None and not os.fstat(output.fileno()).st_size:
            time.sleep(0.05)
        try:
            if process.wait(limit):
                raise RuntimeError(f"{script} failed for {arguments}.")
        except subprocess.TimeoutExpired:
            process.kill()
            return None
        output.seek(0)
        return [float(word) for word in output.read().splitlines()[-1].split()]


def command(*arguments: object, **environment: str) -> tuple[float, float]:
    """A bayesirt command's seconds, and the peak memory of all its processes in GB."""
    start, peak = time.perf_counter(), 0
    words = [sys.executable, "-m", "bayesirt", *map(str, arguments)]
    process = psutil.Popen(words, stdout=subprocess.DEVNULL, env=os.environ | environment)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
            peak = max(peak, sum(one.memory_info().rss for one in [process, *process.children(recursive=True)]))
            process.wait(0.2)
    if process.returncode:
        raise RuntimeError(f"{words} ended with status {process.returncode}.")
    return time.perf_counter() - start, peak / 1e9


def rounded(value: float) -> str:
    """To two significant digits, or three from 100."""
    return f"{value:,.0f}" if value >= 9.95 else f"{value:#.2g}"


def figures(tree: xr.DataTree, group: str) -> np.ndarray:
    """Means, then SDs, along the last axis."""
    return np.concatenate([tree[group]["country_mean"], tree[group]["country_sd"]], axis=-1)


def agreement(approximate: xr.DataTree, exact: xr.DataTree) -> dict[str, float]:
    """Of the uncorrected draws: the largest gap in NUTS's SDs, and the range of the ratio of SDs."""
    ours, theirs = (figures(tree, "posterior_raw") for tree in (approximate, exact))
    ratio = ours.std(axis=(0, 1)) / theirs.std(axis=(0, 1))
    gap = np.abs(ours.mean(axis=(0, 1)) - theirs.mean(axis=(0, 1))) / theirs.std(axis=(0, 1))
    return {"largest_gap": gap.max(), "least_sd_ratio": ratio.min(), "greatest_sd_ratio": ratio.max()}
