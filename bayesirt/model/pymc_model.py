"""The PyMC model. Every size and index is data, so one compiled log density serves a whole multiverse."""

from collections.abc import Callable, Iterable
from functools import reduce
from operator import mul
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import graph_replace
from pytensor.graph.rewriting.utils import rewrite_graph

from bayesirt.adapters.pytensor_jit import COMPILING, compile_graph
from bayesirt.likelihood.logits import score_logits
from bayesirt.likelihood.op import MarginalLikelihood
from bayesirt.likelihood.patterns import Tables, join
from bayesirt.model.components.component import Term
from bayesirt.model.hierarchy import Hierarchy
from bayesirt.spec.priors import ROBUST_TAIL

# Below this many rows of pattern tables, handing work to threads costs more than it saves.
THREADED_ROWS = 50_000
_densities: dict[Any, Callable[..., Any]] = {}


def likelihood_data(hierarchy: Hierarchy, nodes: np.ndarray) -> dict[str, np.ndarray]:
    """The arrays that the likelihood reads. Its parameters are all coefficients, then each distinct curve's row."""
    problem, entries = hierarchy.problem, hierarchy.entries
    countries, items, columns = entries.items.shape
    cell = hierarchy.country_with_curve * items + np.arange(items)
    distinct_cells, curve_of_cell = np.unique(cell, return_inverse=True)
    item_of_curve = distinct_cells % items
    curve_entries = entries.items.reshape(countries * items, columns)[distinct_cells]
    used = np.concatenate([entries.coefficients, curve_entries.ravel()])
    loadings = hierarchy.loadings[used].tocoo()
    blocks = [patterns.blocks for patterns in problem.sample.patterns]
    data = {
        "offset": hierarchy.offset[used],
        "effect_source": loadings.col.astype(np.int64),
        "effect_target": loadings.row.astype(np.int64),
        "curve_entries": len(entries.coefficients) + np.arange(curve_entries.size).reshape(curve_entries.shape),
        "curve_top_score": problem.responses.top_score[item_of_curve],
        "curve_of_cell": np.repeat(curve_of_cell, blocks, axis=0),
        "nodes": nodes,
    }
    if len(problem.layout.curves) > 1:
        data["curve_kind"] = problem.layout.curve_of_item[item_of_curve]
    likelihoods, index = problem.likelihoods, problem.sample.coefficient_index
    data["mean_terms"], data["mean_places"] = _stacked_regressors(
        [likelihood.mean_regressors for likelihood in likelihoods], [country.for_mean for country in index]
    )
    data["sd_terms"], data["sd_places"] = _stacked_regressors(
        [likelihood.sd_regressors for likelihood in likelihoods], [country.for_sd for country in index]
    )
    data |= join([patterns.tables for patterns in problem.sample.patterns])._asdict()
    return {name: np.ascontiguousarray(array) for name, array in data.items()} | {"threaded": np.array(False)}


def _stacked_regressors(regressors: list[np.ndarray], index: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """All countries' runs one below another, padded with zeros, and where each regressor's coefficient lies."""
    width = max(map(len, index))

    def stacked(tables: Iterable[np.ndarray]) -> np.ndarray:
        return np.vstack([np.pad(table, ((0, 0), (0, width - table.shape[1]))) for table in tables])

    return stacked(regressors), stacked(map(np.broadcast_to, index, map(np.shape, regressors)))


def pymc_model(hierarchy: Hierarchy, nodes: np.ndarray, *, keep_empty: bool = False) -> tuple[pm.Model, Any]:
    """The model of one specification, and a tensor that starts with its coefficients, from which figures follow."""
    layout = hierarchy.problem.layout
    terms = [term for term in hierarchy.terms if keep_empty or all(hierarchy.shape(term))]
    coords = {dim: labels for dim, labels in hierarchy.coords.items() if keep_empty or len(labels)}
    with pm.Model(coords=coords) as model:
        data = {name: pm.Data(name, array) for name, array in likelihood_data(hierarchy, nodes).items()}
        for term in terms:
            add_variable(term, model)
        effects = pt.concatenate([model[term.name].ravel() for term in terms if term.family != "log-normal"])
        parameters = data["offset"][data["effect_target"]].inc(effects[data["effect_source"]])
        items = parameters[data["curve_entries"]]
        logits = score_logits(
            layout.curves, layout.steps > 0, items, data.get("curve_kind"), data["curve_top_score"], data["nodes"]
        )
        mean = (data["mean_terms"] * parameters[data["mean_places"]]).sum(axis=1)
        log_sd = (data["sd_terms"] * parameters[data["sd_places"]]).sum(axis=1)
        tables = [data[name] for name in ("nodes", "curve_top_score", "curve_of_cell", *Tables._fields, "threaded")]
        pm.Potential("responses", MarginalLikelihood()(logits, mean, log_sd, *tables)[0])
    return model, parameters


def add_variable(term: Term, model: pm.Model) -> None:
    dims = term.dims or None
    if term.family == "log-normal":
        median = term.prior.centre * (model[term.parent] if term.parent else 1.0)
        pm.LogNormal(term.name, pt.log(median), term.prior.sd, dims=dims)
        return
    centre = model[term.parent] if term.parent else term.prior.centre
    scales = [model[name][:, None] if model[name].ndim else model[name] for name in term.scales]
    sd = reduce(mul, scales) if scales else term.prior.sd
    if term.family == "zero-sum":
        pm.ZeroSumNormal(term.name, sd, dims=dims)
    elif term.family == "student":
        pm.StudentT(term.name, nu=ROBUST_TAIL, mu=centre, sigma=sd, dims=dims)
    else:
        pm.Normal(term.name, centre, sd, dims=dims)


def log_density(hierarchy: Hierarchy, nodes: np.ndarray) -> Callable[[np.ndarray], tuple[float, np.ndarray]]:
    """The PyMC model's log density and its gradient, over its unconstrained values end to end."""
    data = likelihood_data(hierarchy, nodes)
    # The size alone decides, not the threads at hand: the two routes round differently.
    data["threaded"] = np.array(len(data["rows"]) > THREADED_ROWS)
    lengths = [np.array(len(labels), np.int64) for labels in hierarchy.coords.values()]
    layout = hierarchy.problem.layout
    key = hierarchy.terms, tuple(hierarchy.coords), layout.curves, layout.steps > 0
    with COMPILING:
        if key not in _densities:
            model, _ = pymc_model(hierarchy, nodes, keep_empty=True)
            _densities[key] = _compile(model, hierarchy.terms, list(data))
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
