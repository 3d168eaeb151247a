"""`Factor`: a choice that an analyst makes, its levels, and what each level changes."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from bayesirt.data.assessment import Assessment
from bayesirt.data.columns import code, find
from bayesirt.data.settings import DataSettings
from bayesirt.errors import InputError, unknown
from bayesirt.spec.options import Options
from bayesirt.spec.priors import resolve_priors

type LevelDefinition = Mapping[str, Any] | Callable[[Assessment], Assessment]
# The tables that have a column for each factor have these too.
COLUMNS = (
    "method", "domain", "cycle", "country", "parameter", "from", "to", "estimate", "se", "lower", "upper", "link_error",
    "total_se", "logits", "se_logits", "method_used", "note", "data", "reference", "total", "ml", "ml_se", "mode",
    "difference", "concurrent_part", "posterior_part", "se_ratio", "role", "estimands", "converged", "faults", "notes",
)  # fmt: skip
# How a results folder's study file shows a level that is a function.
FUNCTION = "function"


@dataclass(frozen=True, eq=False)
class Level:
    """What one level changes.

    Attributes
    ----------
    data, options, priors
        Keys of [data], of the options and of [priors].
    function
        From the data to other data.
    choices
        Fields of `Choices`, which is what the estimators read.
    check
        Refuses data that cannot support the level.
    """

    data: Mapping[str, Any] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
    priors: Mapping[str, Any] = field(default_factory=dict)
    function: Callable[[Assessment], Assessment] | None = None
    choices: Mapping[str, Any] = field(default_factory=dict)
    check: Callable[[Assessment], object] | None = None

    @classmethod
    def of(cls, definition: "LevelDefinition | Level") -> "Level":
        """From a table of keys, or a function."""
        if isinstance(definition, Level):
            return definition
        if callable(definition):
            return cls(function=definition)
        if not isinstance(definition, Mapping):
            raise InputError(f"It must be a table of keys, such as {{}}, or in Python a function; not {definition!r}.")
        if FUNCTION in definition:
            raise InputError("It is a function, and a study file runs no code. Give it to Multiverse in Python.")
        keys = dict(definition)
        priors = keys.pop("priors", {})
        if not isinstance(priors, Mapping):
            raise InputError(f"'priors' must be a table, not {priors!r}.")
        known_priors = resolve_priors({})
        known = [*DataSettings.model_fields, *Options.model_fields, *known_priors]
        for key in keys:
            if key not in known:
                raise unknown("key", key, known)
        return cls(
            data={key: value for key, value in keys.items() if key in DataSettings.model_fields},
            options={key: value for key, value in keys.items() if key in Options.model_fields},
            priors={**priors, **{key: value for key, value in keys.items() if key in known_priors}},
        )

    @property
    def changes_input(self) -> bool:
        """Whether its fits have data or options that differ from the study's."""
        return bool(self.data or self.options or self.priors or self.function)

    def as_table(self) -> dict[str, Any]:
        """As a study file would hold it. A function is only named."""
        if self.function:
            return {FUNCTION: getattr(self.function, "__qualname__", type(self.function).__name__)}
        return {**self.data, **self.options, **self.priors}


@dataclass(frozen=True, eq=False, init=False)
class Factor:
    """A choice that an analyst makes. The built-in factors are defined in the same way.

    Parameters
    ----------
    name
        Its column in the tables.
    levels
        What each level changes, by the level's name; the first is the reference. A level is a table of keys of [data],
        of the options or of [priors], or a function from `Assessment` to `Assessment`.
    further_levels
        For a factor whose levels cannot all be listed: gives those that some text may name.
    is_always_named
        Whether a specification that does not name the factor is labelled with its first level.

    Examples
    --------
    >>> import bayesirt as bi
    >>> credit = bi.Factor("credit", {"keep": {}, "top-only": {"partial_credit": "top-only"}})
    >>> len(bi.Multiverse(model=["2PL", "1PL"], factors=[credit]))
    4
    """

    name: str
    levels: Mapping[str, Level]
    further_levels: Callable[[str], Mapping[str, Level]] | None
    is_always_named: bool

    def __init__(
        self,
        name: str,
        levels: Mapping[Any, LevelDefinition | Level],
        *,
        further_levels: Callable[[str], Mapping[str, Level]] | None = None,
        is_always_named: bool = False,
    ) -> None:
        if not (isinstance(name, str) and re.fullmatch(r"[^\W\d_]([\w -]*\w)?", name)):
            raise InputError(
                f"A factor's name has letters, digits, spaces, '_' and '-', and starts with a letter: not {name!r}."
            )
        if name.casefold() in COLUMNS:
            raise InputError(f"'{name}' is a column of the results, so it cannot name a factor. Choose another name.")
        if not isinstance(levels, Mapping) or not levels:
            raise InputError(
                f"The factor '{name}' must be a table of levels, as in {{keep = {{}}, ...}}, not {levels!r}."
            )
        defined: dict[str, Level] = {}
        for given, definition in levels.items():
            level = code(given)
            if not level or level.casefold() in map(str.casefold, defined):
                raise InputError(f"Each level of '{name}' needs a name, and a different one: '{given}' is not.")
            try:
                defined[level] = Level.of(definition)
            except InputError as error:
                raise InputError(f"The level '{level}' of '{name}': {error}") from None
        self.__dict__.update(name=name, levels=defined, further_levels=further_levels, is_always_named=is_always_named)

    @property
    def reference(self) -> str:
        """The first level."""
        return next(iter(self.levels))

    @property
    def default(self) -> str | None:
        """The first level if it changes nothing. Fits at it are those of a run without the factor, and have their names."""
        first = self.levels[self.reference]
        return None if first.changes_input or first.choices else self.reference

    def find(self, given: object) -> tuple[str, Level]:
        """A level's one spelling, and what it changes."""
        text = code(given)
        further = self.further_levels(text) if self.further_levels else {}
        if len(further) == 1:
            return next(iter(further.items()))
        known = {**self.levels, **further}
        name = find(text, known, f"level of '{self.name}'")
        return name, known[name]
