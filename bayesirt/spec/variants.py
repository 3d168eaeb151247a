"""The data and options of a specification: the study's, after the levels that change them."""

import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from bayesirt.data.assessment import Assessment
from bayesirt.data.changing import check_as_read, check_same_samples, checked, copy_for_function, read_again
from bayesirt.data.settings import NARROWING_KEYS
from bayesirt.errors import FitError, InputError
from bayesirt.spec.factor import Level
from bayesirt.spec.options import Options
from bayesirt.spec.priors import resolve_priors
from bayesirt.spec.specification import Spec, Variant, in_one_line


@contextmanager
def naming_levels(variant: Variant) -> Iterator[None]:
    """Name the levels in any refusal."""
    try:
        yield
    except InputError as error:
        if not variant:
            raise
        raise InputError(f"The level {in_one_line(variant)} cannot be used. {error}") from None


class Variants:
    """Applies levels to one study's data and options. It keeps the last data that it read, which several may share."""

    def __init__(self, data: Assessment, options: Options) -> None:
        self._data, self._options = data, options
        self._is_as_read = False
        self._last_read: tuple[Variant, Assessment] = (), data

    def options(self, spec: Spec) -> Options:
        levels = _levels(spec)
        if not any(level.options or level.priors for level in levels.values()):
            return self._options
        with naming_levels(tuple(pair for pair, level in levels.items() if level.options or level.priors)):
            changes = _merged([level.options for level in levels.values()])
            priors = self._options.priors | _merged([level.priors for level in levels.values()])
            options = self._options.replace(**changes, priors=priors)
            resolve_priors(options.priors)
        return options

    def data(self, spec: Spec) -> Assessment:
        """Keys of [data] come first, then the functions in the order of their factors.

        Raises `FitError` if a function does, since that costs only the fits of its level.
        """
        levels = _levels(spec)
        data = self._read({pair: level.data for pair, level in levels.items() if level.data})
        for pair, level in levels.items():
            if not level.function:
                continue
            try:
                changed = level.function(copy_for_function(data))
            except MemoryError:
                raise
            except Exception as error:
                cause = "".join(traceback.format_exception_only(error)).strip()
                raise FitError(f"The function of {in_one_line([pair])} raised {cause}") from error
            with naming_levels((pair,)):
                if not isinstance(changed, Assessment):
                    raise InputError(f"Its function must return an Assessment, and returned {type(changed).__name__}.")
                data = checked(changed)
                check_same_samples(data, self._data)
        return data

    def _read(self, changes: Mapping[tuple[str, str], Mapping[str, Any]]) -> Assessment:
        if not changes:
            return self._data
        if tuple(changes) != self._last_read[0]:
            with naming_levels(tuple(changes)):
                if not self._is_as_read:
                    check_as_read(self._data)
                    self._is_as_read = True
                _merged([{key: table[key] for key in table if key not in NARROWING_KEYS} for table in changes.values()])
                data = read_again(self._data, changes.values())
                check_same_samples(data, self._data)
            self._last_read = tuple(changes), data
        return self._last_read[1]


def _levels(spec: Spec) -> dict[tuple[str, str], Level]:
    """A user's come before the built-in ones, so that `weighting` has the last word on weights."""
    pairs = [pair for pair in spec.levels.items() if pair in spec.variant]
    pairs.sort(key=lambda pair: pair[0] in spec.BUILT_IN)
    return {(factor, level): spec.changes(factor) for factor, level in pairs}


def levels_changing_data(spec: Spec) -> Variant:
    """Specifications that agree in these have the same data. Those that only read them come first."""
    levels = _levels(spec)
    return *(pair for pair in levels if levels[pair].data), *(pair for pair in levels if levels[pair].function)


def _merged(tables: list[Mapping[str, Any]]) -> dict[str, Any]:
    """Where two levels set one key, the second would silently undo the first."""
    merged: dict[str, Any] = {}
    for table in tables:
        for key in merged.keys() & table.keys():
            raise InputError(f"Two factors both set '{key}'. Make them one factor, or list the combination in 'skip'.")
        merged |= table
    return merged
