"""The quadrature traversal of one row, with the points in SIMD lanes. `skshap.algorithms.quadrature` derives it."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from skshap.algorithms.quadrature.plan import compute_point_coefficients
from skshap.algorithms.uncompiled.base import (
    RowSums,
    TreeSelection,
    UncompiledTraversal,
    add_loaded_leaf,
    get_leaf_pointer,
    load_leaf,
)
from skshap.attribution.quadrature import compute_rule, count_required_points
from skshap.compiler.lowering import compute_left_fraction
from skshap.compiler.records import get_child_stack_index
from skshap.jit import inline_helper, kernel
from skshap.jit.simd import (
    allocate_vectors,
    broadcast,
    fma,
    get_scalar_pointer,
    get_vector_pointer,
    shift_pointer,
    sum_lanes,
)
from skshap.paths import TreePaths
from skshap.paths.traversal import goes_left
from skshap.paths.tree_arrays import TreeArrays
from skshap.utils.arrays import Array

# A vector holds one of these numbers of points.
_NARROW_LANE_COUNT, _WIDE_LANE_COUNT = 8, 16
# The flags of a player: it has a split on the current path, and the row fails one of those.
_ON_PATH, _FAILED = 1, 2
# A split on the current path, with its player's state at the right child and above the split.
_PATH_LEVEL = np.dtype(
    [
        ("right_child", "i8"),  # -1 once that child has been entered.
        ("player", "i8"),
        ("right_zero_fraction", "f8"),
        ("incoming_zero_fraction", "f8"),
        ("right_reach_probability", "f8"),  # The product of the cover fractions down to the right child.
        ("right_flags", "i8"),
        ("incoming_flags", "i8"),
    ]
)
# The vectors that each level of the path saves: the right child's D, p, and s * D * b(t).
_SAVED_COUNT = 3
_SAVED_DOWN, _SAVED_PROBABILITY, _SAVED_FACTOR = range(_SAVED_COUNT)


class _Scratch(NamedTuple):
    path: Array  # (depth,) _PATH_LEVEL
    zero_fractions: Array  # (players,) Each player's zero fraction on the current path.
    player_flags: Array  # (players,)
    saved: Array  # (depth, _SAVED_COUNT) vectors
    ups: Array  # (stack size,) vectors of U
    point_sums: Array  # (players,) vectors: the current output's values at each point, for one value per leaf.


class QuadratureTraversal(UncompiledTraversal):
    """Gives path-dependent values."""

    def __init__(self, paths: TreePaths, tree_count: int, margin_indices: Array, feature_players: Array) -> None:
        super().__init__(paths, tree_count, margin_indices, feature_players)
        is_narrow = min(self._depth, len(self.players)) <= 2 * _NARROW_LANE_COUNT
        self._lane_count = _NARROW_LANE_COUNT if is_narrow else _WIDE_LANE_COUNT
        # The first traversal finds the actual unique depth, which is rarely more than one pass allows.
        self._max_unique_depth = 2 * self._lane_count

    def _traverse(self, row: Array, index: str) -> RowSums:
        lane_count, player_count = self._lane_count, len(self.players)
        scratch = _Scratch(
            path=np.empty(self._depth, _PATH_LEVEL),
            zero_fractions=np.ones(player_count),
            player_flags=np.zeros(player_count, np.int64),
            saved=allocate_vectors((self._depth, _SAVED_COUNT), np.float64, lane_count, zeroed=False),
            ups=allocate_vectors((2 * self._depth + 2,), np.float64, lane_count, zeroed=False),
            point_sums=allocate_vectors((player_count,), np.float64, lane_count),
        )
        sums = self._allocate_sums()
        unique_depth = self._max_unique_depth
        for rule in _get_pass_rules(index, unique_depth, lane_count):
            sums.tree_means.fill(0)
            actual_depth = _traverse_row(self._paths.arrays, self._selection, row, rule, scratch, sums)
            if actual_depth > unique_depth:
                self._max_unique_depth = actual_depth
                return self._traverse(row, index)
        return sums


@functools.cache
def _get_pass_rules(index: str, unique_depth: int, lane_count: int) -> Array:
    """Return (passes, 2) vectors: the points and the weights of a rule that is exact for `unique_depth`."""
    rule = compute_rule(index, int(count_required_points(index, np.array(unique_depth))))
    padding = 0, -len(rule.points) % lane_count
    rules = allocate_vectors(((len(rule.points) + padding[1]) // lane_count, 2), np.float64, lane_count)
    rules["lanes"][:, 0] = np.pad(rule.points, padding, constant_values=1).reshape(-1, lane_count)
    rules["lanes"][:, 1] = np.pad(rule.weights, padding).reshape(-1, lane_count)
    return rules


@inline_helper
def _enter_split(
    trees: TreeArrays,
    selection: TreeSelection,
    first_node: int,
    node: Any,
    row: Array,
    t: Any,
    down: Any,
    scratch: _Scratch,
    depth: int,
    reach_probability: float,
) -> tuple[Any, float]:
    """Save the split as the path's level `depth`, and return the D and the reach probability of its left child."""
    column = np.uint32(selection.column_index[np.uint32(trees.feature[node])])
    player = np.uint64(selection.column_players[column])
    flags, zero_fraction = scratch.player_flags[player], scratch.zero_fractions[player]
    left, right = np.uint64(first_node + trees.left[node]), np.uint64(first_node + trees.right[node])
    z = compute_left_fraction(trees.cover[left], trees.cover[right])
    is_left = np.int64(goes_left(trees, node, row[column], selection.lowest_code))
    s = (flags < _FAILED) * (is_left - z)
    saved = get_vector_pointer(scratch.saved) + _SAVED_COUNT * depth
    a, b = compute_point_coefficients(zero_fraction, t, broadcast(1, saved))
    p = fma(a, s, z)
    saved[_SAVED_FACTOR] = down * b * s
    saved[_SAVED_PROBABILITY] = p
    saved[_SAVED_DOWN] = down - down * p
    level = scratch.path[np.uint64(depth)]
    level.right_child = right
    level.player = player
    level.incoming_zero_fraction = zero_fraction
    level.incoming_flags = flags
    level.right_zero_fraction = zero_fraction * (1 - z)
    level.right_reach_probability = reach_probability * (1 - z)
    level.right_flags = flags | _ON_PATH | _FAILED * is_left
    scratch.zero_fractions[player] = zero_fraction * z
    scratch.player_flags[player] = flags | _ON_PATH | _FAILED * (1 - is_left)
    return down * p, reach_probability * z


