"""Classical statistics of one sample's answers, which need no item response model and allow any booklet design.

With d the answers less their items' means, the mean of d_j d_k over all pairs of a student's answers is the mean
covariance between items. Only actual answers count: omissions come in runs, and would pass for a correlation.
"""

from typing import NamedTuple

import numpy as np

from bayesirt.data.links import BLOCK_ROWS
from bayesirt.data.scoring import NOT_GIVEN

LEAST_ANSWERS = 30


class ScoreStatistics(NamedTuple):
    """Unweighted. The last three are NaN if no answers vary or no student has two."""

    answers: int
    zero_share: float
    perfect_share: float
    nonzero_score: float  # of the other students: the mean share of points beyond their first
    variance: float
    facility: np.ndarray  # by item: the mean score over the top one, NaN with few answers
    correlation: float = np.nan
    covariance_z: float = np.nan
    reliability: float = np.nan


def score_statistics(responses: np.ndarray, students: np.ndarray, top_score: np.ndarray) -> ScoreStatistics:
    """For the rows `students` of `responses`. Where everybody answers every item, `reliability` is Cronbach's alpha."""
    # A few rows at a time, since centring widens them to four bytes a cell.
    blocks = [students[start : start + BLOCK_ROWS] for start in range(0, len(students), BLOCK_ROWS)]
    item_answers, item_points = np.sum([_item_sums(responses[rows]) for rows in blocks], axis=0)
    item_mean = (item_points / np.maximum(item_answers, 1)).astype(np.float32)
    by_student = np.hstack([_student_sums(responses[rows], item_mean, top_score) for rows in blocks])
    answers, total, squares, is_zero, is_perfect, beyond_first = by_student

    variance = squares.sum() / max(answers.sum(), 1)
    facility = np.where(item_answers >= LEAST_ANSWERS, item_mean / np.maximum(top_score, 1), np.nan)
    nonzero_score = beyond_first.sum() / max((1 - is_zero).sum(), 1)
    statistics = ScoreStatistics(
        int(answers.sum()), is_zero.mean(), is_perfect.mean(), nonzero_score, variance, facility
    )
    pairs = answers * (answers - 1)
    if not variance or not pairs.any():
        return statistics
    products = total**2 - squares  # the sum of d_j d_k over j != k
    covariance = products.sum() / pairs.sum()
    # The linearised SE of a ratio R = sum(y) / sum(x) over students: sqrt(sum((y - R x)^2)) / sum(x).
    covariance_se = np.linalg.norm(products - covariance * pairs) / pairs.sum()
    correlation = covariance / variance
    length = answers[answers > 0].mean()
    # Spearman and Brown's formula, k r / (1 + (k - 1) r) for k items. A negative correlation means no reliability at all.
    positive = np.clip(correlation, 0, 1)
    reliability = length * positive / (1 + (length - 1) * positive)
    covariance_z = covariance / max(covariance_se, np.finfo(float).eps)
    return statistics._replace(correlation=correlation, covariance_z=covariance_z, reliability=reliability)


def _item_sums(scores: np.ndarray) -> np.ndarray:
    """By item: the numbers of answers and of points."""
    return np.array([(scores >= 0).sum(axis=0), np.maximum(scores, 0).sum(axis=0)])


def _student_sums(scores: np.ndarray, item_mean: np.ndarray, top_score: np.ndarray) -> np.ndarray:
    """By student: the number of answers, the sums of d and d^2, whether the score is zero or perfect, and its size."""
    answered = scores >= 0
    centred = (scores - item_mean) * answered
    is_zero = scores.max(axis=1) <= 0
    is_perfect = ((scores == top_score) | (scores == NOT_GIVEN)).all(axis=1)
    squares = np.einsum("ij,ij->i", centred, centred)
    possible = (scores != NOT_GIVEN).astype(np.float32) @ top_score.astype(np.float32)
    # Every score but zero has one point, which in a short test would pass for doing well.
    points = np.maximum(scores, 0).sum(axis=1)
    beyond_first = np.maximum(points - 1, 0) / np.maximum(possible, 1)
    return np.array([answered.sum(axis=1), centred.sum(axis=1), squares, is_zero, is_perfect, beyond_first], float)
