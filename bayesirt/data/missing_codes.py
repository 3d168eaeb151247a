"""Codes for a missing value that nobody declared, in a column of numbers."""

from itertools import pairwise

import numpy as np

# Surveys code a missing value as 9, 97, 9999, -99 and the like. One this many SDs beyond all other values is refused.
MISSING_CODES = {10**digits - less for digits in range(1, 10) for less in range(1, 6)}
CODE_GAP = 4


def missing_code(values: np.ndarray) -> float | None:
    """A usual code that lies past a wide gap, with nothing but such codes beyond it."""
    values = values[~np.isnan(values)]
    for sign in (1, -1):
        distinct = np.unique(sign * values)[::-1]
        for value, below in pairwise(distinct):
            if value not in MISSING_CODES:
                break
            sd_of_rest = values[sign * values <= below].std()
            if value - below > max(CODE_GAP * sd_of_rest, 2) and below > distinct[-1]:
                return sign * value
    return None
