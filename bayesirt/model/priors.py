"""The priors, by name. docs/methods.md says where each is used."""

from typing import NamedTuple

from bayesirt.errors import InputError, unknown
from bayesirt.spec.curves import CURVES
from bayesirt.spec.options import Prior

# The degrees of freedom of `robust` DIF: heavy enough to let an item go, light enough to sample well.
ROBUST_TAIL = 3.0


class Normal(NamedTuple):
    """A normal prior. For a name that ends in `_sd` or `_ratio` it is log-normal, and `centre` is its median."""

    centre: float
    spread: float


DEFAULTS = {
    "slope_mean": Normal(1.0, 1.0),
    "slope_sd": Normal(0.35, 0.7),
    "difficulty_mean": Normal(0.0, 2.0),
    "difficulty_sd": Normal(1.2, 0.7),
    "step_mean": Normal(0.0, 1.5),
    "step_sd": Normal(1.0, 0.5),
    "location_sd": Normal(0.4, 0.8),
    # Wider than real countries are apart, so that a published SD is shrunk by well under its standard error.
    "log_spread_sd": Normal(0.2, 0.2),
    "location": Normal(0.0, 3.0),
    "log_spread": Normal(0.0, 1.0),
    "mean_effect": Normal(0.0, 1.0),
    "log_spread_effect": Normal(0.0, 0.3),
    "flagged_slope": Normal(0.0, 1.0),
    "flagged_difficulty": Normal(0.0, 2.0),
    "flagged_step": Normal(0.0, 2.0),
    "dif_typical_sd": Normal(0.2, 0.7),
    "dif_sd": Normal(1.0, 0.3),
    "dif_unit_ratio": Normal(0.6, 0.5),
    "dif_single_ratio": Normal(1.2, 0.3),
    "drift_sd": Normal(0.1, 0.7),
    "drift_country_sd": Normal(0.1, 0.7),
    "drift_unit_ratio": Normal(0.8, 0.5),
    # Wide, so that slopes without DIF do not pull down the difficulties' DIF, and with it the link error.
    "dif_slope_ratio": Normal(0.6, 1.0),
}


def is_scale(name: str) -> bool:
    return name.endswith(("_sd", "_ratio"))


def resolve_priors(changes: dict[str, Prior], model: str) -> dict[str, Normal]:
    """The defaults for a curve, with the user's changes."""
    priors = dict(DEFAULTS)
    for shape in (shape for curve in (*CURVES.values(), CURVES[model]) for shape in curve.shapes):
        priors[f"{shape.name}_mean"] = Normal(shape.centre, shape.spread)
        priors[f"{shape.name}_sd"] = Normal(shape.spread, 0.5)
        priors[f"flagged_{shape.name}"] = Normal(0.0, shape.spread)
    for name, change in changes.items():
        if name not in priors:
            raise unknown("prior", name, priors)
        priors[name] = priors[name]._replace(**change.model_dump(exclude_none=True))
        if is_scale(name) and priors[name].centre <= 0:
            raise InputError(f"The prior '{name}' is log-normal, so its centre (the median) must be above 0.")
    return priors
