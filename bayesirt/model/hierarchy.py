"""The hierarchical model as a table of its variables. The PyMC model and the Laplace algebra are both read from it.

Every *effect* adds linearly to entries of the countries' likelihood vectors, which lie end to end.
Every *scale* is a positive number that multiplies some effects' prior SD.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bayesirt.likelihood.logits import DIFFICULTY, SLOPE
from bayesirt.model.priors import Normal, resolve_priors
from bayesirt.model.problem import Problem

SHARED = -1


class Term(NamedTuple):
    """A variable's prior, free of any data set's sizes.

    It is centred on `parent` if there is one, else on `prior.centre`. Its SD is the product of `scales` if there
    are any, else `prior.spread`. A scale by country applies along the first dimension.
    """

    name: str
    dims: tuple[str, ...] = ()
    family: Literal["normal", "student", "zero-sum", "log-normal"] = "normal"
    prior: Normal = Normal(0.0, 1.0)
    parent: str | None = None
    scales: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Effect:
    """Entry `source[j]` of the flattened variable adds to `target[j]`. `country` says whose each entry is."""

    term: Term
    source: np.ndarray
    target: np.ndarray
    country: np.ndarray


@dataclass(eq=False)
class Hierarchy:
    """The variables of one problem's model."""

    problem: Problem
    scales: list[Term] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    coords: dict[str, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        problem = self.problem
        self.priors = resolve_priors(problem.options.priors, problem.spec.model)
        self.coords["country"] = problem.countries
        table_size = problem.layout.used.size
        self.starts = problem.figures.starts + table_size * np.arange(len(problem.countries) + 1)
        self.item_entries = (self.starts[:-1, None] + np.arange(table_size)).reshape(-1, *problem.layout.used.shape)
        self.coefficient_entries = np.setdiff1d(np.arange(self.starts[-1]), self.item_entries)
        self.offset = np.zeros(self.starts[-1])
        self.offset[self.item_entries] = np.nan_to_num(problem.fixed) if problem.tables is None else problem.tables
        if problem.tables is None:
            self._add_items()
        self._add_countries()
        if problem.spec.dif_everywhere:
            self._add_dif_everywhere()
        elif problem.tables is None:
            self._add_flagged()

    @property
    def terms(self) -> tuple[Term, ...]:
        return *self.scales, *(effect.term for effect in self.effects)

    def shape(self, term: Term) -> tuple[int, ...]:
        return tuple(len(self.coords[dim]) for dim in term.dims)

    @cached_property
    def loadings(self) -> sparse.csr_array:
        """The likelihood vectors are `offset` plus this times all effects end to end."""
        starts = np.cumsum([0, *(len(effect.country) for effect in self.effects)])
        source = np.concatenate([start + effect.source for start, effect in zip(starts, self.effects, strict=False)])
        target = np.concatenate([effect.target for effect in self.effects])
        return sparse.csr_array((np.ones(len(source)), (target, source)), shape=(self.starts[-1], starts[-1]))

    @property
    def own_curve(self) -> np.ndarray:
        """The cells whose curve is not the international one."""
        problem = self.problem
        return (
            problem.version.answers > 0
            if problem.spec.dif_everywhere or problem.tables is not None
            else problem.flagged
        )

    def scale(self, name: str, dims: tuple[str, ...] = (), parent: str | None = None) -> str:
        self.scales.append(Term(name, dims, "log-normal", self.priors[name], parent))
        return name

    def add(
        self, term: Term, target: np.ndarray, source: np.ndarray | None = None, country: np.ndarray | int = SHARED
    ) -> None:
        """`source` broadcasts against `target`; by default the variable runs along its last axis."""
        size = int(np.prod(self.shape(term)))
        source = np.broadcast_to(np.arange(size) if source is None else source, target.shape)
        self.effects.append(Effect(term, source.ravel(), target.ravel(), np.broadcast_to(country, size)))

    def _item_kinds(self) -> dict[str, np.ndarray]:
        """Each kind of item parameter, with a mask of its columns."""
        layout = self.problem.layout
        column = np.arange(len(layout.names))
        kinds = {name: column == place for place, name in enumerate(layout.named)}
        return kinds | ({"step": column >= len(layout.named)} if layout.steps else {})

    def _entry_labels(self, kind: str, item: np.ndarray, column: np.ndarray) -> np.ndarray:
        names = self.problem.version.item_names[item]
        return names + [f":{self.problem.layout.names[place]}" for place in column] if kind == "step" else names

    def _add_items(self) -> None:
        problem = self.problem
        free = problem.layout.used & np.isnan(problem.fixed)
        for kind, columns in self._item_kinds().items():
            item, column = np.nonzero(free & columns)
            target = self.item_entries[:, item, column]
            if not len(item):
                continue
            mean = Term(f"{kind}_mean", prior=self.priors[f"{kind}_mean"])
            if kind == "slope" and problem.spec.curve.common_slope:
                self.add(mean._replace(name="slope"), target[..., None])
                continue
            self.add(mean, np.zeros((0, 1), int))
            dim = "item" if len(item) == len(free) and kind != "step" else f"{kind}_item"
            # An item given in several cycles has a column for each, and one parameter.
            source, self.coords[dim] = pd.factorize(self._entry_labels(kind, item, column))
            self.add(Term(kind, (dim,), parent=mean.name, scales=(self.scale(f"{kind}_sd"),)), target, source)

    def _add_countries(self) -> None:
        problem = self.problem
        regressions = problem.sample.regressions
        first = self.starts[:-1] + problem.layout.used.size
        mean_terms = np.array([one.for_mean.shape[1] for one in regressions])
        sd_terms = np.array([one.for_sd.shape[1] for one in regressions])
        for name, slopes, intercept, counts in (
            ("location", "mean_effect", first, mean_terms),
            ("log_spread", "log_spread_effect", first + mean_terms, sd_terms),
        ):
            if problem.is_anchored:
                self.add(Term(name, ("country",), prior=self.priors[name]), intercept)
            elif len(regressions) > 1:
                self.add(Term(name, ("country",), "zero-sum", scales=(self.scale(f"{name}_sd"),)), intercept)
            country, place = np.nonzero(np.arange(counts.max() - 1) < counts[:, None] - 1)
            if len(country):
                names = [one.names if name == "location" else one.sd_names for one in regressions]
                labels = [f"{problem.countries[own]}:{names[own][at]}" for own, at in zip(country, place, strict=True)]
                self.coords[f"{slopes}_term"] = np.array(labels, dtype=object)
                term = Term(slopes, (f"{slopes}_term",), prior=self.priors[slopes])
                self.add(term, intercept[country] + 1 + place, country=country)

    def _add_flagged(self) -> None:
        problem = self.problem
        for kind, columns in self._item_kinds().items():
            if kind == "slope" and problem.spec.curve.common_slope:
                continue
            country, item, column = np.nonzero(problem.flagged[:, :, None] & problem.may_differ & columns)
            term = Term(f"flagged_{kind}", (f"flagged_{kind}_cell",), prior=self.priors[f"flagged_{kind}"])
            self.coords[term.dims[0]] = problem.countries[country] + ":" + self._entry_labels(kind, item, column)
            self.add(term, self.item_entries[country, item, column], country=country)

    def _add_dif_everywhere(self) -> None:
        """A unit effect plus an item effect. For an item alone in its unit only their sum tells, so it is one effect."""
        problem, names = self.problem, self.problem.version.item_names
        unit, unit_names = problem.version.units
        in_unit = pd.Series(names).groupby(unit).transform("nunique").to_numpy() > 1
        levels = {"single": (~in_unit, names), "item": (in_unit, names), "unit": (in_unit, unit_names[unit])}
        levels = {level: chosen for level, chosen in levels.items() if chosen[0].any()}
        by_country = (self.scale("dif_sd", ("country",), parent=self.scale("dif_typical_sd")),)
        kinds: dict[str, tuple[int, tuple[str, ...]]] = {"difficulty": (DIFFICULTY, by_country)}
        if not problem.spec.curve.common_slope:
            kinds["slope"] = SLOPE, (*by_country, self.scale("dif_slope_ratio"))
        countries = np.arange(len(problem.countries))
        for level, (items, labels) in levels.items():
            index, self.coords[f"dif_{level}"] = pd.factorize(labels[items])
            size = index.max() + 1
            ratio = (self.scale(f"dif_{level}_ratio"),) if level != "item" and "item" in levels else ()
            for kind, (column, scales) in kinds.items():
                term = Term(f"dif_{kind}_{level}", ("country", f"dif_{level}"), scales=scales + ratio)
                term = term._replace(family="student") if problem.spec.dif == "robust" else term
                source = countries[:, None] * size + index
                self.add(term, self.item_entries[:, items, column], source, np.repeat(countries, size))
