"""Students' scores and the information that is missing because ability is not observed (Louis's formula).

The missing information is the posterior covariance of the complete-data score. That score is smooth in ability, so
its covariance is the sum of squares of a few coefficients on the posterior's orthonormal polynomials. This is exact
for the population's parameters, and turns the sum over students into one matrix product.
"""

import math

import numpy as np
from numba import njit

from bayesirt.likelihood.lanes import WIDTH, fill, load, store

CHUNK = 96
NEGLIGIBLE = 1e-10


def polynomial_degree(answers_per_student: float) -> int:
    """Short tests leave wide posteriors, over which a curve is further from a straight line."""
    return 7 if answers_per_student < 9 else 5 if answers_per_student < 18 else 4 if answers_per_student < 100 else 3


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
def _weighted_polynomials(
    posterior: np.ndarray, nodes: np.ndarray, degree: int, basis: np.ndarray, work: np.ndarray
) -> tuple[int, int]:
    """Fill `basis` (node, degree) with posterior times orthonormal polynomial, over the nodes that matter."""
    low, high = 0, len(nodes)
    while posterior[low] < NEGLIGIBLE and low < high - 1:
        low += 1
    while posterior[high - 1] < NEGLIGIBLE and high > low + 1:
        high -= 1
    window = range(np.uint64(low), np.uint64(high))
    centre = 0.0
    for node in window:
        work[0, node], work[1, node], basis[node, 0] = 0.0, 1.0, posterior[node]
        centre += posterior[node] * nodes[node]
    norm = 0.0
    for order in range(1, degree + 1):
        square = moment = 0.0
        for node in window:
            value = (nodes[node] - centre) * work[1, node] - norm * work[0, node]
            work[0, node], work[1, node] = work[1, node], value
            square += posterior[node] * value * value
            moment += posterior[node] * value * value * nodes[node]
        norm = math.sqrt(square)
        scale = 1 / norm if norm > 1e-6 else 0.0
        centre = moment * scale * scale
        for node in window:
            work[1, node] *= scale
            basis[node, order] = posterior[node] * work[1, node]
    return low, high


@njit(cache=True, nogil=True, error_model="numpy")
def scores_and_missing_information(
    posterior: np.ndarray,
    weight: np.ndarray,
    answers: np.ndarray,
    nodes: np.ndarray,
    item_scores: np.ndarray,
    item_column: np.ndarray,
    run_of_record: np.ndarray,
    prior_scores: np.ndarray,
    terms: np.ndarray,
    term_kind: np.ndarray,
    term_column: np.ndarray,
    degree: int,
    scores: np.ndarray,
) -> np.ndarray:
    """Add each record's score to `scores` (record, column), if it has rows, and return the missing information.

    `item_scores` is d log probability by item, answer, parameter and node. `prior_scores` holds each run's mean and
    precision. Term j of the regression acts on the mean if `term_kind[j]` is 0, else on the log SD.
    A column of -1 is a parameter that is held fixed.
    """
    columns = scores.shape[1]
    missing = np.zeros((columns, columns))
    basis, work, moments = np.zeros((len(nodes), WIDTH)), np.empty((2, len(nodes))), np.empty((2, WIDTH))
    free_items = np.array([item for item in range(len(item_column)) if item_column[item].max() >= 0], np.int64)
    local, present = np.empty(columns, np.int64), np.empty(columns, np.int64)
    for start in range(0, len(weight), CHUNK):
        stop = min(start + CHUNK, len(weight))
        # Neighbouring records share a booklet, so a chunk touches few columns.
        local[:] = -1
        for item in free_items:
            if answers[start:stop, item].max() >= 0:
                for column in item_column[item]:
                    if column >= 0:
                        local[column] = 0
        for column in term_column:
            if column >= 0:
                local[column] = 0
        width = 0
        for column in range(columns):
            if local[column] == 0:
                local[column], present[width] = width, column
                width += 1
        coefficients = np.zeros(((stop - start) * degree, width))
        for record in range(start, stop):
            low, high = _weighted_polynomials(posterior[record], nodes, degree, basis, work)
            row, root = (record - start) * degree - 1, math.sqrt(weight[record])
            for item in free_items:
                answer = answers[record, item]
                if answer < 0:
                    continue
                for parameter in range(item_column.shape[1]):
                    column = item_column[item, parameter]
                    if column < 0:
                        continue
                    sums = fill(0.0)
                    for node in range(np.uint64(low), np.uint64(high)):
                        sums = sums + load(basis, np.int64(node) * WIDTH) * item_scores[item, answer, parameter, node]
                    store(moments, 0, sums)
                    if len(scores):
                        scores[record, column] += moments[0, 0]
                    for order in range(1, degree + 1):
                        coefficients[row + order, local[column]] += root * moments[0, order]
            run = run_of_record[record]
            by_mean, by_log_sd = fill(0.0), fill(0.0)
            for node in range(low, high):
                offset = nodes[node] - prior_scores[run, 0]
                by_mean = by_mean + load(basis, node * WIDTH) * (offset * prior_scores[run, 1])
                by_log_sd = by_log_sd + load(basis, node * WIDTH) * (offset * offset * prior_scores[run, 1] - 1)
            store(moments, 0, by_mean)
            store(moments, WIDTH, by_log_sd)
            for term in range(len(term_column)):
                column, kind = term_column[term], term_kind[term]
                if column < 0:
                    continue
                if len(scores):
                    scores[record, column] += terms[run, term] * moments[kind, 0]
                for order in range(1, degree + 1):
                    coefficients[row + order, local[column]] += root * terms[run, term] * moments[kind, order]
        if width:
            product = coefficients.T @ coefficients
            for one in range(width):
                for other in range(width):
                    missing[present[one], present[other]] += product[one, other]
    return missing
