"""The pieces of a run. A task is the same function call in this process, in a local worker and on Dask."""

import threading
import traceback
import uuid
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import xarray as xr

from bayesirt.errors import FitError, InputError, RunError
from bayesirt.inference.singular import singular_as_failure
from bayesirt.likelihood.threads import using_threads
from bayesirt.runs.analysis import Analysis
from bayesirt.runs.keys import Key
from bayesirt.runs.store import encode
from bayesirt.spec.curves import CURVES, Curve
from bayesirt.spec.specification import Target

_worker = threading.local()


@dataclass(frozen=True, eq=False)
class Job:
    """What every task of a run reads. It is sent once to each worker."""

    analysis: Analysis
    curves: dict[str, Curve]
    seed: int
    stored: bool
    identity: str = field(default_factory=lambda: uuid.uuid4().hex)


class Finished(NamedTuple):
    """`content` is the tree as a NetCDF file, if it is to be stored."""

    key: Key
    tree: xr.DataTree
    content: bytes | None


def perform(job: Job, keys: list[Key], threads: int = 1) -> list[Finished]:
    """A fit that fails comes back as a tree of attributes that say why. Bad input stops the run."""
    CURVES.update(job.curves)  # a long-lived worker may hold an older curve of the same name
    finished = []
    with using_threads(threads):
        for key in keys:
            try:
                with singular_as_failure():
                    tree = _tree(job, key)
            except InputError:
                raise
            except MemoryError:
                raise RunError(f"The fit ({key.label}) ran out of memory. Run again with fewer workers.") from None
            except Exception as error:
                tree = _failure(key, error)
            finished.append(Finished(key, tree, encode(tree) if job.stored else None))
    return finished


def _tree(job: Job, key: Key) -> xr.DataTree:
    analysis = job.analysis
    if fault := analysis.prepared.faults.get(key.spec.variant):
        raise FitError(fault)
    if key.target is not Target.FACTS:
        return analysis.fit(_fitter(job, key), key, job.seed)
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs={"converged": 1}), **analysis.facts(_fitter(job, key), key)})


def _failure(key: Key, error: Exception) -> xr.DataTree:
    cause = str(error) if isinstance(error, FitError) else "".join(traceback.format_exception_only(error)).strip()
    attrs = {**key.spec.attributes, "method": key.method, "converged": 0, "faults": cause}
    return xr.DataTree(xr.Dataset(attrs=attrs))


def _fitter(job: Job, key: Key) -> Any:
    serves = job.identity, job.analysis.fitter_serves(key)
    if getattr(_worker, "serves", None) != serves:
        release()
        _worker.fitter, _worker.serves = job.analysis.fitter(key), serves
    return _worker.fitter


def release() -> None:
    """Let go of this thread's tables."""
    _worker.__dict__.clear()
