"""Builds the node arrays of CatBoost's trees. Each tree lists its leaves first, in CatBoost's own order."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from skshap.adapters.catboost.export import CatBoostExport
from skshap.paths import category_sets
from skshap.utils.arrays import Array, compute_offsets, make_read_only


class _Nodes(NamedTuple):
    """The arrays have one entry per node, apart from the last two."""

    left: Array
    right: Array
    split_indices: Array  # -1 for a leaf.
    cover: Array
    tree_bounds: Array
    tree_root: Array


def read_nodes(export: CatBoostExport) -> dict[str, Any]:
    """Return the per-node and per-tree arguments of `TreePaths`."""
    has_covers = len(export.leaf_weights) > 0
    leaf_weights = export.leaf_weights if has_covers else np.zeros(len(export.leaf_values))
    nodes = (_build_symmetric_trees if export.is_symmetric else _build_asymmetric_trees)(export, leaf_weights)
    value = np.zeros((len(nodes.left), export.leaf_values.shape[1]))
    value[nodes.left < 0] = export.leaf_values
    conditions = export.conditions
    # The set of code c has the index c, so that equal splits have equal conditions.
    codes = np.arange(conditions.code.max() + 1)
    category_bounds, category_words = category_sets.pack_codes(codes, np.ones_like(codes))
    category_set = conditions.code.astype(np.int32)[nodes.split_indices]
    # A one-hot split sends its label right, so it is mirrored.
    one_hot_splits = np.flatnonzero(category_set >= 0)
    nodes.left[one_hot_splits], nodes.right[one_hot_splits] = nodes.right[one_hot_splits], nodes.left[one_hot_splits]
    arrays = {
        "left": nodes.left,
        "right": nodes.right,
        "feature": conditions.feature[nodes.split_indices],
        "threshold": conditions.threshold[nodes.split_indices],
        "missing_left": conditions.missing_left[nodes.split_indices],
        "value": value,
        "cover": nodes.cover if has_covers else np.empty(0),
        "category_set": category_set,
        "category_bounds": category_bounds,
        "category_words": category_words,
        "tree_bounds": nodes.tree_bounds,
        "tree_root": nodes.tree_root,
    }
    return {name: make_read_only(array) for name, array in arrays.items()}


def _allocate_nodes(leaf_offsets: Array, tree_root: Array) -> _Nodes:
    """Return trees of nothing but leaves. Tree i has CatBoost's leaves `leaf_offsets[i]:leaf_offsets[i + 1]`."""
    tree_bounds = compute_offsets(2 * np.diff(leaf_offsets) - 1)
    left, right = (np.full(tree_bounds[-1], -1, np.int32) for _ in range(2))
    return _Nodes(left, right, np.full(len(left), -1), np.empty(len(left)), tree_bounds, tree_root)


def _build_symmetric_trees(export: CatBoostExport, leaf_weights: Array) -> _Nodes:
    """List each tree level by level from the leaves up. Its last split is the root, as in CatBoost's SHAP."""
    depths = export.tree_sizes.astype(np.int64)
    leaf_offsets = compute_offsets(1 << depths)
    if leaf_offsets[-1] != len(leaf_weights):
        raise ValueError(f"The depths of the trees imply {leaf_offsets[-1]} leaves, but there are {len(leaf_weights)}.")
    nodes = _allocate_nodes(leaf_offsets, (2 << depths) - 2)
    level_offsets = compute_offsets(depths)
    for depth in np.unique(depths).tolist():
        trees = np.flatnonzero(depths == depth)[:, None]
        leaf_count = 1 << depth
        positions = nodes.tree_bounds[trees] + np.arange(2 * leaf_count - 1)
        covers = [leaf_weights[leaf_offsets[trees] + np.arange(leaf_count)]]
        for _ in range(depth):
            covers.append(covers[-1][:, ::2] + covers[-1][:, 1::2])
        nodes.cover[positions] = np.hstack(covers)
        splits = positions[:, leaf_count:]
        nodes.left[splits] = 2 * np.arange(leaf_count - 1)
        nodes.right[splits] = 2 * np.arange(leaf_count - 1) + 1
        level_splits = export.split_indices[level_offsets[trees] + np.arange(depth)]
        nodes.split_indices[splits] = level_splits.repeat([level.shape[1] for level in covers[1:]], axis=1)
    return nodes


def _build_asymmetric_trees(export: CatBoostExport, leaf_weights: Array) -> _Nodes:
    """List each tree's splits after its leaves. One of CatBoost's nodes can be a split, a leaf, or both."""
    steps = export.child_steps.astype(np.int64)
    is_split = steps.any(axis=1)
    trees = np.repeat(np.arange(len(export.tree_sizes)), export.tree_sizes)
    split_counts = np.bincount(trees[is_split], minlength=len(export.tree_sizes))
    leaf_offsets = compute_offsets(split_counts + 1)
    # The next two arrays hold the index within the tree of each node's leaf, and of the node itself.
    leaves = export.node_leaves - leaf_offsets[trees]
    split_ranks = np.cumsum(is_split) - 1 - compute_offsets(split_counts)[trees]
    indices = np.where(is_split, split_counts[trees] + 1 + split_ranks, leaves)
    nodes = _allocate_nodes(leaf_offsets, indices[compute_offsets(export.tree_sizes)[:-1]])

    splits = np.flatnonzero(is_split)
    first_nodes = nodes.tree_bounds[trees[splits]]
    positions = first_nodes + indices[splits]
    children = np.where(steps[splits] > 0, indices[splits[:, None] + steps[splits]], leaves[splits, None])
    nodes.left[positions], nodes.right[positions] = children.T
    nodes.split_indices[positions] = export.split_indices[splits]
    nodes.cover[nodes.left < 0] = leaf_weights
    # Children follow their parents, so the splits of all trees are summed together in reverse order.
    ranks = split_ranks[splits]
    order = np.argsort(-ranks, kind="stable")
    for level in np.split(order, np.flatnonzero(np.diff(ranks[order])) + 1):
        nodes.cover[positions[level]] = nodes.cover[first_nodes[level, None] + children[level]].sum(axis=1)
    return nodes
