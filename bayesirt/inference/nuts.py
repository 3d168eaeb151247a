"""NUTS by nutpie in whitened coordinates, continued until the chains have converged or a limit is reached."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import nutpie
import xarray as xr
from arviz_stats.base import array_stats

from bayesirt.inference.whitening import Density
from bayesirt.likelihood.threads import in_threads
from bayesirt.spec.options import Options

MOST_RHAT, LEAST_ESS = 1.01, 400
# Among thousands of item and DIF parameters some pass 1.01 by chance, and none is reported.
MOST_OTHER_RHAT, LEAST_OTHER_ESS = 1.05, 100
MOST_DIVERGENT = 0.005
FIRST_DRAWS, MOST_DRAWS, PILOT = 600, 5000, 40
MOST_DEPTH, QUARTER_ORBIT = 8, 1.9
# On a near-perfect normal the step would grow to half an orbit, which only flips signs.
LONGEST_STEP = 0.8
Chain = tuple[np.ndarray, dict[str, np.ndarray]]
_STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "logp": "lp",
    "depth": "tree_depth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "mean_tree_accept": "acceptance_rate",
}


class Chains(NamedTuple):
    white: np.ndarray  # chain, draw, coordinate
    stats: xr.Dataset
    diagnostics: dict[str, Any]
    faults: list[str]


def sample_chains(
    density: Density,
    size: int,
    monitored: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    options: Options,
    rng: np.random.Generator,
) -> Chains:
    """`monitored` maps draws to the reported figures and to all other variables."""
    starts = rng.standard_normal((options.chains, size))

    def run(starts: np.ndarray, *settings: Any) -> list[Chain]:
        return in_threads(
            lambda job: _run_chain(density, *job, *settings),
            zip(starts, rng.integers(2**62, size=len(starts)).tolist(), strict=True),
        )

    # NUTS turns after half an orbit, where a normal's draws are mirror images and their squares do not mix.
    # A quarter of an orbit is cheaper and gives independent draws, so a pilot's step size sets the tree's depth.
    accept, draws = 0.8, options.draws or FIRST_DRAWS
    step = np.mean([stats["step_size"] for _, stats in run(starts[:2], 2, PILOT, accept, MOST_DEPTH)])
    depth = int(np.clip(np.ceil(np.log2(1 + QUARTER_ORBIT / step)), 2, MOST_DEPTH))
    batches: list[list[Chain]] = []
    while True:
        batches.append(run(starts, draws, options.tune, accept, depth))
        white = np.concatenate([[chain[0] for chain in batch] for batch in batches], axis=1)
        stats = {
            name: np.hstack([[chain[1][name] for chain in batch] for batch in batches]) for name in batches[0][0][1]
        }
        diagnostics, faults = _diagnose(*monitored(white), stats["diverging"])
        if not faults or options.draws or white.shape[1] >= MOST_DRAWS:
            dataset = xr.Dataset({name: (("chain", "draw"), values) for name, values in stats.items()})
            return Chains(white, dataset, diagnostics, faults)
        starts, draws = white[:, -1], min(max(white.shape[1] // 2, FIRST_DRAWS // 2), MOST_DRAWS - white.shape[1])
        if min(diagnostics.get("ess", np.inf), 4 * diagnostics.get("other_ess", np.inf)) < stats["diverging"].size / 8:
            depth = MOST_DEPTH  # slow directions need long trajectories
        if stats["diverging"].mean() > MOST_DIVERGENT and accept < 0.99:
            # More draws do not mend divergences: start again with smaller steps.
            batches, draws, depth, accept = [], FIRST_DRAWS, MOST_DEPTH, 0.95 if accept < 0.95 else 0.99


def _run_chain(
    density: Density, start: np.ndarray, seed: int, draws: int, tune: int, accept: float, depth: int
) -> Chain:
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
        draws=draws,
        tune=tune,
        chains=1,
        cores=1,
        seed=seed,
        target_accept=accept,
        maxdepth=depth,
        max_step_size=LONGEST_STEP,
        exact_normal_trajectory=True,
        progress_bar=False,
        save_warmup=False,
    )
    white = trace["posterior"]["white"].values[0]
    if len(white) < draws:
        raise KeyboardInterrupt  # nutpie swallows it and returns what it has
    return white, {name: trace["sample_stats"][own].values[0] for own, name in _STATISTICS.items()}


def _diagnose(figures: np.ndarray, others: np.ndarray, diverging: np.ndarray) -> tuple[dict[str, Any], list[str]]:
    # With one country the scale fixes some figures, which then differ by rounding alone.
    figures, others = (values[..., values.std(axis=(0, 1)) > 1e-6] for values in (figures, others))
    axes = {"chain_axis": 0, "draw_axis": 1}
    diagnostics: dict[str, Any] = {"draws": diverging.size, "divergences": int(diverging.sum())}
    faults = []
    for prefix, values, method, most, least in (
        ("", figures, "rank", MOST_RHAT, LEAST_ESS),
        ("other_", others, "split", MOST_OTHER_RHAT, LEAST_OTHER_ESS),
    ):
        if not values.size:
            continue
        rhat = float(array_stats.rhat(values, method=method, **axes).max())
        ess = float(array_stats.ess(values, method="mean" if prefix else "bulk", **axes).min())
        diagnostics |= {f"{prefix}r_hat": rhat, f"{prefix}ess": ess}
        if not (rhat <= most and ess >= least):
            faults.append(
                f"NUTS did not converge for the {'other parameters' if prefix else 'reported figures'}: "
                f"R-hat {rhat:.3f} (at most {most}), ESS {ess:.0f} (at least {least})."
            )
    if diverging.mean() > MOST_DIVERGENT:
        faults.append(f"{diverging.sum()} of {diverging.size} NUTS transitions diverged.")
    return diagnostics, faults
