"""`Spec` and `TrendSpec`: one level of each factor."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from enum import StrEnum
from functools import cached_property
from typing import Any, ClassVar, Self

from bayesirt.data.assessment import Assessment
from bayesirt.data.columns import code
from bayesirt.errors import unknown
from bayesirt.signatures import with_keywords
from bayesirt.spec.factor import Factor, Level
from bayesirt.spec.factors import FACTORS, TREND_FACTORS, Choices, Scoring

# The levels, by factor, that give a specification other data or options than the study's.
type Variant = tuple[tuple[str, str], ...]


class Target(StrEnum):
    """What a fit is made for. The values are in the names of stored files and in seeds, so they never change."""

    FIGURES = ""
    SPREADS = "spread"  # of a trend: the changes in SDs and in gaps, from a regression with an SD for each cycle
    FACTS = "data"  # sample sizes and diagnostics of the items, which no single fit holds


def first_levels(factors: Mapping[str, Factor]) -> dict[str, str | None]:
    """What each factor is where it is not named."""
    return {name: factor.reference if factor.is_always_named else None for name, factor in factors.items()}


@dataclass(frozen=True, init=False, repr=False)
class Spec:
    """One scaling model: a level of each factor. A factor that is left out takes its first level.

    Parameters
    ----------
    model
        `2PL`, `1PL`, `3PLRH`, `3PL`, `by-item` for the item table's `curve`, or a curve from `item_curve`.
    dif
        `rmsd:0.08` with any cutoff, `none`, `random` or `robust`.
    missing
        `omitted-wrong`, `all-wrong`, `ignored` or `propensity`.
    items
        `all`, `half` or `other-half`.
    positions
        `all`, `1-2` or `1`.
    calibration
        `pooled` or `concurrent`. By default the test's design decides.
    weighting
        `student` or `none`.
    factors
        The levels of a user's factors, by name, to look up a fit with `Results.fit`.

    Raises
    ------
    InputError
        If a keyword or a level is unknown.

    Examples
    --------
    >>> import bayesirt as bi
    >>> bi.Spec(model="1pl", dif="rmsd:.10").label
    'model=1PL, dif=rmsd:0.1, missing=omitted-wrong, items=all, positions=all'
    """

    BUILT_IN: ClassVar[Mapping[str, Factor]] = FACTORS
    _pairs: frozenset[tuple[str, str]]
    _levels: Mapping[str, str] = field(compare=False)
    # The factors that are at a first level which changes nothing.
    _at_default: frozenset[str] = field(compare=False)
    # Of a specification that a multiverse gave: the user's factors themselves.
    _defined: Mapping[str, Factor] = field(compare=False)

    @with_keywords(first_levels(FACTORS))
    def __init__(self, *, factors: Mapping[str, Any] | None = None, **levels: object) -> None:
        for name in levels.keys() - self.BUILT_IN.keys():
            raise unknown("factor", name, [*self.BUILT_IN, "factors"])
        given = first_levels(self.BUILT_IN) | {name: level for name, level in levels.items() if level is not None}
        named = {name: self.BUILT_IN[name].find(level)[0] for name, level in given.items() if level is not None}
        defaults = [name for name, level in named.items() if level == self.BUILT_IN[name].default]
        self._set(named | {name: code(level) for name, level in (factors or {}).items()}, defaults, {})

    def _set(self, levels: Mapping[str, str], at_default: Iterable[str], defined: Mapping[str, Factor]) -> None:
        pairs = frozenset(levels.items())
        self.__dict__.update(_pairs=pairs, _levels=levels, _at_default=frozenset(at_default), _defined=defined)

    @classmethod
    def of(
        cls, levels: Mapping[str, str], defaults: Mapping[str, str], defined: Mapping[str, Factor] | None = None
    ) -> Self:
        """From levels that are already checked, such as those of a stored run, whose curves need not be known here."""
        spec = object.__new__(cls)
        at_default = [name for name, level in levels.items() if defaults.get(name) == level]
        spec._set(dict(levels), at_default, defined or {})
        return spec

    def __getattr__(self, factor: str) -> str:
        """A factor's level, or '' for a built-in one that is not named."""
        levels = self.__dict__.get("_levels", {})
        if factor not in levels and factor not in self.BUILT_IN:
            raise AttributeError(factor)
        return levels.get(factor, "")

    @property
    def levels(self) -> dict[str, str]:
        """The level of each factor that is named."""
        return dict(self._levels)

    @property
    def label(self) -> str:
        """The levels in one line."""
        return in_one_line(self._levels.items())

    @property
    def user_levels(self) -> dict[str, str]:
        """The levels of the factors that are not built in."""
        return {name: level for name, level in self._levels.items() if name not in self.BUILT_IN}

    @property
    def attributes(self) -> dict[str, str]:
        """The levels as a tree's attributes. Those that change its data or options stand together, as its `variant`."""
        return self.model_levels() | ({"variant": in_one_line(self.variant)} if self.variant else {})

    def replace(self, **levels: str) -> Self:
        """With other levels, which are already checked, of some factors."""
        defaults = {name: self._levels[name] for name in self._at_default}
        return self.of({**self._levels, **levels}, defaults, self._defined)

    @cached_property
    def variant(self) -> Variant:
        """The levels that change the data or the options, in the order of the factors' names."""
        named = {name: level for name, level in self._levels.items() if name not in self._at_default}
        return tuple(sorted(pair for pair in named.items() if pair[0] not in self.model_levels()))

    def model_levels(self, target: Target = Target.FIGURES) -> dict[str, str]:
        """The levels that set `choices`, as seeds and file names spell them.

        A seed has no others, so the levels of a user's factor share their random numbers with separate runs.
        """
        levels = {name: level for name, level in self._levels.items() if self._sets_choices(name)}
        return levels | {"adjustment": target.value} if target is Target.SPREADS else levels

    @property
    def scoring_levels(self) -> tuple[str, ...]:
        """The levels that decide which answers are used, and how they count."""
        scoring = {field.name for field in fields(Scoring)}
        return tuple(
            level for name, level in self.model_levels().items() if scoring & self.changes(name).choices.keys()
        )

    def _sets_choices(self, name: str) -> bool:
        return name in self.BUILT_IN and any(level.choices for level in self.BUILT_IN[name].levels.values())

    def changes(self, name: str) -> Level:
        """What its level of one factor changes."""
        factors = {**self.BUILT_IN, **self._defined}
        if name not in factors:
            raise unknown("factor", name, factors)
        return factors[name].find(self._levels[name])[1]

    @property
    def choices(self) -> Choices:
        """What the estimators read."""
        return Choices.of(map(self.changes, self.model_levels()))

    def __repr__(self) -> str:
        arguments = [f"{name}={level!r}" for name, level in self._levels.items() if name in self.BUILT_IN]
        if self.user_levels:
            arguments.append(f"factors={self.user_levels!r}")
        return f"{type(self).__name__}({', '.join(arguments)})"


