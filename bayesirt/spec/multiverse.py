"""`Multiverse`: every combination of some factors' levels, or those that make sense, or a balanced sample of them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import NonNegativeFloat, PositiveInt

from bayesirt.data.columns import find
from bayesirt.data.settings import Settings, as_list
from bayesirt.errors import InputError, listing, unknown
from bayesirt.limits import check_limit
from bayesirt.signatures import with_keywords
from bayesirt.spec.factor import Factor, LevelDefinition
from bayesirt.spec.factors import FACTORS, TREND_FACTORS
from bayesirt.spec.fraction import FITS_A_COEFFICIENT, balanced_fraction
from bayesirt.spec.specification import Spec, TrendSpec, first_levels

type Weights = dict[str, dict[str, float]]
type UserFactors = Mapping[str, Mapping[Any, LevelDefinition]] | Sequence[Factor]


class _Checked(Settings):
    skip: tuple[dict[str, Any], ...] = ()
    sample: PositiveInt | None = None
    weights: dict[str, dict[str, NonNegativeFloat]] = {}  # noqa: RUF012 - pydantic copies it


@dataclass(frozen=True, init=False, repr=False)
class Multiverse:
    """Every combination of the given levels. The first level of each factor makes the reference specification.

    Parameters
    ----------
    model, dif, missing, items, positions, calibration, weighting
        Lists of the levels that `Spec` takes. A factor that is left out has its first level alone.
    factors
        A user's factors: for each name, what each level changes; or a list of `Factor`. A level is a table of keys of
        [data], of the options or of [priors], or a function from `Assessment` to `Assessment`.
    skip
        Combinations that make no sense, each a table of factors with a level or a list of levels.
    sample
        Fit only so many specifications: a balanced fraction, which holds the reference.

    Raises
    ------
    InputError
        If a keyword, a level or a level's key is unknown.

    Examples
    --------
    >>> import bayesirt as bi
    >>> bi.Multiverse(
    ...     model=["2PL", "1PL"],
    ...     factors={"credit": {"keep": {}, "top-only": {"partial_credit": "top-only"}}},
    ...     skip=[{"model": "1PL", "credit": "top-only"}],
    ... )
    Multiverse of 3 specification(s), with 1 skipped
      model: 2PL, 1PL
      dif: rmsd:0.08
      missing: omitted-wrong
      items: all
      positions: all
      credit: keep, top-only
    """

    SPEC: ClassVar[type[Spec]] = Spec
    POOLED_APART: ClassVar[tuple[str, ...]] = ()
    levels: dict[str, tuple[str, ...]]
    factors: dict[str, Factor]
    skip: tuple[dict[str, tuple[str, ...]], ...]
    sample: int | None

    @with_keywords(first_levels(FACTORS))
    def __init__(
        self,
        *,
        factors: UserFactors | None = None,
        skip: Sequence[Mapping[str, Any]] = (),
        sample: int | None = None,
        **levels: Any,
    ) -> None:
        built_in = self.SPEC.BUILT_IN
        for name in levels.keys() - built_in.keys():
            raise unknown("factor", name, [*built_in, "factors", "skip", "sample"])
        given = first_levels(built_in) | {name: listed for name, listed in levels.items() if listed is not None}
        chosen = {name: _listed_levels(built_in[name], listed) for name, listed in given.items() if listed is not None}
        defined = _user_factors(factors or {})
        chosen |= {name: tuple(factor.levels) for name, factor in defined.items()}
        checked = _Checked(skip=as_list(skip), sample=sample)
        self.__dict__.update(levels=chosen, factors=defined, sample=checked.sample)
        self.__dict__.update(skip=tuple(map(self._skipped_levels, checked.skip)))
        self._cells  # noqa: B018 - listing them checks them

    def __getattr__(self, factor: str) -> tuple[str, ...]:
        """A factor's levels; none for a built-in one that is not named."""
        levels = self.__dict__.get("levels", {})
        if factor not in levels and factor not in self.SPEC.BUILT_IN:
            raise AttributeError(factor)
        return levels.get(factor, ())

    def __hash__(self) -> int:
        return hash(tuple(self.levels.items()))

    def _factor(self, name: str) -> Factor:
        return self.factors.get(name) or self.SPEC.BUILT_IN[name]

    def _level(self, factor: str, given: object) -> str:
        """The spelling of a level that this multiverse has."""
        if factor not in self.levels:
            raise unknown("factor of this multiverse", factor, self.levels)
        return find(self._factor(factor).find(given)[0], self.levels[factor], f"level of '{factor}' in this multiverse")

    def _skipped_levels(self, table: Mapping[str, Any]) -> dict[str, tuple[str, ...]]:
        try:
            return {name: tuple(self._level(name, level) for level in _as_levels(name, table[name])) for name in table}
        except InputError as error:
            raise InputError(f"In 'skip': {error}") from None

    @cached_property
    def _allowed(self) -> np.ndarray:
        """The combinations that are not skipped, each a row of level numbers."""
        shape = [len(levels) for levels in self.levels.values()]
        check_limit(
            "combinations" if self.sample or self.skip else "specifications", math.prod(shape), "The multiverse"
        )
        is_allowed = np.ones(shape, bool)
        for skipped in self.skip:
            masks = [np.isin(levels, skipped.get(name, levels)) for name, levels in self.levels.items()]
            is_allowed[np.ix_(*masks)] = False
        if not is_allowed.flat[0]:
            raise InputError("'skip' holds the reference specification. Put a level that is not skipped first.")
        allowed = np.argwhere(is_allowed).astype(np.int16)
        if absent := self._absent_levels(allowed):
            raise InputError(f"'skip' leaves no specification with {listing(absent)}. Remove that level instead.")
        return allowed

    @cached_property
    def _cells(self) -> np.ndarray:
        """The specifications, likewise."""
        size = min(self.sample or len(self._allowed), len(self._allowed))
        check_limit("specifications", size, "The multiverse")
        if size == len(self._allowed):
            return self._allowed
        cells = self._allowed[balanced_fraction(self._allowed, size)]
        pools = [list(self.levels).index(name) for name in self.POOLED_APART]
        counts = np.unique(cells[:, pools], axis=0, return_counts=True)[1] if pools else np.array([size])
        if counts.min() < self._least_in_a_pool or self._absent_levels(cells):
            least = max(len(counts) * self._least_in_a_pool, size + 1)
            reason = " With 'skip' it must also give their interactions." if self.skip else ""
            remedy = f"Take {least} or more" if least < len(self._allowed) else "Leave 'sample' out"
            raise InputError(f"A sample of {size} cannot tell these factors apart.{reason} {remedy}.")
        return cells

    @property
    def _least_in_a_pool(self) -> int:
        """With `skip` the factors are unbalanced, and a main effect is right only beside its interactions."""
        contrasts = [len(levels) - 1 for name, levels in self.levels.items() if name not in self.POOLED_APART]
        if not self.skip:
            return FITS_A_COEFFICIENT * sum(contrasts) + 1
        return FITS_A_COEFFICIENT * (1 + sum(contrasts) + sum(map(math.prod, combinations(contrasts, 2))))

    def _absent_levels(self, cells: np.ndarray) -> list[str]:
        absent = []
        for (name, levels), numbers in zip(self.levels.items(), cells.T, strict=True):
            absent += [f"{name}={level}" for level in np.delete(levels, np.unique(numbers))]
        return absent

    @property
    def defaults(self) -> dict[str, str]:
        """Each factor's level that changes nothing, where it has one."""
        defaults = {name: self._factor(name).default for name in self.levels}
        return {name: level for name, level in defaults.items() if level}

    @property
    def sampled_from(self) -> int:
        """The number of combinations that are not skipped."""
        return len(self._allowed)

    @property
    def reference(self) -> Spec:
        """The specification of every factor's first level."""
        return next(iter(self))

    def __iter__(self) -> Iterator[Spec]:
        defaults = self.defaults
        for cell in self._cells:
            levels = {name: levels[number] for (name, levels), number in zip(self.levels.items(), cell, strict=True)}
            yield self.SPEC.of(levels, defaults, self.factors)

    def __len__(self) -> int:
        return len(self._cells)

    def checked_weights(self, weights: Weights) -> Weights:
        """Weights of levels, under the levels' spellings here."""
        checked = {}
        for factor, given in _Checked(weights=weights).weights.items():
            checked[factor] = {self._level(factor, level): weight for level, weight in given.items()}
            if not any(checked[factor].get(level, 1) for level in self.levels[factor]):
                raise InputError(f"'weights' gives every level of '{factor}' the weight 0.")
        return checked

    def as_table(self) -> dict[str, Any]:
        """As a study file would hold it."""
        table: dict[str, Any] = {name: levels for name, levels in self.levels.items() if name not in self.factors}
        factors = {
            name: {level: changes.as_table() for level, changes in factor.levels.items()}
            for name, factor in self.factors.items()
        }
        further = {"factors": factors, "skip": self.skip, "sample": self.sample}
        return table | {key: value for key, value in further.items() if value}

    def _heading(self) -> str:
        skipped = math.prod(map(len, self.levels.values())) - self.sampled_from
        heading = f"Multiverse of {len(self)} specification(s)"
        if len(self) < self.sampled_from:
            heading += f", a balanced sample from {self.sampled_from:,}"
        return f"{heading}, with {skipped:,} skipped" if skipped else heading

    def _repr_html_(self) -> str:
        rows = [(factor, levels[0], ", ".join(levels[1:])) for factor, levels in self.levels.items()]
        table = pd.DataFrame(rows, columns=["factor", "reference", "other levels"]).to_html(index=False)
        return f"<p>{self._heading()}</p>{table}"

    def __repr__(self) -> str:
        lines = [f"  {factor}: {', '.join(levels)}" for factor, levels in self.levels.items()]
        return "\n".join([self._heading(), *lines])


