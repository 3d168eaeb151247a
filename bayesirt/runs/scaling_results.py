"""`Results`: the fits and tables of a multiverse of scalings."""

from collections.abc import Sequence

import pandas as pd
import xarray as xr

from bayesirt.errors import listing
from bayesirt.pooling import comparisons
from bayesirt.pooling.pool import Pool
from bayesirt.pooling.pooled_tree import pooled_tree
from bayesirt.runs.results import RunResults
from bayesirt.spec.specification import Spec


class Results(RunResults):
    """A multiverse's results, from `run` or `open_results`.

    Where a method takes `method`, it is by default the run's first. `domain` and `cycle` need naming only where the data
    have several.

    Examples
    --------
    The data are simulated.

    >>> import bayesirt as bi
    >>> data = bi.simulate_pisa2018(students=900, countries=3).assessment()
    >>> results = bi.run(bi.Study(data, bi.Multiverse(model=["2PL", "1PL"], dif="none")), ["ml"])
    >>> results.summary()["n_specs"].tolist()
    [2, 2, 2, 2, 2, 2]
    >>> results.fit(bi.Spec(model="1PL", dif="none")).attrs["model"]
    '1PL'
    """

    MAIN_TABLE = "summary"

    def fit(
        self,
        spec: Spec | None = None,
        method: str | None = None,
        *,
        domain: str | None = None,
        cycle: str | int | None = None,
    ) -> xr.DataTree:
        """One fit; by default the reference's. Name a user's levels as in `Spec(factors={"credit": "top-only"})`."""
        return self._fit(spec, method, self._part(domain, cycle))

    def _whole_pool(self, method: str | None, domain: str | None, cycle: str | int | None) -> Pool:
        return self._pool(self.plan.questions[0], method, self._part(domain, cycle))

    def pooled(
        self, method: str | None = None, *, domain: str | None = None, cycle: str | int | None = None
    ) -> xr.DataTree:
        """The mixture of the converged specifications' posteriors."""
        return pooled_tree(self._whole_pool(method, domain, cycle))

    def estimates(self) -> pd.DataFrame:
        """Every specification's means and SDs."""
        return self.table("estimates")

    def summary(self) -> pd.DataFrame:
        """Each country's reference and composite figures, with sampling, model, link and total error."""
        return self.table("summary")

    def compare(self) -> pd.DataFrame:
        """Bayesian against ML. `concurrent_part` is the share of the difference due to one step against two."""
        return self.table("compare")

    def ranks(self) -> pd.DataFrame:
        """Each country's rank, with its range over specifications and its 95% intervals."""
        return self.table("ranks")

    def differences(self) -> pd.DataFrame:
        """Every pair of countries, with the probability that one is above the other."""
        return self.table("differences")

    def groups(self) -> pd.DataFrame:
        """Subgroups' means and SDs, and the gaps between them."""
        return self.table("groups")

    def percentiles(
        self,
        levels: Sequence[float] = (5, 10, 25, 75, 90, 95),
        method: str | None = None,
        *,
        domain: str | None = None,
        cycle: str | int | None = None,
    ) -> pd.DataFrame:
        """Percentiles of each country's ability, taken as normal, from the pooled posterior."""
        return comparisons.percentiles(self._whole_pool(method, domain, cycle), levels)

    def shares_above(
        self,
        cuts: Sequence[float],
        method: str | None = None,
        *,
        domain: str | None = None,
        cycle: str | int | None = None,
    ) -> pd.DataFrame:
        """Each country's share of students above cut scores in points, likewise."""
        return comparisons.shares_above(self._whole_pool(method, domain, cycle), cuts)

    def __repr__(self) -> str:
        plan = self.plan
        return (
            f"Results{' on simulated data' if self.simulated else ''}: {len(plan.specs)} specification(s) by "
            f"{listing(plan.methods)}, {len(plan.parts)} part(s), {len(self.failures())} failed fit(s)\n"
            f"Tables: {listing(self.table_names, 20)}"
        )
