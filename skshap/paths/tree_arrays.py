"""The arrays of a `TreePaths`: their names, data types and defaults."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from skshap.utils.arrays import Array, copy_read_only, make_read_only


class TreeArrays(NamedTuple):
    """The array fields of `TreePaths` as one kernel argument. All are C-contiguous and read-only."""

    left: Array  # (nodes,)
    right: Array  # (nodes,)
    feature: Array  # (nodes,)
    threshold: Array  # (nodes,)
    value: Array  # (nodes, values per leaf)
    cover: Array  # (nodes,), or (0,) for a model without covers
    missing_left: Array  # (nodes,)
    zero_missing: Array  # (nodes,)
    category_set: Array  # (nodes,)
    category_bounds: Array  # (category sets + 1,)
    category_words: Array  # (words,)
    tree_bounds: Array  # (trees + 1,)
    tree_root: Array  # (trees,)
    tree_output: Array  # (trees,)
    offset: Array  # (outputs,)


# The types have fixed widths, so that a saved or pickled model is the same on every platform.
ARRAY_TYPES: dict[str, type] = {
    "left": np.int32,
    "right": np.int32,
    "feature": np.int32,
    "threshold": np.float64,
    "value": np.float64,
    "cover": np.float64,
    "missing_left": np.bool_,
    "zero_missing": np.bool_,
    "category_set": np.int32,
    "category_bounds": np.int64,
    "category_words": np.uint32,
    "tree_bounds": np.int64,
    "tree_root": np.int32,
    "tree_output": np.int32,
    "offset": np.float64,
}


def build_tree_arrays(arguments: Mapping[str, Any]) -> TreeArrays:
    """Convert the array arguments of `TreePaths` to immutable arrays, with defaults for those that are None."""
    arrays = {name: _convert_array(name, arguments[name]) for name in ARRAY_TYPES if arguments[name] is not None}
    for name in ("left", "right", "feature", "threshold", "value", "cover"):
        if name not in arrays:
            raise TypeError(f"{name} must be an array, not None.")
    node_count = len(arrays["left"])
    tree_count = max(len(arrays["tree_bounds"]) - 1, 0) if "tree_bounds" in arrays else 1
    defaults = {
        "missing_left": (node_count, False),
        "zero_missing": (node_count, False),
        "category_set": (node_count, -1),
        "category_bounds": (1, 0),
        "category_words": (0, 0),
        "tree_bounds": (2, [0, node_count]),
        "tree_root": (tree_count, 0),
        "tree_output": (tree_count, 0),
        "offset": (arrays["value"].shape[1], 0),
    }
    for name, (length, fill_value) in defaults.items():
        if name not in arrays:
            arrays[name] = make_read_only(np.full(length, fill_value, ARRAY_TYPES[name]))
    return TreeArrays(**arrays)


def _convert_array(name: str, values: Any) -> Array:
    source = np.asarray(values)
    if source.dtype.kind == "c":
        raise TypeError(f"{name} must hold real numbers, not {source.dtype}.")
    try:
        with np.errstate(invalid="ignore"):  # The comparison below reports a NaN that is cast to an integer.
            array = copy_read_only(source, ARRAY_TYPES[name])
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} cannot be converted to {ARRAY_TYPES[name].__name__}: {error}") from error
    if array.dtype.kind in "iu" and source.dtype != array.dtype and (is_changed := array != source).any():
        raise ValueError(f"{name} holds {source[is_changed][0]}, which is not an integer or is out of range.")
    if name == "value" and array.ndim == 1:
        return make_read_only(array[:, None])
    if array.ndim != (2 if name == "value" else 1):
        dimensions = "one or two dimensions" if name == "value" else "one dimension"
        raise ValueError(f"{name} must have {dimensions}, but has shape {array.shape}.")
    return array
