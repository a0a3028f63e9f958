"""Saabas values on the CPU. Many rows descend a few trees level by level, so the processor overlaps their loads."""

from __future__ import annotations

import numpy as np

from skshap.backends.cpu import CpuBackend, CpuTile
from skshap.compiler import CompiledEnsemble
from skshap.compiler.records import CATEGORICAL_FLAG, CompiledTrees
from skshap.compiler.routing import copy_unmirrored, route_rows
from skshap.jit import keyed_kernel
from skshap.jit.simd import get_lane_count, get_lane_pointer, get_scalar_pointer, get_vector_pointer
from skshap.utils.arrays import Array

_BATCH_TREES = 4
_BATCH_ROWS = 256


class SaabasCpuStage:
    def __init__(self, ensemble: CompiledEnsemble, saabas_nodes: Array, backend: CpuBackend) -> None:
        self._trees = ensemble.trees
        self._saabas_nodes = saabas_nodes

    def run(self, tile: CpuTile) -> None:
        frontier = np.empty((2, _BATCH_TREES * min(tile.row_count, _BATCH_ROWS)), np.int64)
        _accumulate_saabas_values(
            tile.features.dtype,
            self._trees,
            self._saabas_nodes,
            tile.features,
            tile.row_count,
            tile.accumulators,
            frontier,
            tile.run_context.cancelled,
        )


@keyed_kernel
def _accumulate_saabas_values(
    trees: CompiledTrees,
    saabas_nodes: Array,
    features: Array,
    row_count: int,
    accumulators: Array,
    frontier: Array,
    cancelled: Array,
) -> None:
    """accumulators[row, the split's player] += the child's mean - the split's mean, for each split on the row's path.

    `features` is (row blocks, columns) vectors, and `accumulators` is (row blocks, accumulators) vectors.
    `frontier` is (2, rows * trees of a batch) scratch. Its first row lists splits. Its second row lists the row at
    each: the offset of that row's accumulators in the high 32 bits, and the offset of its features in the low bits.
    """
    lane_count = get_lane_count(get_vector_pointer(features))
    sums = get_scalar_pointer(get_vector_pointer(accumulators))
    category_sets = get_scalar_pointer(trees.category_sets)
    frontier_splits = get_scalar_pointer(frontier)
    frontier_rows = frontier_splits + frontier.shape[1]
    tree_count = len(trees.tree_offsets) - 1
    for first_tree in range(0, tree_count, _BATCH_TREES):
        if cancelled[0]:
            return
        for first_row in range(0, row_count, _BATCH_ROWS):
            frontier_size = 0
            for tree in range(first_tree, min(first_tree + _BATCH_TREES, tree_count)):
                for row in range(first_row, min(first_row + _BATCH_ROWS, row_count)):
                    lane = row & (lane_count - 1)
                    accumulator_offset = (row - lane) * accumulators.shape[1] + lane
                    feature_offset = (row - lane) * features.shape[1] + lane
                    frontier_rows[frontier_size] = accumulator_offset << 32 | feature_offset
                    frontier_splits[frontier_size] = trees.tree_offsets[tree]
                    frontier_size += 1
            while frontier_size:
                level_size = frontier_size
                frontier_size = 0
                for position in range(level_size):
                    node = saabas_nodes[np.uint64(frontier_splits[position])]
                    offsets = frontier_rows[position]
                    row_features = get_lane_pointer(get_vector_pointer(features), offsets & 0xFFFFFFFF)
                    condition = copy_unmirrored(node, node.column & CATEGORICAL_FLAG)
                    goes_left = route_rows(condition, row_features, category_sets) & np.uint64(1)
                    change = get_scalar_pointer(node.mean_change)[goes_left]
                    sums[(offsets >> 32) + node.accumulator * lane_count] += change
                    # A leaf is written too and then overwritten, because a branch would often be mispredicted.
                    child = get_scalar_pointer(node.child)[goes_left]
                    frontier_splits[frontier_size] = child
                    frontier_rows[frontier_size] = offsets
                    frontier_size += child >= 0
