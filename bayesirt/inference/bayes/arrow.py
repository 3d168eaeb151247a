"""Arrow matrices: a dense block of shared parameters, and one block for each country that touches only it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from bayesirt.likelihood.threads import in_threads

PANEL = 128


class Blocks(NamedTuple):
    """Where the shared parameters and each country's lie in a vector."""

    shared: np.ndarray
    local: list[np.ndarray]


class Arrow(NamedTuple):
    """A symmetric matrix; `cross[g]` has country g's parameters in its rows and the shared ones in its columns."""

    blocks: Blocks
    shared: np.ndarray
    local: list[np.ndarray]
    cross: list[np.ndarray]

    def diagonal(self) -> np.ndarray:
        result = np.empty(len(self.shared) + sum(map(len, self.local)))
        for index, block in zip([self.blocks.shared, *self.blocks.local], [self.shared, *self.local], strict=True):
            result[index] = block.diagonal()
        return result

    def times(self, vector: np.ndarray) -> np.ndarray:
        """Along the last axis."""
        result, shared = np.empty_like(vector), vector[..., self.blocks.shared]
        total = shared @ self.shared
        for index, local, cross in zip(self.blocks.local, self.local, self.cross, strict=True):
            part = vector[..., index]
            result[..., index] = part @ local + shared @ cross.T
            total += part @ cross
        result[..., self.blocks.shared] = total
        return result

    def root(self, diagonal: np.ndarray) -> "InverseRoot":
        """Factor this matrix plus a diagonal; raises `LinAlgError` unless that is positive definite."""

        def eliminate(country: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            root = _inverse_root(self.local[country] + np.diag(diagonal[self.blocks.local[country]]))
            half = _triangular_times(root.T, self.cross[country], upper=False)
            return root, _triangular_times(root, half, upper=True), half.T @ half

        roots, couplings, explained = zip(*in_threads(eliminate, range(len(self.local))), strict=True)
        schur = self.shared + np.diag(diagonal[self.blocks.shared]) - sum(explained)
        return InverseRoot(self.blocks, _inverse_root(schur), roots, np.vstack(couplings))


def _triangular_times(triangle: np.ndarray, matrix: np.ndarray, *, upper: bool) -> np.ndarray:
    """Skips the zeros, panel by panel. SciPy's routine for this would hold the GIL."""
    product = np.empty(matrix.shape)
    for start in range(0, len(triangle), PANEL):
        filled = np.s_[start:] if upper else np.s_[: start + PANEL]
        np.matmul(triangle[start : start + PANEL, filled], matrix[filled], out=product[start : start + PANEL])
    return product


def _inverse_root(matrix: np.ndarray) -> np.ndarray:
    if not matrix.size:
        return matrix
    upper, failed = dpotrf(matrix)
    if failed:
        raise np.linalg.LinAlgError("The matrix is not positive definite.")
    return dtrtri(upper)[0]


@dataclass(frozen=True, eq=False)
class InverseRoot:
    """R with R R' the inverse of an arrow matrix. Its methods map along the last axis."""

    blocks: Blocks
    shared: np.ndarray
    local: tuple[np.ndarray, ...]
    coupling: np.ndarray

    @cached_property
    def _local_index(self) -> np.ndarray:
        return np.concatenate(self.blocks.local)

    def in_single_precision(self) -> "InverseRoot":
        """Half the memory traffic. Any fixed map is a valid change of coordinates, so a sampler loses nothing."""
        local = tuple(np.ascontiguousarray(root, np.float32) for root in self.local)
        return InverseRoot(self.blocks, self.shared.astype(np.float32), local, self.coupling.astype(np.float32))

    def times(self, white: np.ndarray) -> np.ndarray:
        white = white.astype(self.shared.dtype, copy=False)
        result = np.empty_like(white)
        result[..., self.blocks.shared] = shared = white[..., self.blocks.shared] @ self.shared.T
        if len(self.coupling):
            local = [white[..., index] @ root.T for index, root in zip(self.blocks.local, self.local, strict=True)]
            result[..., self._local_index] = np.concatenate(local, axis=-1) - shared @ self.coupling.T
        return result

    def transposed_times(self, vector: np.ndarray) -> np.ndarray:
        vector = vector.astype(self.shared.dtype, copy=False)
        result = np.empty_like(vector)
        shared = vector[..., self.blocks.shared]
        if len(self.coupling):
            local = [vector[..., index] @ root for index, root in zip(self.blocks.local, self.local, strict=True)]
            result[..., self._local_index] = np.concatenate(local, axis=-1)
            shared = shared - vector[..., self._local_index] @ self.coupling
        result[..., self.blocks.shared] = shared @ self.shared
        return result

    def solve(self, vector: np.ndarray) -> np.ndarray:
        return self.times(self.transposed_times(vector))

    def trace_with(self, other: Arrow) -> float:
        """tr(R R' B), for an arrow matrix B with the same blocks."""
        couplings = np.split(self.coupling, np.cumsum([len(root) for root in self.local])[:-1])
        shared, trace = other.shared.copy(), 0.0
        for root, coupling, local, cross in zip(self.local, couplings, other.local, other.cross, strict=True):
            trace += (root * (local @ root)).sum()
            shared += coupling.T @ (local @ coupling - cross) - cross.T @ coupling
        return trace + (self.shared * (shared @ self.shared)).sum()

    def covariances(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The inverse's diagonal blocks, each with its index."""
        through_shared = np.split(self.coupling, np.cumsum([len(root) for root in self.local])[:-1])

        def covariance(country: int) -> np.ndarray:
            root, borrowed = (
                self.local[country],
                _triangular_times(self.shared.T, through_shared[country].T, upper=False),
            )
            return _triangular_times(root, root.T, upper=True) + borrowed.T @ borrowed

        local = in_threads(covariance, range(len(self.local)))
        return [(self.blocks.shared, self.shared @ self.shared.T), *zip(self.blocks.local, local, strict=True)]
