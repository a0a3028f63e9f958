"""The mean margin of an unweighted background. Counting the rows at each leaf is much faster than their margins."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from skshap.attribution import Background
from skshap.compiler import CompiledEnsemble
from skshap.compiler.quantization import DEFAULT_LANE_COUNT
from skshap.compiler.records import CATEGORICAL_FLAG, MIRRORED_FLAG, CompiledTrees, get_child_stack_index
from skshap.compiler.routing import copy_unmirrored, route_rows
from skshap.jit import inline_helper, kernel
from skshap.jit.simd import count_bits, get_scalar_pointer, get_vector_pointer
from skshap.utils.arrays import Array

# The features of this many rows stay in the first-level cache.
_BATCH_ROWS = 1024
_MASK_WORDS = _BATCH_ROWS // 64
_BATCH_BLOCKS = _BATCH_ROWS // DEFAULT_LANE_COUNT
# Boosted trees repeat their conditions, so the masks of recent ones are cached under a hash of this many bits.
_HASH_BITS = 12
_PENDING_SPLIT = np.dtype([("split", "i8"), ("row_count", "i8")])


class _LeafCountScratch(NamedTuple):
    reach_masks: Array  # (stack size, _MASK_WORDS) One bit per row, set if the row reaches that edge.
    pending: Array  # (max depth + 2,) _PENDING_SPLIT
    cached_masks: Array  # (buckets, _MASK_WORDS) The rows that go left at a condition.
    cached_block_masks: Array  # The same memory, with one integer per row block.
    cached_keys: Array  # (buckets,) The condition in each bucket, or -1.


def compute_mean_margins(ensemble: CompiledEnsemble, background: Background) -> Array:
    """Return each output's mean margin over a background whose rows have equal weights."""
    sums = np.zeros(ensemble.output_count)
    cached_masks = np.empty((1 << _HASH_BITS, _MASK_WORDS), np.uint64)
    scratch = _LeafCountScratch(
        reach_masks=np.empty((ensemble.stack_size, _MASK_WORDS), np.uint64),
        pending=np.empty(ensemble.max_depth + 2, _PENDING_SPLIT),
        cached_masks=cached_masks,
        cached_block_masks=cached_masks.view(f"u{DEFAULT_LANE_COUNT // 8}"),
        cached_keys=np.empty(1 << _HASH_BITS, np.int64),
    )
    for rows, features in ensemble.quantizer.iter_background_batches(background):
        for block in range(0, len(features), _BATCH_BLOCKS):
            row_count = min(rows.stop - rows.start - DEFAULT_LANE_COUNT * block, _BATCH_ROWS)
            scratch.cached_keys.fill(-1)
            scratch.reach_masks[0] = np.packbits(np.arange(_BATCH_ROWS) < row_count, bitorder="little").view(np.uint64)
            _sum_leaf_values(ensemble.trees, features[block : block + _BATCH_BLOCKS], row_count, scratch, sums)
    return ensemble.center + ensemble.scale * sums / background.row_count


@inline_helper
def _get_left_mask(condition: Any, category_sets: Array, features: Array, scratch: _LeafCountScratch) -> Any:
    """Return a pointer to the mask of the rows that go left, computing it unless it is cached."""
    unmirrored = copy_unmirrored(condition, np.int64(condition.column & CATEGORICAL_FLAG))
    key = np.int64(unmirrored.threshold) << 32 | unmirrored.column
    bucket_index = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - _HASH_BITS)
    if scratch.cached_keys[bucket_index] != key:
        scratch.cached_keys[bucket_index] = key
        block_masks = get_scalar_pointer(scratch.cached_block_masks) + np.int64(bucket_index) * _BATCH_BLOCKS
        for block in range(len(features)):
            block_features = get_vector_pointer(features) + block * features.shape[1]
            block_masks[block] = route_rows(unmirrored, block_features, get_scalar_pointer(category_sets))
    return get_scalar_pointer(scratch.cached_masks) + np.int64(bucket_index) * _MASK_WORDS


@kernel
def _sum_leaf_values(
    trees: CompiledTrees, features: Array, row_count: int, scratch: _LeafCountScratch, sums: Array
) -> None:
    """sums[output] += the sum over that output's leaves of value * the number of rows that reach the leaf.

    `features` is (row blocks, columns) vectors of at most `_BATCH_ROWS` rows, and `sums` is (outputs,).
    """
    pending = scratch.pending
    reach_masks = get_scalar_pointer(scratch.reach_masks)
    for root in trees.tree_offsets[:-1]:
        pending[0].split = root
        pending[0].row_count = row_count
        pending_count = 1
        total = 0.0
        while pending_count:
            pending_count -= 1
            split = np.uint64(pending[np.uint64(pending_count)].split)
            split_rows = pending[np.uint64(pending_count)].row_count
            condition, node = trees.conditions[split], trees.nodes[split]
            split_mask = reach_masks + node.stack_index * _MASK_WORDS
            child_masks = reach_masks + get_child_stack_index(node.stack_index) * _MASK_WORDS
            left_mask = _get_left_mask(condition, trees.category_sets, features, scratch)
            mirror_mask = np.uint64(-(condition.column & MIRRORED_FLAG > 0))
            first_rows = 0
            for word in range(_MASK_WORDS):
                first_mask = split_mask[word] & (left_mask[word] ^ mirror_mask)
                second_mask = first_mask ^ split_mask[word]
                child_masks[word] = first_mask
                child_masks[_MASK_WORDS + word] = second_mask
                first_rows += count_bits(first_mask)
            second_rows = split_rows - first_rows
            total += (node.first_child < 0) * first_rows * node.first_value
            total += (node.second_child < 0) * second_rows * node.second_value
            # Each child is always written, and stays on the stack only if it is a split that some row reaches.
            pending[np.uint64(pending_count)].split = node.second_child
            pending[np.uint64(pending_count)].row_count = second_rows
            pending_count += (node.second_child >= 0) & (second_rows > 0)
            pending[np.uint64(pending_count)].split = node.first_child
            pending[np.uint64(pending_count)].row_count = first_rows
            pending_count += (node.first_child >= 0) & (first_rows > 0)
        sums[trees.nodes[root].output] += total
