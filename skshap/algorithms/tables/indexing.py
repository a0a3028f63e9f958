"""Computes the table indices of rows, and the histogram of the indices of a background."""

from __future__ import annotations

from typing import Any

import numpy as np

from skshap.algorithms.tables.layout import INDEX_REGISTER_COUNT, TableLayout
from skshap.compiler import CompiledEnsemble
from skshap.compiler.records import CATEGORICAL_FLAG, MIRRORED_FLAG, CompiledTrees
from skshap.compiler.routing import copy_unmirrored, route_rows
from skshap.jit import inline_helper, kernel
from skshap.jit.simd import (
    allocate_vectors,
    get_lane_count,
    get_scalar_pointer,
    get_vector_pointer,
    make_zero_vector,
    select,
)
from skshap.utils.arrays import Array

# This many rows run the index steps together.
_BATCH_ROWS = 512
# From this many rows of equal weight on, integer counters are faster than adding the weights.
_MIN_ROWS_FOR_COUNTERS = 1000


def allocate_registers(ensemble: CompiledEnsemble, features: Array) -> Array:
    """Return (registers, row blocks) vectors, for as many row blocks of `features` as run the steps together."""
    lane_count = features.dtype["lanes"].shape[0]
    shape = INDEX_REGISTER_COUNT + ensemble.stack_size, min(len(features), _BATCH_ROWS // lane_count)
    return allocate_vectors(shape, np.uint16, lane_count)


@inline_helper
def _run_index_step(
    step: Any,
    condition: Any,
    categorical_flag: int,
    category_sets: Any,
    features: Any,
    column_count: int,
    block_count: int,
    registers: Array,
) -> None:
    source = get_vector_pointer(registers) + step.source * registers.shape[1]
    target = get_vector_pointer(registers) + step.target * registers.shape[1]
    bit = make_zero_vector(source) | step.bit
    has_sibling = step.has_sibling
    unmirrored = copy_unmirrored(condition, categorical_flag)
    # Mirroring the bits instead of the lane mask keeps that mask in vector registers.
    bit_if_left = bit if condition.column & MIRRORED_FLAG else make_zero_vector(source)
    for block in range(block_count):
        left_mask = route_rows(unmirrored, features + block * column_count, category_sets)
        bit_if_second = select(left_mask, bit_if_left, bit_if_left ^ bit)
        value = source[block]
        target[block] = value | bit_if_second
        if has_sibling:
            target[registers.shape[1] + block] = value | bit_if_second ^ bit


@inline_helper
def run_index_steps(
    trees: CompiledTrees, steps: Array, start: int, stop: int, features: Array, first_block: int, registers: Array
) -> int:
    """Run `steps[start:stop]` for the row blocks from `first_block` on, and return the next step to run."""
    block_count = min(registers.shape[1], len(features) - first_block)
    column_count = features.shape[1]
    rows = get_vector_pointer(features) + first_block * column_count
    sets = get_scalar_pointer(trees.category_sets)
    for position in range(start, stop):
        step = steps[np.uint64(position)]
        condition = trees.conditions[step.split]
        if condition.column & CATEGORICAL_FLAG:
            _run_index_step(
                step, condition, np.int64(CATEGORICAL_FLAG), sets, rows, column_count, block_count, registers
            )
        else:
            _run_index_step(step, condition, np.int64(0), sets, rows, column_count, block_count, registers)
    return max(start, stop)


def add_to_histogram(
    ensemble: CompiledEnsemble, layout: TableLayout, features: Array, weights: Array, histogram: Array
) -> None:
    """Add each row's weight to its entry of each table in `layout.blocks`. `histogram` starts at the first block."""
    uses_counters = len(weights) >= _MIN_ROWS_FOR_COUNTERS and weights.min() == weights.max()
    counters = np.zeros(8 * np.diff(layout.blocks["entry_offset"]).max() * uses_counters, np.uint32)
    registers = allocate_registers(ensemble, features)
    _count_indices(ensemble.trees, layout, features, weights, registers, counters, histogram)


@inline_helper
def _increment_counters(indices: Any, row_count: int, counters: Any) -> None:
    """Adjacent rows often have the same index, so they use its 8 counters in turn."""
    for first_row in range(row_count >> 3):
        for lane in range(8):
            (counters + lane)[indices[8 * first_row + lane]] += 1
    for row in range(row_count & ~7, row_count):
        counters[indices[row]] += 1


@kernel
def _count_indices(
    trees: CompiledTrees,
    layout: TableLayout,
    features: Array,
    weights: Array,
    registers: Array,
    counters: Array,
    histogram: Array,
) -> None:
    """histogram[table's offset + the row's index] += weights[row], for each table and row.

    `features` is (row blocks, columns) vectors, `weights` is (rows,), and `histogram` has one entry per vector of the
    tables. `counters` is empty, or if the weights are equal it is zeroed scratch with 8 entries per vector of a block.
    """
    blocks = layout.blocks
    lane_count = get_lane_count(get_vector_pointer(features))
    batch_blocks = registers.shape[1]
    for block_index in range(len(blocks) - 1):
        block, next_block = blocks[block_index], blocks[block_index + 1]
        for first_block in range(0, len(features), batch_blocks):
            batch_weights = get_scalar_pointer(weights) + first_block * lane_count
            row_count = min(batch_blocks * lane_count, len(weights) - first_block * lane_count)
            step = block.first_step
            for table_index in range(block.first_table, next_block.first_table):
                table = layout.tables[np.uint64(table_index)]
                step = run_index_steps(trees, layout.steps, step, table.stop_step, features, first_block, registers)
                indices = get_scalar_pointer(get_vector_pointer(registers) + table.index_register * batch_blocks)
                if len(counters):
                    table_counters = get_scalar_pointer(counters) + 8 * (table.entry_offset - block.entry_offset)
                    _increment_counters(indices, row_count, table_counters)
                    continue
                table_histogram = get_scalar_pointer(histogram) + (table.entry_offset - blocks[0].entry_offset)
                for row in range(row_count):
                    table_histogram[indices[row] >> 3] += batch_weights[row]
        block_histogram = get_scalar_pointer(histogram) + (block.entry_offset - blocks[0].entry_offset)
        common_weight = weights[0]
        for entry in range(next_block.entry_offset - block.entry_offset if len(counters) else 0):
            entry_counters = get_scalar_pointer(counters) + 8 * entry
            total = 0
            for lane in range(8):
                total += entry_counters[lane]
                entry_counters[lane] = 0
            block_histogram[entry] += common_weight * total
