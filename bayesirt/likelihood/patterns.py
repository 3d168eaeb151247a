"""Pattern tables: responses compressed so that a student's likelihood is the product of a few table rows.

Students with the same prior and answers become one *record*. Records are cut into *blocks*, each with a table
small enough for the cache. A table starts with one row for each item and score; every further row is the product of
two earlier rows that often occur together. A *run* is a stretch of a block's records that share a prior.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from numba import njit
from scipy.cluster.hierarchy import fcluster, leaves_list, linkage
from scipy.spatial.distance import squareform

from bayesirt.likelihood.threads import in_threads

BLOCK_RECORDS = 8192
# A product row costs about three uses of its factors to build and unwind.
LEAST_USES = 4
MERGE_ROUNDS = 5
# Rows of ones that fill a record's rows up to a multiple of four: a loop of fixed length is much the faster.
PADDING_ROWS = 4


class Tables(NamedTuple):
    """What the kernel reads. Each `*_start` array holds offsets, with one more entry than it has owners."""

    top_score: np.ndarray
    block_product_start: np.ndarray
    products: np.ndarray
    block_run_start: np.ndarray
    run_record_start: np.ndarray
    record_row_start: np.ndarray
    rows: np.ndarray
    weight: np.ndarray


class ItemTree(NamedTuple):
    """Items on the leaves (slots) of a binary tree, so that those given together share a subtree."""

    order: np.ndarray
    slot: np.ndarray
    cluster: np.ndarray


@dataclass(frozen=True, eq=False)
class Patterns:
    """One group's tables, and the way back from their records to its students."""

    tables: Tables
    scores: np.ndarray
    record_of_student: np.ndarray
    student_of_run: np.ndarray

    @property
    def blocks(self) -> int:
        return len(self.tables.block_run_start) - 1

    @cached_property
    def run_of_record(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.student_of_run)), np.diff(self.tables.run_record_start))

    @cached_property
    def run_weight(self) -> np.ndarray:
        return np.add.reduceat(self.tables.weight, self.tables.run_record_start[:-1])

    @cached_property
    def forms(self) -> np.ndarray:
        """Which items were given, for some evenly spaced records."""
        return (self.scores[:: max(len(self.scores) // 200, 1)] >= 0).astype(float)


def tabulate(
    scores: np.ndarray, top_score: np.ndarray, weight: np.ndarray, prior: np.ndarray, tree: ItemTree
) -> Patterns:
    """Compress `scores` (negative where not given). Students with one `prior` number share an ability distribution."""
    scores = np.ascontiguousarray(scores, np.int8)
    categories = int(top_score.max()) + 1
    keys = np.random.default_rng(0).integers(0, 2**63, (len(top_score), categories + 1), np.uint64)
    form_hash, answer_hash = _hash_students(scores, tree.cluster, keys)
    prior_hash = prior.astype(np.uint64) * (keys[0, 0] | np.uint64(1))
    kind, kinds = pd.factorize(answer_hash + prior_hash)
    exemplar = np.empty(len(kinds), np.int64)
    exemplar[kind] = np.arange(len(kind))
    order = np.lexsort([answer_hash[exemplar], prior[exemplar], form_hash[exemplar]])
    record = np.empty_like(order)
    record[order] = np.arange(len(order))
    exemplar, record_of_student = exemplar[order], record[kind]
    blocks = -(-len(exemplar) // BLOCK_RECORDS)  # rounded up
    block_start = np.linspace(0, len(exemplar), blocks, endpoint=False).astype(np.int64)
    prior_start = np.flatnonzero(np.diff(prior[exemplar])) + 1
    run_start = np.union1d(block_start, prior_start)
    records = scores[exemplar]
    merged = in_threads(
        lambda block: _merge_rows(block, tree.order, tree.slot, categories), np.split(records, block_start[1:])
    )
    products, lengths, rows = zip(*merged, strict=True)
    tables = Tables(
        top_score=top_score.astype(np.int64),
        block_product_start=_offsets(np.array([len(block) for block in products])),
        products=np.concatenate(products),
        block_run_start=np.append(np.searchsorted(run_start, block_start), len(run_start)),
        run_record_start=np.append(run_start, len(exemplar)),
        record_row_start=_offsets(np.concatenate(lengths)),
        rows=np.concatenate(rows),
        weight=np.bincount(record_of_student, weight),
    )
    return Patterns(tables, records, record_of_student, exemplar[run_start])


def join(groups: Sequence[Tables]) -> Tables:
    """Several groups' tables as one, their blocks in order."""
    joined = {}
    for name, *parts in zip(Tables._fields, *groups, strict=True):
        if name.endswith("_start"):
            lengths = np.concatenate([np.diff(part) for part in parts])
            joined[name] = _offsets(lengths)
        else:
            joined[name] = np.concatenate(parts)
    return Tables(**joined | {"top_score": groups[0].top_score})


def _offsets(lengths: np.ndarray) -> np.ndarray:
    return np.append(0, np.cumsum(lengths, dtype=np.int64))


def item_tree(scores: np.ndarray) -> ItemTree:
    """Cluster the items by who was given them: average linkage on the Jaccard distance, 1 - both / either."""
    given = (scores[:: max(len(scores) // 3000, 1)] >= 0).astype(np.float32)
    both = (given.T @ given).astype(float)
    either = np.add.outer(both.diagonal(), both.diagonal()) - both
    distance = 1 - both / np.maximum(either, 1)
    tree = linkage(squareform(distance, checks=False), "average")
    order = leaves_list(tree).astype(np.int64)
    cluster = fcluster(tree, 0.45, "distance").astype(np.int64) - 1
    slot = np.empty(len(order), np.int64)
    end = 0
    for members in np.split(order, np.flatnonzero(np.diff(cluster[order])) + 1):
        # A cluster fills a subtree: its width is a power of two, and it starts at a multiple of that.
        width = 1 << (len(members) - 1).bit_length()
        start = -(-end // width) * width
        slot[members] = start + np.arange(len(members)) * width // len(members)
        end = start + width
    return ItemTree(order, slot, cluster)


@njit(cache=True, nogil=True)
def _hash_students(scores: np.ndarray, cluster: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """64-bit hashes of the clusters that each student was given, and of the answers."""
    form = np.zeros(len(scores), np.uint64)
    answers = np.zeros(len(scores), np.uint64)
    last_student = np.full(len(cluster), -1)
    for student in range(len(scores)):
        for item in range(scores.shape[1]):
            if scores[student, item] >= 0:
                answers[student] += keys[item, scores[student, item] + 1]
                if last_student[cluster[item]] != student:
                    last_student[cluster[item]] = student
                    form[student] += keys[cluster[item], 0]
    return form, answers


@njit(cache=True, nogil=True)
def _merge_rows(
    scores: np.ndarray, order: np.ndarray, slot: np.ndarray, categories: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One block's product rows, each record's number of fours of rows, and those fours."""
    size = 0
    for score in scores.ravel():
        size += score >= 0
    rows, slots = np.empty(size, np.int32), np.empty(size, np.int64)
    lengths = np.zeros(len(scores), np.int64)
    size = 0
    for record in range(len(scores)):
        for item in order:
            if scores[record, item] >= 0:
                rows[size], slots[size] = item * categories + scores[record, item], slot[item]
                lengths[record] += 1
                size += 1
    products = np.empty((size // LEAST_USES + 1, 2), np.int32)
    made = 0
    for level in range(MERGE_ROUNDS):
        pair, uses = _count_pairs(rows[:size], slots, lengths, level)
        row_of_pair = np.zeros(len(uses), np.int32)
        read = size = 0
        for record in range(len(scores)):
            stop = read + lengths[record]
            while read < stop:
                row, bucket = rows[read], pair[read]
                slots[size] = slots[read]
                if bucket >= 0 and uses[bucket] >= LEAST_USES:
                    if row_of_pair[bucket] == 0:
                        products[made, 0], products[made, 1] = row, rows[read + 1]
                        row_of_pair[bucket] = len(slot) * categories + PADDING_ROWS + made
                        made += 1
                    row = row_of_pair[bucket]
                    lengths[record] -= 1
                    read += 1
                rows[size] = row
                read += 1
                size += 1
    quads = np.empty((size // 4 + len(scores), 4), np.int32)
    read = size = 0
    for record in range(len(scores)):
        length = lengths[record]
        lengths[record] = max((length + 3) // 4, 1)
        for at in range(4 * lengths[record]):
            quads[size + at // 4, at % 4] = rows[read + at] if at < length else len(slot) * categories + at % 4
        read += length
        size += lengths[record]
    return products[:made].copy(), lengths, quads[:size].copy()


@njit(cache=True, nogil=True)
def _count_pairs(rows: np.ndarray, slots: np.ndarray, lengths: np.ndarray, level: int) -> tuple[np.ndarray, np.ndarray]:
    """Count neighbouring rows from sibling subtrees in a hash table; each pair's first row gets its bucket there."""
    capacity = 16
    while capacity < len(rows):
        capacity *= 2
    keys, uses = np.zeros(capacity, np.int64), np.zeros(capacity, np.int32)
    pair = np.full(len(rows), -1, np.int32)
    start = 0
    for length in lengths:
        for at in range(start, start + length - 1):
            if (slots[at] ^ slots[at + 1]) >> level == 1:
                key = (np.int64(rows[at]) << 32) | np.int64(rows[at + 1]) | (1 << 31)
                bucket = (np.int64(rows[at]) * 2654435761 + np.int64(rows[at + 1]) * 40503) & (capacity - 1)
                while uses[bucket] and keys[bucket] != key:
                    bucket = (bucket + 1) & (capacity - 1)
                keys[bucket] = key
                uses[bucket] += 1
                pair[at] = bucket
        start += length
    return pair, uses
