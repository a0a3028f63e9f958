"""Table lookups on the CPU."""

from __future__ import annotations

from typing import Any

import numpy as np

from skshap.algorithms.base import AttributionProblem
from skshap.algorithms.tables.indexing import allocate_registers, run_index_steps
from skshap.algorithms.tables.interpolation import compute_row_factors
from skshap.algorithms.tables.layout import MAX_GROUP_TABLES, TableLayout
from skshap.algorithms.tables.plan import TablePlan
from skshap.backends.cpu import CpuBackend, CpuTile
from skshap.compiler.records import CompiledTrees
from skshap.jit import inline_helper, keyed_kernel
from skshap.jit.simd import (
    add_transposed,
    allocate_vectors,
    gather_eight_entries,
    get_lane_count,
    get_scalar_pointer,
    get_vector_pointer,
)
from skshap.utils.arrays import Array

# For one table of the current group: the scalar offsets of its entries, and of its indices in the registers.
_TABLE_OFFSETS = np.dtype([("entries", "i8"), ("indices", "i8")])


class TablesCpuStage:
    def __init__(self, problem: AttributionProblem, plan: TablePlan, backend: CpuBackend) -> None:
        self._problem = problem
        self._plan = plan

    def run(self, tile: CpuTile) -> None:
        ensemble = self._problem.ensemble
        layout, entries, node = self._plan
        sums = tile.accumulators
        if node is not None:
            sums = allocate_vectors(sums.shape, np.float64, tile.lane_count)
        _look_up_rows(
            tile.features.dtype,
            ensemble.trees,
            layout,
            entries,
            tile.features,
            tile.row_count,
            sums,
            allocate_registers(ensemble, tile.features),
            np.empty(MAX_GROUP_TABLES, _TABLE_OFFSETS),
            tile.run_context.cancelled,
        )
        if node is not None:
            row_factors = np.resize(compute_row_factors(self._problem, node, tile), (len(sums), 1, tile.lane_count))
            tile.accumulators["lanes"] += np.multiply(sums["lanes"], row_factors, out=sums["lanes"])


@inline_helper
def _add_group_vector(
    entries: Any,
    registers: Any,
    offsets: Array,
    table_count: int,
    row_count: int,
    accumulators: Any,
    accumulator_count: int,
    lane_accumulators: Any,
) -> None:
    """Sum one vector of each table of a group, for 8 rows at a time, and add its lanes to their accumulators."""
    lane_count = get_lane_count(accumulators)
    for batch in range((row_count + 7) >> 3):
        row = np.uint64(8 * batch)
        total = gather_eight_entries(entries + offsets[0].entries, registers + row + offsets[0].indices)
        for index in range(1, table_count):
            table = offsets[np.uint64(index)]
            total = total + gather_eight_entries(entries + table.entries, registers + row + table.indices)
        row_block = get_scalar_pointer(accumulators + np.int64(row // np.uint64(lane_count)) * accumulator_count)
        add_transposed(total, row_block + row % np.uint64(lane_count), lane_accumulators, lane_count)


@keyed_kernel
def _look_up_rows(
    trees: CompiledTrees,
    layout: TableLayout,
    entries: Array,
    features: Array,
    row_count: int,
    accumulators: Array,
    registers: Array,
    offsets: Array,
    cancelled: Array,
) -> None:
    """accumulators[row, the lane's accumulator] += entries[table, the row's index][lane], for each table.

    `entries` has the vectors of `layout.blocks`. `features` is (row blocks, columns) vectors, and `accumulators` is
    (row blocks, accumulators) vectors. `registers` and `offsets` are scratch. A block's tables stay in the
    second-level cache while all rows pass, in batches whose registers fit the first-level cache.
    """
    blocks, tables = layout.blocks, layout.tables
    lane_count = get_lane_count(get_vector_pointer(features))
    batch_blocks = registers.shape[1]
    for block_index in range(len(blocks) - 1):
        if cancelled[0]:
            return
        for first_block in range(0, len(features), batch_blocks):
            step = blocks[block_index].first_step
            batch_rows = min(batch_blocks * lane_count, row_count - first_block * lane_count)
            for group_index in range(blocks[block_index].first_group, blocks[block_index + 1].first_group):
                group = layout.groups[group_index]
                stop_step = tables[group.first_table + group.table_count - 1].stop_step
                step = run_index_steps(trees, layout.steps, step, stop_step, features, first_block, registers)
                for vector in range(group.vector_count):
                    for index in range(group.table_count):
                        table = tables[group.first_table + index]
                        first_entry = table.entry_offset - blocks[0].entry_offset + vector * table.entry_count
                        offsets[np.uint64(index)].entries = 8 * first_entry
                        offsets[np.uint64(index)].indices = table.index_register * batch_blocks * lane_count
                    _add_group_vector(
                        get_scalar_pointer(get_vector_pointer(entries)),
                        get_scalar_pointer(get_vector_pointer(registers)),
                        offsets,
                        group.table_count,
                        batch_rows,
                        get_vector_pointer(accumulators) + first_block * accumulators.shape[1],
                        accumulators.shape[1],
                        get_scalar_pointer(layout.lane_accumulators) + (group.first_lane + 8 * vector),
                    )
