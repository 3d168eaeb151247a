"""`TrendResults`: the fits and tables of a trend run."""

import numpy as np
import pandas as pd
import xarray as xr

from bayesirt.data.assessment import Part
from bayesirt.data.columns import find
from bayesirt.errors import FitError, InputError, listing
from bayesirt.multiverse.results import Stored
from bayesirt.multiverse.store import Key
from bayesirt.spec.trend import NAMED_TRENDS, TrendSpec
from bayesirt.trend.labels import MISSING, OBSERVED
from bayesirt.trend.plan import TrendPlan


class TrendResults(Stored):
    """A trend study's results. `domain` needs naming only where the data have several."""

    @property
    def plan(self) -> TrendPlan:
        return TrendPlan.stored(self.manifest["plan"])

    def _where(self, method: str | None, domain: str | None) -> tuple[str, str]:
        plan = self.plan
        if len(plan.domains) > 1 and not domain:
            raise InputError(f"Name the domain, one of: {listing(plan.domains)}.")
        domain = find(domain, plan.domains, "domain") if domain and any(plan.domains) else plan.domains[0]
        return find(method or plan.methods[0], plan.methods, "method of this run"), domain

    def fit(
        self, trend: str | TrendSpec = "marginal", method: str | None = None, *, domain: str | None = None
    ) -> xr.DataTree:
        """One fit, by a trend's name or a cell of the multiverse. Its `trend` variable is in points."""
        method, domain = self._where(method, domain)
        key = Key(
            method, Part(domain), NAMED_TRENDS[find(trend, NAMED_TRENDS, "trend")] if isinstance(trend, str) else trend
        )
        if key not in self.plan.fits:
            raise InputError(f"This run has no fit ({key.label}).")
        return self._converged(key)

    def pooled(
        self, method: str | None = None, *, domain: str | None = None, adjustment: str | None = None
    ) -> xr.DataTree:
        """The mixture over the trend multiverse, link error included, of the `marginal` (default) or `conditional` cells."""
        adjustments = self.plan.adjustments
        adjustment = find(adjustment or adjustments[0], adjustments, "adjustment of this run")
        pool = self.plan.pool(*self._where(method, domain), adjustment, self._tree)
        if pool is None:
            raise FitError("No fit converged, so there is nothing to pool. See failures().")
        tree = pool.tree()
        # Covariates' parts are no trends.
        return tree.isel(figure=np.flatnonzero(~tree.dataset.indexes["figure"].str.startswith((OBSERVED, MISSING))))

    def trends(self) -> pd.DataFrame:
        """The named trends in the mean."""
        return self.table("trends")

    def estimates(self) -> pd.DataFrame:
        """Every cell of the multiverse, with trends in SDs and gaps and the smoothed trend."""
        return self.table("trend_estimates")

    def summary(self) -> pd.DataFrame:
        """Each trend pooled over the multiverse, marginal and conditional ones apart."""
        return self.table("trend_summary")

    def link_correlations(self) -> pd.DataFrame:
        """Over countries, the correlation of the link items' relative difficulty with original less marginal."""
        table, keys = self.table("link_difficulty"), ["method", "domain", "from", "to"]
        if "original_less_marginal" not in table or table["country"].nunique() < 3:
            return pd.DataFrame(columns=[*keys, "original_less_marginal", "original_less_marginal_z"])
        correlations = table.groupby(keys)[
            ["relative_difficulty", "original_less_marginal", "original_less_marginal_z"]
        ].corr()
        return correlations.xs("relative_difficulty", level=-1).drop(columns="relative_difficulty").reset_index()

    def __repr__(self) -> str:
        plan, trends = self.plan, listing(dict.fromkeys(self.trends().get("trend", ()))) or "none"
        return (
            f"Trends{' on simulated data' if self.simulated else ''}: {trends} by {listing(plan.methods)}, "
            f"{len(plan.domains)} domain(s), {len(self.failures())} failed fit(s)\nTables: {listing(self.table_names, 20)}"
        )
