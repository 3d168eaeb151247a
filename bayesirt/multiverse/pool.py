"""Pooling the fits of one method to one domain and cycle: the mixture of their posteriors, and model error."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
import pandas as pd
import xarray as xr

from bayesirt.multiverse.spread import Spread

MOST_POOLED_DRAWS = 40_000
COUNTRY_FIGURES = ["country_mean", "country_sd"]


@dataclass(frozen=True, eq=False)
class Pool:
    """Converged fits with their weights. `reference` is the reference specification's place, if it is among them.

    `with_link` adds to each fit the link error that it does not hold already.
    """

    fits: Sequence[xr.DataTree]
    weights: np.ndarray
    reference: int | None
    with_link: bool = False

    @classmethod
    def of(cls, tree: xr.DataTree) -> "Pool":
        return cls([tree], np.ones(1), 0)

    @cached_property
    def generalised(self) -> "Pool | None":
        """The pool for claims about the domain that the items sample: the fits to all items, with their link errors."""
        if "generalised" in self.fits[0].children:
            return Pool.of(self.fits[0].children["generalised"])
        weights = self.weights * [fit.attrs.get("items") == "all" for fit in self.fits]
        if not weights.any() or "generalised_se" not in self._groups["summary"][0].indexes["statistic"]:
            return None
        kept = np.flatnonzero(weights).tolist()
        return Pool([self.fits[place] for place in kept], weights[kept] / weights.sum(), None, with_link=True)

    @cached_property
    def _groups(self) -> dict[str, list[xr.Dataset]]:
        return {group: [fit[group].dataset for fit in self.fits] for group in ("summary", "deviations", "posterior")}

    @cached_property
    def names(self) -> list[str]:
        """The figures that every fit has."""
        if self.with_link:
            return COUNTRY_FIGURES
        return [
            str(name)
            for name in self._groups["summary"][0]
            if all(name in summary for summary in self._groups["summary"])
        ]

    @property
    def countries(self) -> np.ndarray:
        return self._groups["summary"][0]["country"].to_numpy().astype(object)

    @cached_property
    def _labels(self) -> dict[str, pd.Index]:
        summaries = self._groups["summary"]
        dims = {dim for name in self.names for dim in summaries[0][name].dims[1:]}
        return {
            str(dim): pd.Index(np.concatenate([summary.indexes[dim] for summary in summaries])).unique() for dim in dims
        }

    def labels(self, name: str) -> pd.DataFrame:
        """The country, and group or term, of each of a variable's figures."""
        dims = [str(dim) for dim in self._groups["summary"][0][name].dims[1:]]
        return pd.MultiIndex.from_product([self._labels[dim] for dim in dims], names=dims).to_frame(index=False)

    def values(self, group: str, name: str) -> list[np.ndarray]:
        """Each fit's values with the figures along the last axis. A group that a fit lacks is NaN."""
        found = []
        for dataset in self._groups[group]:
            variable = dataset.variables[name]
            dims = [dim for dim in variable.dims if dim in self._labels]
            if len(dims) > 1:
                variable = dataset[name].reindex({dims[1]: self._labels[str(dims[1])]}).variable
            # One memory layout, so that fresh and stored fits sum in the same order.
            found.append(np.ascontiguousarray(variable.values).reshape(-1, np.prod(variable.shape[-len(dims) :])))
        return found

    def statistic(self, name: str, statistic: str) -> np.ndarray:
        """One statistic by specification and figure. It is NaN in stored fits that lack it."""
        summaries, known = np.array(self.values("summary", name)), self._groups["summary"][0].indexes["statistic"]
        return summaries[:, known.get_loc(statistic)] if statistic in known else np.nan * summaries[:, 0]

    def empty(self, name: str) -> np.ndarray:
        """Why each figure, or some of its errors, is empty in any of the fits."""
        return np.nan_to_num(self.statistic(name, "empty")).max(axis=0)

    def _link_deviations(self, name: str) -> list[np.ndarray]:
        """Each fit's, by unit of items. There are no rows if the fit holds its link error, and NaN if none is known."""
        found = []
        for fit, link_error in zip(self.fits, self.statistic(name, "link_error"), strict=True):
            if self.with_link and "link_deviations" in fit.children:
                found.append(fit["link_deviations"].variables[name].values)
            else:
                found.append(np.full((int(self.with_link and np.isnan(link_error).all()), len(link_error)), np.nan))
        return found

    def composite_deviations(self, name: str) -> np.ndarray:
        """Averaged over specifications within each replicate."""
        return reduce(np.add, map(np.multiply, self.weights, self.values("deviations", name)))

    @cached_property
    def _spreads(self) -> dict[str, Spread]:
        return {}

    def spread(self, name: str) -> Spread:
        if name not in self._spreads:
            composite, within = self.composite_deviations(name), []
            # A figure that the scale fixes has no SE, and draws that do not vary. Others without an SE have no draws.
            errors = np.nan_to_num(self.statistic(name, "se"))
            for draws, se, link in zip(
                self.values("posterior", name), errors, self._link_deviations(name), strict=True
            ):
                centred = draws - draws.mean(axis=0, dtype=float)
                scaled = centred * se / np.maximum(np.linalg.norm(centred, axis=0), 1e-300)
                within.append(scaled.T @ scaled + link.T @ link)
            gaps = (own - composite for own in self.values("deviations", name))
            chance = reduce(np.add, (weight * (gap.T @ gap) for weight, gap in zip(self.weights, gaps, strict=True)))
            prefix = "generalised_" if self.with_link else ""
            estimate, df, own_df = (self.statistic(name, key) for key in ("estimate", f"{prefix}df", f"{prefix}own_df"))
            own_df = np.where(np.isnan(own_df), df, own_df)
            self._spreads[name] = Spread(
                self.weights, estimate, df, own_df, np.array(within), composite.T @ composite, chance, self.empty(name)
            )
        return self._spreads[name]

    def describe(self, name: str) -> pd.DataFrame:
        """Labels and pooled statistics, a row a figure."""
        labels = self.labels(name)
        return labels.join(
            self.spread(name).describe(self.reference, np.arange(len(labels)), is_sd=name.endswith("_sd"))
        )

    @cached_property
    def _chosen(self) -> list[np.ndarray]:
        """Which of each fit's draws enter the mixture: as many as its weight asks for, evenly spread."""
        sizes = np.array(
            [posterior.sizes["chain"] * posterior.sizes["draw"] for posterior in self._groups["posterior"]]
        )
        total = min((sizes / np.maximum(self.weights, 1e-300)).min(), MOST_POOLED_DRAWS)
        counts = np.round(self.weights * total).astype(int)
        return [np.arange(count) * size // max(count, 1) for count, size in zip(counts, sizes, strict=True)]

    def draws(self, name: str) -> np.ndarray:
        """The mixture's draws, by draw and figure."""
        drawn, rng = [], np.random.default_rng(0)  # one seed, so that a draw's means and SDs share their link errors
        for draws, chosen, link in zip(
            self.values("posterior", name), self._chosen, self._link_deviations(name), strict=True
        ):
            drawn.append(draws[chosen] + rng.standard_normal((len(chosen), len(link))) @ link)
        return np.vstack(drawn)

    def tree(self) -> xr.DataTree:
        """The mixture, shaped like one fit. `sample_stats` says which specification each draw came from."""
        source = np.repeat(np.arange(len(self.fits)), [len(chosen) for chosen in self._chosen])
        order = np.random.default_rng(0).permutation(len(source))[: len(source) // 4 * 4].reshape(4, -1)
        numbering = {"chain": np.arange(4), "draw": np.arange(order.shape[1])}
        groups: dict[str, dict] = {"posterior": {}, "summary": {}, "deviations": {}}
        for name in self.names:
            table = self.describe(name)
            dims = list(self.labels(name))
            shape = [len(self._labels[dim]) for dim in dims]
            pooled = table[["composite", "total_se", "lower", "upper"]].T
            spread = self.spread(name)
            # Widths add, and a t interval's grows with 1 / df.
            df, own_df = (1 / (self.weights @ (1 / values)) for values in (spread.df, spread.own_df))
            summary = np.vstack([pooled, df, own_df, self.empty(name)])
            groups["posterior"][name] = (
                ("chain", "draw", *dims),
                self.draws(name)[order].reshape(4, -1, *shape),
            )
            groups["summary"][name] = ("statistic", *dims), summary.reshape(-1, *shape)
            groups["deviations"][name] = ("replicate", *dims), self.composite_deviations(name).reshape(-1, *shape)
        attrs = {key: self.fits[0].attrs[key] for key in ("method", "scale", "sampling_error")}
        tree = xr.DataTree.from_dict(
            {
                "/": xr.Dataset(coords=self._labels, attrs=attrs | {"specifications": len(self.fits)}),
                "posterior": xr.Dataset(groups["posterior"], numbering),
                "sample_stats": xr.Dataset({"specification": (("chain", "draw"), source[order])}, numbering),
                "summary": xr.Dataset(
                    groups["summary"], {"statistic": ["estimate", "se", "lower", "upper", "df", "own_df", "empty"]}
                ),
                "deviations": xr.Dataset(groups["deviations"]),
            }
        )
        if not self.with_link and "country_mean" in self.names and self.generalised:
            tree["generalised"] = self.generalised.tree()
        return tree
