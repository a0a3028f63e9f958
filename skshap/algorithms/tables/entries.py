"""The parts of filling a table that both kinds of table share.

A table is filled one table split at a time. Each split doubles the table by its branch bit, and adds its own leaves'
values, which are first computed as a *split table* indexed by (branch, failure mask above that split).
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from skshap.algorithms.tables.table_splits import MAX_TABLE_PLAYERS
from skshap.attribution.quadrature import compute_rule, count_required_points
from skshap.compiler.accumulators import AccumulatorLayout
from skshap.compiler.records import CompiledTrees
from skshap.jit import inline_helper
from skshap.jit.simd import find_lowest_bit
from skshap.utils.arrays import Array

# The quadrature points are processed in batches of this size.
BATCH_POINTS = 4
# The offsets of the three rows of a batch from `get_point_batches`.
BATCH_SIZE = 3 * BATCH_POINTS
POINT_OFFSET, WEIGHT_OFFSET, PAIR_FACTOR_OFFSET = range(0, BATCH_SIZE, BATCH_POINTS)


@functools.cache
def get_point_batches(index: str) -> Array:
    """Return (batches, 3, BATCH_POINTS): the points, weights and pair factors of two quadrature rules.

    The first batch is exact for short paths. The other batches together are exact for any table.
    """
    batches = []
    for point_count in count_required_points(index, np.array([2 * BATCH_POINTS, MAX_TABLE_PLAYERS])).tolist():
        rule = compute_rule(index, point_count)
        rows = np.pad([rule.points, rule.weights, rule.pair_factors], ((0, 0), (0, -point_count % BATCH_POINTS)))
        rows[0, point_count:] = 0.5  # Padding points have no weight, but kernels divide by t and by 1 - t.
        batches += np.hsplit(rows, rows.shape[1] // BATCH_POINTS)
    return np.array(batches)


@inline_helper
def select_point_batches(unique_depth: int, batch_count: int) -> tuple[int, int]:
    """Return the range of the batches that are exact for `unique_depth`."""
    return (1, batch_count) if unique_depth > 2 * BATCH_POINTS else (0, 1)


@inline_helper
def get_player_accumulators(accumulator: int, layout: AccumulatorLayout) -> tuple[Any, Any]:
    """Return the value accumulators of a pair's two players. For any other accumulator, return it and -1."""
    pair = accumulator - layout.value_count
    if 0 <= pair < len(layout.pair_keys):
        return layout.pair_keys[pair] >> 32, layout.pair_keys[pair] & 0xFFFFFFFF
    return np.int64(accumulator), np.int64(-1)


@inline_helper
def read_path(trees: CompiledTrees, split: Any, path_accumulators: Any, zero_fractions: Any) -> None:
    """Write the accumulator and the zero fraction at each path index, on the path to the first child of `split`."""
    unseen_mask = (1 << trees.nodes[split].unique_depth) - 1
    side = 0
    while unseen_mask:
        node = trees.nodes[np.uint64(split)]
        if unseen_mask >> node.path_index & 1:
            path_accumulators[node.path_index] = trees.conditions[np.uint64(split)].accumulator
            fraction = 1 - node.cover_fraction if side else node.cover_fraction
            zero_fractions[node.path_index] = node.incoming_zero_fraction * fraction
        unseen_mask &= ~(1 << node.path_index)
        side = node.stack_index & 1
        split = np.int64(node.parent)


@inline_helper
def list_branch_failures(table_steps: Array, position: int, nodes: Array, branch_failures: Any) -> None:
    """For each value of the branch bits before `position`, write the players that fail on the path to that split."""
    ancestors = 0  # Each table split has two bits here: whether it is on the path, and the side that the path takes.
    node = nodes[table_steps[position].split]
    for earlier in range(position - 1, -1, -1):
        if table_steps[earlier].split == node.parent:
            ancestors |= (2 + (node.stack_index & 1)) << 2 * earlier
            node = nodes[np.uint64(node.parent)]
    branch_failures[0] = 0
    for earlier in range(position):
        failure_bit = (ancestors >> 2 * earlier + 1 & 1) << nodes[table_steps[earlier].split].path_index
        side = ancestors >> 2 * earlier & 1
        for branch_bits in range(1 << earlier):
            branch_failures[branch_bits + (1 << earlier)] = branch_failures[branch_bits] | failure_bit * (1 - side)
            branch_failures[branch_bits] |= failure_bit * side


@inline_helper
def merge_split_table(
    position: int, root_mask_count: int, mask_count: int, branch_failures: Any, split_table: Any, entries: Any
) -> None:
    """Double a table's `entries`, and add the `split_table` of its split at `position`.

    There are `root_mask_count` failure masks above the root split, and `mask_count` above this split. The root
    split's own split table is written directly to `entries`.
    """
    half = root_mask_count << position
    for entry in range(half if position else 0):
        earlier = entries[entry]
        failure_mask = entry & root_mask_count - 1 | branch_failures[entry >> find_lowest_bit(root_mask_count)]
        if_first, if_second = split_table[failure_mask], split_table[mask_count + failure_mask]
        entries[entry] = earlier + if_first
        entries[half + entry] = earlier + if_second
