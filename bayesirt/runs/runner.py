"""Running an analysis, of scalings or of trends, from its study to its results."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from importlib.metadata import version
from typing import Any

from bayesirt.data.assessment import Part
from bayesirt.likelihood.logits import curve_fingerprint
from bayesirt.likelihood.threads import using_threads
from bayesirt.runs.analysis import Analysis, Fits
from bayesirt.runs.execution import Execution, Run
from bayesirt.runs.keys import Key
from bayesirt.runs.plan import Plan
from bayesirt.runs.results import RunResults
from bayesirt.runs.store import FORMAT_VERSION
from bayesirt.runs.tables import tidy_tables
from bayesirt.spec.options import methods_named
from bayesirt.spec.specification import in_one_line
from bayesirt.spec.study import Study

PACKAGES = ("bayesirt", "pymc", "pytensor", "nutpie", "arviz", "numba", "numpy", "scipy", "pandas", "xarray")


def run_analysis[R: RunResults](
    kind: type[Analysis], results: type[R], study: Study, methods: Sequence[str], how: Execution
) -> R:
    analysis = kind.of(study, methods_named(methods))
    manifest = _manifest(analysis, study, how.seed)
    run = Run(analysis, manifest, how)
    with run.in_folder() as earlier:
        plan = run.with_finished_methods(earlier)
        fits = run.fits([*plan.fits, *map(plan.facts, plan.parts)])
        with using_threads(1):
            tables = tidy_tables(replace(analysis, plan=plan), fits)
        if study.report.simulated:
            tables = {name: table.assign(data="simulated") for name, table in tables.items()}
        manifest |= {"plan": asdict(plan), "scales": _scales(plan, fits)}
        run.finish(study, tables)
    return results(json.loads(json.dumps(manifest)), run.store, tables, fits)


def _manifest(analysis: Analysis, study: Study, seed: int) -> dict[str, Any]:
    """Stored fits are reused only if `identity` is unchanged."""
    identity = analysis.prepared.identity | {
        "seed": seed,
        "version of bayesirt": version("bayesirt"),
        "results format": FORMAT_VERSION,
        "kind of analysis": analysis.plan.kind,
    }
    identity |= {f"curve '{name}'": curve_fingerprint(curve) for name, curve in analysis.curves.items()}
    return {
        "kind": analysis.plan.kind,
        "seed": seed,
        "data_hash": identity["data set"],
        "identity": identity,
        "versions": {name: version(name) for name in PACKAGES},
        "report": study.report.model_dump(),
        **analysis.prepared.description,
        "data": [*analysis.prepared.description["data"], *analysis.prepared.notes],
        "breaks": analysis.prepared.breaks,
        **analysis.recorded,
        "tables": list(analysis.TABLES),
        "plan": asdict(analysis.plan),
    }


def _scales(plan: Plan, fits: Fits) -> dict[str, str]:
    """Each part's scale in words: that of its first fit, which is the reference unless that failed."""
    first: dict[Part, tuple[Key, str]] = {}
    labels = defaultdict(set)
    for key in plan.fits:
        if label := fits[key].attrs.get("scale"):
            first.setdefault(key.part, (key, label))
            labels[key.part].add(label)
    scales = {}
    for part, (key, label) in first.items():
        levels = in_one_line(key.spec.variant) or "the study's data"
        scales[" ".join(part).strip()] = (
            label if len(labels[part]) == 1 else f"{label}, with {levels}; other levels set it anew"
        )
    return scales
