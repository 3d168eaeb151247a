"""Signatures for functions whose keywords are listed in a table, so that `help` shows them."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any


def keyword_parameters(defaults: Mapping[str, Any]) -> list[inspect.Parameter]:
    """Keyword-only parameters with these defaults."""
    kind = inspect.Parameter.KEYWORD_ONLY
    return [inspect.Parameter(name, kind, default=default) for name, default in defaults.items()]


def with_keywords[F: Callable[..., Any]](defaults: Mapping[str, Any]) -> Callable[[F], F]:
    """Show these keywords in place of a function's `**keywords`. The function itself refuses any other."""

    def spell_out(function: F) -> F:
        signature = inspect.signature(function)
        written = [parameter for parameter in signature.parameters.values() if parameter.kind != parameter.VAR_KEYWORD]
        positional = [parameter for parameter in written if parameter.kind != parameter.KEYWORD_ONLY]
        parameters = [*positional, *keyword_parameters(defaults), *written[len(positional) :]]
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        return function

    return spell_out
