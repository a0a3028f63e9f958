"""Fills the tables of path-dependent values. Their entries are products, so they need no histogram.

Let m be a player's zero fraction on the path to a leaf. If the player is known with probability t, it contributes the
factor f, whose derivative in t is d:

    the row satisfies its conditions:   f = (1 - t) m + t     d = 1 - m
    the row fails them:                 f = (1 - t) m         d = -m

    value of player j = leaf value * sum over t of weight * d_j * product of the other players' f

A pair has d for both of its players. So each player has a vector with d in the lanes that involve it and f in the
others, and an entry is the sum over t of the product of those vectors. The products are listed separately for two
halves of the players, which leaves one multiplication per entry and point.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from skshap.algorithms.tables.entries import (
    BATCH_POINTS,
    BATCH_SIZE,
    PAIR_FACTOR_OFFSET,
    POINT_OFFSET,
    WEIGHT_OFFSET,
    get_player_accumulators,
    get_point_batches,
    list_branch_failures,
    merge_split_table,
    read_path,
    select_point_batches,
)
from skshap.algorithms.tables.layout import TableLayout
from skshap.algorithms.tables.table_splits import (
    MAX_SHARED_INDEX_BITS,
    MAX_TABLE_PLAYERS,
    DepthRange,
    get_parent_unique_depth,
    get_tabulated_value,
)
from skshap.compiler.accumulators import AccumulatorLayout
from skshap.compiler.records import CompiledTrees
from skshap.jit import inline_helper, kernel
from skshap.jit.simd import (
    allocate_stack_vectors,
    allocate_vectors,
    broadcast,
    fma,
    get_scalar_pointer,
    get_vector_pointer,
    make_zero_vector,
    select,
)
from skshap.utils.arrays import Array

# The capacity of the list of products for one half of the players. The second list starts at this item.
_LIST_CAPACITY = 2 << (MAX_TABLE_PLAYERS + 1) // 2
_FACTOR_COUNT = 2 * BATCH_POINTS


class _CoverScratch(NamedTuple):
    path_accumulators: Array  # (MAX_TABLE_PLAYERS,)
    zero_fractions: Array  # (MAX_TABLE_PLAYERS,)
    player_lanes: Array  # (MAX_TABLE_PLAYERS,) The mask of the lanes that involve each player.
    branch_failures: Array
    products: Array  # (2 * _LIST_CAPACITY, BATCH_POINTS) vectors
    index_bits: Array  # (2 * _LIST_CAPACITY,) Each item's part of the index into the split table.
    split_table: Array  # (2, failure masks) vectors


def fill_cover_entries(trees: CompiledTrees, layout: TableLayout, index: str, entries: Array) -> None:
    """Fill the tables of `layout.blocks`. `entries` starts at the first of those blocks."""
    scratch = _CoverScratch(
        path_accumulators=np.empty(MAX_TABLE_PLAYERS, np.int64),
        zero_fractions=np.empty(MAX_TABLE_PLAYERS),
        player_lanes=np.empty(MAX_TABLE_PLAYERS, np.uint64),
        branch_failures=np.empty(1 << MAX_SHARED_INDEX_BITS, np.int64),
        products=allocate_vectors((2 * _LIST_CAPACITY * BATCH_POINTS,), np.float64, 8, zeroed=False),
        index_bits=np.empty(2 * _LIST_CAPACITY, np.int64),
        split_table=allocate_vectors((2 << layout.depth_range.upper,), np.float64, 8, zeroed=False),
    )
    _fill_from_covers(trees, layout, get_point_batches(index), scratch, entries)


@inline_helper
def _find_player_lanes(
    unique_depth: int, path_accumulators: Any, lane_accumulators: Any, layout: AccumulatorLayout, player_lanes: Any
) -> tuple[Any, Any]:
    """Fill `player_lanes`. Return the masks of the lanes whose players are all on the path, and of the pairs' lanes."""
    for path_index in range(unique_depth):
        player_lanes[path_index] = 0
    on_path_mask = pair_mask = 0
    for lane in range(8):
        first, second = get_player_accumulators(lane_accumulators[lane], layout)
        is_pair = second >= 0
        match_count = np.int64(0)
        for path_index in range(unique_depth):
            is_match = np.int64((path_accumulators[path_index] == first) | (path_accumulators[path_index] == second))
            player_lanes[path_index] |= np.uint64(is_match << lane)
            match_count += is_match
        on_path_mask |= (match_count > is_pair) << lane
        pair_mask |= is_pair << lane
    return np.uint64(on_path_mask), np.uint64(pair_mask)


