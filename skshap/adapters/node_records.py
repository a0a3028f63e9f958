"""Copies fields of scikit-learn's node records. The wheel's build compiles this without importing scikit-learn."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from skshap.jit import kernel
from skshap.utils.arrays import Array

# The field of the records that each array of `TreePaths` is copied from, and the dtype of that field.
COPIED_FIELDS: dict[str, tuple[str, type]] = {
    "left": ("left_child", np.intp),
    "right": ("right_child", np.intp),
    "feature": ("feature", np.intp),
    "threshold": ("threshold", np.float64),
    "cover": ("weighted_n_node_samples", np.float64),
    "missing_left": ("missing_go_to_left", np.uint8),
}


def copy_node_fields(nodes: Array, targets: Sequence[Array]) -> Array:
    """Copy the records' fields to one array for each of `COPIED_FIELDS`, and return the categorical splits' indices."""
    # Unlike the dtype of the records, those of these strided views are the same in all releases of scikit-learn.
    sources = tuple(nodes[name] for name, _ in COPIED_FIELDS.values())
    has_kinds = "split_kind" in (nodes.dtype.names or ())
    split_kinds = nodes["split_kind"] if has_kinds else np.zeros((len(nodes), 2), np.int8)[:, 0]
    has_categorical_split = _copy_fields(sources, split_kinds, *targets)
    return np.flatnonzero(split_kinds > 0) if has_categorical_split else np.empty(0, np.intp)


@kernel
def _copy_fields(
    sources: tuple[Array, ...],
    split_kinds: Array,
    left: Array,
    right: Array,
    feature: Array,
    threshold: Array,
    cover: Array,
    missing_left: Array,
) -> bool:
    """Copy `sources` to the last six arrays, and return any(split_kinds > 0).

    Every array is (nodes,). The records are large, so one pass over them is quicker than one per field.
    """
    max_split_kind = 0
    for index in range(len(left)):
        left[index] = sources[0][index]
        right[index] = sources[1][index]
        feature[index] = sources[2][index]
        # In scikit-learn 1.7, a split that isolates the missing values can have a NaN threshold.
        threshold[index] = -np.inf if np.isnan(sources[3][index]) else sources[3][index]
        cover[index] = sources[4][index]
        missing_left[index] = sources[5][index]
        max_split_kind = max(max_split_kind, split_kinds[index])
    return max_split_kind > 0
