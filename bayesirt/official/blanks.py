"""Files in which omitted answers were blanked, as R's haven does to SPSS's missing codes by default."""

from typing import NamedTuple

import numpy as np

from bayesirt.data.links import items_seen
from bayesirt.data.scoring import NOT_GIVEN, NOT_REACHED, OMITTED

# A form holds the items that this share of its students answered. Under that, they are strays from another form.
LEAST_SHARE = 0.05
# Where a form fixes the items, its students answer at least this share of them. Routing leaves them far fewer.
LEAST_COMPLETE = 0.65


class Recovery(NamedTuple):
    """Whether any answers had been blanked, whether they are back, and whether not-reached ones are among them."""

    was_blanked: bool = False
    is_recovered: bool = False
    holds_not_reached: bool = False


def recover_blanks(scores: np.ndarray, form: np.ndarray, *, is_adaptive: bool) -> Recovery:
    """In one country and domain, mark as omitted the empty cells of items that the student's form holds."""
    given = scores != NOT_GIVEN
    took_part = given.any(axis=1)
    if (scores == OMITTED).any() or not took_part.any():
        return Recovery()
    forms = form.max() + 1
    students_of_form = np.bincount(form, took_part, forms)
    holds = items_seen(form, given, forms) > LEAST_SHARE * students_of_form[:, None]
    expected = holds[form] & took_part[:, None]
    blank = expected & ~given
    if not blank.any():
        return Recovery()
    answered_share = 1 - blank.sum() / expected.sum()
    if is_adaptive or answered_share < LEAST_COMPLETE:
        return Recovery(was_blanked=True)
    scores[blank] = OMITTED
    return Recovery(was_blanked=True, is_recovered=True, holds_not_reached=not (scores == NOT_REACHED).any())