@inline_helper
def _compute_factors(lane_mask: Any, zero_fraction: float, t: float, like: Any) -> tuple[Any, Any]:
    """Return a player's vectors for a row that satisfies its conditions, and for a row that fails them."""
    if_unknown = (1 - t) * zero_fraction
    if_satisfied = select(lane_mask, broadcast(1 - zero_fraction, like), if_unknown + t)
    return if_satisfied, select(lane_mask, broadcast(-zero_fraction, like), if_unknown)


@inline_helper
def _start_list(
    node: Any, depth_range: DepthRange, lane_mask: Any, mask_count: int, points: Any, products: Any, index_bits: Any
) -> int:
    """Start a list with the split's own player, whose factors include both leaves. Return the list's length.

    It has an item for each branch, and two more if the row may have failed that player above the split.
    """
    first_value = get_tabulated_value(node, np.int64(0), depth_range)
    second_value = get_tabulated_value(node, np.int64(1), depth_range)
    first_fraction = node.incoming_zero_fraction * node.cover_fraction
    second_fraction = node.incoming_zero_fraction * (1 - node.cover_fraction)
    failure_bit = 1 << node.path_index
    index_bits[0] = 0
    index_bits[1] = mask_count
    index_bits[2] = failure_bit
    index_bits[3] = mask_count | failure_bit
    for point in range(BATCH_POINTS):
        satisfies_first, fails_first = _compute_factors(lane_mask, first_fraction, points[point], products)
        satisfies_second, fails_second = _compute_factors(lane_mask, second_fraction, points[point], products)
        products[point] = satisfies_first * first_value + fails_second * second_value
        products[BATCH_POINTS + point] = fails_first * first_value + satisfies_second * second_value
        fails_both = fails_first * first_value + fails_second * second_value
        products[2 * BATCH_POINTS + point] = products[3 * BATCH_POINTS + point] = fails_both
    return 4 if failure_bit < mask_count else 2


@inline_helper
def _extend_list(
    length: int, path_index: int, zero_fraction: float, lane_mask: Any, points: Any, products: Any, index_bits: Any
) -> None:
    """Double a list by one more player, who is satisfied in the first half and failed in the second."""
    factors = allocate_stack_vectors(_FACTOR_COUNT, points, products)
    for point in range(BATCH_POINTS):
        factors[point], factors[BATCH_POINTS + point] = _compute_factors(
            lane_mask, zero_fraction, points[point], products
        )
    for item in range(length):
        satisfied = products + item * BATCH_POINTS
        failed = products + (length + item) * BATCH_POINTS
        for point in range(BATCH_POINTS):
            product = satisfied[point]
            satisfied[point], failed[point] = product * factors[point], product * factors[BATCH_POINTS + point]
        index_bits[length + item] = index_bits[item] | 1 << path_index


@inline_helper
def _multiply_lists(
    first_length: int, second_length: int, products: Any, index_bits: Any, overwrite: bool, split_table: Any
) -> None:
    """For each item of the first list and each of the second, add the sum over the points of their product."""
    for first_item in range(first_length):
        first = products + first_item * BATCH_POINTS
        target = split_table + index_bits[first_item]
        a, b, c, d = first[0], first[1], first[2], first[3]
        for second_item in range(_LIST_CAPACITY, _LIST_CAPACITY + second_length):
            second = products + second_item * BATCH_POINTS
            total = fma(a, second[0], fma(b, second[1], fma(c, second[2], d * second[3])))
            target[index_bits[second_item]] = total if overwrite else total + target[index_bits[second_item]]


