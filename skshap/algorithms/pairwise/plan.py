"""The arrays that both pairwise kernels take: the leaf weights, and the weights of the pairs."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from skshap.algorithms.base import AttributionProblem
from skshap.algorithms.pairwise.tree_samples import get_sample_masks
from skshap.algorithms.rescaling import get_link_inputs
from skshap.backends.base import Tile
from skshap.compiler.accumulators import AccumulatorLayout
from skshap.utils.arrays import AnyArray, Array, get_array_module

# A kernel call takes at most this many background rows.
BLOCK_ROWS = 512
_MIN_BLOCK_ROWS = 32
# The class kernels of a GPU take at most this many, and leaves whose failure masks fit one word.
CLASS_BLOCK_ROWS = 128
MAX_CLASS_DEPTH = 32
# These limit a block whose pairs keep their values.
_MAX_PAIR_VALUE_BLOCK_ROWS = 128
_MAX_PAIR_VALUES_PER_ROW = 2**17


class PairwisePlan(NamedTuple):
    skipped_depth: int  # Leaves up to this unique depth are left to another algorithm.
    leaf_weights: Array  # From `compute_leaf_weights`.
    accumulators: AccumulatorLayout


class WeightedBlock(NamedTuple):
    """The input of one kernel call.

    Attributes:
        first_row: The index of the first background row. With tree samples, it is an index into each sample.
        background_matrix: (background rows, used features). It has no rows if each tree has its own sample.
        pair_weights: (outputs or 1, foreground rows or 1, background rows), on the tile's device.
        pass_slopes: With `keeps_pair_values`, the (passes, outputs, foreground rows, background rows) slopes.
    """

    first_row: int
    background_matrix: Array
    pair_weights: AnyArray
    pass_slopes: AnyArray | None = None


def keeps_pair_values(problem: AttributionProblem) -> bool:
    """Return whether the kernel writes each pair's margin values, so that one traversal serves several passes."""
    return len(problem.pass_outputs) > 1


def count_block_rows(problem: AttributionProblem) -> int:
    """Return the maximum number of background rows in one kernel call."""
    if not keeps_pair_values(problem):
        return BLOCK_ROWS
    pair_size = problem.accumulators.size + problem.ensemble.output_count * len(problem.pass_outputs)
    return min(max(_MAX_PAIR_VALUES_PER_ROW // pair_size, 1), _MAX_PAIR_VALUE_BLOCK_ROWS)


def get_tree_sample_masks(problem: AttributionProblem) -> Array:
    """Return the result of `get_sample_masks`, or an empty array if the trees share their background."""
    if problem.background is None or not problem.has_tree_samples:
        return np.zeros((0, 0), np.uint64)
    return get_sample_masks(problem.ensemble, problem.ensemble_cache, problem.background)


def iter_weighted_blocks(problem: AttributionProblem, tile: Tile, block_rows: int) -> Iterator[WeightedBlock]:
    """Yield the background in blocks of at most `block_rows`, until the call is cancelled."""
    background, link = problem.background, problem.inverse_link
    assert background is not None
    row_count = background.rows_per_tree
    if not problem.has_tree_samples:
        block_rows = min(block_rows, max(2 * background.max_batch_rows, _MIN_BLOCK_ROWS))
    for start in range(0, row_count, block_rows):
        if tile.run_context.cancelled[0]:
            return
        rows = slice(start, min(start + block_rows, row_count))
        if problem.has_tree_samples:
            weights = tile.to_device(np.full((1, 1, rows.stop - start), 1 / row_count))
            yield WeightedBlock(
                start, np.zeros((0, background.column_count), problem.ensemble.quantizer.input_dtype), weights
            )
            continue
        matrix = background.read(rows)
        weights = tile.to_device(background.weights[rows])[None, None]
        if link is None or problem.background_margins is None:
            yield WeightedBlock(start, matrix, weights)
            continue
        margins, labels, margin_offset = get_link_inputs(problem, tile)
        background_margins = tile.to_device(problem.background_margins[:, :, rows])
        if margin_offset is not None:
            margins = margins + margin_offset
            background_margins = background_margins + margin_offset
        slopes = [
            link.compute_secant_slopes(margins, background_margins, labels, each) for each in problem.pass_outputs
        ]
        if keeps_pair_values(problem):
            yield WeightedBlock(start, matrix, weights, get_array_module(weights).stack(slopes))
        else:
            yield WeightedBlock(start, matrix, (weights * slopes[0]).astype(float, order="C", copy=False))


def add_pass_values(problem: AttributionProblem, slopes: AnyArray, pair_values: AnyArray, out: AnyArray) -> None:
    """out[pass, accumulator, row] += the sum over the background rows of the pair's slope times its value.

    `slopes` is `WeightedBlock.pass_slopes`, and `pair_values` is (accumulators, foreground rows, background rows).
    """
    xp = get_array_module(slopes)
    layout, value_offsets = problem.accumulators, problem.ensemble.accumulator_offsets
    pair_offsets = layout.value_count + layout.pair_keys.searchsorted(value_offsets.astype(np.int64) << 32)
    for offsets in (value_offsets, pair_offsets):
        for output, (start, stop) in enumerate(itertools.pairwise(offsets.tolist())):
            if start < stop:
                out[:, start:stop] += xp.einsum("prb,arb->par", slopes[:, output], pair_values[start:stop])
