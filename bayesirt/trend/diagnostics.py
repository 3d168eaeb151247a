"""Why trends differ: the relative difficulty of the link items, and shifts in the covariates."""

from itertools import combinations

import numpy as np
import pandas as pd

from bayesirt.likelihood.logits import DIFFICULTY, SLOPE
from bayesirt.model.regression import read_variables
from bayesirt.trend.panel import Panel
from bayesirt.trend.scaling import EXTREME, Scalings

LINK_COLUMNS = [
    "country",
    "from",
    "to",
    "n_link",
    "unique_from",
    "link",
    "unique_to",
    "national",
    "international",
    "relative_difficulty",
]


def link_difficulty(scalings: Scalings) -> pd.DataFrame:
    """Tables 4 and 5 of Gebhardt and Adams (2007), in logits.

    `national` is how much easier a country finds the link items than the first cycle's other items, less the same for
    the second cycle's. `international` is that figure from international parameters, over the items the country kept.
    """
    panel = scalings.panel
    national, international = (
        scalings.tables(parameters, "joint").values for parameters in ("national", "international")
    )
    rows = []
    for country, tables in zip(panel.data.countries, np.stack([national, international], axis=1), strict=True):
        difficulty = tables[..., DIFFICULTY] / np.nanmean(tables[..., SLOPE], axis=1, keepdims=True)
        used = np.abs(tables[0, :, DIFFICULTY]) < EXTREME
        for earlier, later in combinations(np.unique(panel.cycle_of[used]), 2):
            first, second = (used & (panel.cycle_of == cycle) for cycle in (earlier, later))
            linked = np.isin(panel.first_column, np.intersect1d(panel.first_column[first], panel.first_column[second]))
            sets = first & ~linked, first & linked, second & ~linked
            before, link, after = (difficulty[:, own].mean(axis=1) if own.any() else np.full(2, np.nan) for own in sets)
            relative = np.nan_to_num(before - link) - np.nan_to_num(after - link)
            span = panel.data.cycles[earlier], panel.data.cycles[later]
            rows.append(
                [country, *span, sets[1].sum(), before[0], link[0], after[0], *relative, relative[0] - relative[1]]
            )
    return pd.DataFrame(rows, columns=LINK_COLUMNS).query("n_link > 0")


def covariate_shifts(panel: Panel) -> pd.DataFrame:
    """Table 6 of the paper: each covariate's weighted mean, and its share of missing values, in each cycle."""
    version, rows = panel.version, []
    for variable in read_variables(panel.data, panel.settings.covariates):
        for country, own in zip(panel.data.countries, version.rows, strict=True):
            weight, cycle = version.weight[own], version.cycle[own]
            for term, values in variable.terms(version.students[own], weight).items():
                means = {
                    panel.data.cycles[one]: np.average(values[cycle == one], weights=weight[cycle == one])
                    for one in np.unique(cycle)
                }
                rows += [[country, term, *span, means[span[0]], means[span[1]]] for span in combinations(means, 2)]
    table = pd.DataFrame(rows, columns=["country", "term", "from", "to", "mean_from", "mean_to"])
    return table.assign(shift=table["mean_to"] - table["mean_from"])
