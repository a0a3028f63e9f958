"""The differences of trees with few distinct conditions, such as symmetric ones, from lookup tables on the CPU.

What such a tree adds to a segment depends only on the outcomes of its conditions, which form the index of that tree's
table for that segment. The entries come from the traversal of *synthetic rows*, one for each index.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skshap.algorithms.base import AttributionProblem
from skshap.algorithms.partial_dependence.cpu import traverse_rows
from skshap.algorithms.partial_dependence.plan import SegmentPlan
from skshap.algorithms.tables.whole_trees import get_tree_indices
from skshap.backends.base import NEVER_CANCELLED
from skshap.compiler.quantization import DEFAULT_LANE_COUNT
from skshap.compiler.records import CompiledTrees
from skshap.compiler.routing import route_rows
from skshap.jit import kernel
from skshap.jit.simd import (
    add_transposed,
    allocate_vectors,
    gather_eight_entries,
    get_lane_count,
    get_scalar_pointer,
    get_vector_pointer,
    make_zero_vector,
    select,
)
from skshap.utils.arrays import Array, compute_offsets

_MAX_TABLE_BYTES = 48 * 2**20
# Tables replace the traversal if the trees have this many splits per distinct condition.
_MIN_SPLITS_PER_CONDITION = 2
# An entry of this many tables of a tree is one vector.
_LANE_COUNT = 8
# The tables of this many trees stay in the second-level cache while all rows pass.
_GROUP_TREE_COUNT = 64


class TreeTables(NamedTuple):
    conditions: Array  # The distinct conditions of each tree. Bit i of an index is set if a row takes i's second child.
    condition_offsets: Array  # (trees + 1,)
    category_sets: Array
    entries: Array  # (vectors, indices) vectors, with one table in each lane.
    vector_offsets: Array  # (trees + 1,)
    lane_accumulators: Array  # (vectors, lanes)


def build_tree_tables(problem: AttributionProblem, plan: SegmentPlan) -> TreeTables | None:
    """Return the tables, or None if they would be too large or slower than the traversal."""
    ensemble = problem.ensemble
    if not ensemble.split_count:
        return None
    columns, is_first_use, bit_count = get_tree_indices(problem)
    if not bit_count or ensemble.split_count < _MIN_SPLITS_PER_CONDITION * is_first_use.sum():
        return None
    trees = ensemble.trees
    tree_count = len(ensemble.tree_sizes)
    table_boundaries = np.empty_like(plan.boundaries)
    table_counts = np.empty(tree_count, np.int64)
    segments = np.empty(len(plan.boundaries) + tree_count, np.int64)
    _number_tables(trees, plan, np.full(len(plan.first_segments), -1), table_boundaries, table_counts, segments)
    max_table_count = -(-int(table_counts.max()) // _LANE_COUNT) * _LANE_COUNT
    index_count = 1 << bit_count
    if 8 * tree_count * max_table_count * index_count > _MAX_TABLE_BYTES:
        return None

    # Each tree is an output of the synthetic ensemble, and its tables are the segments of that output.
    conditions, nodes = trees.conditions.copy(), trees.nodes.copy()
    conditions["column"] = columns
    conditions["threshold"] = 0
    nodes["output"][trees.tree_offsets[:-1]] = np.arange(tree_count)
    synthetic_ensemble = replace(ensemble, trees=trees._replace(conditions=conditions, nodes=nodes))
    synthetic_plan = plan._replace(boundaries=table_boundaries, first_segments=np.zeros(max_table_count, np.int64))
    indices = np.arange(index_count).reshape(-1, 1, DEFAULT_LANE_COUNT)
    features = allocate_vectors((len(indices), bit_count), np.int32, DEFAULT_LANE_COUNT)
    features["lanes"] = indices >> np.arange(bit_count)[:, None] & 1
    sums = allocate_vectors((len(indices), tree_count * max_table_count), np.float64, DEFAULT_LANE_COUNT)
    traverse_rows(synthetic_ensemble, synthetic_plan, features, sums, NEVER_CANCELLED)

    is_table = np.arange(max_table_count) < table_counts[:, None]
    outputs = ensemble.get_root_field("output").astype(np.int64).repeat(table_counts)
    # A lane without a table adds its zeros to the first accumulator.
    lane_accumulators = np.zeros(is_table.shape, np.int32)
    lane_accumulators[is_table] = outputs * len(plan.first_segments) + segments[: len(outputs)]
    is_used = is_table[:, ::_LANE_COUNT].ravel()
    vector_sums = sums["lanes"].reshape(len(indices), -1, _LANE_COUNT, DEFAULT_LANE_COUNT)[:, is_used]
    entries = allocate_vectors((int(is_used.sum()), index_count), np.float64, _LANE_COUNT, zeroed=False)
    entries["lanes"].reshape(len(entries), len(indices), DEFAULT_LANE_COUNT, -1)[:] = vector_sums.transpose(1, 0, 3, 2)
    return TreeTables(
        conditions=trees.conditions[is_first_use],
        condition_offsets=compute_offsets(is_first_use)[trees.tree_offsets],
        category_sets=trees.category_sets,
        entries=entries,
        vector_offsets=compute_offsets(-(-table_counts // _LANE_COUNT)),
        lane_accumulators=lane_accumulators.reshape(-1, _LANE_COUNT)[is_used],
    )


@kernel
def _number_tables(
    trees: CompiledTrees,
    plan: SegmentPlan,
    latest_tables: Array,
    table_boundaries: Array,
    table_counts: Array,
    segments: Array,
) -> None:
    """Give each tree a table for segment 0, and one for each segment among its boundaries.

    `latest_tables` is (segments,) scratch that is filled with -1. `table_boundaries` gets each boundary's table within
    its tree, `table_counts` is (trees,), and `segments` gets the segment of each table of all trees.
    """
    table_count = 0
    for tree in range(len(table_counts)):
        first_table = table_count
        segments[first_table] = 0
        table_count += 1
        first_edge, stop_edge = 2 * trees.tree_offsets[tree], 2 * trees.tree_offsets[tree + 1]
        for index in range(plan.edge_offsets[first_edge], plan.edge_offsets[stop_edge]):
            segment = plan.boundaries[index]
            if latest_tables[segment] < first_table:
                latest_tables[segment] = table_count
                segments[table_count] = segment
                table_count += 1
            table_boundaries[index] = latest_tables[segment] - first_table
        table_counts[tree] = table_count - first_table


def look_up_rows(tables: TreeTables, features: Array, accumulators: Array, cancelled: Array) -> None:
    """Add the same differences as `traverse_rows`."""
    indices = allocate_vectors((1,), np.uint16, features["lanes"].shape[-1], zeroed=False)
    _add_entries(tables, features, indices, accumulators, cancelled)


@kernel
def _add_entries(tables: TreeTables, features: Array, indices: Array, accumulators: Array, cancelled: Array) -> None:
    """accumulators[row, the lane's accumulator] += entries[vector, the row's index][lane], for each tree's vectors.

    `features` and `accumulators` are (row blocks, ...) vectors, and `indices` is one vector of scratch.
    """
    category_sets = get_scalar_pointer(tables.category_sets)
    index_vector = get_vector_pointer(indices)
    lane_count = get_lane_count(index_vector)
    zero = make_zero_vector(index_vector)
    tree_count = len(tables.condition_offsets) - 1
    for first_tree in range(0, tree_count, _GROUP_TREE_COUNT):
        if cancelled[0]:
            return
        for block in range(len(features)):
            block_features = get_vector_pointer(features) + block * features.shape[1]
            block_sums = get_scalar_pointer(get_vector_pointer(accumulators) + block * accumulators.shape[1])
            for tree in range(first_tree, min(first_tree + _GROUP_TREE_COUNT, tree_count)):
                first_condition = tables.condition_offsets[tree]
                index = zero
                for bit in range(tables.condition_offsets[tree + 1] - first_condition):
                    first_mask = route_rows(tables.conditions[first_condition + bit], block_features, category_sets)
                    index = index | select(first_mask, zero, _LANE_COUNT << bit)
                index_vector[0] = index
                for vector in range(tables.vector_offsets[tree], tables.vector_offsets[tree + 1]):
                    entries = get_scalar_pointer(get_vector_pointer(tables.entries) + vector * tables.entries.shape[1])
                    targets = get_scalar_pointer(tables.lane_accumulators) + _LANE_COUNT * vector
                    for row in range(0, lane_count, _LANE_COUNT):
                        square = gather_eight_entries(entries, get_scalar_pointer(index_vector) + row)
                        add_transposed(square, block_sums + row, targets, lane_count)