class TrendMultiverse(Multiverse):
    """The same over the factors of [trend]."""

    SPEC = TrendSpec
    POOLED_APART = ("adjustment",)


def _as_levels(name: str, given: Any) -> Sequence[Any]:
    listed = as_list(given)
    if isinstance(given, Mapping) or not isinstance(listed, list | tuple) or not listed:
        raise InputError(f"'{name}' must be a list of one or more levels, not {given!r}.")
    return listed


def _listed_levels(factor: Factor, given: Any) -> tuple[str, ...]:
    levels = tuple(factor.find(level)[0] for level in _as_levels(factor.name, given))
    if len(set(levels)) < len(levels):
        raise InputError(f"'{factor.name}' lists a level twice, which would count it twice in the pool.")
    return levels


def _user_factors(given: UserFactors) -> dict[str, Factor]:
    if isinstance(given, Mapping):
        given = [Factor(name, levels) for name, levels in given.items()]
    if not isinstance(given, list | tuple) or not all(isinstance(factor, Factor) for factor in given):
        raise InputError("'factors' must be a table with a table of levels for each factor, or a list of Factor.")
    taken = {*FACTORS, *TREND_FACTORS}
    for factor in given:
        if factor.name.casefold() in taken:
            raise InputError(f"There is already a factor '{factor.name}'. Choose another name.")
        taken.add(factor.name.casefold())
    return {factor.name: factor for factor in given}
