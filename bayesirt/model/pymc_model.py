"""The PyMC model. Every size and index is data, so one compiled log density serves a whole multiverse."""

from collections.abc import Callable
from functools import reduce
from operator import mul
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import graph_replace
from pytensor.graph.rewriting.utils import rewrite_graph

from bayesirt.likelihood.compiled import COMPILING, compile_graph
from bayesirt.likelihood.logits import score_logits
from bayesirt.likelihood.op import MarginalLikelihood
from bayesirt.likelihood.patterns import Tables, join
from bayesirt.model.figures import Moments, population_moments
from bayesirt.model.hierarchy import Hierarchy, Term
from bayesirt.model.priors import ROBUST_TAIL

# Below this many rows of pattern tables, handing work to threads costs more than it saves.
THREADED_ROWS = 50_000
_densities: dict[Any, Callable[..., Any]] = {}


def likelihood_data(hierarchy: Hierarchy, nodes: np.ndarray) -> dict[str, np.ndarray]:
    """The arrays that the likelihood reads. Cells without DIF share their item's one curve."""
    problem, own = hierarchy.problem, hierarchy.own_curve
    countries, items = own.shape
    sharing = np.argmin(own, axis=0)
    cell = np.where(own, np.arange(countries)[:, None], sharing) * items + np.arange(items)
    curve_cell, curve_of_cell = np.unique(cell, return_inverse=True)
    curve_entries = hierarchy.item_entries.reshape(countries * items, -1)[curve_cell]
    entries = np.concatenate([hierarchy.coefficient_entries, curve_entries.ravel()])
    loadings = hierarchy.loadings[entries].tocoo()
    data = {
        "offset": hierarchy.offset[entries],
        "effect_source": loadings.col.astype(np.int64),
        "effect_target": loadings.row.astype(np.int64),
        "curve_entries": len(hierarchy.coefficient_entries)
        + np.arange(curve_entries.size).reshape(curve_entries.shape),
        "curve_top_score": problem.version.top_score[curve_cell % items],
        "curve_of_cell": np.repeat(curve_of_cell, [patterns.blocks for patterns in problem.sample.patterns], axis=0),
        "nodes": nodes,
    }
    for name in ("mean", "sd"):
        values, places = [], []
        for start, likelihood in zip(problem.figures.starts, problem.likelihoods, strict=False):
            cut, size = likelihood.mean_terms, likelihood.terms.shape[1]
            columns = np.arange(cut) if name == "mean" else np.arange(cut, size)
            values.append(likelihood.terms[:, columns])
            places.append(np.broadcast_to(start + columns, values[-1].shape))
        width = max(table.shape[1] for table in values)
        for key, tables in ((f"{name}_terms", values), (f"{name}_places", places)):
            data[key] = np.vstack([np.pad(table, ((0, 0), (0, width - table.shape[1]))) for table in tables])
    data |= join([patterns.tables for patterns in problem.sample.patterns])._asdict()
    return {name: np.ascontiguousarray(array) for name, array in data.items()} | {"threaded": np.array(False)}


