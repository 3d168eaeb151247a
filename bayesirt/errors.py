"""The package's errors, and the wording that their messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """The data, study file or arguments cannot be used. The message says what to change."""


class FitError(RuntimeError):
    """One specification could not be fitted, or its fit did not converge. `tree` is the unconverged result, if any."""

    def __init__(self, message: str, tree: object = None) -> None:
        super().__init__(message)
        self.tree = tree


class RunError(RuntimeError):
    """A run was cut short by the machine, not by its input. Finished fits are kept."""


def listing(names: Iterable[object], most: int = 8) -> str:
    """Join names for a message, counting those past the first few."""
    words = [str(name) for name in names]
    rest = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def unknown(kind: str, name: object, known: Iterable[object]) -> InputError:
    """The error for a name that is not among the known ones, offering the nearest."""
    spelled = {str(choice).casefold(): str(choice) for choice in known}
    nearest = get_close_matches(str(name).casefold(), spelled, n=1, cutoff=0.5)
    hint = f" Did you mean '{spelled[nearest[0]]}'?" if nearest else ""
    return InputError(f"Unknown {kind} '{name}'.{hint} Known: {listing(spelled.values(), 12) or 'none'}.")