class TrendSpec(Spec):
    """One way to estimate a trend: a level of each factor of [trend].

    Parameters
    ----------
    parameters
        `national`, `international` or `hierarchical` item parameters.
    link
        `joint` calibration of the cycles, or a `linear` transformation of each.
    adjustment
        `marginal`, or `conditional` on the covariates.
    items
        `all`, or the `link` items alone.
    factors
        The levels of a user's factors, by name, to look up a fit with `TrendResults.fit`.

    Examples
    --------
    >>> import bayesirt as bi
    >>> bi.TrendSpec("international", "linear").label
    'parameters=international, link=linear, adjustment=marginal, items=all'
    """

    BUILT_IN = TREND_FACTORS

    def __init__(
        self,
        parameters: str = "national",
        link: str = "joint",
        adjustment: str = "marginal",
        items: str = "all",
        *,
        factors: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(parameters=parameters, link=link, adjustment=adjustment, items=items, factors=factors)


def in_one_line(levels: Iterable[tuple[str, str]]) -> str:
    return ", ".join(f"{factor}={level}" for factor, level in levels)


def check_levels(specs: Iterable[Spec], data: Assessment) -> None:
    """Refuse any of some specifications' levels that the data of one domain cannot support."""
    examples = {pair: spec for spec in specs for pair in spec.model_levels().items()}
    for (factor, _), spec in examples.items():
        if check := spec.changes(factor).check:
            check(data)
