"""The CPU kernel for many rows. `skshap.algorithms.pairwise` states the formula, and `cpu_layout` defines the arrays.

The background rows go down the tree in classes. Each class has a mask of the foreground rows that fail none of its
players. An edge divides a class into the members that satisfy it, which keep that mask, and those that fail it, which
keep only the foreground rows that satisfy it. A class without members or rows is dropped. So an edge costs a few vector
operations per class, whatever the number of foreground rows.

A row's values are summed per path index, and move to an accumulator when another player takes that path index.
Those of single pairs are sparse, so they move when the traversal leaves the player's topmost split.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from skshap.algorithms.pairwise.cpu_layout import (
    ROW_WORD_COUNT,
    RowBatch,
    Scratch,
    count_member_words,
)
from skshap.algorithms.pairwise.cpu_leaves import accumulate_leaf, flush_pair_sums, flush_path_sums
from skshap.algorithms.pairwise.cpu_masks import (
    ALL_BITS,
    extend_failure_masks,
    route_background,
    route_blocks,
    set_leading_bits,
)
from skshap.algorithms.pairwise.plan import PairwisePlan
from skshap.compiler.accumulators import find_pair_accumulator
from skshap.compiler.records import CompiledTrees, get_child_stack_index
from skshap.jit import inline_helper, kernel
from skshap.jit.simd import (
    compare_nonzero,
    get_lane_count,
    get_scalar_pointer,
    get_vector_pointer,
    make_zero_vector,
    select,
)
from skshap.utils.arrays import Array

# The value of `side` once both children of a split have been visited.
_FINISHED = 2


@inline_helper
def _create_root_class(batch: RowBatch, scratch: Scratch) -> None:
    """Put all rows in one class at depth 0, with an empty failure mask."""
    classes = get_vector_pointer(scratch.classes)
    for vector in range(scratch.classes.shape[1]):
        classes[vector] = make_zero_vector(classes)
    set_leading_bits(get_scalar_pointer(classes), batch.pair_weights.shape[2])
    set_leading_bits(get_scalar_pointer(classes) + count_member_words(scratch), batch.row_count)
    get_vector_pointer(scratch.satisfied)[0] = classes[0]
    scratch.class_offsets[0] = 0
    scratch.class_offsets[1] = 1


@inline_helper
def _route_to_children(trees: CompiledTrees, split: int, child_index: int, batch: RowBatch, scratch: Scratch) -> None:
    """Fill both children's vectors in `scratch.satisfied`."""
    condition = trees.conditions[split]
    category_sets = get_scalar_pointer(trees.category_sets)
    satisfied = get_vector_pointer(scratch.satisfied)
    words = get_scalar_pointer(satisfied + child_index)
    route_background(trees, split, batch, words)
    route_blocks(condition, category_sets, batch.features, words + count_member_words(scratch))
    previous = satisfied[condition.previous_edge_index]
    first = satisfied[child_index] & previous
    satisfied[child_index] = first
    satisfied[child_index + 1] = first ^ previous


