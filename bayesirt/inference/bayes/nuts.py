"""NUTS by nutpie in whitened coordinates, continued until the chains have converged or a limit is reached."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats

from bayesirt.adapters.nutpie_density import Chain, ChainSettings, run_chain
from bayesirt.inference.bayes.whitening import Density
from bayesirt.inference.estimate import Outcome
from bayesirt.likelihood.threads import in_threads
from bayesirt.spec.options import Options

MOST_RHAT, LEAST_ESS = 1.01, 400
# Among thousands of item and DIF parameters some pass 1.01 by chance, and none is reported.
MOST_OTHER_RHAT, LEAST_OTHER_ESS = 1.05, 100
MOST_DIVERGENT = 0.005
FIRST_DRAWS, MOST_DRAWS, PILOT = 600, 5000, 40
MOST_DEPTH, QUARTER_ORBIT = 8, 1.9


class Chains(NamedTuple):
    white: np.ndarray  # chain, draw, coordinate
    stats: xr.Dataset
    outcome: Outcome


def sample_chains(
    density: Density,
    size: int,
    monitored: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    options: Options,
    rng: np.random.Generator,
    first_draws: int = FIRST_DRAWS,
) -> Chains:
    """`monitored` maps draws to the reported figures and to all other variables. `first_draws` are those of a chain."""
    starts = rng.standard_normal((options.chains, size))

    def run(starts: np.ndarray, settings: ChainSettings) -> list[Chain]:
        seeds = rng.integers(2**62, size=len(starts)).tolist()
        return in_threads(lambda start, seed: run_chain(density, start, seed, settings), starts, seeds)

    # NUTS turns after half an orbit, where a normal's draws are mirror images and their squares do not mix.
    # A quarter of an orbit is cheaper and gives independent draws, so a pilot's step size sets the tree's depth.
    accept, draws = 0.8, options.draws or first_draws
    pilots = run(starts[:2], ChainSettings(2, PILOT, accept, MOST_DEPTH))
    step = np.mean([pilot.stats["step_size"] for pilot in pilots])
    depth = int(np.clip(np.ceil(np.log2(1 + QUARTER_ORBIT / step)), 2, MOST_DEPTH))
    batches: list[list[Chain]] = []
    while True:
        batches.append(run(starts, ChainSettings(draws, options.tune, accept, depth)))
        white = np.concatenate([[chain.draws for chain in batch] for batch in batches], axis=1)
        names = batches[0][0].stats
        stats = {name: np.hstack([[chain.stats[name] for chain in batch] for batch in batches]) for name in names}
        outcome, length = _diagnose(*monitored(white), stats["diverging"]), white.shape[1]
        if not outcome.faults or options.draws or length >= MOST_DRAWS:
            dataset = xr.Dataset({name: (("chain", "draw"), values) for name, values in stats.items()})
            return Chains(white, dataset, outcome)
        starts = white[:, -1]
        draws = min(max(length // 2, FIRST_DRAWS // 2), MOST_DRAWS - length)
        ess, other_ess = (outcome.diagnostics.get(name, np.inf) for name in ("ess", "other_ess"))
        if min(ess, 4 * other_ess) < stats["diverging"].size / 8:
            depth = MOST_DEPTH  # slow directions need long trajectories
        if stats["diverging"].mean() > MOST_DIVERGENT and accept < 0.99:
            # More draws do not mend divergences: start again with smaller steps.
            batches, draws, depth = [], FIRST_DRAWS, MOST_DEPTH
            accept = 0.95 if accept < 0.95 else 0.99


def _diagnose(figures: np.ndarray, others: np.ndarray, diverging: np.ndarray) -> Outcome:
    """R-hat and the effective sample size of Vehtari et al. (2021), and the share of divergences."""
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
    return Outcome(diagnostics, tuple(faults))
