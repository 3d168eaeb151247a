"""Why a figure, or one of its errors, is left empty."""

from enum import IntEnum

import numpy as np


class Empty(IntEnum):
    """The numbers are stored with each fit, as the statistic `empty`, so they never change.

    A greater number leaves more empty.
    """

    NOTHING = 0
    NO_LINK_ERROR = 1
    MATCHED = 2
    FIXED_BY_SCALE = 3
    FEW_SCHOOLS = 4
    SMALL_GROUP = 5
    EXTREME_GROUP = 6
    NO_COVARIATE = 7


REASONS = {
    Empty.NOTHING: "",
    Empty.NO_LINK_ERROR: "no link error: it needs another country or fixed items, and three units of items that link this one",
    Empty.MATCHED: "no model or link error: the scale takes this figure from the official plausible values",
    Empty.FIXED_BY_SCALE: "no error: the scale fixes this figure, and the answers do not measure it",
    Empty.FEW_SCHOOLS: "no standard error: it rests on under three schools",
    Empty.SMALL_GROUP: "not measured: an SD needs 30 students whose score is neither zero nor perfect",
    Empty.EXTREME_GROUP: "not measured: all of the group's students have a zero score, or all a perfect one",
    Empty.NO_COVARIATE: "not measured: the country lacks a covariate in one of these cycles",
}
SET_BY_SCALE = [Empty.MATCHED, Empty.FIXED_BY_SCALE]


def in_words(codes: np.ndarray) -> list[str]:
    return [REASONS[Empty(int(code))] for code in np.nan_to_num(codes)]
