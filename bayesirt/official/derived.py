"""Items whose score is computed from other items' scores. Beside those parts, they would count one answer twice."""

from collections.abc import Iterator

import numpy as np

from bayesirt.data.scoring import NOT_GIVEN

MOST_STUDENTS, MOST_NEIGHBOURS = 5_000, 12
# Were an item not derived, its neighbours' scores would leave at least so many of its own wrongly predicted.
LEAST_EXPECTED_MISSES = 25
# The share of those that recoding and scorers' slips may leave in a derived item.
SLIPS = 0.02


def derived_items(scores: np.ndarray) -> Iterator[tuple[int, list[int]]]:
    """Among the columns of one unit, each one that is a rising function of two or more others, with those parts."""
    left = list(range(scores.shape[1]))
    # A sum has more categories than its parts, and is usually listed after them.
    for whole in sorted(left, key=lambda column: (scores[:, column].max(initial=0), column), reverse=True):
        if whole not in left:
            continue
        rows = np.flatnonzero(scores[:, whole] >= 0)
        sample = scores[rows[:: len(rows) // MOST_STUDENTS + 1]]
        parts = [other for other in left if other != whole and (sample[:, other] != NOT_GIVEN).sum() > len(sample) / 2]
        parts = sorted(parts, key=lambda other: abs(other - whole))[:MOST_NEIGHBOURS]
        points = np.maximum(sample, 0).astype(np.int64)
        if len(parts) < 2 or not _is_function(points[:, whole], points[:, parts]):
            continue
        for other in parts[::-1]:
            fewer = [part for part in parts if part != other]
            if fewer and _is_function(points[:, whole], points[:, fewer]):
                parts = fewer
        if len(parts) > 1 and _rises_with_each(points[:, whole], points[:, parts]):
            left = [column for column in left if column not in parts]
            yield whole, sorted(parts)


def _patterns(parts: np.ndarray) -> np.ndarray:
    return np.unique(parts @ 20 ** np.arange(parts.shape[1]), return_inverse=True)[1]


def _is_function(whole: np.ndarray, parts: np.ndarray) -> bool:
    """Whether students with the same scores on the parts have the same on the whole."""
    pattern = _patterns(parts)
    counts = np.zeros((pattern.max() + 1, whole.max() + 1))
    np.add.at(counts, (pattern, whole), 1)
    misses = len(whole) - counts.max(axis=1).sum()
    # A pattern's first student cannot miss. Without any parts, all but those with the commonest score would.
    expected = (len(whole) - len(counts)) * (1 - counts.sum(axis=0).max() / len(whole))
    return bool(expected >= LEAST_EXPECTED_MISSES and misses <= SLIPS * expected)


def _rises_with_each(whole: np.ndarray, parts: np.ndarray) -> bool:
    """A part is a function too, of the sum and the other parts, but falls with those."""
    terms = np.column_stack([np.ones(len(whole)), parts])
    return bool((np.linalg.lstsq(terms, whole)[0][1:] > 0).all())
