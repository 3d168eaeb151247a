"""One shape of result for every method: an estimate becomes a DataTree in points. docs/outputs.md describes its groups."""

import numpy as np
import xarray as xr

from bayesirt.errors import FitError, listing
from bayesirt.estimands.derivative import jacobian_at
from bayesirt.estimands.empty import REASONS, Empty
from bayesirt.estimands.estimands import Estimands
from bayesirt.inference.errors.correction import further_draws, standard_draws, symmetric_power
from bayesirt.inference.errors.summary import STATISTICS, all_deviations, deviation_keys, emptied, errors
from bayesirt.inference.estimate import APPROXIMATE_DRAWS, Estimate, HeldLinkError, ItemEstimates, SeparateLinkError
from bayesirt.model.problem import Problem
from bayesirt.spec.options import Options


def result_tree(
    problem: Problem, estimands: Estimands, estimate: Estimate, rng: np.random.Generator, *, brief: bool
) -> xr.DataTree:
    """A scaling's: the figures' groups, and the items."""
    assert estimate.items
    groups = figure_groups(estimands, problem.options, estimate, rng, brief=brief)
    groups["items"] = _item_tables(problem, estimate.items)
    groups["posterior"] = _without_unmeasured_effects(groups["posterior"], groups["summary"])
    summary = groups["summary"]
    coords = {dim: summary[dim].variable for dim in summary.dims if dim != "statistic"}
    return xr.DataTree.from_dict({"/": xr.Dataset(coords=coords | {"item": groups["items"]["item"]})} | groups)


def figure_groups(
    estimands: Estimands, options: Options, estimate: Estimate, rng: np.random.Generator, *, brief: bool
) -> dict[str, xr.Dataset]:
    """Draws, summary and deviations of the figures. `brief` draws are in single precision."""
    posterior, link = estimate.posterior, estimate.link
    mode, to_points = estimands.points(estimate.latent), jacobian_at(estimands.points, estimate.latent)
    deviations = all_deviations(estimands, estimate, to_points)
    # Covariance that neither the deviations nor a posterior's draws hold.
    further: np.ndarray | float = 0.0
    if isinstance(link, HeldLinkError) and not link.is_drawn:
        further = to_points.T @ link.covariance @ to_points
    if posterior:
        chains, drawn = posterior.corrected.figures.shape[:2], posterior.drawn_error
        not_drawn = deviations.copy()
        not_drawn[: len(drawn.deviations)] -= drawn.deviations @ to_points
        draws = estimands.points(posterior.corrected.figures.reshape(-1, len(mode)))
        draws += further_draws(drawn, not_drawn, further, rng)
        uncorrected = estimands.points(posterior.uncorrected.figures)
        # Figures hold squares, so wider draws would move their means. The design is to change errors, not estimates.
        centre, se = uncorrected.mean(axis=(0, 1)), draws.std(axis=0, ddof=1)
        draws += centre - draws.mean(axis=0)
    else:
        variance = deviations.T @ deviations + further
        centre, se = mode, np.sqrt(np.maximum(variance.diagonal(), 0))
        chains = options.chains, options.draws or APPROXIMATE_DRAWS // options.chains
        draws = centre + standard_draws(chains[0] * chains[1], len(centre), rng) @ symmetric_power(variance, 0.5)
    if not (np.isfinite(centre).all() and np.isfinite(se).all()):
        raise FitError("Some estimates or standard errors are not finite.")

    summary = {"estimate": centre, "mode": mode} | errors(estimands, estimate, to_points, deviations, centre, se)
    summary = emptied(summary, estimands)
    unmeasured = estimands.empty >= Empty.FEW_SCHOOLS
    draws[:, unmeasured] = deviations[:, unmeasured] = np.nan

    numbering = {"chain": np.arange(chains[0]), "draw": np.arange(chains[1])}

    def drawn_group(values: np.ndarray, variables: xr.Dataset) -> xr.Dataset:
        stored = values.reshape(*chains, -1).astype(np.float32 if brief else float)
        return estimands.labelled(stored, "chain", "draw").assign(variables).assign_coords(numbering)

    groups = {"posterior": drawn_group(draws, posterior.corrected.variables if posterior else xr.Dataset())}
    if posterior:
        groups["posterior_raw"] = drawn_group(uncorrected, posterior.uncorrected.variables)
    if posterior and posterior.sample_stats is not None:
        groups["sample_stats"] = posterior.sample_stats.assign_coords(numbering)
    by_statistic = estimands.labelled(np.array([summary[name] for name in STATISTICS]), "statistic", described=True)
    groups["summary"] = by_statistic.assign_coords(statistic=np.array(STATISTICS, object))
    by_replicate = estimands.labelled(deviations.astype(np.float32), "replicate")
    groups["deviations"] = by_replicate.assign_coords(replicate_key=("replicate", deviation_keys(estimands)))
    if isinstance(link, SeparateLinkError):
        by_unit = estimands.labelled(np.where(np.isnan(link.df), np.nan, link.deviations @ to_points), "unit")
        groups["link_deviations"] = by_unit[[member.name for member in estimands.members if not member.labels.dim]]
    return groups


def empty_notes(summary: xr.Dataset) -> list[str]:
    """A sentence for each reason why figures are empty, naming them."""
    named: dict[Empty, list[str]] = {}
    for name, variable in summary.items():
        codes = variable.values[STATISTICS.index("empty")]
        for cell in np.argwhere(codes > 0):
            labels = [str(variable[dim].values[number]) for dim, number in zip(variable.dims[1:], cell, strict=True)]
            named.setdefault(Empty(int(codes[*cell])), []).append(f"{name}[{', '.join(labels)}]")
    return [f"{listing(names, 4)}: {REASONS[reason]}." for reason, names in sorted(named.items())]


def _without_unmeasured_effects(posterior: xr.Dataset, summary: xr.Dataset) -> xr.Dataset:
    """A term whose coefficient has no SE has no draws on the latent scale either."""
    if "coefficient" not in summary:
        return posterior
    reason = summary["coefficient"].sel(statistic="empty").to_series()
    lost = [":".join(label) for label in reason.index[reason == Empty.FEW_SCHOOLS]]
    effects = [name for name in ("mean_effect", "log_spread_effect") if name in posterior and lost]
    return posterior.assign({name: posterior[name].where(~posterior[f"{name}_term"].isin(lost)) for name in effects})


def _item_tables(problem: Problem, items: ItemEstimates) -> xr.Dataset:
    layout = problem.layout
    seen = (problem.responses.answers > 0)[:, :, None] & layout.used
    parameters = np.where(layout.used, [items.international, items.international_se], np.nan)
    dif = np.where(seen, [items.dif, items.dif_se], np.nan)
    for _, se in (parameters, dif):
        # What was fixed, shared or ran to a bound has no SE.
        se[se < 1e-12] = np.nan
    return xr.Dataset(
        {
            "parameters": (("statistic", "item", "parameter"), parameters),
            "dif": (("statistic", "country", "item", "parameter"), dif),
            "flagged": (("country", "item"), problem.flagged),
            "df": ("country", [schools.df for schools in problem.sample.schools]),
        },
        {
            "statistic": np.array(["estimate", "se"], object),
            "country": problem.countries,
            "item": problem.responses.item_names,
            "parameter": np.array(layout.names, object),
        },
    )
