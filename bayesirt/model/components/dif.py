"""Country DIF: separate parameters for the flagged cells, or random departures in every cell."""

import numpy as np
import pandas as pd

from bayesirt.likelihood.logits import DIFFICULTY, SLOPE
from bayesirt.model.components.component import Component, Entries, Role, Term
from bayesirt.model.components.items import parameter_kinds, parameter_labels


def flagged_dif(entries: Entries) -> Component:
    """Their priors are wide, so that a flagged cell tells next to nothing of its country's level."""
    problem, component = entries.problem, Component(Role.FIXED_DIF, entries)
    for kind, columns in parameter_kinds(problem.layout).items():
        if kind == "slope" and problem.layout.common_slope:
            continue
        country, item, column = np.nonzero(problem.flagged[:, :, None] & problem.may_differ & columns)
        name, dim = f"flagged_{kind}", f"flagged_{kind}_cell"
        component.coords[dim] = problem.countries[country] + ":" + parameter_labels(problem, kind, item, column)
        term = Term(name, (dim,), prior=entries.priors[name])
        component.add_effect(term, entries.items[country, item, column], country=country)
    return component


def random_dif(entries: Entries) -> Component:
    """A unit effect plus an item effect. For an item alone in its unit only their sum tells, so it is one effect."""
    problem, component = entries.problem, Component(Role.LINK_ERROR, entries)
    item_names, (unit, unit_names) = problem.responses.item_names, problem.responses.units
    in_unit = pd.Series(item_names).groupby(unit).transform("nunique").to_numpy() > 1
    levels = {"single": (~in_unit, item_names), "item": (in_unit, item_names), "unit": (in_unit, unit_names[unit])}
    levels = {level: (items, labels) for level, (items, labels) in levels.items() if items.any()}
    country_sd = component.add_scale("dif_sd", ("country",), parent=component.add_scale("dif_typical_sd"))
    kinds: dict[str, tuple[int, tuple[str, ...]]] = {"difficulty": (DIFFICULTY, (country_sd,))}
    if not problem.layout.common_slope:
        kinds["slope"] = SLOPE, (country_sd, component.add_scale("dif_slope_ratio"))
    for level, (items, labels) in levels.items():
        index, component.coords[f"dif_{level}"] = pd.factorize(labels[items])
        ratio = (component.add_scale(f"dif_{level}_ratio"),) if level != "item" and "item" in levels else ()
        for kind, (column, scales) in kinds.items():
            term = Term(f"dif_{kind}_{level}", ("country", f"dif_{level}"), scales=scales + ratio)
            if problem.choices.dif == "robust":
                term = term._replace(family="student")
            component.add_by_country(term, entries.items[:, items, column], index)
    return component
