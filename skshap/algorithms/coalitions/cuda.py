"""The kernels of `skshap.algorithms.coalitions.kernels` on a GPU."""

from __future__ import annotations

import numpy as np

from skshap.algorithms.base import AttributionProblem
from skshap.algorithms.coalitions.kernels import (
    MAX_SUBSET_PLAYERS,
    VECTOR_SIZE,
    PairBatch,
    PrefixOutputs,
)
from skshap.algorithms.coalitions.layout import UsedPlayers
from skshap.backends.cuda.backend import MAX_GRID_HEIGHT, CudaBackend, CudaTile
from skshap.backends.cuda.source import CudaKernel
from skshap.backends.cuda.structs import ArgumentStruct, PackedArguments
from skshap.utils.arrays import AnyArray, Array

# This many threads share the sum of one derivative.
_THREADS_PER_DERIVATIVE = 16
# Each range of strata is divided into segments, so that several threads share its sums. This is a power of two.
_SEGMENT_COUNT = 8
# Several threads divide the trees of a pair, until each multiprocessor has about this many.
_THREADS_PER_MULTIPROCESSOR = 512

_TREE_ARGUMENTS = ArgumentStruct(
    "Trees",
    conditions="const SplitCondition*",  # (splits,)
    nodes="const SplitNode*",  # (splits,)
    category_sets="const u32*",
    tree_offsets="const i64*",  # (tree_count + 1,)
    tree_count="i64",
    used_index_by_accumulator="const int*",  # See `UsedPlayers`.
)
# `PairBatch` describes the arrays.
_BATCH_ARGUMENTS = ArgumentStruct(
    "PairBatch",
    codes="const int*",
    row_count="i64",
    lane_codes="const int*",
    lane_count="i64",
    keys="const int*",
    player_count="i64",
    key_row_count="i64",
    first_pair="i64",
    pair_count="i64",
    table_offsets="const i64*",
    tables="u64*",  # The terms in fixed point, which the transforms replace by float64 margins.
    bases="const double*",  # (margin_count, pair_count) The margins without any leaf.
    scale="const double*",  # (margin_count,)
    margin_count="i64",
    entry_count="i64",
)
_DERIVATIVE_ARGUMENTS = ArgumentStruct(
    "Derivatives",
    outputs="const double*",  # (output_count, entries)
    output_count="i64",
    offsets="const i64*",  # (pair_count + 1,)
    pair_count="i64",
    weights="const double*",  # From `get_derivative_weights`.
    out="double*",  # (pair_count, output_count, height, width)
    height="i64",
    width="i64",
)
# `PrefixOutputs` describes the first three arrays.
_CONTRIBUTION_ARGUMENTS = ArgumentStruct(
    "Contributions",
    outputs="const double*",
    rescaled="const double*",
    ranks="const int*",
    lane_count="i64",
    segment_offsets="const i64*",  # (segment_count + 1,) The index of each segment's first stratum.
    out="double*",  # (3, row_count, segment_count, player_count)
    row_count="i64",
    segment_count="i64",
    player_count="i64",
)
_CONSTANTS = {
    "MAX_SUBSET_PLAYERS": MAX_SUBSET_PLAYERS,
    "VECTOR_SIZE": VECTOR_SIZE,
    "THREADS_PER_DERIVATIVE": _THREADS_PER_DERIVATIVE,
}
PREFIX_KERNEL, SUBSET_KERNEL = (
    CudaKernel(name, __package__, "traversal.cu", [_TREE_ARGUMENTS, _BATCH_ARGUMENTS], constants=_CONSTANTS)
    for name in ("add_prefix_steps", "add_subset_coefficients")
)
PREFIX_SUM_KERNEL, SUBSET_SUM_KERNEL, DERIVATIVE_KERNEL = (
    CudaKernel(name, __package__, "transforms.cu", [_BATCH_ARGUMENTS, _DERIVATIVE_ARGUMENTS], constants=_CONSTANTS)
    for name in ("sum_prefixes", "sum_subsets", "sum_derivatives")
)
CONTRIBUTION_KERNEL = CudaKernel("sum_contributions", __package__, "contributions.cu", [_CONTRIBUTION_ARGUMENTS])


