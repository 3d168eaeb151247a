"""Opening a results folder, without importing the libraries that fitting needs."""

from pathlib import Path

from bayesirt.errors import InputError
from bayesirt.runs.scaling_results import Results
from bayesirt.runs.store import Store
from bayesirt.runs.trend_results import TrendResults


def open_results(folder: str | Path) -> Results | TrendResults:
    """Read a results folder of this or any earlier release. Nothing in it is run as code.

    Parameters
    ----------
    folder
        The `out` of `run` or `run_trends`.

    Returns
    -------
    Results or TrendResults

    Raises
    ------
    InputError
        If it is no results folder, or its run did not finish.

    Examples
    --------
    >>> import bayesirt as bi
    >>> results = bi.open_results("results")  # doctest: +SKIP
    >>> results.summary()  # doctest: +SKIP
    """
    store = Store(folder)
    manifest = store.manifest()
    if not manifest.get("complete"):
        raise InputError(f"The run in {folder} did not finish. Run it again to resume.")
    return (TrendResults if manifest["kind"] == "trend" else Results)(manifest, store)
