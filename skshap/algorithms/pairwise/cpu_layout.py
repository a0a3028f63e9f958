"""The arguments of the CPU kernels, and the scratch arrays of `cpu_traversal`.

A class of background rows is stored as one vector of 64-bit words:

    one bit for each member | ROW_WORD_COUNT words, with one bit for each foreground row | its failure mask

The failure mask of a path with over 64 players continues in further vectors.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from skshap.compiler import CompiledEnsemble
from skshap.jit import inline_helper
from skshap.jit.simd import allocate_vectors, get_lane_count, get_scalar_pointer, get_vector_pointer
from skshap.utils.arrays import Array

ROW_WORD_COUNT = 5
MAX_BATCH_ROWS = 64 * ROW_WORD_COUNT
# A class of up to this many background rows fills one 512-bit register. Larger blocks take two.
NARROW_BLOCK_ROWS = 128
_NARROW_LANE_COUNT = NARROW_BLOCK_ROWS // 64 + ROW_WORD_COUNT + 1
# The kernel reads failure masks as runs of words of this size, so a path may have any number of players.
WORD_BITS = 32
FAILURE_LANE_COUNT = 16
# A row's path sums are vectors with this many path indices each.
SUM_LANE_COUNT = 8
# Path sums are moved to the accumulators for a multiple of this many rows.
FLUSH_ROWS = 8


class RowBatch(NamedTuple):
    """The foreground and background rows of one kernel call."""

    row_count: int
    features: Array  # (row blocks, columns) vectors
    background_features: Array  # (background row blocks, columns) vectors
    sample_masks: Array  # From `get_tree_sample_masks`. Unless this is empty, it replaces `background_features`.
    first_sample_word: int
    pair_weights: Array  # (outputs or 1, rows or 1, background rows)
    has_equal_weights: bool
    accumulators: Array  # (row blocks, accumulators) vectors
    pair_values: Array  # (accumulators, rows, background rows) Unless this is empty, it replaces `accumulators`.


class Scratch(NamedTuple):
    classes: Array  # (classes, vectors per class) vectors
    class_words: Array  # The same memory, as (classes, words) uint32.
    class_offsets: Array  # (depths + 1,) The range of each depth's classes.
    satisfied: Array  # (stack size,) class vectors: the rows that satisfy each edge's player down to the edge.
    row_failures: Array  # From `allocate_failure_masks`.
    path_sums: Array  # (players / SUM_LANE_COUNT, rows or pairs) vectors
    path_accumulators: Array  # (players,) The accumulator of the player that last had each path index.
    pair_accumulators: Array  # (players, players) For interactions, the same for each pair of path indices.
    rows: Array  # (rows,) The foreground rows of the current class.
    members: Array  # (background rows,) The members of the current class.
    differing_players: Array  # (2, players) The path indices that a pair fails, and 1 where the foreground row does.


@inline_helper
def get_output_weights(batch: RowBatch, output: int) -> Any:
    """Return a pointer to the (rows or 1, background rows) pair weights of a compiled output."""
    output_count, row_count, background_count = batch.pair_weights.shape
    return get_scalar_pointer(batch.pair_weights) + output * row_count * background_count * (output_count > 1)


@inline_helper
def count_member_words(scratch: Any) -> int:
    """Return the number of 64-bit words for the members of a class, as a compile-time constant."""
    return get_lane_count(get_vector_pointer(scratch.classes)) - ROW_WORD_COUNT - 1


def allocate_failure_masks(ensemble: CompiledEnsemble, row_count: int) -> Array:
    """Return (depths, failure words, rows / FAILURE_LANE_COUNT) vectors. Those at depth 0 are zero."""
    shape = ensemble.max_depth + 1, -(-ensemble.max_unique_depth // WORD_BITS), -(-row_count // FAILURE_LANE_COUNT)
    failures = allocate_vectors(shape, np.uint32, FAILURE_LANE_COUNT, zeroed=False)
    failures["lanes"][0] = 0
    return failures


def allocate_scratch(
    ensemble: CompiledEnsemble,
    row_count: int,
    background_row_count: int,
    *,
    is_narrow: bool,
    has_pairs: bool,
    keeps_pair_values: bool,
) -> Scratch:
    """Return the scratch for batches with up to these numbers of rows. `is_narrow` selects the smaller classes."""
    depth_count = ensemble.max_depth + 1
    player_count = ensemble.max_unique_depth
    lane_count = _NARROW_LANE_COUNT if is_narrow else 2 * _NARROW_LANE_COUNT
    class_shape = depth_count * background_row_count + 1, 1 + -(-max(player_count - 64, 0) // (64 * lane_count))
    classes = allocate_vectors(class_shape, np.uint64, lane_count, zeroed=False)
    sum_count = row_count * background_row_count if keeps_pair_values else -(-row_count // FLUSH_ROWS) * FLUSH_ROWS
    paired_count = player_count * has_pairs
    return Scratch(
        classes=classes,
        class_words=classes.view(np.uint32),
        class_offsets=np.empty(depth_count + 1, np.int64),
        satisfied=allocate_vectors((ensemble.stack_size,), np.uint64, lane_count),
        row_failures=allocate_failure_masks(ensemble, row_count),
        path_sums=allocate_vectors((-(-player_count // SUM_LANE_COUNT), sum_count), np.float64, SUM_LANE_COUNT),
        path_accumulators=np.zeros(player_count, np.int64),
        pair_accumulators=np.empty((paired_count, paired_count), np.int64),
        rows=np.empty(row_count, np.int64),
        members=np.empty(background_row_count, np.int64),
        differing_players=np.empty((2, paired_count), np.int64),
    )
