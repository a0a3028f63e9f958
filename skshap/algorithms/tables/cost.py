"""The work of building tables and of looking rows up in them."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from skshap.algorithms import cost_model
from skshap.algorithms.base import AttributionProblem
from skshap.algorithms.cost_model import (
    MAX_LOOKUP_PENALTY,
    TABLE_ENTRIES_PER_CACHE_PENALTY,
    CostCoefficients,
    get_cost_coefficients,
)
from skshap.algorithms.tables.layout import VECTOR_BYTES, TableLayout
from skshap.algorithms.tables.table_splits import MAX_TABLE_PLAYERS, DepthRange, assign_tables, get_parent_unique_depth
from skshap.backends.cpu import CPU
from skshap.jit import kernel
from skshap.utils.arrays import Array


class TableWork(NamedTuple):
    """Entry d of each list is the total for the tables of all leaves with a unique depth of at most d."""

    index_steps: list[float]
    lookups: list[float]
    vectors: list[float]
    background_row_count: int

    def repeat(self, table_count: int) -> TableWork:
        """Return the work with each table repeated `table_count` times."""
        index_steps, lookups, vectors = ([table_count * amount for amount in amounts] for amounts in self[:3])
        return TableWork(index_steps, lookups, vectors, self.background_row_count)

    def get_table_bytes(self, unique_depth: int) -> float:
        return self.vectors[unique_depth] * VECTOR_BYTES

    def estimate_lookup_seconds(self, unique_depth: int, coefficients: CostCoefficients) -> float:
        """Return the time per row."""
        index_seconds = self.index_steps[unique_depth] * coefficients.table_index_step
        return index_seconds + self.lookups[unique_depth] * coefficients.table_lookup

    def estimate_build_seconds(self, lower_depth: int, upper_depth: int) -> float:
        """Return the time to build the tables for lower_depth < unique depth <= upper_depth on one CPU core."""
        vector_count = self.vectors[upper_depth] - self.vectors[lower_depth]
        if not self.background_row_count:
            return vector_count * cost_model.COVER_ENTRY_SECONDS
        # Counting a background row takes about as long as looking a row up.
        cpu = get_cost_coefficients(CPU.profile)
        row_seconds = self.estimate_lookup_seconds(upper_depth, cpu) - self.estimate_lookup_seconds(lower_depth, cpu)
        return self.background_row_count * row_seconds + vector_count * cost_model.BACKGROUND_ENTRY_SECONDS


def get_table_work(problem: AttributionProblem) -> TableWork:
    return problem.cache.get_or_create("table work", partial(_compute_table_work, problem))


def count_scatter_lookups(problem: AttributionProblem, layout: TableLayout) -> float:
    """Return the work per row of adding the groups' sums to the accumulators, in units of lookups."""
    accumulators_per_output = problem.accumulators.size / problem.ensemble.output_count
    lookups = cost_model.MIN_SCATTER_LOOKUPS + accumulators_per_output / cost_model.ACCUMULATORS_PER_SCATTER_LOOKUP
    return float(layout.groups["vector_count"].sum()) * min(lookups, cost_model.MAX_SCATTER_LOOKUPS)


def _compute_table_work(problem: AttributionProblem) -> TableWork:
    nodes = problem.ensemble.trees.nodes
    counts = np.zeros((3, problem.ensemble.max_unique_depth + 1))
    _count_table_work(
        nodes, assign_tables(nodes, DepthRange(0, MAX_TABLE_PLAYERS)), problem.accumulators.has_pairs, *counts
    )
    index_steps, lookups, vectors = np.cumsum(counts, axis=1).tolist()
    return TableWork(index_steps, lookups, vectors, problem.background_row_count)


@kernel
def _count_table_work(
    nodes: Array, assignments: Array, has_pairs: bool, index_steps: Array, lookups: Array, vectors: Array
) -> None:
    """Add each split's equal part of its table's work to the last three arrays, which are indexed by unique depth.

    `nodes` and `assignments` are (splits,).
    """
    for split in range(len(nodes)):
        root_split = np.int64(assignments[split].root_split)
        split_count = np.int64(assignments[root_split].split_count)
        unique_depth = np.int64(nodes[split].unique_depth)
        index_steps[unique_depth] += 1
        if split_count:
            lane_count = unique_depth * (unique_depth + 1) // 2 if has_pairs else unique_depth
            vectors_per_entry = (lane_count + 7) // 8 / split_count
            entry_count = 1 << get_parent_unique_depth(nodes, root_split) + split_count
            cache_penalty = min(1 + entry_count / TABLE_ENTRIES_PER_CACHE_PENALTY, MAX_LOOKUP_PENALTY)
            lookups[unique_depth] += vectors_per_entry * cache_penalty
            vectors[unique_depth] += vectors_per_entry * entry_count
