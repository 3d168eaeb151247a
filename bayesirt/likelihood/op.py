"""The kernel as a PyTensor Op, so that PyMC can sample a model with ability integrated out."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numba import njit, objmode
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from bayesirt.likelihood.kernel import (
    Sums,
    accumulate,
    accumulate_in_threads,
    category_probabilities,
    empty_sums,
    logit_gradient,
)
from bayesirt.likelihood.patterns import Tables

# PyTensor's cache key does not see the kernel's source.
KERNEL_VERSION = zlib.crc32(
    b"".join(Path(__file__).with_name(name).read_bytes() for name in ("op.py", "kernel.py", "lanes.py"))
)


@njit(cache=True)
def _accumulate_in_threads(arguments: tuple[Tables, Any, Any, Any, Any, Any], sums: Sums) -> None:
    with objmode():
        accumulate_in_threads(*arguments, sums)


@njit(cache=True, nogil=True)
def _value_and_gradients(
    logits: np.ndarray,
    mean: np.ndarray,
    log_sd: np.ndarray,
    nodes: np.ndarray,
    curve_top_score: np.ndarray,
    curve_of_cell: np.ndarray,
    tables: Tables,
    threaded: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    probabilities = category_probabilities(logits, curve_top_score)
    sums = empty_sums(tables, probabilities.shape[1], len(nodes), False)
    if threaded:
        _accumulate_in_threads((tables, probabilities, curve_of_cell, nodes, mean, log_sd), sums)
    else:
        accumulate(tables, probabilities, curve_of_cell, nodes, mean, log_sd, 0, len(curve_of_cell), sums)
    gradient = logit_gradient(sums.counts, probabilities, curve_of_cell)
    return np.array(sums.log_likelihood.sum()), gradient, sums.mean_gradient, sums.log_sd_gradient


def _perform(
    logits: Any, mean: Any, log_sd: Any, nodes: Any, curve_top_score: Any, curve_of_cell: Any,
    top_score: Any, product_start: Any, products: Any, run_start: Any, record_start: Any, row_start: Any,
    rows: Any, weight: Any, threaded: Any,
) -> Any:  # fmt: skip
    flat = np.ascontiguousarray
    tables = Tables(top_score, product_start, products, run_start, record_start, row_start, rows, weight)
    return _value_and_gradients(
        flat(logits), flat(mean), flat(log_sd), flat(nodes), curve_top_score, curve_of_cell, tables, threaded.item()
    )


class MarginalLikelihood(Op):
    """(logits, mean, log_sd, nodes, curve_top_score, curve_of_cell, *tables, threaded) to the log likelihood.

    The further outputs are its gradients by the first three inputs, which the kernel finds in the same pass.
    """

    __props__ = ()

    def make_node(self, *arguments: Any) -> Apply:
        inputs = [pt.as_tensor_variable(argument) for argument in arguments]
        return Apply(self, inputs, [pt.dscalar(), *(variable.type() for variable in inputs[:3])])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: list[list[Any]]) -> None:
        for cell, value in zip(outputs, _perform(*inputs), strict=True):
            cell[0] = value

    def infer_shape(self, node: Apply, shapes: Sequence[Any]) -> list[Any]:
        return [(), *shapes[:3]]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[place < 3] * 4 for place in range(len(node.inputs))]

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        gradients = [cotangents[0] * gradient for gradient in outputs[1:]]
        if not all(isinstance(cotangent.type, DisconnectedType) for cotangent in cotangents[1:]):
            gradients = [grad_not_implemented(self, place, inputs[place], "No Hessian.") for place in range(3)]
        return [*gradients, *(DisconnectedType()() for _ in inputs[3:])]


@register_funcify_default_op_cache_key(MarginalLikelihood)
def _numba_implementation(op: MarginalLikelihood, **_: Any) -> tuple[Any, int]:
    return numba_njit(_perform), KERNEL_VERSION
