"""How much each factor, and each pair of factors, moves a figure: a two-way analysis of variance."""

from collections.abc import Mapping, Sequence
from itertools import combinations, product

import numpy as np
import pandas as pd
from scipy.linalg import helmert


def _bases(levels: Mapping[str, Sequence[str]]) -> dict[str, np.ndarray]:
    """An orthonormal basis over all specifications for each main effect and two-way interaction."""
    varied = [factor for factor, own in levels.items() if len(own) > 1]
    bases = {}
    for factors in [*combinations(varied, 1), *combinations(varied, 2)]:
        basis = np.ones((1, 1))
        for factor, own in levels.items():
            basis = np.kron(
                basis, helmert(len(own)).T if factor in factors else np.full((len(own), 1), len(own) ** -0.5)
            )
        bases[":".join(factors)] = basis
    return bases


def variance_components(
    levels: Mapping[str, Sequence[str]],
    fitted: Sequence[tuple[str, ...]],
    estimate: np.ndarray,
    deviations: Sequence[np.ndarray],
    countries: Sequence[str],
) -> pd.DataFrame:
    """Root variance components by country and on average, raw and net of sampling noise.

    `estimate` and `deviations` belong to the `fitted` combinations of levels. The two-way fit fills in the others;
    a component that it cannot determine is NaN. So are those of a country without estimates, which the average omits.
    """
    cells = {cell: place for place, cell in enumerate(product(*levels.values()))}
    present, bases = [cells[cell] for cell in fitted], _bases(levels)
    design = np.hstack([np.ones((len(cells), 1)), *bases.values()])
    solver = np.linalg.pinv(design[present])
    complete = design @ solver
    complete[present] = np.eye(len(present))
    undetermined = design @ (np.eye(design.shape[1]) - solver @ design[present])
    # The sampling covariance between specifications, a country at a time to keep memory small.
    columns = (np.array([own[:, country] for own in deviations], float) for country in range(len(countries)))
    noise = np.array([own @ own.T for own in columns])
    tables = []
    for component, basis in ({"total": helmert(len(cells)).T} | bases).items():
        contrasts = basis.T @ complete
        raw = np.square(contrasts @ estimate).sum(axis=0) / len(cells)
        if np.abs(basis.T @ undetermined).max(initial=0) > 1e-8:
            raw = raw * np.nan
        raw[np.isnan(estimate).any(axis=0)] = np.nan
        net = raw - (contrasts.T @ contrasts * noise).sum(axis=(1, 2)) / len(cells)
        raw, net = (np.sqrt(np.maximum(np.append(pd.Series(values).mean(), values), 0)) for values in (raw, net))
        tables.append(
            pd.DataFrame({"country": ["all", *countries], "component": component, "srvc": raw, "srvc_net": net})
        )
    return pd.concat(tables).sort_index(kind="stable").assign(n_filled=len(cells) - len(present))
