"""What multiverse and trend runs share: take the folder, reuse what is stored, fit the rest, and write the tables."""

import hashlib
import json
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import chain, count
from pathlib import Path
from typing import Any

import pandas as pd
import tomli_w
import xarray as xr
from loky import cpu_count

from bayesirt.data.assessment import Assessment
from bayesirt.data.unscalable import Unscalable
from bayesirt.errors import InputError
from bayesirt.likelihood.logits import curve_fingerprint
from bayesirt.model.checks import suspect_keys
from bayesirt.multiverse import executors
from bayesirt.multiverse.memory import Demand
from bayesirt.multiverse.store import FACTS, PLAUSIBLE_VALUES, STUDY, STUDY_AS_RUN, Key, Store
from bayesirt.multiverse.tasks import Outcome, release
from bayesirt.progress import Advance, unseen
from bayesirt.spec.curves import BUILT_IN, CURVES
from bayesirt.spec.study import Study

PACKAGES = ("bayesirt", "pymc", "pytensor", "nutpie", "arviz", "numba", "numpy", "scipy", "pandas", "xarray")


@dataclass(frozen=True)
class Execution:
    """How a run is carried out. Only the seed changes a number."""

    out: str | Path | None = None
    seed: int = 1
    workers: int | None = None
    scheduler: str | None = None
    overwrite: bool = False
    advance: Advance = unseen

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 2**63:
            raise InputError(f"The seed must be a whole number from 0 to 2^63 - 1, not {self.seed}.")
        if self.workers is not None and self.workers < 1:
            raise InputError(f"'workers' must be at least 1, not {self.workers}.")


def base_manifest(
    study: Study, seed: int, covariates: Sequence[str], settings: dict[str, Any], models: Sequence[str]
) -> dict[str, Any]:
    """What any run records. Stored fits are reused only if `identity` is unchanged."""
    data, match = study.data, study.options.scale.match
    used = (*data.settings.groups, *covariates, *(study.options.scale.columns(data) if match else ()))
    identity = {
        "data set": data.fingerprint(used),
        "choice of priors or settings": hashlib.sha256(
            json.dumps([settings, data.settings.groups, data.settings.domain_weights], sort_keys=True).encode()
        ).hexdigest(),
        "seed": seed,
        "version of bayesirt": version("bayesirt"),
    }
    identity |= {f"curve '{name}'": curve_fingerprint(CURVES[name]) for name in models if name not in BUILT_IN}
    return {
        "seed": seed,
        "data_hash": identity["data set"],
        "identity": identity,
        "versions": {name: version(name) for name in PACKAGES},
        "report": study.report.model_dump(),
        "design": {
            "cycles": data.cycles,
            "adopted": dict(data.adopted),
            "without_design": data.cycles_without_design,
            "with_weights": data.cycles_with_weights,
        },
        "data": [
            *repr(data).splitlines(),
            *dict.fromkeys(note for part in data.parts.values() for note in suspect_keys(part)),
        ],
    }


def slimmed(data: Assessment, study: Study, covariates: Sequence[str]) -> Assessment:
    """Without the background columns that no fit reads."""
    names = [
        *data.settings.groups,
        *data.settings.domain_weights.values(),
        *covariates,
        *(study.options.scale.columns(study.data) if study.options.scale.match else ()),
    ]
    return replace(data, background=data.background[list(dict.fromkeys(data.column(name).name for name in names))])


