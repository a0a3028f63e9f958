"""What both traversals share: the trees and the leaf values behind the selected outputs, and their means."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from skshap.algorithms import cost_model
from skshap.jit import inline_helper
from skshap.jit.simd import allocate_vectors, fma, get_scalar_pointer, get_vector_pointer
from skshap.paths import TreePaths
from skshap.paths.tree_arrays import TreeArrays
from skshap.utils.arrays import Array

# A vector holds this many of a leaf's values.
_VALUE_LANE_COUNT = 8


class TreeSelection(NamedTuple):
    """The trees to traverse. Of each leaf they use `value_count` values, from the tree's entry of `first_columns`."""

    trees: Array
    first_columns: Array  # (trees,)
    value_count: int
    column_index: Array  # (features,) The column of the matrix.
    column_players: Array  # (columns,) The index among the used players.
    lowest_code: float


class RowSums(NamedTuple):
    """The results of one row's traversal, which start as zeros."""

    values: Array  # (used players, raw outputs) vectors. A leaf's last vector can extend beyond the last output.
    tree_means: Array  # (selected trees, value count)
    padded_leaf: Array  # Scratch vectors for the current leaf's values, followed by zeros.


class UncompiledTraversal(ABC):
    """Explains the outputs `margin_indices` of the first `tree_count` trees. Threads may share it.

    Attributes:
        players: The players of the features that the model uses.
    """

    def __init__(self, paths: TreePaths, tree_count: int, margin_indices: Array, feature_players: Array) -> None:
        self._paths = paths
        self._margin_indices = margin_indices
        self.players, column_players = np.unique(feature_players[paths.used_features], return_inverse=True)
        first_outputs = paths.tree_output[:tree_count].astype(np.int64)
        is_selected = np.isin(first_outputs[:, None] + np.arange(paths.value.shape[1]), margin_indices)
        trees = np.flatnonzero(is_selected.any(axis=1))
        value_count = paths.value.shape[1] if is_selected.sum() > len(trees) else 1
        first_columns = is_selected[trees].argmax(axis=1) * (value_count == 1)
        self._selection = TreeSelection(
            trees, first_columns, value_count, paths.matrix_column_index, column_players, paths.lowest_code
        )
        self._depth = int(paths.tree_depth[trees].max(initial=0))
        self._split_cost: float = cost_model.UNCOMPILED_SPLIT_COST
        self._means: Array | None = None

    def is_faster_than_compiling(self, row_count: int) -> bool:
        value_count = self._selection.value_count
        compile_cost = cost_model.COMPILE_SPLIT_COST + cost_model.COMPILE_VALUE_COST * value_count
        return row_count * (self._split_cost + value_count) <= compile_cost

    def get_means(self) -> Array:
        """Return the mean of each of `margin_indices`. Every traversal finds the same means, whatever its row."""
        if self._means is None:
            self.compute_values(np.zeros(len(self._paths.used_features)), "banzhaf")
        return self._means  # type: ignore[return-value]

    def compute_values(self, row: Array, index: str) -> Array:
        """Return the values of one row of a `RowReader`'s matrix, as (`players`, `margin_indices`)."""
        paths, selection = self._paths, self._selection
        sums = self._traverse(row.astype(np.float64), index)
        if self._means is None:
            first_outputs = paths.tree_output[selection.trees] + selection.first_columns
            outputs = first_outputs[:, None] + np.arange(selection.value_count)
            means = np.bincount(outputs.ravel(), sums.tree_means.ravel(), paths.n_outputs)
            self._means = (paths.offset + means)[self._margin_indices]
        return sums.values.view(np.float64)[:, self._margin_indices]

    @abstractmethod
    def _traverse(self, row: Array, index: str) -> RowSums:
        """Return the filled result of `_allocate_sums` for a float64 row."""

    def _allocate_sums(self) -> RowSums:
        selection = self._selection
        value_shape = len(self.players), self._paths.n_outputs // _VALUE_LANE_COUNT + 2
        leaf_shape = (-(-selection.value_count // _VALUE_LANE_COUNT),)
        return RowSums(
            values=allocate_vectors(value_shape, np.float64, _VALUE_LANE_COUNT),
            tree_means=np.zeros((len(selection.trees), selection.value_count)),
            padded_leaf=allocate_vectors(leaf_shape, np.float64, _VALUE_LANE_COUNT),
        )


@inline_helper
def get_leaf_pointer(trees: TreeArrays, selection: TreeSelection, position: int, node: Any) -> Any:
    """Return a pointer to the selected values of a leaf of the selected tree at `position`."""
    offset = selection.first_columns[position] + np.int64(node) * trees.value.shape[1]
    return get_scalar_pointer(trees.value) + offset


@inline_helper
def load_leaf(leaf: Any, value_count: int, sums: RowSums) -> None:
    for column in range(value_count):
        get_scalar_pointer(get_vector_pointer(sums.padded_leaf))[column] = leaf[column]


@inline_helper
def add_loaded_leaf(weight: float, player: int, tree_values: Any, sums: RowSums) -> None:
    """Add `weight` times the values from `load_leaf` to a player. `tree_values` points to the tree's first output."""
    player_values = tree_values + player * sums.values.shape[1]
    for vector in range(len(sums.padded_leaf)):
        player_values[vector] = fma(get_vector_pointer(sums.padded_leaf)[vector], weight, player_values[vector])
