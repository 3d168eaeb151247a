"""The kernel: the weighted marginal log likelihood of pattern tables on an even grid, and its gradient.

With w a record's weight, g its normal prior on the nodes q, and P the probabilities of its answers to the items j,

    log likelihood = sum over records of w log(sum_q g_q prod_j P_jq).

The gradient comes from the posterior's expected counts at the nodes, as in the E step of Bock and Aitkin (1981).
"""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from bayesirt.likelihood.lanes import WIDTH, exp, fill, load, log, maximum, store, total
from bayesirt.likelihood.patterns import BLOCK_RECORDS, PADDING_ROWS, Tables
from bayesirt.likelihood.threads import in_threads, thread_count

RESCALE_BELOW = 1e-100
TINY = 1e-300
LEAST_LOG_PROBABILITY = -50.0


class Sums(NamedTuple):
    """What the kernel writes. The last two are filled only if they have rows."""

    log_likelihood: np.ndarray  # block
    counts: np.ndarray  # block, item, score, node: the expected weighted number of students
    mean_gradient: np.ndarray  # run
    log_sd_gradient: np.ndarray  # run
    record_log_likelihood: np.ndarray  # record
    posterior: np.ndarray  # record, node


@njit(cache=True, nogil=True)
def empty_sums(tables: Tables, categories: int, nodes: int, by_record: bool) -> Sums:
    blocks, runs = len(tables.block_run_start) - 1, len(tables.run_record_start) - 1
    records = len(tables.weight) if by_record else 0
    counts = np.empty((blocks, len(tables.top_score), categories, nodes))
    return Sums(np.empty(blocks), counts, np.empty(runs), np.empty(runs), np.empty(records), np.empty((records, nodes)))


@njit(cache=True, nogil=True, error_model="numpy")
def category_probabilities(logits: np.ndarray, top_score: np.ndarray) -> np.ndarray:
    """From log odds against score 0, by curve, score from 1 and node, to probabilities by curve, score and node."""
    curves, steps, nodes = logits.shape
    probabilities = np.zeros((curves, steps + 1, nodes))
    for curve in range(curves):
        for node in range(0, nodes, WIDTH):
            source, target = curve * steps * nodes + node, curve * (steps + 1) * nodes + node
            largest = fill(0.0)
            for step in range(top_score[curve]):
                largest = maximum(load(logits, source + step * nodes), largest)
            odds_sum = fill(0.0)
            for score in range(top_score[curve] + 1):
                logit = load(logits, source + (score - 1) * nodes) if score else fill(0.0)
                odds = exp(maximum(logit - largest, LEAST_LOG_PROBABILITY))
                store(probabilities, target + score * nodes, odds)
                odds_sum = odds_sum + odds
            share = 1.0 / odds_sum
            for at in range(target, target + (top_score[curve] + 1) * nodes, nodes):
                store(probabilities, at, load(probabilities, at) * share)
    return probabilities


@njit(inline="always")
def _normal_weights(nodes: np.ndarray, mean: float, precision: float, weights: np.ndarray) -> None:
    """A normal density on the grid, summing to 1: a recurrence outwards from the node nearest its mean."""
    step = nodes[1] - nodes[0]
    position = (mean - nodes[0]) / step + 0.5
    peak = int(min(position, len(nodes) - 1.0)) if position > 0 else 0
    decay = math.exp(-step * step * precision)
    mass = weights[peak] = 1.0
    for direction in (1, -1):
        value = 1.0
        ratio = math.exp(-(direction * (nodes[peak] - mean) + step / 2) * step * precision)
        for node in range(peak + direction, len(nodes) if direction > 0 else -1, direction):
            value *= ratio
            ratio *= decay
            weights[node] = value
            mass += value
    for node in range(0, len(nodes), WIDTH):
        store(weights, node, load(weights, node) * (1 / mass))


