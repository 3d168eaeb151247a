"""The public functions. They only compose the layers."""

from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from bayesirt.data.assessment import Assessment
from bayesirt.data.evident import schools_ignored
from bayesirt.errors import FitError, InputError
from bayesirt.inference import item_fit as fit_of_items
from bayesirt.inference import plausible, predictive
from bayesirt.inference.coordinates import Coordinates
from bayesirt.inference.fitter import Fit, Fitter, generator
from bayesirt.inference.laplace import find_mode
from bayesirt.inference.singular import singular_as_failure
from bayesirt.likelihood.grid import Need
from bayesirt.likelihood.threads import using_threads
from bayesirt.model.checks import check_fixed_items, check_scalable
from bayesirt.model.hierarchy import Hierarchy
from bayesirt.model.priors import resolve_priors
from bayesirt.multiverse import comparisons
from bayesirt.multiverse.execution import Execution
from bayesirt.multiverse.memory import demand
from bayesirt.multiverse.pool import Pool
from bayesirt.multiverse.results import Results, Stored
from bayesirt.multiverse.runner import run_multiverse
from bayesirt.progress import progress_bar
from bayesirt.spec.factors import Spec
from bayesirt.spec.options import Options, method_named
from bayesirt.spec.study import Study, load_study
from bayesirt.trend import runner as trend_runner
from bayesirt.trend.results import TrendResults

if TYPE_CHECKING:
    import pymc as pm


def _fitter(data: Assessment, spec: Spec, options: dict[str, Any]) -> Fitter:
    if not isinstance(data, Assessment):
        raise InputError("The data must be an Assessment: use study.data, or Assessment.from_frame(frame, ...).")
    settings = Options(**options)
    resolve_priors(settings.priors, spec.model)
    fitter = Fitter(data, settings)  # it refuses data of several parts, which the checks below cannot judge
    check_fixed_items(data, settings, spec.model)
    check_scalable(data)
    return fitter


def _converged_fit(data: Assessment, spec: Spec, method: str, seed: int, options: dict[str, Any]) -> Fit:
    fitter = _fitter(data, spec, options)
    demand([data], bayesian=method != "ml", dif_everywhere=spec.dif_everywhere).check()
    found = fitter.fit(spec, method_named(method), Execution(seed=seed).seed)
    if cycles := data.cycles_without_design:
        found.tree.attrs["notes"] = f"{found.tree.attrs['notes']} {schools_ignored(cycles)}".strip()
    if not found.tree.attrs["converged"]:
        raise FitError(f"The fit ({method}, {spec.label}) did not converge: {found.tree.attrs['faults']}", found.tree)
    return found


def build_model(data: Assessment, spec: Spec | None = None, **options: Any) -> "pm.Model":
    """The hierarchical PyMC model of one specification, with ability integrated out.

    `pm.sample` and `pm.fit` work on it, but neither whitens it nor corrects for the survey design; `fit` does both.
    The keywords are those of `Options`, such as `covariates` and `priors`.
    """
    from bayesirt.model.pymc_model import pymc_model  # PyMC takes seconds to import, and ML does not need it

    spec = spec or Spec()
    with using_threads(None), singular_as_failure():
        hierarchy = Hierarchy(_fitter(data, spec, options).problem(spec))
        nodes = find_mode(Coordinates(hierarchy)).nodes
    # The user may change the model, so its grid has more to spare than the mode asks for.
    return pymc_model(hierarchy, Need(nodes[0], nodes[-1], nodes[1] - nodes[0]).widened().nodes())


def fit(
    data: Assessment,
    spec: Spec | None = None,
    method: str = "nuts",
    seed: int = 1,
    *,
    log_likelihood: bool = False,
    predictive_checks: bool = False,
    threads: int | None = None,
    **options: Any,
) -> xr.DataTree:
    """Fit one specification.

    Parameters
    ----------
    method
        `nuts`, `advi`, `laplace` or `ml`. An approximation that its own diagnostics find poor goes on with NUTS.
    log_likelihood, predictive_checks
        Add the student-level groups that `az.loo`, and ArviZ's prior and posterior predictive plots, read.
    threads
        By default, all cores. It changes no result.
    **options
        The fields of `Options`: `covariates`, `priors`, `scale`, `fixed_items`, `calibration_sample`, `draws`, ...

    Returns
    -------
    A DataTree whose `posterior` holds `country_mean` and `country_sd` in points, corrected for the survey design.

    Raises
    ------
    FitError
        If the fit did not converge. Its `tree` holds what there is. Also if a country's answers carry no scale.
    """
    spec = spec or Spec()
    with using_threads(threads), singular_as_failure():
        found = _converged_fit(data, spec, method, seed, options)
        tree = found.tree
        tree["item_fit"] = fit_of_items.item_fit(found.problem, found.estimate.points, found.estimate.nodes)
        if method != "ml":
            tree["predictive_density"] = predictive.density_group(found)
        if log_likelihood:
            tree["log_likelihood"] = predictive.log_likelihood_group(found)
        if predictive_checks:
            for name, group in predictive.predictive_groups(found, generator(seed, spec, "predictive")).items():
                tree[name] = group
    return tree


