"""Drift: link items whose difficulty changes between cycles."""

import numpy as np
import pandas as pd

from bayesirt.likelihood.logits import DIFFICULTY
from bayesirt.model.components.component import Component, Entries, Role, Term
from bayesirt.model.panel import Panel


def drift(entries: Entries, panel: Panel) -> Component:
    """A link item drifts in each cycle, by item and by unit, in all countries together and in each alone."""
    responses, is_link, component = panel.responses, panel.is_link, Component(Role.LINK_ERROR, entries)
    unit, unit_names = responses.units
    in_cycle = ":" + np.array(panel.data.cycles, dtype=object)[panel.cycle_of[is_link]]
    levels: dict[str, tuple[np.ndarray, tuple[str, ...]]] = {"item": (responses.item_names[is_link] + in_cycle, ())}
    if len(set(unit[is_link])) < len(set(responses.items[is_link])):
        levels["unit"] = unit_names[unit[is_link]] + in_cycle, (component.add_scale("drift_unit_ratio"),)
    shared_sd, national_sd = component.add_scale("drift_sd"), component.add_scale("drift_country_sd")
    target = entries.items[:, is_link, DIFFICULTY]
    for level, (labels, ratio) in levels.items():
        dim = f"link_{level}"
        index, component.coords[dim] = pd.factorize(labels)
        shared = Term(f"drift_{level}", (dim,), scales=(shared_sd, *ratio))
        national = Term(f"drift_country_{level}", ("country", dim), scales=(national_sd, *ratio))
        component.add_effect(shared, target, index)
        component.add_by_country(national, target, index)
    return component
