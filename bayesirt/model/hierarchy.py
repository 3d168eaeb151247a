"""The hierarchical model as a table of its variables. The PyMC model and the Laplace algebra are both read from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from bayesirt.model.components.component import Component, Effect, Entries, Role, Term
from bayesirt.model.components.dif import flagged_dif, random_dif
from bayesirt.model.components.items import international_items
from bayesirt.model.components.regression import latent_regressions
from bayesirt.model.problem import Problem


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """The components of one problem's model, taken together."""

    entries: Entries
    components: Sequence[Component]

    @classmethod
    def of(cls, problem: Problem, *further: Callable[[Entries], Component]) -> "Hierarchy":
        """The components that the problem's choices ask for, and any `further` ones."""
        makers: list[Callable[[Entries], Component]] = [latent_regressions]
        if problem.tables is None:
            dif = random_dif if problem.choices.dif_everywhere else flagged_dif
            makers = [international_items, latent_regressions, dif]
        entries = Entries(problem)
        return cls(entries, [make(entries) for make in (*makers, *further)])

    @property
    def problem(self) -> Problem:
        return self.entries.problem

    @cached_property
    def scales(self) -> list[Term]:
        return [scale for component in self.components for scale in component.scales]

    @cached_property
    def effects(self) -> list[Effect]:
        return [effect for component in self.components for effect in component.effects]

    @cached_property
    def coords(self) -> dict[str, np.ndarray]:
        coords = {"country": self.problem.countries}
        for component in self.components:
            coords |= component.coords
        return coords

    @property
    def terms(self) -> tuple[Term, ...]:
        return *self.scales, *(effect.term for effect in self.effects)

    def terms_with(self, role: Role) -> list[Term]:
        """The effects of the components that have a role."""
        return [effect.term for component in self.components if component.role is role for effect in component.effects]

    def shape(self, term: Term) -> tuple[int, ...]:
        return tuple(len(self.coords[dim]) for dim in term.dims)

    @cached_property
    def offset(self) -> np.ndarray:
        """The countries' vectors with every effect at 0: whatever is fixed."""
        problem, offset = self.problem, np.zeros(self.entries.starts[-1])
        offset[self.entries.items] = np.nan_to_num(problem.fixed) if problem.tables is None else problem.tables
        return offset

    @cached_property
    def loadings(self) -> sparse.csr_array:
        """The countries' vectors are `offset` plus this times all effects end to end."""
        starts = np.cumsum([0, *(len(effect.country) for effect in self.effects)])
        source = np.concatenate([start + effect.source for start, effect in zip(starts, self.effects, strict=False)])
        target = np.concatenate([effect.target for effect in self.effects])
        return sparse.csr_array((np.ones(len(source)), (target, source)), shape=(len(self.offset), starts[-1]))

    @property
    def has_dif(self) -> np.ndarray:
        """By country and item: the cells whose curve is not the international one."""
        problem = self.problem
        if problem.choices.dif_everywhere or problem.tables is not None:
            return problem.responses.answers > 0
        return problem.flagged

    @property
    def country_with_curve(self) -> np.ndarray:
        """By country and item: the first country that has the cell's curve."""
        countries = np.arange(len(self.problem.countries))[:, None]
        first_without_dif = self.has_dif.argmin(axis=0)
        return np.where(self.has_dif, countries, first_without_dif)
