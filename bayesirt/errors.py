"""The package's errors, and the wording that their messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """The data, study file or arguments cannot be used. The message says what to change.

    Examples
    --------
    >>> import bayesirt as bi
    >>> try:
    ...     bi.Spec(missing="ignore")
    ... except bi.InputError as error:
    ...     print(str(error)[:59])
    Unknown level of 'missing' 'ignore'. Did you mean 'ignored'
    """


class FitError(RuntimeError):
    """One specification could not be fitted, or its fit did not converge.

    Attributes
    ----------
    tree
        The unconverged result, or None.

    Examples
    --------
    With this cutoff every item of these simulated data is flagged:

    >>> import bayesirt as bi
    >>> data = bi.simulate_pisa2018(students=3000, countries=2).assessment()
    >>> try:
    ...     bi.fit(data, bi.Spec(dif="rmsd:0.0001"), "ml")
    ... except bi.FitError as error:
    ...     print(str(error)[:13])
    No item links
    """

    def __init__(self, message: str, tree: object = None) -> None:
        super().__init__(message)
        self.tree = tree


class RunError(RuntimeError):
    """A run was cut short by the machine, not by its input. Finished fits are kept, so running it again resumes.

    Examples
    --------
    >>> import bayesirt as bi
    >>> try:  # doctest: +SKIP
    ...     results = bi.run("study.toml", out="results")
    ... except bi.RunError:
    ...     results = bi.run("study.toml", out="results", workers=1)
    """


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
