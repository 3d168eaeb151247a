"""The pieces of a run. A task is the same function call in this process, in a local worker and on Dask."""

import threading
import traceback
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import xarray as xr

from bayesirt.data.assessment import Assessment, Part
from bayesirt.errors import FitError, InputError, RunError
from bayesirt.inference.fitter import Fitter
from bayesirt.inference.singular import singular_as_failure
from bayesirt.likelihood.threads import using_threads
from bayesirt.multiverse.store import FACTS, Key, encode
from bayesirt.spec.curves import CURVES, Curve
from bayesirt.spec.factors import Spec
from bayesirt.spec.options import Options

_worker = threading.local()


@dataclass(frozen=True, eq=False)
class Job:
    """What every task of a run reads. It is sent once to each worker."""

    parts: dict[Part, Assessment]
    options: Options
    seed: int
    curves: dict[str, Curve]
    stored: bool
    identity: str = field(default_factory=lambda: uuid.uuid4().hex)


class Outcome(NamedTuple):
    """`content` is the tree as a NetCDF file, if it is to be stored."""

    key: Key
    tree: xr.DataTree
    content: bytes | None


def perform(job: Job, keys: list[Key], threads: int = 1) -> list[Outcome]:
    CURVES.update(job.curves)  # a long-lived worker may hold an older curve of the same name

    def fit(key: Key) -> xr.DataTree:
        fitter = _fitter(job, key.part)
        if key.method == FACTS:
            return facts(fitter, key.spec)
        return fitter.fit(key.spec, key.method, job.seed, brief=True).tree

    return attempt_each(fit, keys, threads, stored=job.stored)


def attempt_each(fit: Callable[[Key], xr.DataTree], keys: list[Key], threads: int, *, stored: bool) -> list[Outcome]:
    """A fit that fails comes back as a tree of attributes that say why. Bad input stops the run."""
    outcomes = []
    with using_threads(threads):
        for key in keys:
            try:
                with singular_as_failure():
                    tree = fit(key)
            except InputError:
                raise
            except MemoryError:
                raise RunError(f"The fit ({key.label}) ran out of memory. Run again with fewer workers.") from None
            except Exception as error:
                tree = _failure(key, error)
            outcomes.append(Outcome(key, tree, encode(tree) if stored else None))
    return outcomes


def _failure(key: Key, error: Exception) -> xr.DataTree:
    cause = str(error) if isinstance(error, FitError) else "".join(traceback.format_exception_only(error)).strip()
    return xr.DataTree(xr.Dataset(attrs={**key.spec.levels, "method": key.method, "converged": 0, "faults": cause}))


def _fitter(job: Job, part: Part) -> Fitter:
    if getattr(_worker, "serves", None) != (job.identity, part):
        _worker.fitter, _worker.serves = Fitter(job.parts[part], job.options), (job.identity, part)
    return _worker.fitter


def release() -> None:
    """Let go of this thread's tables."""
    _worker.__dict__.clear()


def facts(fitter: Fitter, reference: Spec) -> xr.DataTree:
    """Sample sizes, and the item fit from which the reference specification's flags come."""
    data = fitter.data
    schools = np.full(len(data.countries), np.nan)
    if data.school_index is not None:
        schools = np.bincount(data.country_index[np.unique(data.school_index, return_index=True)[1]])
    sizes = {"n_students": ("country", np.bincount(data.country_index)), "n_schools": ("country", schools)}
    groups = {"sample": xr.Dataset(sizes, {"country": data.countries})}
    with suppress(FitError), singular_as_failure():  # the fits that need it fail with the same cause, by name
        groups["item_fit"] = fitter.flags(reference).item_fit
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs={"converged": 1}), **groups})
