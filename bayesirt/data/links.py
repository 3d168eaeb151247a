"""Whether countries or booklets are tied together by common items."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

BLOCK_ROWS = 8192


def items_seen(group: np.ndarray, given: np.ndarray, groups: int) -> np.ndarray:
    """How many students of each group were given each item."""
    students = len(group)
    # Groups by students, with a 1 where the student is in the group. The counts are members @ given.
    members = sparse.csc_array((np.ones(students, np.int32), group, np.arange(students + 1)), (groups, students))
    # A few rows at a time, since the product widens them to four bytes a cell.
    blocks = [slice(start, start + BLOCK_ROWS) for start in range(0, students, BLOCK_ROWS)]
    return sum((members[:, rows] @ given[rows] for rows in blocks), np.zeros((groups, given.shape[1]), np.int32))


def unlinked(seen: np.ndarray) -> np.ndarray:
    """The rows of a groups-by-items table that no chain of common items ties to the largest set of rows."""
    present = sparse.csr_array((seen > 0).astype(np.int32))
    _, component = connected_components(present @ present.T, directed=False)
    answers = np.bincount(component, weights=seen.sum(axis=1))
    return np.flatnonzero((component != np.argmax(answers)) | (seen.sum(axis=1) == 0))
