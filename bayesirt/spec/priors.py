"""The priors, by name. docs/methods.md says where each is used."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from pydantic import PositiveFloat

from bayesirt.data.settings import Settings
from bayesirt.errors import InputError, unknown
from bayesirt.spec.curves import CURVES, Shape

# The degrees of freedom of `robust` DIF: heavy enough to let an item go, light enough to sample well.
ROBUST_TAIL = 3.0


class Normal(NamedTuple):
    """A normal prior."""

    centre: float
    sd: float


class LogNormal(Normal):
    """The prior of an SD or a ratio: `centre` is its median, and `sd` that of its log."""


class Prior(Settings):
    """A user's change to one prior: its centre, its SD (`spread`) or both."""

    centre: float | None = None
    spread: PositiveFloat | None = None


DEFAULTS: dict[str, Normal] = {
    "slope_mean": Normal(1.0, 1.0),
    "slope_sd": LogNormal(0.35, 0.7),
    "difficulty_mean": Normal(0.0, 2.0),
    "difficulty_sd": LogNormal(1.2, 0.7),
    "step_mean": Normal(0.0, 1.5),
    "step_sd": LogNormal(1.0, 0.5),
    "location_sd": LogNormal(0.4, 0.8),
    # Wider than real countries are apart, so that a published SD is shrunk by well under its standard error.
    "log_spread_sd": LogNormal(0.2, 0.2),
    "location": Normal(0.0, 3.0),
    "log_spread": Normal(0.0, 1.0),
    "mean_effect": Normal(0.0, 1.0),
    "log_spread_effect": Normal(0.0, 0.3),
    "flagged_slope": Normal(0.0, 1.0),
    "flagged_difficulty": Normal(0.0, 2.0),
    "flagged_step": Normal(0.0, 2.0),
    "dif_typical_sd": LogNormal(0.2, 0.7),
    "dif_sd": LogNormal(1.0, 0.3),
    "dif_unit_ratio": LogNormal(0.6, 0.5),
    "dif_single_ratio": LogNormal(1.2, 0.3),
    "drift_sd": LogNormal(0.1, 0.7),
    "drift_country_sd": LogNormal(0.1, 0.7),
    "drift_unit_ratio": LogNormal(0.8, 0.5),
    # Wide, so that slopes without DIF do not pull down the difficulties' DIF, and with it the link error.
    "dif_slope_ratio": LogNormal(0.6, 1.0),
}


def resolve_priors(changes: Mapping[str, Prior], shapes: Iterable[Shape] = ()) -> dict[str, Normal]:
    """The defaults with the user's changes. Where curves share a shape's name, that of `shapes` counts."""
    priors = dict(DEFAULTS)
    known_shapes = [shape for curve in CURVES.values() for shape in curve.shapes]
    for shape in (*known_shapes, *shapes):
        priors[f"{shape.name}_mean"] = Normal(shape.centre, shape.spread)
        priors[f"{shape.name}_sd"] = LogNormal(shape.spread, 0.5)
        priors[f"flagged_{shape.name}"] = Normal(0.0, shape.spread)
    for name, change in changes.items():
        if name not in priors:
            raise unknown("prior", name, priors)
        default = priors[name]
        centre = default.centre if change.centre is None else change.centre
        if isinstance(default, LogNormal) and centre <= 0:
            raise InputError(f"The prior '{name}' is log-normal, so its centre (the median) must be above 0.")
        priors[name] = type(default)(centre, change.spread or default.sd)
    return priors
