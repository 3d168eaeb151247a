"""`TrendResults`: the fits and tables of a trend run."""

import numpy as np
import pandas as pd
import xarray as xr

from bayesirt.data.columns import find
from bayesirt.errors import listing
from bayesirt.estimands.trend_labels import TrendPart
from bayesirt.pooling.pooled_tree import pooled_tree
from bayesirt.runs.results import RunResults
from bayesirt.spec.specification import Target, TrendSpec
from bayesirt.spec.trend import NAMED_TRENDS


class TrendResults(RunResults):
    """A trend study's results, from `run_trends` or `open_results`.

    Where a method takes `method`, it is by default the run's first. `domain` needs naming only where the data have several.

    Examples
    --------
    The data are simulated.

    >>> import bayesirt as bi
    >>> data = bi.simulate_pisa2000_2003(students=2400, countries=2, domains=["reading"]).assessment()
    >>> results = bi.run_trends(bi.Study(data), ["ml"])
    >>> results.trends()["trend"].unique().tolist()
    ['original', 'marginal']
    >>> results.fit("marginal")["summary"]["figure"].values.tolist()
    ['mean, 2000 to 2003']
    """

    MAIN_TABLE = "trends"

    def fit(
        self,
        trend: str | TrendSpec = "marginal",
        method: str | None = None,
        *,
        domain: str | None = None,
        spreads: bool = False,
    ) -> xr.DataTree:
        """One fit, by a trend's name or its levels. Its variable `trend` is in points.

        With `spreads` it is the fit of the trends in SDs and gaps under the same item parameters.
        """
        spec = NAMED_TRENDS[find(trend, NAMED_TRENDS, "trend")] if isinstance(trend, str) else trend
        if spreads:
            return self._fit(spec.replace(adjustment="marginal"), method, self._part(domain), Target.SPREADS)
        return self._fit(spec, method, self._part(domain))

    def pooled(
        self, method: str | None = None, *, domain: str | None = None, adjustment: str | None = None
    ) -> xr.DataTree:
        """The mixture over the trend multiverse, link error included, of the `marginal` (default) or `conditional` cells."""
        questions = {
            question.specs[0].adjustment: question
            for question in self.plan.questions
            if question.target is Target.FIGURES
        }
        adjustment = find(adjustment or next(iter(questions)), questions, "adjustment of this run")
        tree = pooled_tree(self._pool(questions[adjustment], method, self._part(domain)))
        return tree.isel(figure=np.flatnonzero(tree["summary"]["figure_part"].values == TrendPart.TREND))

    def trends(self) -> pd.DataFrame:
        """The named trends in the mean."""
        return self.table("trends")

    def estimates(self) -> pd.DataFrame:
        """Every cell of the multiverse, with trends in SDs and gaps and the smoothed trend."""
        return self.table("trend_estimates")

    def summary(self, adjustment: str | None = None) -> pd.DataFrame:
        """Each trend pooled over the multiverse. Of a run with both, the `marginal` (default) or `conditional` cells."""
        table = self.table("trend_summary")
        # Folders of 0.2.0 have one pool of both.
        adjustments = self.plan.levels["adjustment"] if "adjustment" in table else ()
        if adjustment is None and len(adjustments) < 2:
            return table
        adjustment = find(adjustment or "marginal", adjustments, "adjustment of this run")
        return table[table["adjustment"] == adjustment].reset_index(drop=True)

    def link_correlations(self) -> pd.DataFrame:
        """Over countries, the correlation of the link items' relative difficulty with original less marginal."""
        table, keys = self.table("link_difficulty"), ["method", "domain", "from", "to"]
        if "original_less_marginal" not in table or table["country"].nunique() < 3:
            return pd.DataFrame(columns=[*keys, "original_less_marginal", "original_less_marginal_z"])
        columns = ["relative_difficulty", "original_less_marginal", "original_less_marginal_z"]
        correlations = table.groupby(keys)[columns].corr()
        return correlations.xs("relative_difficulty", level=-1).drop(columns="relative_difficulty").reset_index()

    def __repr__(self) -> str:
        plan, trends = self.plan, listing(dict.fromkeys(self.trends().get("trend", ()))) or "none"
        return (
            f"Trends{' on simulated data' if self.simulated else ''}: {trends} by {listing(plan.methods)}, "
            f"{len(plan.parts)} domain(s), {len(self.failures())} failed fit(s)\nTables: {listing(self.table_names, 20)}"
        )
