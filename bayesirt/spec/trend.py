"""The [trend] table, and the choices that make one trend estimate."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from itertools import product
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, NonNegativeFloat, field_validator

from bayesirt.data.columns import find
from bayesirt.data.settings import Names, Settings, as_list
from bayesirt.errors import InputError
from bayesirt.spec.factors import level_of

TREND_LEVELS = {
    "parameters": ("national", "international"),
    "link": ("joint", "linear"),
    "adjustment": ("marginal", "conditional"),
    "items": ("all", "link"),
}
# In place of an adjustment: the fit in which each cycle and group has its own SD.
SPREAD = "spread"


@dataclass(frozen=True)
class TrendSpec:
    """One cell of the trend multiverse. `parameters` may also be `hierarchical`."""

    parameters: str = "national"
    link: str = "joint"
    adjustment: str = "marginal"
    items: str = "all"

    @property
    def levels(self) -> dict[str, str]:
        return asdict(self)

    @property
    def label(self) -> str:
        return ", ".join(f"{factor}={level}" for factor, level in self.levels.items())

    @property
    def scaling(self) -> "TrendSpec":
        """The cell that stands for all with the same item parameters."""
        return replace(self, adjustment=SPREAD)


NAMED_TRENDS = {
    "original": TrendSpec("international", "linear"),
    "marginal": TrendSpec(),
    "conditional": TrendSpec(adjustment="conditional"),
    "hierarchical-marginal": TrendSpec("hierarchical"),
    "hierarchical-conditional": TrendSpec("hierarchical", adjustment="conditional"),
}
LinkError = NonNegativeFloat | dict[str, NonNegativeFloat | dict[str, NonNegativeFloat]]


class TrendSettings(Settings):
    """docs/trends.md describes each key. `booklet_effects` and `joint_domains` are on where the data allow."""

    covariates: Names = ()
    model: Literal["1PL", "2PL"] = "1PL"
    missing: Annotated[str, AfterValidator(lambda level: level_of("missing", level))] = "all-wrong"
    booklet_effects: bool = True
    joint_domains: bool = True
    plausible_values: Annotated[int, Field(ge=2, le=200)] = 20
    link_error: LinkError | None = None
    hierarchical: bool = True
    parameters: Names = ()
    link: Names = ()
    adjustment: Names = ()
    items: Names = ()

    @field_validator(*TREND_LEVELS, mode="before")
    @classmethod
    def _known_levels(cls, levels: Any, field: Any) -> Any:
        if not isinstance(as_list(levels), list | tuple):
            raise InputError(f"'{field.field_name}' must be a list of levels.")
        known = TREND_LEVELS[field.field_name]
        return tuple(
            dict.fromkeys(find(str(level), known, f"level of '{field.field_name}'") for level in as_list(levels))
        )

    def multiverse(self) -> Iterator[TrendSpec]:
        """Every combination of the listed levels; none if no factor is listed. Conditional cells need covariates."""
        if any(getattr(self, factor) for factor in TREND_LEVELS):
            cells = product(*(getattr(self, factor) or known[:1] for factor, known in TREND_LEVELS.items()))
            yield from (
                spec for cell in cells if (spec := TrendSpec(*cell)).adjustment == "marginal" or self.covariates
            )

    def published_link_error(self, domain: str, earlier: str, later: str) -> float | None:
        """In points: one number, one for each domain, or one for each domain and span such as "2000-2003"."""
        value: Any = self.link_error
        for key in (domain, f"{earlier}-{later}"):
            if isinstance(value, dict) and key:
                value = {name.casefold(): own for name, own in value.items()}.get(key.casefold())
        return value
