"""Routes each tree's own sample of the background through that tree. Kernels then read masks instead of features."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from skshap.attribution import Background
from skshap.compiler import CompiledEnsemble
from skshap.compiler.quantization import DEFAULT_LANE_COUNT
from skshap.compiler.records import COLUMN_MASK, CompiledTrees, get_child_stack_index
from skshap.compiler.routing import route_rows
from skshap.jit import inline_helper, kernel
from skshap.jit.simd import allocate_vectors, count_bits, get_scalar_pointer, get_vector_pointer
from skshap.utils.arrays import Array
from skshap.utils.cache import CacheScope


class _SampleScratch(NamedTuple):
    """The features of one tree's sample. A column is gathered when the tree first reads it."""

    features: Array  # (row blocks, columns) vectors
    column_trees: Array  # (columns,) The tree that each column was gathered for, or -1.
    offsets: Array  # (row blocks * lanes,) The position of each row's first feature in the batch.
    batch_masks: Array  # (row blocks,) The rows that are in the batch.


def get_sample_masks(ensemble: CompiledEnsemble, ensemble_cache: CacheScope, background: Background) -> Array:
    """Return (splits, words) uint64. Bit i is set if row i of the tree's sample goes to the split's first child."""
    return ensemble_cache.get_or_create("sample masks", lambda: _compute_sample_masks(ensemble, background))


def compute_sample_means(ensemble: CompiledEnsemble, ensemble_cache: CacheScope, background: Background) -> Array:
    """Return for each output the sum of its trees' means, each over that tree's own sample."""
    masks = get_sample_masks(ensemble, ensemble_cache, background)
    reach_masks = np.empty((ensemble.stack_size, masks.shape[1]), np.uint64)
    is_sampled = np.arange(64 * masks.shape[1]) < background.rows_per_tree
    reach_masks[0] = np.packbits(is_sampled, bitorder="little").view(np.uint64)
    sums = np.zeros(ensemble.output_count)
    _sum_reached_leaves(ensemble.trees.nodes, masks, reach_masks, sums)
    return ensemble.center + ensemble.scale * sums / background.rows_per_tree


def widen_features(features: Array) -> Array:
    """Return `features` in 32-bit lanes. Routing is too small a part of the work to specialize it for 16 bits."""
    lanes = features["lanes"]
    if lanes.dtype == np.int32:
        return features
    widened = allocate_vectors(features.shape, np.int32, lanes.shape[-1], zeroed=False)
    widened["lanes"] = lanes
    return widened


def _compute_sample_masks(ensemble: CompiledEnsemble, background: Background) -> Array:
    assert background.tree_samples is not None
    samples = background.tree_samples[ensemble.source_indices]
    block_count = -(-background.rows_per_tree // DEFAULT_LANE_COUNT)
    column_count = ensemble.quantizer.column_count
    masks = np.zeros((ensemble.split_count, -(-background.rows_per_tree // 64)), np.uint64)
    for rows, features in ensemble.quantizer.iter_background_batches(background):
        scratch = _SampleScratch(
            features=allocate_vectors((block_count, column_count), np.int32, DEFAULT_LANE_COUNT, zeroed=False),
            column_trees=np.full(column_count, -1),
            offsets=np.zeros(block_count * DEFAULT_LANE_COUNT, np.int64),
            batch_masks=np.empty(block_count, np.uint32),
        )
        batch = widen_features(features)
        _route_samples(ensemble.trees, samples, batch, rows.start, rows.stop, scratch, masks.view(np.uint32))
    return masks


@inline_helper
def _locate_sample(sample: Array, start_row: int, stop_row: int, column_count: int, scratch: Any) -> None:
    """Fill `scratch.offsets` and `scratch.batch_masks`. A row outside the batch reads the batch's first row."""
    for block in range(len(scratch.batch_masks)):
        scratch.batch_masks[block] = 0
    for index in range(len(sample)):
        is_in_batch = start_row <= sample[index] < stop_row
        block, lane = divmod((sample[index] - start_row) * is_in_batch, DEFAULT_LANE_COUNT)
        scratch.offsets[index] = block * column_count * DEFAULT_LANE_COUNT + lane
        scratch.batch_masks[index // DEFAULT_LANE_COUNT] |= is_in_batch << index % DEFAULT_LANE_COUNT


@kernel
def _route_samples(
    trees: CompiledTrees,
    samples: Array,
    batch: Array,
    start_row: int,
    stop_row: int,
    scratch: _SampleScratch,
    masks: Array,
) -> None:
    """Set the bits of `masks` (splits, 32-bit words) for the background rows from `start_row` to `stop_row`.

    `samples` is (trees, rows per tree), and `batch` holds the (row blocks, columns) vectors of those background rows.
    """
    block_count, column_count = scratch.features.shape
    features = get_vector_pointer(scratch.features)
    category_sets = get_scalar_pointer(trees.category_sets)
    offsets = get_scalar_pointer(scratch.offsets)
    for tree in range(len(samples)):
        _locate_sample(samples[tree], start_row, stop_row, column_count, scratch)
        for split in range(trees.tree_offsets[tree], trees.tree_offsets[tree + 1]):
            condition = trees.conditions[split]
            column = condition.column & COLUMN_MASK
            if scratch.column_trees[column] != tree:
                scratch.column_trees[column] = tree
                source = get_scalar_pointer(get_vector_pointer(batch) + column)
                for block in range(block_count):
                    target = get_scalar_pointer(features + (block * column_count + column))
                    for lane in range(DEFAULT_LANE_COUNT):
                        target[lane] = source[offsets[block * DEFAULT_LANE_COUNT + lane]]
            split_masks = get_scalar_pointer(masks) + split * masks.shape[1]
            for block in range(block_count):
                lane_mask = route_rows(condition, features + block * column_count, category_sets)
                split_masks[block] |= lane_mask & scratch.batch_masks[block]


@kernel
def _sum_reached_leaves(nodes: Array, masks: Array, reach_masks: Array, sums: Array) -> None:
    """sums[output] += the sum over that output's leaves of value * the number of sampled rows that reach the leaf.

    `reach_masks` is (stack size, words) scratch that starts with the mask of all rows of a sample.
    """
    word_count = masks.shape[1]
    total = 0.0
    for split in range(len(nodes)):
        node = nodes[split]
        split_mask = get_scalar_pointer(reach_masks) + node.stack_index * word_count
        child_masks = get_scalar_pointer(reach_masks) + get_child_stack_index(node.stack_index) * word_count
        first_count = second_count = 0
        for word in range(word_count):
            first_mask = split_mask[word] & get_scalar_pointer(masks)[split * word_count + word]
            second_mask = split_mask[word] ^ first_mask
            child_masks[word] = first_mask
            child_masks[word_count + word] = second_mask
            first_count += count_bits(first_mask)
            second_count += count_bits(second_mask)
        total += (node.first_child < 0) * first_count * node.first_value
        total += (node.second_child < 0) * second_count * node.second_value
        if split + 1 == len(nodes) or nodes[split + 1].parent < 0:  # Summing each tree first limits rounding errors.
            sums[node.output] += total
            total = 0.0
