"""Path-dependent values from one table per tree, for trees with few distinct conditions, such as symmetric ones.

A row's values from a tree depend only on the outcomes of that tree's distinct conditions, which form the table's
index. The entries come from the quadrature traversal of *synthetic rows*, one for each index.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from skshap.algorithms import cost_model
from skshap.algorithms.base import AttributionProblem, CostEstimate, Plan, Step, Workload
from skshap.algorithms.quadrature.algorithm import MAX_POINTS_PER_PASS, count_quadrature_points
from skshap.algorithms.quadrature.cpu import LANE_COUNT, traverse_rows
from skshap.algorithms.quadrature.plan import build_quadrature_plan
from skshap.algorithms.tables.cost import count_scatter_lookups
from skshap.algorithms.tables.cpu import TablesCpuStage
from skshap.algorithms.tables.cuda import TablesCudaStage
from skshap.algorithms.tables.layout import VECTOR_BYTES, TableLayout, build_tree_layout
from skshap.algorithms.tables.plan import TablePlan
from skshap.algorithms.tables.table_splits import MAX_TABLE_PLAYERS
from skshap.attribution import INTERACTION_INDICES
from skshap.backends.base import NEVER_CANCELLED, TileOptions
from skshap.backends.cpu import CPU
from skshap.compiler.records import MIRRORED_FLAG, CompiledTrees
from skshap.jit import kernel
from skshap.jit.simd import allocate_vectors
from skshap.utils.arrays import Array
from skshap.utils.threads import ForEach

_MAX_INDEX_BITS = MAX_TABLE_PLAYERS
# An index has no fewer bits than a block of synthetic rows needs.
_MIN_INDEX_BITS = LANE_COUNT.bit_length() - 1


class _TreeIndices(NamedTuple):
    # (splits,) The bit that decides each split. It has `MIRRORED_FLAG` if a set bit selects the first child.
    columns: Array
    is_first_use: Array  # (splits,) Whether no earlier split of the tree has the same condition.
    bit_count: int  # Of the longest index; 0 if that would exceed `_MAX_INDEX_BITS`.


class WholeTreeTablesAlgorithm:
    def supports(self, problem: AttributionProblem, workload: Workload) -> bool:
        is_path_dependent = problem.background is None and problem.inverse_link is None
        return (
            is_path_dependent
            and problem.request.index in INTERACTION_INDICES
            and problem.ensemble.max_depth <= _MAX_INDEX_BITS
            and get_tree_indices(problem).bit_count > 0
        )

    def estimate_cost(
        self, problem: AttributionProblem, workload: Workload, best_seconds: float, settings: None = None
    ) -> CostEstimate | None:
        """The tables must pay off in this call."""
        coefficients = workload.coefficients
        entry_count = 1 << get_tree_indices(problem).bit_count
        point_seconds = cost_model.get_cost_coefficients(CPU.profile).quadrature_point
        build_seconds = entry_count * count_quadrature_points(problem) * point_seconds
        if max(build_seconds, cost_model.COVER_TABLE_MIN_SECONDS) >= best_seconds:
            return None
        layout = _get_layout(problem)
        vector_count = int(layout.blocks[-1]["entry_offset"])
        if vector_count * VECTOR_BYTES > cost_model.MAX_CACHED_TABLE_BYTES:
            return None
        build_seconds += vector_count * cost_model.COVER_ENTRY_SECONDS
        penalty = min(1 + entry_count / cost_model.TABLE_ENTRIES_PER_CACHE_PENALTY, cost_model.MAX_LOOKUP_PENALTY)
        lookups = penalty * vector_count / entry_count + count_scatter_lookups(problem, layout)
        row_seconds = problem.estimate_io_seconds(coefficients)
        row_seconds += len(layout.steps) * coefficients.table_index_step + lookups * coefficients.table_lookup
        seconds = workload.row_count * row_seconds
        return CostEstimate(None, row_seconds, seconds, seconds + cost_model.COVER_TABLE_MIN_SPEEDUP * build_seconds)

    def build_plan(self, problem: AttributionProblem, settings: None, for_each: ForEach) -> Plan:
        layout = _get_layout(problem)
        plan = TablePlan(layout, _compute_entries(problem, layout, for_each), None)
        step = Step(cpu=partial(TablesCpuStage, problem, plan), cuda=partial(TablesCudaStage, problem, plan))
        return Plan((step,), TileOptions(preferred_rows=None))


def get_tree_indices(problem: AttributionProblem) -> _TreeIndices:
    def assign_bits() -> _TreeIndices:
        split_count = problem.ensemble.split_count
        columns, is_first_use = np.empty(split_count, np.uint32), np.empty(split_count, bool)
        bit_count = _assign_bits(problem.ensemble.trees, np.empty(_MAX_INDEX_BITS, np.int64), columns, is_first_use)
        return _TreeIndices(columns, is_first_use, bit_count and max(bit_count, _MIN_INDEX_BITS))

    return problem.ensemble_cache.get_or_create("tree indices", assign_bits)


def _get_layout(problem: AttributionProblem) -> TableLayout:
    _, is_first_use, bit_count = get_tree_indices(problem)
    return problem.cache.get_or_create("tree layout", partial(build_tree_layout, problem, is_first_use, bit_count))


@kernel
def _assign_bits(trees: CompiledTrees, first_uses: Array, columns: Array, is_first_use: Array) -> int:
    """Fill the arrays of `_TreeIndices`, and return the largest number of conditions in a tree; 0 if it is too large.

    `first_uses` is (`_MAX_INDEX_BITS`,) scratch for the first split with each condition of the current tree.
    """
    max_bit_count = 0
    for tree in range(len(trees.tree_offsets) - 1):
        bit_count = 0
        for split in range(trees.tree_offsets[tree], trees.tree_offsets[tree + 1]):
            condition = trees.conditions[split]
            bit = bit_count
            for earlier_bit in range(bit_count):
                earlier = trees.conditions[first_uses[earlier_bit]]
                is_same_column = (earlier.column ^ condition.column) & ~MIRRORED_FLAG == 0
                bit = earlier_bit if is_same_column & (earlier.threshold == condition.threshold) else bit
            if bit == len(first_uses):
                return 0
            is_first_use[split] = bit == bit_count
            if bit == bit_count:
                first_uses[bit] = split
                bit_count += 1
            columns[split] = bit | (trees.conditions[first_uses[bit]].column ^ condition.column) & MIRRORED_FLAG
        max_bit_count = max(max_bit_count, bit_count)
    return max_bit_count


def _compute_entries(problem: AttributionProblem, layout: TableLayout, for_each: ForEach) -> Array:
    """Return the tables' vectors. Each lane of each table is an accumulator of the synthetic rows."""
    ensemble = problem.ensemble
    columns, _, bit_count = get_tree_indices(problem)
    float64_problem = replace(problem, request=problem.request._replace(dtype="float64"))
    plan = build_quadrature_plan(float64_problem, MAX_POINTS_PER_PASS["cpu"], is_single_row=False)
    find_lanes = partial(_find_lanes, layout, bit_count)
    split_trees = np.repeat(np.arange(len(layout.tables)), ensemble.tree_sizes)
    conditions = ensemble.trees.conditions.copy()
    conditions["column"] = columns
    conditions["threshold"] = 0
    conditions["accumulator"] = find_lanes(split_trees, conditions["accumulator"])
    if plan.interactions is not None:
        terms = plan.interactions.terms
        terms["accumulator"] = find_lanes(split_trees[terms["split"]], terms["accumulator"])
    synthetic_ensemble = replace(ensemble, trees=ensemble.trees._replace(conditions=conditions))

    entries = allocate_vectors((int(layout.blocks[-1]["entry_offset"]),), np.float64, 8, zeroed=False)
    entry_lanes = entries["lanes"].reshape(-1, 1 << bit_count, 8)

    def fill_entries(first_index: int) -> None:
        features = allocate_vectors((1, bit_count), np.int32, LANE_COUNT)
        features["lanes"][0] = np.arange(first_index, first_index + LANE_COUNT) >> np.arange(bit_count)[:, None] & 1
        sums = allocate_vectors((1, 8 * len(entry_lanes)), np.float64, LANE_COUNT)
        traverse_rows(synthetic_ensemble, plan, features, LANE_COUNT, sums, NEVER_CANCELLED)
        entry_lanes[:, first_index : first_index + LANE_COUNT] = sums["lanes"].reshape(-1, 8, LANE_COUNT).swapaxes(1, 2)

    for_each(fill_entries, range(0, 1 << bit_count, LANE_COUNT))
    return entries


def _find_lanes(layout: TableLayout, bit_count: int, trees: Array, accumulators: Array) -> Array:
    """Return the lane of each accumulator in the table of its tree, counted over the lanes of all tables."""
    lanes = np.empty(len(trees), np.int64)
    tables = layout.tables[np.argsort(layout.tables["stop_step"])]
    first_lanes = layout.groups["first_lane"][tables["group"]]
    _search_lanes(layout.lane_accumulators, first_lanes, trees, accumulators.astype(np.int64), lanes)
    return lanes + 8 * (tables["entry_offset"] >> bit_count)[trees]


@kernel
def _search_lanes(
    lane_accumulators: Array, first_lanes: Array, trees: Array, accumulators: Array, lanes: Array
) -> None:
    """lanes[i] = the lane of accumulators[i] in the group of trees[i], which starts at first_lanes[trees[i]]."""
    for index in range(len(lanes)):
        first_lane = first_lanes[trees[index]]
        lane = 0
        while lane_accumulators[first_lane + lane] != accumulators[index]:
            lane += 1
        lanes[index] = lane
