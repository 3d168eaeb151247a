"""Students' scores for the population if some of their answers were left out or put back, for many sets in one pass.

Leaving an answer out divides the posterior of ability by its probability, and putting it back multiplies.
With z the standardised ability, a student's scores for the mean and the log SD are E[z] / sd and E[z^2] - 1.
"""

from typing import Any

import numpy as np
from numba import njit

from bayesirt.likelihood.lanes import WIDTH, fill, load, store, total


@njit(forceinline=True, error_model="numpy")
def _moments(posterior: np.ndarray, z: np.ndarray) -> Any:
    """E[z] and E[z^2], and the observed information about the standardised mean and the log SD.

    By Louis's (1982) formula, that is 1 - Var[z] for the mean and 2 E[z^2] - Var[z^2] for the log SD.
    """
    mass, first, second, fourth = fill(0.0), fill(0.0), fill(0.0), fill(0.0)
    for node in range(0, len(z), WIDTH):
        weight, value = load(posterior, node), load(z, node)
        square = value * value
        mass, first = mass + weight, first + weight * value
        second, fourth = second + weight * square, fourth + weight * square * square
    scale = 1 / total(mass)
    mean, mean_square = total(first) * scale, total(second) * scale
    return (
        mean,
        mean_square,
        1 - mean_square + mean * mean,
        2 * mean_square - total(fourth) * scale + mean_square * mean_square,
    )


@njit(cache=True, nogil=True, error_model="numpy")
def scores_by_set(
    posterior: np.ndarray,
    weight: np.ndarray,
    answers: np.ndarray,
    factors: np.ndarray,
    order: np.ndarray,
    set_starts: np.ndarray,
    nodes: np.ndarray,
    mean: np.ndarray,
    sd: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The two scores by kind, record and set, and their summed information by kind and set.

    Set k holds the items `order[set_starts[k]:set_starts[k + 1]]`, whose answers multiply the posterior by `factors`
    (item, score, node). A last set is empty, and so gives the fit as it is. `mean` and `sd` are each record's prior's.
    """
    sets, size = len(set_starts) - 1, len(nodes)
    scores, information = np.empty((2, len(weight), sets + 1), np.float32), np.zeros((2, sets + 1))
    z, changed = np.empty(size), np.empty(size)
    for record in range(len(weight)):
        for node in range(0, size, WIDTH):
            store(z, node, (load(nodes, node) - mean[record]) * (1 / sd[record]))
        unchanged = _moments(posterior[record], z)
        for item_set in range(sets + 1):
            touched = False
            for member in range(set_starts[item_set], set_starts[min(item_set + 1, sets)]):
                answer = answers[record, order[member]]
                if answer >= 0:
                    start = (order[member] * factors.shape[1] + answer) * size
                    for node in range(0, size, WIDTH):
                        before = load(changed, node) if touched else load(posterior, record * size + node)
                        store(changed, node, before * load(factors, start + node))
                    touched = True
            mean_z, mean_square, mean_information, sd_information = _moments(changed, z) if touched else unchanged
            scores[0, record, item_set], scores[1, record, item_set] = mean_z / sd[record], mean_square - 1
            information[0, item_set] += weight[record] * mean_information
            information[1, item_set] += weight[record] * sd_information
    return scores, information
