"""Draws of the centred effects as the model's named variables."""

import numpy as np
import xarray as xr

from bayesirt.inference.bayes.coordinates import Coordinates
from bayesirt.likelihood.logits import DIFFICULTY, SLOPE
from bayesirt.model.components.component import SHARED
from bayesirt.model.hierarchy import Hierarchy


def item_draws(hierarchy: Hierarchy, effects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By draw: the international item table, and the departures from it of the cells that have DIF."""
    is_shared = np.concatenate([effect.country == SHARED for effect in hierarchy.effects])
    table, cells = hierarchy.entries.items[0], hierarchy.entries.items[hierarchy.has_dif]
    international = (hierarchy.loadings[table.ravel()] * is_shared @ effects.T).T + hierarchy.offset[table.ravel()]
    departures = (hierarchy.loadings[cells.ravel()] * ~is_shared @ effects.T).T
    return international.reshape(len(effects), *table.shape), departures.reshape(len(effects), *cells.shape)


def model_variables(
    coordinates: Coordinates,
    log_scales: np.ndarray,
    centred_effects: np.ndarray,
    chains: tuple[int, ...],
    *,
    brief: bool,
) -> xr.Dataset:
    """The PyMC model's variables, and each cell's whole DIF. If `brief`, only the scalars and those by country."""
    hierarchy, variables = coordinates.hierarchy, {}
    scales, effects = np.exp(coordinates.scale_values(log_scales)), coordinates.effects(centred_effects)
    for term in hierarchy.terms:
        if 0 in hierarchy.shape(term) or (brief and set(term.dims) - {"country"}):
            continue
        if term.family == "log-normal":
            values = scales[:, coordinates.scale_index[term.name]]
        else:
            values = effects[:, coordinates.effect_index[term.name]]
        values = values.reshape(*chains, *hierarchy.shape(term)).astype(np.float32)
        variables[term.name] = ("chain", "draw", *term.dims), values
    coords = {dim: hierarchy.coords[dim] for dims, _ in variables.values() for dim in dims[2:]}
    has_dif, layout = hierarchy.has_dif, hierarchy.problem.layout
    if not brief and has_dif.any():
        _, departures = item_draws(hierarchy, effects)
        for column in [DIFFICULTY] if layout.common_slope else [SLOPE, DIFFICULTY]:
            values = np.zeros((len(effects), *has_dif.shape), np.float32)
            values[:, has_dif] = departures[:, :, column]
            by_cell = values.reshape(*chains, *has_dif.shape)
            variables[f"dif_{layout.names[column]}"] = ("chain", "draw", "country", "item"), by_cell
    return xr.Dataset(variables, coords)