def pymc_model(hierarchy: Hierarchy, nodes: np.ndarray, *, keep_empty: bool = False) -> pm.Model:
    """The model of one specification, with `country_mean` and `country_sd` in points."""
    problem = hierarchy.problem
    terms = [term for term in hierarchy.terms if keep_empty or all(hierarchy.shape(term))]
    coords = {dim: labels for dim, labels in hierarchy.coords.items() if keep_empty or len(labels)}
    with pm.Model(coords=coords) as model:
        data = {name: pm.Data(name, array) for name, array in likelihood_data(hierarchy, nodes).items()}
        for term in terms:
            add_variable(term, model)
        effects = pt.concatenate([model[term.name].ravel() for term in terms if term.family != "log-normal"])
        entries = data["offset"][data["effect_target"]].inc(effects[data["effect_source"]])
        logits = score_logits(
            problem.spec.curve,
            problem.layout.steps > 0,
            entries[data["curve_entries"]],
            data["curve_top_score"],
            data["nodes"],
        )
        mean, log_sd = (
            (data[f"{name}_terms"] * entries[data[f"{name}_places"]]).sum(axis=1) for name in ("mean", "sd")
        )
        tables = [data[name] for name in ("nodes", "curve_top_score", "curve_of_cell", *Tables._fields, "threaded")]
        pm.Potential("responses", MarginalLikelihood()(logits, mean, log_sd, *tables)[0])

        figures = problem.figures
        moments = Moments(*(pt.as_tensor(array[: figures.countries]) for array in figures.moments))
        location, log_spread = population_moments(entries, moments, pt)
        origin, unit = figures.scale.line(location, log_spread, pt)
        pm.Deterministic("country_mean", origin + unit * location, dims="country")
        pm.Deterministic("country_sd", unit * pt.exp(log_spread), dims="country")
    return model


def add_variable(term: Term, model: pm.Model) -> None:
    dims = term.dims or None
    if term.family == "log-normal":
        median = term.prior.centre * (model[term.parent] if term.parent else 1.0)
        pm.LogNormal(term.name, pt.log(median), term.prior.spread, dims=dims)
        return
    centre = model[term.parent] if term.parent else term.prior.centre
    scales = [model[name][:, None] if model[name].ndim else model[name] for name in term.scales]
    spread = reduce(mul, scales) if scales else term.prior.spread
    if term.family == "zero-sum":
        pm.ZeroSumNormal(term.name, spread, dims=dims)
    elif term.family == "student":
        pm.StudentT(term.name, nu=ROBUST_TAIL, mu=centre, sigma=spread, dims=dims)
    else:
        pm.Normal(term.name, centre, spread, dims=dims)


def log_density(hierarchy: Hierarchy, nodes: np.ndarray) -> Callable[[np.ndarray], tuple[float, np.ndarray]]:
    """The PyMC model's log density and its gradient, over its unconstrained values end to end."""
    data = likelihood_data(hierarchy, nodes)
    # The size alone decides, not the threads at hand: the two routes round differently.
    data["threaded"] = np.array(len(data["rows"]) > THREADED_ROWS)
    lengths = [np.array(len(labels), np.int64) for labels in hierarchy.coords.values()]
    key = hierarchy.terms, tuple(hierarchy.coords), hierarchy.problem.spec.curve, hierarchy.problem.layout.steps > 0
    with COMPILING:
        if key not in _densities:
            _densities[key] = _compile(pymc_model(hierarchy, nodes, keep_empty=True), hierarchy.terms, list(data))
    function, arguments = _densities[key], (*lengths, *data.values())

    def density(values: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = function(values, *arguments)
        return float(value), gradient

    return density


def _compile(model: pm.Model, terms: tuple[Term, ...], data_names: list[str]) -> Callable[..., Any]:
    shared = [*model.dim_lengths.values(), *(model[name] for name in data_names)]
    inputs = {variable: pt.tensor(dtype=variable.dtype, shape=variable.type.shape) for variable in shared}
    values = [model.rvs_to_values[model[term.name]] for term in terms]
    logp = rewrite_graph(model.logp(), include=("canonicalize", "stabilize"))
    gradient = pt.concatenate([part.ravel() for part in pt.grad(logp, values)])
    flat, start, pieces = pt.dvector("values"), 0, {}
    for term, value in zip(terms, values, strict=True):
        shape = [inputs[model.dim_lengths[dim]] - int(term.family == "zero-sum") for dim in term.dims]
        stop = start + reduce(mul, shape, 1)
        pieces[value] = flat[start:stop].reshape(shape) if shape else flat[start]
        start = stop
    outputs = graph_replace([logp, gradient], inputs | pieces, strict=False)
    return compile_graph([flat, *inputs.values()], outputs, pm.compile)
