"""One shape of result for every method: an estimate becomes a DataTree in points, corrected for the design."""

import numpy as np
import xarray as xr

from bayesirt.errors import FitError
from bayesirt.inference.correction import corrected, standard_draws, symmetric_power
from bayesirt.inference.estimate import APPROXIMATE_DRAWS, Estimate, summed
from bayesirt.inference.intervals import degrees_of_freedom, interval
from bayesirt.model.figures import Figures, derivative
from bayesirt.model.problem import Problem
from bayesirt.spec.options import Options

STATISTICS = ("estimate", "se", "lower", "upper", "df", "mode", "link_error")


def result_tree(problem: Problem, estimate: Estimate, rng: np.random.Generator, *, brief: bool) -> xr.DataTree:
    """docs/outputs.md describes the groups."""
    nodes = figure_groups(problem.figures, problem.options, estimate, rng, brief=brief)
    nodes["items"] = _item_tables(problem, estimate)
    coords = dict(nodes["summary"].drop_vars("statistic").coords) | {"item": nodes["items"]["item"]}
    return xr.DataTree.from_dict({"/": xr.Dataset(coords=coords)} | nodes)


def figure_groups(
    figures: Figures, options: Options, estimate: Estimate, rng: np.random.Generator, *, brief: bool
) -> dict[str, xr.Dataset]:
    """Draws, summary and deviations of the figures. `brief` draws are in single precision."""
    design = figures.version.data.design
    to_points = derivative(figures.points, estimate.raw, np.eye(len(estimate.raw)))
    deviations, groups = summed(estimate.deviations, design.size), {}
    if estimate.draws is None:
        variance = to_points.T @ (deviations.T @ deviations + estimate.other_variance) @ to_points
        centre, se = figures.points(estimate.raw), np.sqrt(np.maximum(variance.diagonal(), 0))
        chains = options.chains, options.draws or APPROXIMATE_DRAWS // options.chains
        draws = centre + standard_draws(chains[0] * chains[1], len(centre), rng) @ symmetric_power(variance, 0.5)
    else:
        chains, raw = estimate.draws.shape[:2], estimate.draws.reshape(-1, len(estimate.raw))
        draws = _design_corrected(figures, estimate, raw, to_points, rng)
        centre, se = draws.mean(axis=0), draws.std(axis=0, ddof=1)
        groups["posterior_raw"] = figures.points(raw)
    if not (np.isfinite(centre).all() and np.isfinite(se).all()):
        raise FitError("Some estimates or standard errors are not finite.")
    deviations = deviations @ to_points

    link = np.full(len(centre), np.nan)
    if estimate.link_variance is not None:
        link = np.sqrt(np.maximum((estimate.link_variance @ to_points * to_points).sum(axis=0), 0))
    df = degrees_of_freedom(deviations, se**2, figures.design_degrees_of_freedom)
    if "link_units" in estimate.diagnostics:
        df = 1 / (1 / df + (link / np.maximum(se, 1e-12)) ** 4 / (estimate.diagnostics["link_units"] - 1))
    bounds = interval(centre, se, df, np.char.endswith(figures.kind, "_sd"))
    summary = np.array([centre, se, *bounds, df, figures.points(estimate.raw), link])

    others = estimate.variables
    numbering = {"chain": np.arange(chains[0]), "draw": np.arange(chains[1])}
    stored = np.float32 if brief else float
    nodes = {
        name: figures.labelled(values.reshape(*chains, -1).astype(stored), "chain", "draw")
        .assign(others)
        .assign_coords(numbering)
        for name, values in ({"posterior": draws} | groups).items()
    }
    if estimate.sample_stats is not None:
        nodes["sample_stats"] = estimate.sample_stats.assign_coords(numbering)
    nodes["summary"] = figures.labelled(summary, "statistic").assign_coords(statistic=np.array(STATISTICS, object))
    nodes["deviations"] = figures.labelled(deviations.astype(np.float32), "replicate")
    return nodes


def _design_corrected(
    figures: Figures, estimate: Estimate, raw: np.ndarray, to_points: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Countries' means and log SDs are corrected jointly and then scaled; groups and coefficients, in points."""
    assert estimate.model_variance is not None
    model = estimate.model_variance
    design = sum((own.T @ own for _, own in estimate.deviations), estimate.other_variance + 0 * model)
    countries = np.char.startswith(figures.kind, "country")
    points, moved = figures.points(raw), raw.copy()
    both = np.ix_(countries, countries)
    if model[both].any():
        moved[:, countries] = corrected(raw[:, countries], model[both], design[both], rng)
        points[:, countries] = figures.points(moved)[:, countries]
    for prefix in ("group", "coefficient"):
        own = np.char.startswith(figures.kind, prefix)
        if own.any():
            model_part, design_part = (
                to_points[:, own].T @ variance @ to_points[:, own] for variance in (model, design)
            )
            points[:, own] = corrected(points[:, own], model_part, design_part, rng)
    return points


def _item_tables(problem: Problem, estimate: Estimate) -> xr.Dataset:
    layout = problem.layout
    seen = (problem.version.answers > 0)[:, :, None] & layout.used
    return xr.Dataset(
        {
            "parameters": (("statistic", "item", "parameter"), np.where(layout.used, estimate.items, np.nan)),
            "dif": (("statistic", "country", "item", "parameter"), np.where(seen, estimate.dif, np.nan)),
            "flagged": (("country", "item"), problem.flagged),
        },
        {
            "statistic": np.array(STATISTICS[:2], object),
            "country": problem.countries,
            "item": problem.version.item_names,
            "parameter": np.array(layout.names, object),
        },
    )
