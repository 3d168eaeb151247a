"""The public functions that fit. They only compose the layers."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from bayesirt.data.assessment import Assessment
from bayesirt.data.evident import schools_ignored
from bayesirt.errors import FitError, InputError
from bayesirt.inference import plausible
from bayesirt.inference.bayes import predictive
from bayesirt.inference.bayes.coordinates import Coordinates
from bayesirt.inference.bayes.laplace import find_mode
from bayesirt.inference.fitter import Fit, Fitter
from bayesirt.inference.item_fit import item_fit
from bayesirt.inference.seeds import generator
from bayesirt.inference.singular import singular_as_failure
from bayesirt.likelihood.grid import GridRequirement
from bayesirt.likelihood.threads import using_threads
from bayesirt.model.checks import check_fixed_items, check_scalable
from bayesirt.model.hierarchy import Hierarchy
from bayesirt.progress import progress_bar
from bayesirt.runs.analysis import Analysis
from bayesirt.runs.execution import Execution
from bayesirt.runs.memory import MemoryEstimate, data_bytes, fit_bytes
from bayesirt.runs.results import RunResults
from bayesirt.runs.runner import run_analysis
from bayesirt.runs.scaling_results import Results
from bayesirt.runs.scalings import ScalingAnalysis
from bayesirt.runs.trend_results import TrendResults
from bayesirt.runs.trends import TrendAnalysis
from bayesirt.signatures import with_keywords
from bayesirt.spec.options import Options, method_named
from bayesirt.spec.priors import resolve_priors
from bayesirt.spec.specification import Spec, TrendSpec, check_levels
from bayesirt.spec.study import Study, load_study
from bayesirt.spec.variants import Variants

if TYPE_CHECKING:
    import pymc as pm

with_options = with_keywords(Options.defaults())


def _inputs(data: Assessment, spec: Spec, keywords: dict[str, Any]) -> tuple[Assessment, Options]:
    """The data and options after the specification's levels."""
    if not isinstance(data, Assessment):
        raise InputError("The data must be an Assessment: use study.data, or Assessment.from_frame(frame, ...).")
    if not isinstance(spec, Spec) or isinstance(spec, TrendSpec):
        raise InputError(f"The specification must be a Spec, not {spec!r}.")
    variants = Variants(data.fresh(), Options(**keywords))
    options = variants.options(spec)
    resolve_priors(options.priors)
    return variants.data(spec), options


def _fitter(data: Assessment, spec: Spec, options: Options) -> Fitter:
    fitter = Fitter(data, options)  # it refuses data of several parts, which the checks below cannot judge
    check_levels([spec], data)
    check_fixed_items(data, options, spec.model)
    check_scalable(data)
    return fitter


def _converged_fit(data: Assessment, spec: Spec, options: Options, method: str, seed: int) -> Fit:
    fitter = _fitter(data, spec, options)
    needed = fit_bytes(data, bayesian=method != "ml", dif_everywhere=spec.choices.dif_everywhere)
    MemoryEstimate(data_bytes([data]), needed).check()
    result = fitter.fit(spec, method_named(method), Execution(seed=seed).seed)
    attrs = result.tree.attrs
    if cycles := data.cycles_without_design:
        attrs["notes"] = f"{attrs['notes']} {schools_ignored(cycles)}".strip()
    if not attrs["converged"]:
        raise FitError(f"The fit ({method}, {spec.label}) did not converge: {attrs['faults']}", result.tree)
    return result


