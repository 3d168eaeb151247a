"""A pool as one tree, shaped like a fit, so that ArviZ and the comparisons read it."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from bayesirt.errors import InputError, listing
from bayesirt.pooling.pool import Pool, weighted_sum

CHAINS = 4
STATISTICS = ("estimate", "se", "lower", "upper", "df", "own_df", "empty", "model_error")


def pooled_tree(pool: Pool) -> xr.DataTree:
    """The mixture of the figures that every fit has. `sample_stats` says which fit each draw came from."""
    source = np.repeat(np.arange(len(pool.fits)), list(map(len, pool.chosen_draws)))
    whole_rows = len(source) // CHAINS * CHAINS
    order = np.random.default_rng(0).permutation(len(source))[:whole_rows].reshape(CHAINS, -1)
    numbering = {"chain": np.arange(CHAINS), "draw": np.arange(order.shape[1])}
    names = [name for name in pool.variables if all(name in fit["summary"].data_vars for fit in pool.fits)]
    if pool.with_link:
        names = list(pool.parameters().values())
    posterior, summary, deviations = {}, {}, {}
    for name in names:
        dims, mixture = pool.dims(name), pool.mixture(name)
        shape = [len(pool.entries[dim]) for dim in dims]
        table = mixture.describe(np.arange(np.prod(shape)))
        # Widths add, and a t interval's grows with 1 / df.
        df, country_df = (1 / (pool.weights @ (1 / values)) for values in (mixture.df, mixture.country_df))
        estimates = table[["composite", "total_se", "lower", "upper"]].T
        statistics = np.vstack([estimates, df, country_df, mixture.empty, table["model_error"]])
        posterior[name] = ("chain", "draw", *dims), pool.draws(name)[order].reshape(CHAINS, -1, *shape)
        summary[name] = ("statistic", *dims), statistics.reshape(-1, *shape), pool.variables[name].attrs
        deviations[name] = ("replicate", *dims), weighted_sum(pool.weights, pool.deviations(name)).reshape(-1, *shape)
    entries = {dim: pool.entries[dim] for name in names for dim in pool.dims(name)}
    fields = {field: (dim, table[field].to_numpy(object)) for dim, table in entries.items() for field in table}
    keys = {} if pool.replicate_keys is None else {"replicate_key": ("replicate", pool.replicate_keys.to_numpy())}
    attrs = {key: pool.fits[0].attrs[key] for key in ("method", "scale", "sampling_error")}
    coords = {dim: table.index.to_numpy(object) for dim, table in entries.items()}
    tree = xr.DataTree.from_dict(
        {
            "/": xr.Dataset(coords=coords, attrs=attrs | {"specifications": len(pool.fits)}),
            "posterior": xr.Dataset(posterior, numbering),
            "sample_stats": xr.Dataset({"specification": (("chain", "draw"), source[order])}, numbering),
            "summary": xr.Dataset(summary, {"statistic": list(STATISTICS)} | fields),
            "deviations": xr.Dataset(deviations, keys),
        }
    )
    if not pool.with_link and pool.parameters() and pool.generalised:
        tree["generalised"] = pooled_tree(pool.generalised)
    return tree


def pool_of_fits(trees: Sequence[xr.DataTree], weights: Sequence[float] | None) -> Pool:
    """Of fits that a user made one by one, after the checks that a run makes before it fits."""
    if not trees or not all(isinstance(tree, xr.DataTree) and "items" in tree.children for tree in trees):
        raise InputError("Give a list of one or more trees from bayesirt.fit or Results.fit.")
    shares = np.ones(len(trees)) if weights is None else np.asarray(weights, float)
    if shares.shape != (len(trees),) or not (np.isfinite(shares).all() and shares.min() >= 0 and shares.any()):
        raise InputError(f"'weights' must be {len(trees)} numbers, none below 0 and not all 0.")
    if unconverged := [number for number, tree in enumerate(trees, start=1) if not tree.attrs["converged"]]:
        raise InputError(f"Fit number {listing(unconverged)} did not converge, so it cannot be pooled.")
    if len({tuple(tree.dataset["country"].values) for tree in trees}) > 1:
        raise InputError("These fits differ in their countries, so their scales do too. They cannot be pooled.")
    for kind in ("domain", "scale"):
        if len(kinds := dict.fromkeys(tree.attrs.get(kind) for tree in trees)) > 1:
            raise InputError(
                f"These fits differ in their {kind}, so they cannot be pooled: {' against '.join(map(repr, kinds))}."
            )
    if not all("replicate_key" in tree["deviations"].coords for tree in trees):
        raise InputError("Fits that version 0.2.0 made do not record their sample. Fit them again to pool them.")
    keys = [tree["deviations"].coords["replicate_key"].to_numpy() for tree in trees]
    # Any two fits share the rows of their flags and of the scale.
    not_of_design = 2 * trees[0].sizes["country"] + 2
    if any(np.isin(of_fit, keys[0]).sum() <= not_of_design for of_fit in keys):
        raise InputError("These fits differ in their cycle or their survey design, so they cannot be pooled.")
    return Pool(list(trees), shares / shares.sum(), 0)