class CudaKernels:
    # A smaller batch has too few pairs to fill a large GPU.
    batch_entries = 2**25
    min_batch_pairs = 2**18

    def __init__(self, problem: AttributionProblem, used: UsedPlayers, backend: CudaBackend) -> None:
        trees, cache = problem.ensemble.trees, problem.ensemble_cache
        self._has_categories = len(trees.category_sets) > 1
        self._tree_count = len(trees.tree_offsets) - 1
        self._scale = backend.upload(problem.ensemble.scale)
        self._trees = _TREE_ARGUMENTS.pack(
            conditions=backend.upload(trees.conditions, cache),
            nodes=backend.upload(trees.nodes, cache),
            category_sets=backend.upload(trees.category_sets, cache),
            tree_offsets=backend.upload(trees.tree_offsets, cache),
            tree_count=self._tree_count,
            used_index_by_accumulator=backend.upload(used.used_index_by_accumulator),
        )

    def quantize(self, tile: CudaTile, matrix: AnyArray) -> AnyArray:
        tile.synchronize()  # This frees the staging buffers, and keeps the queue short enough to interrupt.
        return tile.quantize(matrix)[0][:, : len(matrix)].copy()

    def compute_prefix_margins(self, tile: CudaTile, batch: PairBatch) -> None:
        arguments = self._add_terms(tile, PREFIX_KERNEL, batch)
        tile.launch_threads(PREFIX_SUM_KERNEL.specialize(), len(batch.table_offsets) - 1, arguments)

    def sum_contributions(self, tile: CudaTile, prefixes: PrefixOutputs, offsets: Array) -> AnyArray:
        player_count, _, lane_count = prefixes.ranks.shape
        row_count = len(prefixes.outputs)
        range_count = len(offsets) - 1
        sums = tile.xp.empty((3, row_count, range_count, _SEGMENT_COUNT, player_count))
        starts = offsets[:-1, None] + np.arange(_SEGMENT_COUNT) * np.diff(offsets)[:, None] // _SEGMENT_COUNT
        arguments = _CONTRIBUTION_ARGUMENTS.pack(
            **prefixes._asdict(),
            lane_count=lane_count,
            segment_offsets=tile.to_device(np.append(starts, offsets[-1])),
            out=sums,
            row_count=row_count,
            segment_count=starts.size,
            player_count=player_count,
        )
        tile.launch_threads(CONTRIBUTION_KERNEL.specialize(), sums[0].size, arguments)
        while (half := sums.shape[3] // 2) > 0:  # The order of a GPU's `sum` depends on the shape.
            sums = sums[:, :, :, :half] + sums[:, :, :, half:]
        return sums[:, :, :, 0].transpose(2, 0, 1, 3)

    def compute_subset_margins(self, tile: CudaTile, batch: PairBatch) -> None:
        arguments = self._add_terms(tile, SUBSET_KERNEL, batch)
        grid = len(batch.table_offsets) - 1, min(len(batch.tables), MAX_GRID_HEIGHT)
        tile.runtime.launch(SUBSET_SUM_KERNEL.specialize(), grid, 0, arguments)

    def sum_derivatives(
        self, tile: CudaTile, outputs: AnyArray, offsets: AnyArray, weights: AnyArray, out: AnyArray
    ) -> None:
        pair_count, output_count, height, width = out.shape
        arguments = _DERIVATIVE_ARGUMENTS.pack(
            outputs=outputs,
            output_count=output_count,
            offsets=offsets,
            pair_count=pair_count,
            weights=weights,
            out=out,
            height=height,
            width=width,
        )
        tile.launch_threads(DERIVATIVE_KERNEL.specialize(), out.size * _THREADS_PER_DERIVATIVE, arguments)

    def _add_terms(self, tile: CudaTile, kernel: CudaKernel, batch: PairBatch) -> PackedArguments:
        """Launch the `kernel` that adds the leaves' terms to the tables. Return the argument for their transform."""
        first_entries = batch.table_offsets[:-1]
        pair_count = len(first_entries)
        bases = batch.tables.take(first_entries, axis=1)
        batch.tables[:, first_entries] = 0
        arguments = _BATCH_ARGUMENTS.pack(
            **batch._asdict(),
            bases=bases,
            scale=self._scale,
            row_count=batch.codes.shape[1],
            lane_count=batch.lane_codes.shape[1],
            player_count=len(batch.keys),
            key_row_count=batch.keys.shape[1],
            pair_count=pair_count,
            margin_count=len(batch.tables),
            entry_count=batch.tables.shape[1],
        )
        thread_count = tile.runtime.multiprocessor_count * _THREADS_PER_MULTIPROCESSOR
        partition_count = min(-(-thread_count // pair_count), self._tree_count, MAX_GRID_HEIGHT)
        variant = kernel.specialize(HAS_CATEGORIES=self._has_categories)
        tile.launch_threads(variant, pair_count, self._trees, arguments, grid_height=partition_count)
        return arguments
