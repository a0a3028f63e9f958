"""Validation of the arrays of a `TreePaths`. Kernels index these arrays without bounds checks."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from skshap.jit import kernel
from skshap.paths.output import OutputRules
from skshap.paths.tree_arrays import TreeArrays
from skshap.utils.arrays import Array

_MAX_FLOAT = float(np.finfo(np.float64).max)
_NODE_ARRAY_NAMES = ("right", "feature", "threshold", "value", "missing_left", "zero_missing", "category_set")

_VALID, _BAD_CHILD, _REVISITED, _BAD_FEATURE, _BAD_THRESHOLD, _BAD_CATEGORY_SET, _BAD_VALUE, _BAD_COVER = range(8)
# For each status, the message and the arrays whose entries it quotes.
_NODE_ERRORS = {
    _BAD_CHILD: ("has a child index out of range", ("left", "right")),
    _REVISITED: ("is reached twice, by a cycle or a shared child", ("left", "right")),
    _BAD_FEATURE: ("splits on a feature index out of range", ("feature",)),
    _BAD_THRESHOLD: ("has a NaN threshold", ("feature", "threshold")),
    _BAD_CATEGORY_SET: ("refers to a category set out of range", ("category_set",)),
    _BAD_VALUE: ("is a leaf with a non-finite value", ("value",)),
    _BAD_COVER: ("has a negative or non-finite cover", ("cover",)),
}


class NodeSummary(NamedTuple):
    """What validation records about the nodes that a root reaches."""

    is_reachable: Array  # (nodes,)
    is_feature_used: Array  # (features,)
    leaf_range: Array  # (2, trees, values per leaf): the minimum, then the maximum.
    max_cover: Array  # (trees,)
    max_depth: Array  # (trees,)


def validate_layout(trees: TreeArrays) -> None:
    """Raise `ValueError` unless the arrays agree in length, and the offsets and per-tree indices are in range."""
    node_count = len(trees.left)
    for name in (*_NODE_ARRAY_NAMES, "cover") if len(trees.cover) else _NODE_ARRAY_NAMES:
        if len(getattr(trees, name)) != node_count:
            raise ValueError(f"{name} has {len(getattr(trees, name))} entries for {node_count} nodes.")
    _validate_offsets("tree_bounds", trees.tree_bounds, node_count, "nodes")
    _validate_offsets("category_bounds", trees.category_bounds, len(trees.category_words), "words")

    output_count = len(trees.offset)
    leaf_value_count = trees.value.shape[1]
    if not 0 < leaf_value_count <= output_count:
        raise ValueError(f"value has {leaf_value_count} columns, but offset has {output_count} outputs.")
    if not np.isfinite(trees.offset).all():
        raise ValueError(f"offset must be finite, not {trees.offset}.")

    tree_sizes = np.diff(trees.tree_bounds)
    _validate_tree_indices("tree_root", trees.tree_root, tree_sizes - 1)
    _validate_tree_indices("tree_output", trees.tree_output, np.full_like(tree_sizes, output_count - leaf_value_count))


def _validate_offsets(name: str, offsets: Array, item_count: int, item_name: str) -> None:
    if not (len(offsets) and offsets[0] == 0 and offsets[-1] == item_count and (offsets[1:] >= offsets[:-1]).all()):
        raise ValueError(f"{name} must increase from 0 to the number of {item_name}, {item_count}, but is {offsets}.")


def _validate_tree_indices(name: str, indices: Array, max_indices: Array) -> None:
    if len(indices) != len(max_indices):
        raise ValueError(f"{name} has {len(indices)} entries for {len(max_indices)} trees.")
    if (is_invalid := (indices < 0) | (indices > max_indices)).any():
        tree = is_invalid.argmax()
        raise ValueError(f"{name}[{tree}] must be between 0 and {max_indices[tree]}, not {indices[tree]}.")


def validate_output_labels(output: OutputRules, output_count: int) -> None:
    """Raise `ValueError` unless there is one label per output, or two for the margin of a binary classifier."""
    name = "names" if output.names else "classes"
    labels = getattr(output, name)
    if labels is not None and len(labels) != output_count and (len(labels), output_count) != (2, 1):
        raise ValueError(f"output.{name} has {len(labels)} entries for {output_count} outputs.")


def validate_nodes(trees: TreeArrays, feature_count: int) -> NodeSummary:
    """Raise `ValueError` for the first invalid node that a root reaches. `trees` has passed `validate_layout`."""
    tree_count = len(trees.tree_root)
    summary = NodeSummary(
        is_reachable=np.zeros(len(trees.left), bool),
        is_feature_used=np.zeros(feature_count, bool),
        leaf_range=np.full((2, tree_count, trees.value.shape[1]), [[[np.inf]], [[-np.inf]]]),
        max_cover=np.zeros(tree_count),
        max_depth=np.zeros(tree_count, np.int32),
    )
    stack = np.empty((np.diff(trees.tree_bounds).max(initial=0), 2), np.int32)
    status, tree, local_index = _find_invalid_node(trees, summary, stack)
    if status != _VALID:
        message, array_names = _NODE_ERRORS[status]
        node = trees.tree_bounds[tree] + local_index
        entries = ", ".join(f"{name}={getattr(trees, name)[node]}" for name in array_names)
        raise ValueError(f"Invalid trees: node {local_index} of tree {tree} {message} ({entries}).")
    return summary


@kernel
def _find_invalid_node(trees: TreeArrays, summary: NodeSummary, stack: Array) -> tuple[int, int, int]:
    """Visit each tree in preorder, and record its nodes in `summary`.

    Returns (status, tree, index within the tree) for the first invalid node, or (`_VALID`, 0, 0).

    stack: (nodes of the largest tree, 2) scratch, for the index and depth of each right child not visited yet
    """
    left, right, feature, cover = trees.left, trees.right, trees.feature, trees.cover
    set_count = len(trees.category_bounds) - 1
    for tree in range(len(trees.tree_root)):
        first_node = trees.tree_bounds[tree]
        tree_size = trees.tree_bounds[tree + 1] - first_node
        local_index = trees.tree_root[tree]
        stack_size = depth = max_depth = 0
        max_cover = 0.0
        minima, maxima = summary.leaf_range[0, tree], summary.leaf_range[1, tree]
        while True:
            # Numba omits its handling of negative indices for unsigned ones.
            node = np.uint64(first_node + local_index)
            if summary.is_reachable[node]:
                return _REVISITED, tree, local_index
            summary.is_reachable[node] = True
            if len(cover):
                if not 0 <= cover[node] <= _MAX_FLOAT:
                    return _BAD_COVER, tree, local_index
                max_cover = max(max_cover, cover[node])

            if left[node] & right[node] == -1:  # Both are -1.
                is_finite = True
                for column in range(np.uint64(trees.value.shape[1])):
                    value = trees.value[node, column]
                    is_finite &= abs(value) <= _MAX_FLOAT
                    minima[column] = min(minima[column], value)
                    maxima[column] = max(maxima[column], value)
                if not is_finite:
                    return _BAD_VALUE, tree, local_index
                max_depth = max(max_depth, depth)
                if stack_size == 0:
                    break
                stack_size -= 1
                local_index = stack[np.uint64(stack_size), 0]
                depth = stack[np.uint64(stack_size), 1]
                continue

            if not (0 <= left[node] < tree_size and 0 <= right[node] < tree_size):
                return _BAD_CHILD, tree, local_index
            if not 0 <= feature[node] < len(summary.is_feature_used):
                return _BAD_FEATURE, tree, local_index
            if not -1 <= trees.category_set[node] < set_count:
                return _BAD_CATEGORY_SET, tree, local_index
            if trees.category_set[node] < 0 and np.isnan(trees.threshold[node]):
                return _BAD_THRESHOLD, tree, local_index
            summary.is_feature_used[np.uint64(feature[node])] = True
            depth += 1
            stack[np.uint64(stack_size), 0] = right[node]
            stack[np.uint64(stack_size), 1] = depth
            stack_size += 1
            local_index = left[node]
        summary.max_cover[tree] = max_cover
        summary.max_depth[tree] = max_depth
    return _VALID, 0, 0