@njit(inline="always")
def _aligned(size: int) -> np.ndarray:
    """Scratch space that starts on a cache line."""
    space = np.empty(size + WIDTH)
    start = (-(np.int64(space.ctypes.data) // 8)) % WIDTH
    return space[start : start + size]


@njit(forceinline=True)
def _offsets(rows: np.ndarray, quad: int, size: int) -> tuple[int, int, int, int]:
    return rows[quad, 0] * size, rows[quad, 1] * size, rows[quad, 2] * size, rows[quad, 3] * size


@njit(forceinline=True)
def _product(table: np.ndarray, row0: int, row1: int, row2: int, row3: int, node: int) -> Any:
    return (load(table, row0 + node) * load(table, row1 + node)) * (load(table, row2 + node) * load(table, row3 + node))


@njit(forceinline=True)
def _spread(mass: np.ndarray, row0: int, row1: int, row2: int, row3: int, node: int, share: Any) -> None:
    store(mass, row0 + node, load(mass, row0 + node) + share)
    store(mass, row1 + node, load(mass, row1 + node) + share)
    store(mass, row2 + node, load(mass, row2 + node) + share)
    store(mass, row3 + node, load(mass, row3 + node) + share)


@njit(cache=True, nogil=True, error_model="numpy")
def _sum_of_logs(marginals: np.ndarray, weight: np.ndarray, record_values: np.ndarray) -> float:
    """Weighted. Each log is also added to `record_values`, if there are any."""
    marginals[len(weight) : len(weight) + WIDTH] = 1.0
    for at in range(0, len(weight), WIDTH):
        store(marginals, at, log(load(marginals, at)))
    for record in range(len(record_values)):
        record_values[record] += marginals[record]
    result = 0.0
    for record in range(len(weight)):
        result += weight[record] * marginals[record]
    return result


@njit(cache=True, nogil=True, error_model="numpy")
def accumulate(
    tables: Tables,
    probabilities: np.ndarray,
    curve_of_cell: np.ndarray,
    nodes: np.ndarray,
    mean: np.ndarray,
    log_sd: np.ndarray,
    first_block: int,
    stop_block: int,
    sums: Sums,
) -> None:
    """Fill `sums` for a range of blocks.

    `curve_of_cell` gives the row of `probabilities` for each block and item; `mean` and `log_sd`, each run's prior.
    """
    top_score, product_start, products, run_start, record_start, row_start, rows, weight = tables
    block_values, counts, mean_gradient, log_sd_gradient, record_values, posterior = sums
    size = len(nodes)
    item_size = probabilities.shape[1] * size
    leaf_size = len(top_score) * item_size
    most_products = 0
    for block in range(first_block, stop_block):
        most_products = max(most_products, product_start[block + 1] - product_start[block])
    product_base = leaf_size + PADDING_ROWS * size
    table, mass = _aligned(product_base + most_products * size), _aligned(product_base + most_products * size)
    for at in range(leaf_size, product_base, WIDTH):
        store(table, at, fill(1.0))
        store(mass, at, fill(0.0))
    prior, joint, run_mass = _aligned(size), _aligned(size), _aligned(size)
    marginals = _aligned(BLOCK_RECORDS + 2 * WIDTH)
    for block in range(first_block, stop_block):
        for item in range(len(top_score)):
            source = curve_of_cell[block, item] * item_size
            for at in range(0, item_size, WIDTH):
                store(table, item * item_size + at, load(probabilities, source + at))
                store(mass, item * item_size + at, fill(0.0))
        for product in range(product_start[block], product_start[block + 1]):
            target = product_base + (product - product_start[block]) * size
            left, right = products[product, 0] * size, products[product, 1] * size
            for node in range(0, size, WIDTH):
                store(table, target + node, load(table, left + node) * load(table, right + node))
                store(mass, target + node, fill(0.0))

        block_value, first_record = 0.0, np.uint64(record_start[run_start[block]])
        for run in range(run_start[block], run_start[block + 1]):
            precision = math.exp(-2 * log_sd[run])
            _normal_weights(nodes, mean[run], precision, prior)
            for node in range(0, size, WIDTH):
                store(run_mass, node, fill(0.0))
            run_weight = 0.0
            for record in range(np.uint64(record_start[run]), np.uint64(record_start[run + 1])):
                first, stop = np.uint64(row_start[record]), np.uint64(row_start[record + np.uint64(1)])
                row0, row1, row2, row3 = _offsets(rows, first, size)
                partial = fill(0.0)
                for node in range(0, size, WIDTH):
                    terms = load(prior, node) * _product(table, row0, row1, row2, row3, node)
                    store(joint, node, terms)
                    partial = partial + terms
                marginal, value = total(partial) + TINY, 0.0
                for quad in range(first + np.uint64(1), stop):
                    scale = 1.0
                    if marginal < RESCALE_BELOW:
                        scale, value = 1 / marginal, value + math.log(marginal)
                    more0, more1, more2, more3 = _offsets(rows, quad, size)
                    partial = fill(0.0)
                    for node in range(0, size, WIDTH):
                        terms = load(joint, node) * _product(table, more0, more1, more2, more3, node)
                        terms = terms * scale if marginal < RESCALE_BELOW else terms
                        store(joint, node, terms)
                        partial = partial + terms
                    marginal = total(partial) + TINY
                scale = 1 / marginal
                for node in range(0, size, WIDTH):
                    share = load(joint, node) * (weight[record] * scale)
                    store(run_mass, node, load(run_mass, node) + share)
                    _spread(mass, row0, row1, row2, row3, node, share)
                for quad in range(first + np.uint64(1), stop):
                    more0, more1, more2, more3 = _offsets(rows, quad, size)
                    for node in range(0, size, WIDTH):
                        _spread(mass, more0, more1, more2, more3, node, load(joint, node) * (weight[record] * scale))
                marginals[record - first_record] = marginal
                block_value += weight[record] * value
                run_weight += weight[record]
                if len(record_values):
                    record_values[record] = value
                    for node in range(0, size, WIDTH):
                        store(posterior, np.int64(record) * size + node, load(joint, node) * scale)
            linear, quadratic = fill(0.0), fill(0.0)
            for node in range(0, size, WIDTH):
                offset = load(nodes, node) - mean[run]
                surplus = (load(run_mass, node) - load(prior, node) * run_weight) * offset
                linear, quadratic = linear + surplus, quadratic + surplus * offset
            mean_gradient[run], log_sd_gradient[run] = total(linear) * precision, total(quadratic) * precision
        records = slice(record_start[run_start[block]], record_start[run_start[block + 1]])
        block_values[block] = block_value + _sum_of_logs(marginals, weight[records], record_values[records])

        for product in range(product_start[block + 1] - 1, product_start[block] - 1, -1):
            source = product_base + (product - product_start[block]) * size
            left, right = products[product, 0] * size, products[product, 1] * size
            for node in range(0, size, WIDTH):
                share = load(mass, source + node)
                store(mass, left + node, load(mass, left + node) + share)
                store(mass, right + node, load(mass, right + node) + share)
        for at in range(0, leaf_size, WIDTH):
            store(counts, block * leaf_size + at, load(mass, at))


def accumulate_in_threads(
    tables: Tables, probabilities: np.ndarray, curve_of_cell: np.ndarray, nodes: np.ndarray, mean: np.ndarray,
    log_sd: np.ndarray, sums: Sums,
) -> None:  # fmt: skip
    """`accumulate` for all blocks, each thread taking about as many records."""
    shares = min(thread_count(), len(curve_of_cell))
    cuts = [0, len(curve_of_cell)]
    if shares > 1:
        starts = tables.run_record_start[tables.block_run_start]
        even_cuts = np.linspace(0, starts[-1], shares + 1)
        cuts = np.abs(starts - even_cuts[:, None]).argmin(axis=1).tolist()

    def accumulate_range(blocks: tuple[int, int]) -> None:
        accumulate(tables, probabilities, curve_of_cell, nodes, mean, log_sd, *blocks, sums)

    in_threads(accumulate_range, pairwise(cuts))


@njit(cache=True, nogil=True)
def logit_gradient(counts: np.ndarray, probabilities: np.ndarray, curve_of_cell: np.ndarray) -> np.ndarray:
    """The gradient by curve, score from 1 and node: observed less expected counts."""
    blocks, items, categories, size = counts.shape
    gradient = np.zeros((len(probabilities), categories - 1, size))
    for block in range(blocks):
        for item in range(items):
            cell, curve = (block * items + item) * categories, curve_of_cell[block, item]
            for node in range(0, size, WIDTH):
                students = fill(0.0)
                for score in range(categories):
                    students = students + load(counts, (cell + score) * size + node)
                for score in range(1, categories):
                    at = (curve * (categories - 1) + score - 1) * size + node
                    expected = students * load(probabilities, (curve * categories + score) * size + node)
                    store(gradient, at, load(gradient, at) + load(counts, (cell + score) * size + node) - expected)
    return gradient
