"""Reads the node arrays of LightGBM's trees from their text export."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from skshap.adapters.base import Adapter
from skshap.utils.arrays import Array, compute_offsets

_TREE_FIELDS = (
    "num_leaves num_cat split_feature split_gain threshold decision_type left_child right_child leaf_value leaf_weight "
    "leaf_count internal_value internal_weight internal_count cat_boundaries cat_threshold is_linear shrinkage"
)
# `decision_type` has these two flags, and then the missing type.
_CATEGORICAL_FLAG, _DEFAULT_LEFT_FLAG = 1, 2
_MISSING_NONE, _MISSING_ZERO = 0, 1


def read_nodes(adapter: Adapter, trees: list[str], leaf_divisor: int) -> dict[str, Any]:
    """Return the per-node arguments of `TreePaths`. A tree's leaves come first, and so keep LightGBM's numbers."""
    fields = _collect_fields(adapter, trees)

    def parse_field(name: str, dtype: type) -> Array:
        return np.fromstring(" ".join(filter(None, fields[name])), dtype, sep=" ")

    leaf_counts = parse_field("num_leaves", np.int64)
    split_counts = leaf_counts - 1
    is_leaf = np.repeat(np.tile([True, False], len(leaf_counts)), np.column_stack([leaf_counts, split_counts]).ravel())

    def merge_nodes(split_values: Any, leaf_values: Any, dtype: type) -> Array:
        values: Array = np.empty(len(is_leaf), dtype)
        values[~is_leaf] = split_values
        values[is_leaf] = leaf_values
        return values

    def parse_children(name: str) -> Array:
        child = parse_field(name, np.int64)
        return merge_nodes(np.where(child < 0, ~child, child + np.repeat(leaf_counts, split_counts)), -1, np.int32)

    decision_type = parse_field("decision_type", np.int64)
    adapter.reject_unknown("decision type", set(decision_type.tolist()), range(12))
    threshold = parse_field("threshold", np.float64)
    is_categorical = decision_type & _CATEGORICAL_FLAG != 0
    missing_type = decision_type >> 2
    # Without a missing type NaN is compared as zero. At a categorical split it goes right.
    missing_left = np.where(missing_type == _MISSING_NONE, threshold >= 0, decision_type & _DEFAULT_LEFT_FLAG != 0)
    first_set = np.repeat(compute_offsets(parse_field("num_cat", np.int64))[:-1], split_counts)
    word_counts = np.diff(parse_field("cat_boundaries", np.int64))  # These are negative from one tree to the next.
    # LightGBM 4.3 leaves the field empty for a tree of one leaf.
    fields["leaf_count"] = [counts or "0" for counts in fields["leaf_count"]]
    return {
        "left": parse_children("left_child"),
        "right": parse_children("right_child"),
        "feature": merge_nodes(parse_field("split_feature", np.int64), -1, np.int64),
        "threshold": merge_nodes(threshold, 0, np.float64),
        "value": merge_nodes(0, parse_field("leaf_value", np.float64) / leaf_divisor, np.float64),
        "cover": merge_nodes(parse_field("internal_count", np.int64), parse_field("leaf_count", np.int64), np.float64),
        "missing_left": merge_nodes(missing_left & ~is_categorical, False, np.bool_),
        "zero_missing": merge_nodes((missing_type == _MISSING_ZERO) & ~is_categorical, False, np.bool_),
        "category_set": merge_nodes(np.where(is_categorical, first_set + threshold, -1), -1, np.float64),
        "category_bounds": compute_offsets(word_counts[word_counts >= 0]),
        "category_words": parse_field("cat_threshold", np.int64),
        "tree_bounds": compute_offsets(leaf_counts + split_counts),
        "tree_root": np.where(leaf_counts > 1, leaf_counts, 0),
    }


def _collect_fields(adapter: Adapter, trees: list[str]) -> dict[str, list[str]]:
    """Return each field's text in every tree, so that its numbers can be parsed in one call."""
    fields: dict[str, list[str]] = defaultdict(list)
    for tree in trees:
        for line in tree.split("\n")[1:]:  # The first line is the tree's index.
            name, _, text = line.partition("=")
            fields[name].append(text)
    if set(fields["is_linear"]) - {"0"}:
        raise adapter.reject("its leaves are linear models (linear_tree=True), which have no tree SHAP values")
    adapter.reject_unknown("tree field", filter(None, fields), _TREE_FIELDS.split())
    return fields
