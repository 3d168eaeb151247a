"""One shape of result for every method: an estimate becomes a DataTree in points, with all of its errors."""

import numpy as np
import xarray as xr

from bayesirt.data.design import sum_by
from bayesirt.errors import FitError, listing
from bayesirt.inference.correction import further_draws, standard_draws, symmetric_power
from bayesirt.inference.estimate import APPROXIMATE_DRAWS, Estimate
from bayesirt.inference.intervals import degrees_of_freedom, interval
from bayesirt.model.empty import REASONS, Empty
from bayesirt.model.figures import Figures, derivative
from bayesirt.model.problem import Problem
from bayesirt.spec.options import Options

ERRORS = ("se", "lower", "upper", "df", "sampling_df")
LINK_ERRORS = ("link_error", "generalised_se", "generalised_lower", "generalised_upper", "generalised_df")
OWN_DF = ("own_df", "generalised_own_df")
STATISTICS = ("estimate", "se", "lower", "upper", "df", "mode", *LINK_ERRORS, "sampling_df", *OWN_DF, "empty")


def result_tree(problem: Problem, estimate: Estimate, rng: np.random.Generator, *, brief: bool) -> xr.DataTree:
    """docs/outputs.md describes the groups."""
    nodes = figure_groups(problem.figures, problem.options, estimate, rng, brief=brief)
    nodes["items"] = _item_tables(problem, estimate)
    nodes["posterior"] = _without_unmeasured_effects(nodes["posterior"], nodes["summary"])
    coords = dict(nodes["summary"].drop_vars("statistic").coords) | {"item": nodes["items"]["item"]}
    return xr.DataTree.from_dict({"/": xr.Dataset(coords=coords)} | nodes)


def figure_groups(
    figures: Figures, options: Options, estimate: Estimate, rng: np.random.Generator, *, brief: bool
) -> dict[str, xr.Dataset]:
    """Draws, summary and deviations of the figures. `brief` draws are in single precision."""
    mode = figures.points(estimate.raw)
    to_points = derivative(figures.points, estimate.raw, np.eye(len(mode)))
    deviations = _all_deviations(figures, estimate, to_points)
    other_variance = to_points.T @ (estimate.other_variance + np.zeros_like(to_points)) @ to_points
    if estimate.draws and estimate.uncorrected and estimate.drawn_error:
        chains, drawn = estimate.draws.figures.shape[:2], estimate.drawn_error
        not_drawn = deviations.copy()
        not_drawn[: len(drawn.deviations)] -= drawn.deviations @ to_points
        draws = figures.points(estimate.draws.figures.reshape(-1, len(mode)))
        draws += further_draws(drawn, not_drawn, other_variance, rng)
        # Figures hold squares, so wider draws would move their means. The design is to change errors, not estimates.
        centre, se = figures.points(estimate.uncorrected.figures).mean(axis=(0, 1)), draws.std(axis=0, ddof=1)
        draws += centre - draws.mean(axis=0)
    else:
        variance = deviations.T @ deviations + other_variance
        centre, se = mode, np.sqrt(np.maximum(variance.diagonal(), 0))
        chains = options.chains, options.draws or APPROXIMATE_DRAWS // options.chains
        draws = centre + standard_draws(chains[0] * chains[1], len(centre), rng) @ symmetric_power(variance, 0.5)
    if not (np.isfinite(centre).all() and np.isfinite(se).all()):
        raise FitError("Some estimates or standard errors are not finite.")

    summary = {"estimate": centre, "mode": mode} | _errors(figures, estimate, to_points, deviations, centre, se)
    summary = _emptied(summary, figures)
    unmeasured = figures.empty >= Empty.FEW_SCHOOLS
    draws[:, unmeasured] = deviations[:, unmeasured] = np.nan

    numbering = {"chain": np.arange(chains[0]), "draw": np.arange(chains[1])}

    def drawn_group(values: np.ndarray, variables: xr.Dataset) -> xr.Dataset:
        stored = values.reshape(*chains, -1).astype(np.float32 if brief else float)
        return figures.labelled(stored, "chain", "draw").assign(variables).assign_coords(numbering)

    nodes = {"posterior": drawn_group(draws, estimate.draws.variables if estimate.draws else xr.Dataset())}
    if estimate.uncorrected:
        nodes["posterior_raw"] = drawn_group(
            figures.points(estimate.uncorrected.figures), estimate.uncorrected.variables
        )
    if estimate.sample_stats is not None:
        nodes["sample_stats"] = estimate.sample_stats.assign_coords(numbering)
    table = np.array([summary[name] for name in STATISTICS])
    nodes["summary"] = figures.labelled(table, "statistic").assign_coords(statistic=np.array(STATISTICS, object))
    nodes["deviations"] = figures.labelled(deviations.astype(np.float32), "replicate")
    if estimate.link_deviations is not None:
        is_empty = np.isnan(estimate.link_df)
        by_unit = figures.labelled(np.where(is_empty, np.nan, estimate.link_deviations @ to_points), "unit")
        nodes["link_deviations"] = by_unit[["country_mean", "country_sd"]]
    return nodes


def _all_deviations(figures: Figures, estimate: Estimate, to_points: np.ndarray) -> np.ndarray:
    """In points: the design's index, two rows a country for its flags, and two for a matched scale's imputation."""
    size = len(estimate.deviations)
    deviations = np.zeros((size + 2 * figures.countries + 2, len(to_points)))
    deviations[:size] = estimate.deviations @ to_points
    if estimate.flag_deviations is not None:
        deviations[size:-2] = estimate.flag_deviations @ to_points
    if figures.scale.official:
        sampled, imputed = figures.scale.official.errors
        by_scale = figures.by_scale(figures.points(estimate.raw))
        deviations[:size] += sampled @ by_scale
        deviations[-2:] = symmetric_power(imputed, 0.5) @ by_scale
    return deviations


