"""Item curves. Each is one PyTensor expression for the logit of a right answer; all derivatives follow from it.

`difficulty` is an intercept: the 2PL's logit is slope x ability - difficulty. The item's location, b, is difficulty / slope.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesirt.data.assessment import Assessment
from bayesirt.data.columns import find
from bayesirt.errors import InputError, listing

Logit = Callable[..., Any]
# The level of `model` under which each item has the curve that the item table names.
BY_ITEM = "by-item"
# An item with partial credit follows these whatever its curve, so its row may name them.
PARTIAL_CREDIT_NAMES = {"GPCM": "2PL", "PCM": "1PL"}


@dataclass(frozen=True)
class Shape:
    """A parameter of a curve beyond slope and difficulty, on an unbounded scale.

    Parameters
    ----------
    name
        Its column in the item table, and the start of its priors' names.
    centre
        Where fits start, and the prior mean of its population.
    spread
        A typical SD over items.
    lower, upper
        Maximum likelihood keeps it between these.

    Examples
    --------
    >>> import bayesirt as bi
    >>> bi.Shape("slip", centre=-3.5, lower=-9, upper=0)
    Shape(name='slip', centre=-3.5, spread=0.5, lower=-9, upper=0)
    """

    name: str
    centre: float = 0.0
    spread: float = 0.5
    lower: float = -6.0
    upper: float = 6.0


@dataclass(frozen=True)
class Curve:
    """`logit(theta, slope, difficulty, *shapes)`, for items scored 0 or 1."""

    name: str
    logit: Logit
    shapes: tuple[Shape, ...] = ()
    common_slope: bool = False


CURVES: dict[str, Curve] = {}
BUILT_IN: tuple[str, ...] = ()  # set below, once they are registered


def item_curve(name: str, *shapes: Shape, common_slope: bool = False) -> Callable[[Logit], Logit]:
    """Make a function a curve: a level of the factor `model`, and a value of the item table's `curve`.

    Parameters
    ----------
    name
        The level's name.
    *shapes
        The curve's parameters beyond slope and difficulty.
    common_slope
        Whether all items have one slope, as in the 1PL.

    Returns
    -------
    callable
        A decorator for an elementwise PyTensor function of ability, slope, difficulty and the shapes, which returns the
        logit of a right answer. `difficulty` is an intercept, as in `slope * theta - difficulty`.

    Examples
    --------
    >>> import bayesirt as bi
    >>> @bi.item_curve("cloglog")
    ... def cloglog(theta, slope, difficulty):
    ...     return (slope * theta - difficulty).exp().expm1().log()
    >>> bi.Spec(model="cloglog").model
    'cloglog'
    """

    def register(logit: Logit) -> Logit:
        if name in (*BUILT_IN, BY_ITEM):
            raise InputError(f"'{name}' is a built-in curve. Choose another name.")
        CURVES[name] = Curve(name, logit, shapes, common_slope)
        return logit

    return register


@item_curve("1PL", common_slope=True)
@item_curve("2PL")
def logistic(theta: Any, slope: Any, difficulty: Any) -> Any:
    """logit P = a theta - d."""
    return slope * theta - difficulty


@item_curve("3PLRH", Shape("asymmetry"))
def residual_heterogeneity(theta: Any, slope: Any, difficulty: Any, asymmetry: Any) -> Any:
    """logit P = sqrt(1 + exp(-delta theta)) (a theta - d), as in Robitzsch (2022)."""
    return (1 + (-asymmetry * theta).exp()).sqrt() * (slope * theta - difficulty)


@item_curve("3PL", Shape("guessing", centre=-2.0, spread=0.7, lower=-9.0, upper=2.0))
def with_guessing(theta: Any, slope: Any, difficulty: Any, guessing: Any) -> Any:
    """P = c + (1 - c) expit(a theta - d), and `guessing` is logit c."""
    odds = guessing.exp()
    return (odds + (1 + odds) * (slope * theta - difficulty).exp()).log()


BUILT_IN = tuple(CURVES)


class ItemCurves(NamedTuple):
    """The distinct curves of some items, and each item's number among them."""

    curves: tuple[Curve, ...]
    of_item: np.ndarray


def item_curves(model: str, data: Assessment) -> ItemCurves:
    """The curves that a level of `model` gives the data's items."""
    if model != BY_ITEM:
        return ItemCurves((CURVES[model],), np.zeros(len(data.items), np.int64))
    listed = data.dataset["curve"].values
    if (is_blank := listed == "").any():
        which = "the items" if is_blank.all() else listing(data.items[is_blank])
        raise InputError(f"model = '{BY_ITEM}' needs a column 'curve' in the item table, and it has none for {which}.")
    names = []
    for item, name in zip(data.items, listed, strict=True):
        known = find(name, dict.fromkeys([*CURVES, *PARTIAL_CREDIT_NAMES]), f"curve of {item}")
        names.append(known if known in CURVES else PARTIAL_CREDIT_NAMES[known])
    of_item, distinct = pd.factorize(np.array(names, object), sort=True)
    curves = tuple(CURVES[name] for name in distinct)
    if len({curve.common_slope for curve in curves}) > 1:
        raise InputError(
            f"The item table's curves {listing(distinct)} mix one common slope with free slopes, which "
            f"model = '{BY_ITEM}' cannot fit. Give every item a free slope, or all of them the common one."
        )
    return ItemCurves(curves, of_item)
