"""What the results of every run can do, in memory or from a folder."""

import html
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd
import xarray as xr

from bayesirt.data.assessment import Part
from bayesirt.data.columns import find
from bayesirt.errors import FitError, InputError, listing, unknown
from bayesirt.pooling.pool import Pool
from bayesirt.runs.keys import Key
from bayesirt.runs.plan import Plan, Question
from bayesirt.runs.store import Store
from bayesirt.spec.specification import Spec, Target


class RunResults:
    """A manifest, tidy tables and fits. Whatever is not in memory is read from the folder when asked for."""

    MAIN_TABLE: ClassVar[str]

    def __init__(
        self,
        manifest: dict[str, Any],
        store: Store | None,
        tables: dict[str, pd.DataFrame] | None = None,
        fits: dict[Key, xr.DataTree] | None = None,
    ) -> None:
        self.manifest, self.store, self._tables, self._fits = manifest, store, tables or {}, fits or {}

    @cached_property
    def plan(self) -> Plan:
        """The run's methods, parts, levels and specifications."""
        return Plan.stored(self.manifest["plan"])

    @property
    def folder(self) -> Path | None:
        """Where the results are stored, if they are."""
        return self.store.folder if self.store else None

    @property
    def simulated(self) -> bool:
        """Whether the study says that its data are."""
        return self.manifest["report"]["simulated"]

    @property
    def table_names(self) -> list[str]:
        """What `table` takes."""
        return self.manifest["tables"]

    def table(self, name: str) -> pd.DataFrame:
        """Any of `table_names`."""
        name = find(name, self.table_names, "table")
        if name not in self._tables and self.store:
            self._tables[name] = self.store.read_table(name)
        return self._tables[name].copy()

    def variance_components(self) -> pd.DataFrame:
        """How much each factor, and each pair of factors, moves the figures: raw, and net of chance."""
        return self.table("variance_components")

    def diagnostics(self) -> pd.DataFrame:
        """A row for every fit, converged or not: R-hat, ESS, divergences, optimiser convergence and notes."""
        return self.table("diagnostics")

    def failures(self) -> pd.DataFrame:
        """The fits that failed or did not converge. They are in no other table, and in no pool."""
        table = self.diagnostics()
        return table[~table["converged"]].dropna(axis="columns", how="all")

    def _repr_html_(self) -> str:
        table = self.table(self.MAIN_TABLE).to_html(index=False, float_format="{:.1f}".format, max_rows=12)
        return f"<pre>{html.escape(repr(self))}</pre>{table}"

    def _part(self, domain: str | None, cycle: str | int | None = None) -> Part:
        parts = list(self.plan.parts)
        for kind, name in (("domain", domain), ("cycle", cycle)):
            known = {getattr(part, kind) for part in parts}
            if name and any(known):
                parts = [part for part in parts if getattr(part, kind) == find(str(name), known, kind)]
        if len(parts) > 1:
            kinds = "domain" if self.plan.kind == "trend" else "domain and cycle"
            raise InputError(f"Name the {kinds}, one of: {listing(' '.join(part).strip() for part in parts)}.")
        return parts[0]

    def _method(self, method: str | None) -> str:
        return find(method or self.plan.methods[0], self.plan.methods, "method of this run")

    def _tree(self, key: Key) -> xr.DataTree:
        if key not in self._fits and self.store:
            self._fits[key] = self.store.read_fit(key)
        return self._fits[key]

    def _fit(self, spec: Spec | None, method: str | None, part: Part, target: Target = Target.FIGURES) -> xr.DataTree:
        """A factor that the specification does not name is at the run's reference level."""
        plan, levels = self.plan, {}
        for factor, level in spec.levels.items() if spec else ():
            if factor in plan.reference.user_levels:
                levels[factor] = find(level, plan.levels[factor], f"level of '{factor}'")
            elif spec and factor in spec.user_levels:
                raise unknown("factor of this run", factor, plan.levels)
            elif factor in plan.levels or level != plan.reference.BUILT_IN[factor].default:
                levels[factor] = level
        wanted = type(plan.reference).of(plan.reference.levels | levels, plan.defaults)
        key = Key(method or self._method(None), part, wanted, target)
        if key not in plan.fits:
            raise InputError(f"This run has no fit ({key.label}). Its methods are {listing(plan.methods)}.")
        tree = self._tree(key).copy()
        if not tree.attrs["converged"]:
            raise FitError(f"The fit ({key.label}) failed: {tree.attrs['faults']}", tree)
        return tree

    def _pool(self, question: Question, method: str | None, part: Part) -> Pool:
        pooled = self.plan.pooled(question, self._method(method), part, self._tree)
        if pooled is None:
            raise FitError("No fit converged, so there is nothing to pool. See failures().")
        return pooled.pool
