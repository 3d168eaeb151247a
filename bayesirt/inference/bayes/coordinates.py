"""A hierarchy in coordinates that are independent a priori, where the prior's curvature is diagonal.

A *centred effect* is an effect less its parent or centre; a zero-sum variable has one for each direction that it can move in.
A *log scale* is the log of a scale less its parent's and its prior median's.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayesirt.inference.bayes.arrow import Blocks
from bayesirt.model.components.component import SHARED, Role, Term
from bayesirt.model.hierarchy import Hierarchy


class Affine(NamedTuple):
    """x to `matrix` x + `offset`, along the last axis."""

    matrix: sparse.csr_array
    offset: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return (self.matrix @ x.T).T + self.offset

    def part(self, rows: np.ndarray | slice) -> "Affine":
        return Affine(self.matrix[rows], self.offset[rows])


@dataclass(frozen=True, eq=False)
class Coordinates:
    hierarchy: Hierarchy

    def _index(self, terms: list[Term], *, free: bool) -> dict[str, np.ndarray]:
        """Where each term lies. A zero-sum one has one `free` coordinate fewer than it has entries."""
        index, start = {}, 0
        for term in terms:
            size = math.prod(self.hierarchy.shape(term)) - (free and term.family == "zero-sum")
            index[term.name] = np.arange(start, start + size)
            start += size
        return index

    @cached_property
    def _effects(self) -> list[Term]:
        return [effect.term for effect in self.hierarchy.effects]

    @cached_property
    def centred_index(self) -> dict[str, np.ndarray]:
        return self._index(self._effects, free=True)

    @cached_property
    def effect_index(self) -> dict[str, np.ndarray]:
        return self._index(self._effects, free=False)

    @cached_property
    def scale_index(self) -> dict[str, np.ndarray]:
        return self._index(self.hierarchy.scales, free=True)

    @cached_property
    def size(self) -> int:
        return sum(map(len, self.centred_index.values()))

    @cached_property
    def scale_prior_sd(self) -> np.ndarray:
        """The prior SD of each log scale."""
        return np.array([term.prior.sd for term in self.hierarchy.scales for _ in self.scale_index[term.name]])

    def _with_parents(self, terms: list[Term], index: dict[str, np.ndarray], centres: list[float]) -> Affine:
        size = sum(map(len, index.values()))
        matrix, offset = sparse.eye_array(size, format="lil"), np.zeros(size)
        for term, centre in zip(terms, centres, strict=True):
            offset[index[term.name]] = centre
            if term.parent:
                matrix[index[term.name], index[term.parent][0]] = 1
                offset[index[term.name]] += offset[index[term.parent]]
        return Affine(matrix.tocsr(), offset)

    @cached_property
    def scale_values(self) -> Affine:
        """Log scales to the logs of the model's scales."""
        scales = self.hierarchy.scales
        return self._with_parents(scales, self.scale_index, [np.log(term.prior.centre) for term in scales])

    @cached_property
    def effect_values(self) -> Affine:
        """Centred effects to the model's unconstrained values."""
        return self._with_parents(self._effects, self.centred_index, [term.prior.centre for term in self._effects])

    @cached_property
    def effects(self) -> Affine:
        """Centred effects to the model's effects."""
        bases = [
            _zero_sum_basis(size) if term.family == "zero-sum" else sparse.eye_array(size)
            for term, size in zip(self._effects, map(len, self.effect_index.values()), strict=True)
        ]
        expand = sparse.block_diag([basis for basis in bases if basis.shape[0]], format="csr")
        return Affine(sparse.csr_array(expand @ self.effect_values.matrix), expand @ self.effect_values.offset)

    @cached_property
    def vectors(self) -> Affine:
        """Centred effects to the countries' parameter vectors, end to end."""
        loadings = self.hierarchy.loadings
        return Affine(loadings @ self.effects.matrix, self.hierarchy.offset + loadings @ self.effects.offset)

    @cached_property
    def coefficients(self) -> Affine:
        return self.vectors.part(self.hierarchy.entries.coefficients)

    @cached_property
    def log_sd(self) -> Affine:
        """Log scales to the log of each centred effect's prior SD."""
        matrix, offset = np.zeros((self.size, len(self.scale_prior_sd))), np.zeros(self.size)
        for effect in self.hierarchy.effects:
            rows = self.centred_index[effect.term.name]
            offset[rows] = 0 if effect.term.scales else np.log(effect.term.prior.sd)
            for index in (self.scale_index[name] for name in effect.term.scales):
                matrix[rows, index[effect.country] if len(index) > 1 else index[0]] = 1
        chosen = sparse.csr_array(matrix)
        return Affine(chosen @ self.scale_values.matrix, offset + chosen @ self.scale_values.offset)

    def marked(self, terms: list[Term]) -> np.ndarray:
        """Which centred effects belong to some terms."""
        mask = np.zeros(self.size, bool)
        for term in terms:
            mask[self.centred_index[term.name]] = True
        return mask

    @cached_property
    def heavy_tailed(self) -> np.ndarray:
        return self.marked([term for term in self._effects if term.family == "student"])

    @cached_property
    def is_link_error(self) -> np.ndarray:
        return self.marked(self.hierarchy.terms_with(Role.LINK_ERROR))

    def start(self) -> np.ndarray:
        """The centred effects from which the search for the mode sets out."""
        start = np.zeros(self.size)
        for effect in self.hierarchy.effects:
            start[self.centred_index[effect.term.name]] = effect.start
        return start

    @cached_property
    def blocks(self) -> Blocks:
        effects = self.hierarchy.effects
        country = np.concatenate([effect.country[: len(self.centred_index[effect.term.name])] for effect in effects])
        countries = range(len(self.hierarchy.problem.countries))
        return Blocks(np.flatnonzero(country == SHARED), [np.flatnonzero(country == number) for number in countries])


def _zero_sum_basis(size: int) -> sparse.csr_array:
    """The orthonormal basis that PyMC's zero-sum transform uses."""
    basis = np.eye(size, size - 1) - 1 / (size + np.sqrt(size))
    basis[-1] = -1 / np.sqrt(size)
    return sparse.csr_array(basis)
