"""`Component`: some terms of the hierarchical model, with their role.

Every *effect* adds linearly to entries of the countries' parameter vectors, which lie end to end.
Every *scale* is a positive number that multiplies some effects' prior SD.
"""

import math
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from bayesirt.likelihood.vector import Parameters
from bayesirt.model.problem import Problem
from bayesirt.spec.priors import Normal, resolve_priors

# In place of a country, for an effect that all share.
SHARED = -1


class Role(Enum):
    """What a component's effects are to the figures."""

    ITEMS = auto()
    POPULATIONS = auto()
    FIXED_DIF = auto()  # departures of chosen cells, which then link nothing
    LINK_ERROR = auto()  # random departures: what their priors add to a figure's variance is its link error


class Term(NamedTuple):
    """A variable's prior, free of any data set's sizes.

    It is centred on `parent` if there is one, else on `prior.centre`. Its SD is the product of `scales` if there
    are any, else `prior.sd`. A scale by country applies along the first dimension.
    """

    name: str
    dims: tuple[str, ...] = ()
    family: Literal["normal", "student", "zero-sum", "log-normal"] = "normal"
    prior: Normal = Normal(0.0, 1.0)
    parent: str | None = None
    scales: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Effect:
    """Entry `source[j]` of the flattened variable adds to `target[j]`. `country` says whose each entry is.

    The search for the mode starts with it at `start` from its centre.
    """

    term: Term
    source: np.ndarray
    target: np.ndarray
    country: np.ndarray
    start: np.ndarray | float = 0.0


@dataclass(frozen=True, eq=False)
class Entries:
    """Where a problem's parameters lie when the countries' vectors are laid end to end, and its priors."""

    problem: Problem

    @cached_property
    def starts(self) -> np.ndarray:
        """Of each country's vector, and then the whole length."""
        return np.cumsum([0, *(likelihood.vector.size for likelihood in self.problem.likelihoods)])

    @cached_property
    def by_country(self) -> list[Parameters]:
        return [
            likelihood.view(np.arange(start, stop))
            for likelihood, (start, stop) in zip(self.problem.likelihoods, pairwise(self.starts), strict=True)
        ]

    @cached_property
    def items(self) -> np.ndarray:
        """By country, item and column."""
        return np.array([country.items for country in self.by_country])

    @cached_property
    def coefficients(self) -> np.ndarray:
        return np.concatenate([country.coefficients for country in self.by_country])

    @cached_property
    def priors(self) -> dict[str, Normal]:
        return resolve_priors(self.problem.options.priors, self.problem.layout.shapes)


@dataclass(eq=False)
class Component:
    """Some scales and effects, and the labels of their dimensions."""

    role: Role
    entries: Entries
    scales: list[Term] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    coords: dict[str, np.ndarray] = field(default_factory=dict)

    def add_scale(self, name: str, dims: tuple[str, ...] = (), parent: str | None = None) -> str:
        self.scales.append(Term(name, dims, "log-normal", self.entries.priors[name], parent))
        return name

    def add_effect(
        self,
        term: Term,
        target: np.ndarray,
        source: np.ndarray | None = None,
        country: np.ndarray | int = SHARED,
        start: np.ndarray | float = 0.0,
    ) -> None:
        """`source` broadcasts against `target`; by default the variable runs along its last axis."""
        coords = {"country": self.entries.problem.countries} | self.coords
        size = math.prod(len(coords[dim]) for dim in term.dims)
        source = np.broadcast_to(np.arange(size) if source is None else source, target.shape)
        self.effects.append(Effect(term, source.ravel(), target.ravel(), np.broadcast_to(country, size), start))

    def add_by_country(self, term: Term, target: np.ndarray, level: np.ndarray) -> None:
        """A variable by country and some level, such as the unit. `target` is by country and item, with each item's `level`."""
        countries, levels = np.arange(len(target)), level.max() + 1
        self.add_effect(term, target, countries[:, None] * levels + level, np.repeat(countries, levels))
