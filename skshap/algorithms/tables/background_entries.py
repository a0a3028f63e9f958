"""Fills the tables of values against a background.

Let A be the failure mask of a row at a leaf, and B that of a background row. If each player is known with
probability t, the pair reaches the leaf with probability t^|B| (1 - t)^|A|, provided that A and B are disjoint.
Over the background's weighted histogram h, the probability is

    g(A) = (1 - t)^|A| * sum over the B disjoint from A of h(B) t^|B|,

and one subset-sum transform gives it for every A. Its derivative in a player j is

    (g(A) - g(A with j) / (1 - t)) / t,

and its derivative in a pair applies this twice. A value is the integral of that over t, so it is a difference of
*integrals* of g / (1 - t)^k, which are computed once per failure mask.

The lanes of a vector hold the 8 failure masks that differ only in their three *low bits*.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from skshap.algorithms.tables.entries import (
    BATCH_POINTS,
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
    get_parent_unique_depth,
    get_tabulated_value,
)
from skshap.compiler.accumulators import AccumulatorLayout
from skshap.compiler.records import CompiledTrees
from skshap.jit import inline_helper, kernel
from skshap.jit.simd import (
    add_transposed,
    allocate_vectors,
    count_bits,
    fma,
    gather_eight_entries,
    get_scalar_pointer,
    get_vector_pointer,
    make_zero_vector,
    select,
    shift_pointer,
)
from skshap.utils.arrays import Array

_LOW_BITS = 3
_LANE_COUNT = 1 << _LOW_BITS
_LANES_WITHOUT_BIT = 0x0F00335500  # Byte b has the lanes that lack the low bit b, for b = 1, 2 and 4.
# Values use the first two integrals, with k = 0 and 1. Pairs use the next three, with k = 0, 1 and 2.
_VALUE_INTEGRAL_COUNT = 2
_INTEGRAL_COUNT = 5
# The rows of `_get_point_weights`: t; for the low bits of B, t^|B| in the lanes that are disjoint from them; and the
# weights for values and for pairs. Each set of weights is multiplied by (1 - t)^(n + the lane's bit count), for n from
# -2 to the number of high bits. The last two offsets are those of n = 0.
_LOW_POWER_OFFSET = 1
_POWER_COUNT = MAX_TABLE_PLAYERS - _LOW_BITS + 3
_VALUE_WEIGHT_OFFSET = _LOW_POWER_OFFSET + _LANE_COUNT + 2
_PAIR_WEIGHT_OFFSET = _VALUE_WEIGHT_OFFSET + _POWER_COUNT
# One lane of a split table is integrals[minuend + A] - integrals[subtrahend + (A | bit)]. The offsets count vectors.
_DIFFERENCE = np.dtype([("minuend", "i8"), ("subtrahend", "i8"), ("bit", "i8")])
_ROW_INDICES = np.arange(_LANE_COUNT)
_ROW_OFFSETS = (_LANE_COUNT * _ROW_INDICES).astype(np.uint16)


class _BackgroundScratch(NamedTuple):
    """The last axis of each array of vectors has the failure masks, and a spare vector for shifted loads."""

    path_accumulators: Array  # (MAX_TABLE_PLAYERS,)
    zero_fractions: Array  # (MAX_TABLE_PLAYERS,) They are not used with a background.
    branch_failures: Array
    occupied_indices: Array  # The indices of the current table that have background rows.
    subset_sums: Array  # (masks, BATCH_POINTS) vectors, by the complement of A's high bits
    leaf_integrals: Array  # (_INTEGRAL_COUNT, masks) vectors
    # (branches, rows, masks) vectors: the sum of the leaves' integrals, and two differences for each lane of a pair.
    split_integrals: Array
    differences: Array  # (lanes,) _DIFFERENCE
    square: Array  # (lanes,) vectors
    split_table: Array  # (2 * masks,) vectors, with one lane per accumulator


def fill_background_entries(
    trees: CompiledTrees, layout: TableLayout, index: str, histogram: Array, entries: Array
) -> None:
    """Fill the tables of `layout.blocks`. `histogram` and `entries` start at the first of those blocks."""
    vector_count = (1 << max(layout.depth_range.upper - _LOW_BITS, 0)) + 1
    allocate = functools.partial(allocate_vectors, dtype=np.float64, lane_count=_LANE_COUNT)
    row_count = _INTEGRAL_COUNT + 2 * _LANE_COUNT if layout.accumulators.has_pairs else _VALUE_INTEGRAL_COUNT
    scratch = _BackgroundScratch(
        path_accumulators=np.empty(MAX_TABLE_PLAYERS, np.int64),
        zero_fractions=np.empty(MAX_TABLE_PLAYERS),
        branch_failures=np.empty(1 << MAX_SHARED_INDEX_BITS, np.int64),
        occupied_indices=np.empty((2 << MAX_TABLE_PLAYERS) + 1, np.int64),
        subset_sums=allocate((vector_count, BATCH_POINTS)),
        leaf_integrals=allocate((_INTEGRAL_COUNT, vector_count)),
        split_integrals=allocate((2, row_count, vector_count)),
        differences=np.empty(_LANE_COUNT, _DIFFERENCE),
        square=allocate((_LANE_COUNT,)),
        split_table=allocate((2 * _LANE_COUNT * vector_count,), zeroed=False),
    )
    _fill_from_histogram(trees, layout, _get_point_weights(index), histogram, scratch, entries)


@functools.cache
def _get_point_weights(index: str) -> Array:
    """Return (point batches, rows, BATCH_POINTS) vectors, with one lane per value of A's low bits."""
    t, weights, pair_factors = get_point_batches(index).transpose(1, 0, 2)[:, :, None, :, None]
    lanes = np.arange(_LANE_COUNT)
    bit_counts = np.bitwise_count(lanes).astype(np.int64)
    low_powers = t ** bit_counts[:, None, None] * (lanes[:, None, None] & lanes == 0)
    # Equal exponents must give equal bits, so each power is computed once.
    exponents = np.arange(_POWER_COUNT)[:, None] + bit_counts
    powers = ((1 - t[:, 0]) ** np.arange(-2, exponents.max() - 1))[:, :, exponents].swapaxes(1, 2)
    rows = [t.repeat(_LANE_COUNT, 3), low_powers, powers * weights / t, powers * weights * pair_factors / t**2]
    values = np.concatenate(rows, axis=1)
    vectors = allocate_vectors(values.shape[:3], np.float64, _LANE_COUNT)
    vectors["lanes"] = values
    return vectors


