"""Pooling the fits of one method to one domain and cycle: the mixture of their posteriors, and model error."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtr, ndtri, stdtrit

MOST_POOLED_DRAWS = 40_000


class Spread(NamedTuple):
    """Some figures across specifications, with what any linear contrast of them needs."""

    weights: np.ndarray  # spec, summing to 1
    estimate: np.ndarray  # spec, figure
    df: np.ndarray  # spec, figure
    within: np.ndarray  # spec, figure, figure: each specification's own covariance
    sampling: np.ndarray  # figure, figure: the composite's sampling covariance
    chance: np.ndarray  # figure, figure: the mean sampling covariance of specification less composite

    def describe(
        self, reference: int | None, first: np.ndarray, second: np.ndarray | None = None, *, is_sd: bool = False
    ) -> pd.DataFrame:
        """A row for each figure in `first`, or for each difference `first` - `second`."""

        def variance(covariance: np.ndarray) -> np.ndarray:
            own = covariance[..., first, first]
            return np.maximum(
                own if second is None else own + covariance[..., second, second] - 2 * covariance[..., first, second], 0
            )

        estimate, df, weights = self.estimate[:, first], self.df[:, first], self.weights
        if second is not None:
            estimate, df = estimate - self.estimate[:, second], np.minimum(df, self.df[:, second])
        within, sampling = variance(self.within), variance(self.sampling)
        composite = weights @ estimate
        model = weights @ (estimate - composite) ** 2
        net = np.maximum(model - variance(self.chance), 0)
        # Normals as wide as the t intervals, so that a pool of one returns that specification's interval.
        rounded, index = np.unique(np.round(np.nan_to_num(df, nan=1), 6), return_inverse=True)
        width = np.maximum(np.sqrt(within), 1e-9) * (stdtrit(rounded, 0.975) / ndtri(0.975))[index]
        if is_sd and second is None:
            lower, upper = (
                np.exp(_quantile(weights, np.log(estimate), width / estimate, level)) for level in (0.025, 0.975)
            )
        else:
            lower, upper = (_quantile(weights, estimate, width, level) for level in (0.025, 0.975))
        missing = np.full(len(first), np.nan)
        table = {
            "n_specs": int((weights > 0).sum()),
            "reference": missing if reference is None else estimate[reference],
            "reference_se": missing if reference is None else np.sqrt(within[reference]),
            "composite": composite,
            "composite_se": np.sqrt(sampling),
            "min": estimate[weights > 0].min(axis=0),
            "max": estimate[weights > 0].max(axis=0),
            "model_error": np.sqrt(model),
            "model_error_net": np.sqrt(net),
            "error_ratio": np.sqrt(model / np.where(sampling > 1e-12, sampling, np.nan)),
            "total_se": np.sqrt(weights @ within + model),
            "total_se_net": np.sqrt(sampling + net),
            "lower": lower,
            "upper": upper,
        }
        return pd.DataFrame(table | ({} if second is None else {"probability_above": weights @ ndtr(estimate / width)}))


def _quantile(weights: np.ndarray, centres: np.ndarray, widths: np.ndarray, level: float) -> np.ndarray:
    """Of a mixture of normals, by bisection between its components' own quantiles."""
    own = centres + ndtri(level) * widths
    low, high = own.min(axis=0), own.max(axis=0)
    for _ in range(18):
        middle = (low + high) / 2
        below = weights @ ndtr((middle - centres) / widths) < level
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return (low + high) / 2


@dataclass(frozen=True, eq=False)
class Pool:
    """Converged fits with their weights. `reference` is the reference specification's place, if it is among them."""

    fits: Sequence[xr.DataTree]
    weights: np.ndarray
    reference: int | None

    @classmethod
    def of(cls, tree: xr.DataTree) -> "Pool":
        return cls([tree], np.ones(1), 0)

    @cached_property
    def _groups(self) -> dict[str, list[xr.Dataset]]:
        return {group: [fit[group].dataset for fit in self.fits] for group in ("summary", "deviations", "posterior")}

    @cached_property
    def names(self) -> list[str]:
        """The figures that every fit has."""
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
        """One statistic by specification and figure."""
        row = self._groups["summary"][0].indexes["statistic"].get_loc(statistic)
        return np.array([values[row] for values in self.values("summary", name)])

    def composite_deviations(self, name: str) -> np.ndarray:
        """Averaged over specifications within each replicate."""
        return reduce(np.add, map(np.multiply, self.weights, self.values("deviations", name)))

    @cached_property
    def _spreads(self) -> dict[str, Spread]:
        return {}

    def spread(self, name: str) -> Spread:
        if name not in self._spreads:
            composite, within = self.composite_deviations(name), []
            for draws, se in zip(self.values("posterior", name), self.statistic(name, "se"), strict=True):
                centred = draws - draws.mean(axis=0, dtype=float)
                scaled = centred * se / np.maximum(np.linalg.norm(centred, axis=0), 1e-300)
                within.append(scaled.T @ scaled)
            gaps = (own - composite for own in self.values("deviations", name))
            chance = reduce(np.add, (weight * (gap.T @ gap) for weight, gap in zip(self.weights, gaps, strict=True)))
            estimate, df = (self.statistic(name, statistic) for statistic in ("estimate", "df"))
            self._spreads[name] = Spread(self.weights, estimate, df, np.array(within), composite.T @ composite, chance)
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
        return np.vstack(
            [own[chosen] for own, chosen in zip(self.values("posterior", name), self._chosen, strict=True)]
        )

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
            summary = np.vstack(
                [table[["composite", "total_se", "lower", "upper"]].T, self.weights @ self.statistic(name, "df")]
            )
            groups["posterior"][name] = (
                ("chain", "draw", *dims),
                self.draws(name)[order].reshape(4, -1, *shape).astype(float),
            )
            groups["summary"][name] = ("statistic", *dims), summary.reshape(-1, *shape)
            groups["deviations"][name] = ("replicate", *dims), self.composite_deviations(name).reshape(-1, *shape)
        attrs = {key: self.fits[0].attrs[key] for key in ("method", "scale", "sampling_error")}
        return xr.DataTree.from_dict(
            {
                "/": xr.Dataset(coords=self._labels, attrs=attrs | {"specifications": len(self.fits)}),
                "posterior": xr.Dataset(groups["posterior"], numbering),
                "sample_stats": xr.Dataset({"specification": (("chain", "draw"), source[order])}, numbering),
                "summary": xr.Dataset(groups["summary"], {"statistic": ["estimate", "se", "lower", "upper", "df"]}),
                "deviations": xr.Dataset(groups["deviations"]),
            }
        )