@inline_helper
def _divide_classes(depth: int, path_index: int, edge_index: int, vector_count: int, scratch: Scratch) -> bool:
    """List at `depth + 1` the classes below the edge at stack index `edge_index`, and return whether there are any."""
    classes = get_vector_pointer(scratch.classes)
    lane_count = get_lane_count(classes)
    member_lanes = np.uint64((1 << count_member_words(scratch)) - 1)
    row_lanes = np.uint64(2**ROW_WORD_COUNT - 1 << count_member_words(scratch))
    failure_vector, failure_lane = divmod(lane_count - 1 + path_index // 64, lane_count)
    zero = make_zero_vector(classes)
    failure_bit = select(np.uint64(1 << failure_lane), np.uint64(1) << np.uint64(path_index % 64), zero)
    first_failure_bit = failure_bit if failure_vector == 0 else zero
    satisfied = get_vector_pointer(scratch.satisfied)[edge_index]
    satisfying_filter = select(member_lanes, satisfied, ALL_BITS)
    failing_filter = select(row_lanes, satisfied, satisfied ^ ALL_BITS)
    stop = scratch.class_offsets[depth + 1]
    count = stop
    for entry in range(scratch.class_offsets[depth], stop):
        # Each part is always written, and is overwritten by the next one if it is empty.
        source = classes + entry * vector_count
        satisfying = source[0] & satisfying_filter
        failing = source[0] & failing_filter | first_failure_bit
        classes[count * vector_count] = satisfying
        for vector in range(1, vector_count):
            classes[count * vector_count + vector] = source[vector]
        count += compare_nonzero(satisfying) & member_lanes != 0
        classes[count * vector_count] = failing
        for vector in range(1, vector_count):
            classes[count * vector_count + vector] = source[vector] | (
                failure_bit if vector == failure_vector else zero
            )
        nonzero_lanes = compare_nonzero(failing)
        count += (nonzero_lanes & member_lanes != 0) & (nonzero_lanes & row_lanes != 0)
    scratch.class_offsets[depth + 2] = count
    return count > stop


@inline_helper
def _assign_path_index(path_index: int, accumulator: int, plan: PairwisePlan, batch: RowBatch, scratch: Any) -> None:
    """Give `path_index` to the player that has `accumulator`."""
    path_accumulators = scratch.path_accumulators
    if path_accumulators[path_index] != accumulator and not len(batch.pair_values):
        flush_path_sums(path_index, path_accumulators[path_index], batch, scratch.path_sums)
    path_accumulators[path_index] = accumulator
    spare_accumulator = (len(batch.pair_values) or batch.accumulators.shape[1]) - 1
    for earlier in range(path_index if len(scratch.pair_accumulators) else 0):
        pair = find_pair_accumulator(plan.accumulators, accumulator, path_accumulators[earlier])
        scratch.pair_accumulators[path_index, earlier] = pair if pair >= 0 else spare_accumulator


@kernel
def accumulate_batch(
    trees: CompiledTrees, plan: PairwisePlan, batch: RowBatch, scratch: Scratch, cancelled: Array
) -> None:
    """accumulators[row, player] += pair weight * leaf value * leaf weight, for each pair and each leaf it reaches.

    The traversal is depth-first; `side` is the next child to visit at the current split.
    """
    nodes = trees.nodes
    class_vector_count = scratch.classes.shape[1]
    _create_root_class(batch, scratch)

    for root in trees.tree_offsets[:-1]:
        if cancelled[0]:
            return
        split = root if nodes[root].subtree_max_unique_depth > plan.skipped_depth else -1
        side = 0
        while split >= 0:
            node = nodes[np.uint64(split)]
            depth = node.stack_index >> 1
            path_index = np.int64(node.path_index)
            if side == _FINISHED:
                if len(batch.pair_values) and trees.conditions[split].previous_edge_index == 0:
                    flush_pair_sums(
                        depth, path_index, scratch.path_accumulators[path_index], batch.pair_values, scratch
                    )
                split = int(node.parent)
                side = 1 + (node.stack_index & 1)
                continue
            child_index = get_child_stack_index(node.stack_index)
            if side == 0:
                _route_to_children(trees, split, child_index, batch, scratch)
                condition = trees.conditions[split]
                if condition.previous_edge_index == 0:
                    _assign_path_index(path_index, np.int64(condition.accumulator), plan, batch, scratch)

            child = node.second_child if side else node.first_child
            value = node.second_value if side else node.first_value
            edge_index = child_index + side
            side += 1
            if child < 0 and value == 0:
                continue
            if plan.skipped_depth:
                max_unique_depth = nodes[child].subtree_max_unique_depth if child >= 0 else node.unique_depth
                if max_unique_depth <= plan.skipped_depth:
                    continue
            if class_vector_count == 1:  # The usual count is much faster as a constant.
                is_reached = _divide_classes(depth, path_index, edge_index, np.int64(1), scratch)
            else:
                is_reached = _divide_classes(depth, path_index, edge_index, class_vector_count, scratch)
            if not is_reached:
                continue
            edge_words = get_scalar_pointer(get_vector_pointer(scratch.satisfied) + edge_index)
            extend_failure_masks(scratch.row_failures, depth, path_index, edge_words + count_member_words(scratch))
            if child >= 0:
                split = int(child)
                side = 0
            else:
                accumulate_leaf(node, value, plan.leaf_weights, batch, scratch)

    for index in range(0 if len(batch.pair_values) else len(scratch.path_accumulators)):
        flush_path_sums(index, scratch.path_accumulators[index], batch, scratch.path_sums)
