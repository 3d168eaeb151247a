"""From the latent scale to points. The arithmetic runs on NumPy arrays and on PyTensor variables."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from bayesirt.data import columns
from bayesirt.data.assessment import Assessment
from bayesirt.errors import InputError
from bayesirt.spec.options import Options


def mixture(mean: Any, variance: Any, share: Any) -> tuple[Any, Any]:
    """The mean and SD of a mixture along the last axis."""
    centre = (share * mean).sum(axis=-1, keepdims=True)
    return centre, (share * (variance + (mean - centre) ** 2)).sum(axis=-1, keepdims=True) ** 0.5


@dataclass(frozen=True, eq=False)
class PointScale:
    """Gives the mixture of the countries, weighted by `share`, a `mean` and `sd`; with no shares, theta = 0 and 1."""

    mean: float
    sd: float
    share: np.ndarray | None
    label: str

    @classmethod
    def of(cls, data: Assessment, options: Options) -> "PointScale":
        scale, countries = options.scale, data.countries
        if options.fixed_items and not (scale.over or scale.match) and (scale.anchored or len(countries) == 1):
            return cls(
                scale.mean, scale.sd, None, f"{scale.mean:g} + {scale.sd:g} x ability on the fixed items' metric"
            )
        over = np.isin(countries, [columns.find(name, countries, "country") for name in scale.over] or countries)
        share, whom = (
            over / over.sum(),
            f"{over.sum()} equally weighted countries" if over.sum() > 1 else countries[over][0],
        )
        if not scale.match:
            label = f"mean {scale.mean:g} and SD {scale.sd:g} over {whom}; this is not the official scale"
            return cls(scale.mean, scale.sd, share, label)
        mean, sd = _official_moments(data, scale.columns(data), share)
        return cls(
            mean, sd, share, f"mean {mean:.1f} and SD {sd:.1f} over {whom}, matching the official plausible values"
        )

    def line(self, mean: Any, log_sd: Any, xp: ModuleType = np) -> tuple[Any, Any]:
        """The points at ability 0 and per unit of ability, from the countries' means and log SDs."""
        if self.share is None:
            return self.mean + 0 * mean[..., :1], self.sd + 0 * mean[..., :1]
        centre, spread = mixture(mean, xp.exp(2 * log_sd), self.share)
        return self.mean - self.sd * centre / spread, self.sd / spread


def _official_moments(data: Assessment, names: Sequence[str], share: np.ndarray) -> tuple[float, float]:
    values = np.column_stack([columns.numbers(data.background[name]) for name in names])
    # Cycles differ in their number of plausible values.
    values = values[:, np.isfinite(values).any(axis=0)] if np.isfinite(values).any() else values
    weight = data.dataset["weight"].values * np.isfinite(values).all(axis=1)
    totals = np.bincount(data.country_index, weight)
    if (totals[share > 0] == 0).any():
        raise InputError(f"The plausible values {names[0]}, ... are empty for {data.countries[totals == 0][0]}.")
    weight = weight * (share / np.where(totals > 0, totals, 1))[data.country_index]
    mean, sd = mixture(np.nan_to_num(values).T, 0, weight)
    return float(mean.mean()), float(sd.mean())
