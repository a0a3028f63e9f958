"""The accumulators of a row: one per player and output, then for interactions one per pair that shares a path."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from skshap.compiler.ensemble import CompiledEnsemble
from skshap.compiler.records import CompiledTrees
from skshap.jit import inline_helper, kernel
from skshap.utils.arrays import Array


class AccumulatorLayout(NamedTuple):
    """The first `value_count` accumulators are for single players. Pair i has the accumulator `value_count + i`."""

    value_count: int
    pair_keys: Array  # (pairs,) Sorted keys `a << 32 | b`, where a < b are the two players' accumulators.

    @property
    def size(self) -> int:
        return self.value_count + len(self.pair_keys)

    @property
    def has_pairs(self) -> bool:
        return len(self.pair_keys) > 0


def build_accumulator_layout(
    ensemble: CompiledEnsemble, interactions: bool = False, requested_pairs: Array | None = None
) -> AccumulatorLayout:
    """Return the accumulators for values, for interactions, or for the (pairs, 2) players `requested_pairs`."""
    value_count = len(ensemble.accumulator_players)
    if not interactions:
        return AccumulatorLayout(value_count, np.zeros(0, np.int64))
    trees = ensemble.trees
    is_new_player = trees.conditions["previous_edge_index"] == 0
    keys = np.empty(int(trees.nodes["path_index"][is_new_player].sum(dtype=np.int64)), np.int64)
    _list_pair_keys(trees, np.empty(ensemble.max_unique_depth, np.int64), keys)
    keys = np.unique(keys)
    if requested_pairs is not None:
        a, b = (ensemble.accumulator_players[accumulators] for accumulators in unpack_pair_keys(keys))
        first, second = requested_pairs.T
        is_requested = np.isin(a << 32 | b, np.concatenate([first << 32 | second, second << 32 | first]))
        # A diagonal entry needs every pair that contains its player.
        diagonal = first[first == second]
        keys = keys[is_requested | np.isin(a, diagonal) | np.isin(b, diagonal)]
    return AccumulatorLayout(value_count, keys)


def unpack_pair_keys(keys: Array) -> tuple[Array, Array]:
    """Return the value accumulators of each pair's two players."""
    return keys >> 32, keys & 0xFFFFFFFF


@kernel
def _list_pair_keys(trees: CompiledTrees, path_accumulators: Array, keys: Array) -> None:
    """Write a key for each split on a new player and each player above it.

    `path_accumulators` is (max unique depth,) scratch.
    """
    key_count = 0
    for split in range(len(trees.nodes)):
        if trees.conditions[split].previous_edge_index == 0:
            accumulator = path_accumulators[trees.nodes[split].path_index] = trees.conditions[split].accumulator
            for path_index in range(trees.nodes[split].path_index):
                other = path_accumulators[path_index]
                keys[key_count] = min(accumulator, other) << 32 | max(accumulator, other)
                key_count += 1


@inline_helper
def find_pair_accumulator(layout: AccumulatorLayout, a: int, b: int) -> int:
    """Return the accumulator for the pair of value accumulators `a` and `b`, or -1 if that pair has none."""
    keys = layout.pair_keys
    key = min(a, b) << 32 | max(a, b)
    position = 0
    remaining = len(keys)
    while remaining > 1:
        half = remaining >> 1
        position += half * (keys[position + half] <= key)
        remaining -= half
    return layout.value_count + position if remaining and keys[position] == key else -1
