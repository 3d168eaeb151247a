"""Running a trend study, and its results."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesirt.data.assessment import Assessment, Part
from bayesirt.data.columns import find
from bayesirt.errors import FitError, InputError, listing
from bayesirt.likelihood.threads import using_threads
from bayesirt.model.priors import resolve_priors
from bayesirt.model.regression import read_variables
from bayesirt.model.scale import PointScale
from bayesirt.multiverse.results import Stored
from bayesirt.multiverse.runner import Execution, Run, base_manifest, labelled_if_simulated, slimmed
from bayesirt.multiverse.store import Key
from bayesirt.spec.options import methods_named
from bayesirt.spec.study import Study
from bayesirt.spec.trend import NAMED_TRENDS, TREND_LEVELS, TrendSpec
from bayesirt.trend.panel import Panel, special_booklets
from bayesirt.trend.plan import TrendPlan
from bayesirt.trend.tables import TABLES, trend_tables
from bayesirt.trend.tasks import TrendJob, perform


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

    def pooled(self, method: str | None = None, *, domain: str | None = None) -> xr.DataTree:
        """The mixture over the trend multiverse, link error included."""
        pool = self.plan.pool(*self._where(method, domain), self._tree)
        if pool is None:
            raise FitError("No fit converged, so there is nothing to pool. See failures().")
        tree = pool.tree()
        # Covariates' parts belong to the conditional cells alone.
        return tree.isel(figure=np.flatnonzero(tree["summary"].to_dataset()["trend"][0].notnull().any("country")))

    def trends(self) -> pd.DataFrame:
        """The named trends in the mean."""
        return self.table("trends")

    def estimates(self) -> pd.DataFrame:
        """Every cell of the multiverse, with trends in SDs and gaps and the smoothed trend."""
        return self.table("trend_estimates")

    def summary(self) -> pd.DataFrame:
        """Each trend pooled over the multiverse."""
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


def trend_domains(study: Study) -> tuple[dict[Part, Assessment], list[str]]:
    """Each domain that can have a trend, checked, and notes on what is left out."""
    data, settings = study.data, study.trend
    if len(data.cycles) < 2:
        raise InputError("A trend needs two cycles or more: name a 'cycle' column, or give [data.cycles].")
    if study.options.fixed_items:
        raise InputError("Trends calibrate their own items, so 'fixed_items' cannot go with them.")
    resolve_priors(study.options.priors, settings.model)
    domains, notes = {}, []
    for name in data.domains:
        own, where = data.select(domain=name), f" in {name}" if name else ""
        if len(own.cycles) < 2:
            notes.append(f"{name} was given in one cycle only, so it has no trend.")
            continue
        cycles = pd.Series(own.cycle_index).groupby(own.dataset["country"].values).nunique()
        if cycles.max() < 2:
            raise InputError(
                f"No country is in more than one cycle{where}. Check that the cycles name countries alike."
            )
        if cycles.min() < 2:
            notes.append(f"Left out{where}, being in one cycle only: {listing(cycles.index[cycles < 2])}.")
            own = own.select(countries=cycles.index[cycles > 1])
        if own.is_adaptive and "link" in settings.items:
            raise InputError(
                f"items = 'link' cannot be used with an adaptive test{where}: "
                "dropping the answers that routed a student biases the rest."
            )
        for variable in read_variables(own, settings.covariates, own.settings.groups):
            known = pd.Series(variable.values).replace("", None).notna().groupby(own.dataset["cycle"].values).any()
            if not known.all():
                raise InputError(
                    f"'{variable.name}' is empty in the cycle {listing(known.index[~known])}{where}, so no trend can use it."
                )
        Panel.of(own, settings).check_links()
        PointScale.of(own.select(cycle=own.cycles[0]), study.options)
        if len(own.countries) == 1:
            notes.append(
                "With one country, international parameters are national ones: 'original' is no independent check."
            )
        domains[Part(name if len(data.domains) > 1 else "")] = slimmed(own, study, settings.covariates)
    if not domains:
        raise InputError("No domain was given in more than one cycle.")
    return domains, list(dict.fromkeys(notes))


def run_trends(study: Study, methods: Sequence[str], how: Execution) -> TrendResults:
    methods, settings = methods_named(methods), study.trend
    domains, notes = trend_domains(study)
    trends = [
        name
        for name, spec in NAMED_TRENDS.items()
        if (settings.covariates or spec.adjustment == "marginal")
        and (settings.hierarchical or spec.parameters != "hierarchical")
    ]
    pooled = list(settings.multiverse()) or [
        NAMED_TRENDS[name] for name in ("marginal", "original", "conditional") if name in trends
    ]
    plan = TrendPlan(
        methods, [part.domain for part in domains], [len(own.countries) > 1 for own in domains.values()], trends, pooled
    )
    shared = settings.model_dump(exclude={*TREND_LEVELS, "hierarchical"}) | study.options.model_dump(
        exclude={"covariates", "calibration_sample"}
    )
    booklets = [special_booklets(study.data), [own.is_adaptive for own in domains.values()]]
    manifest = base_manifest(study, how.seed, settings.covariates, shared | {"booklets": booklets}, ())
    manifest["identity"]["kind of analysis"] = "trend"
    manifest |= {
        "kind": "trend",
        "tables": list(TABLES),
        "plan": asdict(plan),
        "data": [*manifest["data"], *notes],
        "settings": shared,
    }
    run = Run(study, manifest, how)
    with run as earlier:
        methods += run.finished_methods(earlier, methods, lambda method: replace(plan, methods=[method]).fits)
        everybody = study.data.select(countries=sorted({name for own in domains.values() for name in own.countries}))
        job = TrendJob(
            slimmed(everybody, study, settings.covariates),
            domains,
            settings,
            study.options,
            how.seed,
            run.store is not None,
        )
        joint = job.joint

        def order(key: Key) -> tuple[Any, ...]:
            hierarchical = key.spec.parameters == "hierarchical"
            part = Part() if joint and key.method == "ml" else key.part
            return not hierarchical, key.method != "nuts", key.method != "ml", key.method, key.spec.scaling.label, part

        keys = [*plan.fits, *map(plan.facts, plan.domains)]
        small = methods == ["ml"] and study.data.dataset.sizes["student"] * len(pooled) < 20_000
        fits = run.fits(
            keys,
            perform,
            job,
            lambda own: [list(batch) for _, batch in groupby(sorted(own, key=order), order)],
            small=small,
        )
        with using_threads(1):
            tables = labelled_if_simulated(trend_tables(plan, fits), study)
        manifest |= {
            "plan": asdict(plan),
            "scales": {key.part.domain: fits[key].attrs["scale"] for key in plan.fits if "scale" in fits[key].attrs},
        }
        run.finish(tables)
    return TrendResults(json.loads(json.dumps(manifest)), run.store, tables, fits)
