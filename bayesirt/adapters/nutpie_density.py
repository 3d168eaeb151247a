"""One chain of nutpie's NUTS on a log density that is a Python function. It reaches into `nutpie.compiled_pyfunc`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import nutpie

# On a near-perfect normal the step would grow to half an orbit, which only flips signs.
LONGEST_STEP = 0.8
# From nutpie's names to ArviZ's.
_STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "logp": "lp",
    "depth": "tree_depth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "mean_tree_accept": "acceptance_rate",
}


class ChainSettings(NamedTuple):
    draws: int
    tune: int
    target_accept: float
    max_depth: int


class Chain(NamedTuple):
    draws: np.ndarray
    stats: dict[str, np.ndarray]


def run_chain(
    density: Callable[[np.ndarray], tuple[float, np.ndarray]], start: np.ndarray, seed: int, settings: ChainSettings
) -> Chain:
    """`density` gives the log density and its gradient, and should be near a standard normal."""
    model = nutpie.compiled_pyfunc.from_pyfunc(
        len(start),
        lambda: density,
        lambda *_: lambda white: {"white": white.astype(np.float32)},
        [np.dtype("float32")],
        [start.shape],
        ["white"],
        make_initial_point_fn=lambda _: start.astype(float),
    )
    # This integrator is exact for a standard normal, so its steps can be as long as the whitening is good.
    trace = nutpie.sample(
        model,
        draws=settings.draws,
        tune=settings.tune,
        chains=1,
        cores=1,
        seed=seed,
        target_accept=settings.target_accept,
        maxdepth=settings.max_depth,
        max_step_size=LONGEST_STEP,
        exact_normal_trajectory=True,
        progress_bar=False,
        save_warmup=False,
    )
    draws = trace["posterior"]["white"].values[0]
    if len(draws) < settings.draws:
        raise KeyboardInterrupt  # nutpie swallows it and returns what it has
    return Chain(draws, {name: trace["sample_stats"][theirs].values[0] for theirs, name in _STATISTICS.items()})