@with_options
def build_model(data: Assessment, spec: Spec | None = None, **options: Any) -> "pm.Model":
    """Build the hierarchical PyMC model of one specification, with ability integrated out.

    `pm.sample` and `pm.fit` work on it, but neither whitens it nor corrects for the survey design; `fit` does both.

    Parameters
    ----------
    data
        One domain in one cycle.
    spec
        By default the reference. The keywords after it are those of `Options`.

    Returns
    -------
    pymc.Model
        `country_mean` and `country_sd` are in points. `difficulty` is an intercept: the logit is slope x ability less it.

    Examples
    --------
    The data are simulated.

    >>> import bayesirt as bi
    >>> data = bi.simulate_pisa2018(students=900, countries=3).assessment()
    >>> model = bi.build_model(data, bi.Spec(model="1PL", dif="none"))
    >>> [variable.name for variable in model.deterministics]
    ['country_mean', 'country_sd']
    """
    # PyMC takes seconds to import, and ML does not need it.
    from bayesirt.estimands.in_pymc import add_country_figures
    from bayesirt.model.pymc_model import pymc_model

    spec = spec or Spec()
    data, settings = _inputs(data, spec, options)
    with using_threads(None), singular_as_failure():
        fitter = _fitter(data, spec, settings)
        hierarchy = Hierarchy.of(fitter.problem(spec.choices))
        nodes = find_mode(Coordinates(hierarchy)).nodes
    # The user may change the model, so its grid has more to spare than the mode asks for.
    wider = GridRequirement(nodes[0], nodes[-1], nodes[1] - nodes[0]).widened().nodes()
    model, coefficients = pymc_model(hierarchy, wider)
    add_country_figures(model, coefficients, hierarchy.problem.sample, fitter.scale)
    return model


