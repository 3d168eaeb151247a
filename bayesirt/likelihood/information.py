"""Students' scores and the information that is missing because ability is not observed (Louis, 1982).

The missing information is the posterior covariance of the complete-data score. That score is smooth in ability, so
its covariance is the sum of squares of a few coefficients on the posterior's orthonormal polynomials. This is exact
for the population's parameters, and turns the sum over students into one matrix product.
"""

import math

import numpy as np
from numba import njit

from bayesirt.likelihood.lanes import WIDTH, fill, load, store

CHUNK, PANEL = 128, 160
NEGLIGIBLE = 1e-9
# Where a chunk's records together touch this many times the columns that one does, a matrix product is mostly zeros.
SCATTERED = 3


def polynomial_degree(answers_per_student: float, *, items_free: bool) -> int:
    """Short tests leave wide posteriors, over which a curve is further from a straight line."""
    if not items_free:
        return 2
    for answers_below, degree in ((9, 7), (18, 5), (100, 4)):
        if answers_per_student < answers_below:
            return degree
    return 2


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
def _weighted_polynomials(
    posterior: np.ndarray, nodes: np.ndarray, degree: int, basis: np.ndarray, work: np.ndarray
) -> tuple[int, int]:
    """Fill `basis` (node, degree) with posterior times orthonormal polynomial, over the nodes that matter.

    Stieltjes's recurrence: b_(k+1) p_(k+1) = (x - a_k) p_k - b_k p_(k-1), where `centre` is a_k = E[x p_k^2] and
    `norm` is the b that makes E[p^2] = 1. The rows of `work` hold the last two polynomials.
    """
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


@njit(inline="always")
def _item_moments(
    basis: np.ndarray, low: int, high: int, curves: np.ndarray, starts: np.ndarray, count: int, moments: np.ndarray
) -> None:
    """Row j of `moments` is the curve at `starts[j]` times `basis`. Four sums at once keep the multipliers busy."""
    for entry in range(0, count, 4):
        at0, at1, at2, at3 = starts[entry], starts[entry + 1], starts[entry + 2], starts[entry + 3]
        sum0 = sum1 = sum2 = sum3 = fill(0.0)
        for node in range(np.uint64(low), np.uint64(high)):
            row = load(basis, np.int64(node) * WIDTH)
            sum0, sum1 = sum0 + row * curves[at0 + node], sum1 + row * curves[at1 + node]
            sum2, sum3 = sum2 + row * curves[at2 + node], sum3 + row * curves[at3 + node]
        store(moments, entry * WIDTH, sum0)
        store(moments, (entry + 1) * WIDTH, sum1)
        store(moments, (entry + 2) * WIDTH, sum2)
        store(moments, (entry + 3) * WIDTH, sum3)


@njit(cache=True, nogil=True)
def _add_pairs(half: np.ndarray, columns: np.ndarray, moments: np.ndarray, weight: float, work: np.ndarray) -> None:
    """One record's products, pair by pair. `work` has a row for each degree."""
    for entry in range(len(columns)):
        for order in range(1, len(work)):
            work[order, entry] = moments[entry, order]
    size = work.shape[1]
    for left in range(len(columns)):
        for right in range(0, left + 1, WIDTH):
            products = fill(0.0)
            for order in range(1, len(work)):
                products = products + load(work, order * size + right) * moments[left, order]
            store(work, right, products * weight)
        work[0, left] /= 2
        row = columns[left]
        for partner in range(np.uint64(left + 1)):
            half[row, columns[partner]] += work[0, partner]


