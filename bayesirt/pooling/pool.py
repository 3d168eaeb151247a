"""Pooling the fits of one method to one domain and cycle: the mixture of their posteriors, and model error."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce

import numpy as np
import pandas as pd
import xarray as xr

from bayesirt.estimands.empty import Empty
from bayesirt.estimands.metric import Metric
from bayesirt.pooling.mixture import Mixture

MOST_POOLED_DRAWS = 40_000
# Points: estimates that lie no further apart are one.
SAME = 1e-3


@dataclass(frozen=True, eq=False)
class Pool:
    """Converged fits with their weights. `reference` is the reference specification's number, if it is among them.

    `with_link` adds to each fit the link error that it does not hold already.
    """

    fits: Sequence[xr.DataTree]
    weights: np.ndarray
    reference: int | None
    with_link: bool = False
    _mixtures: dict[tuple[str, bytes], Mixture] = field(default_factory=dict)

    @classmethod
    def of(cls, tree: xr.DataTree) -> "Pool":
        return cls([tree], np.ones(1), 0)

    @cached_property
    def generalised(self) -> "Pool | None":
        """The pool for claims about the domain that the items sample: the fits to all items, with their link errors."""
        if "generalised" in self.fits[0].children:
            return Pool.of(self.fits[0].children["generalised"])
        weights = self.weights * [fit.attrs.get("items") == "all" for fit in self.fits]
        if not weights.any() or "generalised_se" not in self._summaries[0].indexes["statistic"]:
            return None
        kept = np.flatnonzero(weights).tolist()
        return Pool([self.fits[number] for number in kept], weights[kept] / weights.sum(), None, with_link=True)

    @cached_property
    def _groups(self) -> dict[str, list[xr.Dataset]]:
        return {group: [fit[group].dataset for fit in self.fits] for group in ("summary", "deviations", "posterior")}

    @property
    def _summaries(self) -> list[xr.Dataset]:
        return self._groups["summary"]

    @cached_property
    def variables(self) -> dict[str, xr.Variable]:
        """The kinds of figure that any fit has, each as some fit's summary describes it."""
        return {str(name): summary.variables[name] for summary in self._summaries for name in summary.data_vars}

    def dims(self, name: str) -> list[str]:
        return [str(dim) for dim in self.variables[name].dims[1:]]

    def parameters(self, *dims: str) -> dict[str, str]:
        """The variables that lie by country and these further `dims`, by what the column `parameter` calls them."""
        names = [name for name in self.variables if self.dims(name) == ["country", *dims]]
        return {self.variables[name].attrs["parameter"]: name for name in names}

    @property
    def countries(self) -> np.ndarray:
        return self._summaries[0]["country"].to_numpy().astype(object)

    @cached_property
    def entries(self) -> dict[str, pd.DataFrame]:
        """For each dimension of the figures, the entries that any fit has. The columns are their labels' fields."""
        entries = {}
        for dim in dict.fromkeys(dim for name in self.variables for dim in self.dims(name)):
            summaries = [summary for summary in self._summaries if dim in summary.dims]
            fields = [name for name, coord in summaries[0].coords.items() if coord.dims == (dim,)]
            table = pd.DataFrame(
                {name: np.concatenate([summary.variables[name].values for summary in summaries]) for name in fields}
            )
            entries[dim] = table.drop_duplicates(dim).set_index(dim)
        return entries

    def labels(self, name: str) -> pd.DataFrame:
        """The country, and any further labels, of each of a variable's figures."""
        dims = self.dims(name)
        labels = pd.MultiIndex.from_product([self.entries[dim].index for dim in dims]).to_frame(index=False)
        return labels.join(self.entries[dims[-1]], on=dims[-1])

    @cached_property
    def _baselines(self) -> dict[str, pd.DataFrame]:
        """For the figures that are contrasts with a category: that category by fit and figure, NaN where a fit has none."""
        tables = {}
        for name in self.variables:
            dim = self.dims(name)[-1]
            by_fit = {
                number: summary[f"{dim}_baseline"].reindex({dim: self.entries[dim].index}).values.ravel()
                for number, summary in enumerate(self._summaries)
                if f"{dim}_baseline" in summary.coords
            }
            if by_fit:
                table = pd.DataFrame.from_dict(by_fit, orient="index").reindex(range(len(self.fits)))
                tables[name] = table.mask(table == "")
        return tables

    def baselines(self, name: str) -> np.ndarray:
        """Each figure's: that of the first fit which has one. A fit with another estimates something else, and lacks it."""
        return self._baselines[name].bfill().iloc[0].fillna("").to_numpy()

    def values(self, group: str, name: str) -> list[np.ndarray]:
        """Each fit's values with the figures along the last axis. What a fit lacks is NaN."""
        dims, by_fit = self.dims(name), []
        figures = np.prod([len(self.entries[dim]) for dim in dims])
        for dataset in self._groups[group]:
            if name not in dataset:
                by_fit.append(np.full((dataset["country_mean"][..., 0].size, figures), np.nan))
                continue
            variable = dataset.variables[name]
            if len(dims) > 1:
                variable = dataset[name].reindex({dims[1]: self.entries[dims[1]].index}).variable
            # One memory layout, so that fresh and stored fits sum in the same order.
            by_fit.append(np.ascontiguousarray(variable.values).reshape(-1, figures))
        if name in self._baselines:
            is_other = self._baselines[name].notna() & (self._baselines[name] != self.baselines(name))
            by_fit = [np.where(mask, np.nan, values) for mask, values in zip(is_other.to_numpy(), by_fit, strict=True)]
        return by_fit

    @cached_property
    def replicate_keys(self) -> pd.Index | None:
        """The places of the index that any fit has; None for fits of format 1, which all have the same."""
        datasets = self._groups["deviations"]
        if "replicate_key" not in datasets[0].coords:
            return None
        return pd.Index(np.concatenate([dataset.variables["replicate_key"].values for dataset in datasets])).unique()

    def deviations(self, name: str) -> list[np.ndarray]:
        """Each fit's, on one index. They are 0 for a school in which a fit has no student."""
        by_fit, keys = self.values("deviations", name), self.replicate_keys
        if keys is None:
            return by_fit
        for number, dataset in enumerate(self._groups["deviations"]):
            fit_keys = dataset.variables["replicate_key"].values
            if not np.array_equal(fit_keys, keys):
                lined_up = np.zeros((len(keys), by_fit[number].shape[1]), by_fit[number].dtype)
                lined_up[keys.get_indexer(fit_keys)] = by_fit[number]
                by_fit[number] = lined_up
        return by_fit

    def statistic(self, name: str, statistic: str) -> np.ndarray:
        """One statistic by specification and figure. It is NaN in stored fits that lack it."""
        summaries, known = np.array(self.values("summary", name)), self._summaries[0].indexes["statistic"]
        return summaries[:, known.get_loc(statistic)] if statistic in known else np.nan * summaries[:, 0]

    def empty(self, name: str) -> np.ndarray:
        """Why each figure, or some of its errors, is empty in any of the fits."""
        reason = np.nan_to_num(self.statistic(name, "empty")).max(axis=0)
        # Levels that choose other students or weights match other official figures, and that is model error.
        varies = np.ptp(self.statistic(name, "estimate"), axis=0) > SAME
        return np.where((reason == Empty.MATCHED) & varies, Empty.NO_LINK_ERROR, reason)

    def _link_deviations(self, name: str) -> list[np.ndarray]:
        """Each fit's, by unit of items. There are no rows if the fit holds its link error, and NaN if none is known."""
        by_fit = []
        for fit, link_error in zip(self.fits, self.statistic(name, "link_error"), strict=True):
            if self.with_link and "link_deviations" in fit.children:
                by_fit.append(fit["link_deviations"].variables[name].values)
            else:
                is_unknown = self.with_link and np.isnan(link_error).all()
                by_fit.append(np.full((int(is_unknown), len(link_error)), np.nan))
        return by_fit

    def _covariances(self, name: str) -> np.ndarray:
        """Within each fit: its draws' correlations with its standard errors, and any link error."""
        # A figure that the scale fixes has no SE, and draws that do not vary. Others without an SE have no draws.
        errors, covariances = np.nan_to_num(self.statistic(name, "se")), []
        for draws, se, link in zip(self.values("posterior", name), errors, self._link_deviations(name), strict=True):
            centred = draws - draws.mean(axis=0, dtype=float)
            scaled = centred * se / np.maximum(np.linalg.norm(centred, axis=0), 1e-300)
            covariances.append(scaled.T @ scaled + link.T @ link)
        return np.array(covariances)

    def mixture(self, name: str, among: np.ndarray | None = None) -> Mixture:
        """Of all fits, or of those that `among` marks."""
        kept = np.arange(len(self.fits)) if among is None else np.flatnonzero(among)
        if (name, kept.tobytes()) not in self._mixtures:
            self._mixtures[name, kept.tobytes()] = self._mixture(name, kept.tolist())
        return self._mixtures[name, kept.tobytes()]

    def _mixture(self, name: str, kept: list[int]) -> Mixture:
        weights, by_fit = self.weights[kept] / self.weights[kept].sum(), self.deviations(name)
        deviations = [by_fit[number] for number in kept]
        composite = weighted_sum(weights, deviations)
        gaps = (of_fit - composite for of_fit in deviations)
        chance = weighted_sum(weights, (gap.T @ gap for gap in gaps))
        prefix = "generalised_" if self.with_link else ""
        df, country_df = self.statistic(name, f"{prefix}df")[kept], self.statistic(name, f"{prefix}own_df")[kept]
        return Mixture(
            weights,
            kept.index(self.reference) if self.reference in kept else None,
            self.statistic(name, "estimate")[kept],
            df,
            np.where(np.isnan(country_df), df, country_df),
            self._covariances(name)[kept],
            composite.T @ composite,
            chance,
            self.empty(name),
            self.variables[name].attrs["metric"] == Metric.SPREAD,
        )

    def describe(self, name: str, first: np.ndarray | None = None, second: np.ndarray | None = None) -> pd.DataFrame:
        """Pooled statistics of the figures `first`, by default all, or of the differences `first` less `second`.

        Each is pooled over the fits that have it, as where only some levels have a covariate or a group.
        """
        has = ~np.isnan(self.statistic(name, "estimate")) | ~np.isnan(self.statistic(name, "empty"))
        first = np.arange(has.shape[1]) if first is None else first
        has = has[:, first] if second is None else has[:, first] & has[:, second]
        has[:, self.weights @ has == 0] = True  # the result is then empty
        if has.all():
            return self.mixture(name).describe(first, second)
        patterns, pattern_of_row = np.unique(has, axis=1, return_inverse=True)
        tables = []
        for number, among in enumerate(patterns.T):
            rows = np.flatnonzero(pattern_of_row == number)
            table = self.mixture(name, among).describe(first[rows], None if second is None else second[rows])
            tables.append(table.set_axis(rows))
        return pd.concat(tables).sort_index()

    def table(self, name: str) -> pd.DataFrame:
        """Labels and pooled statistics, a row for each figure that some country has."""
        table = self.labels(name).join(self.describe(name))
        return table[table["composite"].notna() | (table["note"] != "")]

    @cached_property
    def chosen_draws(self) -> list[np.ndarray]:
        """Which of each fit's draws enter the mixture: as many as its weight asks for, evenly spaced."""
        sizes = np.array([group.sizes["chain"] * group.sizes["draw"] for group in self._groups["posterior"]])
        total = min((sizes / np.maximum(self.weights, 1e-300)).min(), MOST_POOLED_DRAWS)
        counts = np.round(self.weights * total).astype(int)
        return [np.arange(count) * size // max(count, 1) for count, size in zip(counts, sizes, strict=True)]

    def draws(self, name: str) -> np.ndarray:
        """The mixture's draws, by draw and figure."""
        drawn, rng = [], np.random.default_rng(0)  # one seed, so that a draw's means and SDs share their link errors
        by_fit = zip(self.values("posterior", name), self.chosen_draws, self._link_deviations(name), strict=True)
        for draws, chosen, link in by_fit:
            drawn.append(draws[chosen] + rng.standard_normal((len(chosen), len(link))) @ link)
        return np.vstack(drawn)


def weighted_sum(weights: np.ndarray, arrays: Iterable[np.ndarray]) -> np.ndarray:
    """One array at a time, to keep memory small."""
    return reduce(np.add, map(np.multiply, weights, arrays))
