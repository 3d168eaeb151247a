"""Which fits make up a run. A plan is plain data, kept in the manifest."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from bayesirt.data.assessment import Part
from bayesirt.multiverse.pool import Pool
from bayesirt.multiverse.store import FACTS, Key
from bayesirt.spec.factors import Spec, combinations_of


@dataclass(frozen=True)
class Plan:
    methods: Sequence[str]
    parts: Sequence[Part]
    levels: Mapping[str, Sequence[str]]
    weights: Mapping[str, Mapping[str, float]]

    @classmethod
    def stored(cls, plan: dict[str, Any]) -> "Plan":
        return cls(plan["methods"], [Part(*part) for part in plan["parts"]], plan["levels"], plan["weights"])

    @property
    def specs(self) -> list[Spec]:
        """The reference comes first."""
        return list(combinations_of(self.levels))

    @property
    def reference(self) -> Spec:
        return next(combinations_of(self.levels))

    def facts(self, part: Part) -> Key:
        return Key(FACTS, part, self.reference)

    def check(self, part: Part) -> Key:
        """The fit against which approximations are checked."""
        return Key("nuts", part, self.reference)

    @property
    def fits(self) -> list[Key]:
        keys = [Key(method, part, spec) for method in self.methods for part in self.parts for spec in self.specs]
        checks = [self.check(part) for part in self.parts if {"advi", "laplace"} & set(self.methods)]
        return list(dict.fromkeys(keys + checks))

    def pool(self, method: str, part: Part, fit: Callable[[Key], xr.DataTree]) -> Pool | None:
        """The converged fits, or None if none of them has any weight."""
        fits = {spec: tree for spec in self.specs if (tree := fit(Key(method, part, spec))).attrs["converged"]}
        weights = np.array(
            [
                math.prod(self.weights.get(factor, {}).get(level, 1.0) for factor, level in spec.levels.items())
                for spec in fits
            ]
        )
        return (
            Pool(list(fits.values()), weights / weights.sum(), 0 if self.reference in fits else None)
            if weights.any()
            else None
        )
