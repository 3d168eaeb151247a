"""`Results`: the fits and tables of a run, in memory or in a folder."""

import html
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from bayesirt.data.assessment import Part
from bayesirt.data.columns import find
from bayesirt.errors import FitError, InputError, listing
from bayesirt.multiverse import comparisons
from bayesirt.multiverse.plan import Plan
from bayesirt.multiverse.pool import Pool
from bayesirt.multiverse.store import Key, Store
from bayesirt.spec.factors import Spec


class Stored:
    """A manifest and tidy tables. Whatever is not in memory is read from the folder when asked for."""

    def __init__(
        self,
        manifest: dict[str, Any],
        store: Store | None,
        tables: dict[str, pd.DataFrame] | None = None,
        fits: dict[Key, xr.DataTree] | None = None,
    ) -> None:
        self.manifest, self.store, self._tables, self._fits = manifest, store, tables or {}, fits or {}

    @property
    def folder(self) -> Path | None:
        return self.store.folder if self.store else None

    @property
    def simulated(self) -> bool:
        return self.manifest["report"]["simulated"]

    @property
    def table_names(self) -> list[str]:
        return self.manifest["tables"]

    def table(self, name: str) -> pd.DataFrame:
        """Any of `table_names`."""
        name = find(name, self.table_names, "table")
        if name not in self._tables and self.store:
            self._tables[name] = self.store.read_table(name)
        return self._tables[name].copy()

    def diagnostics(self) -> pd.DataFrame:
        """A row for every fit, converged or not: R-hat, ESS, divergences, optimiser convergence and notes."""
        return self.table("diagnostics")

    def failures(self) -> pd.DataFrame:
        """The fits that failed or did not converge. They are in no other table, and in no pool."""
        table = self.diagnostics()
        return table[~table["converged"]].dropna(axis="columns", how="all")

    def _repr_html_(self) -> str:
        main = self.table("summary" if "summary" in self.table_names else "trends")
        return f"<pre>{html.escape(repr(self))}</pre>{main.to_html(index=False, float_format='{:.1f}'.format, max_rows=12)}"

    def _tree(self, key: Key) -> xr.DataTree:
        if key not in self._fits and self.store:
            self._fits[key] = self.store.read_fit(key)
        return self._fits[key]

    def _converged(self, key: Key) -> xr.DataTree:
        tree = self._tree(key).copy()
        if not tree.attrs["converged"]:
            raise FitError(f"The fit ({key.label}) failed: {tree.attrs['faults']}", tree)
        return tree


class Results(Stored):
    """A multiverse's results. `domain` and `cycle` need naming only where the data have several."""

    @property
    def plan(self) -> Plan:
        return Plan.stored(self.manifest["plan"])

    def _part(self, domain: str | None, cycle: str | int | None) -> Part:
        parts = list(self.plan.parts)
        for kind, name in (("domain", domain), ("cycle", cycle)):
            if name and any(known := {getattr(part, kind) for part in parts}):
                parts = [part for part in parts if getattr(part, kind) == find(str(name), known, kind)]
        if len(parts) > 1:
            raise InputError(f"Name the domain and cycle, one of: {listing(' '.join(part).strip() for part in parts)}.")
        return parts[0]

    def _method(self, method: str | None) -> str:
        return find(method or self.plan.methods[0], self.plan.methods, "method of this run")

    def fit(
        self,
        spec: Spec | None = None,
        method: str | None = None,
        *,
        domain: str | None = None,
        cycle: str | int | None = None,
    ) -> xr.DataTree:
        """One fit; by default the reference specification's, by the run's first method."""
        # A specification that names no calibration means the run's.
        spec = Spec.stored(self.plan.reference.levels | (spec.levels if spec else {}))
        key = Key(method or self._method(None), self._part(domain, cycle), spec)
        if key not in self.plan.fits:
            raise InputError(f"This run has no fit ({key.label}). Its methods are {listing(self.plan.methods)}.")
        return self._converged(key)

    def _pool(self, method: str | None, domain: str | None, cycle: str | int | None) -> Pool:
        pool = self.plan.pool(self._method(method), self._part(domain, cycle), self._tree)
        if pool is None:
            raise FitError("No fit converged, so there is nothing to pool. See failures().")
        return pool

    def pooled(
        self, method: str | None = None, *, domain: str | None = None, cycle: str | int | None = None
    ) -> xr.DataTree:
        """The mixture of the converged specifications' posteriors."""
        return self._pool(method, domain, cycle).tree()

    def estimates(self) -> pd.DataFrame:
        """Every specification's means and SDs."""
        return self.table("estimates")

    def summary(self) -> pd.DataFrame:
        """Each country's reference and composite figures, with sampling, model, link and total error."""
        return self.table("summary")

    def variance_components(self) -> pd.DataFrame:
        """How much each factor moves the figures, raw and net of chance."""
        return self.table("variance_components")

    def compare(self) -> pd.DataFrame:
        """Bayesian against ML. `concurrent_part` is the share of the difference due to one step against two."""
        return self.table("compare")

    def ranks(self) -> pd.DataFrame:
        return self.table("ranks")

    def differences(self) -> pd.DataFrame:
        return self.table("differences")

    def groups(self) -> pd.DataFrame:
        return self.table("groups")

    def percentiles(
        self, levels: Sequence[float] = (5, 10, 25, 75, 90, 95), method: str | None = None, **part: Any
    ) -> pd.DataFrame:
        return comparisons.percentiles(self._pool(method, part.get("domain"), part.get("cycle")), levels)

    def shares_above(self, cuts: Sequence[float], method: str | None = None, **part: Any) -> pd.DataFrame:
        return comparisons.shares_above(self._pool(method, part.get("domain"), part.get("cycle")), cuts)

    def __repr__(self) -> str:
        plan = self.plan
        return (
            f"Results{' on simulated data' if self.simulated else ''}: {len(plan.specs)} specification(s) by "
            f"{listing(plan.methods)}, {len(plan.parts)} part(s), {len(self.failures())} failed fit(s)\n"
            f"Tables: {listing(self.table_names, 20)}"
        )
