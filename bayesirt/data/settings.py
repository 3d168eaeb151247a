"""The keys of a study's [data] table, and the checking that every table of settings shares."""

import inspect
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pandas as pd
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator, model_validator

from bayesirt.errors import InputError, unknown
from bayesirt.signatures import keyword_parameters


def as_list(value: Any) -> Any:
    """Let one value stand for a list of one."""
    return [value] if isinstance(value, str | int | float | Mapping) else value


Names = Annotated[tuple[str, ...], BeforeValidator(as_list)]
type Table = Path | pd.DataFrame
DESIGN_KEYS = ("weight", "replicate_weights", "replicate_method", "jk_zone", "jk_rep", "school")
# A cycle or a factor's level adds its entries of these keys to the study's. Any other key it replaces.
NARROWING_KEYS = ("where", "exclude")
STUDY_WIDE_KEYS = ("groups", "cycle_order", "cycles")


class Settings(BaseModel):
    """Frozen settings whose faults raise one `InputError`."""

    model_config = ConfigDict(
        frozen=True, arbitrary_types_allowed=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )

    @classmethod
    def __pydantic_init_subclass__(cls, **_: Any) -> None:
        cls.__signature__ = inspect.Signature(keyword_parameters(cls.defaults()))

    @classmethod
    def defaults(cls, *but: str) -> dict[str, Any]:
        """Each key's default, for a signature."""
        return {
            key: inspect.Parameter.empty if field.is_required() else field.get_default(call_default_factory=True)
            for key, field in cls.model_fields.items()
            if key not in but
        }

    def __init__(self, /, **keys: Any) -> None:
        try:
            super().__init__(**keys)
        except ValidationError as error:
            fault = error.errors()[0]
            cause = fault.get("ctx", {}).get("error")
            key = fault["loc"][0] if fault["loc"] else type(self).__name__
            given = "" if fault["type"] == "missing" else f" (got {fault['input']!r:.60})"
            raise InputError(str(cause) if cause else f"'{key}': {fault['msg']}{given}.") from None

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, keys: Any) -> Any:
        for key in keys if isinstance(keys, Mapping) else ():
            if key not in cls.model_fields:
                raise unknown("key", key, cls.model_fields)
        return keys

    def replace(self, **keys: Any) -> Self:
        """A checked copy with some keys changed."""
        return type(self)(**{**dict(self), **keys})


class Cell(Settings):
    """One item in one country."""

    country: str
    item: str


class DataSettings(Settings):
    """How to read a table of students. docs/study-files.md describes each key."""

    path: Path | None = None
    sheets: Names = ()
    items: Names = ()
    item_column: str | None = None
    score_column: str | None = None
    item_table: Table | None = None
    not_given: Names = ()
    omitted: Names = ()
    not_reached: Names = ()
    partial_credit: Literal["keep", "top-only"] = "keep"
    booklet: str | None = None
    booklet_table: Table | None = None
    special_booklets: Names = ()
    adaptive: bool | Names = False
    exclude: Annotated[tuple[str | Cell, ...], BeforeValidator(as_list)] = ()
    where: Annotated[tuple[dict[str, Any], ...], BeforeValidator(as_list)] = ()
    countries: Names = ()
    country: str | None = None
    cycle: str | None = None
    cycle_order: Names = ()
    student: str | None = None
    groups: Names = ()
    categorical: Names = ()
    weight: str | None = None
    replicate_weights: Names = ()
    replicate_method: str | None = None
    jk_zone: str | None = None
    jk_rep: str | None = None
    school: str | Literal[False] | None = None
    stratum: str | None = None
    domain_weights: dict[str, str] = Field(default_factory=dict)
    renamed_items: Table | None = None
    cycles: dict[str, dict[str, Any]] = Field(default_factory=dict)

    @field_validator("school", mode="before")
    @classmethod
    def _refuse_true(cls, school: Any) -> Any:
        if school is True:
            raise InputError(
                "'school' cannot be true. Give the name of the school column, leave it out to use the design that is "
                "evident in the data, or write 'school = false' to use none."
            )
        return school

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        for cycle, key in product(self.cycles, STUDY_WIDE_KEYS):
            if key in self.cycles[cycle]:
                raise InputError(f"'{key}' holds for all cycles. Move it from the table of cycle {cycle} to [data].")
        if self.cycles:
            return self  # each cycle's own keys are checked when it is read
        if not self.items and self.item_table is None and not self.item_column:
            raise InputError("Say which columns are items, with 'items' (a glob or a list) or 'item_table'.")
        needs = [
            ("replicate_weights", "replicate_method"),
            ("replicate_weights", "weight"),
            ("item_column", "score_column"),
            ("score_column", "item_column"),
            ("item_column", "student"),
            ("jk_zone", "jk_rep"),
            ("jk_rep", "jk_zone"),
            ("booklet_table", "booklet"),
            ("special_booklets", "booklet"),
            ("countries", "country"),
        ]
        for key, needed in needs:
            if self._given(key) and not self._given(needed):
                raise InputError(f"'{key}' needs '{needed}' too.")
        if self.replicate_weights and self.jk_zone:
            raise InputError("Give 'replicate_weights' or 'jk_zone', not both.")
        if self.replicate_method and not (self.replicate_weights or self.jk_zone):
            raise InputError("'replicate_method' needs 'replicate_weights', or 'jk_zone' and 'jk_rep'.")
        return self

    def _given(self, key: str) -> bool:
        value = getattr(self, key)
        return value is not None and not (isinstance(value, tuple) and not value)

    def of_cycle(self, name: str) -> Self:
        """The keys that hold in one cycle."""
        if not self.cycles:
            return self
        return type(self)(**changed_keys(dict(self) | {"cycles": {}}, self.cycles[name]))

    def named_columns(self) -> list[str]:
        """The columns that hold something other than answers or replicate weights."""
        keys = ("country", "cycle", "student", "school", "stratum", "booklet", "weight", "jk_zone", "jk_rep")
        names = filter(None, (getattr(self, key) for key in keys))
        return [*names, *self.groups, *self.domain_weights.values()]


def changed_keys(keys: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Keys of [data] after a cycle's or a level's `changes`. A level's reach each cycle's table too."""
    changed = {**keys, **changes}
    for key in NARROWING_KEYS:
        if key in keys and key in changes:
            changed[key] = [*as_list(keys[key] or ()), *as_list(changes[key] or ())]
    if "cycles" in keys and "cycles" not in changes:
        changed["cycles"] = {
            cycle: changed_keys(table, {key: value for key, value in changes.items() if key in table})
            for cycle, table in keys["cycles"].items()
        }
    return changed
