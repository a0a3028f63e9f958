"""The runs of grid points that take each edge.

A *segment* is a run of a player's sorted points that no split separates, so they share an accumulator. Segment 0 is
the unmodified row, which also stands for the points of a player without splits.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from skshap.attribution.grid import DependenceGrid
from skshap.compiler import CompiledEnsemble
from skshap.compiler.quantization import DEFAULT_LANE_COUNT
from skshap.compiler.records import COLUMN_MASK, CompiledTrees, get_child_stack_index
from skshap.compiler.routing import route_rows
from skshap.jit import inline_helper, kernel
from skshap.jit.simd import allocate_vectors, find_lowest_bit, get_scalar_pointer, get_vector_pointer
from skshap.utils.arrays import Array, compute_offsets


class SegmentPlan(NamedTuple):
    """Edge 2 * split + side has the boundaries from `edge_offsets[edge]` up to `edge_offsets[edge + 1]`.

    Attributes:
        edge_offsets: (2 * splits + 1,)
        boundaries: The segments at which an edge's runs alternately start and stop. A run that ends with its player's
            last segment has no stop.
        first_segments: (segments,) The first segment of each segment's player.
        point_segments: (points,) The segment of each point, in the order of the result.
    """

    edge_offsets: Array
    boundaries: Array
    first_segments: Array
    point_segments: Array


class _SortedGrid(NamedTuple):
    features: Array  # (point blocks, columns) vectors of quantized features.
    first_points: Array  # (value accumulators,) The first point of each accumulator's player.
    point_counts: Array  # (value accumulators,)


def build_segment_plan(ensemble: CompiledEnsemble, grid: DependenceGrid) -> SegmentPlan:
    point_offsets = compute_offsets(grid.point_counts)
    features, point_ranks = _sort_points(ensemble, grid, point_offsets)
    players = ensemble.accumulator_players
    sorted_grid = _SortedGrid(features, point_offsets[players], grid.point_counts[players])
    edge_masks = np.empty((ensemble.stack_size, len(features)), np.uint64)
    edge_offsets = np.zeros(2 * ensemble.split_count + 1, np.int64)
    is_boundary = np.zeros(grid.point_count, bool)
    _find_boundaries(ensemble.trees, sorted_grid, edge_masks, edge_offsets, is_boundary, np.empty(0, np.int32))
    boundaries = np.empty(edge_offsets[-1], np.int32)
    _find_boundaries(ensemble.trees, sorted_grid, edge_masks, edge_offsets, is_boundary, boundaries)

    # A player's first point is a boundary if the player has any split.
    first_points = point_offsets[:-1].repeat(grid.point_counts)
    segments = np.cumsum(is_boundary, dtype=np.int32) * is_boundary[first_points]
    first_segments = np.concatenate([[0], segments[first_points[is_boundary]]], dtype=np.int64)
    return SegmentPlan(edge_offsets, segments[boundaries], first_segments, segments[point_ranks])


def _sort_points(ensemble: CompiledEnsemble, grid: DependenceGrid, point_offsets: Array) -> tuple[Array, Array]:
    """Return the quantized grid with each player's points sorted, and the index of each point after sorting.

    The order is that of the model's columns, so a split has one boundary even after an encoder that is not monotone.
    """
    conditions = ensemble.trees.conditions
    column_players = np.full(ensemble.quantizer.column_count, -1)
    column_players[conditions["column"] & COLUMN_MASK] = ensemble.accumulator_players[conditions["accumulator"]]
    codes = ensemble.quantizer.compute_codes(grid.matrix)
    point_ranks = np.arange(grid.point_count)
    for player in np.intersect1d(column_players, np.flatnonzero(grid.point_counts)):
        columns = np.flatnonzero(column_players == player)
        player_codes = codes[columns, : grid.point_counts[player]]
        order = np.lexsort(player_codes)
        codes[columns, : len(order)] = player_codes[:, order]
        point_ranks[point_offsets[player] + order] = point_offsets[player] + np.arange(len(order))
    block_count = -(-len(grid.matrix) // DEFAULT_LANE_COUNT)
    features = allocate_vectors((block_count, len(codes)), np.int32, DEFAULT_LANE_COUNT)
    blocks, lanes = np.divmod(np.arange(len(grid.matrix)), DEFAULT_LANE_COUNT)
    features["lanes"][blocks, :, lanes] = codes.T
    return features, point_ranks


@inline_helper
def _get_point_mask(point_count: int, block: int) -> np.uint64:
    """Return the lanes of a block that hold one of the first `point_count` points."""
    return np.uint64((1 << min(point_count - block * DEFAULT_LANE_COUNT, DEFAULT_LANE_COUNT)) - 1)


@kernel
def _find_boundaries(
    trees: CompiledTrees,
    grid: _SortedGrid,
    edge_masks: Array,
    edge_offsets: Array,
    is_boundary: Array,
    boundaries: Array,
) -> None:
    """List, for each edge, the points that differ from their predecessor in whether they take that edge.

    `edge_masks` is (stack size, point blocks) scratch, and `is_boundary` is (points,). An empty `boundaries` is not
    written, so a first call finds its size.
    """
    features = get_vector_pointer(grid.features)
    category_sets = get_scalar_pointer(trees.category_sets)
    boundary_count = 0
    for split in range(len(trees.nodes)):
        condition = trees.conditions[split]
        point_count = grid.point_counts[condition.accumulator]
        block_count = (point_count + DEFAULT_LANE_COUNT - 1) // DEFAULT_LANE_COUNT
        child_index = get_child_stack_index(trees.nodes[split].stack_index)
        for block in range(block_count):
            reach_mask = _get_point_mask(point_count, block)
            if condition.previous_edge_index:
                reach_mask = edge_masks[condition.previous_edge_index, block]
            first_mask = route_rows(condition, features + block * grid.features.shape[1], category_sets)
            edge_masks[child_index, block] = reach_mask & first_mask
            edge_masks[child_index + 1, block] = reach_mask & ~first_mask
        for side in range(2):
            previous_bit = np.uint64(0)
            for block in range(block_count):
                mask = edge_masks[child_index + side, block]
                changes = (mask ^ (mask << np.uint64(1) | previous_bit)) & _get_point_mask(point_count, block)
                previous_bit = mask >> np.uint64(DEFAULT_LANE_COUNT - 1)
                while changes:
                    point = grid.first_points[condition.accumulator] + block * DEFAULT_LANE_COUNT
                    point += find_lowest_bit(changes)
                    is_boundary[point] = True
                    if len(boundaries):
                        boundaries[boundary_count] = point
                    boundary_count += 1
                    changes &= changes - np.uint64(1)
            edge_offsets[2 * split + side + 1] = boundary_count
