"""Running a multiverse."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import groupby
from typing import Any

from bayesirt.likelihood.threads import using_threads
from bayesirt.model.checks import check_study
from bayesirt.model.scale import PointScale
from bayesirt.multiverse.execution import Execution, Run, base_manifest, labelled_if_simulated, slimmed, with_unscalable
from bayesirt.multiverse.memory import demand
from bayesirt.multiverse.plan import Plan
from bayesirt.multiverse.results import Results
from bayesirt.multiverse.store import FACTS, Key
from bayesirt.multiverse.tables import TABLES, tidy_tables
from bayesirt.multiverse.tasks import Job, perform
from bayesirt.spec.curves import BUILT_IN, CURVES
from bayesirt.spec.options import methods_named
from bayesirt.spec.study import Study

# Below this many students x fits, ML is over before worker processes have started.
SMALL_ML = 1_500_000


def run_multiverse(study: Study, methods: Sequence[str], how: Execution) -> Results:
    methods = methods_named(methods)
    parts, left_out = check_study(study)
    options, models = study.options, study.multiverse.model
    parts = {part: slimmed(data, study, options.covariates) for part, data in parts.items()}
    plan = Plan(methods, list(parts), study.multiverse.levels, study.weights)
    manifest = base_manifest(study, how.seed, options.covariates, options.model_dump(), models)
    manifest["identity"]["kind of analysis"] = "multiverse"
    manifest |= {"kind": "multiverse", "tables": list(TABLES), "plan": asdict(plan)}
    everywhere = any(spec.dif_everywhere for spec in study.multiverse)
    need = demand(
        parts.values(), bayesian=methods != ["ml"], dif_everywhere=everywhere, fits=len(study.multiverse) * len(methods)
    )
    run = Run(study, manifest, how, need)
    with run.in_folder() as earlier:
        methods += run.finished_methods(earlier, methods, lambda method: replace(plan, methods=[method]).fits)
        job = Job(
            parts,
            options,
            how.seed,
            {name: CURVES[name] for name in models if name not in BUILT_IN},
            stored=run.store is not None,
        )
        keys = [*plan.fits, *map(plan.facts, parts)]
        small = methods == ["ml"] and len(plan.specs) * study.data.dataset.sizes["student"] < SMALL_ML
        fits = run.fits(keys, perform, job, _batches, small=small)
        with using_threads(1):
            tables = tidy_tables(plan, fits)
        tables["diagnostics"] = with_unscalable(tables["diagnostics"], left_out)
        tables = labelled_if_simulated(tables, study)
        scales = {" ".join(part).strip(): PointScale.of(data, options).label for part, data in parts.items()}
        manifest |= {"plan": asdict(plan), "scales": scales}
        run.finish(tables)
    return Results(json.loads(json.dumps(manifest)), run.store, tables, fits)


def _batches(keys: list[Key]) -> list[list[Key]]:
    """NUTS first, being slowest; then by version of the data. ML fits that share a calibration go together."""

    def order(key: Key) -> tuple[Any, ...]:
        alone = "" if key.method == "ml" else key.spec.dif
        return key.method != "nuts", key.part, key.method != FACTS, key.spec.version, key.method, alone, key.spec.model

    return [list(batch) for _, batch in groupby(sorted(keys, key=order), order)]
