"""Item curves. Each is one PyTensor expression for the logit of a right answer; all derivatives follow from it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bayesirt.errors import InputError

Logit = Callable[..., Any]


@dataclass(frozen=True)
class Shape:
    """A parameter of a curve beyond slope and difficulty, on an unbounded scale.

    `centre` is where fits start and the prior mean of its population; `spread` is a typical SD over items.
    Maximum likelihood keeps it between `lower` and `upper`.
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
    """Decorate an elementwise PyTensor function to make `name` a level of the factor `model`."""

    def register(logit: Logit) -> Logit:
        if name in BUILT_IN:
            raise InputError(f"'{name}' is a built-in curve. Choose another name.")
        CURVES[name] = Curve(name, logit, shapes, common_slope)
        return logit

    return register


@item_curve("1PL", common_slope=True)
@item_curve("2PL")
def logistic(theta: Any, slope: Any, difficulty: Any) -> Any:
    return slope * theta - difficulty


@item_curve("3PLRH", Shape("asymmetry"))
def residual_heterogeneity(theta: Any, slope: Any, difficulty: Any, asymmetry: Any) -> Any:
    return (1 + (-asymmetry * theta).exp()).sqrt() * (slope * theta - difficulty)


@item_curve("3PL", Shape("guessing", centre=-2.0, spread=0.7, lower=-9.0, upper=2.0))
def with_guessing(theta: Any, slope: Any, difficulty: Any, guessing: Any) -> Any:
    """`guessing` is the logit of the lower asymptote."""
    odds = guessing.exp()
    return (odds + (1 + odds) * (slope * theta - difficulty).exp()).log()


BUILT_IN = tuple(CURVES)
