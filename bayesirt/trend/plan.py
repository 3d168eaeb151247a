"""Which fits make up a trend run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from bayesirt.data.assessment import Part
from bayesirt.multiverse.pool import Pool
from bayesirt.multiverse.store import FACTS, Key
from bayesirt.spec.trend import NAMED_TRENDS, SPREAD, TREND_LEVELS, TrendSpec


@dataclass(frozen=True)
class TrendPlan:
    """`trends` are named ones; `pooled` are the cells of the multiverse. `several` marks domains with several countries."""

    methods: Sequence[str]
    domains: Sequence[str]
    several: Sequence[bool]
    trends: Sequence[str]
    pooled: Sequence[TrendSpec]

    @classmethod
    def stored(cls, plan: dict[str, Any]) -> "TrendPlan":
        return replace(cls(**plan), pooled=[TrendSpec(**levels) for levels in plan["pooled"]])

    def named(self, method: str, domain: str) -> dict[str, TrendSpec]:
        """Hierarchical trends are Bayesian, and need several countries."""
        hierarchical = method != "ml" and self.several[self.domains.index(domain)]
        return {name: NAMED_TRENDS[name] for name in self.trends if hierarchical or not name.startswith("hierarchical")}

    def keys(self, method: str, domain: str) -> list[Key]:
        specs = [*self.named(method, domain).values(), *self.pooled]
        specs += [spec.scaling for spec in specs if spec.parameters != "hierarchical"]
        return [Key(method, Part(domain), spec) for spec in dict.fromkeys(specs)]

    @property
    def fits(self) -> list[Key]:
        return [key for method in self.methods for domain in self.domains for key in self.keys(method, domain)]

    def facts(self, domain: str) -> Key:
        return Key(FACTS, Part(domain), TrendSpec())

    @property
    def adjustments(self) -> list[str]:
        """Those of the multiverse, `marginal` first. They answer different questions, so each has its own pool."""
        return [name for name in TREND_LEVELS["adjustment"] if any(spec.adjustment == name for spec in self.pooled)]

    def pool(self, method: str, domain: str, adjustment: str, fit: Callable[[Key], xr.DataTree]) -> Pool | None:
        """The multiverse's converged fits of means under one adjustment, or of SDs and gaps, equally weighted."""
        specs = [spec for spec in self.pooled if spec.adjustment == adjustment]
        if adjustment == SPREAD:
            specs = list(dict.fromkeys(spec.scaling for spec in self.pooled))
        fits = {spec: tree for spec in specs if (tree := fit(Key(method, Part(domain), spec))).attrs["converged"]}
        return (
            Pool(list(fits.values()), np.full(len(fits), 1 / len(fits)), 0 if specs[0] in fits else None)
            if fits
            else None
        )
