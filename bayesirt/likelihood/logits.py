"""From item parameters to the log odds of each score, in PyTensor, with derivatives by autodiff.

An item's parameters are one row: slope, difficulty, the curve's shapes, then the steps of partial credit.
With partial credit, the log odds of score k against 0 are k (slope x ability - difficulty) - step_k (Muraki, 1992).
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt

from bayesirt.adapters.pytensor_jit import COMPILING, compile_graph
from bayesirt.spec.curves import Curve, ItemCurves, Shape

SLOPE, DIFFICULTY = 0, 1


def _shapes(curves: Sequence[Curve]) -> tuple[Shape, ...]:
    """Curves that have a shape of the same name share its column."""
    return tuple({shape.name: shape for curve in curves for shape in curve.shapes}.values())


def score_logits(
    curves: Sequence[Curve], partial: bool, items: Any, curve_of_item: Any, top_score: Any, nodes: Any
) -> Any:
    """Log odds against score 0, by item, score from 1 and node."""
    return _combine(curves, _arguments(curves, partial, items), curve_of_item, top_score, nodes)


def _arguments(curves: Sequence[Curve], partial: bool, items: Any) -> list[Any]:
    """The curves' parameters and, with partial credit, each score's step, shaped to broadcast against nodes."""
    named = 2 + len(_shapes(curves))
    arguments = [items[:, column, None, None] for column in range(named)]
    if partial:
        arguments.append(pt.concatenate([items[:, named:], pt.zeros((items.shape[0], 1))], axis=1)[:, :, None])
    return arguments


def _combine(curves: Sequence[Curve], arguments: Sequence[Any], curve_of_item: Any, top_score: Any, nodes: Any) -> Any:
    theta, slope, difficulty = nodes[None, None, :], arguments[SLOPE], arguments[DIFFICULTY]
    shapes = {shape.name: arguments[2 + column] for column, shape in enumerate(_shapes(curves))}
    by_curve = [
        curve.logit(theta, slope, difficulty, *(shapes[shape.name] for shape in curve.shapes)) for curve in curves
    ]
    binary = by_curve[0]
    for number in range(1, len(curves)):
        binary = pt.where(pt.eq(curve_of_item, number)[:, None, None], by_curve[number], binary)
    if len(arguments) == 2 + len(shapes):
        return binary
    step = arguments[-1]
    score = 1.0 + pt.arange(step.shape[1])[None, :, None]
    # The top score has no step, so that `difficulty` is the mean of an item's thresholds.
    graded = score * (slope * theta - difficulty) - step
    return pt.where(pt.gt(top_score, 1)[:, None, None], graded, binary)


def _symbolic_inputs() -> list[Any]:
    return [pt.dmatrix("items"), pt.lvector("curve_of_item"), pt.lvector("top_score"), pt.dvector("nodes")]


@cache
def _with_derivatives(curves: tuple[Curve, ...], partial: bool) -> Callable[..., Any]:
    items, curve_of_item, top_score, nodes = inputs = _symbolic_inputs()
    arguments = _arguments(curves, partial, items)
    # At full size no two logits share an argument, so the gradient of their sum is elementwise.
    shape = items.shape[0], arguments[-1].shape[1] if partial else 1, nodes.shape[0]
    arguments = [pt.broadcast_to(argument, shape) for argument in arguments]

    def derivative(value: Any, column: int) -> Any:
        return pt.grad(value.sum(), arguments[column], disconnected_inputs="ignore")

    logits = _combine(curves, arguments, curve_of_item, top_score, nodes)
    first = [derivative(logits, column) for column in range(len(arguments))]
    pairs = combinations_with_replacement(range(2 + len(_shapes(curves))), 2)
    second = [derivative(first[row], column) for row, column in pairs]
    return compile_graph(inputs, [pt.stack([logits, *first, *second])], pytensor.function)


@dataclass(frozen=True, eq=False)
class ItemLayout:
    """The columns of an item parameter table under some curves, and which of them each item uses."""

    curves: tuple[Curve, ...]
    curve_of_item: np.ndarray
    top_score: np.ndarray

    @classmethod
    def of(cls, curves: ItemCurves, items: np.ndarray | slice, top_score: np.ndarray) -> "ItemLayout":
        """For some of the `items` that have `curves`."""
        return cls(curves.curves, curves.of_item[items], top_score)

    @cached_property
    def shapes(self) -> tuple[Shape, ...]:
        return _shapes(self.curves)

    @property
    def common_slope(self) -> bool:
        return self.curves[0].common_slope

    @cached_property
    def named(self) -> tuple[str, ...]:
        return "slope", "difficulty", *(shape.name for shape in self.shapes)

    @property
    def shape_columns(self) -> slice:
        return slice(2, len(self.named))

    @cached_property
    def steps(self) -> int:
        return int(self.top_score.max()) - 1

    @cached_property
    def names(self) -> tuple[str, ...]:
        return *self.named, *(f"step{score + 1}" for score in range(self.steps))

    @cached_property
    def used(self) -> np.ndarray:
        top = self.top_score[:, None]
        by_curve = [
            [shape.name in {its.name for its in curve.shapes} for shape in self.shapes] for curve in self.curves
        ]
        has_shape = np.array(by_curve, bool)[self.curve_of_item] & (top == 1)
        has_step = np.arange(1, self.steps + 1) < top
        return np.hstack([np.ones((len(top), 2), bool), has_shape, has_step])

    @cached_property
    def _function(self) -> Callable[..., Any]:
        with COMPILING:
            return _with_derivatives(self.curves, self.steps > 0)

    def evaluate(self, items: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Logits; their derivatives by each column; and second derivatives by the named columns' upper triangle."""
        (values,) = self._function(items, self.curve_of_item, self.top_score, nodes)
        named = len(self.named)
        first = values[1 : 1 + named]
        if self.steps:
            by_step = values[1 + named] * np.eye(self.steps, self.steps + 1)[:, None, :, None]
            first = np.concatenate([first, by_step])
        return values[0], first, values[1 + named + (self.steps > 0) :]


def curve_fingerprint(curve: Curve) -> str:
    """A hash of a curve's expression, so that a fit under an edited curve is never reused."""
    logits = score_logits([curve], False, *_symbolic_inputs())
    described = f"{pytensor.dprint(logits, file='str')} {curve.shapes} {curve.common_slope}"
    return hashlib.sha256(described.encode()).hexdigest()
