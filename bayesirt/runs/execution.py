"""Carrying out a run: take the folder, reuse the fits that are stored, make the rest, and write the tables."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain, count
from pathlib import Path
from typing import Any

import pandas as pd
import tomli_w
import xarray as xr
from loky import cpu_count

from bayesirt.errors import InputError
from bayesirt.progress import Advance, unseen
from bayesirt.runs import executors
from bayesirt.runs.analysis import Analysis
from bayesirt.runs.keys import Key
from bayesirt.runs.plan import Plan
from bayesirt.runs.store import PLAUSIBLE_VALUES, STUDY, STUDY_AS_RUN, Store
from bayesirt.runs.tasks import Finished, Job, perform, release
from bayesirt.spec.specification import Target
from bayesirt.spec.study import Study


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


class Run:
    """One run's hold on its folder, if it has one."""

    def __init__(self, analysis: Analysis, manifest: dict[str, Any], how: Execution) -> None:
        self.analysis, self.manifest, self.how, self.memory = analysis, manifest, how, analysis.memory()
        self.store = Store(how.out) if how.out is not None else None
        # Where fits go as they finish, and the manifest of what the folder held.
        self._fit_store = self.store
        self._earlier: dict[str, Any] = {}
        if not how.scheduler:
            self.memory.check()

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
            elif self._fit_store.holds(identity):
                # Its fits of levels that this run lacks move in too, so what defined them must stay on record.
                self.manifest["identity"] = self._fit_store.manifest()["identity"] | identity
            self._fit_store.write_manifest(self.manifest)
            yield {}

    def with_finished_methods(self, earlier: dict[str, Any]) -> Plan:
        """The plan, with the other methods that an earlier run finished for all of it: they stay in the tables."""
        plan, methods = self.analysis.plan, list(self.analysis.plan.methods)
        for method in earlier.get("plan", {}).get("methods", ()):
            if (
                method not in methods
                and self.store
                and all(map(self.store.has_fit, replace(plan, methods=[method]).fits))
            ):
                methods.append(method)
        return replace(plan, methods=methods)

    def fits(self, keys: list[Key]) -> dict[Key, xr.DataTree]:
        """Read the fits that are stored whole, and make the others. One that failed outright is tried again."""
        store, trees = self._fit_store, {}
        for key in keys:
            with suppress(InputError):
                if store and (tree := store.read_fit(key)).children:
                    trees[key] = tree
        self.how.advance(f"Fitted {len(trees)} of {len(keys)}", len(trees), len(keys))
        tasks = self.analysis.batches([key for key in keys if key not in trees])
        with closing(self._execute(tasks)) as results:
            for finished in results:
                for key, tree, content in finished:
                    if store and content:
                        store.write_fit(key, content)
                    trees[key] = tree
                self.how.advance(f"Fitted {len(trees)} of {len(keys)}", len(trees), len(keys))
        return trees

    def _execute(self, tasks: list[list[Key]]) -> Generator[list[Finished]]:
        how, job = self.how, Job(self.analysis, self.analysis.curves, self.how.seed, stored=self.store is not None)
        workers = how.workers or (1 if self.analysis.is_small else self.memory.workers())
        fitting_tasks = sum(task[0].target is not Target.FACTS for task in tasks)
        if how.scheduler and tasks:
            yield from executors.on_dask(perform, job, tasks, how.scheduler)
        elif workers > 1 and fitting_tasks > 1:
            yield from executors.in_workers(perform, job, tasks, min(workers, len(tasks)))
        else:
            try:
                yield from (perform(job, task, how.workers or cpu_count()) for task in tasks)
            finally:
                release()

    def finish(self, study: Study, tables: dict[str, pd.DataFrame]) -> None:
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
        name = next(name for name in names if store.is_as_written(name, earlier) or not (store.folder / name).exists())
        note = "# Simulated data.\n" if study.report.simulated else ""
        store.write_recorded(name, (note + tomli_w.dumps(study.as_tables())).encode(), self.manifest)
        for name, table in tables.items():
            store.write_table(name, table)
        store.write_manifest(self.manifest | {"complete": True})


def _reference(manifest: dict[str, Any]) -> object:
    """The reference specification, to which plausible values belong."""
    if "plan" not in manifest:
        return None
    reference = Plan.stored(manifest["plan"]).reference
    return reference.model_levels(), reference.variant