class Run:
    """One run's hold on its folder, if it has one."""

    def __init__(self, study: Study, manifest: dict[str, Any], how: Execution, need: Demand) -> None:
        self.study, self.manifest, self.how, self.need = study, manifest, how, need
        self.store = Store(how.out) if how.out is not None else None
        # Where fits go as they finish, and the manifest of what the folder held.
        self._fit_store = self.store
        self._earlier: dict[str, Any] = {}
        if not how.scheduler:
            need.check()

    @contextmanager
    def in_folder(self) -> Iterator[dict[str, Any]]:
        """Take the folder, and give the manifest of the run being resumed."""
        if not self.store:
            yield {}
            return
        with self.store.writing():
            identity, tables = self.manifest["identity"], self.manifest["tables"]
            self._earlier, replaces = self.store.claim(identity, tables, overwrite=self.how.overwrite)
            if not replaces:
                self.manifest["identity"] = self._earlier.get("identity", {}) | identity
                # Until this run finishes, the earlier one's tables stay readable.
                unfinished = self._earlier or self.manifest | {"complete": False, "written": {}}
                self.store.write_manifest(unfinished | {"identity": self.manifest["identity"]})
                yield self._earlier
                return
            # The results that are to be replaced stay whole until the new ones exist.
            self._fit_store = self.store.replacement
            if self.how.overwrite:
                self._fit_store.discard()
            self._fit_store.write_manifest(self.manifest)
            yield {}

    def finished_methods(
        self, earlier: dict[str, Any], asked: list[str], keys: Callable[[str], list[Key]]
    ) -> list[str]:
        """Other methods that an earlier run finished for these specifications: they stay in the tables."""
        others = [method for method in earlier.get("plan", {}).get("methods", ()) if method not in asked]
        return [method for method in others if self.store and all(map(self.store.has_fit, keys(method)))]

    def fits(
        self,
        keys: list[Key],
        work: Callable[..., list[Outcome]],
        job: Any,
        batch: Callable[[list[Key]], list[list[Key]]],
        *,
        small: bool,
    ) -> dict[Key, xr.DataTree]:
        """Read the fits that are stored whole, and make the others. One that failed outright is tried again."""
        found = {}
        for key in keys if self._fit_store else ():
            with suppress(InputError):
                if self._fit_store and (tree := self._fit_store.read_fit(key)).children:
                    found[key] = tree
        self.how.advance(f"Fitted {len(found)} of {len(keys)}", len(found), len(keys))
        with closing(self._execute(work, job, batch([key for key in keys if key not in found]), small)) as finished:
            for outcomes in finished:
                for key, tree, content in outcomes:
                    if self._fit_store and content:
                        self._fit_store.write_fit(key, content)
                    found[key] = tree
                self.how.advance(f"Fitted {len(found)} of {len(keys)}", len(found), len(keys))
        return found

    def _execute(
        self, work: Callable[..., list[Outcome]], job: Any, tasks: list[list[Key]], small: bool
    ) -> Generator[list[Outcome]]:
        workers, fitting = self.how.workers or self.need.workers(), sum(task[0].method != FACTS for task in tasks)
        if self.how.scheduler and tasks:
            yield from executors.on_dask(work, job, tasks, self.how.scheduler)
        elif workers > 1 and fitting > 1 and not (small and self.how.workers is None):
            yield from executors.in_workers(work, job, tasks, min(workers, len(tasks)))
        else:
            try:
                yield from (work(job, task, self.how.workers or cpu_count()) for task in tasks)
            finally:
                release()

    def finish(self, tables: dict[str, pd.DataFrame]) -> None:
        store, earlier = self.store, self._earlier
        if not store:
            return
        self.manifest["written"] = dict(earlier.get("written", {}))
        replaces = self._fit_store is store.replacement
        if replaces:
            store.remove_results()
            store.write_manifest(self.manifest | {"complete": False})
            store.take_fits(store.replacement)
        is_outdated = replaces or _reference(earlier) != _reference(self.manifest)
        if is_outdated and store.may_be_a_runs(PLAUSIBLE_VALUES, earlier):
            store.retire(PLAUSIBLE_VALUES, earlier)
            self.manifest["written"].pop(PLAUSIBLE_VALUES, None)
        if "written" not in earlier:
            store.retire(STUDY, earlier)
        # A study file that the user has edited may be the one being run, so it stays where it is.
        names = chain([STUDY, f"{STUDY_AS_RUN}.toml"], (f"{STUDY_AS_RUN}-{number}.toml" for number in count(2)))
        name = next(own for own in names if store.is_as_written(own, earlier) or not (store.folder / own).exists())
        note = "# Simulated data.\n" if self.study.report.simulated else ""
        store.write_recorded(name, (note + tomli_w.dumps(self.study.as_tables())).encode(), self.manifest)
        for name, table in tables.items():
            store.write_table(name, table)
        store.write_manifest(self.manifest | {"complete": True})


def _reference(manifest: dict[str, Any]) -> dict[str, list[str]]:
    """The reference specification, to which plausible values belong."""
    return {factor: list(levels[:1]) for factor, levels in manifest.get("plan", {}).get("levels", {}).items()}


def with_unscalable(diagnostics: pd.DataFrame, left_out: Sequence[Unscalable]) -> pd.DataFrame:
    """With a failed row for each country that was left out. Its `role` is 'country', and it belongs to no one fit."""
    if not left_out:
        return diagnostics
    rows = pd.DataFrame(
        {"role": "country", "country": country, **part._asdict(), "converged": False, "faults": fault}
        for country, part, fault in left_out
    )
    names = list(diagnostics)
    names.insert(names.index("role") + 1, "country")
    table = pd.concat([diagnostics, rows], ignore_index=True)[names]
    labels = [*names[: names.index("converged")], "notes"]
    return table.fillna({name: "" for name in labels if name in table})


def labelled_if_simulated(tables: dict[str, pd.DataFrame], study: Study) -> dict[str, pd.DataFrame]:
    return (
        {name: table.assign(data="simulated") for name, table in tables.items()} if study.report.simulated else tables
    )
