"""The layout of a group's parameter vector: its item table, the coefficients of its mean, then those of its log SD."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np


class Parameters(NamedTuple):
    """Views of a vector's parts, so that writing to one writes to the vector. Each regression starts with its intercept."""

    items: np.ndarray  # item, column
    coefficients: np.ndarray  # `for_mean`, then `for_sd`
    for_mean: np.ndarray
    for_sd: np.ndarray


@dataclass(frozen=True)
class VectorLayout:
    """Whatever else lies along the parameters, such as a gradient or a mask, has this layout too."""

    table_shape: tuple[int, ...]
    mean_terms: int
    sd_terms: int

    @cached_property
    def table_size(self) -> int:
        return math.prod(self.table_shape)

    @property
    def size(self) -> int:
        return self.table_size + self.mean_terms + self.sd_terms

    def view(self, vector: np.ndarray) -> Parameters:
        """Along the last axis."""
        items = vector[..., : self.table_size].reshape(*vector.shape[:-1], *self.table_shape)
        coefficients = vector[..., self.table_size :]
        return Parameters(
            items, coefficients, coefficients[..., : self.mean_terms], coefficients[..., self.mean_terms :]
        )

    @cached_property
    def index(self) -> Parameters:
        """Where each parameter lies."""
        return self.view(np.arange(self.size))

    @cached_property
    def intercepts(self) -> np.ndarray:
        """Where the population's mean and its log residual SD lie."""
        return np.array([self.index.for_mean[0], self.index.for_sd[0]])

    def join(self, items: np.ndarray, coefficients: np.ndarray | float = 0.0) -> np.ndarray:
        """A new vector."""
        return np.append(items, np.broadcast_to(coefficients, self.mean_terms + self.sd_terms))
