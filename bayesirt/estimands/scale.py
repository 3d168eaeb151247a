"""From the latent scale to points. The arithmetic runs on NumPy arrays and on PyTensor variables."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from bayesirt.data import columns
from bayesirt.data.assessment import Assessment
from bayesirt.estimands.official_scale import OfficialScale
from bayesirt.spec.options import Options


def mixture(mean: Any, variance: Any, share: Any) -> tuple[Any, Any]:
    """The mean and SD of a mixture along the last axis: its variance is the mean variance plus that of the means."""
    centre = (share * mean).sum(axis=-1, keepdims=True)
    return centre, (share * (variance + (mean - centre) ** 2)).sum(axis=-1, keepdims=True) ** 0.5


@dataclass(frozen=True, eq=False)
class PointScale:
    """Gives the mixture of the countries, weighted by `share`, a `mean` and `sd`; with no shares, theta = 0 and 1.

    On a matched scale that mean and SD are estimates, which `official` describes.
    """

    mean: float
    sd: float
    share: np.ndarray | None
    label: str
    official: OfficialScale | None = None

    @classmethod
    def of(cls, data: Assessment, options: Options) -> "PointScale":
        scale, countries = options.scale, data.countries
        if options.fixed_items and not (scale.over or scale.match) and (scale.anchored or len(countries) == 1):
            return cls(
                scale.mean, scale.sd, None, f"{scale.mean:g} + {scale.sd:g} x ability on the fixed items' metric"
            )
        over = np.isin(countries, [columns.find(name, countries, "country") for name in scale.over] or countries)
        share = over / over.sum()
        whom = f"{over.sum()} equally weighted countries" if over.sum() > 1 else countries[over][0]
        if not scale.match:
            label = f"mean {scale.mean:g} and SD {scale.sd:g} over {whom}; this is not the official scale"
            return cls(scale.mean, scale.sd, share, label)
        official = OfficialScale.of(data, scale.columns(data), share)
        mean, sd = map(float, official.moments.mean(axis=0))
        label = f"mean {mean:.1f} and SD {sd:.1f} over {whom}, matching the official plausible values"
        return cls(mean, sd, share, label, official)

    @property
    def fixed_country(self) -> int | None:
        """The country that alone sets the scale, so that no answer moves its mean or SD."""
        return int(self.share.argmax()) if self.share is not None and self.share.max() == 1 else None

    def line(self, mean: Any, log_sd: Any, xp: ModuleType = np) -> tuple[Any, Any]:
        """The points at ability 0 and per unit of ability, from the countries' means and log SDs."""
        if self.share is None:
            return self.mean + 0 * mean[..., :1], self.sd + 0 * mean[..., :1]
        centre, mixture_sd = mixture(mean, xp.exp(2 * log_sd), self.share)
        return self.mean - self.sd * centre / mixture_sd, self.sd / mixture_sd
