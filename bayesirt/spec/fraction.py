"""A balanced fraction of a large multiverse.

In a good fraction every level, pair of levels and triple occurs about as often as in the whole, so that no interaction
passes for a factor's effect. The imbalance in each set of k factors is weighted by t^k, and their sum is the squared
distance between the fraction's and the whole's mean under the kernel

    K(x, y) = product over factors of 1 + t (s [x = y] - 1),   for a factor of s levels.

This is the discrete discrepancy of Hickernell and Liu (2002). With a small t its minimum has minimum aberration.
"""

import numpy as np

# A sample needs so many fits for each coefficient that it is to give; with fewer, interactions blur the main effects.
FITS_A_COEFFICIENT = 2
ORDER_WEIGHT = 0.25
MOST_CANDIDATES, EXCHANGE_ROUNDS = 12_000, 8


def balanced_fraction(cells: np.ndarray, size: int) -> np.ndarray:
    """The rows of `size` of the `cells`, in order and with the first. A cell is a row of level numbers, one a factor."""
    rng = np.random.default_rng(0)
    counts = cells.max(axis=0).astype(int) + 1
    # In a fixed random order, so that ties favour no level.
    candidates = np.append(0, 1 + rng.permutation(len(cells) - 1)[:MOST_CANDIDATES])
    by_factor = cells[candidates].T
    target = _mean_kernel(cells, counts)[candidates]
    if_different = 1 - ORDER_WEIGHT
    if_equal = if_different + ORDER_WEIGHT * counts

    def kernel(candidate: int) -> np.ndarray:
        is_equal = by_factor == by_factor[:, [candidate]]
        return np.where(is_equal, if_equal[:, None], if_different).prod(axis=0)

    chosen, is_chosen, crowding = [0], np.arange(len(candidates)) == 0, kernel(0)

    def best_addition(count: int) -> int:
        """The candidate that most lowers the distance of a fraction of `count`. Rounding makes ties exact."""
        distance = np.round(crowding - count * target, 8)
        return int(np.where(is_chosen, np.inf, distance).argmin())

    while len(chosen) < size:
        chosen.append(best_addition(len(chosen) + 1))
        is_chosen[chosen[-1]] = True
        crowding += kernel(chosen[-1])
    for _ in range(EXCHANGE_ROUNDS):
        before = list(chosen)
        for place in range(1, size):
            is_chosen[chosen[place]] = False
            crowding -= kernel(chosen[place])
            chosen[place] = best_addition(size)
            is_chosen[chosen[place]] = True
            crowding += kernel(chosen[place])
        if chosen == before:
            break
    return np.sort(candidates[chosen])


def _mean_kernel(cells: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each cell's mean kernel with all cells, a factor at a time. It is 1 unless some combinations are skipped."""
    mean = np.zeros(counts)
    mean[tuple(cells.T)] = 1 / len(cells)
    for axis, count in enumerate(counts):
        mean = ORDER_WEIGHT * count * mean + (1 - ORDER_WEIGHT) * mean.sum(axis=axis, keepdims=True)
    return mean[tuple(cells.T)]