@with_options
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
    data
        One domain in one cycle.
    spec
        By default the reference. One that a `Multiverse` gave brings the levels of a user's factors with it.
    method
        `nuts`, `advi`, `laplace` or `ml`. An approximation whose diagnostics are poor goes on with NUTS.
    seed
        The keywords after it, from `covariates` to `grid_factor`, are those of `Options`.
    log_likelihood, predictive_checks
        Add the student-level groups that `az.loo`, and ArviZ's prior and posterior predictive plots, read.
    threads
        By default, all cores. It changes no result.

    Returns
    -------
    xarray.DataTree
        Its `posterior` holds `country_mean` and `country_sd` in points, corrected for the survey design. In `items`,
        `difficulty` is an intercept: the logit is slope x ability less it.

    Raises
    ------
    FitError
        If the fit did not converge. Its `tree` holds what there is. Also if a country's answers carry no scale.

    Examples
    --------
    The data are simulated.

    >>> import bayesirt as bi
    >>> data = bi.simulate_pisa2018(students=900, countries=3).assessment()
    >>> tree = bi.fit(data, bi.Spec(dif="none"), "ml", covariates=["female"])
    >>> list(tree["summary"].data_vars)
    ['country_mean', 'country_sd', 'coefficient']
    """
    spec = spec or Spec()
    data, settings = _inputs(data, spec, options)
    with using_threads(threads), singular_as_failure():
        result = _converged_fit(data, spec, settings, method, seed)
        tree, fitted = result.tree, result.estimate.fitted
        assert fitted
        tree["item_fit"] = item_fit(result.problem, fitted.parameters, fitted.nodes)
        if method != "ml":
            tree["predictive_density"] = predictive.density_group(result)
        if log_likelihood:
            tree["log_likelihood"] = predictive.log_likelihood_group(result)
        if predictive_checks:
            for name, group in predictive.predictive_groups(result, generator(seed, spec, "predictive")).items():
                tree[name] = group
    return tree


@with_options
def plausible_values(
    data: Assessment, spec: Spec | None = None, method: str = "ml", seed: int = 1, *, count: int = 10, **options: Any
) -> pd.DataFrame:
    """Draw plausible values in points, conditioned on the covariates, groups and school means.

    Each domain and cycle is fitted apart, so these values serve neither correlations between domains nor trends.

    Parameters
    ----------
    data, spec, method, seed
        As in `fit`, but the data may have several domains and cycles. So are the keywords of `Options`.
    count
        Values for each student.

    Returns
    -------
    pandas.DataFrame
        The keys, the values and the weights. The index is the student's row in the data or its cycle's file, from 1.

    Examples
    --------
    The data are simulated.

    >>> import bayesirt as bi
    >>> data = bi.simulate_pisa2018(students=900, countries=3).assessment()
    >>> values = bi.plausible_values(data, bi.Spec(dif="none"), count=2)
    >>> values.filter(like="PV").shape[1]
    2
    """
    if count < 1:
        raise InputError("'count' must be at least 1.")
    spec = spec or Spec()
    data, settings = _inputs(data, spec, options)
    # PISA's names have the domain's first four letters, where those tell the domains apart.
    letters = 4 if len({domain[:4].upper() for domain in data.domains}) == len(data.domains) else None
    tables = defaultdict(list)
    with using_threads(None), singular_as_failure():
        for part, of_part in data.parts.items():
            result = _converged_fit(of_part, spec, settings, method, seed)
            values = plausible.plausible_values(result, count, generator(seed, spec, f"plausible {part}"))
            domain = of_part.domains[0]
            suffix = domain.upper()[:letters]
            # Beside other domains, a domain's weights need columns of their own.
            is_apart = part.domain and any(data.domain_weight(domain, cycle) is not None for cycle in data.cycles)
            tables[part.cycle].append(plausible.student_table(result, values, suffix, f"_{suffix}" if is_apart else ""))
    return plausible.joined(list(tables.values()))


def _run[R: RunResults](
    kind: type[Analysis],
    results: type[R],
    study: Study | str | Path,
    methods: Sequence[str],
    progress: bool,
    **how: Any,
) -> R:
    study = study if isinstance(study, Study) else load_study(study)
    with progress_bar(shown=progress) as advance:
        finished = run_analysis(kind, results, study, methods, Execution(advance=advance, **how))
        if finished.folder:
            from bayesirt.report.page import write_report  # the chart library is slow to import

            write_report(finished)
    return finished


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
    """Fit every specification of a study by each method, each domain and cycle apart, and pool them.

    Parameters
    ----------
    study
        A `Study`, or the path of a study file.
    methods
        Any of `ml`, `laplace`, `advi` and `nuts`. An approximation is checked against NUTS on the reference.
    out
        A folder for the fits, as they finish, and for the tables and the report. A second call resumes.
    seed
        With the study, it decides every number.
    workers
        Processes; by default all cores, as far as memory allows.
    scheduler
        A Dask scheduler's address.
    overwrite
        Replace results of other data or settings in `out`.
    progress
        Show a bar in a terminal or a notebook.

    Returns
    -------
    Results
        Fits that fail, and countries whose answers carry no scale, are named in its `failures()` and left out.

    Raises
    ------
    InputError
        Before any fit, if the study or one of its levels cannot be used.
    RunError
        If the machine cut the run short.

    Examples
    --------
    The data are simulated.

    >>> import bayesirt as bi
    >>> data = bi.simulate_pisa2018(students=900, countries=3).assessment()
    >>> students = {"all": {}, "girls": {"where": {"female": 1}}}
    >>> results = bi.run(bi.Study(data, bi.Multiverse(dif="none", factors={"students": students})), ["ml"])
    >>> results.estimates()["students"].unique().tolist()
    ['all', 'girls']
    """
    how = {"out": out, "seed": seed, "workers": workers, "scheduler": scheduler, "overwrite": overwrite}
    return _run(ScalingAnalysis, Results, study, methods, progress, **how)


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
    """Estimate each country's trends between the study's cycles, in each domain, as its `TrendSettings` say.

    Parameters
    ----------
    study, methods, out, seed, workers, scheduler, overwrite, progress
        As in `run`.

    Returns
    -------
    TrendResults

    Examples
    --------
    The data are simulated.

    >>> import bayesirt as bi
    >>> data = bi.simulate_pisa2000_2003(students=2400, countries=2, domains=["reading"]).assessment()
    >>> results = bi.run_trends(bi.Study(data, trend=bi.TrendSettings(covariates=["hisei"])), ["ml"])
    >>> results.trends()["trend"].unique().tolist()
    ['original', 'marginal', 'conditional']
    """
    how = {"out": out, "seed": seed, "workers": workers, "scheduler": scheduler, "overwrite": overwrite}
    return _run(TrendAnalysis, TrendResults, study, methods, progress, **how)
