"""Why trends differ: the relative difficulty of the link items, and shifts in the covariates."""

from itertools import combinations

import numpy as np
import pandas as pd

from bayesirt.inference.trends.scalings import EXTREME, Scalings
from bayesirt.likelihood.logits import DIFFICULTY, SLOPE
from bayesirt.model.panel import Panel
from bayesirt.model.regression import read_variables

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
    national, international = scalings.tables(national=True).values, scalings.tables(national=False).values
    rows = []
    for country, tables in zip(panel.data.countries, np.stack([national, international], axis=1), strict=True):
        difficulty = tables[..., DIFFICULTY] / np.nanmean(tables[..., SLOPE], axis=1, keepdims=True)
        used = np.abs(tables[0, :, DIFFICULTY]) < EXTREME
        for earlier, later in combinations(np.unique(panel.cycle_of[used]), 2):
            first, second = (used & (panel.cycle_of == cycle) for cycle in (earlier, later))
            linked = np.isin(panel.first_column, np.intersect1d(panel.first_column[first], panel.first_column[second]))
            is_link = first & linked
            before, link, after = (_mean(difficulty, items) for items in (first & ~linked, is_link, second & ~linked))
            by_national, by_international = np.nan_to_num(before - link) - np.nan_to_num(after - link)
            span = panel.data.cycles[earlier], panel.data.cycles[later]
            easiness = by_national, by_international, by_national - by_international
            rows.append([country, *span, is_link.sum(), before[0], link[0], after[0], *easiness])
    return pd.DataFrame(rows, columns=LINK_COLUMNS).query("n_link > 0")


def _mean(difficulty: np.ndarray, items: np.ndarray) -> np.ndarray:
    return difficulty[:, items].mean(axis=1) if items.any() else np.full(len(difficulty), np.nan)


def covariate_shifts(panel: Panel) -> pd.DataFrame:
    """Table 6 of the paper: each covariate's weighted mean, and its share of missing values, in each cycle."""
    responses, rows = panel.responses, []
    for variable in read_variables(panel.data, panel.settings.covariates):
        for country, of_country in zip(panel.data.countries, responses.rows, strict=True):
            weight, cycle = responses.weight[of_country], responses.cycle[of_country]
            for regressor, values in variable.terms(responses.students[of_country], weight).items():
                means = {
                    panel.data.cycles[number]: np.average(values[cycle == number], weights=weight[cycle == number])
                    for number in np.unique(cycle)
                }
                for earlier, later in combinations(means, 2):
                    rows.append([country, regressor.name, earlier, later, means[earlier], means[later]])
    table = pd.DataFrame(rows, columns=["country", "term", "from", "to", "mean_from", "mean_to"])
    return table.assign(shift=table["mean_to"] - table["mean_from"])
