"""Reads the node arrays of fitted decision trees from their `tree_`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from skshap.adapters.node_records import COPIED_FIELDS, copy_node_fields
from skshap.adapters.sklearn.base import SklearnAdapter
from skshap.paths import ARRAY_TYPES, category_sets
from skshap.utils.arrays import Array, compute_offsets, make_read_only

_NODE_FIELDS = (
    "left_child right_child feature threshold weighted_n_node_samples missing_go_to_left impurity n_node_samples "
    "left_cat_bitset split_kind"
)
_BITSET_SPLIT, _HASH_SPLIT = 1, 2


def read_nodes(
    adapter: SklearnAdapter,
    members: Sequence[Any],
    leaf_size: int,
    compute_values: Callable[[int, Any], Array],
    divisor: int = 1,
) -> dict[str, Any]:
    """Return the per-node arguments of `TreePaths`. A tree's values are `compute_values(index, tree_) / divisor`."""
    trees = [member.tree_ for member in members]
    offsets = compute_offsets([tree.node_count for tree in trees])
    arrays: dict[str, Array] = {name: np.empty(offsets[-1], ARRAY_TYPES[name]) for name in COPIED_FIELDS}
    arrays["value"] = np.empty((offsets[-1], leaf_size))
    arrays["category_set"] = np.full(offsets[-1], -1, np.int32)
    code_sets: list[Array] = []
    for index, tree in enumerate(trees):
        nodes = tree.__getstate__()["nodes"]
        span = slice(offsets[index], offsets[index + 1])
        if index == 0:
            adapter.reject_unknown("node field", nodes.dtype.names, _NODE_FIELDS.split())
        np.divide(compute_values(index, tree), divisor, out=arrays["value"][span])
        categorical = copy_node_fields(nodes, [arrays[name][span] for name in COPIED_FIELDS])
        if len(categorical):
            arrays["category_set"][span][categorical] = len(code_sets) + np.arange(len(categorical))
            code_sets += _list_left_codes(adapter, nodes[categorical])
    arrays["category_bounds"], arrays["category_words"] = category_sets.pack_codes(
        np.concatenate([np.zeros(0, np.int64), *code_sets]), np.array([len(codes) for codes in code_sets], np.int64)
    )
    return {"tree_bounds": offsets, **{name: make_read_only(array) for name, array in arrays.items()}}


def _list_left_codes(adapter: SklearnAdapter, nodes: Array) -> list[Array]:
    """Return the codes that go left at each of the categorical splits `nodes`."""
    adapter.reject_unknown("split kind", nodes["split_kind"].tolist(), [_BITSET_SPLIT, _HASH_SPLIT])
    code_counts = {column: len(encoder.labels or ()) for column, encoder in adapter.read_encoders().items()}
    if not code_counts:
        raise adapter.reject("its categorical trees get their codes from an encoder that it does not hold")
    return [
        category_sets.unpack_codes(words) if kind == _BITSET_SPLIT else _hash_left_codes(words[0], code_counts[feature])
        for kind, words, feature in zip(nodes["split_kind"], nodes["left_cat_bitset"], nodes["feature"], strict=True)
    ]


def _hash_left_codes(seed: np.uint32, code_count: int) -> Array:
    """Return the codes that an extra tree's hash split sends left."""
    hashes = np.arange(code_count, dtype=np.uint32) ^ seed
    hashes = (hashes ^ hashes >> 16) * np.uint32(0x7FEB352D)
    hashes = (hashes ^ hashes >> 15) * np.uint32(0x846CA68B)
    return np.flatnonzero((hashes ^ hashes >> 16) & 1)
