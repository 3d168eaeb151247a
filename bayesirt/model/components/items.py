"""The international item parameters: each kind is normal over items, with a mean and an SD to estimate."""

import numpy as np
import pandas as pd

from bayesirt.likelihood.logits import ItemLayout
from bayesirt.model.components.component import Component, Entries, Role, Term
from bayesirt.model.problem import Problem, starting_items


def parameter_kinds(layout: ItemLayout) -> dict[str, np.ndarray]:
    """Each kind of item parameter, with a mask of its columns."""
    column = np.arange(len(layout.names))
    kinds = {name: column == number for number, name in enumerate(layout.named)}
    if layout.steps:
        kinds["step"] = column >= len(layout.named)
    return kinds


def parameter_labels(problem: Problem, kind: str, item: np.ndarray, column: np.ndarray) -> np.ndarray:
    """The item's name, and for a step also which."""
    names = problem.responses.item_names[item]
    return names + [f":{problem.layout.names[number]}" for number in column] if kind == "step" else names


def international_items(entries: Entries) -> Component:
    """Those that are not fixed."""
    problem, layout, component = entries.problem, entries.problem.layout, Component(Role.ITEMS, entries)
    is_free = layout.used & np.isnan(problem.fixed)
    first_guess = starting_items(layout, problem.responses.mean_score, problem.fixed)
    for kind, columns in parameter_kinds(layout).items():
        item, column = np.nonzero(is_free & columns)
        if not len(item):
            continue
        target = entries.items[:, item, column]
        mean = Term(f"{kind}_mean", prior=entries.priors[f"{kind}_mean"])
        if kind == "slope" and layout.common_slope:
            component.add_effect(mean._replace(name="slope"), target[..., None])
            continue
        component.add_effect(mean, np.zeros((0, 1), int))
        dim = "item" if len(item) == len(is_free) and kind != "step" else f"{kind}_item"
        # An item given in several cycles has a column for each, and one parameter.
        source, component.coords[dim] = pd.factorize(parameter_labels(problem, kind, item, column))
        start = np.zeros(len(component.coords[dim]))
        if kind == "difficulty":
            start[source] = first_guess[item, column]
        term = Term(kind, (dim,), parent=mean.name, scales=(component.add_scale(f"{kind}_sd"),))
        component.add_effect(term, target, source, start=start)
    return component
