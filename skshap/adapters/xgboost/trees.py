"""Reads the node arrays of XGBoost's trees from their UBJSON export."""

from __future__ import annotations

from typing import Any

import numpy as np

from skshap.adapters.base import Adapter
from skshap.adapters.xgboost.ubjson import LazyArray
from skshap.paths import category_sets
from skshap.utils.arrays import Array, compute_offsets

_TREE_FIELDS = (
    "id tree_param parents left_children right_children loss_changes sum_hessian split_indices split_conditions "
    "split_type default_left base_weights leaf_weights categories categories_nodes categories_segments categories_sizes"
)
_NUMERIC_SPLIT, _CATEGORICAL_SPLIT = 0, 1


def read_nodes(adapter: Adapter, trees: LazyArray, tree_weights: Array) -> dict[str, Any]:
    """Return the per-node arguments of `TreePaths`. `tree_weights` is empty unless the model has dropout."""

    def read_field(name: str) -> Array:
        return trees.concatenate_field(name)[0]

    adapter.reject_unknown("tree field", trees.list_keys(), _TREE_FIELDS.split())
    leaf_sizes = {max(int(size), 1) for size in trees.collect_strings("size_leaf_vector")}
    if len(leaf_sizes) > 1:
        raise adapter.reject("it mixes trees with one output and trees with vector leaves")
    left, node_counts = trees.concatenate_field("left_children")
    right = np.where(left == -1, -1, read_field("right_children"))
    tree_offsets = compute_offsets(node_counts)
    missing_left = read_field("default_left") != 0
    conditions = read_field("split_conditions").astype(np.float32)
    if leaf_sizes <= {1}:
        value = conditions.astype(np.float64)[:, None]
    else:
        value = np.concatenate([_read_vector_leaves(tree, max(leaf_sizes)) for tree in trees]).astype(np.float64)
    if len(tree_weights):
        value *= np.repeat(tree_weights, node_counts)[:, None]

    split_types = read_field("split_type")
    if split_types.max(initial=0) > _CATEGORICAL_SPLIT:
        adapter.reject_unknown("split type", split_types.tolist(), [_NUMERIC_SPLIT, _CATEGORICAL_SPLIT])
    local_nodes, categorical_counts = trees.concatenate_field("categories_nodes")
    categorical = np.repeat(tree_offsets[:-1], categorical_counts) + local_nodes
    category_set = np.full(len(left), -1, np.int32)
    category_set[categorical] = np.arange(len(categorical))
    category_bounds, category_words = category_sets.pack_codes(read_field("categories"), read_field("categories_sizes"))
    # The listed categories go right in XGBoost, so those splits are mirrored.
    left[categorical], right[categorical] = right[categorical], left[categorical]
    missing_left[categorical] = ~missing_left[categorical]
    with np.errstate(over="ignore"):
        threshold = np.nextafter(conditions, np.float32(-np.inf))  # XGBoost tests x < t, and TreePaths x <= t.
    return {
        "left": left,
        "right": right,
        "feature": read_field("split_indices"),
        "threshold": threshold,
        "value": value,
        "cover": read_field("sum_hessian"),
        "missing_left": missing_left,
        "category_set": category_set,
        "category_bounds": category_bounds,
        "category_words": category_words,
        "tree_bounds": tree_offsets,
    }


def _read_vector_leaves(tree: dict[str, Any], leaf_size: int) -> Array:
    if "leaf_weights" not in tree:  # XGBoost added the field in 3.2.
        return tree["base_weights"].reshape(-1, leaf_size)
    is_leaf = tree["left_children"] == -1
    return tree["leaf_weights"].reshape(-1, leaf_size)[tree["right_children"] * is_leaf]
