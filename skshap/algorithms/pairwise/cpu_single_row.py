"""The CPU kernel for the values of one row at a time, with the background rows in the lanes.

The row carries down the tree its failure mask, and the mask of the background rows that fail none of its players.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from skshap.algorithms.pairwise.cpu_layout import (
    FAILURE_LANE_COUNT,
    SUM_LANE_COUNT,
    WORD_BITS,
    RowBatch,
    allocate_failure_masks,
    get_output_weights,
)
from skshap.algorithms.pairwise.cpu_masks import extend_failure_masks, route_background, set_leading_bits
from skshap.algorithms.pairwise.plan import PairwisePlan
from skshap.attribution.quadrature import BACKGROUND_WEIGHT, FOREGROUND_WEIGHT, LEAF_WEIGHT_COUNT
from skshap.compiler import CompiledEnsemble
from skshap.compiler.records import CompiledTrees, get_child_stack_index
from skshap.compiler.routing import route_rows
from skshap.jit import inline_helper, keyed_kernel
from skshap.jit.simd import (
    allocate_stack_vectors,
    allocate_vectors,
    count_bits,
    find_lowest_bit,
    get_scalar_pointer,
    get_vector_pointer,
    make_zero_vector,
    select_from_bit,
)
from skshap.utils.arrays import Array

# A failure mask is one word.
MAX_SINGLE_ROW_DEPTH = WORD_BITS
_MAX_SUM_VECTORS = MAX_SINGLE_ROW_DEPTH // SUM_LANE_COUNT
# An edge's record is the row's failure mask, followed by two masks of background rows: those that reach the edge with
# the row, and those that satisfy the edge's player down to the edge.
_FAILURES, _REACHING = range(2)


class RowScratch(NamedTuple):
    edges: Array  # (stack size, 1 + 2 * words) uint64 records
    pending: Array  # (depths + 1,) The splits that are still to be visited.
    background_failures: Array  # From `allocate_failure_masks`.
    path_sums: Array  # (_MAX_SUM_VECTORS,) vectors
    path_accumulators: Array  # (MAX_SINGLE_ROW_DEPTH,) The accumulator of the player that last had each path index.


def allocate_row_scratch(ensemble: CompiledEnsemble, background_row_count: int) -> RowScratch:
    return RowScratch(
        edges=np.empty((ensemble.stack_size, 1 + 2 * -(-background_row_count // 64)), np.uint64),
        pending=np.empty(ensemble.max_depth + 2, np.int64),
        background_failures=allocate_failure_masks(ensemble, background_row_count),
        path_sums=allocate_vectors((_MAX_SUM_VECTORS,), np.float64, SUM_LANE_COUNT),
        path_accumulators=np.zeros(MAX_SINGLE_ROW_DEPTH, np.int64),
    )


class _LeafVisit(NamedTuple):
    """The row at a leaf. Its arrays are pointers."""

    value: float
    row_failures: Any
    reaching_words: Any
    word_count: int
    background_failures: Any  # (background rows,)
    pair_weights: Any  # (background rows,)
    leaf_weights: Any  # Those for a background row that fails b players start at b * leaf_weight_stride.
    leaf_weight_stride: int


@inline_helper
def _add_values(visit: _LeafVisit, vector_count: int, scratch: RowScratch) -> None:
    """Add a leaf to the first `vector_count` path sums."""
    path_sums = get_vector_pointer(scratch.path_sums)
    sums = allocate_stack_vectors(_MAX_SUM_VECTORS, visit.leaf_weights, path_sums)
    for vector in range(vector_count):
        sums[vector] = make_zero_vector(path_sums)
    background_sum = 0.0
    for word in range(visit.word_count):
        remaining = visit.reaching_words[word]
        while remaining:
            other = 64 * word + find_lowest_bit(remaining)
            remaining &= remaining - np.uint64(1)
            failures = visit.background_failures[other]
            weights = visit.leaf_weights + count_bits(failures) * visit.leaf_weight_stride
            background_sum += visit.pair_weights[other] * weights[BACKGROUND_WEIGHT]
            term = visit.pair_weights[other] * weights[FOREGROUND_WEIGHT]
            for vector in range(vector_count):
                sums[vector] = select_from_bit(failures, vector * SUM_LANE_COUNT, sums[vector] + term, sums[vector])
    for vector in range(vector_count):
        leaf_sums = select_from_bit(visit.row_failures, vector * SUM_LANE_COUNT, background_sum, sums[vector])
        path_sums[vector] = path_sums[vector] + leaf_sums * visit.value


@inline_helper
def _add_pair_values(visit: _LeafVisit, row: int, pair_values: Array, scratch: RowScratch) -> None:
    """Add a leaf to the `pair_values` of each background row that reaches it with the row."""
    _, row_count, background_count = pair_values.shape
    row_values = get_scalar_pointer(pair_values) + row * background_count
    for word in range(visit.word_count):
        remaining = visit.reaching_words[word]
        while remaining:
            other = 64 * word + find_lowest_bit(remaining)
            remaining &= remaining - np.uint64(1)
            weights = visit.leaf_weights + count_bits(visit.background_failures[other]) * visit.leaf_weight_stride
            factor = visit.value * visit.pair_weights[other]
            failures = visit.row_failures | visit.background_failures[other]
            while failures:
                path_index = find_lowest_bit(failures)
                failures &= failures - np.uint64(1)
                accumulator = get_scalar_pointer(scratch.path_accumulators)[path_index]
                weight = weights[
                    FOREGROUND_WEIGHT + np.int64(visit.row_failures >> np.uint64(path_index) & np.uint64(1))
                ]
                row_values[accumulator * row_count * background_count + other] += factor * weight


@inline_helper
def _assign_path_index(path_index: int, accumulator: int, row: int, batch: RowBatch, scratch: RowScratch) -> None:
    """Move the sum for `path_index` to its accumulator, and give that index to the player that has `accumulator`."""
    sums = get_scalar_pointer(get_vector_pointer(scratch.path_sums))
    path_accumulators = get_scalar_pointer(scratch.path_accumulators)
    target = get_vector_pointer(batch.accumulators) + path_accumulators[path_index]
    get_scalar_pointer(target)[row] += sums[path_index]
    sums[path_index] = 0
    path_accumulators[path_index] = accumulator


@inline_helper
def _traverse_tree(
    trees: CompiledTrees, root: int, row: int, word_count: int, plan: PairwisePlan, batch: RowBatch, scratch: RowScratch
) -> None:
    edge_size = 1 + 2 * word_count
    satisfying = _REACHING + word_count
    edges = get_scalar_pointer(scratch.edges)
    pending = get_scalar_pointer(scratch.pending)
    background_failures = get_scalar_pointer(get_vector_pointer(scratch.background_failures))
    failure_stride = scratch.background_failures.shape[2] * FAILURE_LANE_COUNT
    pair_weights = get_output_weights(batch, trees.nodes[root].output)
    pair_weights = pair_weights + row * batch.pair_weights.shape[2] * (batch.pair_weights.shape[1] > 1)
    pending[0] = root
    pending_count = 1
    while pending_count:
        pending_count -= 1
        split = pending[pending_count]
        node = trees.nodes[np.uint64(split)]
        if node.subtree_max_unique_depth <= plan.skipped_depth:
            continue
        condition = trees.conditions[np.uint64(split)]
        depth = node.stack_index >> 1
        path_index = np.int64(node.path_index)
        incoming = edges + node.stack_index * edge_size
        if depth:
            parent_path_index = np.int64(trees.nodes[np.uint64(node.parent)].path_index)
            extend_failure_masks(scratch.background_failures, depth - 1, parent_path_index, incoming + satisfying)
        if condition.previous_edge_index == 0:
            _assign_path_index(path_index, np.int64(condition.accumulator), row, batch, scratch)
        children = edges + get_child_stack_index(node.stack_index) * edge_size
        route_background(trees, split, batch, children + satisfying)
        previous = edges + condition.previous_edge_index * edge_size
        row_mask = route_rows(condition, get_vector_pointer(batch.features), get_scalar_pointer(trees.category_sets))
        for side in (1, 0):  # The first child is pushed last, so that the splits are read in preorder.
            edge = children + side * edge_size
            takes_other_child = (row_mask >> np.uint64(row) ^ np.uint64(1 - side)) & np.uint64(1)
            edge[_FAILURES] = incoming[_FAILURES] | takes_other_child << np.uint64(path_index)
            unfiltered = (edge[_FAILURES] >> np.uint64(path_index) & np.uint64(1)) - np.uint64(1)
            any_reaching = np.uint64(0)
            for word in range(word_count):
                edge[satisfying + word] = previous[satisfying + word] & (children[satisfying + word] ^ np.uint64(-side))
                edge[_REACHING + word] = incoming[_REACHING + word] & (edge[satisfying + word] | unfiltered)
                any_reaching |= edge[_REACHING + word]
            child = node.second_child if side else node.first_child
            value = node.second_value if side else node.first_value
            pending[pending_count] = child
            pending_count += (child >= 0) & (any_reaching != 0)
            if (child < 0) & (any_reaching != 0) & (value != 0) & (node.unique_depth > plan.skipped_depth):
                extend_failure_masks(scratch.background_failures, depth, path_index, edge + satisfying)
                visit = _LeafVisit(
                    value=value,
                    row_failures=edge[_FAILURES],
                    reaching_words=edge + _REACHING,
                    word_count=word_count,
                    background_failures=background_failures + (depth + 1) * failure_stride,
                    pair_weights=pair_weights,
                    leaf_weights=get_scalar_pointer(plan.leaf_weights)
                    + LEAF_WEIGHT_COUNT * count_bits(edge[_FAILURES]),
                    leaf_weight_stride=LEAF_WEIGHT_COUNT * plan.leaf_weights.shape[1],
                )
                if len(batch.pair_values):
                    _add_pair_values(visit, row, batch.pair_values, scratch)
                elif node.unique_depth <= 2 * SUM_LANE_COUNT:  # A constant count keeps the sums in registers.
                    _add_values(visit, np.int64(2), scratch)
                else:
                    _add_values(visit, np.int64(_MAX_SUM_VECTORS), scratch)


@keyed_kernel
def accumulate_single_rows(
    trees: CompiledTrees, plan: PairwisePlan, batch: RowBatch, scratch: RowScratch, cancelled: Array
) -> None:
    """Do `accumulate_batch` for the values of rows that fit one vector."""
    background_count = batch.pair_weights.shape[2]
    word_count = (background_count + 63) >> 6
    root_edge = get_scalar_pointer(scratch.edges)
    root_edge[_FAILURES] = 0
    set_leading_bits(root_edge + _REACHING, background_count)
    set_leading_bits(root_edge + (_REACHING + word_count), background_count)
    for row in range(batch.row_count):
        for root in trees.tree_offsets[:-1]:
            if cancelled[0]:
                return
            if word_count == 2:  # The usual count is faster as a constant.
                _traverse_tree(trees, root, row, np.int64(2), plan, batch, scratch)
            else:
                _traverse_tree(trees, root, row, word_count, plan, batch, scratch)
        for path_index in range(MAX_SINGLE_ROW_DEPTH):
            _assign_path_index(path_index, np.int64(0), row, batch, scratch)
