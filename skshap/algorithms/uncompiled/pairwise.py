"""The pairwise traversal of one row. `skshap.algorithms.pairwise` states the formula.

Most nodes of a deep tree are reached with a few background rows or with none, so each edge has a list of its rows.
An *entry* of a list is one word: the background row's failure mask, and above it the row's index.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from skshap.algorithms import cost_model
from skshap.algorithms.uncompiled.base import (
    RowSums,
    TreeSelection,
    UncompiledTraversal,
    add_loaded_leaf,
    get_leaf_pointer,
    load_leaf,
)
from skshap.attribution import Background
from skshap.attribution.quadrature import BACKGROUND_WEIGHT, FOREGROUND_WEIGHT, LEAF_WEIGHT_COUNT, compute_leaf_weights
from skshap.jit import inline_helper, kernel
from skshap.jit.simd import (
    allocate_vectors,
    count_bits,
    get_scalar_pointer,
    get_vector_pointer,
    make_zero_vector,
    select_from_bit,
    shift_pointer,
)
from skshap.paths import TreePaths
from skshap.paths.traversal import goes_left
from skshap.paths.tree_arrays import TreeArrays
from skshap.utils.arrays import Array

_FAILURE_BITS = 53
_FAILURE_MASK = (1 << _FAILURE_BITS) - 1
_MAX_BACKGROUND_ROWS = 1 << 63 - _FAILURE_BITS
# These bound the memory of the lists and of the background's dense copy.
_MAX_ENTRIES = 2**21
# A vector holds the weights of this many path indices.
_PATH_LANE_COUNT = 16
# A node to visit. Its list starts at the same position of `_Scratch.lists` as it has in `_Scratch.pending`.
_PENDING_NODE = np.dtype([(name, "i8") for name in ("node", "entry_count", "row_failures", "unique_depth")])
_get_leaf_weights = functools.cache(compute_leaf_weights)


class _Pairs(NamedTuple):
    row: Array  # (columns,)
    background_columns: Array  # (columns, background rows)
    has_missing: Array  # (columns,) Whether any background row has NaN.
    background_weights: Array  # (background rows,)
    leaf_weights: Array  # From `compute_leaf_weights`.


class _Scratch(NamedTuple):
    pending: Array  # (depth + 1,) _PENDING_NODE
    lists: Array  # (depth + 1, background rows + 1) entries
    path_players: Array  # (_FAILURE_BITS,) The player at each path index.
    path_indices: Array  # (used players,) The path index that each player last had.
    path_weights: Array  # One vector.


class PairwiseTraversal(UncompiledTraversal):
    """Gives values against a background that `supports` accepts."""

    def __init__(
        self, paths: TreePaths, tree_count: int, margin_indices: Array, feature_players: Array, background: Background
    ) -> None:
        super().__init__(paths, tree_count, margin_indices, feature_players)
        self._background = background
        self._split_cost = (
            cost_model.UNCOMPILED_PAIRWISE_SPLIT_COST + cost_model.UNCOMPILED_PAIR_COST * background.row_count
        )

    @staticmethod
    def supports(paths: TreePaths, background: Background) -> bool:
        depth = int(paths.tree_depth.max(initial=0))
        return (
            background.tree_samples is None
            and background.row_count <= _MAX_BACKGROUND_ROWS
            and background.row_count * max(depth, background.column_count) <= _MAX_ENTRIES
            and min(depth, background.column_count) <= _FAILURE_BITS
        )

    @functools.cached_property
    def _background_columns(self) -> tuple[Array, Array]:
        columns = self._background.read(slice(None)).T.astype(np.float64, order="C")
        return columns, np.isnan(columns).any(axis=1)

    def _traverse(self, row: Array, index: str) -> RowSums:
        leaf_weights = _get_leaf_weights(index, min(self._depth, len(self.players)))
        scratch = _Scratch(
            pending=np.empty(self._depth + 1, _PENDING_NODE),
            lists=np.empty((self._depth + 1, self._background.row_count + 1), np.int64),
            path_players=np.empty(_FAILURE_BITS, np.int64),
            path_indices=np.zeros(len(self.players), np.int64),
            path_weights=allocate_vectors((1,), np.float64, _PATH_LANE_COUNT),
        )
        sums = self._allocate_sums()
        pairs = _Pairs(row, *self._background_columns, self._background.weights, leaf_weights)
        _traverse_row(self._paths.arrays, self._selection, pairs, scratch, sums)
        return sums


@inline_helper
def _enter_split(
    trees: TreeArrays, selection: TreeSelection, first_node: int, top: int, pairs: _Pairs, scratch: _Scratch
) -> int:
    """Replace the split at `top` with those of its children that a pair reaches, the left one last. Return the top."""
    split = scratch.pending[np.uint64(top)]
    node = np.uint64(split.node)
    entry_count, row_failures, unique_depth = split.entry_count, split.row_failures, split.unique_depth
    column = np.uint32(selection.column_index[np.uint32(trees.feature[node])])
    player = selection.column_players[column]
    path_players, path_indices = get_scalar_pointer(scratch.path_players), get_scalar_pointer(scratch.path_indices)
    is_on_path = (path_indices[player] < unique_depth) & (path_players[path_indices[player]] == player)
    path_index = path_indices[player] if is_on_path else unique_depth
    path_indices[player] = path_index
    path_players[path_index] = player
    is_row_left = np.int64(goes_left(trees, node, pairs.row[column], selection.lowest_code))
    left_failures = row_failures | (1 - is_row_left) << path_index
    right_failures = row_failures | is_row_left << path_index

    # The right child's list overwrites the split's. Each entry is always written, and is kept if its pair remains.
    right_list = get_scalar_pointer(scratch.lists) + top * scratch.lists.shape[1]
    left_list = right_list + scratch.lists.shape[1]
    features = get_scalar_pointer(pairs.background_columns) + column * pairs.background_columns.shape[1]
    is_comparison = (trees.category_set[node] < 0) & (not trees.zero_missing[node]) & (not pairs.has_missing[column])
    threshold = trees.threshold[node]
    left_count = right_count = 0
    for position in range(entry_count):
        entry = right_list[position]
        x = features[entry >> _FAILURE_BITS]
        is_left = x <= threshold if is_comparison else goes_left(trees, node, x, selection.lowest_code)
        right_failure = np.int64(is_left) << path_index
        left_entry = entry | right_failure ^ 1 << path_index
        right_entry = entry | right_failure
        left_list[left_count] = left_entry
        right_list[right_count] = right_entry
        left_count += left_entry & left_failures == 0
        right_count += right_entry & right_failures == 0

    split.node = first_node + trees.right[node]
    split.entry_count = right_count
    split.row_failures = right_failures
    split.unique_depth = max(unique_depth, path_index + 1)
    left = scratch.pending[np.uint64(top + 1)]
    left.node = first_node + trees.left[node]
    left.entry_count = left_count
    left.row_failures = left_failures
    left.unique_depth = split.unique_depth
    return top + (left_count > 0)


@inline_helper
def _add_leaf(top: int, tree_values: Any, pairs: _Pairs, scratch: _Scratch, sums: RowSums) -> float:
    """Add the values from `load_leaf` for the leaf at `top`. Return the weight of the background rows that reach it."""
    leaf = scratch.pending[np.uint64(top)]
    entries = get_scalar_pointer(scratch.lists) + top * scratch.lists.shape[1]
    leaf_weights = get_scalar_pointer(pairs.leaf_weights) + LEAF_WEIGHT_COUNT * count_bits(leaf.row_failures)
    path_weights = get_vector_pointer(scratch.path_weights)
    reaching_weight = 0.0
    for first_index in range(0, max(leaf.unique_depth, 1), _PATH_LANE_COUNT):
        foreground_sums = make_zero_vector(path_weights)
        background_sum = reaching_weight = 0.0
        for position in range(leaf.entry_count):
            failures = entries[position] & _FAILURE_MASK
            weight = get_scalar_pointer(pairs.background_weights)[entries[position] >> _FAILURE_BITS]
            weights = leaf_weights + count_bits(failures) * pairs.leaf_weights.shape[1] * LEAF_WEIGHT_COUNT
            reaching_weight += weight * (failures == 0)
            background_sum += weight * weights[BACKGROUND_WEIGHT]
            added_sums = foreground_sums + weight * weights[FOREGROUND_WEIGHT]
            foreground_sums = select_from_bit(failures, first_index, added_sums, foreground_sums)
        path_weights[0] = select_from_bit(leaf.row_failures, first_index, background_sum, foreground_sums)
        for lane in range(min(leaf.unique_depth - first_index, _PATH_LANE_COUNT)):
            player = get_scalar_pointer(scratch.path_players)[first_index + lane]
            add_loaded_leaf(get_scalar_pointer(path_weights)[lane], player, tree_values, sums)
    return reaching_weight


@kernel
def _traverse_row(trees: TreeArrays, selection: TreeSelection, pairs: _Pairs, scratch: _Scratch, sums: RowSums) -> None:
    """sums.values[player] += pair weight * leaf weight * the leaf's values, for each pair and each leaf it reaches."""
    for position, tree in enumerate(selection.trees):
        first_node = trees.tree_bounds[tree]
        first_output = trees.tree_output[tree] + selection.first_columns[position]
        tree_values = shift_pointer(get_vector_pointer(sums.values), first_output)
        root = scratch.pending[0]
        root.node = first_node + trees.tree_root[tree]
        root.entry_count = len(pairs.background_weights)
        root.row_failures = root.unique_depth = 0
        for index in range(root.entry_count):
            scratch.lists[0, index] = index << _FAILURE_BITS
        top = np.int64(0)
        while top >= 0:
            pending = scratch.pending[np.uint64(top)]
            if pending.entry_count and trees.left[np.uint64(pending.node)] >= 0:
                top = _enter_split(trees, selection, first_node, top, pairs, scratch)
                continue
            if pending.entry_count:
                leaf = get_leaf_pointer(trees, selection, position, pending.node)
                if selection.value_count > 1 or leaf[0] != 0:
                    load_leaf(leaf, selection.value_count, sums)
                    reaching_weight = _add_leaf(top, tree_values, pairs, scratch, sums)
                    for column in range(selection.value_count):
                        sums.tree_means[position, column] += reaching_weight * leaf[column]
            top -= 1