@inline_helper
def _add_vector_leaf(depth: int, scratch: _Scratch, tree_values: Any, sums: RowSums) -> None:
    """Add the part of U_first - U_second that the leaf from `load_leaf` has to the values of each split above it."""
    up = broadcast(1, get_vector_pointer(scratch.saved))
    for level_index in range(depth - 1, -1, -1):
        level = scratch.path[np.uint64(level_index)]
        saved = get_vector_pointer(scratch.saved) + _SAVED_COUNT * level_index
        is_right = np.float64(level.right_child < 0)
        sign = 1 - 2 * is_right
        weight = sign * sum_lanes(saved[_SAVED_FACTOR] * up)
        up = up * fma(saved[_SAVED_PROBABILITY], sign, is_right)
        add_loaded_leaf(weight, level.player, tree_values, sums)


@inline_helper
def _add_scalar_split(stack_index: int, player: int, scratch: _Scratch) -> None:
    """Add the terms of a split whose children have their U, and write its own."""
    ups, point_sums = get_vector_pointer(scratch.ups), get_vector_pointer(scratch.point_sums)
    children = ups + get_child_stack_index(stack_index)
    saved = get_vector_pointer(scratch.saved) + _SAVED_COUNT * (stack_index >> 1)
    difference = children[0] - children[1]
    ups[stack_index] = fma(saved[_SAVED_PROBABILITY], difference, children[1])
    point_sums[player] = fma(saved[_SAVED_FACTOR], difference, point_sums[player])


