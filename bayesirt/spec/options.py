"""Settings that all specifications of an analysis share: regression, scale, priors and sampler."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

import pandas as pd
from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from bayesirt.data import columns
from bayesirt.data.assessment import Assessment
from bayesirt.data.settings import Names, Settings
from bayesirt.data.tables import read_table
from bayesirt.errors import InputError, listing, unknown
from bayesirt.spec.priors import Prior

METHODS = ("ml", "laplace", "advi", "nuts")
# A run checks these against NUTS.
APPROXIMATIONS = ("laplace", "advi")
GUESSING, GUESSING_PROBABILITY = "guessing", "guessing_probability"
type FixedItems = Mapping[str, Mapping[str, float]]


def method_named(method: str) -> str:
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    return method


def methods_named(methods: str | Sequence[str]) -> list[str]:
    if not methods:
        raise InputError("Name at least one method.")
    return list(dict.fromkeys(map(method_named, [methods] if isinstance(methods, str) else methods)))


def check_guessing(fixed_items: FixedItems) -> None:
    """Refuse lower asymptotes that may be on another scale than their column's."""

    def column(wanted: str) -> dict[str, float]:
        cells = ((item, name, value) for item, values in fixed_items.items() for name, value in values.items())
        return {item: value for item, name, value in cells if name.casefold() == wanted}

    logits, probabilities = column(GUESSING), column(GUESSING_PROBABILITY)
    if logits and probabilities:
        raise InputError(f"In 'fixed_items', give '{GUESSING}' or '{GUESSING_PROBABILITY}', not both.")
    if logits and min(logits.values()) >= 0:
        raise InputError(
            f"In 'fixed_items', '{GUESSING}' is the logit of the lower asymptote, but it has no value below 0, so it may "
            f"hold probabilities or percentages. Give probabilities in a column '{GUESSING_PROBABILITY}' instead."
        )
    if outside := [item for item, probability in probabilities.items() if not 0 <= probability < 1]:
        raise InputError(
            f"In 'fixed_items', '{GUESSING_PROBABILITY}' must be from 0 to below 1, and is not for {listing(outside)}."
        )


class Scale(Settings):
    """The mean and SD given to the mixture of the countries `over`, or the plausible values to `match`.

    With `anchored`, the fixed items set the scale instead: points = mean + sd x ability.
    """

    mean: float = 500.0
    sd: PositiveFloat = 100.0
    over: Names = ()
    match: dict[str, Names] | Names = ()
    anchored: bool = False

    def columns(self, data: Assessment) -> list[str]:
        """The plausible values to match, for the data's domains."""
        if isinstance(self.match, tuple):
            return columns.match(self.match, data.background)
        named = [self.match[columns.find(domain, self.match, "domain in 'match'")] for domain in data.domains]
        return columns.match([pattern for patterns in named for pattern in patterns], data.background)

    def check_domains(self, data: Assessment) -> None:
        if isinstance(self.match, tuple) and self.match and len(data.domains) > 1:
            raise InputError('With several domains, give [scale] match for each, as in match = {reading = "PV*READ"}.')

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.match and (self.mean, self.sd) != (500, 100):
            raise InputError("In [scale], give 'match' or 'mean' and 'sd', not both.")
        return self


class Options(Settings):
    """Everything besides the data and the specification that can change a number.

    Parameters
    ----------
    covariates
        Background columns for the latent regression.
    calibration_sample
        Students a country in ML's first step; by default all.
    fixed_items
        Published item parameters: a file, a DataFrame or a dict of dicts, with `item`, `slope` and `difficulty`.
        `difficulty` is an intercept, so it is slope x b.
    scale
        The keys of a study's [scale] table: `mean`, `sd`, `over`, `match` and `anchored`.
    priors
        For any prior's name, its `centre`, its `spread` or both.
    draws, tune, chains
        Draws a chain, warm-up and chains. Without `draws`, NUTS goes on until it converges.
    grid_factor
        Multiplies the density of the nodes on which ability is integrated out.

    Examples
    --------
    >>> import bayesirt as bi
    >>> options = bi.Options(covariates=["female"], scale={"over": ["AUS"]}, priors={"slope_sd": {"centre": 0.3}})
    >>> options.scale.over
    ('AUS',)
    """

    covariates: Names = ()
    calibration_sample: PositiveInt | None = None
    fixed_items: dict[str, dict[str, float]] = Field(default_factory=dict)
    scale: Scale = Scale()
    priors: dict[str, Prior] = Field(default_factory=dict)
    draws: Annotated[int, Field(ge=20)] | None = None
    tune: Annotated[int, Field(ge=20)] = 80
    chains: Annotated[int, Field(ge=2)] = 4
    grid_factor: Annotated[float, Field(ge=1, le=16)] = 1.0

    @model_validator(mode="after")
    def _anchors_exist(self) -> Self:
        if self.scale.anchored and (not self.fixed_items or self.scale.over or self.scale.match):
            raise InputError("In [scale], 'anchored' needs 'fixed_items', and cannot go with 'over' or 'match'.")
        return self

    @model_validator(mode="after")
    def _guessing_is_on_its_scale(self) -> Self:
        check_guessing(self.fixed_items)
        return self

    @field_validator("fixed_items", mode="before")
    @classmethod
    def _read_fixed_items(cls, source: Any) -> Any:
        if not isinstance(source, str | Path | pd.DataFrame):
            return source or {}
        table = read_table(source if isinstance(source, pd.DataFrame) else Path(source), ["item", "difficulty"])
        names = pd.Index(columns.required_labels(table.pop(columns.find("item", table)), verbatim=True))
        if names.has_duplicates:
            raise InputError(f"'fixed_items' lists {listing(names[names.duplicated()])} twice.")
        try:
            values = pd.DataFrame({name.casefold(): columns.numbers(table[name]) for name in table}, index=names)
        except InputError as error:
            raise InputError(f"In 'fixed_items', every column but 'item' is a parameter. {error}") from None
        return {item: row.dropna().to_dict() for item, row in values.iterrows()}