def plausible_values(
    data: Assessment, spec: Spec | None = None, method: str = "ml", seed: int = 1, *, count: int = 10, **options: Any
) -> pd.DataFrame:
    """Plausible values in points, conditioned on the covariates, groups and school means, with the weights beside them.

    The index is the student's row in the data, from 1. Each domain and cycle is fitted on its own, so these values
    serve neither correlations between domains nor trends.
    """
    if count < 1:
        raise InputError("'count' must be at least 1.")
    spec = spec or Spec()
    tables = []
    with using_threads(None), singular_as_failure():
        for part, own in data.parts.items():
            found = _converged_fit(own, spec, method, seed, options)
            values = plausible.plausible_values(found, count, generator(seed, spec, f"plausible {part}"))
            short = [domain[:4].upper() for domain in data.domains]
            suffix = own.domains[0].upper()[: 4 if len(set(short)) == len(short) else None]
            tables.append(plausible.student_table(found, values, suffix))
    names = sorted(
        dict.fromkeys(name for table in tables for name in table), key=lambda name: name.startswith("W_FSTU")
    )
    return reduce(pd.DataFrame.combine_first, tables)[names]


def _reported[T: Stored](results: T) -> T:
    if results.folder:
        from bayesirt.report.page import write_report  # the chart library is slow to import

        write_report(results)
    return results


def run(
    study: Study | str | Path,
    methods: Sequence[str] = ("advi", "ml"),
    out: str | Path | None = None,
    *,
    seed: int = 1,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Results:
    """Fit every specification of a study by each method, each domain and cycle on its own, and pool them.

    With `out`, fits are stored as they finish, and a second call resumes. Results of other data or settings there are
    replaced only with `overwrite`. `scheduler` is a Dask scheduler's address. Fits that fail, and
    countries whose answers carry no scale, are named in `Results.failures()` and left out.
    """
    study = study if isinstance(study, Study) else load_study(study)
    with progress_bar(shown=progress) as advance:
        return _reported(run_multiverse(study, methods, Execution(out, seed, workers, scheduler, overwrite, advance)))


def run_trends(
    study: Study | str | Path,
    methods: Sequence[str] = ("advi", "ml"),
    out: str | Path | None = None,
    *,
    seed: int = 1,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> TrendResults:
    """Estimate each country's trends between the study's cycles, in each domain. The arguments are those of `run`."""
    study = study if isinstance(study, Study) else load_study(study)
    with progress_bar(shown=progress) as advance:
        return _reported(
            trend_runner.run_trends(study, methods, Execution(out, seed, workers, scheduler, overwrite, advance))
        )


def ranks(tree: xr.DataTree) -> pd.DataFrame:
    """Each country's rank with 95% intervals on these items and on the domain, from a fit or a pooled posterior."""
    table = comparisons.ranks(Pool.of(tree))
    return table.drop(columns=["reference", "min", "max", "median"]).rename(columns={"composite": "rank"})


def _of_one(table: pd.DataFrame) -> pd.DataFrame:
    across_specs = ["n_specs", "composite", "composite_se", "min", "max", "model_error", "total_se"]
    return table.drop(columns=across_specs).rename(columns={"reference": "estimate", "reference_se": "se"})


def differences(tree: xr.DataTree) -> pd.DataFrame:
    """Every pair of countries, with the probability that one is above the other."""
    return _of_one(comparisons.differences(Pool.of(tree)))


def groups(tree: xr.DataTree) -> pd.DataFrame:
    """Subgroups' means and SDs, and the gaps between them."""
    return _of_one(comparisons.groups(Pool.of(tree)))


def percentiles(tree: xr.DataTree, levels: Sequence[float] = (5, 10, 25, 75, 90, 95)) -> pd.DataFrame:
    """Percentiles of each country's ability, taken as normal."""
    return comparisons.percentiles(Pool.of(tree), levels)


def shares_above(tree: xr.DataTree, cuts: Sequence[float]) -> pd.DataFrame:
    """Each country's share of students above cut scores in points, with ability taken as normal."""
    return comparisons.shares_above(Pool.of(tree), cuts)
