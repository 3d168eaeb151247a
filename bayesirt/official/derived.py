"""Items whose score is computed from other items' scores. Beside those parts, they would count one answer twice."""

from collections.abc import Iterator

import numpy as np

from bayesirt.data.scoring import NOT_GIVEN

MOST_STUDENTS, MOST_NEIGHBOURS = 5_000, 12
# Were an item not derived, its neighbours' scores would leave at least so many of its scores wrongly predicted.
LEAST_EXPECTED_MISSES = 25
# The share of those that recoding and scorers' slips may leave in a derived item.
SLIPS = 0.02


def derived_items(scores: np.ndarray) -> Iterator[tuple[int, list[int]]]:
    """Among the columns of one unit, each one that is a rising function of two or more others, with those parts."""
    remaining = list(range(scores.shape[1]))
    # A sum has more categories than its parts, and is usually listed after them.
    for whole in sorted(remaining, key=lambda column: (scores[:, column].max(initial=0), column), reverse=True):
        if whole not in remaining:
            continue
        rows = np.flatnonzero(scores[:, whole] >= 0)
        sample = scores[rows[:: len(rows) // MOST_STUDENTS + 1]]
        is_mostly_given = (sample != NOT_GIVEN).sum(axis=0) > len(sample) / 2
        candidates = [column for column in remaining if column != whole and is_mostly_given[column]]
        parts = sorted(candidates, key=lambda column: abs(column - whole))[:MOST_NEIGHBOURS]
        points = np.maximum(sample, 0).astype(np.int64)
        if len(parts) < 2 or not _is_function(points[:, whole], points[:, parts]):
            continue
        for dropped in parts[::-1]:
            fewer = [part for part in parts if part != dropped]
            if fewer and _is_function(points[:, whole], points[:, fewer]):
                parts = fewer
        if len(parts) > 1 and _rises_with_each(points[:, whole], points[:, parts]):
            remaining = [column for column in remaining if column not in parts]
            yield whole, sorted(parts)


def _patterns(parts: np.ndarray) -> np.ndarray:
    """A number for each distinct row of scores, which are read as digits in base 20."""
    row_codes = parts @ 20 ** np.arange(parts.shape[1])
    return np.unique(row_codes, return_inverse=True)[1]


def _is_function(whole: np.ndarray, parts: np.ndarray) -> bool:
    """Whether students with the same scores on the parts have the same on the whole."""
    pattern = _patterns(parts)
    counts = np.zeros((pattern.max() + 1, whole.max() + 1))
    np.add.at(counts, (pattern, whole), 1)
    misses = len(whole) - counts.max(axis=1).sum()
    # A pattern's first student cannot miss. Without any parts, all but those with the commonest score would.
    commonest_share = counts.sum(axis=0).max() / len(whole)
    expected_misses = (len(whole) - len(counts)) * (1 - commonest_share)
    return bool(expected_misses >= LEAST_EXPECTED_MISSES and misses <= SLIPS * expected_misses)


def _rises_with_each(whole: np.ndarray, parts: np.ndarray) -> bool:
    """A part is a function too, of the sum and the other parts, but falls with those."""
    terms = np.column_stack([np.ones(len(whole)), parts])
    slopes = np.linalg.lstsq(terms, whole)[0][1:]
    return bool((slopes > 0).all())
