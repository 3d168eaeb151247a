"""The hierarchical trend model: `random` country DIF, and link items that drift between cycles."""

import numpy as np
import pandas as pd

from bayesirt.likelihood.logits import DIFFICULTY
from bayesirt.model.hierarchy import Hierarchy, Term
from bayesirt.model.problem import Problem
from bayesirt.trend.panel import Panel


def drifting_hierarchy(problem: Problem, panel: Panel) -> Hierarchy:
    """A link item's difficulty drifts in each cycle, by item and by unit, in all countries together and in each alone."""
    hierarchy, version, link = Hierarchy(problem), panel.version, panel.is_link
    unit, unit_names = version.units
    cycles = ":" + np.array(panel.data.cycles, dtype=object)[panel.cycle_of[link]]
    levels: dict[str, tuple[np.ndarray, tuple[str, ...]]] = {"item": (version.item_names[link] + cycles, ())}
    if len(set(unit[link])) < len(set(version.items[link])):
        levels["unit"] = unit_names[unit[link]] + cycles, (hierarchy.scale("drift_unit_ratio"),)
    shared, national = hierarchy.scale("drift_sd"), hierarchy.scale("drift_country_sd")
    target, countries = hierarchy.item_entries[:, link, DIFFICULTY], np.arange(len(problem.countries))
    for level, (labels, ratio) in levels.items():
        dim = f"link_{level}"
        index, hierarchy.coords[dim] = pd.factorize(labels)
        size = index.max() + 1
        hierarchy.add(Term(f"drift_{level}", (dim,), scales=(shared, *ratio)), target, index)
        term = Term(f"drift_country_{level}", ("country", dim), scales=(national, *ratio))
        hierarchy.add(term, target, countries[:, None] * size + index, np.repeat(countries, size))
    return hierarchy
