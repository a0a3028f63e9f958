"""The records of compiled trees. Each tree has one output, and its splits are stored in preorder.

Terms used by all kernels:

- A *player* is a feature or a group of features. An *accumulator* sums one row's value for one player and output.
- The *unique depth* of a split is the number of distinct players from the root down to it, its own included.
  A player's *path index* is its position among them.
- A player's *zero fraction* on a path is the product of the cover fractions of its edges on that path.
- Each edge of the current path has a *stack index*: 0 for the edge into the root, and 2 * depth + side for the edge
  into a node at that depth, where side is 0 for a first child and 1 for a second child.
- A *terminal split* has two leaves. Children are ordered by size: the first child is a leaf only if both are, and
  is a terminal split only if the second child is a terminal split or a leaf.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from skshap.jit import inline_helper
from skshap.utils.arrays import Array

# The fields that routing a row reads at each split.
SPLIT_CONDITION = np.dtype(
    [
        ("threshold", "i4"),  # The quantized threshold, or the index of a categorical split's set.
        ("column", "u4"),  # The column of the quantized features, with the flags below in its high bits.
        ("accumulator", "u4"),
        ("previous_edge_index", "u4"),  # The stack index of the same player's previous edge; 0 if it has none.
    ],
    align=True,
)
CATEGORICAL_FLAG = 1 << 31
MIRRORED_SHIFT = 30
MIRRORED_FLAG = 1 << MIRRORED_SHIFT  # The first child is the model's right child.
COLUMN_MASK = MIRRORED_FLAG - 1

SPLIT_NODE = np.dtype(
    [
        ("cover_fraction", "f8"),  # The first child's fraction of the cover.
        ("incoming_zero_fraction", "f8"),  # This player's zero fraction above the split.
        ("first_value", "f8"),  # A leaf's value, or a subtree's mean under the covers.
        ("second_value", "f8"),
        ("first_child", "i4"),  # The index of the child split; -1 for a leaf.
        ("second_child", "i4"),
        ("parent", "i4"),  # -1 for a root.
        ("stack_index", "i4"),  # That of the edge into this split.
        ("path_index", "i4"),
        ("unique_depth", "i4"),
        ("subtree_max_unique_depth", "i4"),
        ("output", "i4"),
    ],
    align=True,
)


class CompiledTrees(NamedTuple):
    """The arrays of a `CompiledEnsemble` that kernels read."""

    conditions: Array  # (splits,) SPLIT_CONDITION
    nodes: Array  # (splits,) SPLIT_NODE
    category_sets: Array  # uint32, in the layout of `skshap.compiler.routing`
    tree_offsets: Array  # (trees + 1,) Tree i has the splits tree_offsets[i]:tree_offsets[i + 1], root first.


@inline_helper
def get_child_stack_index(stack_index: Any) -> Any:
    """Return the stack index of the first child of the node at `stack_index`. The second child's is the next one."""
    return (stack_index | 1) + 1
