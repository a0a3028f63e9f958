"""The masks that both CPU kernels update at a split: the rows that take each child, and the rows' failure masks."""

from __future__ import annotations

from typing import Any

import numpy as np

from skshap.algorithms.pairwise.cpu_layout import FAILURE_LANE_COUNT, WORD_BITS, RowBatch
from skshap.compiler.records import CompiledTrees
from skshap.compiler.routing import route_rows
from skshap.jit import inline_helper
from skshap.jit.simd import get_lane_count, get_scalar_pointer, get_vector_pointer, select
from skshap.utils.arrays import Array

ALL_BITS = np.uint64(2**64 - 1)


@inline_helper
def set_leading_bits(words: Any, bit_count: int) -> None:
    """Set the first `bit_count` bits of the 64-bit `words`."""
    for word in range((bit_count + 63) >> 6):
        words[word] = ALL_BITS >> np.uint64(max(64 * (word + 1) - bit_count, 0))


@inline_helper
def route_blocks(condition: Any, category_sets: Any, features: Array, words: Any) -> None:
    """Write the mask of the rows that go to the first child to the 64-bit `words`."""
    lane_count = get_lane_count(get_vector_pointer(features))
    blocks_per_word = 64 // lane_count
    for word in range((len(features) + blocks_per_word - 1) // blocks_per_word):
        first_mask = np.uint64(0)
        for block in range(blocks_per_word):
            # The last block is repeated, so that this loop has a constant length.
            offset = min(word * blocks_per_word + block, len(features) - 1) * features.shape[1]
            lane_mask = route_rows(condition, get_vector_pointer(features) + offset, category_sets)
            first_mask |= (lane_mask & np.uint64((1 << lane_count) - 1)) << np.uint64(block * lane_count)
        words[word] = first_mask


@inline_helper
def route_background(trees: CompiledTrees, split: int, batch: RowBatch, words: Any) -> None:
    """Do `route_blocks` for the background rows."""
    if len(batch.sample_masks):
        masks = get_scalar_pointer(batch.sample_masks) + (split * batch.sample_masks.shape[1] + batch.first_sample_word)
        for word in range((batch.pair_weights.shape[2] + 63) >> 6):
            words[word] = masks[word]
    else:
        condition = trees.conditions[np.uint64(split)]
        route_blocks(condition, get_scalar_pointer(trees.category_sets), batch.background_features, words)


@inline_helper
def extend_failure_masks(failures: Array, depth: int, path_index: int, satisfied: Any) -> None:
    """Write the failure masks at `depth + 1`. `satisfied` points to the 64-bit words of the rows that satisfy the edge.

    `failures` is a result of `allocate_failure_masks`.
    """
    _, word_count, vector_count = failures.shape
    for word in range(word_count):
        source = get_vector_pointer(failures) + (depth * word_count + word) * vector_count
        target = source + word_count * vector_count
        failure_bit = 1 << path_index % WORD_BITS if word == path_index // WORD_BITS else 0
        for first in range(0, vector_count, 64 // FAILURE_LANE_COUNT):
            lane_mask = satisfied[first * FAILURE_LANE_COUNT >> 6]
            for index in range(first, first + 64 // FAILURE_LANE_COUNT):
                masks = source[index]
                target[index] = select(lane_mask, masks, masks | failure_bit)
                lane_mask >>= np.uint64(FAILURE_LANE_COUNT)
                if index + 1 == vector_count:
                    break
