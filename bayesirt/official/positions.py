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
    """
    group, booklets = pd.factorize(cycle.students["booklet"], sort=True)
    given = cycle.scores != NOT_GIVEN
    holds, names = items_seen(group, given, len(booklets)) > 0, cycle.items["item"].to_numpy()
    if unknown := [name for name, own in zip(booklets, holds, strict=True) if own.any() and name not in forms]:
        return None, [
            f"There is no 'positions' factor: positions are known for booklets {listing(forms, 20)}, not for {listing(unknown)}."
        ]
    rows, differing = [], []
    for place, booklet in enumerate(booklets):
        if not holds[place].any():
            continue
        own = np.flatnonzero(holds[place])
        cluster = np.unique(holds[:, own], axis=1, return_inverse=True)[1]
        if cluster.max() != 1:
            return None, [
                f"There is no 'positions' factor: the answers to booklet {booklet} do not fall into two clusters."
            ]
        unreached = [
            (cycle.scores[np.ix_(group == place, own[cluster == one])] == NOT_REACHED).any(axis=1) for one in (0, 1)
        ]
        only = [int((unreached[one] & ~unreached[1 - one]).sum()) for one in (0, 1)]
        if not sum(only) or binomtest(only[0], sum(only)).pvalue > CERTAINTY:
            return None, [
                f"There is no 'positions' factor: the not-reached answers to booklet {booklet} do not show which cluster came first."
            ]
        start, *expected = forms[booklet]
        position = dict(zip(names[own], start + (cluster == np.argmax(only)), strict=True))
        differing += [booklet] * ([position.get(item) for item in expected] != [start, start + 1])
        rows += [(booklet, item, at) for item, at in position.items()]
    note = (
        f"differ from the expected forms in booklet {listing(differing, 20)}"
        if differing
        else "agree with the expected forms"
    )
    return pd.DataFrame(rows, columns=["booklet", "item", "position"]), [
        f"Positions were taken from the answers, which {note}."
    ]
