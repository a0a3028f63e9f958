"""The reference predictor: a scalar traversal of the node arrays.

Conversions and results are checked against it, so it shares no code with the kernels of compiled trees.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

import numpy as np

from skshap.jit import inline_helper, kernel
from skshap.paths.tree_arrays import TreeArrays
from skshap.utils.arrays import Array

# At a `zero_missing` split, a value up to this magnitude is missing. It is LightGBM's float32(1e-35).
ZERO_THRESHOLD = 1.0000000180025095e-35

# The kernel returns to the interpreter after this many steps, so that signal handlers run. That takes about 20 ms,
# and under half a second if every step misses the cache.
_MAX_STEPS_PER_CALL = 2**22
_MAX_LEAVES_PER_BATCH = 2**20
_FINISHED = -1
_SKIP_MARGINS = np.empty((0, 0))
_SKIP_LEAVES = np.empty((0, 0), np.int32)


class ReferencePredictor:
    """Routes the rows of a numeric matrix through validated trees.

    A matrix is float32 or float64, and holds feature j in column `column_index[j]`.
    """

    def __init__(self, trees: TreeArrays, tree_depth: Array, column_index: Array, lowest_code: float) -> None:
        self.trees = trees
        # Numba dispatches on a plain tuple 2 microseconds faster than on a named one: 5% of a one-row explanation.
        self._route_rows = partial(_route_rows, tuple(trees), tree_depth, column_index, lowest_code)

    def route_rows(
        self, matrix: Array, tree_count: int, margins: Array = _SKIP_MARGINS, leaves: Array = _SKIP_LEAVES
    ) -> None:
        """Fill `margins` (rows, outputs), `leaves` (rows, tree_count) or both, from the first `tree_count` trees."""
        if not matrix.flags.carray:  # Numba would compile again for a strided, unaligned or read-only matrix.
            matrix = matrix.copy()
        position = 0
        while position != _FINISHED:
            position = self._route_rows(matrix, tree_count, position, margins, leaves)

    def count_covers(self, batches: Iterable[tuple[Array, Array]]) -> Array:
        """Return the total weight of the rows that reach each node, from batches of (matrix, weights)."""
        trees = self.trees
        tree_count = len(trees.tree_root)
        cover = np.zeros(len(trees.left))
        max_row_count = max(1, _MAX_LEAVES_PER_BATCH // max(tree_count, 1))
        for matrix, weights in batches:
            for start in range(0, len(matrix), max_row_count):
                rows = slice(start, start + max_row_count)
                leaves = np.empty((len(matrix[rows]), tree_count), np.int32)
                self.route_rows(matrix[rows], tree_count, leaves=leaves)
                np.add.at(cover, (leaves + trees.tree_bounds[:-1]).ravel(), np.repeat(weights[rows], tree_count))
        _sum_leaf_covers(trees, cover, np.empty(np.diff(trees.tree_bounds).max(initial=0), np.int64))
        return cover


@inline_helper
def goes_left(trees: TreeArrays, node: int, x: float, lowest_code: float) -> bool:
    """Return whether the feature value `x` goes to the left child of the split `node`."""
    if np.isnan(x) or (trees.zero_missing[node] and abs(x) <= ZERO_THRESHOLD):
        return trees.missing_left[node]
    if trees.category_set[node] < 0:
        return x <= trees.threshold[node]
    first_word = trees.category_bounds[trees.category_set[node]]
    word_count = trees.category_bounds[trees.category_set[node] + 1] - first_word
    if word_count > 0 and lowest_code <= x < 32.0 * word_count:
        code = int(x)
        return (trees.category_words[first_word + (code >> 5)] >> (code & 31)) & 1 == 1
    return False


@kernel
def _route_rows(
    tree_fields: tuple[Array, ...],
    tree_depth: Array,
    column_index: Array,
    lowest_code: float,
    matrix: Array,
    tree_count: int,
    position: int,
    margins: Array,
    leaves: Array,
) -> int:
    """Compute margins[row] = offset + the sum over trees of value[leaves[row, tree]].

    The work is ordered by position = tree * rows + row. The call starts at `position`, stops after
    `_MAX_STEPS_PER_CALL` steps, and returns the position to resume at, or `_FINISHED`.

    tree_fields: the fields of a `TreeArrays`
    tree_depth: (trees,), which bounds the steps of a row
    column_index: (features,)
    matrix: (rows, used features), float32 or float64
    margins: (rows, outputs), or no rows to skip this result
    leaves: (rows, tree_count), or no rows to skip this result
    """
    trees = TreeArrays(*tree_fields)
    row_count = len(matrix)
    if row_count == 0:
        return _FINISHED
    if position == 0:
        for row in range(len(margins)):
            for output in range(len(trees.offset)):
                margins[row, output] = trees.offset[output]

    first_tree, first_row = divmod(position, row_count)
    step_count = 0
    for tree in range(first_tree, tree_count):
        first_node = trees.tree_bounds[tree]
        max_steps_per_row = tree_depth[tree] + trees.value.shape[1]
        for row in range(first_row, row_count):
            if step_count >= _MAX_STEPS_PER_CALL:
                return tree * row_count + row
            step_count += max_steps_per_row
            # Numba omits its handling of negative indices for unsigned ones.
            node = np.uint64(first_node + trees.tree_root[tree])
            while trees.left[node] >= 0:
                x = matrix[row, np.uint32(column_index[np.uint32(trees.feature[node])])]
                child = trees.left[node] if goes_left(trees, node, x, lowest_code) else trees.right[node]
                node = np.uint64(first_node + child)
            if len(leaves):
                leaves[row, tree] = np.int64(node) - first_node
            if len(margins):
                for column in range(trees.value.shape[1]):
                    margins[row, trees.tree_output[tree] + column] += trees.value[node, column]
        first_row = 0
    return _FINISHED


@kernel
def _sum_leaf_covers(trees: TreeArrays, cover: Array, queue: Array) -> None:
    """Compute cover[split] = cover[left child] + cover[right child], in reverse breadth-first order.

    cover: (nodes,), filled at the leaves
    queue: (nodes of the largest tree,) scratch
    """
    for tree in range(len(trees.tree_root)):
        first_node = trees.tree_bounds[tree]
        queue[0] = first_node + trees.tree_root[tree]
        head = 0
        tail = 1
        while head < tail:
            node = queue[head]
            head += 1
            if trees.left[node] >= 0:
                queue[tail] = first_node + trees.left[node]
                queue[tail + 1] = first_node + trees.right[node]
                tail += 2
        for index in range(tail - 1, -1, -1):
            node = queue[index]
            if trees.left[node] >= 0:
                cover[node] = cover[first_node + trees.left[node]] + cover[first_node + trees.right[node]]
