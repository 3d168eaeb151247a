"""Opening a results folder, without importing the libraries that fitting needs."""

from pathlib import Path

from bayesirt.errors import InputError
from bayesirt.multiverse.results import Results
from bayesirt.multiverse.store import Store
from bayesirt.trend.results import TrendResults


def open_results(folder: str | Path) -> Results | TrendResults:
    """Read a results folder. Nothing in it is run as code."""
    store = Store(folder)
    manifest = store.manifest()
    if not manifest.get("complete"):
        raise InputError(f"The run in {folder} did not finish. Run it again to resume.")
    return (TrendResults if manifest["kind"] == "trend" else Results)(manifest, store)
