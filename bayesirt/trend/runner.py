"""Running a trend study."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import groupby
from typing import Any

from bayesirt.data.assessment import Part
from bayesirt.likelihood.threads import using_threads
from bayesirt.multiverse.execution import Execution, Run, base_manifest, labelled_if_simulated, slimmed, with_unscalable
from bayesirt.multiverse.memory import demand
from bayesirt.multiverse.store import Key
from bayesirt.spec.options import methods_named
from bayesirt.spec.study import Study
from bayesirt.spec.trend import NAMED_TRENDS, TREND_LEVELS
from bayesirt.trend.checks import trend_domains
from bayesirt.trend.panel import special_booklets
from bayesirt.trend.plan import TrendPlan
from bayesirt.trend.results import TrendResults
from bayesirt.trend.tables import TABLES, trend_tables
from bayesirt.trend.tasks import TrendJob, perform


def run_trends(study: Study, methods: Sequence[str], how: Execution) -> TrendResults:
    methods, settings = methods_named(methods), study.trend
    domains, notes, left_out = trend_domains(study)
    domains = {part: slimmed(own, study, settings.covariates) for part, own in domains.items()}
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
    manifest = base_manifest(
        study, how.seed, settings.covariates, shared | {"booklets": booklets, "cycles": study.data.cycles}, ()
    )
    manifest["identity"]["kind of analysis"] = "trend"
    manifest |= {
        "kind": "trend",
        "tables": list(TABLES),
        "plan": asdict(plan),
        "data": [*manifest["data"], *notes],
        "settings": shared,
    }
    # A task can hold every domain's national calibrations at once.
    run = Run(study, manifest, how, demand([study.data], bayesian=False, dif_everywhere=False))
    with run.in_folder() as earlier:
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
            tables = trend_tables(plan, fits)
        tables["diagnostics"] = with_unscalable(tables["diagnostics"], left_out)
        tables = labelled_if_simulated(tables, study)
        manifest |= {
            "plan": asdict(plan),
            "scales": {key.part.domain: fits[key].attrs["scale"] for key in plan.fits if "scale" in fits[key].attrs},
        }
        run.finish(tables)
    return TrendResults(json.loads(json.dumps(manifest)), run.store, tables, fits)
