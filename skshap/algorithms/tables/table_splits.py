"""Decides which splits share a table."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from skshap.jit import inline_helper, kernel
from skshap.utils.arrays import Array

# An index is a uint16 that counts scalars, 8 to an entry.
MAX_TABLE_PLAYERS = 12
# Splits share a table while its index has at most this many bits. Larger tables would not stay in the cache.
MAX_SHARED_INDEX_BITS = 8
# `split_count` is the number of splits of the same table from this split down; 0 if this split is in no table.
TABLE_ASSIGNMENT = np.dtype([("split_count", "i4"), ("root_split", "i4")])


class DepthRange(NamedTuple):
    """Selects the leaves with lower < unique depth <= upper."""

    lower: int
    upper: int


def assign_tables(nodes: Array, depth_range: DepthRange) -> Array:
    """Return each split's assignment to a table, for the leaves in `depth_range`."""
    assignments = np.empty(len(nodes), TABLE_ASSIGNMENT)
    _merge_tables(nodes, depth_range, assignments)
    return assignments


@inline_helper
def get_tabulated_value(node: Any, side: int, depth_range: DepthRange) -> float:
    """Return a child's value if it is a leaf in `depth_range`, and otherwise zero, which needs no table."""
    child = node.second_child if side else node.first_child
    value = node.second_value if side else node.first_value
    is_in_range = (depth_range.lower < node.unique_depth) & (node.unique_depth <= depth_range.upper)
    return value if (child < 0) & is_in_range else 0.0


@inline_helper
def has_tabulated_leaf(node: Any, depth_range: DepthRange) -> bool:
    first_value = get_tabulated_value(node, np.int64(0), depth_range)
    return first_value != 0 or get_tabulated_value(node, np.int64(1), depth_range) != 0


@inline_helper
def get_parent_unique_depth(nodes: Array, split: int) -> Any:
    """Return the number of bits in a row's failure mask above `split`."""
    parent = nodes[split].parent
    return np.int64(nodes[parent].unique_depth if parent >= 0 else 0)


@kernel
def _merge_tables(nodes: Array, depth_range: DepthRange, assignments: Array) -> None:
    """From the leaves up, merge the children's tables into their parent's while the index fits, the smaller first.

    `nodes` and `assignments` are (splits,).
    """
    for split in range(len(nodes) - 1, -1, -1):
        node = nodes[split]
        first, second = node.first_child, node.second_child
        free_bits = MAX_SHARED_INDEX_BITS - get_parent_unique_depth(nodes, split) - 1
        merged_count = 0
        is_second_smaller = second >= 0 and assignments[second].split_count < assignments[first].split_count
        for child in (second, first) if is_second_smaller else (first, second):
            if child >= 0 and 0 < assignments[child].split_count <= free_bits - merged_count:
                assignments[child].root_split = split
                merged_count += assignments[child].split_count
        needs_table = merged_count > 0 or has_tabulated_leaf(node, depth_range)
        assignments[split].split_count = 1 + merged_count if needs_table else 0
        assignments[split].root_split = split
    # So far `root_split` is the parent for a merged split. Resolve it from the top down.
    for split in range(len(nodes)):
        assignment, node = assignments[split], nodes[split]
        parent = assignments[assignment.root_split]
        assignment.root_split = parent.root_split if parent.split_count else split
        joins_children = (
            node.second_child >= 0
            and assignments[node.first_child].root_split == split
            and assignments[node.second_child].root_split == split
        )
        if assignment.root_split == split and not joins_children and not has_tabulated_leaf(node, depth_range):
            assignment.split_count = 0  # As a root split, it would only enlarge the table.
