"""Merges the stumps that have the same condition.

A stump's attributions are linear in its leaves and in cover_fraction * (first_value - second_value). So the leaves
add up, and the merged cover fraction is the mean weighted by those differences. Only stumps whose differences have
the same sign are merged, which keeps that mean between 0 and 1.
"""

from __future__ import annotations

import numpy as np

from skshap.utils.arrays import Array, compute_offsets


def merge_stumps(conditions: Array, nodes: Array, tree_sizes: Array) -> tuple[Array, Array, Array]:
    """Return the three arrays without the stumps that were merged into others. `tree_sizes` counts splits."""
    stump_trees = np.flatnonzero(tree_sizes == 1)
    if len(stump_trees) < 2:
        return conditions, nodes, tree_sizes
    roots = compute_offsets(tree_sizes)[stump_trees]
    stump_conditions = conditions[roots]
    stump_nodes = nodes[roots]
    differences = stump_nodes["first_value"] - stump_nodes["second_value"]
    keys = [stump_conditions[name] for name in ("threshold", "column", "accumulator")] + [differences > 0]
    order = np.lexsort(keys)
    group_starts = np.flatnonzero(np.diff(np.array(keys)[:, order], prepend=2**32).any(axis=0))
    if len(group_starts) == len(stump_trees):
        return conditions, nodes, tree_sizes

    def sum_groups(values: Array) -> Array:
        return np.add.reduceat(values[order], group_starts)

    weights = np.maximum(abs(differences), 1e-300)
    merged = roots[order[group_starts]]
    nodes["cover_fraction"][merged] = sum_groups(weights * stump_nodes["cover_fraction"]) / sum_groups(weights)
    for name in ("first_value", "second_value"):
        nodes[name][merged] = sum_groups(stump_nodes[name])

    removed = np.delete(order, group_starts)
    is_retained = np.ones(len(nodes), bool)
    is_retained[roots[removed]] = False
    nodes = nodes[is_retained]
    new_indices = np.append(np.cumsum(is_retained) - 1, -1)
    for name in ("first_child", "second_child", "parent"):
        nodes[name] = new_indices[nodes[name]]
    return conditions[is_retained], nodes, np.delete(tree_sizes, stump_trees[removed])
