"""Which fits make up a run, and which of them are pooled together. A plan is plain data, kept in the manifest."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import xarray as xr

from bayesirt.data.assessment import Part
from bayesirt.pooling.components import Decomposition
from bayesirt.pooling.pool import Pool
from bayesirt.runs.keys import Key
from bayesirt.spec.multiverse import Multiverse, Weights
from bayesirt.spec.options import APPROXIMATIONS
from bayesirt.spec.specification import Spec, Target, TrendSpec
from bayesirt.spec.trend import NAMED_TRENDS


class Question(NamedTuple):
    """Specifications that estimate the same thing, and so are pooled. `levels` are those that they may differ in.

    `skip` or `sample` may have left the `reference` out.
    """

    target: Target
    reference: Spec
    specs: list[Spec]
    levels: Mapping[str, Sequence[str]]


class Pooled(NamedTuple):
    """A question's converged fits by one method: their specifications, their pool, and its analysis of variance."""

    specs: list[Spec]
    pool: Pool
    question: Question
    is_sample: bool

    def decomposition(self) -> Decomposition:
        planned, converged = self.question.specs, set(self.specs)
        fitted = np.array([spec in converged for spec in planned])
        return Decomposition(self.question.levels, [spec.levels for spec in planned], fitted, is_sample=self.is_sample)


@dataclass(frozen=True)
class Plan:
    """`cells` are the multiverse's specifications, each a level of every factor; `sampled_from` counts them before `sample`.

    `named` gives the domains of each named trend, which is fitted whether or not it is a cell.
    """

    kind: Literal["multiverse", "trend"]
    methods: Sequence[str]
    parts: Sequence[Part]
    levels: Mapping[str, Sequence[str]]
    defaults: Mapping[str, str]
    cells: Sequence[Sequence[str]]
    sampled_from: int
    weights: Weights
    named: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        multiverse: Multiverse,
        methods: Sequence[str],
        parts: Sequence[Part],
        weights: Weights,
        named: Mapping[str, Sequence[str]] | None = None,
    ) -> "Plan":
        kind: Literal["multiverse", "trend"] = "trend" if multiverse.SPEC is TrendSpec else "multiverse"
        cells = [list(spec.levels.values()) for spec in multiverse]
        levels, defaults = multiverse.levels, multiverse.defaults
        return cls(kind, methods, parts, levels, defaults, cells, multiverse.sampled_from, weights, named or {})

    @classmethod
    def stored(cls, plan: dict[str, Any]) -> "Plan":
        return replace(cls(**plan), parts=[Part(*part) for part in plan["parts"]])

    @cached_property
    def specs(self) -> list[Spec]:
        """The reference comes first."""
        kind = TrendSpec if self.kind == "trend" else Spec
        return [kind.of(dict(zip(self.levels, cell, strict=True)), self.defaults) for cell in self.cells]

    @property
    def reference(self) -> Spec:
        return self.specs[0]

    @property
    def is_sample(self) -> bool:
        return len(self.cells) < self.sampled_from

    def named_specs(self, method: str, part: Part) -> dict[str, Spec]:
        """At the reference levels of a user's factors. Hierarchical trends are Bayesian."""
        names = [name for name, domains in self.named.items() if part.domain in domains]
        specs = {name: self.reference.replace(**NAMED_TRENDS[name].levels) for name in names}
        return {name: spec for name, spec in specs.items() if method != "ml" or spec.parameters != "hierarchical"}

    def keys(self, method: str, part: Part) -> list[Key]:
        """Trends in the SD have no adjustment, and come from the fits that hold their items."""
        specs = [*self.named_specs(method, part).values(), *self.specs]
        keys = [Key(method, part, spec) for spec in specs]
        if self.kind == "trend":
            held = [spec.replace(adjustment="marginal") for spec in specs if spec.parameters != "hierarchical"]
            keys += [Key(method, part, spec, Target.SPREADS) for spec in held]
        return list(dict.fromkeys(keys))

    def check(self, part: Part) -> Key:
        """The fit against which approximations are checked."""
        return Key("nuts", part, self.reference)

    def facts(self, part: Part) -> Key:
        spec = self.reference.replace(**TrendSpec().levels) if self.kind == "trend" else self.reference
        return Key("ml", part, spec, Target.FACTS)

    @cached_property
    def fits(self) -> list[Key]:
        keys = [key for method in self.methods for part in self.parts for key in self.keys(method, part)]
        if set(APPROXIMATIONS) & set(self.methods):
            keys += map(self.check, self.parts)
        return list(dict.fromkeys(keys))

    @cached_property
    def questions(self) -> list[Question]:
        """A scaling has one. Marginal trends, conditional trends and trends in the SD are three."""
        if self.kind != "trend":
            return [Question(Target.FIGURES, self.reference, self.specs, self.levels)]
        levels = {factor: names for factor, names in self.levels.items() if factor != "adjustment"}
        references = {name: self.reference.replace(adjustment=name) for name in ("marginal", "conditional")}
        questions = [
            Question(Target.FIGURES, reference, [spec for spec in self.specs if spec.adjustment == name], levels)
            for name, reference in references.items()
        ]
        unadjusted = dict.fromkeys(spec.replace(adjustment="marginal") for spec in self.specs)
        questions.append(Question(Target.SPREADS, references["marginal"], list(unadjusted), levels))
        return [question for question in questions if question.specs]

    def pooled(
        self, question: Question, method: str, part: Part, tree_of: Callable[[Key], xr.DataTree]
    ) -> Pooled | None:
        """None if no converged fit has any weight."""
        trees = {spec: tree_of(Key(method, part, spec, question.target)) for spec in question.specs}
        converged = {spec: tree for spec, tree in trees.items() if tree.attrs["converged"]}
        weights = np.array([self._weight(spec, question) for spec in converged])
        if not weights.any():
            return None
        reference = list(converged).index(question.reference) if question.reference in converged else None
        pool = Pool(list(converged.values()), weights / weights.sum(), reference)
        return Pooled(list(converged), pool, question, self.is_sample)

    def _weight(self, spec: Spec, question: Question) -> float:
        levels = spec.levels
        return math.prod(self.weights.get(factor, {}).get(levels[factor], 1.0) for factor in question.levels)