def _sampling_parts(figures: Figures, deviations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The part of each figure's variance that its own country's sample gives; and the sum of v^2 / df over all parts v."""
    country = figures.version.design.country_of_place
    parts = sum_by(country, np.square(deviations[: len(country)]), figures.countries)
    is_own = figures.country_of == np.arange(figures.countries)[:, None]
    df = np.where(is_own, figures.design_degrees_of_freedom, [[sample.df] for sample in figures.samples])
    return (parts * is_own).sum(axis=0), (parts**2 / df).sum(axis=0)


def _errors(
    figures: Figures,
    estimate: Estimate,
    to_points: np.ndarray,
    deviations: np.ndarray,
    centre: np.ndarray,
    se: np.ndarray,
) -> dict[str, np.ndarray]:
    """The fit's own interval, and the generalised one, which adds the link error unless the first holds it."""
    link, held = np.full(len(se), np.nan), np.zeros(len(se))
    if estimate.link_variance is not None:
        link = held = np.maximum((estimate.link_variance @ to_points * to_points).sum(axis=0), 0)
    elif estimate.link_deviations is not None:
        is_known = np.char.startswith(figures.kind, "country") & ~np.isnan(estimate.link_df)
        link = np.where(is_known, np.square(estimate.link_deviations @ to_points).sum(axis=0), np.nan)
    (own_part, uncertainty), is_sd = _sampling_parts(figures, deviations), np.char.endswith(figures.kind, "_sd")
    link_df = np.nan_to_num(estimate.link_df, nan=np.inf)
    errors = {"link_error": np.sqrt(link), "sampling_df": degrees_of_freedom(se**2 - held, uncertainty)}
    for prefix, part in (("", held), ("generalised_", link)):
        variance = se**2 - held + part
        df = degrees_of_freedom(variance, uncertainty + part**2 / link_df)
        lower, upper = interval(centre, np.sqrt(variance), df, is_sd)
        # In a difference, what other countries' samples do to the scale cancels, and so do their degrees of freedom.
        link_share = np.where(part > 1e-9, part / np.maximum(part + own_part, 1e-100), 0)
        own_uncertainty = (1 - link_share) ** 2 / figures.design_degrees_of_freedom + link_share**2 / link_df
        errors |= {
            f"{prefix}own_df": degrees_of_freedom(np.ones(len(se)), own_uncertainty),
            f"{prefix}se": np.sqrt(variance),
            f"{prefix}lower": lower,
            f"{prefix}upper": upper,
            f"{prefix}df": df,
        }
    return errors


def _emptied(summary: dict[str, np.ndarray], figures: Figures) -> dict[str, np.ndarray]:
    """NaN in place of what the data do not measure, and the reason as the statistic `empty`."""
    reason = figures.empty
    summary = {name: np.where(reason >= Empty.SMALL_GROUP, np.nan, values) for name, values in summary.items()}
    for name in ERRORS:
        summary[name][reason >= Empty.FIXED_BY_SCALE] = np.nan
    for name in LINK_ERRORS:
        summary[name][reason >= Empty.MATCHED] = np.nan
    lacks_link = np.char.startswith(figures.kind, "country") & np.isnan(summary["link_error"])
    return summary | {"empty": np.maximum(reason, Empty.NO_LINK_ERROR * lacks_link)}


def empty_notes(summary: xr.Dataset) -> list[str]:
    """A sentence for each reason why figures are empty, naming them."""
    named: dict[Empty, list[str]] = {}
    for name, variable in summary.items():
        codes = variable.values[STATISTICS.index("empty")]
        for place in np.argwhere(codes > 0):
            labels = [str(variable[dim].values[at]) for dim, at in zip(variable.dims[1:], place, strict=True)]
            named.setdefault(Empty(int(codes[*place])), []).append(f"{name}[{', '.join(labels).expandtabs(1)}]")
    return [f"{listing(names, 4)}: {REASONS[reason]}." for reason, names in sorted(named.items())]


def _without_unmeasured_effects(posterior: xr.Dataset, summary: xr.Dataset) -> xr.Dataset:
    """A term whose coefficient has no SE has no draws on the latent scale either."""
    if "coefficient" not in summary:
        return posterior
    reason = summary["coefficient"].sel(statistic="empty").to_series()
    lost = [":".join(label) for label in reason.index[reason == Empty.FEW_SCHOOLS]]
    effects = [name for name in ("mean_effect", "log_spread_effect") if name in posterior and lost]
    return posterior.assign({name: posterior[name].where(~posterior[f"{name}_term"].isin(lost)) for name in effects})


def _item_tables(problem: Problem, estimate: Estimate) -> xr.Dataset:
    layout = problem.layout
    seen = (problem.version.answers > 0)[:, :, None] & layout.used
    parameters, dif = np.where(layout.used, estimate.items, np.nan), np.where(seen, estimate.dif, np.nan)
    for table in (parameters, dif):
        # What was fixed, shared or ran to a bound has no SE.
        table[1, table[1] < 1e-12] = np.nan
    return xr.Dataset(
        {
            "parameters": (("statistic", "item", "parameter"), parameters),
            "dif": (("statistic", "country", "item", "parameter"), dif),
            "flagged": (("country", "item"), problem.flagged),
            "df": ("country", [sample.df for sample in problem.figures.samples]),
        },
        {
            "statistic": np.array(STATISTICS[:2], object),
            "country": problem.countries,
            "item": problem.version.item_names,
            "parameter": np.array(layout.names, object),
        },
    )