@inline_helper
def _traverse_tree(
    trees: TreeArrays,
    selection: TreeSelection,
    position: int,
    row: Array,
    rule: Any,
    scratch: _Scratch,
    sums: RowSums,
) -> Any:
    """Add to `sums.values` for vector leaves, or else to `scratch.point_sums`. Return the largest unique depth."""
    tree = selection.trees[position]
    first_node = trees.tree_bounds[tree]
    means = get_scalar_pointer(sums.tree_means) + position * selection.value_count
    tree_values = shift_pointer(get_vector_pointer(sums.values), trees.tree_output[tree])
    is_scalar = selection.value_count == 1
    node = np.uint64(first_node + trees.tree_root[tree])
    t, down = rule[0], rule[1]
    reach_probability = 1.0
    depth = unique_depth = max_unique_depth = stack_index = np.int64(0)
    while True:
        while trees.left[node] >= 0:
            down, reach_probability = _enter_split(
                trees, selection, first_node, node, row, t, down, scratch, depth, reach_probability
            )
            unique_depth += scratch.path[np.uint64(depth)].incoming_flags == 0
            depth += 1
            stack_index = 2 * depth
            node = np.uint64(first_node + trees.left[node])

        max_unique_depth = max(max_unique_depth, unique_depth)
        leaf = get_leaf_pointer(trees, selection, position, node)
        if is_scalar:
            get_vector_pointer(scratch.ups)[stack_index] = leaf[0]
            means[0] += reach_probability * leaf[0]
        else:
            for column in range(selection.value_count):
                means[column] += reach_probability * leaf[column]
            load_leaf(leaf, selection.value_count, sums)
            _add_vector_leaf(depth, scratch, tree_values, sums)
        while stack_index & 1:  # The subtree is a right child, so its parent is complete too.
            depth -= 1
            level = scratch.path[np.uint64(depth)]
            stack_index = 2 * depth + (depth > 0 and scratch.path[np.uint64(depth - 1)].right_child < 0)
            if is_scalar:
                _add_scalar_split(stack_index, level.player, scratch)
            scratch.zero_fractions[np.uint64(level.player)] = level.incoming_zero_fraction
            scratch.player_flags[np.uint64(level.player)] = level.incoming_flags
            unique_depth -= level.incoming_flags == 0
        if not depth:
            return max_unique_depth

        level = scratch.path[np.uint64(depth - 1)]
        node = np.uint64(level.right_child)
        level.right_child = -1
        reach_probability = level.right_reach_probability
        scratch.zero_fractions[np.uint64(level.player)] = level.right_zero_fraction
        scratch.player_flags[np.uint64(level.player)] = level.right_flags
        down = get_vector_pointer(scratch.saved)[_SAVED_COUNT * (depth - 1) + _SAVED_DOWN]
        stack_index += 1


@kernel
def _traverse_row(
    trees: TreeArrays, selection: TreeSelection, row: Array, rule: Array, scratch: _Scratch, sums: RowSums
) -> int:
    """sums.values[the split's player, output] += s * sum over t of D * (U_first - U_second) * b(t), for each split.

    `row` is (columns,), and `rule` has the vectors of the points and the weights. Return the largest unique depth.
    """
    point_sums = get_vector_pointer(scratch.point_sums)
    values = sums.values
    max_unique_depth = 0
    for position, tree in enumerate(selection.trees):
        unique_depth = _traverse_tree(trees, selection, position, row, get_vector_pointer(rule), scratch, sums)
        max_unique_depth = max(max_unique_depth, unique_depth)
        output = trees.tree_output[tree] + selection.first_columns[position]
        following = min(position + 1, len(selection.trees) - 1)
        following_output = trees.tree_output[selection.trees[following]] + selection.first_columns[following]
        if selection.value_count == 1 and (following == position or following_output != output):
            for player in range(len(values)):
                player_values = get_scalar_pointer(get_vector_pointer(values) + player * values.shape[1])
                player_values[output] += sum_lanes(point_sums[player])
                point_sums[player] = 0
    return max_unique_depth
