"""Where each cluster stands in its booklet, found from the answers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from bayesirt.data.links import items_seen
from bayesirt.data.scoring import NOT_GIVEN, NOT_REACHED
from bayesirt.errors import listing
from bayesirt.official.imported import Imported

CERTAINTY = 1e-3


def booklet_positions(cycle: Imported, forms: Mapping[str, list[Any]]) -> tuple[pd.DataFrame | None, list[str]]:
    """The booklet table, or None, with notes that say why or how the answers differ from the expected forms.

    A cluster is the items that the same booklets hold. Of a booklet's two, the one that students fail to reach is second.
    That is McNemar's exact test: were the order immaterial, a student who left just one cluster unfinished would be as
    likely to have left either.
    """
    group, booklets = pd.factorize(cycle.students["booklet"], sort=True)
    given = cycle.scores != NOT_GIVEN
    holds = items_seen(group, given, len(booklets)) > 0
    names = cycle.items["item"].to_numpy()
    if unknown := [name for name, held in zip(booklets, holds, strict=True) if held.any() and name not in forms]:
        return None, [
            f"There is no 'positions' factor: positions are known for booklets {listing(forms, 20)}, not for {listing(unknown)}."
        ]
    rows, differing = [], []
    for index, booklet in enumerate(booklets):
        if not holds[index].any():
            continue
        items = np.flatnonzero(holds[index])
        cluster = np.unique(holds[:, items], axis=1, return_inverse=True)[1]
        if cluster.max() != 1:
            return None, [
                f"There is no 'positions' factor: the answers to booklet {booklet} do not fall into two clusters."
            ]
        not_reached = cycle.scores[np.ix_(group == index, items)] == NOT_REACHED
        unfinished_0 = not_reached[:, cluster == 0].any(axis=1)
        unfinished_1 = not_reached[:, cluster == 1].any(axis=1)
        discordant = [int((unfinished_0 & ~unfinished_1).sum()), int((unfinished_1 & ~unfinished_0).sum())]
        if not sum(discordant) or binomtest(discordant[0], sum(discordant)).pvalue > CERTAINTY:
            return None, [
                f"There is no 'positions' factor: the not-reached answers to booklet {booklet} do not show which cluster came first."
            ]
        start, *expected = forms[booklet]
        is_second = cluster == np.argmax(discordant)
        position = dict(zip(names[items], start + is_second, strict=True))
        if [position.get(item) for item in expected] != [start, start + 1]:
            differing.append(booklet)
        rows += [(booklet, item, item_position) for item, item_position in position.items()]
    verdict = "agree with the expected forms"
    if differing:
        verdict = f"differ from the expected forms in booklet {listing(differing, 20)}"
    table = pd.DataFrame(rows, columns=["booklet", "item", "position"])
    return table, [f"Positions were taken from the answers, which {verdict}."]