@inline_helper
def _count_vectors(bit_count: int) -> int:
    """Return the number of vectors for the failure masks of `bit_count` bits."""
    return 1 << max(bit_count - _LOW_BITS, 0)


@inline_helper
def _load_with_bit(source: Any, vector: int, bit: int) -> Any:
    """Return source[A | bit] for the failure masks A of one vector. `bit` is a power of two, or zero."""
    low_bit = bit & _LANE_COUNT - 1
    start = source + (vector | bit >> _LOW_BITS)
    return select(np.uint64(_LANES_WITHOUT_BIT >> 8 * low_bit), shift_pointer(start, low_bit)[0], start[0])


class _Leaf(NamedTuple):
    """A leaf of the split at `position` of a table. `histogram` points to the weights of the table's indices."""

    value: float
    side: int
    path_index: Any
    unique_depth: Any
    position: int
    root_bit_count: int  # The number of bits of a failure mask above the table's root split.
    histogram: Any
    occupied_count: int


@inline_helper
def _sum_disjoint_masks(leaf: _Leaf, batch: Any, scratch: _BackgroundScratch) -> None:
    """Fill `scratch.subset_sums` with value * the sum over the B disjoint from A of h(B) t^|B|, for each point t."""
    sums = get_vector_pointer(scratch.subset_sums)
    vector_count = _count_vectors(leaf.unique_depth)
    for vector in range(vector_count * BATCH_POINTS):
        sums[vector] = make_zero_vector(sums)
    for occupied in range(leaf.occupied_count):
        index = get_scalar_pointer(scratch.occupied_indices)[occupied]
        branch_bits = index >> leaf.root_bit_count
        failures = index & (1 << leaf.root_bit_count) - 1
        failures |= get_scalar_pointer(scratch.branch_failures)[branch_bits & (1 << leaf.position) - 1]
        failures |= (branch_bits >> leaf.position & 1 ^ leaf.side) << leaf.path_index
        powers = batch + (_LOW_POWER_OFFSET + (failures & _LANE_COUNT - 1)) * BATCH_POINTS
        target = sums + (failures >> _LOW_BITS) * BATCH_POINTS
        weight = leaf.value * leaf.histogram[index]
        for point in range(BATCH_POINTS):
            target[point] = fma(powers[point], weight, target[point])
    for high_bit in range(leaf.unique_depth - _LOW_BITS):
        for other_bits in range(vector_count >> 1):
            without_player = sums + (other_bits + (other_bits >> high_bit << high_bit)) * BATCH_POINTS
            with_player = without_player + (BATCH_POINTS << high_bit)
            for point in range(BATCH_POINTS):
                with_player[point] = fma(with_player[point], batch[point], without_player[point])