@njit(cache=True, nogil=True)
def _add_product(half: np.ndarray, present: np.ndarray, coefficients: np.ndarray) -> None:
    """The lower triangle of a chunk's products, a panel of rows at a time."""
    for start in range(0, len(present), PANEL):
        stop = min(start + PANEL, len(present))
        product = coefficients[start:stop] @ coefficients[:stop].T
        for left in range(start, stop):
            product[left - start, left] /= 2
            row, product_row = half[present[left]], product[left - start]
            for right in range(np.uint64(left + 1)):
                row[present[right]] += product_row[right]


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
    """Add each record's score to `scores` (record, column), if it has rows, and return half the missing information.

    The whole is the result plus its transpose. `item_scores` is d log probability by item, answer, parameter and node.
    `prior_scores` holds each run's mean and precision. Term j of the regression acts on the mean if `term_kind[j]`
    is 0, else on the log SD. A column of -1 is a parameter that is held fixed.
    """
    _, categories, parameters, size = item_scores.shape
    half, curves = np.zeros((scores.shape[1], scores.shape[1])), item_scores.ravel()
    free_items = np.array([item for item in range(len(item_column)) if item_column[item].max() >= 0], np.uint64)
    most_entries = len(free_items) * parameters + len(term_column) + WIDTH
    basis, work, pair_work = np.zeros((size, WIDTH)), np.empty((2, size)), np.zeros((degree + 1, most_entries))
    # A record's entries: the parameters that its answers inform, each with its column and its moments.
    columns, starts, moments = (
        np.empty(most_entries, np.uint64),
        np.zeros(most_entries, np.uint64),
        np.empty((most_entries, WIDTH)),
    )
    given, local = np.empty(len(free_items), np.uint64), np.empty(len(half), np.int64)
    for start in range(0, len(weight), CHUNK):
        stop = min(start + CHUNK, len(weight))
        # Neighbouring records mostly share a booklet, so a chunk touches few columns.
        uses = np.zeros(len(free_items), np.int64)
        for record in range(start, stop):
            for free_index, item in enumerate(free_items):
                uses[free_index] += answers[record, item] >= 0
        touched = np.zeros(len(half) + 1, np.bool_)
        touched[item_column[free_items[uses > 0]].ravel()] = touched[term_column] = True
        present = np.flatnonzero(touched[:-1]).astype(np.uint64)
        local[present] = np.arange(len(present))
        scattered = len(present) > SCATTERED * (uses.sum() * parameters / (stop - start) + len(term_column))
        coefficients = np.zeros((0 if scattered else len(present), (stop - start) * degree), np.float32)
        for record in range(start, stop):
            low, high = _weighted_polynomials(posterior[record], nodes, degree, basis, work)
            answered = count = 0
            for item in free_items:
                given[answered] = item
                answered += answers[record, item] >= 0
            for item in given[:answered]:
                curve = (np.int64(item) * categories + answers[record, item]) * parameters
                for parameter in range(parameters):
                    columns[count], starts[count] = item_column[item, parameter], (curve + parameter) * size
                    count += item_column[item, parameter] >= 0
            _item_moments(basis, low, high, curves, starts, count, moments)
            run = run_of_record[record]
            by_mean, by_log_sd = fill(0.0), fill(0.0)
            for node in range(low, high):
                offset = nodes[node] - prior_scores[run, 0]
                by_mean = by_mean + load(basis, node * WIDTH) * (offset * prior_scores[run, 1])
                by_log_sd = by_log_sd + load(basis, node * WIDTH) * (offset * offset * prior_scores[run, 1] - 1)
            for term in range(len(term_column)):
                columns[count] = term_column[term]
                store(moments, count * WIDTH, (by_log_sd if term_kind[term] else by_mean) * terms[run, term])
                count += term_column[term] >= 0
            for entry in range(count if len(scores) else 0):
                scores[record, columns[entry]] += moments[entry, 0]
            if scattered:
                _add_pairs(half, columns[:count], moments, weight[record], pair_work)
                continue
            root_weight, first = math.sqrt(weight[record]), np.uint64((record - start) * degree)
            for entry in range(np.uint64(count)):
                row = np.uint64(local[columns[entry]])
                for order in range(np.uint64(degree)):
                    coefficients[row, first + order] += root_weight * moments[entry, order + np.uint64(1)]
        if not scattered:
            _add_product(half, present, coefficients)
    return half
