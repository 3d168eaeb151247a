"""Whether items may be calibrated on one pooled population."""

from typing import Literal

import numpy as np

from bayesirt.data.assessment import Assessment
from bayesirt.data.links import items_seen
from bayesirt.data.scoring import NOT_GIVEN

# Pooling moves a country towards the average by about 0.4 of this share of its distance: 0.4 point in 100 at the limit.
MOST_DEPENDENCE = 0.01


def default_calibration(data: Assessment) -> Literal["pooled", "concurrent"]:
    """`pooled` takes every item's takers for a sample of one population. It is safe if all countries got the same mix."""
    given = data.dataset["responses"].values != NOT_GIVEN
    for cycle in range(len(data.cycles)):
        students = data.cycle_index == cycle
        answers = items_seen(data.country_index[students], given[students], len(data.countries))
        if _dependence(answers) > MOST_DEPENDENCE:
            return "concurrent"
    return "pooled"


def _dependence(answers: np.ndarray) -> float:
    """The largest squared canonical correlation between an answer's country and its item, with countries weighing alike."""
    answers = answers[answers.any(axis=1)][:, answers.any(axis=0)]
    shares = answers / answers.sum(axis=1, keepdims=True)
    # The first singular value is 1, and belongs to the margins.
    return float(np.linalg.svd(shares / np.sqrt(shares.sum(axis=0)), compute_uv=False)[1:].max(initial=0) ** 2)