@inline_helper
def _integrate_leaf(leaf: _Leaf, point_weights: Array, integral_count: int, scratch: _BackgroundScratch) -> None:
    """leaf_integrals[k, A] = the weighted sum over t of value * g(A), divided by the k-th power of (1 - t)."""
    vector_count = _count_vectors(leaf.unique_depth)
    first_batch, stop_batch = select_point_batches(leaf.unique_depth, len(point_weights))
    for batch_index in range(first_batch, stop_batch):
        batch = get_vector_pointer(point_weights) + batch_index * point_weights.shape[1] * BATCH_POINTS
        _sum_disjoint_masks(leaf, batch, scratch)
        for integral in range(integral_count):
            is_for_values = integral < _VALUE_INTEGRAL_COUNT
            offset = _VALUE_WEIGHT_OFFSET if is_for_values else _PAIR_WEIGHT_OFFSET + _VALUE_INTEGRAL_COUNT
            target = get_vector_pointer(scratch.leaf_integrals) + integral * scratch.leaf_integrals.shape[1]
            for vector in range(vector_count):
                sums = get_vector_pointer(scratch.subset_sums) + (vector_count - 1 - vector) * BATCH_POINTS
                weights = batch + (offset - integral + count_bits(vector)) * BATCH_POINTS
                total = target[vector] if batch_index > first_batch else make_zero_vector(target)
                for point in range(BATCH_POINTS):
                    total = fma(sums[point], weights[point], total)
                target[vector] = total


@inline_helper
def _add_leaf_integrals(leaf: _Leaf, integral_count: int, overwrite: bool, scratch: _BackgroundScratch) -> None:
    """Add a leaf's integrals to those of its split, for both branches that a row can take there."""
    branch_count, row_count, stride = scratch.split_integrals.shape
    for branch in range(branch_count):
        own_failure = (branch ^ leaf.side) << leaf.path_index
        for integral in range(integral_count):
            source = get_vector_pointer(scratch.leaf_integrals) + integral * stride
            target = get_vector_pointer(scratch.split_integrals) + (branch * row_count + integral) * stride
            for vector in range(_count_vectors(leaf.unique_depth)):
                terms = _load_with_bit(source, vector, own_failure)
                target[vector] = terms if overwrite else terms + target[vector]


@inline_helper
def _find_failure_bit(accumulator: int, path_accumulators: Any, unique_depth: int) -> int:
    """Return the bit of a player in the failure masks, or 0 if it is not on the path."""
    bit = 0
    for path_index in range(unique_depth):
        bit |= (path_accumulators[path_index] == accumulator) << path_index
    return bit


@inline_helper
def _list_differences(
    unique_depth: int, lane_accumulators: Any, layout: AccumulatorLayout, scratch: _BackgroundScratch
) -> None:
    """Fill `scratch.differences` for 8 accumulators. A player with no effect gets exactly zero."""
    path_accumulators = get_scalar_pointer(scratch.path_accumulators)
    branch_count, row_count, stride = scratch.split_integrals.shape
    for lane, difference in enumerate(scratch.differences):
        first, second = get_player_accumulators(lane_accumulators[lane], layout)
        first_bit = _find_failure_bit(first, path_accumulators, unique_depth)
        second_bit = _find_failure_bit(second, path_accumulators, unique_depth) if second >= 0 else first_bit
        difference.bit = second_bit if first_bit else 0
        difference.minuend = 0
        if second >= 0 and difference.bit:  # The derivative in the first player takes the place of the integrals.
            difference.minuend = (_INTEGRAL_COUNT + 2 * lane) * stride
            for row in range(2 * branch_count):
                rows = get_vector_pointer(scratch.split_integrals) + ((row >> 1) * row_count + (row & 1)) * stride
                source = rows + _VALUE_INTEGRAL_COUNT * stride
                for vector in range(_count_vectors(unique_depth)):
                    derivative = source[vector] - _load_with_bit(source + stride, vector, first_bit)
                    rows[difference.minuend + vector] = derivative
        difference.subtrahend = difference.minuend + stride * (difference.bit > 0)