@kernel
def _fill_from_covers(
    trees: CompiledTrees, layout: TableLayout, point_batches: Array, scratch: _CoverScratch, entries: Array
) -> None:
    """entries[table, index][lane] = the sum over the table's leaves of the value in the module's docstring.

    `point_batches` is (batches, 3, BATCH_POINTS), and `entries` has the vectors of `layout.blocks`.
    """
    nodes, blocks = trees.nodes, layout.blocks
    path_accumulators = get_scalar_pointer(scratch.path_accumulators)
    zero_fractions = get_scalar_pointer(scratch.zero_fractions)
    player_lanes = get_scalar_pointer(scratch.player_lanes)
    branch_failures = get_scalar_pointer(scratch.branch_failures)
    products = get_vector_pointer(scratch.products)
    index_bits = get_scalar_pointer(scratch.index_bits)
    for table in layout.tables[blocks[0].first_table : blocks[len(blocks) - 1].first_table]:
        group = layout.groups[table.group]
        table_steps = layout.steps[table.stop_step - table.split_count : table.stop_step]
        root_mask_count = np.int64(table.entry_count >> table.split_count)
        for position in range(table.split_count):
            split = np.int64(table_steps[position].split)
            node = nodes[split]
            unique_depth = np.int64(node.unique_depth)
            mask_count = 1 << get_parent_unique_depth(nodes, split)
            list_branch_failures(table_steps, position, nodes, branch_failures)
            read_path(trees, split, path_accumulators, zero_fractions)
            first_batch, stop_batch = select_point_batches(unique_depth, len(point_batches))
            for vector in range(group.vector_count):
                lane_accumulators = get_scalar_pointer(layout.lane_accumulators) + (group.first_lane + 8 * vector)
                entry_offset = table.entry_offset - blocks[0].entry_offset + vector * table.entry_count
                table_entries = get_vector_pointer(entries) + entry_offset
                split_table = get_vector_pointer(scratch.split_table) if position else table_entries
                on_path_mask, pair_mask = _find_player_lanes(
                    unique_depth, path_accumulators, lane_accumulators, layout.accumulators, player_lanes
                )
                for batch_index in range(first_batch, stop_batch):
                    batch = get_scalar_pointer(point_batches) + BATCH_SIZE * batch_index
                    points = batch + POINT_OFFSET
                    first_length = _start_list(
                        node,
                        layout.depth_range,
                        player_lanes[node.path_index],
                        mask_count,
                        points,
                        products,
                        index_bits,
                    )
                    # The second list starts with the quadrature weights.
                    second_length = 1
                    index_bits[_LIST_CAPACITY] = 0
                    for point in range(BATCH_POINTS):
                        pair_factors = select(pair_mask, batch[PAIR_FACTOR_OFFSET + point], broadcast(1, products))
                        weights = pair_factors * batch[WEIGHT_OFFSET + point]
                        zero = make_zero_vector(products)
                        products[_LIST_CAPACITY * BATCH_POINTS + point] = select(on_path_mask, weights, zero)
                    for path_index in range(unique_depth):
                        if path_index == node.path_index:
                            continue
                        is_second = second_length <= first_length
                        first_item = _LIST_CAPACITY if is_second else 0
                        _extend_list(
                            second_length if is_second else first_length,
                            path_index,
                            zero_fractions[path_index],
                            player_lanes[path_index],
                            points,
                            products + first_item * BATCH_POINTS,
                            index_bits + first_item,
                        )
                        second_length <<= is_second
                        first_length <<= not is_second
                    overwrite = batch_index == first_batch
                    _multiply_lists(
                        np.int64(first_length), np.int64(second_length), products, index_bits, overwrite, split_table
                    )
                merge_split_table(position, root_mask_count, mask_count, branch_failures, split_table, table_entries)
