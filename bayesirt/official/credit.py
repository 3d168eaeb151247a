"""From official response codes to scores. What a code means is read from its label."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from bayesirt.data.columns import code
from bayesirt.data.scoring import NOT_GIVEN, NOT_REACHED, OMITTED
from bayesirt.errors import InputError, listing

FULL = 100
# The first pattern that a label matches decides. An invalid or multiple response is a wrong one.
_MEANINGS = (
    (r"not\s*reached|unreached", NOT_REACHED),
    (r"not\s*(applicable|admin)|^n/?a$|valid skip", NOT_GIVEN),
    (r"no response|missing|omitted", OMITTED),
    (r"invalid|multiple|^m/r$|crossed|interpretable|two or more|no credit|incorrect|score.0", 0),
    (r"partial|score.1", 1),
    (r"score.2", 2),
    (r"score.3", 3),
    (r"full credit|correct", FULL),
)


def meaning(label: str) -> int | None:
    return next((score for pattern, score in _MEANINGS if re.search(pattern, label.strip(), re.IGNORECASE)), None)


def credit_by_label(labels: Mapping[str, str]) -> dict[str, int]:
    """Full credit is 2 where a label gives partial credit, else 1."""
    meanings = {value: meaning(label) for value, label in labels.items()}
    full = 2 if 1 in meanings.values() else 1
    return {value: full if score == FULL else score for value, score in meanings.items() if score is not None}


def scored(column: pd.Series, credit: Mapping[str, int], file: str) -> np.ndarray:
    """An empty cell was not administered. A code without a meaning is refused."""
    index, values = pd.factorize(column)
    codes = [code(value) for value in values]
    if strange := [value for value in codes if value and value not in credit]:
        raise InputError(
            f"{file}: the item {column.name} has the code {listing(strange)}, and no label says what credit that earns."
        )
    # An empty cell has the index -1, and so takes the last entry.
    score_of_code = [credit.get(value, NOT_GIVEN) for value in codes] + [NOT_GIVEN]
    return np.array(score_of_code, np.int8)[index]