@inline_helper
def _fill_split_table(bit_count: int, scratch: _BackgroundScratch) -> None:
    """Write the (branch, failure mask) entries of `scratch.differences`, for masks of `bit_count` bits."""
    square = get_vector_pointer(scratch.square)
    branch_count, row_count, stride = scratch.split_integrals.shape
    for branch in range(branch_count):
        integrals = get_vector_pointer(scratch.split_integrals) + branch * row_count * stride
        for vector in range(_count_vectors(bit_count)):
            entries = get_vector_pointer(scratch.split_table) + ((branch << bit_count) + vector * _LANE_COUNT)
            for lane in range(_LANE_COUNT):
                difference = scratch.differences[lane]
                subtrahend = _load_with_bit(integrals + difference.subtrahend, vector, difference.bit)
                square[lane] = integrals[difference.minuend + vector] - subtrahend
                entries[lane] = make_zero_vector(entries)
            rows = gather_eight_entries(get_scalar_pointer(square), get_scalar_pointer(_ROW_OFFSETS))
            add_transposed(rows, get_scalar_pointer(entries), get_scalar_pointer(_ROW_INDICES), _LANE_COUNT)


@inline_helper
def _list_occupied_indices(histogram: Any, entry_count: int, indices: Array) -> int:
    count = 0
    for index in range(entry_count):
        get_scalar_pointer(indices)[count] = index
        count += histogram[index] != 0
    return count


@kernel
def _fill_from_histogram(
    trees: CompiledTrees,
    layout: TableLayout,
    point_weights: Array,
    histogram: Array,
    scratch: _BackgroundScratch,
    entries: Array,
) -> None:
    """entries[table, index][lane] = the sum over the table's leaves of value * the integral of the derivative of g.

    `entries` has the vectors of `layout.blocks`, and `histogram` has the background's weight at each of them.
    """
    nodes, blocks = trees.nodes, layout.blocks
    branch_failures = get_scalar_pointer(scratch.branch_failures)
    split_table = get_vector_pointer(scratch.split_table)
    integral_count = _INTEGRAL_COUNT if len(layout.accumulators.pair_keys) else _VALUE_INTEGRAL_COUNT
    for table in layout.tables[blocks[0].first_table : blocks[len(blocks) - 1].first_table]:
        group = layout.groups[table.group]
        table_steps = layout.steps[table.stop_step - table.split_count : table.stop_step]
        root_bit_count = get_parent_unique_depth(nodes, np.int64(table_steps[0].split))
        entry_offset = table.entry_offset - blocks[0].entry_offset
        weights = get_scalar_pointer(histogram) + entry_offset
        occupied_count = _list_occupied_indices(weights, table.entry_count, scratch.occupied_indices)
        for position in range(table.split_count):
            split = np.int64(table_steps[position].split)
            node = nodes[split]
            unique_depth = np.int64(node.unique_depth)
            list_branch_failures(table_steps, position, nodes, branch_failures)
            has_leaf = False
            for side in range(len(scratch.split_integrals)):  # A constant 2 would be unrolled, which slows compiling.
                value = get_tabulated_value(node, side, layout.depth_range)
                if value == 0:
                    continue
                path_index = np.int64(node.path_index)
                leaf = _Leaf(value, side, path_index, unique_depth, position, root_bit_count, weights, occupied_count)
                _integrate_leaf(leaf, point_weights, integral_count, scratch)
                _add_leaf_integrals(leaf, integral_count, not has_leaf, scratch)
                has_leaf = True
            if has_leaf:
                zero_fractions = get_scalar_pointer(scratch.zero_fractions)
                read_path(trees, split, get_scalar_pointer(scratch.path_accumulators), zero_fractions)
            bit_count = get_parent_unique_depth(nodes, split)
            mask_count = 1 << bit_count
            for vector in range(group.vector_count):
                table_entries = get_vector_pointer(entries) + (entry_offset + vector * table.entry_count)
                if has_leaf:
                    lanes = get_scalar_pointer(layout.lane_accumulators) + (group.first_lane + _LANE_COUNT * vector)
                    _list_differences(unique_depth, lanes, layout.accumulators, scratch)
                    _fill_split_table(bit_count, scratch)
                for entry in range(0 if has_leaf else 2 * mask_count):
                    split_table[entry] = make_zero_vector(split_table)
                for entry in range(0 if position else 2 * mask_count):
                    table_entries[entry] = split_table[entry]
                root_mask_count = 1 << root_bit_count
                merge_split_table(position, root_mask_count, mask_count, branch_failures, split_table, table_entries)
