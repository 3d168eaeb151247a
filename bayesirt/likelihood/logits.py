"""From item parameters to the log odds of each score, in PyTensor, with derivatives by autodiff.

An item's parameters are one row: slope, difficulty, the curve's shapes, then the steps of partial credit.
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

from bayesirt.likelihood.compiled import COMPILING, compile_graph
from bayesirt.spec.curves import Curve

SLOPE, DIFFICULTY = 0, 1


def score_logits(curve: Curve, partial: bool, items: Any, top_score: Any, nodes: Any) -> Any:
    """Log odds against score 0, by item, score from 1 and node."""
    return _combine(curve, _arguments(curve, partial, items), top_score, nodes)


def _arguments(curve: Curve, partial: bool, items: Any) -> list[Any]:
    """The curve's parameters and, with partial credit, each score's step, shaped to broadcast against nodes."""
    named = 2 + len(curve.shapes)
    arguments = [items[:, place, None, None] for place in range(named)]
    if partial:
        arguments.append(pt.concatenate([items[:, named:], pt.zeros((items.shape[0], 1))], axis=1)[:, :, None])
    return arguments


def _combine(curve: Curve, arguments: Sequence[Any], top_score: Any, nodes: Any) -> Any:
    named = 2 + len(curve.shapes)
    theta = nodes[None, None, :]
    binary = curve.logit(theta, *arguments[:named])
    if len(arguments) == named:
        return binary
    step = arguments[-1]
    score = 1.0 + pt.arange(step.shape[1])[None, :, None]
    # The top score has no step, so that `difficulty` is the mean of an item's thresholds.
    graded = score * (arguments[SLOPE] * theta - arguments[DIFFICULTY]) - step
    return pt.where(pt.gt(top_score, 1)[:, None, None], graded, binary)


@cache
def _with_derivatives(curve: Curve, partial: bool) -> Callable[..., Any]:
    items, top_score, nodes = pt.dmatrix("items"), pt.lvector("top_score"), pt.dvector("nodes")
    arguments = _arguments(curve, partial, items)
    # At full size each logit has arguments of its own, so the gradient of their sum is elementwise.
    shape = items.shape[0], arguments[-1].shape[1] if partial else 1, nodes.shape[0]
    arguments = [pt.broadcast_to(argument, shape) for argument in arguments]

    def derivative(value: Any, place: int) -> Any:
        return pt.grad(value.sum(), arguments[place], disconnected_inputs="ignore")

    logits = _combine(curve, arguments, top_score, nodes)
    first = [derivative(logits, place) for place in range(len(arguments))]
    pairs = combinations_with_replacement(range(2 + len(curve.shapes)), 2)
    outputs = [logits, *first, *(derivative(first[one], other) for one, other in pairs)]
    return compile_graph([items, top_score, nodes], [pt.stack(outputs)], pytensor.function)


@dataclass(frozen=True, eq=False)
class ItemLayout:
    """The columns of an item parameter table under one curve, and which of them each item uses."""

    curve: Curve
    top_score: np.ndarray

    @cached_property
    def named(self) -> tuple[str, ...]:
        return "slope", "difficulty", *(shape.name for shape in self.curve.shapes)

    @cached_property
    def steps(self) -> int:
        return int(self.top_score.max()) - 1

    @cached_property
    def names(self) -> tuple[str, ...]:
        return *self.named, *(f"step{score + 1}" for score in range(self.steps))

    @cached_property
    def used(self) -> np.ndarray:
        top = self.top_score[:, None]
        shapes = np.repeat(top == 1, len(self.curve.shapes), axis=1)
        return np.hstack([np.ones((len(top), 2), bool), shapes, np.arange(1, self.steps + 1) < top])

    @cached_property
    def _function(self) -> Callable[..., Any]:
        with COMPILING:
            return _with_derivatives(self.curve, self.steps > 0)

    def evaluate(self, items: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Logits; their derivatives by each column; and second derivatives by the named columns' upper triangle."""
        (values,) = self._function(items, self.top_score, nodes)
        named = len(self.named)
        first = values[1 : 1 + named]
        if self.steps:
            by_step = values[1 + named] * np.eye(self.steps, self.steps + 1)[:, None, :, None]
            first = np.concatenate([first, by_step])
        return values[0], first, values[1 + named + (self.steps > 0) :]


def curve_fingerprint(curve: Curve) -> str:
    """A hash of a curve's expression, so that a fit under an edited curve is never reused."""
    logits = score_logits(curve, False, pt.dmatrix("items"), pt.lvector("top_score"), pt.dvector("nodes"))
    described = f"{pytensor.dprint(logits, file='str')} {curve.shapes} {curve.common_slope}"
    return hashlib.sha256(described.encode()).hexdigest()
